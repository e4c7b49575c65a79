"""The rows of a problem, and reading them in blocks that fit the cache."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np

from jaxreg.checks.labels import is_sparse
from jaxreg.core.arrays import Array, Flag, Matrix, Number, namespace
from jaxreg.core.execution import unless_traced
from jaxreg.core.threads import MOST_SIDE, dot, in_threads
from jaxreg.stored import stored

T = TypeVar("T")

_BLOCK_ELEMENTS = 2**17
_ORIGIN_ROWS, _LEAST_ORIGIN_ROWS = 64, 16
_LONG, _MOST_SPANS = 2**18, 64  # threads pay from this many numbers in X and y
_MOST_COLUMN_SPANS = 16  # each may return an n×n matrix
_NUMBERS_PER_THREAD = 2**21  # keeps the threads' copies of their blocks to a small share of X
_ONES = np.ones(4096)

# glibc hands freed memory back to the system once there is twice as much as the largest array yet freed (mallopt(3)).
# Until one this large has been, each block's arrays are paged in afresh, which can triple the time of a pass.
np.empty(8 * _BLOCK_ELEMENTS)


@stored
@jax.tree_util.register_dataclass
@dataclass
class RowVector:
    """A value for each column of X and of y. They are kept apart, so that a `vmap` over y leaves those of X shared."""

    x: Array  # (…, p)
    y: Array  # (…, k)

    def __add__(self, other: "RowVector") -> "RowVector":
        return RowVector(self.x + other.x, self.y + other.y)

    def __sub__(self, other: "RowVector") -> "RowVector":
        return RowVector(self.x - other.x, self.y - other.y)

    def map(self, function: Callable[[Array], Array]) -> "RowVector":
        return RowVector(function(self.x), function(self.y))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rows:
    """X (n, p), y (n, k) and weights (n,) or None.

    On the host, X is a NumPy or SciPy array of any real dtype, and y and the weights are float64.
    Otherwise X is a JAX array, and all three have its dtype.
    """

    X: Matrix
    y: Array
    weights: Array | None

    @property
    def on_host(self) -> bool:
        return namespace(self.X) is np

    @property
    def block_size(self) -> int:
        """Rows in a block: about 1 MB, but enough that a p×p update is worth making."""
        p, k = self.X.shape[1], self.y.shape[1]
        return max(_BLOCK_ELEMENTS // (p + k), 4 * p)

    @property
    def most_threads(self) -> int:
        """How many can share a pass over these rows with profit. XLA, and BLAS on many columns, have their own."""
        (n, p), k = self.X.shape, self.y.shape[1]
        if n * (p + k) < _LONG or p > MOST_SIDE or not self.on_host or is_sparse(self.X):
            return 1
        return max(2, n * p // _NUMBERS_PER_THREAD)

    def is_read_in_place(self, origin: RowVector | None) -> bool:
        """Whether `blocks(origin)` gives views of a host X, not copies."""
        return self.on_host and self.X.dtype == np.float64 and (origin is None or not origin.x.any())

    def take(self, index: Any) -> "Rows":
        with nullcontext() if self.on_host else unless_traced(self, index):
            return jax.tree.map(lambda array: _take_rows(array, index), self)

    def blocks(self, origin: RowVector | None = None, size: int | None = None, dense: bool = False) -> Iterator["Rows"]:
        """Floating-point blocks of rows, less `origin`. A block may be a view: never write to one."""
        n, size = self.X.shape[0], size or self.block_size
        if not self.on_host:
            yield self if origin is None else Rows(self.X - origin.x, self.y - origin.y, self.weights)
            return
        moves = origin is not None and np.count_nonzero(origin.x)
        for start in range(0, n, size):
            part = slice(start, start + size)
            X, y = self.X if size >= n else self.X[part], self.y[part]
            if dense and is_sparse(X):
                X = X.toarray()
            yield Rows(
                _subtract(X, origin.x) if origin is not None and moves else X.astype(np.float64, copy=False),
                y if origin is None else y - origin.y,
                None if self.weights is None else self.weights[part],
            )

    def in_spans(self, function: Callable[["Rows", int], T]) -> list[T]:
        """`function` of each span of host rows and the number of its first row, on threads if that pays.

        The spans depend on the shape alone, so the number of threads does not change the rounding.
        """
        (n, p), size = self.X.shape, self.block_size
        if self.most_threads == 1:
            return [function(self, 0)]
        # An even number of equal spans keeps two threads busy, and each may return a p×p matrix.
        spans = 2 * min(math.ceil(n / (4 * size)), _MOST_SPANS // 2, max(n // (32 * p), 1))
        length = math.ceil(n / spans)
        return in_threads(
            lambda start: function(self.take(slice(start, start + length)), start),
            range(0, n, length),
            self.most_threads,
        )

    def in_column_spans(self, function: Callable[[Iterator[slice]], T], least_width: int = 1) -> list[T]:
        """For wide host rows, as `in_spans`: `function` of each span's blocks of columns."""
        n, p = self.X.shape
        width = max(_BLOCK_ELEMENTS // n, least_width)
        spans = 1 if n * p < _LONG else 2 * min(math.ceil(p / (8 * width)), _MOST_COLUMN_SPANS // 2)
        length = math.ceil(p / spans)

        def of_span(first: int) -> T:
            end = min(first + length, p)
            return function(slice(start, min(start + width, end)) for start in range(first, end, width))

        return in_threads(of_span, range(0, p, length), spans)

    def of_columns(self, columns: slice, origin: RowVector) -> "Rows":
        """All the rows of these host columns as one of the `blocks(origin)`."""
        part = Rows(self.X[:, columns], self.y, self.weights)
        return next(part.blocks(RowVector(origin.x[columns], origin.y), len(self.y)))

    def fitted(
        self, origin: RowVector, coef: Array, intercept: Array, dense: bool = False
    ) -> Iterator[tuple["Rows", Array]]:
        """Each of the `blocks(origin)`, with its predictions (m, …) from `coef` (…, p) and `intercept` (…).

        The intercept is that about the origin, as `Moments.intercept` gives it, so no large mean has to cancel.
        """
        columns: Array = coef.reshape(-1, coef.shape[-1]).T
        columns = np.ascontiguousarray(columns) if is_sparse(self.X) else columns  # or SciPy copies it for each block
        for block in self.blocks(origin, dense=dense):
            predictions = (block.X @ columns).reshape(-1, *intercept.shape)
            predictions += intercept
            yield block, predictions

    def origin(self) -> RowVector:
        """A point near the mean of host [X, y], about which products lose nothing to cancellation.

        It is zero for the columns of a large X that is about centred already, which spares the subtraction.
        """
        if is_sparse(self.X):
            return self._sparse_origin()
        n, p = self.X.shape
        count = min(max(_BLOCK_ELEMENTS // (p + 1), _LEAST_ORIGIN_ROWS), _ORIGIN_ROWS)
        index: Any = slice(None, None, 1 + n // count)
        if self.weights is not None and len(counted := np.flatnonzero(self.weights)):
            index = counted[:: 1 + len(counted) // count]
        both = np.concatenate([self.X[index], self.y[index]], axis=1, dtype=float)
        origin = mean_of(both, None)
        if n * p > _BLOCK_ELEMENTS and not _is_off_centre(both[:, :p], origin[:p]):
            origin[:p] = 0
        return RowVector(origin[:p], origin[p:])

    def _sparse_origin(self) -> RowVector:
        """Only a column that is mostly stored can have a mean beyond its sd, so only those move."""
        weights = np.ones(self.X.shape[0]) if self.weights is None else self.weights
        stored = type(self.X)((np.ones(self.X.nnz), self.X.indices, self.X.indptr), shape=self.X.shape)
        full = np.flatnonzero(weights @ stored > weights.sum() / 2)
        x, of_full = np.zeros(self.X.shape[1]), Rows(self.X[:, full].toarray(), self.y, self.weights).origin()
        x[full] = of_full.x
        return RowVector(x, of_full.y)


def column_sums(matrix: Array, weights: Array | None) -> Array:
    """weights (n,) @ matrix (n, m), in the form that each library runs fastest."""
    if namespace(matrix, weights) is np:
        return dot(_ones(matrix.shape[0]) if weights is None else weights, matrix)
    return (matrix if weights is None else weights[:, None] * matrix).sum(0)


def mean_of(matrix: Array, weights: Array | None) -> Array:
    """Each column's mean, taken about a row that counts, so that it is exact for a constant column."""
    anchor = matrix[0] if weights is None else matrix[weights.argmax()]
    return anchor + column_sums(matrix - anchor, weights) / total_weight(matrix, weights)


def _is_off_centre(matrix: Array, mean: Array) -> Flag:
    """Whether any column's mean is more than two sd from zero."""
    return (5 * mean**2 > 4 * column_sums(matrix * matrix, None) / len(matrix)).any()


def _ones(count: int) -> np.ndarray:
    return _ONES[:count] if count <= len(_ONES) else np.ones(count)


def total_weight(matrix: Array, weights: Array | None) -> Number:
    return len(matrix) if weights is None else namespace(weights).maximum(weights.sum(), np.finfo(matrix.dtype).tiny)


def _take_rows(array: Array, index: Any) -> Array:
    if type(array) is np.ndarray and not isinstance(index, slice):
        if array.flags.c_contiguous:
            return array.take(index, axis=0)
        if array.flags.f_contiguous:
            return array.T.take(index, axis=1).T
    return array[index]


def _subtract(X: Matrix, origin: Array) -> Array:
    if not is_sparse(X):
        return np.subtract(X, origin, dtype=np.float64)
    return X - type(X)(np.ones((X.shape[0], 1))) @ type(X)(origin[None])
