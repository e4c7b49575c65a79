"""The pass over the rows that inference needs: residuals, leverage, and the robust covariances."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.core.arrays import Array, Number, map_leaves, namespace
from jaxreg.core.execution import off_explicit_mesh
from jaxreg.data.moments import Moments
from jaxreg.data.rows import Rows, RowVector
from jaxreg.data.sample import Sample
from jaxreg.statistics.basis import Basis
from jaxreg.statistics.clusters import Clusters, Partition
from jaxreg.statistics.sparse import SparseRows

_DEVICE_ROWS, _CACHED_ROWS = 2**16, 2**14
LEVERAGE_POWER = {"HC2": 1, "HC3": 2}  # of 1 − leverage, by which a squared residual is divided


class Estimator(NamedTuple):
    """Which covariance to estimate, and what it counts as an observation."""

    cov: str
    lags: int
    clusters: Clusters | None
    counts: bool  # the weights are frequencies
    n: Any  # observations
    df: Any  # n less the parameters


class Sandwich:
    """Sums the products of each target's scores, with Bartlett's weights on those up to `lags` rows apart.

    That sum is the mean square of the scores' moving totals, so its cost does not grow with `lags`.
    """

    def __init__(self, k: int, q: int, lags: int) -> None:
        self._products, self._recent = np.zeros((k, q, q)), np.zeros((k, lags, q))

    def add(self, coordinates: Array, residuals: Array) -> None:
        """The next rows' coordinates (m, q), and their weighted residuals (m, k)."""
        for products, recent, residual in zip(self._products, self._recent, residuals.T, strict=True):
            xp, totals = namespace(coordinates), coordinates * residual[:, None].astype(coordinates.dtype)
            if lags := len(recent):
                scores = xp.concatenate(
                    [np.zeros((1, totals.shape[1]), totals.dtype), recent.astype(totals.dtype), totals]
                )
                recent[:] = scores[-lags:]
                running = scores.cumsum(axis=0)
                totals = running[lags + 1 :] - running[: -lags - 1]
            products += np.asarray(totals.T @ totals)

    def finish(self) -> Array:
        """(k, q, q). The last rows have yet to leave the moving window."""
        k, lags, q = self._recent.shape
        self.add(np.zeros((lags, q)), np.zeros((lags, k)))
        return self._products / (lags + 1)


def residual_blocks(
    rows: Rows, moments: Moments, coef: Array, basis: Basis
) -> Iterator[tuple[Array, Array, Array, Array]]:
    """For blocks of m rows: coordinates (m, q), their squared lengths (m,), residuals (m, k) and weights (m,).

    `coef` is (k, p). The coordinates, which are as large as X, stay where it is; the rest are float64 on the host.
    """
    if not rows.on_host:
        coef, basis = _in_type((coef, basis), rows.X.dtype)
    for part in _parts(rows):
        for block, fitted in part.fitted(moments.origin, coef, moments.intercept(coef), dense=True):
            coordinates = basis.of_rows(block.X)
            lengths = namespace(coordinates).einsum("mq,mq->m", coordinates, coordinates)
            weights = np.ones(len(block.y)) if block.weights is None else block.weights
            lengths, residual, weights = _in_type((lengths, block.y - fitted, weights), float)
            yield coordinates, lengths, residual, weights


class RowResults(NamedTuple):
    mse: Array  # (k,) the weighted mean squared residual
    residuals: Array | None = None  # (n, k)
    leverage: Array | None = None  # (n,)
    cooks_distance: Array | None = None  # (n, k)
    covariance: Array | None = None  # in the basis: (k, q, q), or (k,) times the identity
    log_weights: Number = 0.0  # Σ log(precision / its mean)


def read_rows(
    sample: Sample, coef: Array, basis: Basis, estimator: Estimator, pooled: Array, sparse: SparseRows | None
) -> RowResults:
    """One pass for the least-squares fit `coef` (k, p). `pooled` (k,) is the variance of an observation of weight 1.

    The result has no `covariance` for classical errors, which need only its `mse`.
    """
    rows, moments, (cov, lags, clusters, counts, _, df) = sample.rows, sample.moments, estimator
    assert rows is not None
    total, n, k, q = float(moments.weight), len(rows.y), len(coef), len(basis.constant)
    if sparse and not sparse.suits(basis.amplification(sample.scale), lags):
        sparse = None
    if not sparse and _is_near_zero(sample):
        zero = RowVector(np.zeros_like(basis.origin), moments.origin.y)
        moments = replace(moments, origin=zero, offset=RowVector(moments.x_mean, moments.offset.y))
        basis = replace(basis, origin=zero.x, offset=moments.x_mean)
    needs_scores = cov != "classical" and clusters is None
    sandwich, all_scores = Sandwich(k, q, lags), []
    residuals, leverage, cooks = np.empty((n, k)), np.empty(n), np.empty((n, k))
    squares, log_weights, start = np.zeros(k), 0.0, 0
    amplification = basis.amplification(sample.scale) ** (2 if sparse else 1)
    rounding = min(1e-4, 1e3 * float(np.finfo(moments.xy.dtype).eps) * amplification)  # of a leverage
    blocks = (
        _sparse_blocks(sparse, rows, moments, coef, basis) if sparse else residual_blocks(rows, moments, coef, basis)
    )
    for coordinates, lengths, residual, weights in blocks:
        part, start, used = slice(start, start + len(weights)), start + len(weights), weights > 0
        precision = used * 1.0 if counts else weights  # of each observation that the row stands for
        residuals[part] = residual
        leverage[part], complement, cooks[part] = row_influence(lengths, residual, precision, total, rounding)
        squares += np.einsum("m,mk,mk->k", weights, residual, residual)
        if not counts and rows.weights is not None:
            log_weights += np.log(weights[used] * (moments.count / total)).sum()
        if needs_scores:
            scores = residual * (weights**0.5 * precision**0.5 / total)[:, None]
            if power := LEVERAGE_POWER.get(cov):
                typical = (weights[:, None] * pooled) ** 0.5 / total  # for a row of leverage 1, whose residual is 0
                scores = np.where(np.isnan(np.asarray(complement)), typical, scores / complement ** (power / 2))
            if sparse:
                all_scores.append(scores)
            elif lags and not used.all():  # a dropped row takes up no time
                sandwich.add(coordinates[used], scores[used])
            else:
                sandwich.add(coordinates, scores)
    cooks /= q * squares / df
    covariance = None
    if clusters is not None:
        meat = functools.partial(sparse.cluster_meat, basis) if sparse else functools.partial(cluster_meat, rows, basis)
        covariance = clustered(meat, residuals, rows.weights, total, estimator)
    elif needs_scores and sparse:
        used = np.ones(n, bool) if rows.weights is None else rows.weights > 0
        covariance = np.array([sparse.meat(basis, each, lags, used) for each in np.concatenate(all_scores).T])
    elif needs_scores:
        covariance = sandwich.finish()
    return RowResults(squares / total, residuals, leverage, cooks, covariance, log_weights)


def row_influence(
    lengths: Array, residuals: Array, precision: Array, total: Any, rounding: Any
) -> tuple[Array, Array, Array]:
    """Of m rows: leverage (m,), 1 less that (m, 1), and Cook's distances (m, k) times q and the pooled variance.

    The fit passes through a row of leverage 1, whose residual then says nothing of its noise: it has NaN for both.
    """
    leverage = precision * lengths * (1 / total)
    complement = namespace(lengths).where(leverage < 1 - rounding, 1 - leverage, np.nan)[:, None]
    return leverage, complement, (precision * leverage)[:, None] * (residuals / complement) ** 2


def clustered(
    meat: Callable[[Array, Partition], Array], slopes: Array, weights: Array | None, total: Any, estimator: Estimator
) -> Array:
    """(k, q, q) from the loss's `slopes` (n, k) at each row. `meat` is a `cluster_meat` of the fitted rows."""
    assert estimator.clusters is not None
    xp = namespace(slopes)
    scores = slopes.T * ((1 if weights is None else xp.asarray(weights)) / total)
    return estimator.clusters.combine(
        lambda partition: xp.stack([meat(each, partition) for each in scores]), estimator.n, estimator.df
    )


def cluster_meat(rows: Rows, basis: Basis, scores: Array, partition: Partition) -> Array:
    """(q, q) the sum of the outer products of each cluster's total of `scores` (n,) times coordinates."""
    origin = RowVector(basis.origin, np.zeros(rows.y.shape[1]))
    totals, start = np.zeros((partition.size, len(basis.origin))), 0
    # Each block gives a total for every cluster, so it should have more rows than that.
    in_place = type(rows.X) is np.ndarray and rows.X.flags.c_contiguous and rows.is_read_in_place(origin)
    size = len(rows.y) if in_place else max(rows.block_size, partition.size)
    for part in _parts(rows):
        for block in part.blocks(origin, size, dense=True):
            span, start = slice(start, start + len(block.y)), start + len(block.y)
            totals += np.asarray(partition.totals(block.X, scores[span], span))
    at_origin = basis.of_rows(np.zeros((1, len(basis.origin))))
    coordinates = basis.mapping.T @ totals.T
    coordinates += at_origin.T * np.bincount(partition.codes, scores, partition.size)
    return coordinates @ coordinates.T


def _is_near_zero(sample: Sample) -> bool:
    """Whether many rows on the host can be read in place: with means this small, centring saves under two digits."""
    rows = sample.rows
    is_long = rows is not None and rows.on_host and len(rows.y) > 2 * rows.block_size
    return is_long and bool((np.abs(sample.moments.x_mean) < 64 * sample.scale).all())


def _parts(rows: Rows) -> Iterable[Rows]:
    """Rows on a device go in parts, since short sums keep their digits in float32."""
    if rows.on_host:
        return [rows]
    rows = jax.tree.map(off_explicit_mesh, rows)
    return (rows.take(slice(start, start + _DEVICE_ROWS)) for start in range(0, len(rows.y), _DEVICE_ROWS))


def _sparse_blocks(
    sparse: SparseRows, rows: Rows, moments: Moments, coef: Array, basis: Basis
) -> Iterator[tuple[Any, ...]]:
    """As `residual_blocks`, without coordinates."""
    lengths, residuals = sparse.lengths(basis), sparse.residuals(rows.y, moments, coef)
    for part in (slice(start, start + _CACHED_ROWS) for start in range(0, len(lengths), _CACHED_ROWS)):
        weights = np.ones(len(lengths[part])) if rows.weights is None else rows.weights[part]
        yield None, lengths[part], residuals[part], weights


def _in_type(arrays: Any, dtype: Any) -> Any:
    return map_leaves(lambda array: np.asarray(array, dtype), arrays)
