"""Weighted sums of the columns and of their products, in the form that each library runs fastest."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.checks.labels import is_sparse
from jaxreg.core.arrays import Array, jvp_of_moving, namespace
from jaxreg.core.control import sharing_work
from jaxreg.core.execution import precise
from jaxreg.core.linalg import gram_of
from jaxreg.data import tiles
from jaxreg.data.rows import Rows, RowVector, column_sums

Sums = tuple[Array, ...]  # of X (p,), y (k,), XᵀX (p, p) or its diagonal, Xᵀy (p, k) and y² (k,)

_LEAF_ROWS = 4096
_NARROW, _FEW_TARGETS, _LONG = 128, 24, 700_000  # tiles pay up to these p and k, and from this many numbers in X
_SPANS = 16
_NUMBERS_PER_THREAD = 2**22  # keeps the threads' copies of their blocks to a small share of X


def sums_about(rows: Rows, origin: RowVector, diagonal: bool) -> Sums:
    """The sums of the rows less `origin`, block by block."""
    (n, p), k = rows.X.shape, rows.y.shape[1]
    if not rows.on_host:
        return _sums_by_chunks(rows, origin) if _suits_chunks(rows, diagonal) else _sums_at_once(rows, origin, diagonal)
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


def _sums_in_threads(rows: Rows, origin: RowVector) -> Sums:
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
    return x, y, tiles.mirrored(np.asarray(xx)), xy, yy


def _sums_by_tiles(block: Rows) -> Sums:
    X, y, weights = block.X, np.asarray(block.y), block.weights
    sides = np.concatenate([np.ones((1, len(y))), y.T])
    if weights is not None:
        sides *= weights
    with_x, with_y = tiles.product(sides.T, X), tiles.product(sides.T, y)
    xx = tiles.lower_product(X if weights is None else X * weights[:, None], X)
    return with_x[0], with_y[0], xx, with_x[1:].T, with_y[1:].diagonal().copy()


def _suits_chunks(rows: Rows, diagonal: bool) -> bool:
    return not diagonal and len(rows.y) >= 4 * _chunk_size(rows)


def _chunk_size(rows: Rows) -> int:
    return 4 * rows.block_size


@jax.custom_jvp
def _sums_by_chunks(rows: Rows, origin: RowVector) -> Sums:
    def chunk_by_chunk(rows: Rows, origin: RowVector) -> Sums:
        n, size = len(rows.y), _chunk_size(rows)

        def of_chunk(start: Array) -> Sums:
            return _sums_at_once(jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, size), rows), origin)

        sums = lax.map(of_chunk, jnp.arange(0, n - size + 1, size))
        return _with_rest(sums, _sums_at_once(rows.take(slice(n - n % size, None)), origin))

    return lax.platform_dependent(rows, origin, cpu=chunk_by_chunk, default=_sums_lane_by_lane)


def _sums_lane_by_lane(rows: Rows, origin: RowVector) -> Sums:
    """`_sums_at_once`, which under a `vmap` over the weights would make a centred copy of X for every lane."""

    def one(data: tuple[Array, Array], lane: tuple[Array | None, RowVector]) -> Sums:
        return _sums_at_once(Rows(*data, lane[0]), lane[1])

    def in_turn(data: tuple[Array, Array], lanes: Any) -> Sums:
        return lax.map(functools.partial(one, data), lanes)

    return sharing_work(one, in_turn, (rows.X, rows.y), (rows.weights, origin))


@functools.partial(_sums_by_chunks.defjvp, symbolic_zeros=True)
def _(primals: tuple[Rows, RowVector], tangents: tuple[Rows, RowVector]) -> tuple[Sums, Sums]:
    """In reverse mode each chunk would give an array the size of X."""
    return jvp_of_moving(precise(lambda arguments: _sums_at_once(*arguments)), primals, tangents)


def _sums_at_once(rows: Rows, origin: RowVector, diagonal: bool = False) -> Sums:
    """XLA adds up a product term by term, which over ten million float32 rows is off by 1%: so, by a tree."""
    rows = next(rows.blocks(origin))
    if not _suits_leaves(rows):
        return _sums(rows, diagonal)
    n, count = len(rows.y), math.ceil(len(rows.y) / _leaf_size(rows))
    leaves = jax.tree.map(lambda a: jnp.pad(a, [(0, -n % count)] + [(0, 0)] * (a.ndim - 1)), rows)
    leaves = jax.tree.map(lambda a: a.reshape(count, -1, *a.shape[1:]), leaves)
    return tuple(each.sum(0) for each in jax.vmap(lambda leaf: _sums(leaf, diagonal))(leaves))


def _suits_leaves(rows: Rows) -> bool:
    return len(rows.y) > 2 * _leaf_size(rows) and rows.X.dtype != np.float64


def _leaf_size(rows: Rows) -> int:
    return max(_LEAF_ROWS, 4 * rows.X.shape[1])


def _with_rest(stacked: Sums, rest: Sums) -> Sums:
    return tuple(each.sum(0) + last for each, last in zip(stacked, rest, strict=True))


def _sums(block: Rows, diagonal: bool) -> Sums:
    X, y, weights, xp = block.X, block.y, block.weights, namespace(block.X)
    if is_sparse(X):
        weighted = X if weights is None else X.multiply(weights[:, None]).tocsr()
        xx = column_sums(weighted.multiply(X), None) if diagonal else (X.T @ weighted).toarray()
    elif diagonal:
        xx = np.einsum("ij,ij->j", X, X) if weights is None and xp is np else column_sums(X * X, weights)
    elif weights is None:
        xx = X.T @ X if xp is np else gram_of(X)
    elif xp is np:
        root = X * np.sqrt(weights)[:, None]
        xx = root.T @ root  # BLAS halves the work for a matrix times itself
    else:
        xx = (X.T * weights) @ X  # no √w here: its derivative is NaN at a zero weight
    weighted_y = y if weights is None else y * weights[:, None]
    if y.shape[1] == 1:
        xy, yy = column_sums(X, weighted_y[:, 0]), column_sums(y, weighted_y[:, 0])
        return column_sums(X, weights), weighted_y.sum(0), xx, xy[:, None], yy
    return column_sums(X, weights), column_sums(y, weights), xx, (weighted_y.T @ X).T, column_sums(y * y, weights)
