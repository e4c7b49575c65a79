"""The scaled columns of a sample whose Gram matrix is not built: wide data, or a very sparse answer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import jax
import numpy as np

from jaxreg.arrays import Array, in_jax, namespace
from jaxreg.data.inputs import require_square_fits
from jaxreg.data.sample import Sample
from jaxreg.frames import is_sparse
from jaxreg.solvers.operators import DenseColumns, Gram, Operator, SparseColumns

_BLOCK_ELEMENTS = 2**19


def operator_of(sample: Sample) -> Operator:
    return Columns(sample).operator if sample.by_columns else Gram(sample.gram)


class Columns:
    """Z = (X − mean) / scale, which is (n, p), formed only in pieces while X is on the host."""

    def __init__(self, sample: Sample) -> None:
        assert sample.rows is not None
        rows, moments, (n, p) = sample.rows, sample.moments, sample.rows.X.shape
        self.sample, self.scale, self.sparse = sample, sample.scale, is_sparse(rows.X)
        xp = namespace(rows.X)
        self.share = (xp.ones(n, rows.y.dtype) if rows.weights is None else rows.weights) / moments.weight
        self.y = rows.y - moments.origin[p:] - moments.offset[p:]
        # Centring by the rank-one term alone is free, but loses as many digits as mean/sd has.
        origin = moments.origin
        if rows.on_host and not self.sparse and (abs(moments.x_mean) <= 64 * self.scale)[sample.varies].all():
            origin = np.where(np.r_[sample.varies, np.ones(len(moments.yy), bool)], 0, origin)
        self._mean = (moments.origin - origin + moments.offset)[:p]
        if p > n or self.sparse or not rows.on_host:
            rows, origin = replace(rows, X=next(rows.blocks(origin, n)).X), np.zeros(len(origin))
        self._rows, self._origin = rows, origin

    def take(self, columns: Array | slice = slice(None)) -> Array:
        """(n, m): these columns of Z."""
        X = self._rows.X
        X = (
            X.take(columns, axis=1)
            if type(X) is np.ndarray and X.flags.c_contiguous and not isinstance(columns, slice)
            else X[:, columns]
        )
        X = X.toarray() if self.sparse else X
        if (origin := self._origin[: len(self.scale)][columns]).any():
            X = X - origin
        block = X - self._mean[columns]
        block *= (1 / self.scale)[columns]
        return block

    def correlate(self, values: Array) -> Array:
        """values (m, n) @ Z."""
        if in_jax(values, self.scale):
            return jax.vmap(self.operator.correlate)(values)
        rows = self._rows
        in_place = rows.X.dtype == np.float64 and not self._origin.any()
        size = len(self.share) if in_place else rows.block_size
        blocks = enumerate(rows.blocks(self._origin, size))
        products = (values[:, i * size : (i + 1) * size] @ block.X for i, block in blocks)
        total = next(products)
        for product in products:
            total += product
        total -= values.sum(axis=1, keepdims=True) * self._mean
        total *= 1 / self.scale
        return total

    def kernel(self, weights: Array) -> Array:
        """(n, n): Z·diag(weights)·Zᵀ."""
        require_square_fits(len(self.share))
        if not self.sparse:
            kernel = 0
            for part in self._column_blocks():
                block = self.take(part)
                block *= weights[part] ** 0.5
                kernel += block @ block.T
            return kernel
        X, weights = self._rows.X, weights / self.scale**2
        lean = X @ (weights * self._mean) - weights @ self._mean**2 / 2
        return (X.multiply(weights).tocsr() @ X.T).toarray() - lean - lean[:, None]

    def _column_blocks(self) -> Iterator[slice]:
        n, p = self._rows.X.shape
        size = max(_BLOCK_ELEMENTS // n, 2 * n) if self._rows.on_host else p
        return (slice(start, start + size) for start in range(0, p, size))

    @cached_property
    def operator(self) -> DenseColumns | SparseColumns:
        if not self.sparse:
            return DenseColumns(self.take().T, self.share)
        X = self._rows.X.tocsc()
        values = X.data / np.repeat(self.scale, np.diff(X.indptr))
        # Pad to one of a few lengths, so that matrices of about the same size share a compiled loop.
        padding = 0, 2 ** (X.nnz + 1).bit_length() - X.nnz
        index = np.int32 if X.nnz < 2**31 else np.int64
        rows, starts = np.pad(X.indices, padding).astype(index), X.indptr.astype(index)
        return SparseColumns(np.pad(values, padding), rows, starts, self._mean / self.scale, self.share)
