"""The training set and held-out error of each split, from one pass over the rows where that is possible."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.checks.labels import is_sparse
from jaxreg.checks.splits import Splits
from jaxreg.core.arrays import Array, Number, in_jax, is_traced, namespace, stack, stop_gradient, take
from jaxreg.core.control import fall_back
from jaxreg.core.threads import in_threads
from jaxreg.data.factor import Factor, pool_factors
from jaxreg.data.moments import Moments, pool
from jaxreg.data.reduction import factor_of, moments_of, row_axes
from jaxreg.data.rows import Rows, RowVector, column_sums
from jaxreg.data.sample import Sample
from jaxreg.data.summary import Summary, stack_summaries
from jaxreg.fitting import any_loss
from jaxreg.solvers.options import RobustLoss

_BLOCK_ELEMENTS = 2**20


class Fold(NamedTuple):
    train: Sample
    weight: Array  # of the held-out rows
    error: Callable[[Array], Array]  # z (L, k, p) -> mean held-out score (L, k)


class Folds(NamedTuple):
    whole: Sample
    length: int
    fold: Callable[[Any], Fold]  # takes a traced index if the problem is traced
    # Whether the training sets are small reductions that `fold(length)` pools into all the rows, with nothing held out.
    are_pooled: bool = False


def folds_of_summaries(whole: Sample, summaries: Sequence[Summary], splits: Splits, traced: bool) -> Folds:
    parts, factors = stack_summaries(summaries)
    one_each = np.eye(splits.parts)[splits.labels]
    uses = np.stack([np.stack(splits.split(i, float)) @ one_each.T for i in range(splits.length)])
    return _by_parts(whole, Splits(np.arange(len(summaries)), len(summaries), uses), parts, lambda: factors, traced)


def folds_of_rows(whole: Sample, splits: Splits, traced: bool, loss: RobustLoss | None) -> Folds:
    rows = whole.rows
    assert rows is not None
    n, p = rows.X.shape
    # Parts pay only while they are few, and smaller than the rows that they stand for.
    are_many = splits.parts > 4 * splits.length or splits.parts * p > 4 * n
    if loss is not None or whole.by_columns or row_axes(rows.X) or are_many:
        return _by_weights(whole, splits, traced, loss)
    members = np.split(np.argsort(splits.labels, kind="stable"), np.cumsum(np.bincount(splits.labels))[:-1])
    parts = _measure_parts(rows, members)

    @functools.cache
    def factors() -> Factor:
        return stack([factor_of(rows.take(index), take(parts, i)) for i, index in enumerate(members)])

    return _by_parts(whole, splits, parts, None if is_traced(rows) else factors, traced)


def _measure_parts(rows: Rows, members: list[np.ndarray]) -> Moments:
    """Traced parts of about one size go through one loop, so that the reduction is compiled once."""
    sizes = np.array([len(index) for index in members])
    if not is_traced(rows) or len(sizes) * sizes.max() > 2 * sizes.sum():
        return stack(in_threads(functools.partial(_measure_part, rows), members, rows.most_threads))

    def of_part(part: tuple[Array, Array]) -> Moments:
        taken = jax.tree.map(lambda array: jnp.asarray(array)[part[0]], rows)
        if sizes.min() == sizes.max():
            return moments_of(taken)
        counts = (jnp.arange(sizes.max()) < part[1]).astype(taken.y.dtype)  # the rest repeat the part's first rows
        return moments_of(replace(taken, weights=counts if taken.weights is None else counts * taken.weights))

    return lax.map(of_part, (np.stack([np.resize(index, sizes.max()) for index in members]).astype(np.int32), sizes))


def _measure_part(rows: Rows, index: np.ndarray) -> Moments:
    """Host rows are gathered a few blocks at a time, so that no large part is ever copied whole."""
    if not rows.on_host or is_sparse(rows.X):
        return moments_of(rows.take(index))
    pieces = (moments_of(rows.take(each)) for each in np.array_split(index, 1 + len(index) // (2 * rows.block_size)))
    return functools.reduce(lambda total, piece: pool(stack([total, piece])), pieces)


def _by_parts(
    whole: Sample, splits: Splits, parts: Moments, factors: Callable[[], Factor] | None, traced: bool
) -> Folds:
    def union(parts: Moments, copies: Array, rows: Rows | None = None) -> Sample:
        def factorise(moments: Moments, _: bool) -> Factor:
            if factors is None:  # traced rows: one QR compiles faster than one for each part
                return factor_of(_weighted(whole.rows, splits, copies), moments)
            used = slice(None) if in_jax(copies) else np.flatnonzero(copies)
            return pool_factors(*take(stop_gradient((parts, factors(), copies)), used))

        return Sample(whole.settings, lambda: pool(parts, copies), factorise, rows)

    whole = union(parts, np.ones(splits.parts, parts.xx.dtype), whole.rows)
    if traced and whole.settings.fit_intercept and not in_jax(parts):
        parts = replace(parts, origin=parts.origin - whole.centred.origin)  # before float32 can lose the differences

    def fold(index: Any) -> Fold:
        train, test = (union(parts, copies) for copies in splits.split(index, _dtype(parts.xx, traced)))
        held_out = test.measure()
        return Fold(train, held_out.weight, lambda z: _error_from_moments(train, test, held_out, z))

    return Folds(whole, splits.length, fold, are_pooled=is_traced(parts) and splits.uses is None)


def _error_from_moments(train: Sample, test: Sample, held_out: Moments, z: Array) -> Array:
    coef, p = z / train.scale, z.shape[-1]
    flat = coef.reshape(-1, p)
    apart = (held_out.origin - train.moments.origin) + (held_out.offset - train.moments.offset)
    bias = apart.y - coef @ apart.x
    centred_error = held_out.yy + (coef * ((flat @ held_out.xx).reshape(coef.shape) - 2 * held_out.xy.T)).sum(-1)

    def by_factor() -> Array:
        r, qty, rss = stop_gradient(test.factorise(stop_gradient(held_out), False))
        return (
            (((stop_gradient(flat) @ r.T).reshape(coef.shape) - qty.T) ** 2).sum(-1)
            + rss
            - stop_gradient(centred_error)
        )

    # For a near-exact fit the terms above cancel. The factor then gives the value, and they the derivative.
    size = held_out.yy + coef**2 @ held_out.x_variance
    cancels = stop_gradient((centred_error + bias**2 < np.finfo(centred_error.dtype).eps ** 0.42 * size).any())
    return centred_error + fall_back(cancels, by_factor, lambda: 0 * stop_gradient(centred_error)) + bias**2


def _by_weights(whole: Sample, splits: Splits, traced: bool, loss: RobustLoss | None) -> Folds:
    """Each split reads all the rows, with zero weights on those that it leaves out."""
    rows = whole.rows
    assert rows is not None
    _ = whole.valid  # bad data is reported as the caller gave it
    if traced and rows.on_host:
        if is_sparse(rows.X):
            raise ValueError("a wide sparse X cannot be cross-validated under a JAX transform")
        rows = jax.tree.map(jnp.asarray, next(rows.blocks(whole.moments.origin, len(rows.y))))

    def fold(index: Any) -> Fold:
        train, test = (_weighted(rows, splits, copies) for copies in splits.split(index, _dtype(rows.y, traced)))
        sample = Sample.of_rows(train, whole.settings, whole.by_columns)
        assert test.weights is not None
        return Fold(sample, test.weights.sum(), lambda z: _error_from_rows(sample, test, z, loss))

    return Folds(whole, splits.length, fold)


def _error_from_rows(train: Sample, test: Rows, z: Array, loss: RobustLoss | None) -> Array:
    origin, (coef, intercept), p = train.moments.origin, any_loss.about_origin(train, z, loss), len(train.scale)
    assert test.weights is not None
    total = namespace(test.weights).maximum(test.weights.sum(), np.finfo(z.dtype).tiny)
    if not test.on_host:
        return _summed_scores_on_device(test, origin, coef, intercept, loss) / total
    held_out = np.flatnonzero(test.weights)
    pieces = 1 + len(held_out) * max(intercept.size, 1 if is_sparse(test.X) else p) // _BLOCK_ELEMENTS
    error = sum(
        _summed_score(test.take(index), origin, coef, intercept, loss) for index in np.array_split(held_out, pieces)
    )
    return np.broadcast_to(error, intercept.size).reshape(intercept.shape) / total


def _summed_score(rows: Rows, origin: RowVector, coef: Array, intercept: Array, loss: RobustLoss | None) -> Number:
    """For `coef` (L, k, p)."""
    score = any_loss.as_loss(loss).score
    return sum(
        column_sums(score(fitted, block.y[:, None]).reshape(len(fitted), -1), block.weights)
        for block, fitted in rows.fitted(origin, coef, intercept)
    )


@jax.jit
def _summed_scores_on_device(
    rows: Rows, origin: RowVector, coef: Array, intercept: Array, loss: RobustLoss | None
) -> Array:
    """A few λ at a time, so that the predictions take no more room than X."""

    def at_one_lam(at: tuple[Array, Array]) -> Number:
        return _summed_score(rows, origin, at[0][None], at[1][None], loss)

    count, k, p = coef.shape
    together = max(size for size in range(1, count + 1) if count % size == 0 and (size == 1 or size * k <= p))
    return lax.map(at_one_lam, (coef, intercept), batch_size=together)


def _weighted(rows: Rows | None, splits: Splits, copies: Array) -> Rows:
    assert rows is not None
    copies = take(copies, splits.labels)
    return replace(rows, weights=copies if rows.weights is None else rows.weights * copies)


def _dtype(like: Array, traced: bool) -> Any:
    return jax.dtypes.canonicalize_dtype(like.dtype) if traced else like.dtype
