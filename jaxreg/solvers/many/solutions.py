"""What the problems share, what a solver finds for each, and the verdict and standard errors that follow."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.core.arrays import Array, namespace
from jaxreg.core.linalg import MAX_ERROR, sd_from
from jaxreg.prediction import exact_in_float32
from jaxreg.solvers.many.cholesky import dot
from jaxreg.status import Status

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Ridge:
    """What all the problems share."""

    lam: Array
    penalty_factor: Array  # (p,)
    scales: Array | None  # (p,) as in `Settings`
    included: Array  # (p,) the others are zero in the rows
    shift: Array | None  # (p,) already taken from the columns
    fit_intercept: bool = field(metadata=_STATIC)
    resolution: float = field(metadata=_STATIC)
    least_squares: bool = field(metadata=_STATIC)  # `lam` is known to be 0


class Solutions(NamedTuple):
    coef: Array  # (k, p, N)
    intercept: Array  # (k, N)
    centre: Array  # (p, N) a point near each problem's rows
    prediction: Array  # (k, N) at that point, as in `Centre`
    stderr: Array | None  # (k, 1 + p, N) of the intercept, then the coefficients
    error: Array  # (N,) estimate of the relative error in the coefficients
    rank: Array
    status: Array


class Solved(NamedTuple):
    coef: Array  # (k, p, …)
    origin: Array  # (p + k, …) a point near the mean of [X, y],
    offset: Array  # and the mean less that point. Both are zero without an intercept
    rss: Array  # (k, …)
    variances: Array | None  # (1 + p, …) of the intercept and the coefficients, for noise of variance 1
    error: Array
    rank: Array
    constant: Array  # (p, …)
    dependent: Array  # (p, …)


def completed(solved: Solved, count: Array, ridge: Ridge) -> Solutions:
    """With the intercept, status and standard errors of problems that have `count` rows."""
    xp, (p, *shape) = namespace(solved.coef), solved.coef.shape[1:]
    along, origin, offset = (p,) + (1,) * len(shape), solved.origin, solved.offset
    coef, centre = solved.coef.swapaxes(0, 1), xp.broadcast_to(exact_in_float32(origin[:p]), (p, *shape))
    prediction = origin[p:] + (offset[p:] - dot(coef, (origin[:p] - centre) + offset[:p]))
    intercept = prediction - dot(coef, centre)
    constant = solved.constant & ridge.included.reshape(along)
    deficient = solved.dependent.any(axis=0) | ((ridge.lam == 0) & constant.any(axis=0))
    status = xp.where(solved.error <= MAX_ERROR, deficient * Status.RANK_DEFICIENT.value, Status.NOT_CONVERGED.value)
    stderr = None
    if solved.variances is not None:
        freedom = (count - solved.rank - ridge.fit_intercept).astype(intercept.dtype)
        at = origin[:p] if ridge.shift is None else origin[:p] + ridge.shift.reshape(along)
        of_intercept: Any = (solved.dependent | (constant & (at != 0))).any(axis=0) | (not ridge.fit_intercept)
        unknown = xp.concatenate([of_intercept[None], solved.dependent | solved.constant]) | (freedom <= 0)
        stderr = sd_from(solved.rss / xp.maximum(freedom, 1))[:, None] * sd_from(solved.variances)
        stderr = xp.where(unknown, np.nan, stderr)
    return Solutions(solved.coef, intercept, centre, prediction, stderr, solved.error, solved.rank, status.astype("i4"))
