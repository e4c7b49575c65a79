"""A working set of fixed capacity, for a traced lasso on wide data.

As in `working_set`, a few points are solved on the columns that matter, and all the others are checked in one
product. A lasso needs no more columns than it has rows, so twice that many leaves room for those about to enter.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxreg.core.arrays import Array
from jaxreg.core.execution import compiled
from jaxreg.solvers.operators import DenseColumns, Gram
from jaxreg.solvers.options import Solver
from jaxreg.solvers.proximal import continuation
from jaxreg.solvers.proximal.certificate import Objective
from jaxreg.solvers.proximal.continuation import Schedule

_STRIDE = 10  # points solved between two passes over X
_MOST_ATTEMPTS = 40  # at one point, before it is left for QR to finish


def capacity_for(n: int) -> int:
    return max(2 * n, 128)


class _State(NamedTuple):
    position: Array
    attempts: Array
    spent: Array  # iterations of those attempts
    stalled: Array
    z: Array  # (p,) the latest solution, on whichever set
    correlation: Array  # (p,) there
    top: Array
    table: Array


@compiled("solver")
def compiled_path(*arguments: Any, solver: Solver) -> Array:
    """As `continuation.compiled_path`. An accelerator is better off multiplying by all the columns."""
    by_set = jax.custom_batching.sequential_vmap(_by_set)
    if solver == "cd":
        return by_set(*arguments)
    by_fista = functools.partial(continuation.compiled_path, solver="fista")
    return lax.platform_dependent(*arguments, cpu=by_set, default=by_fista)


def _by_set(
    operator: DenseColumns, objective: Objective, schedule: Schedule, start: Array, stall_limit: Array
) -> Array:
    regulariser, count, p = objective.regulariser, len(schedule.lams), len(start)
    stride, root = min(_STRIDE, count), jnp.sqrt(operator.row_weights)
    lams, aims = (jnp.pad(each, (0, stride), "edge") for each in schedule[:2])

    def attempt(state: _State) -> _State:
        priority = jnp.where(state.z != 0, jnp.inf, regulariser.dual_terms(state.correlation))
        members = lax.top_k(priority, capacity_for(len(root)))[1]
        vectors = operator.columns[members] * root
        restricted = Objective(
            objective.xty[members], objective.variance, regulariser.map_columns(lambda a: a[members])
        )
        here = [lax.dynamic_slice_in_dim(each, state.position, stride) for each in (lams, aims)]
        length, allowed = (
            jnp.minimum(count - state.position, stride),
            (schedule.max_iter - state.spent) * ~state.stalled,
        )
        part = Schedule(here[0], here[1], schedule.tol, state.top, allowed, length)
        arguments = Gram(vectors @ vectors.T), restricted, part, state.z[members], stall_limit
        found = jnp.asarray(continuation.compiled_path(*arguments, solver="cd"))

        z = jnp.zeros((stride, p), start.dtype).at[:, members].set(found[:, :-3])
        correlations = objective.xty - operator.correlate(found[:, :-3] @ vectors * root)
        rounding = jax.vmap(objective.rounding)(found[:, :-3])[:, None]
        outside = jnp.ones(p, bool).at[members].set(False)
        violated = (
            outside & (regulariser.admissible(correlations) > here[0][:, None] * regulariser.l1 + rounding)
        ).any(1)
        gap, passed, n_iter = found[:, -3], found[:, -2] > 0, found[:, -1].at[0].add(state.spent.astype(found.dtype))
        verdicts = jnp.stack([jnp.where(violated, jnp.inf, gap), passed & ~violated, n_iter], 1, dtype=z.dtype)

        # More columns help only a point that was solved on these. If the first was not, the rest are left for QR.
        gives_up = (violated[0] & (state.attempts >= _MOST_ATTEMPTS)) | (~passed[0] & (n_iter[0] < schedule.max_iter))
        kept = jnp.minimum(jnp.append(violated | ~passed, True).argmax().astype(jnp.int32), length)
        kept = jnp.where(gives_up, length, jnp.maximum(kept, ~passed[0]))
        latest = jnp.minimum(kept, length - 1)
        table = lax.dynamic_update_slice_in_dim(state.table, jnp.concatenate([z, verdicts], 1), state.position, 0)
        attempts, spent = (state.attempts + 1) * (kept == 0), n_iter[0].astype(jnp.int32) * (kept == 0)
        stalled = state.stalled | gives_up
        return _State(
            state.position + kept, attempts, spent, stalled, z[latest], correlations[latest], 0 * state.top, table
        )

    zero, table = jnp.zeros((), jnp.int32), jnp.zeros((count + stride, p + 3), start.dtype)
    first = _State(
        zero, zero, zero, jnp.array(False), start, objective.xty, jnp.asarray(schedule.top, start.dtype), table
    )
    return lax.while_loop(lambda state: state.position < count, attempt, first).table[:count]
