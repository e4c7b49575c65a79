"""The moments, leverage and robust covariances of a large sparse X, at a cost that follows its stored entries.

The coordinates of a row are dense, so they are never formed. Products are taken among the columns, and mapped to the
basis afterwards. That squares the condition number, so it is done only where this is small.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxreg.checks.labels import is_sparse
from jaxreg.core.arrays import Array, Number
from jaxreg.data.inputs import require_square_fits
from jaxreg.data.moments import Moments
from jaxreg.data.rows import Rows, RowVector, column_sums, mean_of
from jaxreg.statistics.basis import MOST_SPARSE_AMPLIFICATION, Basis, may_square
from jaxreg.statistics.clusters import Partition

_BLOCK = 2**17
_SPARSE_COST = 100  # of one product of stored entries, in products by BLAS


class SparseRows(NamedTuple):
    """The rows less `origin`. A constant and the columns that are mostly stored are kept dense."""

    dense: Array  # (n, d)
    rest: Any  # (n, s), in CSR form
    order: Array  # (d − 1 + s,) the position in X of each column after the constant
    origin: Array  # (p,)

    def moments(self, y: Array, weights: Array | None) -> Moments:
        """As `measure` gives them, but with the products of the dense columns left to BLAS."""
        require_square_fits(len(self.order))
        count, total = (len(y), len(y)) if weights is None else (np.count_nonzero(weights), weights.sum())
        y_origin, places = mean_of(y, weights), 1 + np.argsort(self.order)
        y, weighted = y - y_origin, self if weights is None else self._scaled(weights)
        xx = _cross(self.dense, self.rest, weighted.dense, weighted.rest) / (total or 1)
        xy = np.concatenate([weighted.dense.T @ y, weighted.rest.T @ y]) / (total or 1)
        offset, yy = RowVector(xx[0, places], xy[0]), column_sums(y * y, weights) / (total or 1)
        sizes = np.asarray(count, float), np.asarray(total, float)
        about_origin = Moments(*sizes, RowVector(self.origin, y_origin), offset, xx[places][:, places], xy[places], yy)
        return about_origin.with_products(offset.map(np.atleast_2d), -np.ones(1))

    def mapping(self, basis: Basis) -> Array:
        """(d + s, q) from these columns to the coordinates of the basis."""
        return np.concatenate([basis.of_rows((self.origin - basis.origin)[None]), basis.mapping[self.order]])

    def suits(self, amplification: Number, lags: int) -> bool:
        """Whether these rows serve better than dense blocks, for a basis with this `amplification`."""
        return bool(amplification**2 <= MOST_SPARSE_AMPLIFICATION) and _is_worth_keeping_sparse(self.rest, lags + 1)

    def residuals(self, y: Array, moments: Moments, coef: Array) -> Array:
        """(n, k) for `coef` (k, p)."""
        intercept = moments.intercept(coef) + coef @ (self.origin - moments.origin.x)
        ordered, d = np.concatenate([intercept[None], coef.T[self.order]]), self.dense.shape[1]
        return y - moments.origin.y - self.dense @ ordered[:d] - self.rest @ ordered[d:]

    def lengths(self, basis: Basis) -> Array:
        """(n,) the squared length of each row's coordinates."""
        mapping, d, rest = self.mapping(basis), self.dense.shape[1], self.rest
        inverse = mapping @ mapping.T
        lengths, sizes = np.zeros(len(self.dense)), np.diff(rest.indptr)
        for column, products in zip(self.dense.T, inverse[:d], strict=True):
            lengths += column * (self.dense @ products[:d] + rest @ (2 * products[d:]))
        for size in np.flatnonzero(np.bincount(sizes)[1:]) + 1:
            alike, step = np.flatnonzero(sizes == size), 1 + _BLOCK // size**2
            for rows in np.split(alike, range(step, len(alike), step)):
                places = rest.indptr[rows] + np.arange(size)[:, None]
                columns, values = rest.indices[places].astype(int) + d, rest.data[places]
                pairs = inverse.take(columns[:, None] * len(inverse) + columns)
                lengths[rows] += np.einsum("am,abm,bm->m", values, pairs, values)
        return lengths

    def meat(self, basis: Basis, scores: Array, lags: int, used: Array) -> Array:
        """(q, q) as a `Sandwich` sums it, for `scores` (n,). Only the `used` rows take up time."""
        (dense, rest, *_), mapping = self._scaled(scores), self.mapping(basis)
        if lags and not used.all():
            dense, rest = dense[used], rest[used]
        products = _cross(dense, rest, dense, rest)
        for lag in range(1, lags + 1):
            lagged = _cross(dense[lag:], rest[lag:], dense[:-lag], rest[:-lag])
            products += (1 - lag / (lags + 1)) * (lagged + lagged.T)
        return mapping.T @ products @ mapping

    def cluster_meat(self, basis: Basis, scores: Array, partition: Partition) -> Array:
        """(q, q) the sum of the outer products of the clusters' totals."""
        mapping = self.mapping(basis)
        dense, rest = partition.totals(self.dense, scores), partition.totals(self.rest.tocsc(), scores).tocsr()
        if _is_worth_keeping_sparse(rest, 1):
            return mapping.T @ _cross(dense, rest, dense, rest) @ mapping
        products, step = np.zeros((len(mapping),) * 2), 4 * len(mapping)
        for start in range(0, len(dense), step):
            totals = np.hstack([dense[start : start + step], rest[start : start + step].toarray()])
            products += totals.T @ totals
        return mapping.T @ products @ mapping

    def _scaled(self, factors: Array) -> "SparseRows":
        rest = self.rest.copy()
        rest.data *= factors.repeat(np.diff(rest.indptr))
        return self._replace(dense=self.dense * factors[:, None], rest=rest)


def sparse_rows(rows: Rows | None) -> SparseRows | None:
    """None unless X is large and sparse."""
    if rows is None or not is_sparse(X := rows.X) or not may_square(rows, 1):
        return None
    weights = np.ones(X.shape[0]) if rows.weights is None else rows.weights
    stored = type(X)((np.ones(X.nnz), X.indices, X.indptr), shape=X.shape)
    is_full = 2 * (weights @ stored) > weights.sum()  # no other column can have a mean beyond its sd
    full, others, origin = np.flatnonzero(is_full), np.flatnonzero(~is_full), np.zeros(X.shape[1])
    dense = np.ones((X.shape[0], 1 + len(full)), order="F")
    dense[:, 1:] = X[:, full].toarray()
    for j, column in zip(full, dense.T[1:], strict=True):
        # A column within two sd of zero stays there, which spares the solver's passes the subtraction.
        if 5 * (weights @ column) ** 2 > 4 * weights.sum() * np.einsum("n,n,n->", weights, column, column):
            origin[j] = mean_of(column[:, None], rows.weights)[0]
            column -= origin[j]
    return SparseRows(dense, X[:, others], np.concatenate([full, others]), origin)


def _is_worth_keeping_sparse(matrix: Any, products: int) -> bool:
    sizes = np.diff(matrix.indptr).astype(float)
    return products * _SPARSE_COST * np.einsum("n,n->", sizes, sizes) < len(sizes) * matrix.shape[1] ** 2


def _cross(dense: Array, rest: Any, other_dense: Array, other_rest: Any) -> Array:
    """[dense, rest]ᵀ·[other_dense, other_rest]."""
    # A column at a time, or SciPy would copy the dense ones into rows.
    across = np.array([other_rest.T @ column for column in dense.T])
    down = across.T if other_dense is dense else np.transpose([rest.T @ column for column in other_dense.T])
    return np.block([[dense.T @ other_dense, across], [down, (rest.T @ other_rest).toarray()]])
