"""Factorise many small systems at once, by operations that each run along all of them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.core.arrays import Array, in_jax, namespace
from jaxreg.core.linalg import MAX_ERROR
from jaxreg.core.loops import at, put

_MOST_UNROLLED = 8


def dot(a: Array, b: Array) -> Array:
    """Σ a·b along the first axis. XLA's own sum calls a library, which is several times slower than these additions."""
    if not in_jax(a, b):
        return np.einsum("i...,i...->...", a, b)
    if len(a) <= _MOST_UNROLLED:
        return functools.reduce(jnp.add, map(jnp.multiply, a, b))
    return lax.scan(lambda total, pair: (total + pair[0] * pair[1], None), jnp.zeros_like(a[0] * b[0]), (a, b))[0]


def factored(system: Array) -> Array:
    """[R, R·b] from [G, b] (p, p + k, N), where G has a unit diagonal, R is lower triangular and RᵀR = G⁻¹.

    A row is zero if its pivot is lost in rounding. A NumPy array is overwritten.

    Step j finds row j of R, and beyond the diagonal that of Cholesky's upper factor U. Only step j reads column j of U.
    """
    if in_jax(system):
        return _factored_in_jax(system)
    for j, row in enumerate(system):
        row[:j] = 0
        row -= dot(system[:j, j, None], system[:j])
        scale = _inverse_root(row[j])
        system[:j, j], row[j] = 0, 1
        row *= scale
    return system


@jax.custom_jvp
def _factored_in_jax(system: Array) -> Array:
    """U is masked rather than cleared, and a step stores one row before it finds the next, so XLA copies nothing."""
    p, column = len(system), np.arange(system.shape[1])[:, None]

    def step(j: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        found, row = carry
        found = put(found, j, jnp.where(column == j, 1, row) * _inverse_root(at(row, j)))

        def less_row(i: Array, row: Array) -> Array:
            earlier = at(found, i)
            return row - at(earlier, j + 1) * jnp.where((column > i) & (column <= j), 0, earlier)

        return found, lax.fori_loop(0, j + 1, less_row, at(system, j + 1) * (column > j))

    found = lax.fori_loop(0, p, step, (jnp.zeros_like(system), system[0]))[0]
    return jnp.where((column > np.arange(p)[:, None, None]) & (column < p), 0, found)


@_factored_in_jax.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """dR = −Φ(R·dG·Rᵀ)·R, where Φ keeps the lower triangle and half of the diagonal."""
    solved, p = _factored_in_jax(*primals), len(primals[0])

    def times(left: Array, right: Array) -> Array:
        return dot(left.swapaxes(0, 1)[:, :, None], right[:, None])

    moved = times(solved[:, :p], tangents[0])
    lower = (
        times(moved[:, :p], solved[:, :p].swapaxes(0, 1)) * (np.tri(p) - np.eye(p) / 2).astype(moved.dtype)[..., None]
    )
    return solved, moved * (np.arange(solved.shape[1]) >= p)[:, None] - times(lower, solved)


def _inverse_root(pivot: Array) -> Array:
    xp, least = namespace(pivot), np.finfo(pivot.dtype).eps / MAX_ERROR
    return (pivot > least) / xp.sqrt(xp.maximum(pivot, least))
