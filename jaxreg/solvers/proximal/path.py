"""Plan the points that a proximal solver visits, hand them to the operand of its route, and judge what comes back.

A small λ is slow to solve from zero, so every fit walks down from the top of the path with warm starts.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxreg.core.arrays import Array, Number, in_jax, namespace, stop_gradient, take
from jaxreg.core.control import each
from jaxreg.core.execution import fused
from jaxreg.data.sample import Sample
from jaxreg.penalties.regulariser import Regulariser
from jaxreg.solvers.columns import Columns, operator_of
from jaxreg.solvers.operators import Gram
from jaxreg.solvers.options import Route, SolverOptions
from jaxreg.solvers.proximal import dispatch, working_set
from jaxreg.solvers.proximal.active_set import Points
from jaxreg.solvers.proximal.certificate import Objective
from jaxreg.solvers.proximal.continuation import FOREVER, PathSolution, Schedule
from jaxreg.solvers.proximal.verification import verified

_APPROACH_TOL = 1e-3  # for the points on the way down
_HALVINGS = 0.5 ** np.arange(1, 28)


def solve_one(sample: Sample, regulariser: Regulariser, lam: Array, route: Route, options: SolverOptions) -> Points:
    """At one λ. One point is cheap, so once it has converged it is taken on towards a gap of tol²."""
    steps = _approach(sample, regulariser, lam, options)
    schedule = Schedule(*_with_polish(steps, *stop_gradient((lam, options.tol))), options.max_iter, options.max_iter)
    solved = _last_certified(
        _solve(sample, regulariser, schedule, route, options.start), min(options.max_iter, FOREVER)
    )
    return verified(sample, regulariser, solved, namespace(lam).asarray(lam)[None], route, options)


def solve_grid(sample: Sample, regulariser: Regulariser, lams: Array, route: Route, options: SolverOptions) -> Points:
    """At `lams` (L,), in that order."""
    xp = namespace(lams, options.tol)
    order = (-xp.asarray(stop_gradient(lams))).argsort(stable=True)
    descending = xp.asarray(lams)[order]
    if options.start is None and sample.may_have_free_columns:
        options = options._replace(start=_top_of_path(sample, regulariser, route, options)[0].z[0] / sample.scale)
    steps = _approach(sample, regulariser, descending[0], options)
    visited = namespace(steps, lams).concatenate([steps, descending])
    tols = [xp.full(len(steps), _APPROACH_TOL, visited.dtype), xp.full(len(lams), options.tol, visited.dtype)]
    solved = _solve(
        sample, regulariser, Schedule(visited, xp.concatenate(tols), options.max_iter), route, options.start
    )
    solved = PathSolution(*(leaf[len(steps) :] for leaf in solved))
    points = verified(sample, regulariser, solved, descending, route, options)
    return points if xp is np and not np.count_nonzero(descending != lams) else take(points, xp.argsort(order))


def solve_unpenalised(
    sample: Sample, regulariser: Regulariser, route: Route, options: SolverOptions
) -> tuple[Array, Points]:
    """A λ (1,) so large that only unpenalised columns are in use, and the solution there."""
    solved, lams = _top_of_path(sample, regulariser, route, options)
    return lams, verified(sample, regulariser.with_weights(1, 0), solved, lams, route, options)


def lambda_max(sample: Sample, regulariser: Regulariser, correlations: Array) -> Array:
    """The least lam·l1_ratio at which no penalised coefficient leaves zero, given the correlations (k, p) there."""
    return regulariser.with_weights(sample.l1_weights * sample.varies, 0).dual_terms(correlations).max(initial=0)


def _top_of_path(
    sample: Sample, regulariser: Regulariser, route: Route, options: SolverOptions
) -> tuple[PathSolution, Array]:
    regulariser = regulariser.with_weights(1, 0)
    weights, variances = stop_gradient((sample.weighted(regulariser).l1_bound(), sample.moments.yy))
    # No correlation exceeds the sd of y, so at this λ no penalised column can enter.
    lams = (2 * variances.max() ** 0.5 / namespace(weights, variances).where(weights > 0, weights, np.inf).min())[None]
    return _solve(sample, regulariser, Schedule(lams, 0 * lams, options.max_iter, options.max_iter), route, None), lams


def _approach(sample: Sample, regulariser: Regulariser, lam: Array, options: SolverOptions) -> Array:
    """Steps from the top of the path down to just above `lam`. There are none if the caller gave a start."""
    top = lambda_max(sample, regulariser, sample.xty)
    xp = namespace(lam, top, regulariser.l1)
    lam, top = stop_gradient((lam, top / xp.maximum(regulariser.l1, 1e-3)))
    if options.start is not None and not sample.may_have_free_columns:
        return xp.zeros(0, top.dtype)
    steps = top * _HALVINGS.astype(top.dtype)
    # Under a transform the number of steps is fixed; a repeated λ costs next to nothing.
    return xp.maximum(steps, lam) if in_jax(steps, lam) else steps[steps > 1.2 * lam]


@fused
def _with_polish(steps: Array, lam: Array, tol: Number) -> tuple[Array, Array]:
    xp = namespace(steps, lam, tol)
    lams = xp.concatenate([steps, xp.full(2, lam)])
    return lams, xp.concatenate([xp.full(len(steps), _APPROACH_TOL, lams.dtype), xp.asarray([tol, tol**2])])


@fused
def _last_certified(solved: PathSolution, max_iter: int) -> PathSolution:
    """The polish may run out of iterations; the point before it is then the one with a certificate.

    If it has stalled instead, it is left for QR to finish.
    """
    xp, n_iter = namespace(solved.z), solved.n_iter.sum(axis=0, dtype=np.int32, keepdims=True)
    last = solved.passed[-1:] | (n_iter < max_iter)
    if xp is np and last.all():
        return PathSolution(solved.z[-1:], solved.gap[-1:], solved.passed[-1:], n_iter)
    z = xp.where(last[..., None], solved.z[-1], solved.z[-2])
    gap, passed = (xp.where(last, each[-1], each[-2]) for each in (solved.gap, solved.passed))
    return PathSolution(z, gap, passed, n_iter)


def _solve(
    sample: Sample, regulariser: Regulariser, schedule: Schedule, route: Route, start: Array | None
) -> PathSolution:
    """Every target along the schedule, as arrays of shape (length, k, …). `start` is in the user's units."""
    objectives = Objective(sample.xty * sample.varies, sample.moments.yy, sample.weighted(regulariser))
    if route.traced:
        objectives, schedule, start = stop_gradient((objectives, schedule, start))
    starts = 0 * objectives.xty if start is None else start * sample.scale * sample.varies
    starts = namespace(starts).maximum(starts, 0) if regulariser.positive else starts

    if route.operand == "gram by target groups":
        solved = dispatch.solve_targets(Gram(sample.gram), objectives, schedule, starts, route)
    else:
        solve = _for_one_target(sample, route)

        def for_target(index: Any) -> PathSolution:
            xty, variance, start = take((objectives.xty, objectives.variance, starts), index)
            return solve(Objective(xty, variance, objectives.regulariser), schedule, start, route)

        solved = each(for_target, len(starts), route.traced)
    z, gap, passed, n_iter = (leaf.swapaxes(0, 1) for leaf in solved)
    # Only FISTA can move a constant column.
    return PathSolution(z if route.solver == "cd" else z * sample.varies, gap, passed, n_iter)


def _for_one_target(sample: Sample, route: Route) -> Callable[[Objective, Schedule, Array, Route], PathSolution]:
    if route.operand == "working set":
        return functools.partial(working_set.solve_path, Columns(sample))
    operator = Columns(sample).gram() if route.operand == "gram of columns" else operator_of(sample)
    return functools.partial(dispatch.solve_path, stop_gradient(operator))
