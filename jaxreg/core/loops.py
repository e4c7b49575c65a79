"""Indexing and sums in the forms that XLA compiles to tight scalar loops."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax

from jaxreg.core.arrays import Array, in_jax


def at(array: Array, index: Array) -> Array:
    """`array[index]`, without the test for a negative index that would slow a scalar loop."""
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def put(array: Array, index: Array, value: Array) -> Array:
    return lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)


def totals(*vectors: Array, largest: Array) -> tuple[Array, ...]:
    """The sum of each vector, then the largest of `largest` and 0, in one loop."""
    return reductions(vectors, [largest])


def reductions(sums: Sequence[Array], maxima: Sequence[Array] = ()) -> tuple[Array, ...]:
    """Along the last axis: the sum of each of `sums`, then the largest of 0 and each of `maxima`, in one loop.

    This compiles several times faster than separate reductions. XLA also hands a long plain
    reduction to a library, which it cannot call from the one native function of `continuation`.
    """
    if not in_jax(sums, maxima):
        return *(each.sum(-1) for each in sums), *(each.max(-1, initial=0) for each in maxima)

    def combine(a: tuple[Array, ...], b: tuple[Array, ...]) -> tuple[Array, ...]:
        return tuple((lax.add if i < len(sums) else lax.max)(a[i], b[i]) for i in range(len(a)))

    operands = *sums, *maxima
    return lax.reduce(operands, tuple(jnp.zeros((), each.dtype) for each in operands), combine, (operands[0].ndim - 1,))


def sum_of(vector: Array) -> Array:
    """The sum, by `totals`. Both of its results are used, or XLA would make it a plain reduction again."""
    total, largest = totals(vector, largest=vector)
    return total + 0 * largest
