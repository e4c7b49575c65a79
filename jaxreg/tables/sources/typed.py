"""Parquet files, workbooks and data frames, whose columns come with their types."""

from collections.abc import Callable, Collection, Iterator

import numpy as np
import polars as pl

from jaxreg.tables.sources.names import Header

_BLOCK_CELLS = 1 << 20


class TypedTable:
    """A Parquet file, or a sheet or a data frame in memory."""

    unit = "row"
    separator = None
    has_header, header_in_doubt = True, False

    def __init__(self, source: str, frame: pl.LazyFrame | pl.DataFrame, first_row: int = 1) -> None:
        self.frame, self._first_row = frame, first_row
        try:
            schema = frame.collect_schema()
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"{source} cannot be read: {error}") from None
        self.header = Header(source, schema.names())
        self.declared = {
            name: dtype.categories.to_list() if isinstance(dtype, pl.Enum) else []
            for name, dtype in zip(self.header.names, schema.dtypes(), strict=True)
            if dtype in (pl.Enum, pl.Categorical)
        }

    def read_blocks(self, floats: Callable[[], Collection[str]]) -> Iterator[tuple[pl.DataFrame, np.ndarray, float]]:
        """Cells, the number of each row, and the fraction of the table read so far."""
        done, block_rows = 0, max(_BLOCK_CELLS // len(self.header.names), 1000)
        try:
            if isinstance(self.frame, pl.DataFrame):
                total, blocks = self.frame.height, self.frame.iter_slices(block_rows)
            else:
                total = self.frame.select(pl.len()).collect().item()
                blocks = self.frame.collect_batches(chunk_size=block_rows)
            for cells in blocks:
                cells.columns = self.header.names
                yield cells, done + self._first_row + np.arange(cells.height), (done + cells.height) / max(total, 1)
                done += cells.height
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"{self.header.source} cannot be read: {error}") from None
