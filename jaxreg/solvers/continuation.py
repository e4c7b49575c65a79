"""The one loop down a grid of λ that every L1 fit runs, each point starting from those before it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxreg.arrays import Array, compiled, in_jax, namespace
from jaxreg.solvers import coordinate, fista, newton
from jaxreg.solvers.certificate import Certificate, Objective
from jaxreg.solvers.loops import at, put
from jaxreg.solvers.operators import Gram, Operator

_FOREVER = 2**31 - 1


class Schedule(NamedTuple):
    """The points to visit. Arrays may be padded past `length`, so that one compiled loop serves any grid."""

    lams: Array  # (L,), descending
    tols: Array  # (L,)
    length: Array
    max_iter: Array  # for each point
    max_total: Array  # for all points together

    @classmethod
    def padded(cls, lams: Array, tols: Array, max_iter: int, max_total: int) -> "Schedule":
        xp, length = namespace(lams, tols), len(lams)
        padding = xp.zeros(-length % 32, lams.dtype)
        lams, tols = (xp.concatenate([each, padding]) for each in (lams, tols))
        return cls(lams, tols, *(np.int32(min(each, _FOREVER)) for each in (length, max_iter, max_total)))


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
    can_rescue = method == "auto" and isinstance(operator, Gram)
    # Give up on descent once it has cost about as much as a few dozen factorisations.
    patience = np.int32(max(300, len(start)) if can_rescue else _FOREVER)
    if method == "auto" and not in_jax(operator, objective, schedule, start):
        method = "cd"
    trail, reached = _descend(operator, objective, schedule, start, patience, method=method)
    if can_rescue and (in_jax(reached) or reached < schedule.length):
        trail = _rescue(operator, objective, schedule, trail, reached)
    return trail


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
