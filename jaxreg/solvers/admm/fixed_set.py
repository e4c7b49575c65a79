"""The compiled loop down a grid of λ. On very wide data it first tries a working set of fixed capacity."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxreg.core.arrays import Array
from jaxreg.core.control import fall_back
from jaxreg.solvers.admm import steps
from jaxreg.solvers.admm.steps import Iterate, Lanes
from jaxreg.solvers.admm.systems import ByGram, ByKernel, ByProducts, System
from jaxreg.solvers.operators import DenseColumns, Gram, Operator
from jaxreg.solvers.proximal.continuation import PathSolution

_LANES = 10
_COLUMNS_PER_ROW, _LEAST_CAPACITY = 5, 256  # a path down to 1e-2 of its top seldom uses more
_MOST_ATTEMPTS = 6


@functools.partial(jax.jit, static_argnames="is_even")
def solve_path(operator: Operator, whole: Lanes, start: Array, top: Array, is_even: bool) -> PathSolution:
    system, count = _system(operator, whole.varies), len(whole.lams)

    def solve_block(carry: Any, block: tuple[Array, ...]) -> tuple[Any, PathSolution]:
        (z, correlation, rho, solved_at), lanes = carry, whole._replace(lams=block[0], aims=block[1])
        first = Iterate.continuing(z, correlation, rho, solved_at, lanes.lams)
        if isinstance(system, ByKernel) and 2 * _capacity(system) <= len(whole.varies):
            found, rho = _by_set(system, lanes, first, is_even)
        else:
            found, rho = steps.solve(system, lanes, first, is_even)
        return carried(found.z[-1], rho, lanes.lams[-1]), found

    def carried(z: Array, rho: Array, lam: Array) -> tuple[Array, ...]:
        return z, whole.objective.xty - system.times(z), rho, lam.astype(z.dtype)

    blocks = -(-count // _LANES)
    padded = (jnp.pad(each, (0, -count % blocks), "edge").reshape(blocks, -1) for each in (whole.lams, whole.aims))
    found = lax.scan(solve_block, carried(start, jnp.ones((), start.dtype), top), tuple(padded))[1]
    return PathSolution(*(leaf.reshape(-1, *leaf.shape[2:])[:count] for leaf in found))


def _system(operator: Operator, varies: Array) -> System:
    if isinstance(operator, Gram):
        return ByGram(operator.matrix * (varies & varies[:, None]))
    if isinstance(operator, DenseColumns):
        return ByKernel((operator.columns * varies[:, None]).T * operator.row_weights[:, None] ** 0.5)
    times = jnp.vectorize(operator.times, signature="(p)->(p)")
    return ByProducts(lambda z: times(z * varies) * varies)


def _capacity(system: ByKernel) -> int:
    return max(_COLUMNS_PER_ROW * len(system.rows), _LEAST_CAPACITY)


def _by_set(system: ByKernel, lanes: Lanes, first: Iterate, is_even: bool) -> tuple[PathSolution, Array]:
    """On the blocks that are nearest to entering; if a few such sets all leave out one that should, on every column."""
    regulariser, sums = lanes.regulariser, lanes.regulariser.penalty.sums
    required = lanes.in_use(regulariser.clip(0 * lanes.objective.xty))

    def remaining(found: PathSolution) -> Lanes:
        return lanes._replace(max_iter=lanes.max_iter - found.n_iter.max())

    def attempt(state: Any) -> Any:
        iterate, earlier, _, attempts = state
        priority = (lanes.entry_lams(iterate.dual) - lanes.lams[:, None]).max(0)
        members = lax.top_k(jnp.where(lanes.in_use(iterate.z), jnp.inf, priority), _capacity(system))[1]
        left_out = jnp.asarray(lanes.varies, priority.dtype).at[members].set(0)
        chosen = lanes.varies & (sums(left_out) == 0)  # the last block may have been cut in two
        part, rows = remaining(earlier)._replace(varies=chosen).of_columns(members), system.rows[:, members]
        start = Iterate(iterate.z[..., members] * part.varies, iterate.dual[..., members], iterate.rho)
        found, rho = steps.solve(ByKernel(rows * part.varies), part, start, is_even)

        z = jnp.zeros_like(iterate.z).at[..., members].set(found.z)
        correlations = lanes.objective.xty - found.z @ rows.T @ system.rows
        entries = lanes.entry_lams(correlations, lanes.objective.rounding(found.z)[..., None])
        violated = (~chosen & (required | (entries > lanes.lams[:, None]))).any()
        found = found._replace(z=z, n_iter=found.n_iter + earlier.n_iter)
        return Iterate(z, correlations, rho), found, violated, attempts + 1

    def on_all_columns() -> tuple[PathSolution, Array]:
        finished, rho = steps.solve(system, remaining(found), iterate, is_even)
        return finished._replace(n_iter=finished.n_iter + found.n_iter), rho

    nothing = (jnp.zeros(first.z.shape[:2], dtype) for dtype in (first.z.dtype, bool, jnp.int32))
    start = first, PathSolution(first.z, *nothing), jnp.array(True), 0
    iterate, found, violated, _ = lax.while_loop(lambda state: state[2] & (state[3] < _MOST_ATTEMPTS), attempt, start)
    return fall_back(violated, on_all_columns, lambda: (found, iterate.rho))
