"""Blocks of rows as leave-one-out reads them, and sums over rows that hold only a chunk's worth at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxreg.core.arrays import Array, in_jax, namespace, stop_gradient, take

T = TypeVar("T")


class Block(NamedTuple):
    """m rows. What scales with a row is multiplied by the root of its weight."""

    numbers: Array  # (m,) their positions
    row_weights: Array  # (m,) of all the rows, they add up to 1
    others: Array  # (m,) 1 − row_weights
    images: Array  # (m, r) in the unit images of the spectrum
    complement: Array  # (m,) 1 − leverage; exactly 0 for a row that the fit passes through
    residual: Array  # (m, k)
    uncertainty: Array | None = None  # (m,) how large a complement that was taken for 0 may really be
    change: Array | None = None  # (m, r + 1) zeros, with the derivative of `with_constant()` in X and the weights

    def with_constant(self, centred: bool) -> Array:
        """(m, r + 1): the images, then that of the intercept's column, or zeros if there is none."""
        root = stop_gradient(self.row_weights)[:, None] ** 0.5
        return namespace(self.images).concatenate([self.images, centred * root], axis=1)

    def padded(self, chunks: int) -> "Block":
        """With rows of weight 0 added, so that `chunks` divides their number."""
        if not (spare := -len(self.numbers) % chunks):
            return self

        def pad(array: Array, value: int = 0) -> Array:
            return jnp.pad(array, [(0, spare)] + [(0, 0)] * (array.ndim - 1), constant_values=value)

        ones = {"others": pad(self.others, 1), "complement": pad(self.complement, 1)}
        return jax.tree.map(pad, self)._replace(numbers=pad(self.numbers, -1), **ones)


def added(total: T, part: T) -> T:
    return jax.tree.map(lambda a, b: a + b, total, part)


def reduce_chunks(function: Callable[[Block], T], block: Block, chunks: int, combine: Callable[[T, T], T] = added) -> T:
    """`function` of each of that many chunks of rows, combined, starting from zeros.

    In reverse mode a chunk is computed again, since keeping what each needs would undo the saving.
    """
    if chunks == 1:
        return function(block)
    stacked = jax.tree.map(lambda a: jnp.reshape(a, (chunks, -1, *a.shape[1:])), block.padded(chunks))
    function = jax.checkpoint(function)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, take(stacked, 0)))
    return lax.scan(lambda total, chunk: (combine(total, function(chunk)), None), zeros, stacked)[0]


def over_rows(left: Array, right: Array) -> Array:
    """Σᵢ leftᵢ ⊗ rightᵢ. Rows that are sharded explicitly must be told where their sum goes."""
    if not in_jax(left, right):
        return (left.T @ right.reshape(len(right), -1)).reshape(left.shape[1:] + right.shape[1:])
    return jnp.tensordot(left, right, (0, 0), out_sharding=_everywhere(right))


def replicated(array: Array) -> Any:
    return array if (sharding := _everywhere(array)) is None else jax.reshard(array, sharding)


def _everywhere(like: Array) -> jax.NamedSharding | None:
    mesh = jax.typeof(like).sharding.mesh
    return jax.NamedSharding(mesh, jax.P()) if mesh.explicit_axes else None
