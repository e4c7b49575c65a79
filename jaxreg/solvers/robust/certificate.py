"""The duality gap of a Huber or quantile fit, computed afresh from the rows."""

from typing import NamedTuple

import numpy as np

from jaxreg.core.arrays import Array, Number, absolute, namespace, select
from jaxreg.core.control import fall_back, while_loop
from jaxreg.core.linalg import MAX_ERROR
from jaxreg.solvers.robust.design import Design
from jaxreg.solvers.robust.objective import Objective, rounding_of
from jaxreg.solvers.robust.steps import solve_among

_MOST_REPAIRS = 3


class Certificate(NamedTuple):
    gap: Array
    floor: Array  # how much of a gap rounding alone may leave
    duals: Array  # (n,) feasible

    def passes(self, tol: Number) -> Array:
        return self.gap <= tol + self.floor


def certify(design: Design, root: Array, objective: Objective, theta: Array, duals: Array, tol: Number) -> Certificate:
    """The least `duality_gap` from the solver's `duals`, and from repairs to them for as long as it does not pass."""
    xp = namespace(theta, duals)

    def attempt(state: tuple[Certificate, Array, Array]) -> tuple[Certificate, Array, Array]:
        best, duals, tries = state
        duals = fall_back(tries > 0, lambda: _repaired(design, objective, theta, duals), lambda: duals)
        found = duality_gap(design, root, objective, theta, duals)
        best = Certificate(*(select(found.gap < best.gap, *pair) for pair in zip(found, best, strict=True)))
        return best, duals, tries + 1

    zero = xp.zeros((), theta.dtype)
    first = Certificate(zero + np.inf, zero, duals), duals, np.int32(0)
    return while_loop(lambda state: ~state[0].passes(tol) & (state[2] <= _MOST_REPAIRS), attempt, first)[0]  # type: ignore[arg-type]


def _repaired(design: Design, objective: Objective, theta: Array, duals: Array) -> Array:
    """The duals, moved to meet the conditions of the support. Those with the most room in their bounds move most.

    Where many fits are equally good, the solver's long steps among them leave their rounding in the duals.
    """
    xp, weights, (_, lower, upper, _, l1, l2) = namespace(theta, duals), design.weights, objective
    duals = xp.clip(duals, lower, upper)
    room = xp.minimum(duals - lower, upper - duals) / xp.minimum(upper, -lower) + np.finfo(theta.dtype).eps ** 0.5
    imbalance, moves = design.correlate(weights * duals) - l2 * theta, design.gram.diagonal() > 0
    if l1 is not None:
        moves &= (theta != 0) | (absolute(imbalance) >= l1)
        imbalance = imbalance - l1 * xp.sign(xp.where(theta != 0, theta, imbalance))
    matrix = design.definite(design.weighted_gram(weights * room), 0 * l2)
    return duals - room * design.times(solve_among(matrix, moves, imbalance))


def duality_gap(design: Design, root: Array, objective: Objective, theta: Array, duals: Array) -> Certificate:
    """A bound on how far the objective at θ is above its least, as a share of the null model's loss.

    Any `duals` (n,) serve. They are made feasible: orthogonal to the free columns, whose `inverse_root` is `root`,
    and then shrunk into their bounds and those of the L1 norm.
    """
    xp, weights, (y, lower, upper, softness, l1, l2) = namespace(theta, duals), design.weights, objective
    correlation = design.correlate(weights * duals)
    eps, size = np.finfo(theta.dtype).eps, (weights @ duals**2) ** 0.5
    rounding = (8 + len(y) ** 0.5 / 4) * eps * size + 4 * softness * rounding_of(theta)
    # What rounding alone explains is left: on correlated columns, to take it out would move the duals far.
    is_unbalanced = absolute(correlation * objective.free).max() > rounding
    step = root @ (correlation @ root) * is_unbalanced
    duals = fall_back(is_unbalanced, lambda: duals - design.times(step), lambda: duals) * (weights > 0)
    correlation = correlation - design.gram @ step
    l1 = 0 * l2 if l1 is None else l1
    is_lasso = (l1 > 0) & (l2 == 0)
    beyond = ((absolute(correlation) - rounding) * is_lasso / xp.where(is_lasso, l1, 1)).max()
    shrink = 1 / xp.maximum(xp.maximum(duals.max() / upper, duals.min() / lower), xp.maximum(beyond, 1))
    duals, correlation = shrink * duals, shrink * correlation

    # Each row and each column adds a term that is not negative, so nothing large has to cancel.
    def above(residuals: Array, duals: Number) -> Array:
        slopes = objective.slopes(residuals)
        return weights @ ((slopes - duals) * (residuals - softness / 2 * (slopes + duals)))

    excess = xp.maximum(absolute(correlation) - l1 - rounding, 0) * (l2 > 0)
    columns = l1 * absolute(theta) + l2 * theta**2 / 2 + excess**2 / xp.where(l2 > 0, 2 * l2, 1) - correlation * theta
    gap = above(y - design.times(theta), duals) + xp.maximum(columns, 0).sum()
    # y is centred on its median, so no constant does better than this, even at a q far from one half.
    nearer = xp.minimum(upper, -lower)
    slopes = xp.clip(y, -nearer, nearer) if softness else nearer * xp.sign(y)
    null = weights @ (slopes * (y - softness / 2 * slopes))
    null = xp.where(null > 0, null, nearer)
    on_fit = (upper - lower) * xp.minimum(len(theta) / (weights > 0).sum(dtype=theta.dtype), 1)
    floor = xp.minimum(100 * eps + 30 * rounding_of(theta) * (size + on_fit) / null, MAX_ERROR)
    return Certificate(xp.maximum(gap, 0) / null, floor, duals)
