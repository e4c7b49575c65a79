"""Active-set Newton steps by QR, for L1 fits on which descent stalls or the Gram matrix is too inexact.

Each step factorises the columns of the support, and walks towards their minimum until a coefficient
reaches zero or a bound. At a minimum, the worst violator joins. Nothing is squared, so this is as accurate as
least squares by QR, and conditioning does not slow it. But each step costs a factorisation.
"""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.core.arrays import Array, Flag, Number, absolute, in_jax, namespace
from jaxreg.core.control import fall_back, scan, while_loop
from jaxreg.core.linalg import solve_triangle
from jaxreg.core.loops import reductions
from jaxreg.core.rank import arithmetic_noise, rank_noise
from jaxreg.data.factor import triangularise
from jaxreg.penalties.regulariser import L1Regulariser
from jaxreg.solvers.columns import Columns, positions, scattered
from jaxreg.solvers.proximal.certificate import negligible_gap
from jaxreg.status import Status

_SMALL_SUPPORT, _LARGE_SUPPORT = 512, 2048  # columns factorised at once, if there are fewer rows


class DenseDesign(NamedTuple):
    matrix: Array  # (m, p)

    def take(self, columns: Array) -> Array:
        return self.matrix[:, columns]

    def times(self, z: Array) -> Array:
        return self.matrix @ z

    def correlate(self, residual: Array) -> Array:
        return residual @ self.matrix


class HostDesign(NamedTuple):
    """The same for wide host columns, of which only the support is ever dense."""

    columns: Columns

    def take(self, columns: Array) -> Array:
        return self.columns.take(columns) * self.columns.row_weights[:, None] ** 0.5

    def times(self, z: Array) -> Array:
        return self.columns.combine(z[None, z != 0], np.flatnonzero(z))[0] * self.columns.row_weights**0.5

    def correlate(self, residual: Array) -> Array:
        return self.columns.correlate(residual[None] * self.columns.row_weights**0.5)[0]


class LeastSquares(NamedTuple):
    """For each target, (‖y − design·z‖² + rss) / 2 + regulariser(z), whose penalty is the L1 norm."""

    design: DenseDesign | HostDesign
    y: Array  # (k, m); (m,) for one target
    rss: Array  # (k,)
    variance: Array  # (k,) of y
    regulariser: L1Regulariser
    varies: Array  # (p,)
    noise: Array  # (p,) see `Sample.noise`
    tol: Number


class Points(NamedTuple):
    """Solutions with their verdicts, along any leading axes."""

    z: Array  # (…, p)
    gap: Array
    status: Array
    n_iter: Array
    differentiable: Array  # whether the Gram matrix, which derivatives go through, can resolve the support


class _State(NamedTuple):
    z: Array
    sign: Array  # (p,) nonzero on the support; a column that has just joined is still on its breakpoint
    refused: Array  # (p,) joined, and had to leave at once
    redundant: Array  # (p,) of those, the ones that are sums of the support and no cheaper than it
    settled: Flag  # whether the last step ended at the minimum of its support, and nothing joined
    done: Flag
    result: Points


def complete(problem: LeastSquares, points: Points, lams: Array, budget: Array, is_lasso: bool) -> Points:
    """Solve each of the points (k, L) that has not converged, in up to `budget` (k, L) steps. `lams` descend."""
    m, p = problem.y.shape[1], points.z.shape[-1]
    most = min(p, max(4 * m, _LARGE_SUPPORT))
    if not in_jax(problem, points, lams):
        return _complete((most,), problem, points, lams, budget)
    # A traced step costs the same however few columns are in use, and a lasso never needs more than it has rows.
    capacities = {min(p, m + 1)} if is_lasso else {min(p, max(m + 1, _SMALL_SUPPORT)), most}
    return _complete_in_jax(tuple(sorted(capacities)), problem, points, lams, budget)


@functools.partial(jax.jit, static_argnums=0)
def _complete_in_jax(capacities: tuple[int, ...], *arguments: Any) -> Points:
    # One problem at a time: see `fall_back` on batched factorisations.
    return jax.custom_batching.sequential_vmap(functools.partial(_complete, capacities))(*arguments)


def _complete(capacities: tuple[int, ...], problem: LeastSquares, points: Points, lams: Array, budget: Array) -> Points:
    xp, (k, length) = namespace(points.z), budget.shape

    def visit(previous: tuple[Array, Array], at: tuple[Points, Array, Array]) -> tuple[tuple[Array, Array], Points]:
        (last_z, last_needed), (point, allowed, index) = previous, at
        needed = (point.status == Status.NOT_CONVERGED.value) & (allowed > 0)

        def solved() -> Points:
            target, step = xp.divmod(index, length)
            y, rss, variance = problem.y[target], problem.rss[target], problem.variance[target]
            regulariser = problem.regulariser.scaled(lams[step], lams[step])
            # Where descent got nowhere near, the solution before is a better start than its own.
            astray = ~(point.gap <= negligible_gap(point.z.dtype) + problem.tol)
            start = xp.where(astray & last_needed & (step > 0), last_z, xp.where(xp.isfinite(point.z), point.z, 0))
            here = problem._replace(y=y, rss=rss, variance=variance, regulariser=regulariser)
            return _solve(capacities, here, point._replace(z=start), allowed)

        found = fall_back(needed, solved, lambda: point)
        return (found.z, needed), found

    flat = jax.tree.map(lambda leaf: leaf.reshape(k * length, *leaf.shape[2:]), (points, budget))
    found = scan(visit, (flat[0].z[0], np.False_), (*flat, xp.arange(k * length)))
    return jax.tree.map(lambda new, old: new.reshape(old.shape), found, points)


def _solve(capacities: tuple[int, ...], problem: LeastSquares, start: Points, budget: Array) -> Points:
    xp, p = namespace(start.z), len(start.z)
    limit, nobody = start.n_iter + xp.minimum(budget, 8 * p + 50), xp.zeros(p, bool)
    first = _State(
        start.z, xp.sign(start.z) * problem.regulariser.is_inside(start.z), nobody, nobody, np.False_, np.False_, start
    )
    step = functools.partial(_step, capacities, problem)
    return while_loop(lambda state: ~state.done & (state.result.n_iter < limit), step, first).result


class _Direction(NamedTuple):
    """What one factorisation says of the support."""

    move: Array  # (p,) Newton's step, or if `dependent` a combination of columns that changes no prediction
    dependent: Array
    tie: Array  # dependent, and the L1 term does not care which of the columns goes
    dual: Array  # (m,) the residual after Newton's step
    size: Array  # the squared length of all of that residual
    objective: Array  # about twice the objective
    step_size: Array  # the squared length of Newton's step
    amplification: Array  # the trace of the inverse Hessian
    overfull: Array  # some of the support had to be held fixed


def _direction(capacity: int, problem: LeastSquares, z: Array, sign: Array) -> _Direction:
    xp, eps, p = namespace(z), float(np.finfo(z.dtype).eps), len(z)
    index, used = positions(sign != 0, capacity)
    identity = xp.eye(len(used), dtype=z.dtype)

    # The L2 term counts as extra rows. A place that no column uses gets an equation of its own.
    columns, ridge = problem.design.take(index) * used, xp.where(used, xp.sqrt(problem.regulariser.l2[index]), 1)
    residual, rows = problem.y - problem.design.times(z), ridge > 0 if xp is np else slice(None)
    rhs = xp.concatenate([residual, (-ridge * z[index] * used)[rows]])[:, None]
    triangle, projected, rss = triangularise(xp.concatenate([columns, (identity * ridge)[rows]]), rhs)
    triangle = xp.where((identity > 0) & (absolute(triangle) < eps**2), eps**2, triangle)
    l1_gradient = (problem.regulariser.l1 * sign)[index]
    l1_shift = solve_triangle(triangle, l1_gradient[:, None], transpose=True)
    solved = solve_triangle(triangle, xp.concatenate([identity, projected - l1_shift], axis=1)).T * used

    # Row j of `solved` is long if column j of the support is nearly a sum of those before it.
    # Its image has length 1, so by the rule of `rank` it counts as zero if noise times it is longer.
    noise, newton = rank_noise(problem.noise[index], z.dtype), solved[-1]
    noise_lengths, lengths = reductions([(noise * solved[:-1]) ** 2, solved[:-1] ** 2])
    lost = ~(noise_lengths < 1)
    null = solved[lost.argmax()]
    rate, noise_length, before, after, penalty, step_size, amplification, longest, any_lost = reductions(
        [
            l1_gradient * null,
            (noise * null) ** 2,
            projected[:, 0] ** 2,
            l1_shift[:, 0] ** 2,
            l1_gradient * z[index],
            newton**2,
            lengths,
        ],
        [abs(null), lost],
    )
    rss = rss[0] + problem.rss
    tie = any_lost & (rate**2 <= (before + rss) * noise_length)
    dependent = tie | ~(longest * arithmetic_noise(z.dtype) < 1)
    move = scattered(xp.where(dependent, xp.where(rate > 0, -null, null) / longest, newton), index, p)
    overfull = capacity < p and (sign != 0).sum() > capacity
    size = after + rss
    return _Direction(
        move,
        dependent,
        tie,
        residual - columns @ newton,
        size,
        size + 2 * penalty,
        step_size,
        amplification,
        xp.bool_(overfull),
    )


def _step(capacities: tuple[int, ...], problem: LeastSquares, state: _State) -> _State:
    z, sign, regulariser = state.z, state.sign, problem.regulariser
    small, *large = (functools.partial(_direction, capacity, problem, z, sign) for capacity in capacities)
    found = fall_back((sign != 0).sum() > capacities[0], large[0], small) if large else small()
    l1, l2 = regulariser.l1, regulariser.l2
    xp, eps, place = namespace(z), float(np.finfo(z.dtype).eps), np.arange(len(z))

    # Walk until a coefficient reaches a breakpoint. In a tie any may, on either side, and a newcomer is first.
    ahead, was_inside = regulariser.next_breakpoint(sign, found.move), regulariser.is_inside(z)
    stop = xp.where(found.tie, regulariser.nearest_breakpoint(z), ahead)
    moves = absolute(found.move) > xp.where(found.tie, 0.01, 0)
    reach = xp.where(found.tie & (sign != 0) & ~was_inside, 0, xp.where(moves, (stop - z) / found.move, np.inf))
    first = abs(reach).argmin()
    blocked = found.dependent | (reach[first] < 1)
    length, leaves = xp.where(blocked, reach[first], 1), blocked & (place == first)
    new = z + length * found.move
    new = regulariser.clip(xp.where(leaves, stop, xp.where((l1 > 0) & (new * sign < 0), 0, new)))

    # After a full step the residual is a dual point for the support, so its correlations judge the other columns.
    correlation = problem.design.correlate(found.dual) - l2 * z
    error, allowed = 4 * eps * xp.sqrt(found.size + found.step_size), negligible_gap(z.dtype) * problem.variance
    (lower, upper), above, below = regulariser.limits(), xp.where(z >= 0, 1, -1), xp.where(z > 0, 1, -1)  # the signs
    upwards = xp.where(z < upper, correlation - l1 * above, -np.inf)
    excess = xp.maximum(upwards, xp.where(z > lower, l1 * below - correlation, -np.inf))
    outside = problem.varies & (sign == 0)
    hidden = outside & (_most_gain(excess + error, l1, l2, found.objective) > allowed / 4)
    wanted = ~blocked & ~state.refused & (hidden | (outside & (excess > error)))
    joins = wanted & (place == xp.where(wanted, excess, -np.inf).argmax())

    # What rounding leaves uncertain: of the coefficients, and of the correlations on the support.
    error = 4 * eps * xp.sqrt(found.size)
    squares, by_penalty, changed, any_wanted, undetermined = reductions(
        [new**2],
        [
            _most_gain(error * (sign != 0), l1, l2, found.objective),
            (was_inside != regulariser.is_inside(new)) | (leaves & (new != z)),
            wanted,
            state.redundant & hidden,
        ],
    )
    gap = 4 * eps**2 * squares + xp.minimum(error**2 * found.amplification, by_penalty + 2 * error * xp.sqrt(squares))
    settled, failed = ~blocked & ~any_wanted, ~(squares < np.inf)
    done = settled & (state.settled | found.overfull | (found.step_size <= problem.variance))
    judged = done & ~found.overfull & ~failed
    passed = judged & (gap <= xp.maximum(problem.tol * problem.variance, allowed))
    status = xp.where(passed, undetermined * Status.RANK_DEFICIENT.value, Status.NOT_CONVERGED.value)
    result = Points(
        z=xp.where(failed, z, new),
        gap=xp.where(judged, gap / xp.where(problem.variance > 0, problem.variance, 1), state.result.gap),
        status=status.astype(np.int32),
        n_iter=state.result.n_iter + 1,
        differentiable=eps * found.amplification < 0.1,
    )
    turned_away = leaves & (length == 0)
    return _State(
        z=new,
        sign=xp.where(
            joins, xp.where(upwards == excess, above, below), xp.sign(new) * regulariser.is_inside(new)
        ).astype(z.dtype),
        refused=(state.refused & ~changed) | turned_away,
        redundant=(state.redundant & ~changed) | (turned_away & found.tie),
        settled=settled,
        done=done | failed,
        result=result,
    )


def _most_gain(violation: Array, l1: Array, l2: Array, objective: Array) -> Array:
    """(p,) twice the most that the objective could fall if a column broke its condition by this much.

    `objective` is twice its value. Under an L1 term the residual is shrunk until it is a feasible dual point.
    """
    xp = namespace(violation)
    return xp.where(violation > 0, xp.fmin((violation / (violation + l1)) ** 2 * objective, violation**2 / l2), 0)
