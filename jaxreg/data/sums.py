"""Weighted sums of the columns and of their products, in the form that each library runs fastest."""

import math
from collections.abc import Iterable

import jax
import numpy as np

from jaxreg.arrays import Array, namespace
from jaxreg.data import tiles
from jaxreg.data.rows import Rows, column_sums
from jaxreg.frames import is_sparse

Sums = tuple[Array, ...]  # of X (p,), y (k,), XᵀX (p, p) or its diagonal, Xᵀy (p, k) and y² (k,)

_LEAF_ROWS = 4096
_NARROW, _FEW_TARGETS, _LONG = 128, 24, 700_000  # tiles pay up to these p and k, and from this many numbers in X
_SPANS = 16
_NUMBERS_PER_THREAD = 2**22  # keeps the threads' copies of their blocks to a small share of X


def sums_about(rows: Rows, origin: Array | None, diagonal: bool) -> Sums:
    """The sums of the rows less `origin` (p + k,), block by block."""
    (n, p), k = rows.X.shape, rows.y.shape[1]
    if not rows.on_host:
        return _sums_by_tree(next(rows.blocks(origin)), diagonal)
    suits_tiles = n * p >= _LONG and p <= _NARROW and k <= _FEW_TARGETS and not diagonal and not is_sparse(rows.X)
    if suits_tiles and tiles.are_quick():
        return _sums_in_threads(rows, origin)
    size = max(32, 2**17 // p) if diagonal else rows.block_size
    # With many columns BLAS blocks the product itself, so rows that need no copy go in one call.
    if is_sparse(rows.X) or (not diagonal and p > 200 and rows.weights is None and rows.is_read_in_place(origin)):
        size = n
    return _add_up(_sums(block, diagonal) for block in rows.blocks(origin, size))


def _add_up(parts: Iterable[Sums]) -> Sums:
    parts = iter(parts)
    sums = next(parts)
    for part in parts:
        for total, each in zip(sums, part, strict=True):
            total += each
    return sums


def _sums_in_threads(rows: Rows, origin: Array | None) -> Sums:
    """The spans depend on the shape alone, so the number of threads does not change the rounding."""
    n, longest = len(rows.y), 2 * rows.block_size
    spans = min(_SPANS, 2 * math.ceil(n / (2 * longest)))  # an even number of equal ones keeps two threads busy
    blocks = math.ceil(n / (spans * longest))
    size = tiles.TILE_ROWS * math.ceil(n / (spans * blocks * tiles.TILE_ROWS))
    length = size * blocks

    def of_span(start: int) -> Sums:
        return _add_up(map(_sums_by_tiles, rows.take(slice(start, start + length)).blocks(origin, size)))

    most = max(2, rows.X.size // _NUMBERS_PER_THREAD)
    x, y, xx, xy, yy = _add_up(tiles.in_threads(of_span, range(0, n, length), most))
    return x, y, tiles.mirrored(xx), xy, yy


def _sums_by_tiles(block: Rows) -> Sums:
    X, y, weights = block.X, block.y, block.weights
    sides = np.concatenate([np.ones((1, len(y))), y.T])
    if weights is not None:
        sides *= weights
    with_x, with_y = tiles.product(sides.T, X), tiles.product(sides.T, y)
    xx = tiles.lower_product(X if weights is None else X * weights[:, None], X)
    return with_x[0], with_y[0], xx, with_x[1:].T, with_y[1:].diagonal().copy()


def _sums_by_tree(rows: Rows, diagonal: bool) -> Sums:
    """XLA adds up a product term by term, which over ten million float32 rows is off by 1%."""
    n, size = len(rows.y), max(_LEAF_ROWS, 4 * rows.X.shape[1])
    if n <= 2 * size or rows.X.dtype == np.float64:
        return _sums(rows, diagonal)
    leaves = jax.tree.map(lambda a: a[: n - n % size].reshape(-1, size, *a.shape[1:]), rows)
    sums = jax.vmap(lambda leaf: _sums(leaf, diagonal))(leaves)
    rest = _sums(rows.take(slice(n - n % size, None)), diagonal)
    return tuple(each.sum(0) + last for each, last in zip(sums, rest, strict=True))


def _sums(block: Rows, diagonal: bool) -> Sums:
    X, y, weights, xp = block.X, block.y, block.weights, namespace(block.X)
    if is_sparse(X):
        weighted = X if weights is None else X.multiply(weights[:, None]).tocsr()
        xx = column_sums(weighted.multiply(X), None) if diagonal else (X.T @ weighted).toarray()
    elif diagonal:
        xx = np.einsum("ij,ij->j", X, X) if weights is None and xp is np else column_sums(X * X, weights)
    elif weights is None:
        xx = X.T @ X
    elif xp is np:
        root = X * np.sqrt(weights)[:, None]
        xx = root.T @ root  # BLAS halves the work for a matrix times itself
    else:
        xx = (X.T * weights) @ X  # no √w here: its derivative is NaN at a zero weight
    weighted_y = y if weights is None else y * weights[:, None]
    if y.shape[1] == 1:
        xy, yy = (column_sums(each, weighted_y[:, 0]) for each in (X, y))
        return column_sums(X, weights), weighted_y.sum(0), xx, xy[:, None], yy
    return column_sums(X, weights), column_sums(y, weights), xx, (weighted_y.T @ X).T, column_sums(y * y, weights)
