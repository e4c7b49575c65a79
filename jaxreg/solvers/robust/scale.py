"""Huber's delta as a multiple of the median absolute residual, and the slow, sure search for it."""

from typing import NamedTuple

import numpy as np

from jaxreg.core.arrays import Array, Flag, Number, absolute, namespace, select
from jaxreg.core.control import while_loop
from jaxreg.solvers.robust import interior
from jaxreg.solvers.robust.design import Design
from jaxreg.solvers.robust.objective import Objective, Solution, rounding_of
from jaxreg.solvers.robust.order import quantiles

_MOST_TRIES = 150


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


class _Search(NamedTuple):
    found: Solution
    delta: Array  # at which that was found
    excess: Array  # ratio·median|residual| − delta, there
    bracket: Array  # (2,)
    ends: Array  # (2, m) the solutions at its ends
    trial: Array
    tries: Array
    done: Array


def by_interior_point(
    design: Design, objective: Objective, start: Solution, delta: Array, ratio: Number | None, max_iter: int
) -> tuple[Solution, Array]:
    """For where Newton's method stalls, as with few inliers. Delta is found by secants, kept within a bracket."""
    xp, design, eps = namespace(delta, start.theta), design.explicit(), np.finfo(start.theta.dtype).eps

    def solve(last: Solution, delta: Array, wanted: Flag) -> Solution:
        found = interior.minimise(design, objective.with_delta(delta), last.theta, max_iter, wanted)
        return found._replace(n_iter=last.n_iter + found.n_iter)

    if ratio is None:
        return solve(start, delta, ~start.settled), delta

    def step(state: _Search) -> _Search:
        delta, least = state.trial, least_delta(state.found.theta)
        tolerance = eps**0.7 * delta + least / 2
        # An L1 penalty can leave a line of solutions at one delta. The median is then met somewhere along it.
        is_line = state.bracket[1] - state.bracket[0] <= tolerance
        solved = solve(state.found, delta, ~state.done & ~is_line)
        halfway = state.found._replace(theta=state.ends.mean(axis=0))
        found = Solution(*(select(is_line, *pair) for pair in zip(halfway, solved, strict=True)))
        excess = ratio * median_rows(objective.y - design.times(found.theta), design.weights)[0] - delta
        replaced = xp.stack([excess > 0, excess <= 0])
        low, high = bracket = xp.where(replaced, delta, state.bracket)
        ends = xp.where(replaced[:, None], found.theta, state.ends)

        secant = delta - excess * (delta - state.delta) / (excess - state.excess)
        # Until there is a bracket the strides grow, so that a scale of zero is soon reached.
        stride = 2.0 ** (1 + state.tries.astype(delta.dtype))
        trial = xp.where((secant - delta) * excess > 0, secant, xp.where(excess > 0, stride * delta, delta / stride))
        trial = xp.where(state.tries == 0, delta + excess, trial)
        trial = xp.clip(trial, delta / stride, stride * xp.maximum(delta, delta + excess))
        gains = (low < secant) & (secant < high) & (2 * absolute(excess) < absolute(state.excess))
        trial = xp.where((low > 0) & (high < np.inf), xp.where(gains, secant, (low * high) ** 0.5), trial)
        done = (absolute(excess) <= tolerance) | ((excess < 0) & (delta <= 2 * least)) | (excess != excess)
        return _Search(found, delta, excess, bracket, ends, xp.maximum(trial, least), state.tries + 1, done)

    bracket, ends = xp.asarray([0, np.inf], delta.dtype), xp.stack([start.theta] * 2)
    first = _Search(start, delta, 0 * delta, bracket, ends, delta, np.int32(0), start.settled)  # type: ignore[arg-type]
    last = while_loop(lambda state: ~state.done & (state.tries < _MOST_TRIES), step, first)
    return last.found._replace(settled=last.found.settled & last.done), last.delta
