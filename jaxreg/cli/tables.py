"""A table, wherever it is kept: text files, Parquet files, a glob of them, or a data frame."""

import glob
import os
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from jaxreg.cli.delimited import DelimitedFile
from jaxreg.cli.headers import Known
from jaxreg.cli.names import Header
from jaxreg.cli.options import Reading

_BLOCK_CELLS = 1 << 20
_BLOCKS_AHEAD = 16  # enough to keep parsing while JAX loads
_WORKBOOKS = {".xls", ".xlsx", ".xlsm", ".ods", ".numbers"}


class Block(NamedTuple):
    """Some rows of one file, under the names that the caller asked for."""

    cells: pl.DataFrame
    part: "Part"
    places: np.ndarray  # (rows,) the line, or the row, that each came from
    progress: float  # the share of the table read so far

    def place(self, row: int) -> str:
        return f"{self.part.header.source}, {self.part.unit} {self.places[row]}"

    def cell(self, row: int, column: str) -> str:
        return f"{self.place(row)}, column {column!r}"


class TypedTable:
    """A Parquet file or a data frame."""

    unit = "row"
    separator = None
    has_header, header_in_doubt = True, False

    def __init__(self, source: str, frame: pl.LazyFrame) -> None:
        self.frame = frame
        try:
            self.header = Header(source, frame.collect_schema().names())
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"{source} cannot be read: {error}") from None

    def pieces(self, floats: Callable[[], Collection[str]]) -> Iterator[tuple[pl.DataFrame, np.ndarray, float]]:
        """Cells, the number of each row, and the share of the table read so far."""
        done, block_rows = 0, max(_BLOCK_CELLS // len(self.header.names), 1000)
        try:
            total = self.frame.select(pl.len()).collect().item()
            for cells in self.frame.collect_batches(chunk_size=block_rows):
                cells.columns = self.header.names
                yield cells, done + 1 + np.arange(cells.height), (done + cells.height) / max(total, 1)
                done += cells.height
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"{self.header.source} cannot be read: {error}") from None


Part = DelimitedFile | TypedTable


class Table:
    """One or more parts with the same columns, in any order. It can be read any number of times."""

    def __init__(self, parts: Sequence[Part], reading: Reading, paths: Sequence[Path] = ()) -> None:
        self.parts, self.reading, self.paths = parts, reading, paths
        self.header = parts[0].header
        self.name = Path(self.header.source).name + (f" and {len(parts) - 1:,} more" if len(parts) > 1 else "")

    def blocks(
        self, names: Sequence[str], floats: Callable[[Part], Collection[str]] = lambda part: ()
    ) -> Iterator[Block]:
        """The columns `names`, in order. `floats` says which of them a part may parse as plain numbers."""
        spellings = [{name: part.header.find(name) for name in names} for part in self.parts]
        for position, (part, spelling) in enumerate(zip(self.parts, spellings, strict=True)):
            pieces = part.pieces(lambda: [spelling[name] for name in floats(part)])  # noqa: B023 (used at once)
            for cells, places, progress in pieces:
                if cells.height:
                    chosen = pl.DataFrame({name: cells.get_column(own) for name, own in spelling.items()})
                    yield Block(chosen, part, places, (position + progress) / len(self.parts))


def read_ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    """The same blocks, each parsed on another thread while the one before it is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = deque(pool.submit(next, blocks, None) for _ in range(_BLOCKS_AHEAD))
        while block := coming.popleft().result():
            coming.append(pool.submit(next, blocks, None))
            yield block


def open_files(patterns: Sequence[str | os.PathLike[str]], reading: Reading, known: Known | None = None) -> Table:
    """The table in some files. For prediction, `known` names the columns of a file that has no header."""
    paths = find_files(patterns)
    return Table([_open_file(path, reading, known) for path in paths], reading, paths)


def find_files(patterns: Sequence[str | os.PathLike[str]]) -> list[Path]:
    """A pattern that is not itself a file's name is a glob."""
    paths: list[Path] = []
    for pattern in map(os.path.expanduser, patterns):
        matches = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
        if not matches:
            raise ValueError(f"no file matches {pattern!r}")
        paths += map(Path, matches)
    return paths


def _open_file(path: Path, reading: Reading, known: Known | None) -> Part:
    if path.is_dir():
        raise ValueError(f"{path} is a folder; name its files, as in '{path / '*.csv'}'")
    if not path.is_file():
        raise ValueError(f"{path} is a pipe or a device; save the table to a file first")
    if path.suffix.lower() in _WORKBOOKS:
        raise ValueError(f"{path} is a workbook; save the sheet as CSV")
    if path.suffix.lower() in (".parquet", ".pq"):
        return TypedTable(str(path), pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False))
    return DelimitedFile(path, reading, known)


def open_frame(frame: Any, reading: Reading, source: str = "the table") -> Table:
    """The table in a pandas or polars data frame, or in a dict of columns."""
    return Table([TypedTable(source, pl.DataFrame(frame, strict=False).lazy())], reading)
