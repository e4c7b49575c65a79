"""A design matrix, dense or sparse, from products of numbers and indicators."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

BATCH_CELLS = 1 << 20
MAX_CELLS = 500_000_000  # 4 GB
UNSEEN = -1  # the code of a level that training did not see
_CACHED_CELLS = 1 << 17
_SPARSE_FROM_CELLS = 1 << 22
_SPARSE_SHARE = 0.2  # of the entries, at most


class Indicators(NamedTuple):
    """A 0/1 column for each level from `first` on. A level that training did not see is the average of those it did."""

    codes: np.ndarray  # (rows,) integers
    shares: Sequence[float]  # of each level in training
    first: int  # 1 leaves out the reference


Part = np.ndarray | Indicators  # numbers are (columns, rows)
Product = Sequence[Part]  # a column for each choice of one from every part, the first part changing fastest


def assemble(products: Sequence[Product], rows: int, may_be_sparse: bool = False) -> Any:
    """(rows, features) with the products side by side. If it may be, a large one that is mostly zeros is CSR."""
    (width, stored), sparse = _sizes(products), may_be_sparse and is_mostly_zeros(products, rows)
    if (cells := rows * (stored if sparse else width)) > MAX_CELLS:
        raise ValueError(f"{rows:,} rows of {width:,} features hold {cells:,} numbers; the limit is {MAX_CELLS:,}")
    return _sparse(products, rows, width, stored) if sparse else _dense(products)


def is_mostly_zeros(products: Sequence[Product], rows: int) -> bool:
    """Whether so many rows of these products are worth a sparse matrix."""
    width, stored = _sizes(products)
    return rows * width > _SPARSE_FROM_CELLS and stored <= _SPARSE_SHARE * width


def rows_per_batch(products: Sequence[Product], may_be_sparse: bool) -> int:
    """How many rows of these products `assemble` holds in about `BATCH_CELLS` numbers."""
    width, stored = _sizes(products)
    rows = 1 + BATCH_CELLS // stored
    return rows if may_be_sparse and is_mostly_zeros(products, rows) else 1 + BATCH_CELLS // width


def _sizes(products: Sequence[Product]) -> tuple[int, int]:
    """The columns, and how many of a row's entries can be other than zero."""
    numbers = ([part for part in each if not isinstance(part, Indicators)] for each in products)
    return sum(map(_width, products)), sum(map(_width, numbers))


def slices(rows: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, rows, size))


def _width(product: Product) -> int:
    return math.prod(len(x.shares) - x.first if isinstance(x, Indicators) else len(x) for x in product)


def _outer(operation: np.ufunc, fast: np.ndarray, slow: np.ndarray) -> np.ndarray:
    return operation(slow[:, None], fast).reshape(len(slow) * len(fast), fast.shape[1])


def _dense(products: Sequence[Product]) -> np.ndarray:
    def columns(part: Part) -> np.ndarray:
        if not isinstance(part, Indicators):
            return part
        indicators, unseen = part.codes == np.arange(part.first, len(part.shares))[:, None], part.codes == UNSEEN
        return np.where(unseen, np.array(part.shares)[part.first :, None], indicators) if unseen.any() else indicators

    blocks = [functools.reduce(functools.partial(_outer, np.multiply), map(columns, each)) for each in products]
    return (blocks[0].astype(float, copy=False) if len(blocks) == 1 else np.concatenate(blocks, dtype=float)).T


def _sparse(products: Sequence[Product], rows: int, width: int, stored: int) -> Any:
    """Every row has the same count of entries, once a reference level has a zero as its own."""
    from scipy.sparse import csr_array, vstack

    data, indices = np.empty((rows, stored)), np.empty((rows, stored), np.int32)
    for part in slices(rows, max(_CACHED_CELLS // stored, 4 * len(products))):  # the transposes stay in the cache
        entries = _entries([[_of_rows(each, part) for each in product] for product in products], len(data[part]))
        data[part], indices[part] = (np.concatenate(each).T for each in zip(*entries, strict=True))
    matrix = csr_array((data.ravel(), indices.ravel(), np.arange(rows + 1, dtype=np.int32) * stored), (rows, width))
    matrix.eliminate_zeros()
    matrix.sort_indices()
    codes = {id(x.codes): x.codes for product in products for x in product if isinstance(x, Indicators)}
    if not len(others := np.flatnonzero(sum(x == UNSEEN for x in codes.values()))):
        return matrix
    parts = (others[part] for part in slices(len(others), 1 + BATCH_CELLS // width))
    averaged = (csr_array(_dense([[_of_rows(part, each) for part in x] for x in products])) for each in parts)
    order = np.arange(rows)
    order[others] = rows + np.arange(len(others))
    return vstack([matrix, *averaged], "csr")[order]


def _entries(products: Sequence[Product], rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The values of each product and their columns, both (entries, rows)."""
    offset = 0
    for product in products:
        values, columns, stride = np.ones((1, rows)), np.full((1, rows), offset, np.int32), 1
        for part in product:
            if isinstance(part, Indicators):
                values *= part.codes >= part.first
                columns += stride * np.maximum(part.codes - part.first, 0)
            else:
                values = _outer(np.multiply, values, part)
                columns = _outer(np.add, columns, stride * np.arange(len(part), dtype=np.int32)[:, None])
            stride *= _width([part])
        yield values, columns
        offset += stride


def _of_rows(part: Part, rows: np.ndarray | slice) -> Part:
    return part._replace(codes=part.codes[rows]) if isinstance(part, Indicators) else part[:, rows]
