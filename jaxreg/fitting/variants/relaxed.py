"""The relaxed lasso: gamma times a sparse fit, plus 1 − gamma times least squares on its non-zero columns."""

from typing import Any

import numpy as np

from jaxreg.checks.frames import as_numbers
from jaxreg.core.arrays import Array, namespace
from jaxreg.core.linalg import MAX_ERROR
from jaxreg.fitting.grid import Solutions
from jaxreg.fitting.problem import Problem
from jaxreg.solvers.direct.refit import Refit
from jaxreg.status import ConvergenceWarning, RankWarning, Status, warn

GAMMAS = 1.0, 0.75, 0.5, 0.25, 0.0  # the first of equals is chosen, so a tie goes to the plain fit


def read_gammas(problem: Problem, relax: Any, **clashes: bool) -> Array | None:
    """(G,) the values to try, or None not to relax. `clashes` says which other options were given."""
    if isinstance(relax, bool | np.bool_):
        if not relax:
            return None
        relax = GAMMAS
    if relax is None or isinstance(relax, str):
        raise ValueError(f"relax must be True, False, or values of gamma between 0 and 1, not {relax!r}")
    gammas = as_numbers(relax, "relax")
    if gammas.ndim > 1 or not gammas.size or gammas.dtype == bool:
        raise ValueError(f"relax must be True, False, a number or a non-empty 1-D array of them, not {relax!r}")
    if given := [name for name, is_given in clashes.items() if is_given]:
        raise ValueError(f"relax refits by unconstrained least squares, so it cannot be combined with {given[0]}")
    return problem.option(gammas.reshape(-1), "relax", (gammas.size,), most=1)


def blend(z: Array, refitted: Array, gamma: Array) -> Array:
    """At a gamma of 1, the refit may have no derivative, and is not needed."""
    return gamma * z + (1 - gamma) * namespace(z, refitted, gamma).where(gamma == 1, z, refitted)


def blended(solutions: Solutions, refitted: Refit, gamma: Array) -> Solutions:
    """For one gamma."""
    xp = namespace(solutions.z, refitted.z, gamma)
    solved = refitted.deficient.any(axis=1) * Status.RANK_DEFICIENT.value
    status = xp.where(refitted.error.max(axis=1) <= MAX_ERROR, solved, Status.NOT_CONVERGED.value) * (gamma < 1)
    status = xp.maximum(solutions.status, status).astype(np.int32)
    return solutions._replace(z=blend(solutions.z, refitted.z, gamma), status=status)


def report(refitted: Refit, gamma: Array, chosen: list[Array]) -> None:
    """Of rank, only at the `chosen` points: the far end of a wide path often has more columns than rows."""
    if gamma < 1 and (worst := refitted.error.max()) > MAX_ERROR:
        warn(
            f"some selected columns are so nearly dependent that the refit may be off by {worst:.0e}",
            ConvergenceWarning,
        )
    if gamma < 1 and any(refitted.deficient[index, np.arange(refitted.deficient.shape[1])].any() for index in chosen):
        warn(
            "the selected columns depend on each other: relaxing towards their least-squares fit of least norm",
            RankWarning,
        )
