"""The training rows as features: kept in memory if they are few, and otherwise read again when needed."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from jaxreg.checks import shuffling
from jaxreg.tables.cells.levels import levels_in, require_one_case
from jaxreg.tables.encoding import Encoding
from jaxreg.tables.matrices import BATCH_CELLS, MAX_CELLS, is_mostly_zeros, slices
from jaxreg.tables.messages import counted, how_to_get_fewer_features
from jaxreg.tables.options import DataOptions
from jaxreg.tables.sources.table import Table
from jaxreg.tables.training.column_statistics import ColumnStatistics
from jaxreg.tables.training.encoder import Encoder
from jaxreg.tables.training.roles import Roles, assign_roles
from jaxreg.tables.training.scanner import FIRST_COLUMN, Scanner, ShowProgress

SMALL_CELLS = 1 << 22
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

    def __init__(
        self, table: Table, options: DataOptions, progress: ShowProgress | None = None, roles: Roles | None = None
    ) -> None:
        self.table, self.options, self.roles = table, options, roles or assign_roles(table, options)
        self.scanner = Scanner(table, options, self.roles, progress)
        self.statistics, self.target, self.intercept = ColumnStatistics(self.scanner), self.roles.target or "", True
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
        self._require_rows()

    def _require_rows(self) -> None:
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

    def left_out(self) -> dict[str, str]:
        """The columns that get no feature, and why."""
        return self.statistics.left_out()

    def used_rows(self) -> np.ndarray:
        """Which rows of the table were not dropped. This is recorded only if there are clusters."""
        return np.concatenate(self.scanner.used)

    def labels(self, name: str) -> np.ndarray:
        """(n_rows,) a number for each used row's level in any column, by another pass."""
        codes: dict[str | None, int] = {}
        used, found, start = self.used_rows(), [], 0
        for block in map(self.scanner.reader.cleared, self.table.blocks([name])):
            column, kept, start = block.cells[name], used[start:][: block.cells.height], start + block.cells.height
            levels, positions = levels_in(column, self.roles.letter_case.get(name) == "ignore")
            if (gaps := np.array([text is None for text in levels])[positions] & kept).any():
                raise ValueError(f"{block.cell(int(gaps.argmax()), name)}: every row needs a cluster")
            found.append(np.array([codes.setdefault(text, len(codes)) for text in levels])[positions[kept]])
        if name not in self.roles.letter_case:
            require_one_case(name, codes)
        if np.ptp(labels := np.concatenate(found)) == 0:
            raise ValueError(f"column {name!r} has a single cluster, but clustered standard errors need at least 2")
        return labels

    @property
    def is_sparse(self) -> bool:
        """Whether its columns are in memory, and their features are mostly zeros."""
        if not self._kept:
            return False
        return is_mostly_zeros(self.encoding.products(self.encode.recoded(self._kept[0][:, :1])), self.n_rows)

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

    def sample(self, size: int, coef: np.ndarray | None = None) -> np.ndarray:
        """A raw block of about `size` rows from all over the table, or all of them.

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
        return np.hstack([*blocks, worst])
