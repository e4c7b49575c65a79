"""`penalty_matrix=D`: read it, refuse the options that clash with it, and solve with it along a grid of λ."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.frames import as_matrix, as_numbers, require_finite
from jaxreg.checks.labels import is_sparse
from jaxreg.checks.options import require_choice
from jaxreg.core.arrays import Array, is_known_zero, is_traced, namespace, stop_gradient
from jaxreg.core.linalg import MAX_ERROR
from jaxreg.fitting.grid import Solutions
from jaxreg.fitting.problem import Problem
from jaxreg.fitting.routes import CLOSED_FORM_METHODS
from jaxreg.solvers.direct.tikhonov import TikhonovFamily
from jaxreg.solvers.options import Route, Solver
from jaxreg.status import ConvergenceWarning, RankWarning, Status, warn

MAX_ENTRIES = 10**8  # of D and of a p×p matrix, since both are held dense


def read(problem: Problem, matrix: Any, l1_ratio: Any = 0.0, **clashes: bool) -> None:
    """Put the matrix, if there is one, in the sample's settings. `clashes` says which other options were given."""
    if matrix is None:
        return
    settings, p = problem.sample.settings, problem.shape[1]
    ratios = as_numbers(l1_ratio, "l1_ratio")
    if is_traced(ratios) or not is_known_zero(abs(np.asarray(ratios)).sum()):
        raise ValueError("penalty_matrix is for ridge alone: leave l1_ratio out, or pass the constant 0")
    if settings.penalty_factor is not None:
        raise ValueError("penalty_matrix takes the place of penalty_factor: scale the matrix's columns instead")
    if settings.scales is not None and (is_traced(settings.scales) or (settings.scales != 1).any()):
        raise ValueError("penalty_matrix is in the units of X, so standardize cannot give others: leave it out")
    if given := [name for name, is_given in clashes.items() if is_given]:
        raise ValueError(f"{given[0]} cannot be combined with penalty_matrix: leave one of them out")
    matrix = _checked(matrix, problem)
    if is_traced(matrix):
        finite = jnp.isfinite(matrix**2)
        problem.traced, problem.valid = True, problem.valid & finite.all()
        matrix = jnp.where(finite, matrix, 0).astype(jax.dtypes.canonicalize_dtype(problem.dtype))
    settings = settings._replace(scales=np.ones(p, problem.dtype), penalty_matrix=matrix)
    problem.sample = replace(problem.sample, settings=settings)


def _checked(matrix: Any, problem: Problem) -> Array:
    p, names = problem.shape[1], problem.sample.settings.names
    if names and hasattr(matrix, "columns"):
        try:
            matrix = as_matrix(matrix, names)
        except ValueError as error:
            raise ValueError(f"penalty_matrix is matched to the columns by name, as X is in predict: {error}") from None
    matrix = as_numbers(matrix, "penalty_matrix")
    if matrix.ndim != 2 or matrix.shape[1] != p or not matrix.shape[0]:
        raise ValueError(
            f"penalty_matrix must have shape (rows, {p}), with a column for each of X's, but has shape {matrix.shape}"
        )
    if (rows := max(matrix.shape)) * p > MAX_ENTRIES:
        raise ValueError(f"penalty_matrix needs a dense {rows:,}×{p:,} matrix; the limit is {MAX_ENTRIES:,} numbers")
    if is_traced(matrix):
        return matrix
    matrix = np.asarray(matrix.toarray() if is_sparse(matrix) else matrix, problem.dtype)
    require_finite(matrix, "penalty_matrix", names)
    if not np.isfinite(np.vdot(matrix, matrix)):
        raise ValueError(f"penalty_matrix is too large to square in {matrix.dtype}: rescale it")
    return matrix


def is_given(problem: Problem) -> bool:
    return problem.sample.settings.penalty_matrix is not None


def move_into_loss(problem: Problem, lam: Array) -> Array:
    """For solvers that know no penalty matrix: make it part of the sample's squared loss, and return the λ left."""
    if not is_given(problem):
        return lam
    problem.valid, problem.sample = problem.valid & problem.sample.valid, problem.sample.with_penalty_rows(lam)
    return problem.option(0.0, "lam")


def route_for(problem: Problem, method: str | None = None) -> Route:
    """For one λ by a closed form's `method`, or else for a grid. The penalty is p×p, so the data may as well be."""
    if method is None:
        return Route("spectrum", "gram", "auto", problem.traced)
    require_choice(method, "method", CLOSED_FORM_METHODS)
    solver: Solver = "qr" if method == "qr" else "svd" if method == "svd" else "cholesky"
    return Route(solver, "gram", method, problem.traced)


def solve(family: TikhonovFamily, lams: Array, route: Route) -> Solutions:
    """At `lams` (L,), or (L, k) with one for each target."""
    z = family.solve_with_derivatives(lams) if route.traced else family.solve(lams)
    lams = stop_gradient(lams).reshape(len(lams), -1)
    xp, error = namespace(z), family.error(lams).max(axis=1)
    solved = family.undetermined(lams).any(axis=1) * Status.RANK_DEFICIENT.value
    status = xp.where(error <= MAX_ERROR, solved, Status.NOT_CONVERGED.value).astype(np.int32)
    return Solutions(z, status, xp.zeros(len(lams), np.int32), error)


def report(problem: Problem, status: Any, error: Any) -> None:
    """Warn of an eager fit that is undetermined or inaccurate."""
    if problem.traced:
        return
    if np.any(status == Status.RANK_DEFICIENT):
        warn(
            "a combination of the columns is determined neither by the data nor by penalty_matrix: returning one of "
            "many solutions, which all fit these rows alike"
            + ". If the columns add up to 1, as B-splines do, pass fit_intercept=False"
            * problem.sample.settings.fit_intercept,
            RankWarning,
        )
    if np.any(status == Status.NOT_CONVERGED):
        warn(
            f"the coefficients may be off by {np.max(error):.0e} of their size: lam·penalty_matrix is so large that "
            "rounding hides X, or so small that it does not settle nearly dependent columns",
            ConvergenceWarning,
        )
