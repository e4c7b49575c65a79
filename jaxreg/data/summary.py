"""The `Summary`: all that squared loss needs to know of any number of rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from jaxreg.checks.labels import Names, chosen, require_same_order
from jaxreg.core.arrays import Array, is_traced, namespace, stack, stop_gradient
from jaxreg.core.execution import precise
from jaxreg.data.factor import Factor, pool_factors
from jaxreg.data.inputs import Table, check_moments, read_table, require_square_fits
from jaxreg.data.moments import Moments, pool
from jaxreg.data.reduction import factor_of, moments_of
from jaxreg.data.rows import RowVector
from jaxreg.prediction import exact_in_float32, predict_at
from jaxreg.results import Fit, Params, Path
from jaxreg.stored import stored


@stored
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Stands for `X, y` in any fit that does not need the rows. It is an immutable pytree, and pickles.

    `summarize` makes one. Its fields are internal, but for `feature_names` and `target_names`.
    """

    moments: Moments
    factor: Factor
    feature_names: Names = field(metadata={"static": True})
    single_target: bool = field(metadata={"static": True})
    resolution: float = field(metadata={"static": True})  # eps of the dtype that X was rounded to
    log_weights: Array | None = None  # Σ log w over the rows that count, for the likelihood; None in old pickles
    target_names: Names = field(default=None, metadata={"static": True})
    # Whether the arrays are float64, though some rows were reduced in float32.
    widened: bool = field(default=False, metadata={"static": True})

    @property
    def n_rows(self) -> Array | int:
        """The number of rows of positive weight."""
        return self.moments.count if is_traced(self.moments.count) else int(self.moments.count)

    @property
    def weight(self) -> Array:
        """The sum of the weights."""
        return self.moments.weight

    @property
    def x_mean(self) -> Array:
        """(p,) the weighted mean of each column."""
        return self.moments.x_mean

    @property
    def x_sd(self) -> Array:
        """(p,) the weighted sd of each column, with no correction for degrees of freedom."""
        return self.moments.x_variance**0.5

    @property
    def y_mean(self) -> Array:
        """As `x_mean`: a scalar, or (k,)."""
        return self._like_y(self.moments.y_mean)

    @property
    def y_sd(self) -> Array:
        """As `x_sd`: a scalar, or (k,)."""
        return self._like_y(self.moments.yy**0.5)

    @precise
    def merge(self, *others: "Summary") -> "Summary":
        """The summary of these rows and those of the `others`, which must have the same columns and targets."""
        everything = [self, *others]
        moments, factors = stack_summaries(everything)
        names, targets = ([getattr(each, kind) for each in everything] for kind in ("feature_names", "target_names"))
        logs: Any = [each.log_weights for each in everything]
        return replace(
            self,
            moments=pool(moments),
            factor=pool_factors(*stop_gradient((moments, factors))),
            log_weights=None if any(each is None for each in logs) else sum(logs[1:], logs[0]),
            feature_names=_best_names(names),
            target_names=_best_names(targets),
            widened=any(
                each.widened or each.moments.xy.dtype.itemsize < moments.xy.dtype.itemsize for each in everything
            ),
            resolution=max(each.resolution for each in everything),
        )

    @precise
    def mean_squared_error(self, model: Fit | Path | Params) -> Array:
        """The `model`'s weighted mean squared error on these rows, in the shape of its intercept."""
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

    def as_reduced(self) -> "Summary":
        """In the precision that the rows were reduced in, so that a fit claims no digits that are not there."""
        if not self.widened or self.moments.xy.dtype == np.float32:
            return self
        origin = self.moments.origin.map(lambda each: each.astype(np.float32))
        moments = replace(self.moments, origin=origin, offset=self.moments.offset + (self.moments.origin - origin))
        return jax.tree.map(lambda array: array.astype(np.float32), replace(self, moments=moments))

    def _like_y(self, array: Array) -> Array:
        return array[..., 0][()] if self.single_target else array

    def __repr__(self) -> str:
        p, k = self.moments.xy.shape[-2:]
        return f"Summary(rows={self.moments.count}, columns={p}, targets={k})"


def stack_summaries(summaries: Sequence[Summary]) -> tuple[Moments, Factor]:
    """Stack summaries of the same columns and targets."""
    if not all(isinstance(each, Summary) for each in summaries):
        raise ValueError("only summaries can be merged: for a list of them, call first.merge(*rest)")
    if len(shapes := {each.moments.xy.shape for each in summaries}) > 1:
        raise ValueError(f"summaries differ in their numbers of (columns, targets): {sorted(shapes)}")
    for kind, what in ("feature_names", "column"), ("target_names", "target"):
        names = [getattr(each, kind) for each in summaries]
        for each in set(names):
            message = f"summaries differ in their {what} names or order: {{}} and {{}}"
            require_same_order(_best_names(names), each, message)
    return stack([(each.moments, each.factor) for each in summaries])


def _best_names(candidates: list[Names]) -> Names:
    return next(filter(chosen, candidates), None) or next(filter(None, candidates), None)


@precise
def summarize(
    batches: Iterable[Sequence[Any]],
    *,
    feature_names: Sequence[str] | None = None,
    start: Summary | None = None,
) -> Summary:
    """Read batches of `(X, y)` or `(X, y, weights)` once, in memory that does not grow with the rows.

    Args:
        batches: Any iterable of them. Data frames, as X or as y, are matched by name to the first batch.
        feature_names: Names for the columns of batches that have none.
        start: A `Summary` to add the batches to.

    Returns:
        A `Summary`, which stands for `X, y` in any fit that does not need the rows.

    Raises:
        ValueError: For a bad batch, with its position. The error's `summary` attribute holds the batches before it:
            pass that as `start` to go on.

    >>> summarize([([0.0, 1.0], [1.0, 3.0]), ([2.0], [5.0])]).n_rows
    3
    """
    total = start
    names = tuple(feature_names) if feature_names is not None else None
    for position, batch in enumerate(batches):
        try:
            total = _add_batch(total, batch, total.feature_names if total else names)
        except ValueError as cause:
            error = ValueError(f"batch {position}: {cause}")
            error.summary = total  # type: ignore[attr-defined]
            raise error from None
    if total is None:
        raise ValueError("batches is empty: there are no rows to summarize")
    return total


def _add_batch(total: Summary | None, batch: Sequence[Any], names: Names) -> Summary | None:
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        raise ValueError("each batch must be (X, y) or (X, y, weights); for a single one, pass [(X, y)]")
    X, y, weights = batch[0], batch[1], batch[2] if len(batch) == 3 else None
    if np.shape(y)[:1] == (0,) and np.shape(X)[:1] == (0,):
        return total
    table = read_table(X, y, weights, names, total.target_names if total else None, may_shift=(True, True))
    shape = table.rows.X.shape[1], table.rows.y.shape[1]
    expected = total.moments.xy.shape if total else (len(names) if names else shape[0], shape[1])
    if shape != expected:
        raise ValueError("it has {} columns and {} targets, where {} and {} were expected".format(*shape, *expected))
    require_square_fits(shape[0])
    moments = moments_of(table.rows)
    check_moments(moments, table.rows, table.names)
    factor, widened = factor_of(table.rows, moments), not is_traced(moments) and moments.xy.dtype == np.float32
    moments = _shifted_back(moments, table)
    if is_traced(moments):
        moments = replace(moments, yy=namespace(moments.yy).where(table.valid, moments.yy, np.nan))
    else:  # merges are made in float64, whatever a device reduced its rows in
        moments, factor = jax.tree.map(lambda a: np.asarray(a, float), (moments, factor))
    logs = _log_weights(table.rows.weights, moments.weight)
    described = table.names, table.single_target, table.resolution
    summary = Summary(moments, factor, *described, logs, table.target_names, widened)
    return total.merge(summary) if total else summary


def _log_weights(weights: Array | None, like: Array) -> Array:
    xp = namespace(weights)
    total = 0.0 if weights is None else stop_gradient(xp.log(xp.where(weights > 0, weights, 1)).sum())
    return namespace(like).asarray(total, like.dtype)


def _shifted_back(moments: Moments, table: Table) -> Moments:
    """What was taken from the columns becomes their origin."""
    xp, dtype = namespace(moments.xy), moments.xy.dtype

    def moved(origin: Array, offset: Array, shift: Array | None) -> tuple[Array, Array]:
        if shift is not None:
            origin, offset = (rounded := exact_in_float32(shift)), origin + offset + (shift - rounded)
        return xp.asarray(origin, dtype), xp.asarray(offset, dtype)

    x, y = (
        moved(moments.origin.x, moments.offset.x, table.shift),
        moved(moments.origin.y, moments.offset.y, table.y_shift),
    )
    return replace(moments, origin=RowVector(x[0], y[0]), offset=RowVector(x[1], y[1]))
