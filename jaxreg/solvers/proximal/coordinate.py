"""Coordinate descent for the L1 norm, accelerated.

A sweep forwards and back is symmetric Gauss-Seidel. After each one comes the best step in the
plane of that sweep and the step before, so once the signs have settled this is preconditioned
conjugate gradients: correlated columns take tens of sweeps where plain descent takes thousands.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxreg.core.arrays import Array
from jaxreg.core.loops import at, put, totals
from jaxreg.penalties.l1 import soft_threshold
from jaxreg.penalties.regulariser import L1Regulariser
from jaxreg.solvers.operators import Gram, Operator
from jaxreg.solvers.proximal.certificate import Certificate, Objective

_SWEEPS_PER_ROUND = 60  # then G·z is formed afresh, before rounding can build up in the cache
_WATCH_SHARE = 0.8  # a zero coefficient is watched through a round if its correlation is this share of its penalty


class Point(NamedTuple):
    """Everything here is linear in z, so points can be added and scaled."""

    z: Array
    cache: Any  # None where it would be `product` again
    product: Array  # G·z, on the watched columns


class ActiveColumns(NamedTuple):
    order: Array  # (p,) column numbers; only the first `length` matter
    length: Array


class _Round(NamedTuple):
    point: Point
    last_step: Point
    certificate: Certificate
    sweeps: Array
    goes_on: Array


@jax.named_scope("coordinate_descent")
def solve(
    operator: Operator, objective: Objective, z: Array, tol: Array, max_iter: Array
) -> tuple[Array, Certificate, Array]:
    """Returns the solution, its certificate from a fresh G·z, and the number of double sweeps."""

    def one_round(carry: tuple[Array, Certificate, Array, Array]) -> tuple[Array, Certificate, Array, Array]:
        z, _, n_iter, _ = carry
        budget = jnp.minimum(max_iter - n_iter, _SWEEPS_PER_ROUND)
        z, certificate, sweeps = _run_round(operator, objective, _evaluate(operator, z), tol, budget)
        return z, certificate, n_iter + sweeps, sweeps > 0

    # A round that takes no sweep has judged a fresh G·z, and is the last.
    start: Any = z, _unjudged(z), jnp.zeros_like(max_iter), jnp.array(True)
    return lax.while_loop(lambda carry: carry[3], one_round, start)[:3]


def _run_round(
    operator: Operator, objective: Objective, start: Point, tol: Array, budget: Array
) -> tuple[Array, Certificate, Array]:
    # The cache holds only the change since the start, so that the differences of small steps keep their digits.
    moved = objective._replace(xty=objective.xty - start.product)

    def active(point: Point, fraction: float) -> ActiveColumns:
        correlation = moved.regulariser.admissible(moved.correlation(point.z, point.product))
        return _listed((point.z != 0) | (correlation > fraction * moved.regulariser.l1))

    def advance(before: Point, last_step: Point) -> tuple[Point, Point]:
        cache = before.product if before.cache is None else before.cache
        z, cache = _sweep(operator, moved, before.z, cache, active(before, 1))
        return _accelerate(moved, before, _point(operator, z, cache, before.product, watched), last_step)

    def cycle(carry: _Round) -> _Round:
        certificate = objective.certify(carry.point.z, start.product + carry.point.product)
        goes_on = ~certificate.is_final(tol) & (carry.sweeps < budget)
        point, step = lax.cond(goes_on, advance, lambda *same: same, carry.point, carry.last_step)
        return _Round(point, step, certificate, carry.sweeps + goes_on, goes_on)

    still = jax.tree.map(jnp.zeros_like, start)
    watched = active(still._replace(z=start.z), _WATCH_SHARE)
    first = _Round(still._replace(z=start.z), still, _unjudged(start.z), jnp.zeros_like(budget), jnp.array(True))
    end = lax.while_loop(lambda carry: carry.goes_on, cycle, first)
    return end.point.z, end.certificate, end.sweeps


def _unjudged(z: Array) -> Certificate:
    return Certificate(*2 * [jnp.array(jnp.inf, z.dtype)])


def _sweep(operator: Operator, objective: Objective, z: Array, cache: Any, columns: ActiveColumns) -> tuple[Array, Any]:
    regulariser = objective.regulariser

    # Each turn applies the step found in the turn before. Reading and writing the cache in the
    # other order makes XLA copy it every time, which triples the cost.
    def turn(i: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        z, cache, j, best, step = carry
        z, cache = put(z, j, best), operator.add(cache, j, step)
        j = at(columns.order, jnp.minimum(i, 2 * columns.length - 2 - i))
        unpenalised = at(z, j) + at(objective.xty, j) - operator.entry(cache, j)
        column = regulariser.map_columns(lambda each: at(each, j))
        best = column.clip(soft_threshold(unpenalised, column.l1) / (1 + column.l2))
        return z, cache, j, best, best - at(z, j)

    start = z, cache, jnp.int32(0), z[0], jnp.zeros((), z.dtype)
    return lax.fori_loop(jnp.int32(0), 2 * columns.length, turn, start)[:2]


def _accelerate(objective: Objective, before: Point, swept: Point, last: Point) -> tuple[Point, Point]:
    """The best point in the plane of the sweep and the last step short of any breakpoint, and the step to it."""
    sweep = jax.tree.map(jnp.subtract, swept, before)
    sign, regulariser = jnp.sign(swept.z), objective.regulariser
    assert isinstance(regulariser, L1Regulariser)
    downhill = objective.correlation(swept.z, swept.product) - regulariser.l1 * sign
    curved = last.product + regulariser.l2 * last.z
    ss, sl, ll, s_gain, l_gain, flips = totals(
        sweep.z * (sweep.product + regulariser.l2 * sweep.z),
        sweep.z * curved,
        last.z * curved,
        sweep.z * downhill,
        last.z * downhill,
        largest=(regulariser.piece(swept.z) != regulariser.piece(before.z)).astype(sign.dtype),
    )
    determinant = ss * ll - sl**2
    planar = determinant > jnp.sqrt(jnp.finfo(sign.dtype).eps) * jnp.abs(ss * ll)
    usable = (flips == 0) & (ss > 0)
    along_sweep = jnp.where(usable, jnp.where(planar, (s_gain * ll - l_gain * sl) / determinant, s_gain / ss), 0)
    along_last = jnp.where(usable & planar, (l_gain * ss - s_gain * sl) / determinant, 0)
    move = jax.tree.map(lambda s, t: along_sweep * s + along_last * t, sweep, last)

    stop = regulariser.next_breakpoint(sign, move.z)
    overshoot = jnp.where(stop != swept.z, move.z / (stop - swept.z), 0)  # above 1, the move passes it
    size, worst = totals(jnp.abs(move.z), largest=overshoot)
    length = jnp.where(size > 0, 1 / jnp.maximum(worst, 1), 1)
    after = jax.tree.map(lambda start, step: start + length * step, swept, move)
    after = after._replace(z=jnp.where(overshoot >= jnp.maximum(worst, 1), stop, regulariser.clip(after.z)))
    conjugate = usable & (length == 1)
    return after, jax.tree.map(lambda s, m: jnp.where(conjugate, s + m, 0), sweep, move)


def _evaluate(operator: Operator, z: Array) -> Point:
    order, count = _listed(z != 0)
    cache = lax.fori_loop(0, count, lambda i, c: operator.add(c, at(order, i), at(z, at(order, i))), operator.empty())
    everything = ActiveColumns(jnp.arange(len(z), dtype=jnp.int32), jnp.int32(len(z)))
    return _point(operator, z, cache, z, everything)


def _point(operator: Operator, z: Array, cache: Any, stale: Array, columns: ActiveColumns) -> Point:
    """The point whose products are read from the cache for the listed columns, and are `stale` for the others."""
    if isinstance(operator, Gram):
        return Point(z, None, cache)

    def read(i: Array, products: Array) -> Array:
        return put(products, at(columns.order, i), operator.entry(cache, at(columns.order, i)))

    return Point(z, cache, lax.fori_loop(0, columns.length, read, stale))


def _listed(chosen: Array) -> ActiveColumns:
    def append(j: Array, columns: ActiveColumns) -> ActiveColumns:
        return ActiveColumns(put(columns.order, columns.length, j), columns.length + at(chosen, j).astype(jnp.int32))

    empty = ActiveColumns(jnp.zeros(len(chosen), jnp.int32), jnp.int32(0))
    return lax.fori_loop(jnp.int32(0), jnp.int32(len(chosen)), append, empty)
