"""From paths, globs or a data frame to a `Table`."""

import functools
import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from jaxreg.tables.options import Reading
from jaxreg.tables.sources.delimited import DelimitedFile
from jaxreg.tables.sources.headers import TrainingHeader, positional_names
from jaxreg.tables.sources.table import Part, Table
from jaxreg.tables.sources.typed import TypedTable

_WORKBOOKS = {".xlsx", ".xlsm", ".xls", ".ods"}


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
        return _open_workbook(path, reading, training)
    if path.suffix.lower() in (".parquet", ".pq"):
        return TypedTable(str(path), pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False))
    return DelimitedFile(path, reading, training)


def _open_workbook(path: Path, reading: Reading, training: TrainingHeader | None) -> Part:
    """Its first sheet. Every row decides the types, or a cell unlike the first hundred would silently be a gap."""
    from fastexcel import FastExcelError

    options: dict[str, Any] = {"infer_schema_length": None, "drop_empty_rows": False, "drop_empty_cols": False}
    read = functools.partial(pl.read_excel, path.read_bytes(), has_header=reading.header is not False, **options)
    try:
        sheet = read()
        # In a column that also holds text, such as ? for a gap, numbers come back as text with only nine decimals.
        if mixed := [x.name for x in sheet if x.dtype == pl.String and x.cast(pl.Float64, strict=False).count()]:
            for exact in read(schema_overrides=dict.fromkeys(mixed, pl.Float64))[mixed]:
                lost = (exact != sheet[exact.name].cast(pl.Float64, strict=False)).fill_null(False)
                sheet = sheet.with_columns(exact.cast(pl.String).zip_with(lost, sheet[exact.name]))
    except (FastExcelError, pl.exceptions.PolarsError) as error:
        raise ValueError(f"{path} cannot be read: {str(error).partition(chr(10))[0]}") from None
    if reading.header is False:
        sheet.columns = positional_names(sheet.width, training)
    return TypedTable(str(path), sheet, first_row=1 if reading.header is False else 2)


def open_frame(frame: Any, reading: Reading, source: str = "the table", columns: Sequence[str] | None = None) -> Table:
    """The table in a data frame or a dict of columns: all of it, or only some `columns`."""
    from jaxreg.tables.sources.frames import Frame  # narwhals, which reading a file does without

    frame = Frame(frame, source)
    return Table([TypedTable(source, frame.to_polars(columns or frame.header.names))], reading)
