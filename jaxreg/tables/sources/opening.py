"""From paths, globs or a data frame to a `Table`."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from jaxreg.tables.options import Reading
from jaxreg.tables.sources.delimited import DelimitedFile
from jaxreg.tables.sources.headers import TrainingHeader
from jaxreg.tables.sources.table import Part, Table
from jaxreg.tables.sources.typed import TypedTable

_WORKBOOKS = {".xls", ".xlsx", ".xlsm", ".ods", ".numbers"}


def open_files(
    patterns: Sequence[str | os.PathLike[str]], reading: Reading, training: TrainingHeader | None = None
) -> Table:
    """The table in some files. For prediction, `training` names the columns of a file that has no header."""
    paths = find_files(patterns)
    return Table([_open_file(path, reading, training) for path in paths], reading, paths)


def find_files(patterns: Sequence[str | os.PathLike[str]]) -> list[Path]:
    """A pattern that is not itself a file's name is a glob."""
    paths: list[Path] = []
    for pattern in map(os.path.expanduser, patterns):
        matches = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
        if not matches:
            raise ValueError(f"no file matches {pattern!r}")
        paths += map(Path, matches)
    return paths


def _open_file(path: Path, reading: Reading, training: TrainingHeader | None) -> Part:
    if path.is_dir():
        raise ValueError(f"{path} is a folder; name its files, as in '{path / '*.csv'}'")
    if not path.is_file():
        raise ValueError(f"{path} is a pipe or a device; save the table to a file first")
    if path.suffix.lower() in _WORKBOOKS:
        raise ValueError(f"{path} is a workbook; save the sheet as CSV")
    if path.suffix.lower() in (".parquet", ".pq"):
        return TypedTable(str(path), pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False))
    return DelimitedFile(path, reading, training)


def open_frame(frame: Any, reading: Reading, source: str = "the table") -> Table:
    """The table in a pandas or polars data frame, or in a dict of columns."""
    return Table([TypedTable(source, pl.DataFrame(frame, strict=False).lazy())], reading)
