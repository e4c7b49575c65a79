"""A primal-dual interior point method with Mehrotra's predictor and corrector, for any `Objective`.

Each row has a dual u in a box, and its residual is split into two positive parts. The slack of u at each bound,
times the matching part, is driven to zero. An L1 penalty is one more row for each column.
"""

from typing import NamedTuple

import numpy as np

from jaxreg.core.arrays import Array, Count, Flag, absolute, namespace, select
from jaxreg.core.control import fall_back, while_loop
from jaxreg.solvers.robust.design import Design
from jaxreg.solvers.robust.objective import Objective, Solution

MOST_STEPS = 300
_FAR = 30.0  # times the typical size of y
_MOST_RUNS = 8


class _Point(NamedTuple):
    """The residuals of the linear conditions are updated, not recomputed. Rounding then shrinks with the steps."""

    theta: Array
    slacks: Array  # (2, N) u − lower and upper − u
    parts: Array  # (2, N) the negative and the positive part of each residual
    unsplit: Array  # (N,) what the parts leave of it
    imbalance: Array  # (m,) Aᵀu − l2·θ
    infeasible: Array  # the share that is left of these two
    mu: Array  # the mean product of a slack and its part
    peak: Array  # the largest part since `unsplit` was computed
    slow: Count  # steps in a row that gained little
    n_iter: Count
    done: Flag


def minimise(design: Design, objective: Objective, start: Array, max_iter: int, wanted: Flag = True) -> Solution:
    """From any `start`.

    A row that keeps its side of the fit may be moved towards it without changing the solution. So gross outliers are
    brought near, where they cost no digits, and the run is repeated with a larger radius if one changes sides.
    """
    xp, design = namespace(start, objective.y), design.explicit()
    delta = objective.softness * objective.upper

    def run(state: tuple[Solution, Array, Flag]) -> tuple[Solution, Array, Flag]:
        last, radius, _ = state
        residuals = objective.y - design.times(last.theta)
        near = xp.clip(residuals, -radius, radius)
        found = from_residuals(design, objective, last.theta, near, max_iter - last.n_iter)
        left = (near - design.times(found.theta - last.theta)) * xp.sign(near)
        again = ((near != residuals) & (design.weights > 0) & (left < delta + radius / 100)).any()
        found = found._replace(n_iter=last.n_iter + found.n_iter, settled=found.settled & ~again)
        return found, radius * 300, again & (found.n_iter < max_iter) & (radius < first * 300.0**_MOST_RUNS)

    first = xp.asarray(_FAR + 2 * delta, start.dtype)
    nothing = Solution(start, 0 * objective.y, np.int32(0), np.False_, objective.y > np.inf)
    return while_loop(lambda state: state[2], run, (nothing, first, xp.asarray(wanted)))[0]


def from_residuals(
    design: Design, objective: Objective, start: Array, residuals: Array, max_iter: Count, typical: int | None = None
) -> Solution:
    """One run from `start`, whose `residuals` (n,) are given.

    If it is known to be near the solution, the first `typical` rows say how near.
    """
    xp, (_, lower, upper, softness, l1, l2) = namespace(start, residuals), objective
    n, eps, weights = len(residuals), np.finfo(start.dtype).eps, design.weights
    sides = np.array([[1], [-1]], start.dtype)
    # Narrower boxes would overflow their barriers, and no correlation comes near to the edge of a wider one.
    least, most = eps**1.4 / n, xp.maximum(upper, -lower)
    weights = xp.maximum(weights, least) * (weights > 0)
    l1 = None if l1 is None else xp.clip(l1, least * most, 4 * most) * (l1 > 0)

    def joined(of_rows: Array, of_columns: Array) -> Array:
        return of_rows if l1 is None else xp.concatenate([of_rows, of_columns])

    def correlate(values: Array) -> Array:
        return design.correlate(values) if l1 is None else design.correlate(values[:n]) + values[n:]

    # A row without weight gets a box about zero and no residual, and so stays out of the way.
    ones, count = xp.ones_like(start), (weights[:typical] > 0).sum(dtype=start.dtype)
    width = joined(weights * (upper - lower), 2 * ones * (0 if l1 is None else l1))
    has_box = (width > 0).astype(start.dtype)
    dual_curvature = joined(softness / xp.where(weights > 0, weights, 1), 0 * ones)
    total = weights[:typical].sum()
    size = xp.maximum(weights[:typical] @ absolute(residuals[:typical]) / total, eps**0.5)
    residuals, unit = joined(residuals, -start) * has_box, (upper - lower) * total / count
    first_size = size if typical else size + width[n:] @ absolute(residuals[n:]) / (upper - lower)
    size = xp.minimum(size, 1)
    width = xp.where(width > 0, width, unit)
    is_linear = (softness == 0) & ~((l2 > 0) & (design.gram.diagonal() > 0)).any()
    costs = xp.stack([joined(-lower * weights, width[n:] / 2), joined(upper * weights, width[n:] / 2)]) * has_box
    usual = unit * size * (2 * xp.minimum(upper, -lower) / (upper - lower))
    enough = 300 * eps * usual / xp.minimum(100 * size, 1)

    def left_over(theta: Array, slacks: Array, parts: Array) -> tuple[Array, Array]:
        u = xp.where(slacks[0] < slacks[1], slacks[0] - costs[0], costs[1] - slacks[1]) * has_box
        moves = joined(design.times(theta - start), theta - start)
        return (residuals - moves - (parts[1] - parts[0]) - dual_curvature * u) * has_box, correlate(u) - l2 * theta

    def step(point: _Point) -> _Point:
        theta, slacks, parts, *updated, infeasible, mu, peak, slow, n_iter, _ = point
        # They are computed afresh once the early steps, and any parts that were far larger, have left their rounding.
        largest = xp.maximum(parts.max(), size) * xp.maximum(infeasible, 1e-3)
        is_stale = peak > 100 * largest
        fresh = fall_back(is_stale, lambda: left_over(theta, slacks, parts), lambda: tuple(updated))
        unsplit, imbalance = (select(is_stale, *pair) for pair in zip(fresh, updated, strict=True))
        peak = select(is_stale, largest, xp.maximum(peak, largest))
        ratios = parts / slacks
        newton_weights = has_box / (dual_curvature + ratios[0] + ratios[1])
        root = design.inverse_root(newton_weights[:n], l2 if l1 is None else l2 + newton_weights[n:])
        # Below the rounding of the objective nothing is gained, except to tell which rows the fit passes through.
        value = (xp.vdot(costs, parts) + l2 @ theta**2 / 2) / slacks.size
        goal = min(1e-9, 20 * eps) * xp.clip(value, eps**0.5 * usual, usual)

        def direction(changes: Array) -> tuple[Array, Array, Array, Array, Array]:
            """The Newton step that moves each product by `changes` times its slack; and the longest shares of it."""
            weighted_rhs = newton_weights * (unsplit + changes[0] - changes[1])
            d_theta = root @ ((correlate(weighted_rhs) + imbalance) @ root)
            d_slacks = sides * (weighted_rhs - newton_weights * joined(design.times(d_theta), d_theta))
            d_parts = changes - ratios * d_slacks
            dual, primal = -(d_slacks / slacks).min(), -(d_parts / parts).min()
            both = xp.maximum(dual, primal)  # a quadratic term ties the two together
            return d_theta, d_slacks, d_parts, select(is_linear, dual, both), select(is_linear, primal, both)

        _, d_slacks, d_parts, dual, primal = direction(-parts)
        reached = xp.vdot(slacks + d_slacks / xp.maximum(dual, 1), parts + d_parts / xp.maximum(primal, 1))
        mu_ratio = xp.clip(reached / (mu * slacks.size), 0, 1)
        target = xp.maximum(mu_ratio**3 * mu, goal / 100)
        d_theta, d_slacks, d_parts, dual, primal = direction((target - d_slacks * d_parts) / slacks - parts)
        margin = 1 - xp.clip(mu_ratio / 10, 1e-4, 0.02)
        dual, primal = margin / xp.maximum(dual, margin), margin / xp.maximum(primal, margin)

        slacks, parts, d_theta = slacks + dual * d_slacks, parts + primal * d_parts, primal * d_theta
        imbalance = imbalance + dual * correlate(d_slacks[0]) - l2 * d_theta
        infeasible, lowered = infeasible * (1 - xp.minimum(dual, primal)), xp.vdot(slacks, parts) / slacks.size
        slow = (slow + 1) * ((lowered <= enough) & (2 * lowered > mu))
        done = (infeasible < eps**0.5) & ((lowered <= goal) | (slow >= 3))
        moved = theta + d_theta, slacks, parts, (1 - primal) * unsplit, imbalance, infeasible, lowered
        kept = (select(lowered > 0, new, old) for new, old in zip(moved, point[:7], strict=True))  # not NaN
        return _Point(*kept, peak, slow, n_iter + 1, done | ~(lowered > 0))  # type: ignore[call-arg]

    mu = xp.asarray(first_size * unit / 2, start.dtype)
    slacks = _centred_slacks(residuals * width / (2 * mu)) * width
    nothing, parts = (0 * residuals, 0 * start), mu / slacks
    first = _Point(start, slacks, parts, *nothing, 1 + 0 * mu, mu, np.inf * mu, np.int32(0), np.int32(0), np.False_)
    last = while_loop(lambda point: ~point.done & (point.n_iter < xp.minimum(max_iter, MOST_STEPS)), step, first)

    # At the solution either the parts of a residual vanish, or one slack does.
    inside, apart = last.slacks.min(axis=0) / width * has_box, last.parts.sum(axis=0)
    theta = last.theta if l1 is None else xp.where(apart[n:] < size * inside[n:] / 10, 0, last.theta)
    below, above = last.slacks[:, :n] / xp.where(weights > 0, weights, 1)
    duals = xp.where(below < above, lower + below, upper - above)
    on_fit = apart[:n] < size * inside[:n] * xp.minimum(len(start) / count, 1)
    return Solution(theta, duals, last.n_iter, (last.mu <= enough) & (last.infeasible < eps**0.5), on_fit)


def _centred_slacks(t: Array) -> Array:
    """(2, N) as shares of each box: where the barrier balances a residual of t, in units of 2·mu / width."""
    xp = namespace(t)
    least = 1 / (1 + absolute(t) + xp.sqrt(1 + t * t))
    return xp.stack([xp.where(t > 0, 1 - least, least), xp.where(t > 0, least, 1 - least)])
