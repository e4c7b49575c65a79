"""Least squares, ridge, the lasso and the elastic net on each group of rows."""

import functools
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.labels import require_aligned
from jaxreg.core.arrays import Array, in_jax, is_known_zero, namespace, stop_gradient
from jaxreg.core.docstrings import documented
from jaxreg.core.execution import compiled, fused, precise
from jaxreg.data.factor import Factor
from jaxreg.data.many.layouts import Groups
from jaxreg.data.many.sums import Sums, Triangles, over_ranges
from jaxreg.data.moments import Moments
from jaxreg.data.rows import RowVector
from jaxreg.data.summary import Summary
from jaxreg.fitting.l1 import elastic_net
from jaxreg.fitting.many.batch import (
    DENSE_X,
    Batch,
    as_fits,
    delivered,
    lay_out,
    require_dense_rows,
    ridge_fits,
    shared_options,
)
from jaxreg.fitting.many.fits import Fits, read_groups
from jaxreg.fitting.problem import prepare
from jaxreg.solvers.many.solutions import Ridge, Solutions

_MOST_LANES, _NUMBERS = 256, 2**18


@functools.partial(documented, X=DENSE_X, l1_ratio="The share of `lam` that goes to the L1 norm: 1 for the lasso.")
@precise
def by_group(
    X: Any,
    y: Any,
    groups: Any,
    lam: Any = 0.0,
    l1_ratio: Any = 0.0,
    *,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
    penalty_factor: Any = None,
) -> Fits:
    """For each label, `elastic_net` on the rows that have it; with `lam` at 0, `ols`.

    Args:
        groups: (n,) the label of each row: numbers, text or dates, in any order. They cannot be traced.

    Returns:
        `Fits`, in the sorted order of the labels, which are its `groups`. Each is standardised on its own rows, and
        has its own `status`.

    Raises:
        ValueError: For bad input, naming the cause. Under a JAX transform, `status` says so instead, for just the
            groups that hold a bad row.

    >>> fits = by_group([0.0, 0.0, 1.0, 1.0], [0.0, 0.0, 3.0, 2.0], ["b", "a", "b", "a"])
    >>> fits.groups, fits.coef[:, 0].round(9).tolist()
    (('a', 'b'), [2.0, 3.0])
    """
    require_aligned(X=X, y=y, groups=groups)
    problem = prepare(X, y, fit_intercept, sample_weight, standardize, penalty_factor)
    lam, l1_ratio = problem.option(lam, "lam"), problem.option(l1_ratio, "l1_ratio", most=1)
    n, (names, codes) = require_dense_rows(problem, "by_group"), read_groups(groups)
    if len(codes) != n:
        raise ValueError(f"X has {n} rows, but groups has {len(codes)} labels")
    # NumPy sorts narrow integers by radix.
    order = (
        None if (codes[1:] >= codes[:-1]).all() else codes.astype(np.min_scalar_type(len(names))).argsort(stable=True)
    )
    batch = lay_out(problem, Groups.of_sizes(np.bincount(codes), problem.shape[1]), order)
    if is_known_zero(lam) or is_known_zero(l1_ratio):
        fits = ridge_fits(problem, batch, lam)
    else:
        solutions, n_iter = _with_l1(batch, shared_options(problem, batch, lam), l1_ratio)
        fits = as_fits(problem, batch, solutions, False, n_iter)
    return delivered(problem, replace(fits, groups=names), "groups", lambda i: repr(names[i]))


def _with_l1(batch: Batch, options: Ridge, l1_ratio: Array) -> tuple[Solutions, Array]:
    """`elastic_net` on the summary of each group."""
    summaries, count = _summaries(batch, options), len(batch.counts)
    lanes = max(1, min(_MOST_LANES, _NUMBERS // len(options.included) ** 2))
    if in_jax(summaries):
        return _solve_lanes(summaries, options, l1_ratio, lanes=lanes)
    # Every call has the same number of lanes, so that another number of groups does not compile again.
    chunks = np.minimum(np.arange(count + -count % lanes), count - 1).reshape(-1, lanes)
    parts = [_solve_lanes(jax.tree.map(lambda a, i=i: a[i], summaries), options, l1_ratio, lanes=lanes) for i in chunks]
    return jax.tree.map(lambda *each: np.concatenate(each, axis=-1)[..., :count], *parts)


@fused
def _summaries(batch: Batch, options: Ridge) -> Summary:
    xp, p, layout = namespace(batch.series.left), len(options.included), batch.layout
    ranges = layout.blocks, layout.starts, layout.counts, layout.most
    sums = over_ranges(Sums, batch.series, *ranges)
    factors = over_ranges(Triangles, stop_gradient(batch.series), *ranges)
    # An empty group is solved as a constant one, then discarded.
    weight, count = xp.where(sums.weight > 0, sums.weight, 1), xp.maximum(batch.counts, 1).astype(sums.weight.dtype)
    apart = sums.products[0, 1:] / weight
    products = xp.moveaxis(sums.products[1:, 1:] / weight - apart[:p, None] * apart, 2, 0)
    origin, offset = (RowVector(each[:p].T, each[p:].T) for each in (sums.origin[1:], apart))
    yy = (sums.squares / weight - apart[p:] ** 2).T
    moments = Moments(count, weight, origin, offset, products[..., :p], products[..., p:], yy)
    triangles = xp.moveaxis(factors.products[1:, 1:] / stop_gradient(weight) ** 0.5, 2, 0)
    factor = Factor(triangles[..., :p], triangles[..., p:], (factors.squares / stop_gradient(weight)).T)
    return Summary(moments, factor, None, False, options.resolution)


@compiled("lanes")
def _solve_lanes(summaries: Summary, options: Ridge, l1_ratio: Array, lanes: int) -> tuple[Solutions, Array]:
    def solve(summary: Summary) -> tuple[Solutions, Array]:
        fit = elastic_net(
            summary,
            lam=options.lam,
            l1_ratio=l1_ratio,
            fit_intercept=options.fit_intercept,
            standardize=True if options.scales is None else options.scales,
            penalty_factor=options.penalty_factor,
        )
        assert fit.centre is not None
        numbers = fit.coef, fit.intercept, fit.centre.x, fit.centre.prediction, None, fit.optimality
        return Solutions(*numbers, 0 * fit.n_iter, fit.status), fit.n_iter

    return jax.tree.map(lambda each: jnp.moveaxis(each, 0, -1), jax.lax.map(solve, summaries, batch_size=lanes))
