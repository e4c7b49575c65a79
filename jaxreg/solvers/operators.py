"""Three ways to multiply by the Gram matrix G of the scaled columns.

Each has `times`, for whole vectors, and the scalar steps of coordinate descent, which keep a cache
that is linear in z: `add` moves one coordinate, and `entry` reads (G·z)ⱼ.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxreg.core.arrays import Array
from jaxreg.core.loops import at, put, sum_of

_LIBRARY_LENGTH = 2048  # XLA may hand a longer product to a library: see `totals`


class Gram(NamedTuple):
    """G itself. The cache is G·z."""

    matrix: Array  # (p, p)

    def times(self, z: Array) -> Array:
        return z @ self.matrix

    def empty(self) -> Array:
        return jnp.zeros(len(self.matrix), self.matrix.dtype)

    def add(self, cache: Array, j: Array, step: Array) -> Array:
        return cache + step * at(self.matrix, j)

    def entry(self, cache: Array, j: Array) -> Array:
        return at(cache, j)


class DenseColumns(NamedTuple):
    """The centred, scaled columns. The cache is the weighted fitted values."""

    columns: Array  # (p, n)
    row_weights: Array  # (n,) weights that add up to 1

    def correlate(self, values: Array) -> Array:
        return values @ self.columns.T

    def times(self, z: Array) -> Array:
        return self.correlate(z @ self.columns * self.row_weights)

    def empty(self) -> Array:
        return jnp.zeros_like(self.row_weights)

    def add(self, cache: Array, j: Array, step: Array) -> Array:
        return cache + step * self.row_weights * at(self.columns, j)

    def entry(self, cache: Array, j: Array) -> Array:
        column = at(self.columns, j)
        return jnp.vdot(column, cache) if len(cache) < _LIBRARY_LENGTH else sum_of(column * cache)


class SparseColumns(NamedTuple):
    """Scaled columns in CSC form, centred only implicitly.

    The cache is the weighted, uncentred fitted values, and their mean.
    """

    values: Array  # (stored,)
    rows: Array  # (stored,)
    owners: Array  # (stored,) the column of each value
    starts: Array  # (p + 1,)
    mean: Array  # (p,)
    row_weights: Array  # (n,) weights that add up to 1

    def correlate(self, values: Array) -> Array:
        sums = jax.ops.segment_sum(self.values * jnp.asarray(values)[self.rows], self.owners, len(self.mean))
        return sums - self.mean * values.sum()

    def times(self, z: Array) -> Array:
        fitted = jax.ops.segment_sum(self.values * jnp.asarray(z)[self.owners], self.rows, len(self.row_weights))
        return self.correlate(self.row_weights * (fitted - self.mean @ z))

    def empty(self) -> tuple[Array, Array]:
        return jnp.zeros_like(self.row_weights), jnp.zeros((), self.row_weights.dtype)

    def add(self, cache: Any, j: Array, step: Array) -> Any:
        def add_one(i: Array, fitted: Array) -> Array:
            row = at(self.rows, i)
            return put(fitted, row, at(fitted, row) + step * at(self.row_weights, row) * at(self.values, i))

        fitted = lax.fori_loop(at(self.starts, j), at(self.starts, j + 1), add_one, cache[0])
        return fitted, cache[1] + step * at(self.mean, j)

    def entry(self, cache: Any, j: Array) -> Array:
        def add_one(i: Array, total: Array) -> Array:
            return total + at(self.values, i) * at(cache[0], at(self.rows, i))

        return lax.fori_loop(at(self.starts, j), at(self.starts, j + 1), add_one, -cache[1] * at(self.mean, j))


Operator = Gram | DenseColumns | SparseColumns
