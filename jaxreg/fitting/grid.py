"""Solve one sample along a grid of λ by the route that was chosen, attach the derivatives, and report failures."""

from typing import NamedTuple

import numpy as np

from jaxreg.core.arrays import Array, namespace, stop_gradient, take
from jaxreg.core.linalg import MAX_ERROR
from jaxreg.data.sample import Sample
from jaxreg.fitting.problem import Problem
from jaxreg.penalties.regulariser import RIDGE, Regulariser
from jaxreg.results import Fit
from jaxreg.solvers import derivatives
from jaxreg.solvers.conjugate import ridge_by_gradients
from jaxreg.solvers.direct.spectrum import RidgeFamily
from jaxreg.solvers.options import Route, SolverOptions
from jaxreg.solvers.proximal import path
from jaxreg.solvers.proximal.active_set import Points
from jaxreg.status import ConvergenceWarning, RankWarning, Status, warn


class Solutions(NamedTuple):
    z: Array  # (L, k, p)
    status: Array  # (L,) of the worst target
    n_iter: Array  # (L,)
    optimality: Array  # (L,)


def solve(sample: Sample, regulariser: Regulariser, lams: Array, route: Route, options: SolverOptions) -> Solutions:
    """The solutions at `lams` (L,), in that order."""
    if route.solver == "spectrum":
        return from_spectrum(RidgeFamily(sample, lams.min()), lams, route)
    if route.solver == "conjugate gradients":
        z, residual, passed = ridge_by_gradients(sample, lams)
        z = derivatives.attach(sample, RIDGE, z, lams) if route.traced else z
        return _without_iterations(z, ~passed * Status.NOT_CONVERGED.value, residual)
    return from_points(sample, regulariser, lams, route, path.solve_grid(sample, regulariser, lams, route, options))


def from_spectrum(family: RidgeFamily, lams: Array, route: Route) -> Solutions:
    (z, error), undetermined = family.solve_with_error(stop_gradient(lams)), family.undetermined(lams)
    return from_ridge(family.sample, z, error, undetermined, lams, route)


def from_ridge(sample: Sample, z: Array, error: Array, undetermined: Array, lams: Array, route: Route) -> Solutions:
    z = derivatives.attach(sample, RIDGE, z, lams, ~undetermined) if route.traced else z
    solved = undetermined * Status.RANK_DEFICIENT.value
    return _without_iterations(z, namespace(error).where(error > MAX_ERROR, Status.NOT_CONVERGED.value, solved), error)


def from_points(sample: Sample, regulariser: Regulariser, lams: Array, route: Route, points: Points) -> Solutions:
    """From what a proximal solver found for each λ and target."""
    z = points.z
    if route.traced:
        z = derivatives.attach(sample, regulariser, z, lams, points.differentiable.all(axis=1))
    return Solutions(z, points.status.max(axis=1), points.n_iter.max(axis=1), points.gap.max(axis=1))


def _without_iterations(z: Array, status: Array, error: Array) -> Solutions:
    return Solutions(z, status.astype(np.int32), namespace(error).zeros(len(error), np.int32), error)


def at_one_lam(problem: Problem, regulariser: Regulariser, lam: Array, route: Route, options: SolverOptions) -> Fit:
    """By a proximal solver."""
    lams, points = namespace(lam).asarray(lam)[None], path.solve_one(problem.sample, regulariser, lam, route, options)
    return as_fit(problem, from_points(problem.sample, regulariser, lams, route, points), lams, route, options)


def as_fit(problem: Problem, solutions: Solutions, lams: Array, route: Route, options: SolverOptions) -> Fit:
    """The `Fit` for a grid of one λ."""
    report(solutions, lams, route, options)
    z, status, n_iter, optimality = take(solutions, 0)
    return problem.result(problem.sample.unscale(z), status, n_iter, optimality)


def report(solutions: Solutions, lams: Array, route: Route, options: SolverOptions, where: str = "") -> None:
    """Warn of the points of an eager fit that are unconverged or undetermined."""
    if route.traced or not np.count_nonzero(status := np.asarray(solutions.status)):
        return
    if (failed := status == Status.NOT_CONVERGED).any():
        place = f"lam={lams[failed][0]:.3g}" + (f" and {failed.sum() - 1} more" if failed.sum() > 1 else "")
        if solutions.n_iter[failed].max() >= options.max_iter:
            advice = f"raise max_iter (now {options.max_iter})"
        else:
            advice = "X is too ill-conditioned for so small a penalty"
        advice += "" if route.method == "auto" else ', and for the L1 norm method="auto" may do better'
        worst = solutions.optimality[failed].max()
        warn(f"the fit{where} did not converge at {place} (optimality {worst:.1e}): {advice}", ConvergenceWarning)
    if (status == Status.RANK_DEFICIENT).any():
        which = "one of many solutions" if solutions.n_iter.any() else "the solution of least norm"
        warn(f"the unpenalised columns{where} depend on each other: returning {which}", RankWarning)
