"""A Newton step on a small quadratic model, under an L1 penalty if there is one, and how much of it to take."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxreg.core.arrays import Array, Flag, absolute, namespace, select
from jaxreg.core.control import while_loop
from jaxreg.core.linalg import add_diagonal, cholesky, solve_factored


class _State(NamedTuple):
    change: Array
    signs: Array  # of the coefficients that may move, and 0 for those held at zero
    steps: Array
    done: Flag


def lasso_step(hessian: Array, negative_gradient: Array, l1: Array, theta: Array) -> tuple[Array, Flag]:
    """The d that minimises dᵀ·hessian·d/2 − negative_gradientᵀd + Σ l1·|θ + d|, and whether it was reached.

    Each turn solves for the coefficients that may move, and goes as far as none changes sign. On arriving it
    frees all that break their optimality condition.
    """
    xp, eps = namespace(hessian, theta), np.finfo(theta.dtype).eps

    def freed(change: Array, signs: Array) -> Array:
        correlation = negative_gradient - hessian @ change
        breaks = absolute(correlation) > l1 * (1 + 16 * eps)
        return xp.where(signs == 0, xp.sign(correlation) * breaks, signs)

    def turn(state: _State) -> _State:
        change, signs, steps, _ = state
        moves, point = (signs != 0) | (l1 == 0), theta + change
        move = solve_among(hessian, moves, negative_gradient - hessian @ change - l1 * signs)
        crosses = (l1 > 0) & (signs * (point + move) < 0)
        lengths = xp.where(crosses, -point / xp.where(crosses, move, 1), 1)
        stops = crosses & (lengths <= (length := lengths.min()))
        change, signs = xp.where(stops, -theta, change + length * move), signs * ~stops
        more = select(crosses.any(), signs, freed(change, signs))
        return _State(change, more, steps + 1, ~crosses.any() & ~((more != signs) & (l1 > 0)).any())

    first = _State(0 * theta, freed(0 * theta, xp.sign(theta)), np.int32(0), np.False_)  # type: ignore[arg-type]
    last = while_loop(lambda state: ~state.done & (state.steps < 20 + 2 * len(theta)), turn, first)
    return last.change, last.done


def solve_among(matrix: Array, chosen: Array, rhs: Array) -> Array:
    """Solve among the `chosen` (m,) unknowns, and give zero for the others."""
    if namespace(matrix, chosen, rhs) is not np:
        masked = add_diagonal(matrix * (chosen & chosen[:, None]), (~chosen).astype(matrix.dtype))
        return solve_factored(cholesky(masked), (rhs * chosen)[:, None])[:, 0]
    solution = np.zeros(len(rhs))
    try:
        solution[chosen] = np.linalg.solve(matrix[chosen][:, chosen], rhs[chosen])
    except np.linalg.LinAlgError:
        solution[:] = np.nan
    return solution


def step_length(derivative_at: Callable[[Array], Array], descent_rate: Array) -> Array:
    """1, or less if that overshoots: for a convex function of the length whose `derivative_at` at 0 is −`descent_rate`.

    It goes by derivatives, since the value of a robust loss is mostly that of its outliers, and hides small changes.
    """
    xp = namespace(descent_rate)

    def shorten(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        length, derivative, tries = state
        length = length * xp.clip(descent_rate / (descent_rate + derivative), 0.1, 1)
        return length, derivative_at(length), tries + 1

    def overshoots(state: tuple[Array, Array, Array]) -> Array:
        return (state[2] == 0) | ((state[1] > descent_rate / 3) & (descent_rate > 0) & (state[2] < 20))

    descent_rate = xp.maximum(descent_rate, np.finfo(descent_rate.dtype).tiny)
    return while_loop(overshoots, shorten, (xp.ones_like(descent_rate), 0 * descent_rate, np.int32(0)))[0]  # type: ignore[arg-type]
