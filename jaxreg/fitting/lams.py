"""The grid of λ: the caller's, or one chosen from the data."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.frames import as_numbers
from jaxreg.checks.options import require_count
from jaxreg.core.arrays import Array, Number, absolute, in_jax, is_known_zero, namespace
from jaxreg.data.sample import Sample
from jaxreg.fitting import grid
from jaxreg.fitting.problem import Problem
from jaxreg.penalties.regulariser import Regulariser
from jaxreg.solvers.columns import Columns, operator_of
from jaxreg.solvers.options import Route, SolverOptions
from jaxreg.solvers.proximal.path import lambda_max, solve_unpenalised
from jaxreg.solvers.robust.path import solve_grid

MAX_GRID = 100_000
_RIDGE_TOP, _RIDGE_DEPTH = 1e3, 1e-7
_MILD = 0.1  # an automatic grid goes on until the penalty takes no more than this share of a coefficient


def read_grid(problem: Problem, lams: Any) -> Array | int:
    """The caller's λ values (L,), or how many to choose."""
    if isinstance(lams, numbers.Integral):
        count = require_count(lams, "lams")
    else:
        lams = as_numbers(lams, "lams")
        if lams.ndim != 1 or not lams.size:
            raise ValueError(f"lams must be a count or a non-empty 1-D array, but has shape {lams.shape}")
        count = len(lams)
    if count > MAX_GRID:
        raise ValueError(f"lams asks for {count:,} values; the limit is {MAX_GRID:,}")
    return count if isinstance(lams, numbers.Integral) else problem.option(lams, "lams", (count,))


def automatic_grid(sample: Sample, regulariser: Regulariser, count: int, route: Route, options: SolverOptions) -> Array:
    """`count` values, evenly spaced in log λ, from where the penalty is everything to where it is little."""
    moments, weights, l1_ratio = sample.moments, sample.l2_weights, regulariser.l1
    xp = jnp if in_jax(weights, moments.yy, regulariser) else np
    # No λ zeroes a ridge fit, so its grid is set by the mean eigenvalue instead.
    counted = sample.varies & (weights > 0)
    total = xp.where(counted, moments.x_variance / sample.scale**2 / xp.where(counted, weights, 1), 0).sum()
    top, depth = _RIDGE_TOP * total / xp.maximum(counted.sum(), 1).astype(total.dtype), _RIDGE_DEPTH
    correlations, curvature = sample.xty, 1
    if options.loss is not None:
        correlations, curvature = _at_null_model(sample, regulariser, route, options)
        xp, top = namespace(top, correlations, l1_ratio), top * curvature
    if not is_known_zero(l1_ratio):
        bounds = regulariser.bounds
        if (sample.may_have_free_columns or (bounds and bounds.may_exclude_zero)) and options.loss is None:
            lams, points = solve_unpenalised(sample, regulariser, route, options)
            z = grid.from_points(sample, regulariser.with_weights(1, 0), lams, route, points).z[0]
            correlations = correlations - (
                jax.vmap(operator_of(sample).times)(z) if route.traced else _times(sample, z)
            )
        has_l1 = l1_ratio > 0
        top = xp.where(has_l1, lambda_max(sample, regulariser, correlations) / xp.where(has_l1, l1_ratio, 1), top)
        is_wide = len(weights) > xp.maximum(moments.count, moments.weight)  # integer weights count as rows
        depth = xp.where(has_l1, xp.where(is_wide, 1e-2, 1e-3), depth).astype(total.dtype)
    top = xp.where(top > 0, top, 1)
    depth = _MILD / xp.maximum(_MILD / depth, top * _shrinkage_rate(sample, regulariser, correlations, curvature))
    return top * depth ** np.linspace(0, 1, count, dtype=total.dtype)


def _at_null_model(sample: Sample, regulariser: Regulariser, route: Route, options: SolverOptions) -> tuple[Array, Any]:
    """For a robust loss: the correlations (k, p) with its slopes, and its curvature against that of squared loss."""
    loss: Any = options.loss
    null = solve_grid(sample, regulariser, np.full(1, np.inf), route, options, with_correlation=True)
    correlations, unit = null.correlation[0, :, 1:], null.unit.min()
    if loss.q is None:
        return correlations * (1 + 1e3 * np.finfo(unit.dtype).eps), namespace(unit).minimum(loss.delta / unit, 1)
    # At just the least λ that zeroes a quantile fit, fits that are not zero do as well.
    return correlations * 1.001, loss.q * (1 - loss.q) / unit


def _shrinkage_rate(sample: Sample, regulariser: Regulariser, correlations: Array, curvature: Number) -> Array:
    """The share of a strong column's coefficient that each unit of λ takes, in the units that are penalised most.

    With y in dollars, or columns in very different units, a grid of the usual depth would end while
    the penalty still hides everything. A column singled out by `penalty_factor` is meant to be hidden.
    """
    in_units = regulariser.scaled(units := sample.penalty_units * sample.varies, units**2)
    xp, factor = namespace(correlations, sample.l1_weights, l1 := in_units.l1_bound()), sample.settings.penalty_factor
    typical = 1 if factor is None else xp.sort(factor)[((factor == 0).sum() + len(factor) - 1) // 2]
    strongest = absolute(correlations).max(axis=1)
    correlation = xp.where(strongest > 0, strongest, np.inf).min()  # of the target in the smallest units
    return typical * xp.maximum(l1.max() / correlation, in_units.l2.max() / curvature)


def _times(sample: Sample, z: Array) -> Array:
    """z (k, p) times the Gram matrix, on the host."""
    if not sample.by_columns:
        return z @ sample.gram
    columns, used = Columns(sample), np.flatnonzero(z.any(axis=0))
    return columns.correlate(columns.combine(z[:, used], used) * columns.row_weights)
