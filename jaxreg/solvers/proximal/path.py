"""Plan the points that a proximal solver visits, hand them to the operand of its route, and judge what comes back.

A small λ is slow to solve from zero, so every fit walks down from the top of the path with warm starts.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxreg.core.arrays import Array, Number, is_traced, namespace, stop_gradient, take
from jaxreg.core.control import each, sharing_work
from jaxreg.data.sample import Sample
from jaxreg.penalties.regulariser import Regulariser
from jaxreg.solvers.admm import path as admm
from jaxreg.solvers.columns import Columns, operator_of
from jaxreg.solvers.operators import Gram
from jaxreg.solvers.options import Route, SolverOptions
from jaxreg.solvers.parallel import most_threads
from jaxreg.solvers.proximal import dispatch, working_set
from jaxreg.solvers.proximal.active_set import Points
from jaxreg.solvers.proximal.certificate import Objective
from jaxreg.solvers.proximal.continuation import PathSolution, Schedule
from jaxreg.solvers.proximal.verification import verified


def solve_one(sample: Sample, regulariser: Regulariser, lam: Array, route: Route, options: SolverOptions) -> Points:
    """At one λ. One point is cheap, so it is taken on towards a gap of tol². A `vmap` over λ becomes one path."""
    if not is_traced(lam):
        return _at_descending(sample, regulariser, namespace(lam).asarray(lam)[None], route, options, polish=True)
    arrays, rebuilt = sample.detached()

    def single(shared: Any, lam: Array) -> Points:
        return _at_descending(rebuilt(shared[0]), shared[1], lam[None], route, shared[2], polish=True)

    def together(shared: Any, lams: Array) -> Points:
        points = solve_grid(rebuilt(shared[0]), shared[1], lams, route, shared[2], polish=True)
        return Points(*(leaf[:, None] for leaf in points))

    return sharing_work(single, together, stop_gradient((arrays, regulariser, options)), stop_gradient(lam))


def solve_grid(
    sample: Sample, regulariser: Regulariser, lams: Array, route: Route, options: SolverOptions, polish: bool = False
) -> Points:
    """At `lams` (L,), in that order."""
    xp = namespace(lams, options.tol)
    order = (-xp.asarray(stop_gradient(lams))).argsort(stable=True)
    descending = xp.asarray(lams)[order]
    if options.start is None and sample.may_have_free_columns:
        options = options._replace(start=_top_of_path(sample, regulariser, route, options)[0].z[0] / sample.scale)
    points = _at_descending(sample, regulariser, descending, route, options, polish)
    return points if xp is np and not np.count_nonzero(descending != lams) else take(points, xp.argsort(order))


def _at_descending(
    sample: Sample, regulariser: Regulariser, lams: Array, route: Route, options: SolverOptions, polish: bool
) -> Points:
    top: Number = 0  # the caller's own start is taken to be near the first λ
    if options.start is None or sample.may_have_free_columns:
        top = lambda_max(sample, regulariser, sample.xty) / namespace(regulariser.l1).maximum(regulariser.l1, 1e-3)
    aims = namespace(options.tol).full(len(lams), options.tol**2 if polish else options.tol, lams.dtype)
    schedule = Schedule(lams, aims, options.tol, top, options.max_iter)
    return verified(
        sample, regulariser, _solve(sample, regulariser, schedule, route, options.start), lams, route, options
    )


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
    weights, variances = stop_gradient((sample.weighted(regulariser).l1_bound(), sample.null_variance))
    # No correlation exceeds the length of the residuals, so at this λ no penalised column can enter.
    length = 2 * (variances.sum() * (1 if regulariser.bounds is None else len(weights))) ** 0.5
    lams = (length / namespace(weights, variances).where(weights > 0, weights, np.inf).min())[None]
    return _solve(sample, regulariser, Schedule(lams, 0 * lams, 0, 0, options.max_iter), route, None), lams


def _solve(
    sample: Sample, regulariser: Regulariser, schedule: Schedule, route: Route, start: Array | None
) -> PathSolution:
    """Every target along the schedule, as arrays of shape (length, k, …). `start` is in the user's units."""
    objectives = Objective(sample.xty * sample.varies, sample.null_variance, sample.weighted(regulariser))
    if route.traced:
        objectives, schedule, start = stop_gradient((objectives, schedule, start))
    starts = 0 * objectives.xty if start is None else start * sample.scale * sample.varies
    starts = objectives.regulariser.clip(starts)

    if route.solver == "admm":
        return admm.solve_path(sample, objectives, schedule, starts)
    if route.operand == "gram by target groups":
        solved = dispatch.solve_targets(Gram(sample.gram), objectives, schedule, starts, route)
    else:
        solve = _for_one_target(sample, route)

        def for_target(index: Any) -> PathSolution:
            xty, variance, start = take((objectives.xty, objectives.variance, starts), index)
            return solve(Objective(xty, variance, objectives.regulariser), schedule, start, route)

        threads = 1 if route.traced or len(starts) == 1 else most_threads(sample, len(schedule.lams))
        solved = each(for_target, len(starts), route.traced, side_by_side=True, threads=threads)
    z, gap, passed, n_iter = (leaf.swapaxes(0, 1) for leaf in solved)
    # Only FISTA can move a constant column.
    return PathSolution(z if route.solver == "cd" else z * sample.varies, gap, passed, n_iter)


def _for_one_target(sample: Sample, route: Route) -> Callable[[Objective, Schedule, Array, Route], PathSolution]:
    if route.operand == "working set":
        return functools.partial(working_set.solve_path, Columns(sample))
    operator = Columns(sample).gram() if route.operand == "gram of columns" else operator_of(sample)
    return functools.partial(dispatch.solve_path, stop_gradient(operator))
