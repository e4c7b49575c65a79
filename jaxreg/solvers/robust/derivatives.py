"""Derivatives of a Huber or quantile fit, from its optimality conditions, with each row held to its side."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import Array, absolute, jvp_of_moving, stop_gradient
from jaxreg.core.execution import precise
from jaxreg.core.linalg import MAX_ERROR, add_diagonal, solve_positive
from jaxreg.solvers.derivatives import at_root
from jaxreg.solvers.robust.design import Design
from jaxreg.solvers.robust.objective import Objective
from jaxreg.solvers.robust.order import quantiles, smallest
from jaxreg.solvers.robust.point import Point
from jaxreg.solvers.robust.scale import median_rows
from jaxreg.solvers.undefined import without_derivative
from jaxreg.status import Status


class Support(NamedTuple):
    unique: Array  # whether the conditions settle the derivative
    rows: Any = None  # those that a quantile fit passes through, and others to fill the array
    on_fit: Any = None  # which of `rows` are the former
    duals: Any = None  # theirs, times their weights


def support_of(design: Design, objective: Objective, found: Point) -> Support:
    """Only a derivative reads this, so XLA drops it from any other program."""
    eps, weights, (y, _, _, softness, l1, l2) = np.finfo(found.theta.dtype).eps, design.weights, objective
    moves: Array = jnp.ones(len(l2), bool)
    sound = found.status == Status.CONVERGED.value
    if l1 is not None:
        moves = (found.theta != 0) | (l1 == 0)
    if softness:
        if l1 is not None:  # a column at zero that could take the place of its copy
            moves |= absolute(design.correlate(weights * found.duals)) >= l1 * (1 - 100 * eps)
        inliers = absolute(y - design.times(found.theta)) <= found.delta
        hessian = add_diagonal(design.weighted_gram(weights * inliers) * (moves & moves[:, None]), l2 + ~moves)
        amplification = solve_positive(hessian, hessian[:, :0])[2]
        return Support(sound & (found.delta > 0) & (amplification * eps < MAX_ERROR))

    rows = smallest(~found.on_fit, min(len(y), len(l2)))
    on_fit, free = found.on_fit[rows], moves & (l2 == 0)
    # The rows must be independent, or the duals are not unique; and must pin each column that no L2 term does.
    blocks = design.take(rows) * on_fit * jnp.stack([moves, free])[:, :, None]
    singular = jnp.linalg.svd(jnp.nan_to_num(blocks), compute_uv=False)
    ranks = (singular * MAX_ERROR > eps * singular[:, :1]).sum(axis=1)
    unique = sound & (ranks[0] == found.on_fit.sum()) & (ranks[1] == free.sum())
    return Support(unique, rows, on_fit, (weights * found.duals)[rows] * on_fit)


def attach(
    design: Design, objective: Objective, ratio: Array | None, theta: Array, delta: Array, support: Support
) -> tuple[Array, Array]:
    """θ and delta, unchanged, with their derivatives."""
    problem = Design(design.columns, design.weights), objective._replace(softness=None), ratio  # type: ignore[arg-type]
    return _attached(bool(objective.softness), problem, theta, delta, support)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _attached(is_huber: bool, problem: Any, theta: Array, delta: Array, support: Support) -> tuple[Array, Array]:
    return theta, delta


@functools.partial(_attached.defjvp, symbolic_zeros=True)
def _(is_huber: bool, primals: Any, tangents: Any) -> Any:
    step = _huber_step if is_huber else _quantile_step
    theta, delta, support = primals[1:]

    def moved(problem: Any) -> tuple[Array, Array]:
        # One of many solutions is held by no row, so its conditions alone would give it a derivative of zero.
        probes = jax.tree.map(lambda leaf: leaf * jnp.cos(jnp.arange(leaf.shape[-1])) if leaf.ndim else leaf, problem)
        return without_derivative(step(*problem, theta, delta, support), probes, unless=support.unique)

    return jvp_of_moving(moved, primals[0], tangents[0])


def _stationarity(objective: Objective, solution: Array, theta: Array, correlation: Array) -> Array:
    """(m,) zero at the `solution`, whose zeros and signs are kept."""
    gradient, l1 = objective.l2 * theta - correlation, objective.l1
    return gradient if l1 is None else jnp.where((solution != 0) | (l1 == 0), gradient + l1 * jnp.sign(solution), theta)


@jax.jit
@precise
def _huber_step(
    design: Design, objective: Objective, ratio: Array | None, solution: Array, delta: Array, support: Support
) -> tuple[Array, Array]:
    residuals, weights = stop_gradient((objective.y - design.times(solution), design.weights))
    inliers, signs = absolute(residuals) <= delta, jnp.sign(residuals)

    def conditions(point: tuple[Array, Array]) -> tuple[Array, Array]:
        theta, delta = point
        moved = objective.y - design.times(theta)
        correlation = design.correlate(design.weights * jnp.where(inliers, moved, delta * signs))
        estimate = objective.upper if ratio is None else ratio * (of_median @ moved) + jump
        return _stationarity(objective, solution, theta, correlation), delta - estimate

    if ratio is not None:
        of_median, (low, high) = median_rows(residuals, weights)[1], quantiles(absolute(residuals), weights, 0.5)
        # If the weights split evenly, the least change in them makes the median jump to one of its two rows.
        jump = without_derivative(0 * delta, design.weights * (absolute(residuals) <= low), unless=low == high)
    return at_root(conditions, (solution, delta), support.unique)


@jax.jit
@precise
def _quantile_step(
    design: Design, objective: Objective, _: None, solution: Array, delta: Array, support: Support
) -> tuple[Array, Array]:
    unique, rows, on_fit, duals = support
    is_above = stop_gradient(objective.y - design.times(solution)) > 0
    slopes = jnp.asarray(design.weights * (objective.lower + is_above))
    of_other_rows, columns = (
        design.correlate(slopes.at[rows].multiply(~on_fit, unique_indices=True)),
        design.take(rows) * on_fit,
    )

    def conditions(point: tuple[Array, Array]) -> tuple[Array, Array]:
        theta, duals = point
        misses = jnp.where(on_fit, theta @ columns - objective.y[rows], duals)
        return _stationarity(objective, solution, theta, of_other_rows + columns @ duals), misses

    return at_root(conditions, (solution, duals), unique)[0], delta
