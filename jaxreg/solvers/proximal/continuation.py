"""The one loop down a grid of λ that every proximal fit runs, each point starting from those before it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.core.arrays import Array, Count
from jaxreg.core.execution import compiled
from jaxreg.core.loops import at, put
from jaxreg.solvers.operators import Operator
from jaxreg.solvers.options import Solver
from jaxreg.solvers.proximal import coordinate, fista
from jaxreg.solvers.proximal.certificate import Certificate, Objective

FOREVER = 2**31 - 1


class Schedule(NamedTuple):
    """The points to visit."""

    lams: Array  # (L,), descending
    tols: Array  # (L,)
    max_iter: Count  # for each point
    max_total: Count = FOREVER  # for all points together
    length: Count = 0  # set by `dispatch`, which may pad the arrays


class PathSolution(NamedTuple):
    z: Array  # (L, p)
    gap: Array  # (L,)
    passed: Array  # (L,)
    n_iter: Array  # (L,)


class _State(NamedTuple):
    position: Array
    stalled: Array
    last: Array  # the two latest solutions
    before_last: Array
    spent: Array
    table: (
        Array  # (L, p + 3) the fields of a `PathSolution` side by side: one array compiles and returns faster than four
    )


def unpacked(table: Array, p: int) -> PathSolution:
    return PathSolution(table[..., :p], table[..., -3], table[..., -2] > 0, table[..., -1].astype(np.int32))


@compiled("solver")
def compiled_path(*arguments: Any, solver: Solver) -> Array:
    """`_solve_points` with the solver of that name."""
    if solver == "cd or fista":
        return lax.platform_dependent(*arguments, cpu=_by_coordinates, default=_by_fista)
    return (_by_coordinates if solver == "cd" else _by_fista)(*arguments)


@compiled("solver")
def compiled_paths(*arguments: Any, solver: Solver) -> Array:
    """The same for several targets, each with its own start and length."""
    axes = None, Objective._make((0, 0, None, None)), Schedule._make((None, None, None, None, 0)), 0, None
    return jax.vmap(functools.partial(compiled_path, solver=solver), axes)(*arguments)


def _by_fista(operator: Operator, objective: Objective, schedule: Schedule, start: Array, stall_limit: Array) -> Any:
    # Its steps are weaker than sweeps, so it gets more: but not so many that none are left to finish with.
    stall_limit = jnp.maximum(stall_limit, 10 * jnp.minimum(stall_limit, schedule.max_iter // 20))
    return _solve_points(fista.solve, operator, objective, schedule, start, stall_limit)


@jax.custom_batching.sequential_vmap  # lanes visit different columns, so there is nothing to vectorise
def _by_coordinates(*arguments: Any) -> Array:
    if jax.__version_info__ >= (0, 12):
        return _solve_points(coordinate.solve, *arguments)
    from jax.experimental.xla_metadata import set_xla_metadata

    # Before 0.12, XLA dispatches each scalar operation separately unless it is asked for one native
    # function: a tenfold difference. It aborts if that function ignores an argument. A closure takes
    # only the arrays that it reads, and the barrier stops constants from being folded in.
    arguments = lax.optimization_barrier(arguments)
    table = jax.jit(lambda: _solve_points(coordinate.solve, *arguments))()
    return set_xla_metadata(table, xla_cpu_small_call="true", inlineable="false")


def _solve_points(
    solve: Callable[..., tuple[Array, Certificate, Array]],
    operator: Operator,
    objective: Objective,
    schedule: Schedule,
    start: Array,
    stall_limit: Array,
) -> Array:
    """The table of results. After a point that uses up `stall_limit`, the rest are judged but not solved."""

    def visit(carry: _State) -> _State:
        i, last = carry.position, carry.last
        lam, last_lam, lam_before = (at(schedule.lams, i - back) for back in range(3))
        # Between changes of sign the lasso is linear in λ, so extend the last segment.
        stride = jnp.where(lam_before > last_lam, jnp.minimum((last_lam - lam) / (lam_before - last_lam), 2), 0)
        guess = last + stride * (last - carry.before_last)
        guess = jnp.where(guess * last > 0, guess, 0)
        here = objective._replace(regulariser=objective.regulariser.scaled(lam, lam), tol=at(schedule.tols, i))
        allowed = jnp.minimum(schedule.max_iter, schedule.max_total - carry.spent) * ~carry.stalled
        z, certificate, n_iter = solve(operator, here, guess, jnp.minimum(allowed, stall_limit))
        row = jnp.concatenate([z, jnp.stack([*certificate, n_iter], dtype=z.dtype)])
        stalled = carry.stalled | (~certificate.final & (stall_limit < allowed))
        return _State(i + 1, stalled, z, last, carry.spent + n_iter, put(carry.table, i, row))

    zero, table = jnp.zeros((), jnp.int32), jnp.zeros((len(schedule.lams), len(start) + 3), start.dtype)
    begin = _State(zero, jnp.array(False), start, start, zero, table)
    return lax.while_loop(lambda carry: carry.position < schedule.length, visit, begin).table
