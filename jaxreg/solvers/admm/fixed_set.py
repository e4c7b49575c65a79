"""The compiled loop down a grid of λ. On very wide data it first tries a working set of fixed capacity."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxreg.core.arrays import Array
from jaxreg.core.control import fall_back
from jaxreg.penalties.blocks import ColumnBlocks
from jaxreg.solvers.admm import steps
from jaxreg.solvers.admm.steps import Iterate, Lanes
from jaxreg.solvers.admm.systems import ByGram, ByKernel, ByProducts, System
from jaxreg.solvers.operators import DenseColumns, Gram, Operator
from jaxreg.solvers.proximal.continuation import PathSolution

_LANES = 10
_LEAST_CAPACITY, _MOST_ATTEMPTS = 256, 6
_FAR, _STIFFER = 0.8, 16  # a block whose correlation is below this share of its penalty starts with a larger rho


@functools.partial(jax.jit, static_argnames="is_even")
def solve_path(operator: Operator, whole: Lanes, start: Array, top: Array, is_even: bool) -> PathSolution:
    system, count = _system(operator, whole.varies), len(whole.lams)

    def solve_block(carry: Any, block: tuple[Array, ...]) -> tuple[Any, PathSolution]:
        (z, rho, solved_at), lanes = carry, whole._replace(lams=block[0], aims=block[1])
        correlation = whole.objective.xty - system.times(z)
        is_far = ~lanes.in_use(z) & (lanes.entry_lams(correlation) < _FAR * lanes.lams[-1])
        first = Iterate.continuing(z, correlation, rho * jnp.where(is_far, _STIFFER, 1), solved_at, lanes.lams)
        if isinstance(system, ByKernel) and 1.5 * _capacity(system, lanes) <= len(whole.varies):
            found, growth = _by_set(system, lanes, first, is_even)
        else:
            found, growth = steps.solve(system, lanes, first, is_even)
        return (found.z[-1], rho * growth, lanes.lams[-1].astype(z.dtype)), found

    blocks = -(-count // _LANES)
    padded = (jnp.pad(each, (0, -count % blocks), "edge").reshape(blocks, -1) for each in (whole.lams, whole.aims))
    found = lax.scan(solve_block, (start, jnp.ones((), start.dtype), top.astype(start.dtype)), tuple(padded))[1]
    return PathSolution(*(leaf.reshape(-1, *leaf.shape[2:])[:count] for leaf in found))


def _system(operator: Operator, varies: Array) -> System:
    if isinstance(operator, Gram):
        return ByGram(operator.matrix * (varies & varies[:, None]))
    if isinstance(operator, DenseColumns):
        return ByKernel((operator.columns * varies[:, None]).T * operator.row_weights[:, None] ** 0.5)
    times = jnp.vectorize(operator.times, signature="(p)->(p)")
    return ByProducts(lambda z: times(z * varies) * varies)


def _capacity(system: ByKernel, lanes: Lanes) -> int:
    """About the most columns in use on a path down to 1e-2 of its top, which grows with the size of the blocks."""
    (k, p), blocks = lanes.objective.xty.shape, lanes.regulariser.penalty
    size = p / blocks.count if isinstance(blocks, ColumnBlocks) else k / 2
    return max(int(2.2 * len(system.rows) * size**0.5), _LEAST_CAPACITY)


def _by_set(system: ByKernel, lanes: Lanes, first: Iterate, is_even: bool) -> tuple[PathSolution, Array]:
    """On the blocks that are nearest to entering; if a few such sets all leave out one that should, on every column."""
    regulariser, sums, capacity = lanes.regulariser, lanes.regulariser.penalty.sums, _capacity(system, lanes)
    required = lanes.in_use(regulariser.clip(0 * lanes.objective.xty))

    def remaining(found: PathSolution) -> Lanes:
        return lanes._replace(max_iter=lanes.max_iter - found.n_iter.max())

    def attempt(state: Any) -> Any:
        iterate, earlier, _, attempts = state
        priority = (lanes.entry_lams(iterate.dual) - lanes.lams[:, None]).max(0)
        members = lax.top_k(jnp.where(lanes.in_use(iterate.z), jnp.inf, priority), capacity)[1]
        left_out = jnp.asarray(lanes.varies, priority.dtype).at[members].set(0)
        chosen = lanes.varies & (sums(left_out) == 0)  # the last block may have been cut in two
        part, rows = remaining(earlier)._replace(varies=chosen).of_columns(members), system.rows[:, members]
        start = Iterate(iterate.z[..., members] * part.varies, iterate.dual[..., members], iterate.rho[members])
        found, growth = steps.solve(ByKernel(rows * part.varies), part, start, is_even)

        z = jnp.zeros_like(iterate.z).at[..., members].set(found.z)
        correlations = lanes.objective.xty - found.z @ rows.T @ system.rows
        entries = lanes.entry_lams(correlations, lanes.objective.rounding(found.z)[..., None])
        violated = (~chosen & (required | (entries > lanes.lams[:, None]))).any()
        found = found._replace(z=z, n_iter=found.n_iter + earlier.n_iter)
        return Iterate(z, correlations, iterate.rho * growth), found, violated, attempts + 1

    def on_all_columns() -> tuple[PathSolution, Array]:
        finished, more = steps.solve(system, remaining(found), iterate, is_even)
        return finished._replace(n_iter=finished.n_iter + found.n_iter), growth * more

    def is_worth_trying(state: Any) -> Array:
        iterate, _, violated, attempts = state
        return violated & (attempts < _MOST_ATTEMPTS) & (lanes.in_use(iterate.z).sum() < 0.9 * capacity)

    nothing = (jnp.zeros(first.z.shape[:2], dtype) for dtype in (first.z.dtype, bool, jnp.int32))
    start = first, PathSolution(first.z, *nothing), jnp.array(True), 0
    iterate, found, violated, _ = lax.while_loop(is_worth_trying, attempt, start)
    growth = iterate.rho[0] / first.rho[0]
    return fall_back(violated, on_all_columns, lambda: (found, growth))
