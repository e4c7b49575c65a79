"""The exact Huber or quantile solution, which certifies a run of `train` and lends it derivatives."""

import copy

from jaxreg.core.arrays import Array, namespace, stop_gradient
from jaxreg.fitting import any_loss
from jaxreg.fitting.problem import Problem
from jaxreg.losses import Huber, Loss, Quantile
from jaxreg.penalties.regulariser import L1Regulariser, Regulariser
from jaxreg.results import Params
from jaxreg.solvers.descent.objective import Optimum
from jaxreg.solvers.options import MAX_ROBUST_SQUARE, SolverOptions
from jaxreg.solvers.robust.path import solve_grid


def optimum_of(problem: Problem, loss: Loss, regulariser: Regulariser, lam: Array) -> Optimum | None:
    """None where there is no exact solver. The pinball loss has no other certificate: its slopes never shrink."""
    has_solver = type(loss) in (Huber, Quantile) and isinstance(regulariser, L1Regulariser)
    if not has_solver or regulariser.bounds or problem.sample.rows is None or problem.shape[1] > MAX_ROBUST_SQUARE:
        return None
    options, lams = any_loss.with_loss(problem, SolverOptions(), loss), namespace(lam).asarray(lam)[None]
    problem = copy.copy(problem)  # the route may choose another reduction
    route = any_loss.route_for(problem, regulariser, "auto", lams, options)
    points = solve_grid(problem.sample, regulariser, lams, route, options)
    theta, unit = points.theta[0], points.unit[0]
    typical = namespace(unit).minimum(loss.value(unit, 0 * unit), loss.value(0 * unit, unit))
    return Optimum(
        Params(theta[:, 1:], theta[:, 0] - problem.sample.moments.y_mean), *stop_gradient((points.gap[0], typical))
    )
