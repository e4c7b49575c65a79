"""A saved model's predictions, block by block."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from msgspec.structs import replace

from jaxreg.tables.encoding import Encoding
from jaxreg.tables.intervals import MAX_FEATURES
from jaxreg.tables.matrices import rows_per_batch, slices
from jaxreg.tables.messages import counted
from jaxreg.tables.new_rows import NewRows
from jaxreg.tables.options import IntervalKind, Reading
from jaxreg.tables.sources.headers import TrainingHeader
from jaxreg.tables.sources.opening import open_files
from jaxreg.tables.sources.table import Block, Table

if TYPE_CHECKING:
    from jaxreg.tables.model import Model


class Interval(NamedTuple):
    kind: IntervalKind
    level: float


def interval_for(kind: IntervalKind | None, level: float | None) -> Interval | None:
    """Either option asks for an interval."""
    return None if kind is None and level is None else Interval(kind or "observation", 0.95 if level is None else level)


def open_for_prediction(model: "Model", patterns: Sequence[str | os.PathLike[str]], reading: Reading) -> Table:
    """The table in some files. Columns with no header are named as those of training."""
    if model.by_position:
        return open_files(patterns, reading)
    return open_files(patterns, reading, TrainingHeader(model.columns, model.target, model.header))


class Predictor:
    """Gives (rows, outputs): one for each fit and target, or with an `interval` the prediction and its two bounds."""

    def __init__(self, model: "Model", interval: Interval | None = None) -> None:
        self.model, self._interval, self._undetermined = model, interval, 0
        self._intercept = np.array(model.intercept, float).ravel()
        coef = [model.coef[feature.name] for feature in model.encoding.features()]
        self._coef = np.array(coef, float).reshape(len(coef), -1)
        self._rows = NewRows(model.encoding)
        self.outputs = 3 if interval else len(self._intercept)
        if interval:
            _require_possible(model, interval)

    def blocks(self, table: Table, also: Sequence[str] = ()) -> Iterator[tuple[Block, np.ndarray]]:
        """Each block, with the columns in `also` among its cells, and its predictions."""
        if self.model.by_position:
            self._rows = NewRows(self._named_as(table, also))
        for block, raw in self._rows.blocks(table, also):
            encoding, sparse = self.model.encoding, not self._interval
            parts = slices(raw.shape[1], rows_per_batch(encoding.products(raw[:, :1]), sparse))
            matrices = (encoding.matrix(raw[:, part], sparse, self._rows.count_unseen) for part in parts)
            yield block, np.concatenate(list(map(self.of_features, matrices)))

    def of_features(self, X: np.ndarray) -> np.ndarray:
        values = X @ self._coef + self._intercept
        if self._interval and self.model.uncertainty:
            half_widths = self.model.uncertainty.half_widths(X, self._interval.level, self._interval.kind)
            self._undetermined += int(np.isnan(half_widths).sum())
            values = np.column_stack([values, values - half_widths[:, None], values + half_widths[:, None]])
        return np.exp(values) if self.model.log_target else values

    def notes(self) -> list[str]:
        rows = counted(self._undetermined, "row")
        cause = "they break a dependence that held in every row of training, or the clustered variance is negative"
        return self._rows.notes() + [f"There is no interval for {rows}: {cause}."] * bool(self._undetermined)

    def _named_as(self, table: Table, also: Sequence[str]) -> Encoding:
        encoding, names = self.model.encoding, table.header.names
        if len(names) != encoding.width:
            names = [name for name in names if name not in also]
        if len(names) != encoding.width:
            raise ValueError(
                f"the model was fitted to an array, so it takes {counted(encoding.width, 'column')} by position, but "
                f"{table.name} has {len(names):,}"
            )
        return replace(
            encoding, numbers=[replace(x, name=name) for x, name in zip(encoding.numbers, names, strict=True)]
        )


def _require_possible(model: "Model", interval: Interval) -> None:
    if interval.kind not in ("observation", "mean"):
        raise ValueError(f"kind must be 'observation' or 'mean', not {interval.kind!r}")
    if not 0 < interval.level < 1:
        raise ValueError(f"the level must be between 0 and 1, such as 0.95, not {interval.level!r}")
    if model.uncertainty is None:
        raise ValueError(
            "this model has no standard errors, so it gives no intervals. The command `jaxreg fit` saves them for a "
            f"model with no penalty and up to {MAX_FEATURES} features"
        )
    if interval.kind == "observation" and model.uncertainty.residual_sd is None:
        raise ValueError(f"an interval for an observation assumes normal noise: with {model.model}, ask for the mean's")
