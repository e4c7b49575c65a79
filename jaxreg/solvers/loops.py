"""Indexing and sums in the forms that XLA compiles to tight scalar loops."""

import jax.numpy as jnp
from jax import lax

from jaxreg.arrays import Array


def at(array: Array, index: Array) -> Array:
    """`array[index]`, without the test for a negative index that would slow a scalar loop."""
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def put(array: Array, index: Array, value: Array) -> Array:
    return lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)


def totals(*vectors: Array, largest: Array) -> tuple[Array, ...]:
    """The sum of each vector, then the largest of `largest` and 0, in one loop.

    This compiles several times faster than separate reductions. XLA also hands a long plain
    reduction to a library, which it cannot call from the one native function of `continuation`.
    """

    def combine(a: tuple[Array, ...], b: tuple[Array, ...]) -> tuple[Array, ...]:
        return *map(lax.add, a[:-1], b[:-1]), lax.max(a[-1], b[-1])

    return lax.reduce((*vectors, largest), (jnp.zeros((), largest.dtype),) * (len(vectors) + 1), combine, (0,))


def sum_of(vector: Array) -> Array:
    """The sum, by `totals`. Both of its results are used, or XLA would make it a plain reduction again."""
    total, largest = totals(vector, largest=vector)
    return total + 0 * largest
