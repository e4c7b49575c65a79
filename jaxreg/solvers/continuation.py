"""The one loop down a grid of λ that every L1 fit runs, each point starting from those before it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxreg.arrays import Array, compiled, in_jax
from jaxreg.solvers import coordinate, fista, newton
from jaxreg.solvers.certificate import Certificate, Objective
from jaxreg.solvers.loops import at, put
from jaxreg.solvers.operators import Gram, Operator

_FOREVER = 2**31 - 1


class Schedule(NamedTuple):
    """The points to visit."""

    lams: Array  # (L,), descending
    tols: Array  # (L,)
    max_iter: Array  # for each point
    max_total: Array = _FOREVER  # for all points together
    length: Array = None  # set by `follow`, which may pad the arrays


class Trail(NamedTuple):
    z: Array  # (L, p)
    gap: Array  # (L,)
    passed: Array  # (L,)
    n_iter: Array  # (L,)


class _Progress(NamedTuple):
    position: Array
    stalled: Array
    last: Array  # the two latest solutions
    before_last: Array
    spent: Array
    trail: Trail


def follow(operator: Operator, objective: Objective, schedule: Schedule, start: Array, method: str) -> Trail:
    """Solve at each λ, which multiplies the objective's `l1` and `l2`. `start` is (p,).

    "auto" descends, and if that stalls on a Gram matrix, takes Newton steps for the rest of the way.
    """
    on_host, length, p = not in_jax(operator, objective, schedule, start), len(schedule.lams), len(start)
    limits = (np.int32(min(each, _FOREVER)) for each in (schedule.max_iter, schedule.max_total, length))
    schedule = Schedule(schedule.lams, schedule.tols, *limits)
    can_rescue = method == "auto" and isinstance(operator, Gram)
    # Give up on descent once it has cost about as much as a few dozen factorisations.
    patience = np.int32(max(300, p) if can_rescue else _FOREVER)
    if on_host:
        operator, objective, schedule, start = _in_common_shapes(operator, objective, schedule, start)
        method = "cd" if method == "auto" else method
    trail, reached = _descend(operator, objective, schedule, start, patience, method=method)
    if can_rescue and (not on_host or reached < length):
        trail = _rescue(operator, objective, schedule, trail, reached)
    return Trail(trail.z[:length, :p], *(each[:length] for each in trail[1:]))


def _in_common_shapes(operator: Operator, objective: Objective, schedule: Schedule, start: Array) -> tuple[Any, ...]:
    """Pad the grid, and a small Gram matrix, so that most calls find their loop already compiled."""

    def padded(array: Array, size: int) -> Array:
        room = np.zeros((size,) * array.ndim, array.dtype)
        room[(slice(len(array)),) * array.ndim] = array
        return room

    p, length = len(start), len(schedule.lams)
    size = length + -length % (128 if p <= 1024 else 16)
    schedule = schedule._replace(lams=padded(schedule.lams, size), tols=padded(schedule.tols, size))
    if isinstance(operator, Gram) and p < 128:
        size = 32 if p <= 32 else 128
        target, l1, l2, start = (padded(each, size) for each in (objective.target, objective.l1, objective.l2, start))
        operator, objective = Gram(padded(operator.matrix, size)), objective._replace(target=target, l1=l1, l2=l2)
    return operator, objective, schedule, start


@compiled("method")
def _descend(*arguments: Any, method: str) -> tuple[Trail, Array]:
    if method == "auto":
        return lax.platform_dependent(*arguments, cpu=_by_coordinates, default=_by_fista)
    return {"cd": _by_coordinates, "fista": _by_fista}[method](*arguments)


def _by_fista(operator: Operator, objective: Objective, schedule: Schedule, start: Array, patience: Array) -> Any:
    patience = 10 * jnp.minimum(patience, _FOREVER // 10)  # its steps are weaker than sweeps
    return _walk(fista.solve, operator, objective, schedule, start, patience)


@jax.custom_batching.sequential_vmap  # lanes visit different columns, so there is nothing to vectorise
def _by_coordinates(*arguments: Any) -> tuple[Trail, Array]:
    if jax.__version_info__ >= (0, 12):
        return _walk(coordinate.solve, *arguments)
    # Before 0.12, XLA dispatches each scalar operation separately unless it is asked for one native
    # function: a tenfold difference. It aborts if that function ignores an argument. A closure takes
    # only the arrays that it reads, and the barrier stops constants from being folded in.
    arguments = lax.optimization_barrier(arguments)
    walked = jax.jit(lambda: _walk(coordinate.solve, *arguments))()
    return set_xla_metadata(walked, xla_cpu_small_call="true", inlineable="false")


@compiled()
@jax.custom_batching.sequential_vmap  # see `fall_back` on batched factorisations
def _rescue(operator: Gram, objective: Objective, schedule: Schedule, trail: Trail, reached: Array) -> Trail:
    return _walk(newton.solve, operator, objective, schedule, at(trail.z, reached), _FOREVER, (trail, reached))[0]


def _walk(
    solve: Callable[..., tuple[Array, Certificate, Array]],
    operator: Operator,
    objective: Objective,
    schedule: Schedule,
    start: Array,
    patience: Array,
    resume: tuple[Trail, Array] | None = None,
) -> tuple[Trail, Array]:
    """The trail, and the point at which `patience` ran out: the schedule's length if it never did."""

    def visit(carry: _Progress) -> _Progress:
        i, last, trail = carry.position, carry.last, carry.trail
        lam, last_lam, lam_before = (at(schedule.lams, i - back) for back in range(3))
        # Between changes of sign the lasso is linear in λ, so extend the last segment.
        stride = jnp.where(lam_before > last_lam, jnp.minimum((last_lam - lam) / (lam_before - last_lam), 2), 0)
        guess = last + stride * (last - carry.before_last)
        guess = jnp.where(jnp.sign(guess) == jnp.sign(last), guess, 0)
        here = objective._replace(l1=lam * objective.l1, l2=lam * objective.l2, tol=at(schedule.tols, i))
        earlier = at(trail.n_iter, i)
        allowed = jnp.minimum(schedule.max_iter - earlier, schedule.max_total - carry.spent)
        z, certificate, n_iter = solve(operator, here, guess, jnp.minimum(allowed, patience))
        point = Trail(z, *certificate, earlier + n_iter)
        trail = jax.tree.map(lambda column, value: put(column, i, value), trail, point)
        stalled = ~certificate.final & (patience < allowed)
        return _Progress(i + ~stalled, stalled, z, last, carry.spent + n_iter, trail)

    size, zero = len(schedule.lams), jnp.zeros((), jnp.int32)
    shapes = Trail((size, len(start)), size, size, size)
    empty = Trail(*map(jnp.zeros, shapes, (start.dtype, start.dtype, bool, jnp.int32)))
    trail, position = resume or (empty, zero)
    spent = trail.n_iter.sum(dtype=jnp.int32) if resume else zero
    begin = _Progress(position, jnp.array(False), start, start, spent, trail)
    end = lax.while_loop(lambda carry: (carry.position < schedule.length) & ~carry.stalled, visit, begin)
    return end.trail, end.position
