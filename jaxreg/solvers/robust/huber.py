"""Huber regression by Newton's method, together with its scale if that is to be estimated.

While each row stays an inlier or an outlier, the solution is linear in delta, the loss's threshold. So a step can
also solve delta = ratio·median|residual|, and once the rows have settled it is exact.
"""

import functools
from typing import NamedTuple

import jax
import numpy as np

from jaxreg.core.arrays import Array, Flag, Number, absolute, namespace, select
from jaxreg.core.control import fall_back, while_loop
from jaxreg.solvers.robust.design import Design
from jaxreg.solvers.robust.objective import Objective, Solution, rounding_of
from jaxreg.solvers.robust.scale import by_interior_point, least_delta, median_rows
from jaxreg.solvers.robust.steps import lasso_step, solve_among, step_length

_MOST_NEWTON_STEPS = 60
_MOST_SENSITIVITY, _MANY_ROWS = 5.0, 30


def minimise(
    design: Design, objective: Objective, start: Array, ratio: Number | None, max_iter: int
) -> tuple[Solution, Array]:
    """The solution and its delta: that of `objective`, or with a `ratio`, that times the median absolute residual."""
    xp, residuals = namespace(start), objective.y - design.times(start)
    delta = xp.asarray(objective.upper, start.dtype)
    if ratio is not None:
        delta = xp.maximum(ratio * median_rows(residuals, design.weights)[0], least_delta(start))
    quick = _by_newton(design, objective, start, residuals, delta, ratio, min(max_iter, _MOST_NEWTON_STEPS))

    def carefully() -> tuple[Solution, Array]:
        found = quick[0]._replace(theta=start), delta
        careful = by_interior_point(design, objective, *found, ratio, max_iter)
        return jax.tree.map(functools.partial(select, quick[0].settled), quick, careful)

    return fall_back(~quick[0].settled & (quick[0].n_iter < max_iter), carefully, lambda: quick)


class _Model(NamedTuple):
    """The quadratic model of the loss, which is kept for as long as its steps shrink quickly."""

    matrix: Array  # the Hessian with an L1 penalty, and otherwise its inverse root
    sensitivity: Array  # (m,) the derivative of the solution in delta
    fit_sensitivity: Array  # (n,)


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
        is_rough = (state.n_iter == 0) & (len(y) > _MANY_ROWS * len(start)) & (state.delta > 1e3 * eps)
        gram = fall_back(is_rough, lambda: curvature.sum() * design.gram, lambda: design.weighted_gram(curvature))
        matrix = design.inverse_root(curvature, l2, gram) if l1 is None else design.definite(gram, l2)
        if ratio is None:
            return state.model._replace(matrix=matrix)
        of_outliers = design.correlate(weights * outside * xp.sign(state.residuals))
        sensitivity = (
            matrix @ (of_outliers @ matrix)
            if l1 is None
            else solve_among(matrix, (state.theta != 0) | (l1 == 0), of_outliers)
        )
        # Along a direction that no inlier holds, the sensitivity means nothing.
        sensitivity = sensitivity * (sensitivity @ design.gram @ sensitivity < _MOST_SENSITIVITY**2)
        return _Model(matrix, sensitivity, design.times(sensitivity))

    def step(state: _State) -> _State:
        theta, residuals, delta, _, damping, last_size, is_stale, n_iter, _ = state
        model = fall_back(is_stale, lambda: model_at(state), lambda: state.model)
        model = jax.tree.map(functools.partial(select, is_stale), model, state.model) if xp is not np else model
        negative_gradient = design.correlate(weights * xp.clip(residuals, -delta, delta)) - l2 * theta
        solved: Flag
        if l1 is None:
            change, solved, l1_change = model.matrix @ (negative_gradient @ model.matrix), True, 0
        else:
            change, solved = lasso_step(model.matrix, negative_gradient, l1, theta)
            keeps_sign, gain = theta * (theta + change) > 0, absolute(theta + change) - absolute(theta)
            l1_change = l1 @ xp.where(keeps_sign, xp.sign(theta) * change, gain)  # without cancellation
        moves = design.times(change)
        weighted = weights * moves
        size = (weighted @ moves) ** 0.5

        def derivative_at(length: Array) -> Array:
            slopes = xp.clip(residuals - length * moves, -delta, delta)
            return l1_change + (l2 * change) @ (theta + length * change) - slopes @ weighted

        length = step_length(
            derivative_at, xp.where(size > rounding_of(theta), negative_gradient @ change - l1_change, 1)
        )
        theta, residuals = theta + length * change, residuals - length * moves
        if ratio is not None:
            median, derivative = median_rows(residuals, weights)
            # Far from the solution the derivative at one row says little, so the step stays near the plain iteration's.
            rate = xp.clip(-ratio * (derivative @ model.fit_sensitivity), -2, 0.8)
            lowest = xp.maximum(xp.minimum(ratio * median, delta) / 4, least_delta(theta))
            shift = xp.maximum(delta + (ratio * median - delta) / (1 - rate), lowest) - delta
            follows = 0 if l1 is not None else shift
            theta, residuals = theta + follows * model.sensitivity, residuals - follows * model.fit_sensitivity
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
