"""The design of a large or sparse X on the host, which is scaled as it is read, and never copied whole."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxreg.checks.labels import is_sparse
from jaxreg.core.arrays import Array, Matrix
from jaxreg.data import tiles
from jaxreg.data.rows import Rows
from jaxreg.solvers.robust.design import BLOCK_ELEMENTS, Design

_NARROW = 40  # columns up to which BLAS is quicker on short tiles than on all the rows


@dataclass(frozen=True, kw_only=True)
class Unscaled(Design):
    """`columns` is Xᵀ, and A = [1, X − mean]·scale."""

    mean: Array  # (p,) no more than a few sd from zero
    scale: Array  # (m,)

    def times(self, theta: Array) -> Array:
        theta = theta * self.scale
        product = theta[..., 1:] @ self.columns
        product += (theta[..., 0] - theta[..., 1:] @ self.mean)[..., None]
        return product

    def correlate(self, values: Array) -> Array:
        X, total = self.columns.T, values.sum()
        is_narrow = not is_sparse(X) and X.flags.c_contiguous and X.shape[1] <= _NARROW
        products = tiles.product(np.asarray(values)[:, None], X)[0] if is_narrow else self.columns @ values
        return np.concatenate([[total], products - total * self.mean]) * self.scale

    def take(self, rows: Any) -> Array:
        X = self._rows(rows)
        block = np.empty((len(self.scale), X.shape[0]))
        block[0] = 1
        np.subtract((X.toarray() if is_sparse(X) else X).T, self.mean[:, None], out=block[1:])
        block *= self.scale[:, None]
        return block

    def explicit(self) -> Design:
        if is_sparse(self.columns):
            return self
        return Design(self.take(slice(None)), self.weights, self.gram, self.null)

    def restricted(self, chosen: Array) -> Design:
        """The design of the `chosen` (m,) columns, which include the intercept's."""
        kept = np.flatnonzero(chosen[1:])
        design = replace(self, columns=self.columns[kept], mean=self.mean[kept], scale=self.scale[chosen]).explicit()
        return replace(design, gram=design.weighted_gram(self.weights))

    def _rows(self, index: Any) -> Matrix:
        """Of X itself, gathered in the way that is quickest for its layout."""
        return Rows(self.columns.T, self.weights, None).take(index).X

    def _gram_of(self, weights: Array, rows: Array | None = None) -> Array:
        X, total = self.columns.T, weights.sum()
        if is_sparse(X):
            X = (X if rows is None else X[rows]).tocsr()
            weighted = type(X)((X.data * weights.repeat(np.diff(X.indptr)), X.indices, X.indptr), X.shape)
            xx, sums = (X.T @ weighted).toarray(), weights @ X
        else:
            xx, sums = np.zeros((X.shape[1],) * 2), np.zeros(X.shape[1])
            roots, size = np.sqrt(weights), max(BLOCK_ELEMENTS // X.shape[1], 16 * X.shape[1])
            for start in range(0, len(weights), size):
                part = slice(start, start + size)
                block = X[part].copy() if rows is None else self._rows(rows[part])
                block *= roots[part, None]
                xx += block.T @ block
                sums += roots[part] @ block
        gram, centred = np.empty((len(self.scale),) * 2), sums - total * self.mean
        gram[0, 0], gram[0, 1:], gram[1:, 0] = total, centred, centred
        gram[1:, 1:] = xx - np.outer(centred, self.mean) - np.outer(self.mean, sums)
        return gram * self.scale * self.scale[:, None]
