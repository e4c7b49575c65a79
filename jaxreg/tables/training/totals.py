"""A spreadsheet's row of totals, which would outweigh all the other rows of a fit."""

import re

import numpy as np
import polars as pl

from jaxreg.tables.sources.table import Block

_SHORT_TABLE = 10


class TotalsCheck:
    """Refuses a file whose last target is the sum of those above it."""

    def __init__(self, target: str) -> None:
        self.target = target
        self.last: tuple[Block, pl.DataFrame] | None = None
        self.sums: np.ndarray | float = 0.0
        self.rows = 0

    def add(self, block: Block, quantitative: pl.DataFrame) -> None:
        if self.last and self.last[0].part is not block.part:
            self.check()
            self.sums, self.rows = 0.0, 0
        self.sums += np.array([_sum(column) for column in quantitative])
        self.rows += quantitative.height
        if quantitative.get_column(self.target).count():
            self.last = block, quantitative

    def check(self) -> None:
        if self.last is None:
            return
        (block, quantitative), self.last = self.last, None
        row = quantitative.get_column(self.target).is_not_null().arg_true()[-1]
        values = np.array(quantitative.row(row), dtype=float)
        is_total = np.isclose(2 * values, self.sums, rtol=1e-4, atol=0) & (values != 0)
        labelled = any(re.search(r"(?i)\b(totals?|sum|summe|gesamt)\b", str(x)) for x in block.cells.row(row))
        # In a short table, or in one column of small counts, a last row can be the sum by chance.
        evident = self.rows > _SHORT_TABLE and is_total.sum() > 1 and (is_total | np.isnan(values)).all()
        if is_total[quantitative.get_column_index(self.target)] and (labelled or evident):
            raise ValueError(f"{block.place(row)} holds the totals of the rows above it; delete that row")


def _sum(column: pl.Series) -> float:
    total = float(column.sum())
    return float(column.drop_nans().sum()) if np.isnan(total) else total
