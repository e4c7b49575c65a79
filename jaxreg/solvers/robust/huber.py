"""Huber regression by Newton's method, together with its scale if that is to be estimated.

While each row stays an inlier or an outlier, the solution is linear in delta, the bend of the loss. So a step can
also solve delta = ratio·median|residual|, and once the rows have settled it is exact.
"""

import functools
from typing import NamedTuple

import jax
import numpy as np

from jaxreg.core.arrays import Array, Flag, Number, absolute, namespace, select
from jaxreg.core.control import fall_back, while_loop
from jaxreg.solvers.robust import interior
from jaxreg.solvers.robust.design import Design
from jaxreg.solvers.robust.objective import Objective, Solution, rounding_of
from jaxreg.solvers.robust.order import quantiles
from jaxreg.solvers.robust.steps import lasso_step, solve_among, step_length

_MOST_NEWTON_STEPS, _MOST_SCALES = 60, 60
_MOST_DRIFT, _MANY_ROWS = 5.0, 30


def least_delta(theta: Array) -> Array:
    """Below this the scale is lost in rounding, and counts as zero."""
    return 16 * rounding_of(theta)


def median_rows(residuals: Array, weights: Array) -> tuple[Array, Array]:
    """The median of |residuals|, and (n,) its derivative in them."""
    sizes, xp = absolute(residuals), namespace(residuals, weights)
    low, high = quantiles(sizes, weights, 0.5)
    if xp is np:
        derivative = np.zeros(len(sizes))
        for rows in (np.flatnonzero(sizes == value) for value in (low, high)):
            derivative[rows] += np.sign(residuals[rows]) * weights[rows] / (2 * weights[rows].sum())
        return (low + high) / 2, derivative
    at_low, at_high = weights * (sizes == low), weights * (sizes == high)
    return (low + high) / 2, xp.sign(residuals) * (at_low / at_low.sum() + at_high / at_high.sum()) / 2


def minimise(
    design: Design, objective: Objective, start: Array, ratio: Number | None, max_iter: int
) -> tuple[Solution, Array]:
    """The solution and its delta: that of `objective`, or with a `ratio`, that times the median absolute residual."""
    xp, residuals = namespace(start), objective.y - design.times(start)
    delta = xp.asarray(objective.upper, start.dtype)
    if ratio is not None:
        delta = xp.maximum(ratio * median_rows(residuals, design.weights)[0], least_delta(start))
    quick = _by_newton(design, objective, start, residuals, delta, ratio, min(max_iter, _MOST_NEWTON_STEPS))

    def by_interior_point() -> tuple[Solution, Array]:
        found = quick[0]._replace(theta=start), delta
        careful = _by_interior_point(design, objective, *found, ratio, max_iter)
        return jax.tree.map(functools.partial(select, quick[0].settled), quick, careful)

    return fall_back(~quick[0].settled & (quick[0].n_iter < max_iter), by_interior_point, lambda: quick)


class _Model(NamedTuple):
    """The quadratic model of the loss, which is kept for as long as its steps shrink quickly."""

    matrix: Array  # the Hessian with an L1 penalty, and otherwise its inverse root
    drift: Array  # (m,) the derivative of the solution in delta
    drift_of_fit: Array  # (n,)


class _State(NamedTuple):
    theta: Array
    residuals: Array
    delta: Array
    model: _Model
    damping: Array  # an outlier's curvature, as a share of that of the parabola that bounds its loss
    size: Array  # of the last step
    is_stale: Flag
    n_iter: Array
    settled: Flag


def _by_newton(
    design: Design, objective: Objective, start: Array, residuals: Array, delta: Array, ratio: Number | None, most: int
) -> tuple[Solution, Array]:
    xp, weights, (y, *_, l1, l2) = namespace(start), design.weights, objective
    eps = np.finfo(start.dtype).eps

    def model_at(state: _State) -> _Model:
        sizes = xp.maximum(absolute(state.residuals), state.delta)
        outside = sizes > state.delta
        curvature = weights * xp.where(outside, state.damping * state.delta / sizes, 1)
        # With many rows for each column, the outliers are spread much like the rest, and the first steps need no more.
        is_rough = (state.n_iter == 0) & (len(y) > _MANY_ROWS * len(start))
        gram = fall_back(is_rough, lambda: curvature.sum() * design.gram, lambda: design.weighted_gram(curvature))
        matrix = design.inverse_root(curvature, l2, gram) if l1 is None else design.definite(gram, l2)
        if ratio is None:
            return state.model._replace(matrix=matrix)
        pull = design.correlate(weights * outside * xp.sign(state.residuals))
        drift = matrix @ (pull @ matrix) if l1 is None else solve_among(matrix, (state.theta != 0) | (l1 == 0), pull)
        # Along a direction that no inlier holds, the drift means nothing.
        drift = drift * (drift @ design.gram @ drift < _MOST_DRIFT**2)
        return _Model(matrix, drift, design.times(drift))

    def step(state: _State) -> _State:
        theta, residuals, delta, _, damping, last_size, is_stale, n_iter, _ = state
        model = fall_back(is_stale, lambda: model_at(state), lambda: state.model)
        model = jax.tree.map(functools.partial(select, is_stale), model, state.model) if xp is not np else model
        downhill = design.correlate(weights * xp.clip(residuals, -delta, delta)) - l2 * theta
        solved: Flag
        if l1 is None:
            change, solved, bend = model.matrix @ (downhill @ model.matrix), True, 0
        else:
            change, solved = lasso_step(model.matrix, downhill, l1, theta)
            keeps_sign, gain = theta * (theta + change) > 0, absolute(theta + change) - absolute(theta)
            bend = l1 @ xp.where(keeps_sign, xp.sign(theta) * change, gain)  # of the L1 term, without cancellation
        moves = design.times(change)
        weighted = weights * moves
        size = (weighted @ moves) ** 0.5

        def slope(length: Array) -> Array:
            slopes = xp.clip(residuals - length * moves, -delta, delta)
            return bend + (l2 * change) @ (theta + length * change) - slopes @ weighted

        length = step_length(slope, xp.where(size > rounding_of(theta), downhill @ change - bend, 1))
        theta, residuals = theta + length * change, residuals - length * moves
        if ratio is not None:
            median, derivative = median_rows(residuals, weights)
            # Far from the solution the slope at one row says little, so the step stays near the plain iteration's.
            rate = xp.clip(-ratio * (derivative @ model.drift_of_fit), -2, 0.8)
            lowest = xp.maximum(xp.minimum(ratio * median, delta) / 4, least_delta(theta))
            shift = xp.maximum(delta + (ratio * median - delta) / (1 - rate), lowest) - delta
            follows = 0 if l1 is not None else shift
            theta, residuals = theta + follows * model.drift, residuals - follows * model.drift_of_fit
            delta, size = delta + shift, size + absolute(shift)
        # Updates keep the rounding of the largest step, so after a large one the residuals are computed afresh.
        residuals = fall_back(size > 1, lambda: y - design.times(theta), lambda: residuals)
        is_slow = size > last_size / 20
        # Once steps are small and shrink quickly, the next can be told from this one, and spared.
        left = size * xp.where((n_iter > 1) & ~is_slow & (size < 1e-4 * delta), 20 * size / last_size, 1)
        settled = (left <= eps**0.8 * xp.minimum(delta, 1) + 2 * rounding_of(theta)) & solved
        damping = xp.where(length < 1, xp.minimum(30 * damping, 1), xp.maximum(damping / 30, eps**0.5))
        is_stale = is_slow | ((n_iter == 0) & (eps < 1e-10))  # float64 needs too many digits for a rough model
        return _State(theta, residuals, delta, model, damping, size, is_stale, n_iter + 1, settled)

    one = xp.ones((), start.dtype)
    empty = _Model(design.gram, 0 * start, 0 * residuals)
    first = _State(start, residuals, delta, empty, one / 30, np.inf * one, np.True_, np.int32(0), np.False_)  # type: ignore[arg-type]
    last = while_loop(lambda state: ~state.settled & (state.n_iter < most) & (state.size >= 0), step, first)
    duals = xp.clip(last.residuals, -last.delta, last.delta)
    return Solution(last.theta, duals, last.n_iter, last.settled, duals > np.inf), last.delta


class _Search(NamedTuple):
    found: Solution
    delta: Array  # at which that was found
    excess: Array  # ratio·median|residual| − delta, there
    bracket: Array  # (2,)
    trial: Array
    tries: Array
    done: Array


def _by_interior_point(
    design: Design, objective: Objective, start: Solution, delta: Array, ratio: Number | None, max_iter: int
) -> tuple[Solution, Array]:
    """For where Newton's method stalls, as with few inliers. Delta is found by secants, kept within a bracket."""
    xp, design, eps = namespace(delta, start.theta), design.explicit(), np.finfo(start.theta.dtype).eps

    def solve(last: Solution, delta: Array, wanted: Flag) -> Solution:
        found = interior.minimise(design, objective.bent_at(delta), last.theta, max_iter, wanted)
        return found._replace(n_iter=last.n_iter + found.n_iter)

    if ratio is None:
        return solve(start, delta, ~start.settled), delta

    def step(state: _Search) -> _Search:
        found, delta = solve(state.found, state.trial, ~state.done), state.trial
        excess = ratio * median_rows(objective.y - design.times(found.theta), design.weights)[0] - delta
        low, high = xp.where(excess > 0, delta, state.bracket[0]), xp.where(excess > 0, state.bracket[1], delta)
        secant = delta - excess * (delta - state.delta) / (excess - state.excess)
        least, stride = least_delta(found.theta), 2.0 ** (1 + state.tries.astype(delta.dtype))
        # Until there is a bracket the strides grow, so that a scale of zero is soon reached.
        outwards = xp.where(excess > 0, stride * delta, delta / stride)
        trial = xp.where((secant - delta) * excess > 0, secant, outwards)
        trial = xp.where(state.tries == 0, delta + excess, trial)
        trial = xp.clip(trial, delta / stride, stride * xp.maximum(delta, delta + excess))
        is_closed = (low > 0) & (high < np.inf)
        bisects = is_closed & (~((low < secant) & (secant < high)) | (state.tries % 4 == 3))
        trial = xp.maximum(xp.where(bisects, (low * high) ** 0.5, xp.where(is_closed, secant, trial)), least)
        close = xp.minimum(absolute(excess), high - low) <= eps**0.7 * delta + least / 2
        done = close | ((excess < 0) & (delta <= 2 * least))
        found = found._replace(settled=found.settled & done)
        return _Search(found, delta, excess, xp.stack([low, high]), trial, state.tries + 1, done | (excess != excess))

    bracket = xp.asarray([0, np.inf], delta.dtype)
    first = _Search(start, delta, 0 * delta, bracket, delta, np.int32(0), start.settled)  # type: ignore[arg-type]
    last = while_loop(lambda state: ~state.done & (state.tries < _MOST_SCALES), step, first)
    return last.found, last.delta
