"""One target at one λ: start, solve, and certify."""

from typing import Any, NamedTuple

import numpy as np

from jaxreg.core.arrays import Array, Count, Number, absolute, namespace, select
from jaxreg.core.control import fall_back
from jaxreg.solvers.robust import huber, quantile
from jaxreg.solvers.robust.certificate import certify
from jaxreg.solvers.robust.design import Design, require_few_unknowns, with_null_space
from jaxreg.solvers.robust.in_place import Unscaled
from jaxreg.solvers.robust.objective import Objective
from jaxreg.solvers.robust.order import rough_quantile
from jaxreg.solvers.robust.scale import least_delta
from jaxreg.solvers.robust.steps import lasso_step, solve_among
from jaxreg.status import Status

_WINSORISED = 10.0  # times the typical size of y: the start is least squares, on a y that is cut off there
_FIRST_COLUMNS = 30


class Task(NamedTuple):
    objective: Objective
    ratio: Array | None  # of Huber's delta to the median absolute residual, if it is to be estimated
    noise: Array  # (m,)
    tol: Number
    max_iter: int


class Point(NamedTuple):
    theta: Array  # (m,)
    delta: Array  # Huber's; 0 if the scale is lost in rounding
    status: Array
    n_iter: Count
    gap: Array
    duals: Array  # (n,)
    on_fit: Array  # (n,) the rows that a quantile fit passes through


def solve(design: Design, task: Task, last: Array, is_warm: Any) -> Point:
    """From `last` (m,) if it `is_warm`."""
    objective, xp = task.objective, namespace(last)
    design, root = with_null_space(design, objective.free, task.noise)
    start = select(is_warm, last, fall_back(~is_warm, lambda: _least_squares(design, objective), lambda: last))
    if objective.softness:
        found, delta = huber.minimise(design, objective, start, task.ratio, task.max_iter)
        objective = objective.with_delta(delta)
        if task.ratio is not None:
            delta = delta * (delta > 4 * least_delta(found.theta))
    else:
        if objective.l1 is None or not (xp is np and is_warm):
            shift = rough_quantile(objective.y - design.times(start), design.weights, objective.upper)
            start = start + shift * objective.free * (np.arange(len(start)) == 0)
        found, delta = quantile.minimise(design, objective, start, task.max_iter), xp.zeros((), last.dtype)
    certificate = certify(design, root, objective, found.theta, found.duals, task.tol)
    solved = Status.RANK_DEFICIENT.value * (design.null is not None and design.null.any())
    status = xp.where(found.settled & certificate.passes(task.tol), solved, Status.NOT_CONVERGED.value)
    return Point(
        found.theta, delta, status.astype(np.int32), found.n_iter, certificate.gap, certificate.duals, found.on_fit
    )


def _least_squares(design: Design, objective: Objective) -> Array:
    xp, hessian = namespace(objective.y), design.definite(design.gram, objective.l2)
    correlation = design.correlate(design.weights * xp.clip(objective.y, -_WINSORISED, _WINSORISED))
    if objective.l1 is None:
        return solve_among(hessian, xp.ones(len(hessian), bool), correlation)
    return lasso_step(hessian, correlation, objective.l1, 0 * correlation)[0]


def solve_by_working_set(design: Unscaled, task: Task, last: Array, is_warm: Any) -> Point:
    """For an L1 penalty on many NumPy columns: solve for a few, and add those that break their condition."""
    objective, theta, n_iter = task.objective, np.array(last), 0
    l1 = objective.l1
    assert l1 is not None
    chosen = (l1 == 0) & (design.scale > 0) | (theta != 0)
    chosen[0] = True
    if is_warm and task.ratio is None:  # the slopes at the last solution show which columns are about to enter
        excess = absolute(design.correlate(design.weights * objective.slopes(objective.y - design.times(theta)))) - l1
        chosen[_worst(excess, chosen)] = True
    while True:
        require_few_unknowns(chosen.sum() - 1)
        among = objective._replace(l1=l1[chosen], l2=objective.l2[chosen])
        part = task._replace(objective=among, noise=task.noise[chosen])
        point = solve(design.restricted(chosen), part, theta[chosen], np.bool_(is_warm))
        theta[chosen], n_iter, is_warm = point.theta, n_iter + int(point.n_iter), True
        entering = _worst(absolute(design.correlate(design.weights * point.duals)) - l1 * (1 + 1e-12), chosen)
        if not len(entering):
            return point._replace(theta=theta, n_iter=n_iter)
        if n_iter >= task.max_iter:
            return point._replace(
                theta=theta, n_iter=n_iter, status=np.array(Status.NOT_CONVERGED), gap=np.array(np.inf)
            )
        chosen[entering] = True


def _worst(excess: Array, chosen: Array) -> Array:
    """The other columns whose `excess` is positive: no more than would double the set."""
    candidates = np.flatnonzero((excess > 0) & ~chosen)
    return candidates[np.argsort(-excess[candidates])[: max(chosen.sum(), _FIRST_COLUMNS)]]
