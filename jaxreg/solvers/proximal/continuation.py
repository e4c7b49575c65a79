"""The compiled loops down a grid of λ, in which each point starts from those before it."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.core.arrays import Array, Count, Number
from jaxreg.core.execution import compiled
from jaxreg.core.loops import at, put
from jaxreg.solvers.operators import Operator
from jaxreg.solvers.options import Solver
from jaxreg.solvers.proximal import coordinate, fista
from jaxreg.solvers.proximal.certificate import Certificate, Objective

FOREVER = 2**31 - 1
APPROACH_TOL = 1e-3  # for the points on the way down to the first λ
_MOST_HALVINGS = 27
_BLOCK = 16  # points that FISTA solves side by side


class Schedule(NamedTuple):
    """The points to visit."""

    lams: Array  # (L,), descending
    aims: Array  # (L,) the gap at which each stops
    tol: Number  # the gap at which one passes, if it has run out of iterations before its aim
    top: Number  # a λ that the start solves, from which the first is approached by halving; 0 for no approach
    max_iter: Count  # for each point
    length: Count = 0  # set by `dispatch`, which may pad the arrays


class PathSolution(NamedTuple):
    z: Array  # (L, p)
    gap: Array  # (L,)
    passed: Array  # (L,)
    n_iter: Array  # (L,) the first includes the approach


class _State(NamedTuple):
    position: Array
    stalled: Array
    solutions: tuple[Array, Array]  # the two latest
    lams: tuple[Array, Array]  # and theirs
    spent: Array  # iterations so far on the way to this point
    table: Array  # (L, p + 3) the fields of a `PathSolution` side by side: one array compiles and returns faster


def unpacked(table: Array, p: int) -> PathSolution:
    return PathSolution(table[..., :p], table[..., -3], table[..., -2] > 0, table[..., -1].astype(np.int32))


def is_on_the_way(lam: Number, first: Array, top: Number) -> Array:
    """Whether the approach from `top` to the `first` λ should stop at `lam`. A small λ is slow to solve from zero."""
    return (lam > 1.2 * first) & (lam > top * 0.5**_MOST_HALVINGS)


@compiled("solver")
def compiled_path(*arguments: Any, solver: Solver) -> Array:
    """The table of results. After a point that uses up `stall_limit`, the rest are judged but not solved."""
    if solver == "cd or fista":
        return lax.platform_dependent(*arguments, cpu=_by_coordinates, default=_by_fista)
    return (_by_coordinates if solver == "cd" else _by_fista)(*arguments)


@compiled("solver")
def compiled_paths(*arguments: Any, solver: Solver) -> Array:
    """The same for several targets, each with its own start and length."""
    axes = None, Objective._make((0, 0, None)), Schedule._make((None,) * 5 + (0,)), 0, None
    return jax.vmap(functools.partial(compiled_path, solver=solver), axes)(*arguments)


def _by_fista(operator: Operator, objective: Objective, schedule: Schedule, start: Array, stall_limit: Array) -> Array:
    # Its steps are weaker than sweeps, so it gets more: but not so many that none are left to finish with.
    stall_limit = jnp.maximum(stall_limit, 10 * jnp.minimum(stall_limit, schedule.max_iter // 20))

    def solve_block(carry: Any, block: tuple[Array, ...]) -> tuple[Any, Array]:
        start, top, curvature, stalled = carry
        allowed = (schedule.max_iter * ~stalled).astype(jnp.int32)

        def solve(lam: Array, aim: Array) -> tuple[Array, Array, Array]:
            here = objective._replace(regulariser=objective.regulariser.scaled(lam, lam))
            excess = jnp.clip(jnp.nan_to_num(top / lam), 1, 2.0**_MOST_HALVINGS) ** (lam > 0)
            z, certificate, n_iter, found = fista.solve(
                operator, here, start, aim, jnp.minimum(allowed, stall_limit), excess, curvature
            )
            return *_row(z, certificate, n_iter, aim, schedule.tol, allowed, stall_limit), found

        rows, stalls, curvatures = jax.vmap(solve)(*block)
        return (rows[-1, :-3], block[0][-1], curvatures.max(), stalled | stalls.any()), rows

    count = len(schedule.lams)
    blocks = -(-count // _BLOCK)
    padded = (jnp.pad(each, (0, -count % blocks), "edge").reshape(blocks, -1) for each in schedule[:2])
    first = start, jnp.asarray(schedule.top, start.dtype), jnp.ones((), start.dtype), jnp.array(False)
    return lax.scan(solve_block, first, tuple(padded))[1].reshape(-1, len(start) + 3)[:count]


@jax.custom_batching.sequential_vmap  # lanes visit different columns, so there is nothing to vectorise
def _by_coordinates(*arguments: Any) -> Array:
    if jax.__version_info__ >= (0, 12):
        return _point_by_point(*arguments)
    from jax.experimental.xla_metadata import set_xla_metadata

    # Before 0.12, XLA dispatches each scalar operation separately unless it is asked for one native
    # function: a tenfold difference. It aborts if that function ignores an argument. A closure takes
    # only the arrays that it reads, and the barrier stops constants from being folded in.
    arguments = lax.optimization_barrier(arguments)
    table = jax.jit(lambda: _point_by_point(*arguments))()
    return set_xla_metadata(table, xla_cpu_small_call="true", inlineable="false")


def _point_by_point(
    operator: Operator, objective: Objective, schedule: Schedule, start: Array, stall_limit: Array
) -> Array:
    def visit(state: _State) -> _State:
        i, (last, before_last), (last_lam, lam_before) = state.position, state.solutions, state.lams
        approaches = (i == 0) & is_on_the_way(last_lam / 2, at(schedule.lams, i), top)
        lam = jnp.where(approaches, last_lam / 2, at(schedule.lams, i))
        aim = jnp.where(approaches, APPROACH_TOL, at(schedule.aims, i))
        # Between changes of sign the lasso is linear in λ, so extend the last segment.
        stride = jnp.where(lam_before > last_lam, jnp.minimum((last_lam - lam) / (lam_before - last_lam), 2), 0)
        guess = last + stride * (last - before_last)
        guess = objective.regulariser.clip(jnp.where(guess * last > 0, guess, 0))
        here = objective._replace(regulariser=objective.regulariser.scaled(lam, lam))
        allowed = (schedule.max_iter - state.spent) * ~state.stalled
        z, certificate, n_iter = coordinate.solve(operator, here, guess, aim, jnp.minimum(allowed, stall_limit))
        row, stalls = _row(z, certificate, n_iter, aim, schedule.tol, allowed, stall_limit, state.spent)
        spent, table = (state.spent + n_iter) * approaches, put(state.table, i, row)
        return _State(i + ~approaches, state.stalled | stalls, (z, last), (lam, last_lam), spent, table)

    zero, top = jnp.zeros((), jnp.int32), jnp.asarray(schedule.top, start.dtype)
    table = jnp.zeros((len(schedule.lams), len(start) + 3), start.dtype)
    first = _State(zero, jnp.array(False), (start, start), (top, top), zero, table)
    return lax.while_loop(lambda state: state.position < schedule.length, visit, first).table


def _row(
    z: Array,
    certificate: Certificate,
    n_iter: Array,
    aim: Array,
    tol: Number,
    allowed: Array,
    stall_limit: Array,
    spent: Count = 0,
) -> tuple[Array, Array]:
    """A row of the table, and whether the point stalled. One that did is left for QR to take to its aim."""
    stalls = ~certificate.is_final(aim) & (stall_limit < allowed)
    passed = certificate.least_tol <= jnp.where(stalls, aim, jnp.maximum(aim, tol))
    return jnp.concatenate([z, jnp.stack([certificate.gap, passed, spent + n_iter], dtype=z.dtype)]), stalls
