"""The one loop down a grid of λ that every L1 fit runs, each point starting from those before it."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxreg.arrays import Array, compiled, namespace
from jaxreg.solvers import coordinate, fista
from jaxreg.solvers.certificate import Objective
from jaxreg.solvers.loops import at, put
from jaxreg.solvers.operators import Operator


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
        return cls(lams, tols, *(np.int32(min(each, 2**31 - 1)) for each in (length, max_iter, max_total)))


class Trail(NamedTuple):
    z: Array  # (L, p)
    gap: Array  # (L,)
    passed: Array  # (L,)
    n_iter: Array  # (L,)


@compiled("method")
def follow(operator: Operator, objective: Objective, schedule: Schedule, start: Array, method: str) -> Trail:
    """Solve at each λ, which multiplies the objective's `l1` and `l2`. `start` is (p,)."""
    arguments = operator, objective, schedule, start
    if method == "auto":
        return lax.platform_dependent(*arguments, cpu=_by_coordinates, default=_by_fista)
    return {"cd": _by_coordinates, "fista": _by_fista}[method](*arguments)


def _walk(operator: Operator, objective: Objective, schedule: Schedule, start: Array, method: str) -> Trail:
    solve = coordinate.solve if method == "cd" else fista.solve

    def visit(i: Array, carry: tuple[Array, Array, Array, Trail]) -> tuple[Array, Array, Array, Trail]:
        last, before_last, spent, trail = carry
        lam, last_lam, lam_before = (at(schedule.lams, i - back) for back in range(3))
        # Between changes of sign the lasso is linear in λ, so extend the last segment.
        stride = jnp.where(lam_before > last_lam, jnp.minimum((last_lam - lam) / (lam_before - last_lam), 2), 0)
        guess = last + stride * (last - before_last)
        here = objective._replace(l1=lam * objective.l1, l2=lam * objective.l2, tol=at(schedule.tols, i))
        budget = jnp.minimum(schedule.max_iter, schedule.max_total - spent)
        z, certificate, n_iter = solve(operator, here, jnp.where(jnp.sign(guess) == jnp.sign(last), guess, 0), budget)
        trail = jax.tree.map(lambda column, value: put(column, i, value), trail, Trail(z, *certificate, n_iter))
        return z, last, spent + n_iter, trail

    size, spent = len(schedule.lams), jnp.zeros_like(schedule.max_iter)
    empty = Trail(
        jnp.zeros((size, len(start)), start.dtype),
        jnp.zeros(size, start.dtype),
        jnp.zeros(size, bool),
        jnp.zeros(size, spent.dtype),
    )
    return lax.fori_loop(0, schedule.length, visit, (start, start, spent, empty))[3]


_by_fista = functools.partial(_walk, method="fista")


@jax.custom_batching.sequential_vmap  # lanes visit different columns, so there is nothing to vectorise
def _by_coordinates(operator: Operator, objective: Objective, schedule: Schedule, start: Array) -> Trail:
    if jax.__version_info__ >= (0, 12):
        return _walk(operator, objective, schedule, start, "cd")
    # Before 0.12, XLA dispatches each scalar operation separately unless it is asked for one native
    # function: a tenfold difference. It aborts if that function ignores an argument. A closure takes
    # only the arrays that it reads, and the barrier stops constants from being folded in.
    arguments = lax.optimization_barrier((operator, objective, schedule, start))
    trail = jax.jit(lambda: _walk(*arguments, method="cd"))()
    return set_xla_metadata(trail, xla_cpu_small_call="true", inlineable="false")
