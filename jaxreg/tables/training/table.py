"""The training rows as features: kept in memory if they are few, and otherwise read again when needed."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from jaxreg.checks import shuffling
from jaxreg.tables.encoding import BATCH_CELLS, Encoding, slices
from jaxreg.tables.messages import counted, how_to_get_fewer_features
from jaxreg.tables.options import DataOptions
from jaxreg.tables.sources.table import Table
from jaxreg.tables.training.column_statistics import ColumnStatistics
from jaxreg.tables.training.encoder import EncodedRows, Encoder
from jaxreg.tables.training.scanner import FIRST_COLUMN, Scanner, ShowProgress

SMALL_CELLS = 1 << 22
MAX_CELLS = 500_000_000  # 4 GB
_WORST_ROWS = 25  # of the largest residuals of each sign, which a plot should always show
_SUMMARY_ROWS = 20  # ten summaries, of two p×p matrices each, take as much room as 20·p rows


def keeps_rows(n: int, p: int) -> bool:
    """Whether to fit n rows of p features in memory, and not from summaries."""
    return is_wide(n, p) or n * p <= SMALL_CELLS


def is_wide(n: int, p: int) -> bool:
    """Whether n rows take less room than their summaries. Refuses what is too large either way."""
    if min(n, _SUMMARY_ROWS * p) * p > MAX_CELLS:
        raise ValueError(
            f"{n:,} rows of {p:,} features need over {8 * MAX_CELLS / 1e9:g} GB, which is the limit. "
            + how_to_get_fewer_features()
        )
    return n <= _SUMMARY_ROWS * p


class TrainingTable:
    """A table to fit to, with the encoding that its rows call for. Exhaust `first_pass` before using the rest."""

    def __init__(self, table: Table, options: DataOptions, progress: ShowProgress | None = None) -> None:
        self.table, self.options, self.scanner = table, options, Scanner(table, options, progress)
        self.roles, self.statistics = self.scanner.roles, ColumnStatistics(self.scanner)
        self._kept: list[np.ndarray] | None = []

    def first_pass(self) -> Iterator[np.ndarray]:
        """Gather the column statistics. If the table proves too long to keep, yield all its raw blocks, in order."""
        for raw in self.scanner.blocks("Reading"):
            self.statistics.add(raw)
            if self._kept is None:
                yield raw
                continue
            self._kept.append(raw)
            # The folds of a shorter table depend on its length, so none of its rows can be summarised before its end.
            if not keeps_rows(self.n_rows, len(raw)) and self.n_rows > shuffling.MAX_PERMUTED_ROWS:
                yield from self._release()
        if self._kept and not keeps_rows(self.n_rows, len(self._kept[0])):
            yield from self._release()
        if self.n_rows < 2:
            dropped = "".join(f"; {count:,} had {reason}" for reason, count in (+self.scanner.dropped).items())
            raise ValueError(f"{self.table.name} has {counted(self.n_rows, 'usable row')}, too few to fit{dropped}")

    def _release(self) -> Iterator[np.ndarray]:
        """The blocks kept so far, each freed as soon as it has been used."""
        kept, self._kept = self._kept, None
        while kept:
            yield kept.pop(0)

    @property
    def n_rows(self) -> int:
        return self.statistics.n_rows

    @cached_property
    def encoding(self) -> Encoding:
        return self.statistics.encoding()

    @cached_property
    def encode(self) -> Encoder:
        return Encoder(self.scanner, self.encoding)

    @property
    def names(self) -> list[str]:
        return self.encode.names

    def raw_blocks(self) -> Iterator[np.ndarray]:
        """Every usable row, from memory if the first pass kept them."""
        if self._kept is not None:
            yield from self._kept
            return
        levels, rows = list(map(len, self.scanner.codes.values())), 0
        for raw in self.scanner.blocks("Reading again"):
            rows += raw.shape[1]
            if rows > self.n_rows or levels != list(map(len, self.scanner.codes.values())):
                break
            yield raw
        else:
            if rows == self.n_rows:
                return
        raise ValueError(f"{self.table.name} changed while it was being read")

    def sample(self, size: int, coef: np.ndarray | None = None) -> EncodedRows:
        """About `size` rows from all over the table, or all of them.

        With `coef` (features,), the rows with the lowest and the highest residuals are among them.
        """
        random, blocks = np.random.default_rng(0), []
        worst, residuals = np.empty((FIRST_COLUMN + len(self.roles.features), 0)), np.empty(0)
        for raw in self.raw_blocks():
            chosen = random.random(raw.shape[1]) * self.n_rows < size
            blocks.append(raw[:, chosen])
            if coef is not None and not np.all(chosen):
                others = raw.compress(~chosen, axis=1)
                batches = (
                    self.encode(others[:, part]) for part in slices(others.shape[1], 1 + BATCH_CELLS // len(coef))
                )
                residuals = np.concatenate([residuals, *(y - X @ coef for X, y, _ in batches)])
                order = np.argsort(residuals)
                ends = np.union1d(order[:_WORST_ROWS], order[-_WORST_ROWS:])
                worst, residuals = np.hstack([worst, others])[:, ends], residuals[ends]
        return self.encode(np.hstack([*blocks, worst]))
