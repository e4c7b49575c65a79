"""One or more files, or a data frame, as one table that is read in blocks of rows."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from jaxreg.tables.options import Reading
from jaxreg.tables.sources.delimited import DelimitedFile
from jaxreg.tables.sources.typed import TypedTable

_BLOCKS_AHEAD = 16  # enough to keep parsing while JAX loads


class Block(NamedTuple):
    """Some rows of one file, under the names that the caller asked for."""

    cells: pl.DataFrame
    part: "Part"
    row_numbers: np.ndarray  # (rows,) the line, or the row, that each came from
    progress: float  # the fraction of the table read so far

    def place(self, row: int) -> str:
        return f"{self.part.header.source}, {self.part.unit} {self.row_numbers[row]}"

    def cell(self, row: int, column: str) -> str:
        return f"{self.place(row)}, column {column!r}"


Part = DelimitedFile | TypedTable  # one file, or one data frame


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
            parsed = part.read_blocks(lambda: [spelling[name] for name in floats(part)])  # noqa: B023 (used at once)
            for cells, row_numbers, progress in parsed:
                if cells.height:
                    chosen = pl.DataFrame({name: cells.get_column(own) for name, own in spelling.items()})
                    yield Block(chosen, part, row_numbers, (position + progress) / len(self.parts))

    def ahead(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """The same blocks. Those of files are each parsed on another thread while the one before is used."""
        return _read_ahead(blocks) if self.paths else blocks


def _read_ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    context = copy_context()  # so that errors on that thread spell options as the caller does

    def parse_next() -> Block | None:
        return context.run(lambda: next(blocks, None))

    with ThreadPoolExecutor(1) as pool:
        coming = deque(pool.submit(parse_next) for _ in range(_BLOCKS_AHEAD))
        while block := coming.popleft().result():
            coming.append(pool.submit(parse_next))
            yield block
