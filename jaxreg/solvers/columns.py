"""The scaled columns of a sample whose Gram matrix is not built: wide data, or a very sparse answer."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxreg.checks.labels import is_sparse
from jaxreg.core.arrays import Array, Matrix, Number, absolute, aligned_zeros, in_jax, namespace, stop_gradient
from jaxreg.core.linalg import gram_of
from jaxreg.core.threads import MOST_SIDE, dot
from jaxreg.data.inputs import require_square_fits
from jaxreg.data.rows import Rows, RowVector
from jaxreg.data.sample import Sample
from jaxreg.data.sums import add_up
from jaxreg.solvers.operators import DenseColumns, Gram, Operator, SparseColumns

_BLOCK_ELEMENTS = 2**19


def operator_of(sample: Sample) -> Operator:
    return Columns(sample).operator if sample.by_columns else Gram(sample.gram)


def stretch_of(l2: Array, penalised: Array) -> Array:
    """(p,) what to multiply each `penalised` column by, for its L2 weight to become 1; 0 for the others."""
    xp = namespace(l2, penalised)
    return penalised / xp.sqrt(xp.where(penalised, l2, 1))


def positions(chosen: Array, capacity: int) -> tuple[Array, Array]:
    """Up to `capacity` column numbers that include the first of the `chosen` (p,), and which of them are chosen.

    On the host they are just those, or one other if there are none. In JAX there are always `capacity` of them.
    """
    if not in_jax(chosen):
        index: Any = np.flatnonzero(chosen)[:capacity] if chosen.any() else np.zeros(1, int)
    else:
        index = slice(None) if capacity == len(chosen) else (~chosen).argsort(stable=True)[:capacity]
    return index, chosen[index]


def scattered(values: Array, index: Array, p: int) -> Array:
    """(p,) with `values` at the `positions` given, and zeros elsewhere."""
    if in_jax(values):
        return values if len(values) == p else jax.numpy.zeros(p, values.dtype).at[index].set(values)
    whole = np.zeros(p, values.dtype)
    whole[index] = values
    return whole


class Columns:
    """Z = (X − mean) / scale, which is (n, p), formed only in pieces while X is on the host.

    A wide X that has to be converted or shifted is copied once, unless only a `few_passes` are to be made.
    """

    def __init__(self, sample: Sample, few_passes: bool = False) -> None:
        assert sample.rows is not None
        rows, moments, (n, p) = sample.rows, sample.moments, sample.rows.X.shape
        self.sample, self.scale, self.sparse = sample, sample.scale, is_sparse(rows.X)
        included, self._traced_mask = sample.settings.included, None
        if in_jax(included):
            self._traced_mask = included
        elif included is not None:  # an infinite scale makes a column zero
            self.scale = namespace(self.scale).where(included, self.scale, np.inf)
        xp = namespace(rows.X)
        self.row_weights = (xp.ones(n, rows.y.dtype) if rows.weights is None else rows.weights) / moments.weight
        self.y = rows.y - moments.origin.y - moments.offset.y
        # Centring by the rank-one term alone is free, but loses as many digits as mean/sd has.
        origin = moments.origin
        if rows.on_host and not self.sparse and (absolute(moments.x_mean) <= 64 * self.scale).all():
            origin = RowVector(origin.x * (moments.x_variance < 1e-4 * moments.x_mean**2), 0 * origin.y)
        self._mean = moments.origin.x - origin.x + moments.offset.x
        if (p > n and not few_passes) or self.sparse or not rows.on_host:
            rows, origin = replace(rows, X=next(rows.blocks(origin, n)).X), RowVector(np.zeros(p), np.zeros(()))
        self._rows, self._origin = rows, origin

    def take(self, columns: Array | slice = slice(None), stretch: Number = 1) -> Array:
        """(n, m): these columns of Z, times their `stretch`."""
        block = self.centred(columns)
        block *= stretch / self.scale[columns]
        return block if self._traced_mask is None else block * self._traced_mask[columns]

    def whole(self) -> Array:
        """`take()`. Long host rows are scaled block by block, on threads, into memory that XLA can read in place."""
        rows = self._rows
        if rows.most_threads == 1 or in_jax(self.scale, self._traced_mask):
            return self.take()
        Z, inverse, size = aligned_zeros(rows.X.shape), 1 / self.scale, rows.block_size

        def fill(span: Rows, first: int) -> None:
            for i, block in enumerate(span.blocks(self._origin, size)):
                part = Z[first + i * size :][: len(block.y)]
                np.subtract(block.X, self._mean, out=part)
                part *= inverse

        rows.in_spans(fill)
        return Z

    def centred(self, columns: Array | slice = slice(None)) -> Array:
        """(n, m): these columns of X, less their means."""
        X = self._rows.X
        gathers = self._rows.on_host and not self.sparse and X.flags.c_contiguous and not isinstance(columns, slice)
        X = X.take(columns, axis=1) if gathers else X[:, columns]
        X = X.toarray() if self.sparse else X
        if (origin := self._origin.x[columns]).any():
            X = X - origin
        return X - self._mean[columns]

    def combine(self, z: Array, columns: Array | slice = slice(None)) -> Array:
        """(m, n): z (m, len(columns)) times these host columns of Z."""
        if self._origin.x.any():
            return z @ self.take(columns).T
        coef, X = z / self.scale[columns], self._by_columns if self.sparse else self._rows.X
        return coef @ X[:, columns].T - (coef @ self._mean[columns])[:, None]

    def correlate(self, values: Array) -> Array:
        """values (m, n) @ Z."""
        if not self._rows.on_host:
            return values @ self.take()
        if in_jax(values, self.scale):
            return jax.vmap(self.operator.correlate)(values)
        rows = replace(self._rows, X=self._by_columns) if self.sparse else self._rows
        (n, p), in_place = rows.X.shape, rows.is_read_in_place(self._origin)
        size = n if in_place else rows.block_size

        def of_span(span: Rows, first: int) -> Array:
            own, blocks = values[:, first : first + len(span.y)], enumerate(span.blocks(self._origin, size))
            return add_up(dot(own[:, i * size : (i + 1) * size], block.X) for i, block in blocks)

        def of_columns(parts: Iterable[slice]) -> Array:
            return np.hstack([values @ rows.of_columns(part, self._origin).X for part in parts])

        total = (
            add_up(rows.in_spans(of_span)) if in_place or p <= n else np.hstack(rows.in_column_spans(of_columns, 64))
        )
        total -= values.sum(axis=1, keepdims=True) * self._mean
        total *= 1 / self.scale
        return total

    def from_dual(self, dual: Array, stretch: Array) -> Array:
        """z (m, p) for the dual variables (m, n) of `kernel(stretch)`, with the roots of the weights in them."""
        values = dual * stop_gradient(self.row_weights) ** 0.5
        if not self._rows.on_host:  # the same copy of X as the kernel's
            return values @ (self.take(stretch=stretch)) * stretch
        z = self.correlate(values)
        z *= stretch**2
        return z

    def gram(self) -> Gram:
        """The whole p×p matrix, without derivatives."""
        rows, settings = self.sample.rows, self.sample.settings
        if rows and len(self.row_weights) > len(self.scale):  # tall rows are reduced in place, which spares a copy of X
            return Gram(Sample.of_rows(rows, settings).moments.xx / self.scale / self.scale[:, None])
        weighted = stop_gradient(self.take()) * stop_gradient(self.row_weights)[:, None] ** 0.5
        return Gram(weighted.T @ weighted)

    def block(self, columns: Array) -> Array:
        """(m, m): the Gram matrix of these columns, without derivatives."""
        if in_jax(columns) and self.sparse:
            chosen = jax.nn.one_hot(columns, len(self.scale))
            return jax.vmap(stop_gradient(self.operator).times)(chosen)[:, columns]
        taken = stop_gradient(jax.numpy.asarray(self.take())[:, columns] if in_jax(columns) else self.take(columns))
        return taken.T * stop_gradient(self.row_weights) @ taken

    def kernel(self, stretch: Array) -> Array:
        """(n, n): Z·diag(stretch²)·Zᵀ."""
        require_square_fits(len(self.row_weights))
        if not self._rows.on_host:
            return gram_of(self.take(stretch=stretch), 1)
        if not self.sparse:
            return self._dense_kernel(stretch)
        X, weights = self._rows.X, (stretch / self.scale) ** 2
        mean_term = X @ (weights * self._mean) - weights @ self._mean**2 / 2
        return (X.multiply(weights).tocsr() @ X.T).toarray() - mean_term - mean_term[:, None]

    def _dense_kernel(self, stretch: Array) -> Array:
        n, p = self._rows.X.shape

        def of_span(parts: Iterable[slice]) -> Array:
            return add_up((block := self.take(part, stretch[part])) @ block.T for part in parts)

        if n > MOST_SIDE or in_jax(stretch, self.scale):
            size = max(_BLOCK_ELEMENTS // n, 2 * n)
            return of_span(slice(start, start + size) for start in range(0, p, size))
        return add_up(self._rows.in_column_spans(of_span, 2 * n))

    @cached_property
    def operator(self) -> DenseColumns | SparseColumns:
        p = len(self.scale)
        return self.sparse_operator(np.arange(p), p) if self.sparse else DenseColumns(self.take().T, self.row_weights)

    def sparse_operator(self, columns: Array, width: int, stored: int = 0) -> SparseColumns:
        """These columns, then empty ones up to `width`, with room for at least `stored` values."""
        X = self._by_columns[:, columns]
        owners = np.repeat(np.arange(len(columns), dtype=X.indices.dtype), np.diff(X.indptr))
        # Pad to one of a few lengths, so that matrices of about the same size share a compiled loop.
        typical = 2 * width * self._by_columns.nnz // len(self.scale) if len(columns) < len(self.scale) else 0
        padding, spare = (0, 2 ** max(X.nnz, stored, typical).bit_length() - X.nnz), (0, width - len(columns))
        values, rows, owners = (np.pad(a, padding) for a in (X.data / self.scale[columns][owners], X.indices, owners))
        mean = np.pad(self._mean[columns] / self.scale[columns], spare)
        if self._traced_mask is not None:  # the columns are then all of them, in order
            values, mean = values * self._traced_mask[owners], mean * self._traced_mask
        return SparseColumns(values, rows, owners, np.pad(X.indptr, spare, "edge"), mean, self.row_weights)

    @cached_property
    def _by_columns(self) -> Matrix:
        return self._rows.X.tocsc()
