"""Least-squares inference under `jit`, `vmap` and `grad`, where no shape may follow the data.

The rows are first multiplied by the inverse of an approximate triangular factor, which is held constant. What is left
is so well conditioned that its normal equations lose nothing in float32, and JAX can differentiate them as they stand.
"""

import functools
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.core.arrays import Array, stop_gradient
from jaxreg.core.control import fall_back
from jaxreg.core.execution import whole_on_each_device
from jaxreg.core.linalg import MAX_ERROR, add_diagonal, cholesky, sd_from, solve_positive, solve_triangle
from jaxreg.data.factor import triangularise
from jaxreg.data.rows import Rows, RowVector
from jaxreg.data.sample import Sample
from jaxreg.data.sums import sums_about
from jaxreg.fitting.problem import Problem
from jaxreg.results import Fit
from jaxreg.statistics.basis import Basis, standard_errors
from jaxreg.statistics.clusters import Partition, degrees_of_freedom
from jaxreg.statistics.influence import LEVERAGE_POWER, Estimator, RowResults, clustered, row_influence
from jaxreg.statistics.tabulation import Analysis, least_variance
from jaxreg.status import Status


def analyse(problem: Problem, fit: Fit, estimator: Estimator) -> Analysis:
    """A constant column is left out. Columns that depend on each other make every statistic NaN."""
    sample, first = problem.sample, int(problem.sample.settings.fit_intercept)
    assert sample.rows is not None
    rows = whole_on_each_device(jax.tree.map(jnp.asarray, sample.rows), sample.rows.X)
    moments, varies, scale = stop_gradient(sample.moments), sample.varies, sample.scale
    dtype, weight, unused = rows.X.dtype, sample.moments.weight, jnp.pad(~varies, (first, 0))
    z = stop_gradient(fit.coef).reshape(problem.shape) * scale
    # Waiting for the fit keeps this factorisation from running beside its own: see `fall_back`.
    rough = _rough_triangle(sample, 0 * z[0, 0])
    to_rough = solve_triangle(rough, jnp.eye(len(rough), dtype=dtype)) * (varies / scale)[:, None]

    X, y = rows.X - moments.origin.x - moments.offset.x, rows.y - moments.origin.y - moments.offset.y
    U, residuals = jnp.pad(X @ to_rough, [(0, 0), (first, 0)], constant_values=1), y - X @ (z / scale).T
    mean, _, gram, correlations, _ = (each / weight for each in _sums(U, residuals, rows.weights))
    triangle = cholesky(add_diagonal(gram, unused))
    inverse = solve_triangle(triangle, jnp.eye(len(triangle), dtype=dtype))
    coordinates, correction = U @ inverse, inverse.T @ correlations
    residuals -= coordinates @ correction  # which also gives them the derivatives of the fit
    effects = (triangle[:, first:] @ (rough @ z.T) + correction).T * ~unused

    origin, offset = (moments.origin.x, moments.offset.x) if problem.shift is None else (problem.shift, moments.x_mean)
    basis = Basis(jnp.asarray(origin, dtype), offset, to_rough @ inverse[first:], first * inverse[0])
    rank = (~unused).sum()
    estimator = estimator._replace(df=estimator.n - rank)
    error = float(np.finfo(dtype).eps) * stop_gradient(basis.amplification(scale))
    by_row, unresolved = _read_rows(Rows(coordinates, residuals, rows.weights), weight, estimator, rank, error)

    constant, variance, centred = mean @ inverse, sample.moments.x_variance, True
    if not first:  # the columns hold a constant if they fit one to within their noise
        missed = _sums(U, 1 - coordinates @ constant[:, None], rows.weights)[4][0] / weight
        centred = missed <= (8 * sample.noise @ abs(basis.mapping @ constant * scale)) ** 2
        variance = jnp.where(centred, sample.centred.x_variance, variance)
    untested = jnp.outer(constant, constant) * (centred / jnp.where(centred, constant @ constant, 1))

    # The rounding of the residuals is that of the terms from which they are left over.
    rounding = float(np.finfo(dtype).eps) ** 2 * (moments.yy + (z**2).sum(axis=1))
    unresolved |= ~(error <= MAX_ERROR) | ~(rounding <= MAX_ERROR**2 * by_row.mse).all()
    analysis = Analysis(
        fit=fit,
        basis=basis,
        estimator=estimator,
        by_row=by_row,
        weight=weight,
        rank=rank,
        unknown=jnp.pad(~varies, (1, 0)),
        effects=effects,
        untested=untested + jnp.diag(unused),
        centred=centred,
        sd=jnp.where(variance > 0, sd_from(variance), np.nan),
        unseen=jnp.diag(~varies / scale / jnp.maximum(1e-6, 16 * sample.noise)),
    )
    return _with_verdict(analysis, jnp.asarray(fit.rank) < varies.sum(), unresolved)


def _rough_triangle(sample: Sample, zero: Array) -> Array:
    """(p, p) T for which the scaled columns times T⁻¹ are nearly orthonormal. A constant column gets a 1."""
    varies = sample.varies
    gram = add_diagonal(stop_gradient(sample.gram) * (varies & varies[:, None]), ~varies + zero)
    _, triangle, amplification = solve_positive(gram, gram[:, :0])

    def by_qr() -> Array:
        stacked = jnp.concatenate([sample.factor().r, jnp.diag(~varies + 0 * zero)])
        return jnp.where(poor, triangularise(stacked, stacked[:, :0]).r, triangle)

    poor = (amplification * np.finfo(gram.dtype).eps > 1e-3) & jnp.isfinite(zero)
    return fall_back(poor, by_qr, lambda: triangle)


def _read_rows(rows: Rows, total: Array, estimator: Estimator, rank: Array, error: Array) -> tuple[RowResults, Array]:
    """From coordinates as X and residuals as y. Also whether a leverage that matters is too near 1 to resolve."""
    (cov, lags, clusters, counts, n, df), coordinates, residuals = estimator, rows.X, rows.y
    weights = jnp.ones(len(residuals), residuals.dtype) if rows.weights is None else rows.weights
    precision = (weights > 0).astype(weights.dtype) if counts else weights
    squares = _sums(coordinates, residuals, rows.weights)[4]
    leverage, complement, cooks = row_influence((coordinates**2).sum(1), residuals, precision, total, 16 * error)

    covariance, unresolved = None, jnp.array(False)
    if clusters is not None:
        covariance = clustered(functools.partial(_cluster_meat, coordinates), residuals, rows.weights, total, estimator)
    elif cov == "newey-west":
        scores = residuals.T[..., None] * (weights / total)[:, None] * coordinates
        if rows.weights is not None:  # a dropped row takes up no time
            scores = scores[:, jnp.argsort(weights == 0, stable=True)]
        moving = lax.reduce_window(scores, 0.0, lax.add, (1, lags + 1, 1), (1, 1, 1), [(0, 0), (lags, lags), (0, 0)])
        covariance = jax.vmap(_products)(moving) / (lags + 1)
    elif cov != "classical":
        variances = residuals**2 * (1 if counts else weights[:, None])  # of an observation of weight 1
        if power := LEVERAGE_POWER.get(cov):
            is_alone = jnp.isnan(complement)
            variances = jnp.where(is_alone, squares / df, variances / jnp.where(is_alone, 1, complement) ** power)
            unresolved = jnp.any(1 - leverage < error / MAX_ERROR)
        covariance = jax.vmap(functools.partial(_products, coordinates))(variances.T * (weights / total)) / total
    log_weights = 0.0 if counts else jnp.log(jnp.where(weights > 0, weights * (n / total), 1)).sum()
    cooks /= rank * squares / df
    return RowResults(squares / total, residuals, leverage, cooks, covariance, log_weights), unresolved


def _with_verdict(analysis: Analysis, dependent: Array, unresolved: Array) -> Analysis:
    """With the fit's `status` raised to that of the table, and NaN where that says so."""
    fit, basis, estimator, by_row = analysis[:4]
    invalid, undetermined = (estimator.df <= 0) | (fit.status >= Status.DIVERGED.value), dependent
    if estimator.clusters is not None:
        assert by_row.covariance is not None
        invalid |= degrees_of_freedom(estimator.clusters.counts) < 1
        stderr = standard_errors(basis.of_parameters(), by_row.covariance, least_variance(analysis), analysis.unknown)
        undetermined |= jnp.isnan(stderr[:, -len(basis.constant) :]).any()
    verdicts = Status.INVALID_INPUT.value, Status.NOT_CONVERGED.value, Status.RANK_DEFICIENT.value
    status = jnp.maximum(fit.status, jnp.select([invalid, unresolved & ~dependent, undetermined], verdicts))
    of_fit, of_table = (jnp.where(each, np.nan, 1) for each in (invalid, invalid | dependent))
    return analysis._replace(
        fit=replace(
            fit, coef=fit.coef * of_fit, intercept=fit.intercept * of_fit, status=status.astype(fit.status.dtype)
        ),
        by_row=jax.tree.map(lambda each: each * of_table, by_row),
        sd=analysis.sd * of_table,
    )


def _cluster_meat(coordinates: Array, scores: Array, partition: Partition) -> Array:
    return _products(partition.totals(coordinates, scores))


def _products(matrix: Array, weights: Array | None = None) -> Array:
    return _sums(matrix, matrix[:, :1], weights)[2]


def _sums(X: Array, y: Array, weights: Array | None) -> tuple[Any, ...]:
    """As `sums_about` zero, which keeps the digits of a long float32 sum. XLA drops those that nothing reads."""
    return sums_about(Rows(X, y, weights), RowVector(jnp.zeros_like(X[0]), jnp.zeros_like(y[0])), False)
