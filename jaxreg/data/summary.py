"""The `Summary`: all that squared loss needs to know of any number of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.frames import as_numbers, as_rows
from jaxreg.checks.labels import Names, chosen, in_column_order, require_same_order
from jaxreg.checks.options import read_option, require_count
from jaxreg.core.arrays import Array, in_jax, is_traced, stack, stop_gradient
from jaxreg.core.execution import precise
from jaxreg.core.pytrees import checkpointable
from jaxreg.data.backlog import Backlog, settled, with_rows
from jaxreg.data.factor import Factor
from jaxreg.data.inputs import Table, has_no_rows, read_table, require_square_fits
from jaxreg.data.moments import Moments
from jaxreg.data.rows import RowVector
from jaxreg.data.totals import Totals, merged
from jaxreg.prediction import predict_at
from jaxreg.results import Fit, Params, Path
from jaxreg.stored import stored


@stored
@checkpointable
@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Stands for `X, y` in any fit that does not need the rows. It is an immutable pytree, and pickles.

    `summarize` or `Summary.empty` makes one. Its fields are internal, but for `feature_names` and `target_names`.
    """

    moments: Moments
    factor: Factor
    feature_names: Names = field(metadata={"static": True})
    single_target: bool = field(metadata={"static": True})
    resolution: float = field(metadata={"static": True})  # eps of the dtype that X was rounded to
    log_weights: Array | None = None
    target_names: Names = field(default=None, metadata={"static": True})
    # Whether the arrays are float64, though some rows were reduced in float32.
    widened: bool = field(default=False, metadata={"static": True})
    backlog: Backlog | None = None  # what `update` has yet to merge into the other fields; None once `settled`

    @classmethod
    def empty(cls, p: int | tuple[int, int], k: int | None = None) -> "Summary":
        """The summary of no rows, for `update` to add to. It is a valid carry for `lax.scan`.

        Args:
            p: The number of columns; or both counts as (p, k).
            k: The number of targets, if y has a column for each.
        """
        if isinstance(p, tuple) and len(p) == 2 and k is None:
            p, k = p
        single_target = k is None
        p, k = require_count(p, "p"), 1 if k is None else require_count(k, "k")
        require_square_fits(p)
        zero, means = np.zeros(()), RowVector(np.zeros(p), np.zeros(k))
        squares = np.zeros((p, p)), np.zeros((p, k)), np.zeros(k)
        moments, eps = Moments(zero, zero, means, means, *squares), float(np.finfo(jnp.result_type(0.0)).eps)
        return cls(moments, Factor(*squares), None, single_target, eps, zero).updatable()

    @property
    def n_rows(self) -> Array | int:
        """The number of rows of positive weight."""
        count = self.settled().moments.count
        return count if is_traced(count) or np.ndim(count) else int(count)

    @property
    def weight(self) -> Array:
        """The sum of the weights."""
        return self.settled().moments.weight

    @property
    def x_mean(self) -> Array:
        """(p,) the weighted mean of each column."""
        return self.settled().moments.x_mean

    @property
    def x_sd(self) -> Array:
        """(p,) the weighted sd of each column, with no correction for degrees of freedom."""
        return self.settled().moments.xx.diagonal(0, -2, -1) ** 0.5

    @property
    def y_mean(self) -> Array:
        """As `x_mean`: a scalar, or (k,)."""
        return self._like_y(self.settled().moments.y_mean)

    @property
    def y_sd(self) -> Array:
        """As `x_sd`: a scalar, or (k,)."""
        return self._like_y(self.settled().moments.yy ** 0.5)

    @precise
    def update(self, X: Any, y: Any, sample_weight: Any = None, decay: Any = 1.0) -> "Summary":
        """This summary with more rows. Under a JAX transform the result has the same structure and types.

        Args:
            X: (n, p) rows, or one row as (p,). A data frame is matched by name.
            y: (n,) or (n, k) targets; for one row, a number or (k,).
            sample_weight: (n,) weight of each new row; for one row, a number.
            decay: What the weights of all earlier rows are multiplied by, from 0 to 1.

        Raises:
            ValueError: For bad input, naming the cause. Under a JAX transform, fits of the result are
                `INVALID_INPUT` instead.

        >>> Summary.empty(1).update(0.0, 1.0).update(3.0, 7.0, decay=0.5).x_mean.tolist()
        [2.0]
        """
        decay, usable = read_option(decay, "decay", (), float, most=1)
        if self.moments.xy.ndim > 2:
            raise ValueError("this is a batch of summaries: update it under jax.vmap")
        table = read_batch(self._as_batch(X, y, sample_weight), self, self.feature_names)
        totals, backlog = self._totals, self.backlog or Backlog.empty(self._totals)
        if traced := is_traced(totals, backlog, decay, table and table.rows):
            dtype = jnp.result_type(totals.dtype)
            totals, backlog = jax.tree.map(jnp.asarray, (totals.astype(dtype), backlog.astype(dtype)))
            decay = jnp.where(usable, decay, np.nan).astype(dtype) if is_traced(decay) else dtype.type(decay)
        elif in_jax(self.moments.xy, backlog.X) or totals.dtype != float:  # merges are made in float64
            totals, backlog = (each.astype(float) for each in jax.tree.map(np.asarray, (totals, backlog)))
        if is_traced(decay) or decay != 1:
            totals, backlog = totals.decayed(decay), backlog.decayed(decay)
        totals, backlog = with_rows(totals, backlog, table) if table else (totals, backlog)
        if traced:  # the static fields are part of a carry's structure
            return self._with(totals, backlog=backlog)
        is_first = self.is_known_empty()
        narrow = table is not None and table.rows.y.dtype != float  # reduced on a device
        return self._with(
            totals,
            backlog=backlog,
            feature_names=table.names if table else self.feature_names,
            target_names=table.target_names if table else self.target_names,
            resolution=max(self.resolution * (not is_first), table.resolution) if table else self.resolution,
            widened=narrow or (not is_first and (self.widened or self.moments.xy.dtype != float)),
        )

    @precise
    def merge(self, *others: "Summary") -> "Summary":
        """The summary of these rows and those of the `others`, which must have the same columns and targets."""
        _require_alike(everything := [self, *others])
        totals = merged([each.settled()._totals for each in everything])
        names, targets = ([getattr(each, kind) for each in everything] for kind in ("feature_names", "target_names"))
        counted = [each for each in everything if not each.is_known_empty()] or everything
        return self._with(
            totals,
            feature_names=_best_names(names),
            target_names=_best_names(targets),
            widened=any(each.widened or each.moments.xy.dtype.itemsize < totals.dtype.itemsize for each in counted),
            resolution=max(each.resolution for each in counted),
            backlog=self.backlog and Backlog.empty(totals),
        )

    @precise
    def mean_squared_error(self, model: Fit | Path | Params) -> Array:
        """The `model`'s weighted mean squared error on these rows, in the shape of its intercept."""
        if self.backlog is not None:
            return self.settled().mean_squared_error(model)
        coef = model.coef
        if coef.shape[-1] != len(self.x_mean):
            raise ValueError(f"the model has {coef.shape[-1]} columns, but the summary has {len(self.x_mean)}")
        for kind, what in ("feature_names", "columns"), ("target_names", "targets"):
            message = f"the model's {what} are {{}}, but the summary's are {{}}"
            require_same_order(getattr(model, kind, None), getattr(self, kind), message)
        target = self._like_y(self.factor.qty).T
        bias = self.y_mean - predict_at(model, self.moments.origin.x) - coef @ self.moments.offset.x
        error = ((target - coef @ self.factor.r.T) ** 2).sum(-1) + self._like_y(self.factor.rss) + bias**2
        if not is_traced(self.moments):
            return error
        # The factor has the digits, but only the moments have derivatives in the data.
        xx, xy, yy, fixed = (
            self.moments.xx,
            self._like_y(self.moments.xy),
            self._like_y(self.moments.yy),
            stop_gradient(coef),
        )
        rough = yy + (fixed * (fixed @ xx - 2 * xy.T)).sum(-1)
        return error + (rough - stop_gradient(rough))

    def settled(self) -> "Summary":
        """Without a backlog: its rows are merged in."""
        return self if self.backlog is None else self._with(settled(self._totals, self.backlog), backlog=None)

    def as_reduced(self) -> "Summary":
        """Settled, and in the precision that the rows were reduced in, so that a fit claims no false digits."""
        summary = self.settled()
        return summary._with(summary._totals.astype(np.float32)) if self.widened else summary

    def is_known_empty(self) -> bool:
        """Whether no row has weight, if that can be told while tracing."""
        if is_traced(self.moments.weight) or np.count_nonzero(self.moments.weight):
            return False
        return self.backlog is None or self.backlog.is_known_empty()

    def __getstate__(self) -> dict[str, Any]:
        """An empty backlog would more than double the size of a pickle."""
        is_spare = self.backlog and not self.backlog.length.ndim and self.backlog.is_known_empty()
        return vars(self) | {"backlog": None} if is_spare else vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self).update(backlog=self.updatable().backlog)

    def updatable(self) -> "Summary":
        """With a backlog, so that `update` leaves its structure as it is."""
        if self.backlog or self.moments.xy.ndim > 2:
            return self
        return replace(self, backlog=Backlog.empty(self._totals))

    @property
    def _totals(self) -> Totals:
        return Totals(self.moments, self.factor, self.log_weights)

    def _with(self, totals: Totals, **others: Any) -> "Summary":
        return replace(self, **totals._asdict(), **others)

    def _as_batch(self, X: Any, y: Any, weights: Any) -> tuple[Any, Any, Any]:
        """One row as a table of one; anything else as it is."""
        p = len(self.moments.xy)
        if np.shape(X) != (p,) and np.ndim(X) != (p > 1):
            return X, y, weights
        y = as_numbers(in_column_order(y, self.target_names, "y"), "y").reshape(1, -1)
        weights = None if weights is None else as_numbers(weights, "sample_weight").reshape(-1)
        return as_rows(X, p, self.feature_names)[0], y, weights

    def _like_y(self, array: Array) -> Array:
        return array[..., 0][()] if self.single_target else array

    def __repr__(self) -> str:
        p, k = self.moments.xy.shape[-2:]
        return f"Summary(rows={self.settled().moments.count}, columns={p}, targets={k})"


def stack_summaries(summaries: Sequence[Summary]) -> tuple[Moments, Factor]:
    """Stack summaries of the same columns and targets."""
    _require_alike(summaries)
    return stack([each.settled()._totals[:2] for each in summaries])


def _require_alike(summaries: Sequence[Summary]) -> None:
    if not all(isinstance(each, Summary) for each in summaries):
        raise ValueError("only summaries can be merged: for a list of them, call first.merge(*rest)")
    if len(shapes := {each.moments.xy.shape for each in summaries}) > 1:
        raise ValueError(f"summaries differ in their numbers of (columns, targets): {sorted(shapes)}")
    for kind, what in ("feature_names", "column"), ("target_names", "target"):
        names = [getattr(each, kind) for each in summaries]
        for each in set(names):
            message = f"summaries differ in their {what} names or order: {{}} and {{}}"
            require_same_order(_best_names(names), each, message)


def _best_names(candidates: list[Names]) -> Names:
    return next(filter(chosen, candidates), None) or next(filter(None, candidates), None)


def read_batch(batch: tuple[Any, Any, Any], total: Summary | None, names: Names) -> Table | None:
    """None if it has no rows."""
    X, y, weights = batch
    if has_no_rows(X, y):
        return None
    table = read_table(X, y, weights, names, total.target_names if total else None, may_shift=(True, True))
    shape = table.rows.X.shape[1], table.rows.y.shape[1]
    expected = total.moments.xy.shape if total else (len(names) if names else shape[0], shape[1])
    if shape != expected:
        message = "the rows have {} columns and {} targets, where {} and {} were expected"
        raise ValueError(message.format(*shape, *expected))
    return table
