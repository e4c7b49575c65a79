"""Routes, solutions and results for whichever loss a call names: squared, Huber's or the pinball loss.

Only squared loss has its fit pass through the means. For the others, the z of `Solutions` starts with one more
entry: the prediction at the mean of X.
"""

import copy
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import Array, is_traced
from jaxreg.data.rows import RowVector
from jaxreg.data.sample import Sample
from jaxreg.fitting import grid, routes
from jaxreg.fitting.grid import Solutions
from jaxreg.fitting.problem import Problem
from jaxreg.fitting.variants import penalty_matrix
from jaxreg.losses import SQUARED, Huber, Loss, Quantile, Squared, read_open
from jaxreg.penalties.regulariser import L1Regulariser, Regulariser
from jaxreg.results import Fit
from jaxreg.solvers.direct.tikhonov import TikhonovFamily
from jaxreg.solvers.options import RobustLoss, Route, SolverOptions
from jaxreg.solvers.robust.path import Points, solve_grid


def parameter(problem: Problem, value: Any, name: str, most: float, shape: tuple[int, ...] | None = None) -> Array:
    """One number strictly between 0 and `most`, or an array of them in this `shape`."""
    array, usable = read_open(value, name, most)
    if array.shape not in ((), shape) or not array.size:
        wanted = "one number" + ("" if shape is None else " or a 1-D array" if most == 1 else f" or of shape {shape}")
        raise ValueError(f"{name} must be {wanted}, but has shape {array.shape}")
    if not is_traced(array):
        return array
    problem.traced, problem.valid = True, problem.valid & usable
    return jnp.where(usable, array, 0.5).astype(jax.dtypes.canonicalize_dtype(problem.dtype))


def with_loss(problem: Problem, options: SolverOptions, loss: Any) -> SolverOptions:
    """From a caller's `loss`. A subclass may have changed the formula, so is refused."""
    if loss is None or type(loss) is Squared:
        return options
    if type(loss) is Quantile:
        return options._replace(loss=RobustLoss(q=parameter(problem, loss.q, "q", 1)))
    if type(loss) is Huber:
        return options._replace(loss=RobustLoss(delta=parameter(problem, loss.delta, "delta", np.inf)))
    raise ValueError(
        f"loss must be jaxreg.losses.Huber(delta) or jaxreg.losses.Quantile(q), not {loss!r}: only train takes others"
    )


def as_loss(loss: RobustLoss | None) -> Loss:
    if loss is None:
        return SQUARED
    return Huber(loss.delta) if loss.q is None else Quantile(loss.q)


def route_for(
    problem: Problem, regulariser: Regulariser, method: str, lams: Array | int, options: SolverOptions
) -> Route:
    if penalty_matrix.is_given(problem):
        return penalty_matrix.route_for(problem)
    if options.loss is None:
        return routes.for_grid(problem, regulariser, method)
    bounds = regulariser.bounds
    is_positive = bounds is not None and bounds.are_signs and not bounds.lower.any()
    unsupported = {
        "penalty": not isinstance(regulariser, L1Regulariser),
        "positive" if is_positive else "bounds": bounds is not None,
        "method": method != "auto",
        "init": options.start is not None,
    }
    if given := [name for name, is_given in unsupported.items() if is_given]:
        raise ValueError(f"{given[0]} is for squared loss alone: leave it out with a Huber or quantile loss")
    return routes.for_robust(problem, regulariser, options.loss, lams)


def solve(sample: Sample, regulariser: Regulariser, lams: Array, route: Route, options: SolverOptions) -> Solutions:
    if sample.settings.penalty_matrix is not None:
        return penalty_matrix.solve(TikhonovFamily(sample, lams.min()), lams, route)
    if options.loss is None:
        return grid.solve(sample, regulariser, lams, route, options)
    return from_points(solve_grid(sample, regulariser, lams, route, options))


def from_points(points: Points) -> Solutions:
    return Solutions(points.theta, points.status.max(axis=1), points.n_iter.max(axis=1), points.gap.max(axis=1))


def about_origin(sample: Sample, z: Array, loss: RobustLoss | None) -> tuple[Array, Array]:
    """`coef` (…, k, p), and the intercept (…, k) for rows from which the sample's origin has been taken."""
    if loss is None:
        return (coef := z / sample.scale), sample.moments.intercept(coef)
    coef = z[..., 1:] / sample.scale
    return coef, z[..., 0] - sample.moments.origin.y - coef @ sample.moments.offset.x


def as_fit(problem: Problem, solutions: Solutions, options: SolverOptions) -> Fit:
    """With any leading axes that the solutions have."""
    z, verdict = solutions.z, solutions[1:]
    if options.loss is None:
        return problem.result(problem.sample.unscale(z), *verdict)
    # The mean of y is mostly that of its outliers, and would take the digits of whatever is measured from it.
    sample, problem = problem.sample, copy.copy(problem)
    origin, offset = (RowVector(each.x, 0 * each.y) for each in (sample.centred.origin, sample.centred.offset))
    problem.sample = replace(sample, measure=lambda: replace(sample.centred, origin=origin, offset=offset))
    level, (coef, intercept) = z[..., 0], problem.sample.unscale(z[..., 1:])
    return problem.result((coef, intercept + level), *verdict, bias=level)
