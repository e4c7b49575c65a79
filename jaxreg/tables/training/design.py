"""The encoded table as the solvers take it: its rows if they are few, or else one summary for each fold."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, takewhile
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import jaxreg
from jaxreg.tables.matrices import BATCH_CELLS, MAX_CELLS, slices
from jaxreg.tables.training.encoder import EncodedRows, Encoder
from jaxreg.tables.training.folds import FoldPlan, plan_folds, shuffled
from jaxreg.tables.training.table import TrainingTable, is_wide, keeps_rows

_THREADED_WIDTH = 500  # features

Arguments = dict[str, Any]  # X, y, sample_weight and fit_intercept, for any of jaxreg's fits


class InMemory:
    """For small tables, whose rows give least squares its last digits; wide or sparse ones; and other losses."""

    def __init__(self, training: TrainingTable, folds: FoldPlan, may_be_sparse: bool = True) -> None:
        raw = np.concatenate(list(training.raw_blocks()), axis=1)
        self.folds, self.n_rows, self.names = folds, training.n_rows, training.names
        self._rows, self._labels = training.encode(raw, may_be_sparse), folds.labels(raw, 0, self.n_rows)
        self._options, self.is_sparse = {"fit_intercept": training.intercept}, not isinstance(self._rows.X, np.ndarray)
        self.x_sd, self.y_sd = _column_sds(self._rows)

    def all_rows(self) -> Arguments:
        """The data for a fit to every row, with the features' names."""
        from jaxreg.checks.labels import labelled  # loads JAX, which should wait until the table is being parsed

        X, y, weights = self._rows
        return {"X": labelled(X, tuple(self.names)), "y": y, "sample_weight": weights} | self._options

    def subset(self, folds: Sequence[int]) -> Arguments:
        """The data for a fit to some folds."""
        X, y, weights = self._take(folds)
        return {"X": X, "y": y, "sample_weight": weights} | self._options

    def target_mean(self, folds: Sequence[int]) -> float:
        inside = np.isin(self._labels, folds)
        weights = self._rows.weights
        return float(np.average(self._rows.y[inside], weights=None if weights is None else weights[inside]))

    def squared_error(self, model: "jaxreg.Params", folds: Sequence[int]) -> tuple[float, float]:
        """The mean squared error on some folds, and their weight."""
        X, y, weights = self._take(folds)
        return np.average((y - X @ model.coef - model.intercept) ** 2, weights=weights, returned=True)

    def with_folds(self) -> Arguments:
        """The data and the folds, for `cross_validate`."""
        folds: Any = self._labels
        if self.folds.ordered:
            folds = [[np.flatnonzero(np.isin(folds, side)) for side in split] for split in self.folds.splits]
        return self.all_rows() | {"folds": folds}

    def _take(self, folds: Sequence[int]) -> EncodedRows:
        (X, y, weights), inside = self._rows, np.isin(self._labels, folds)
        X = X[inside] if self.is_sparse else X.T.compress(inside, axis=1).T
        return EncodedRows(X, y[inside], None if weights is None else weights[inside])


class Summarised:
    """For tall tables, in memory that does not grow with the rows. The methods are those of `InMemory`."""

    def __init__(self, summaries: list["jaxreg.Summary"], folds: FoldPlan, intercept: bool = True) -> None:
        self.folds, self._summaries, self._options = folds, summaries, {"fit_intercept": intercept}
        self._whole = self._merged(range(folds.count))
        self.n_rows, self.names = self._whole.n_rows, self._whole.feature_names or ()
        self.x_sd, self.y_sd = np.asarray(self._whole.x_sd), float(self._whole.y_sd)

    def all_rows(self) -> Arguments:
        return {"X": self._whole} | self._options

    def subset(self, folds: Sequence[int]) -> Arguments:
        return {"X": self._merged(folds)} | self._options

    def target_mean(self, folds: Sequence[int]) -> float:
        parts = [self._summaries[fold] for fold in folds]
        return float(np.average([part.y_mean for part in parts], weights=[part.weight for part in parts]))

    def squared_error(self, model: "jaxreg.Params", folds: Sequence[int]) -> tuple[float, float]:
        parts = [self._summaries[fold] for fold in folds]
        errors = [part.mean_squared_error(model) for part in parts]
        return np.average(errors, weights=[part.weight for part in parts], returned=True)

    def with_folds(self) -> Arguments:
        splits: Arguments = {"folds": self.folds.splits} if self.folds.ordered else {}
        return {"X": self._summaries} | splits | self._options

    def _merged(self, folds: Sequence[int]) -> "jaxreg.Summary":
        first, *others = (self._summaries[fold] for fold in folds)
        return first.merge(*others)


Design = InMemory | Summarised


def read_design(training: TrainingTable, needs_rows: bool = False) -> Design:
    """Read the table, once if possible, and keep either its rows or their summaries."""
    blocks = training.first_pass()
    early = None if needs_rows else _summarise_early(training, blocks)
    deque(blocks, maxlen=0)  # finish the first pass, if summarising stopped early
    folds = plan_folds(training)
    if needs_rows and (cells := training.n_rows * len(training.roles.features)) > MAX_CELLS:
        raise ValueError(f"this model holds all {cells:,} numbers of the table in memory; the limit is {MAX_CELLS:,}")
    if needs_rows or training.is_sparse or keeps_rows(training.n_rows, training.encoding.width):
        return InMemory(training, folds)
    if early and early.n_rows == training.n_rows and list(early.names) == training.names:
        return early
    return Summarised(_summarise(training, training.raw_blocks(), training.encode, folds), folds, training.intercept)


def _summarise_early(training: TrainingTable, blocks: Iterator[np.ndarray]) -> Summarised | None:
    """Summarise a long table during its first pass, for as long as the encoding of its first rows holds.

    A missing number needs the mean of all rows, a new level needs a new feature, and folds that follow a column
    need all its values. Those tables are read again.
    """
    statistics, codes, first = training.statistics, training.scanner.codes, next(blocks, None)
    if first is None or training.roles.order_by or training.roles.group or statistics.missing:
        return None
    if len(statistics.left_out().keys() & training.roles.features.keys()) == len(training.roles.features):
        return None
    encoding = statistics.encoding()
    if is_wide(training.n_rows, encoding.width):
        return None

    def encoding_holds(_: np.ndarray) -> bool:
        return not statistics.missing and all(len(codes[each.name]) == len(each.levels) for each in encoding.categories)

    folds, encode = shuffled(training.options.folds, training.options.seed), Encoder(training.scanner, encoding)
    return Summarised(_summarise(training, takewhile(encoding_holds, chain([first], blocks)), encode, folds), folds)


def _summarise(
    training: TrainingTable, blocks: Iterable[np.ndarray], encode: Encoder, folds: FoldPlan
) -> list["jaxreg.Summary"]:
    """One summary for each fold.

    In the first pass `training.n_rows` may still be growing, but only once the folds no longer depend on it.
    """
    p = len(encode.names)
    if 2 * folds.count * p**2 > MAX_CELLS:
        raise ValueError(
            f"{folds.count} folds of {p:,} features need over {8 * MAX_CELLS / 1e9:g} GB, which is the limit"
        )
    batch_rows = max(BATCH_CELLS // (folds.count * p), 4 * p)
    summaries: list[Any] = [None] * folds.count
    waiting: list[list[np.ndarray]] = [[] for _ in summaries]  # a merge costs p³, so merge many rows at a time

    def flush(fold: int) -> None:
        raw, waiting[fold] = np.concatenate(waiting[fold], axis=1), []
        batches = (encode(raw[:, part]) for part in slices(raw.shape[1], 4 * batch_rows))
        summaries[fold] = jaxreg.summarize(batches, feature_names=encode.names, start=summaries[fold])

    done = 0

    # On narrow batches BLAS threads only wait for each other, while the parser needs the cores.
    with threadpool_limits(1 if p < _THREADED_WIDTH else None, "blas"):
        for raw in blocks:
            labels = folds.labels(raw, done, training.n_rows)
            for fold in np.flatnonzero(np.bincount(labels)).tolist():
                waiting[fold].append(raw.take(np.flatnonzero(labels == fold), axis=1))
                if sum(part.shape[1] for part in waiting[fold]) >= batch_rows:
                    flush(fold)
            done += len(labels)
        for fold in range(folds.count):
            if waiting[fold]:
                flush(fold)
    return summaries


@np.errstate(over="ignore", invalid="ignore")  # the fit names a column that is too large
def _column_sds(encoded: EncodedRows) -> tuple[np.ndarray, float]:
    # These load JAX, which should wait until the table is being parsed.
    from jaxreg.data import moments, rows

    X, y, weights = encoded
    found = moments.measure(rows.Rows(X, y[:, None], weights), diagonal=True)
    return np.sqrt(found.x_variance), float(found.yy[0] ** 0.5)
