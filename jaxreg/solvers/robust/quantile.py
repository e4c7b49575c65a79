"""Quantile regression on many rows, most of which matter only by the side of the fit that they are on.

A few Newton steps on a smoothed loss come near the solution. The rows nearest to that fit are kept, and the others
are averaged into one row above it and one below. That can only lower the objective, and leaves it as it was
while they keep their sides: so if they do at the small problem's solution, it is the solution of the whole.
The idea is Portnoy and Koenker's.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.labels import is_sparse
from jaxreg.core.arrays import Array, Flag, absolute, namespace, select
from jaxreg.core.control import fall_back, while_loop
from jaxreg.core.linalg import cholesky
from jaxreg.solvers.robust import interior
from jaxreg.solvers.robust.design import Design, inverse_of
from jaxreg.solvers.robust.objective import Objective, Solution, rounding_of
from jaxreg.solvers.robust.order import smallest
from jaxreg.solvers.robust.steps import lasso_step, step_length

_MOST_NEWTON_STEPS, _MOST_ROUNDS, _PROBES = 12, 4, 4
_SPARSE_COST = 1000  # of a stored entry in each step, in products by BLAS
_MOST_DENSE = 2**24  # numbers taken from a sparse design at a time


def minimise(design: Design, objective: Objective, start: Array, max_iter: int) -> Solution:
    n, m, xp = len(objective.y), len(start), namespace(start)
    band = min(int(m**0.5 * n ** (2 / 3) / 2), n)
    kept = int(4 * (m * band) ** 0.5)
    most = _most_rows_to_keep(design, n, m)
    if kept > most or n * m < 20_000 or (is_sparse(design.columns) and band * m > _MOST_DENSE):
        return interior.minimise(design, objective, start, max_iter)
    near = _smoothed(design, objective, start, band)
    found = _on_nearest_rows(design, objective, near, kept, max_iter)
    while xp is np and not found.settled and (kept := 4 * kept) <= most:  # each size would be one more program
        found = _on_nearest_rows(design, objective, near, kept, max_iter)

    def on_all_rows() -> Solution:
        again = interior.minimise(design, objective, start, max_iter, ~found.settled)
        return jax.tree.map(functools.partial(select, found.settled), found, again)

    return fall_back(~found.settled, on_all_rows, lambda: found)


def _most_rows_to_keep(design: Design, n: int, m: int) -> int:
    """Beyond this, to solve on all the rows is as quick. Those that are kept are dense, even if the design is not."""
    if not is_sparse(design.columns):
        return n // 2
    return min(n // 2, _SPARSE_COST * design.columns.nnz // m**2, _MOST_DENSE // m)


class _Near(NamedTuple):
    theta: Array
    residuals: Array
    root: Array  # the inverse root of the smoothed loss's Hessian
    steps: Array
    done: Flag


def _smoothed(design: Design, objective: Objective, start: Array, band: int) -> _Near:
    """Minimise, roughly, the loss whose slope changes evenly across the `band` rows nearest to the fit."""
    xp, weights, (y, lower, upper, _, l1, l2) = namespace(start), design.weights, objective
    # Near q = 0 or 1 the band must not reach far into the side that has the rows.
    most = xp.minimum(upper, -lower) + 2 * len(start) / len(y)

    def step(state: _Near) -> _Near:
        theta, residuals, _, steps, _ = state
        distances = _without_weightless(absolute(residuals), weights)
        rows = smallest(distances, band)
        distances, inside = distances[rows], weights[rows]
        bandwidth = xp.where(inside > 0, distances, 0).max() * xp.minimum(most / inside.sum(), 1) + 8 * rounding_of(
            theta
        )
        columns, inside = design.take(rows), inside * (distances <= bandwidth) / (2 * bandwidth)

        def slopes(residuals: Array) -> Array:
            return weights * xp.clip(residuals / (2 * bandwidth) + (upper + lower) / 2, lower, upper)

        # A share of the whole Gram matrix speaks for the columns that the band has missed.
        gram_weight = inside.sum() * len(start) / ((inside > 0).sum(dtype=theta.dtype) + 1)
        hessian = design.definite((columns * inside) @ columns.T + gram_weight * design.gram, l2)
        root, negative_gradient = inverse_of(cholesky(hessian)), design.correlate(slopes(residuals)) - l2 * theta
        change = (
            root @ (negative_gradient @ root) if l1 is None else lasso_step(hessian, negative_gradient, l1, theta)[0]
        )
        moves = design.times(change)
        l1_change = 0 if l1 is None else l1 @ (absolute(theta + change) - absolute(theta))

        def derivative_at(length: Array) -> Array:
            return l1_change + (l2 * change) @ (theta + length * change) - slopes(residuals - length * moves) @ moves

        length = step_length(derivative_at, negative_gradient @ change - l1_change)
        size = (change @ design.gram @ change) ** 0.5
        done = ~(size > bandwidth * (len(start) / band) ** 0.5)  # the smoothing moves the solution by about as much
        return _Near(theta + length * change, residuals - length * moves, root, steps + 1, done)

    first = _Near(start, y - design.times(start), design.gram, np.int32(0), np.False_)  # type: ignore[arg-type]
    return while_loop(lambda state: ~state.done & (state.steps < _MOST_NEWTON_STEPS), step, first)


def _on_nearest_rows(design: Design, objective: Objective, near: _Near, count: int, max_iter: int) -> Solution:
    """It has `settled` only if it solves the whole problem. Rows that change sides are kept in the next round."""
    xp, weights, (start, residuals, root, *_) = namespace(near.theta), design.weights, near
    # The fit is least certain at rows of high leverage, such as those of a rare indicator.
    probes = np.random.default_rng(0).standard_normal((_PROBES, len(start))).astype(start.dtype)
    leverage: Any = sum(each**2 for each in design.times(probes @ root.T))
    distances = absolute(residuals) / xp.maximum(leverage / (2 * weights @ leverage), 1)
    is_above = residuals > 0
    sides = is_above * weights, ~is_above * weights
    sums = _sums_by_side(design, objective, is_above)
    totals = xp.stack([xp.stack([side.sum(), side @ residuals]) for side in sides], axis=1)

    def round_(state: tuple[Solution, Array, Array, Flag]) -> tuple[Solution, Array, Array, Flag]:
        last, distances, rounds, _ = state
        rows = smallest(distances, count)
        columns, taken = design.take(rows), xp.stack([side[rows] for side in sides], axis=1)
        mass, moment = totals[0] - taken.sum(axis=0), totals[1] - residuals[rows] @ taken
        mass = mass * (mass > 100 * np.finfo(start.dtype).eps * totals[0])  # a side may have no rows left
        divisor = xp.where(mass > 0, mass, np.inf)
        small = Design(
            xp.concatenate([columns, (sums - columns @ taken) / divisor], axis=1),
            xp.concatenate([weights[rows], mass]),
            design.gram,
            design.null,
        )
        nearest = xp.concatenate([residuals[rows], xp.clip(moment / divisor, -1e3, 1e3)])
        found = interior.from_residuals(small, objective, start, nearest, max_iter, count)
        left = residuals - design.times(found.theta - start)
        crossed = _with(xp.where(is_above, left < 0, left > 0) & (weights > 0), rows, False)
        duals = _with(objective.slopes(residuals), rows, found.duals[:count])
        on_fit = _with(xp.zeros_like(is_above), rows, found.on_fit[:count])
        settled = found.settled & ~crossed.any() & ~found.on_fit[count:].any()
        again = found.settled & crossed.any() & (4 * crossed.sum() < count) & (rounds + 1 < _MOST_ROUNDS)
        solution = Solution(found.theta, duals, last.n_iter + found.n_iter, settled, on_fit)
        return solution, xp.where(crossed, -1, distances), rounds + 1, again

    nothing = Solution(start, 0 * residuals, near.steps, np.False_, xp.zeros_like(is_above))
    first = nothing, _without_weightless(distances, weights), np.int32(0), xp.isfinite(start).all()
    return while_loop(lambda state: state[3], round_, first)[0]  # type: ignore[arg-type]


def _sums_by_side(design: Design, objective: Objective, is_above: Array) -> Array:
    """(m, 2) the weighted sums of the rows above the fit, and of the others.

    Long sums of one sign lose digits in float32. So one side is found from the balance of the two, which matters most.
    """
    xp, lower, upper = namespace(is_above), objective.lower, objective.upper
    balance = design.correlate(design.weights * (lower + is_above))
    larger = design.correlate(design.weights * (is_above == (upper < 0.5)))
    above, below = (balance - lower * larger) / upper, (balance - upper * larger) / lower
    return xp.where(upper < 0.5, xp.stack([larger, below], axis=1), xp.stack([above, larger], axis=1))


def _without_weightless(distances: Array, weights: Array) -> Array:
    xp = namespace(distances, weights)
    return distances if xp is np and weights.all() else xp.where(weights > 0, distances, np.inf)


def _with(array: Array, index: Array, values: Any) -> Array:
    """A NumPy `array` is changed in place."""
    if namespace(array) is jnp:
        return jnp.asarray(array).at[index].set(values, unique_indices=True)
    array[index] = values  # type: ignore[index]
    return array
