"""A λ for each target. The targets still share the passes over the rows, and for ridge one factorisation."""

from typing import Any

from jaxreg.checks.labels import is_sparse
from jaxreg.checks.options import require_choice
from jaxreg.core.arrays import Array, namespace, stop_gradient, take
from jaxreg.core.control import each
from jaxreg.core.docstrings import SHARED
from jaxreg.fitting import grid, routes
from jaxreg.fitting.problem import Problem
from jaxreg.penalties.regulariser import RIDGE, Regulariser
from jaxreg.results import Fit
from jaxreg.solvers.direct.spectrum import RidgeFamily
from jaxreg.solvers.options import SolverOptions
from jaxreg.solvers.proximal.path import solve_one

LAM = SHARED["lam"] + " For k targets it may be (k,), with one for each."


def ridge(problem: Problem, lams: Array, method: str) -> Fit:
    require_choice(method, "method", routes.CLOSED_FORM_METHODS)
    if method != "auto":
        raise ValueError(f'method="{method}" takes one lam: with one for each target, use method="auto"')
    return elastic_net(problem, RIDGE, lams, method, SolverOptions())


def elastic_net(problem: Problem, regulariser: Regulariser, lams: Array, method: str, options: SolverOptions) -> Fit:
    if regulariser.couples_targets:
        raise ValueError("MultiTask penalises the targets together, so lam must be one number")
    route, solved = routes.for_grid(problem, regulariser, method), None
    if route.operand == "gram by target groups":  # a group shares its λ
        route = route._replace(operand="gram")
    sample, lams = problem.sample, namespace(lams).asarray(lams)
    if route.solver == "spectrum" and not (family := RidgeFamily(sample, lams.min())).iterates:
        fixed = stop_gradient(lams)
        solved = family.solve(fixed[None])[0][:, None], family.spectrum.error(fixed), family.undetermined(fixed)
    # A loop that JAX compiles once needs the data in JAX, which a wide sparse X cannot be.
    in_one_loop = route.traced and not (sample.by_columns and sample.rows and is_sparse(sample.rows.X))
    source = sample.moved_to_jax() if in_one_loop else sample
    source.of_target(0)  # computes what the targets share, which must not be traced inside the loop

    def for_target(index: Any) -> grid.Solutions:
        one, lam = source.of_target(index), take(lams, index)
        if solved is not None:
            z, error, undetermined = (array[None] for array in take(solved, index))
            return grid.from_ridge(one, z, error, undetermined, lam[None], route)
        if route.solver in ("spectrum", "conjugate gradients"):
            return grid.solve(one, regulariser, lam[None], route, options)
        start = None if options.start is None else take(options.start, index)[None]
        points = solve_one(one, regulariser, lam, route, options._replace(start=start))
        return grid.from_points(one, regulariser, lam[None], route, points)

    z, *rest = each(for_target, len(lams), in_one_loop)
    grid.report(solutions := grid.Solutions(z[:, 0], *(array[:, 0] for array in rest)), lams, route, options)
    return problem.result(sample.unscale(z[:, 0, 0]), *(array.max() for array in solutions[1:]))
