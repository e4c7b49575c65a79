"""Leverage and the robust covariances of a large sparse X, at a cost that follows its stored entries.

The coordinates of a row are dense, so they are never formed. Products are taken among the columns, and mapped to the
basis afterwards. That squares the condition number, so it is done only where this is small.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxreg.checks.labels import is_sparse
from jaxreg.core.arrays import Array
from jaxreg.data.rows import Rows
from jaxreg.data.sample import Sample
from jaxreg.statistics.basis import Basis, may_square
from jaxreg.statistics.clusters import Partition

_BLOCK = 2**17
_SPARSE_COST = 100  # of one product of stored entries, in products by BLAS


class SparseRows(NamedTuple):
    """The rows less the origin. A constant and the columns that are mostly stored are kept dense."""

    dense: Array  # (n, d)
    rest: Any  # (n, s), in CSR form
    order: Array  # (d − 1 + s,) the position in X of each column after the constant
    mapping: Array  # (d + s, q) to the coordinates of the basis

    def fitted(self, coef: Array, intercept: Array) -> Array:
        """(n, k) from `coef` (k, p), and the intercept (k,) about the origin."""
        ordered, d = np.concatenate([intercept[None], coef.T[self.order]]), self.dense.shape[1]
        return self.dense @ ordered[:d] + self.rest @ ordered[d:]

    def lengths(self) -> Array:
        """(n,) the squared length of each row's coordinates."""
        inverse, d, rest = self.mapping @ self.mapping.T, self.dense.shape[1], self.rest
        across = rest @ (2 * inverse[d:, :d])
        across += self.dense @ inverse[:d, :d]
        lengths, sizes = np.einsum("nd,nd->n", across, self.dense), np.diff(rest.indptr)
        for size in np.flatnonzero(np.bincount(sizes)[1:]) + 1:
            alike, step = np.flatnonzero(sizes == size), 1 + _BLOCK // size**2
            for rows in np.split(alike, range(step, len(alike), step)):
                places = rest.indptr[rows] + np.arange(size)[:, None]
                columns, values = rest.indices[places].astype(int) + d, rest.data[places]
                pairs = inverse.take(columns[:, None] * len(inverse) + columns)
                lengths[rows] += np.einsum("am,abm,bm->m", values, pairs, values)
        return lengths

    def meat(self, scores: Array, lags: int, used: Array) -> Array:
        """(q, q) as a `Sandwich` sums it, for `scores` (n,). Only the `used` rows take up time."""
        dense, rest = self.dense * scores[:, None], self.rest.copy()
        rest.data *= scores.repeat(np.diff(rest.indptr))
        if lags and not used.all():
            dense, rest = dense[used], rest[used]
        products = _cross(dense, rest, dense, rest)
        for lag in range(1, lags + 1):
            lagged = _cross(dense[lag:], rest[lag:], dense[:-lag], rest[:-lag])
            products += (1 - lag / (lags + 1)) * (lagged + lagged.T)
        return self.mapping.T @ products @ self.mapping

    def cluster_meat(self, scores: Array, partition: Partition) -> Array:
        """(q, q) the sum of the outer products of the clusters' totals."""
        dense, rest = partition.totals(self.dense, scores), partition.totals(self.rest.tocsc(), scores).tocsr()
        if _is_worth_keeping_sparse(rest, 1):
            return self.mapping.T @ _cross(dense, rest, dense, rest) @ self.mapping
        products, step = np.zeros((len(self.mapping),) * 2), 4 * len(self.mapping)
        for start in range(0, len(dense), step):
            totals = np.hstack([dense[start : start + step], rest[start : start + step].toarray()])
            products += totals.T @ totals
        return self.mapping.T @ products @ self.mapping


def sparse_rows(sample: Sample, basis: Basis, lags: int) -> SparseRows | None:
    """None unless X is sparse, and reading it in dense blocks would be slower."""
    rows: Rows | None = sample.rows
    if rows is None or not is_sparse(X := rows.X) or not may_square(rows, basis.amplification(sample.scale) ** 2):
        return None
    is_full = (2 * np.bincount(X.indices, minlength=X.shape[1]) > X.shape[0]) | (basis.origin != 0)
    full, others = np.flatnonzero(is_full), np.flatnonzero(~is_full)
    if not _is_worth_keeping_sparse(rest := X[:, others], lags + 1):
        return None
    dense, order = np.ones((X.shape[0], 1 + len(full))), np.concatenate([full, others])
    np.subtract(X[:, full].toarray(), basis.origin[full], out=dense[:, 1:])
    mapping = np.concatenate([basis.of_rows(np.zeros((1, X.shape[1]))), basis.mapping[order]])
    return SparseRows(dense, rest, order, mapping)


def _is_worth_keeping_sparse(matrix: Any, products: int) -> bool:
    sizes = np.diff(matrix.indptr).astype(float)
    return products * _SPARSE_COST * np.einsum("n,n->", sizes, sizes) < len(sizes) * matrix.shape[1] ** 2


def _cross(dense: Array, rest: Any, other_dense: Array, other_rest: Any) -> Array:
    """[dense, rest]ᵀ·[other_dense, other_rest]."""
    top = [dense.T @ other_dense, (other_rest.T @ dense).T]
    return np.block([top, [rest.T @ other_dense, (rest.T @ other_rest).toarray()]])
