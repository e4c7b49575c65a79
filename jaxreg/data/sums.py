"""Weighted sums of the columns and of their products, in the form that each library runs fastest."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.checks.labels import is_sparse
from jaxreg.core.arrays import Array, jvp_of_moving, namespace, stop_gradient
from jaxreg.core.control import sharing_work
from jaxreg.core.execution import precise
from jaxreg.core.linalg import gram_of
from jaxreg.core.threads import MOST_UNSHARED, dot
from jaxreg.data import tiles
from jaxreg.data.cpu_sums import (
    LEAF_ROWS,
    Sums,
    chunk_by_chunk,
    over_leaves,
    row_by_row,
    suits_chunks,
    suits_single_rows,
)
from jaxreg.data.rows import Rows, RowVector, column_sums, mean_of, total_weight

T = TypeVar("T")

_ORIGIN_STRIDE = 13  # few series have this period
_FEW_TARGETS, _LONG = 24, 700_000  # tiles pay up to this k, and from this many numbers in X


def sums_about(rows: Rows, origin: RowVector, diagonal: bool) -> Sums:
    """The sums of the rows less `origin`, block by block."""
    if not rows.on_host:
        by_parts = suits_single_rows(rows) if diagonal else suits_chunks(rows)
        return (_sums_by_parts if by_parts else _sums_at_once)(rows, origin, diagonal)
    if is_sparse(rows.X):
        return _sums(next(rows.blocks(origin, len(rows.y))), diagonal)
    if diagonal and rows.X.shape[1] > len(rows.y):
        return _sums_by_columns(rows, origin)
    reduce = _host_reduction(rows, origin, diagonal)
    return add_up(rows.in_spans(lambda span, _: reduce(span, origin)))


def _sums_by_columns(rows: Rows, origin: RowVector) -> Sums:
    spans = rows.in_column_spans(lambda parts: [_sums(rows.of_columns(part, origin), True) for part in parts], 64)
    x, y, xx, xy, yy = zip(*itertools.chain.from_iterable(spans), strict=True)
    return np.concatenate(x), y[0], np.concatenate(xx), np.concatenate(xy), yy[0]


def _host_reduction(rows: Rows, origin: RowVector, diagonal: bool) -> Callable[[Rows, RowVector], Sums]:
    """What reduces a span of these dense rows."""
    (n, p), k = rows.X.shape, rows.y.shape[1]
    if diagonal:
        return functools.partial(_sums_by_blocks, size=max(32, 2**17 // p), diagonal=True)
    if n * p >= _LONG and p <= tiles.most_columns() and k <= _FEW_TARGETS:
        return _sums_by_tiles
    # Only on a contiguous copy does a product of few columns let the other threads run: see `dot`.
    can_be_shared = rows.X.flags.c_contiguous or p * p > MOST_UNSHARED or rows.most_threads == 1
    if rows.weights is None and rows.is_read_in_place(origin) and can_be_shared:
        return functools.partial(_sums_by_blocks, size=n if p > 200 else None)  # BLAS then blocks the product itself
    return _sums_by_one_product if k <= 4 + p // 8 else _sums_by_blocks


def _sums_by_blocks(span: Rows, origin: RowVector, size: int | None = None, diagonal: bool = False) -> Sums:
    return add_up(_sums(block, diagonal) for block in span.blocks(origin, size))


def _sums_by_one_product(span: Rows, origin: RowVector) -> Sums:
    """For rows that have to be copied anyway: [X, y, 1] times itself holds all the sums."""
    (n, p), size = span.X.shape, span.block_size
    buffer = np.ones(
        (min(size, n), p + span.y.shape[1] + 1), order="F" if span.X.strides[0] < span.X.strides[1] else "C"
    )
    total: Any = 0
    for start in range(0, n, size):
        part, block = slice(start, start + size), buffer[: n - start]
        np.subtract(span.X[part], origin.x, out=block[:, :p])
        np.subtract(span.y[part], origin.y, out=block[:, p:-1])
        if span.weights is not None:
            block[:, -1] = 1
            block *= np.sqrt(span.weights[part])[:, None]
        total = total + dot(block.T, block) if start else dot(block.T, block)
    return total[-1, :p], total[-1, p:-1], total[:p, :p].copy(), total[:p, p:-1], total.diagonal()[p:-1].copy()


def add_up(parts: Iterable[T]) -> T:
    """The sum of pytrees of arrays, in the place of the first if they are NumPy's."""
    return functools.reduce(lambda total, part: jax.tree.map(operator.iadd, total, part), parts)


def _sums_by_tiles(span: Rows, origin: RowVector) -> Sums:
    def of_block(block: Rows) -> Sums:
        X, y, weights = block.X, np.asarray(block.y), block.weights
        sides = np.concatenate([np.ones((1, len(y))), y.T])
        if weights is not None:
            sides *= weights
        with_x, with_y = tiles.product(sides.T, X), tiles.product(sides.T, y)
        xx = tiles.lower_product(X if weights is None else X * weights[:, None], X)
        return with_x[0], with_y[0], xx, with_x[1:].T, with_y[1:].diagonal().copy()

    size = tiles.TILE_ROWS * math.ceil(2 * span.block_size / tiles.TILE_ROWS)
    x, y, lower, xy, yy = add_up(map(of_block, span.blocks(origin, size)))
    return x, y, tiles.mirrored(np.asarray(lower)), xy, yy


def device_origin(rows: Rows) -> RowVector:
    """A point near the weighted means, without derivatives."""
    rows = stop_gradient(rows)

    def at_once(rows: Rows) -> RowVector:
        return RowVector(mean_of(rows.X, rows.weights), mean_of(rows.y, rows.weights))

    def by_chunks(rows: Rows) -> RowVector:  # or XLA writes out a weighted copy of X
        assert rows.weights is not None
        anchor, total = rows.X[rows.weights.argmax()], total_weight(rows.y, rows.weights)
        moved = over_leaves(lambda leaf: leaf.weights @ (leaf.X - anchor), rows)
        return RowVector(anchor + moved / total, mean_of(rows.y, rows.weights))

    def by_rows(rows: Rows) -> RowVector:
        anchor = rows.X[0] if rows.weights is None else rows.X[rows.weights.argmax()]
        moved = row_by_row(rows, RowVector(anchor, rows.y[0]))[0]
        return RowVector(anchor + moved / total_weight(rows.y, rows.weights), mean_of(rows.y, rows.weights))

    if suits_single_rows(rows):
        return lax.platform_dependent(rows, cpu=by_rows, default=at_once)
    if not suits_chunks(rows):
        return at_once(rows)
    if rows.weights is None:  # the mean of one row in m is never more than √m sd from that of them all
        return at_once(jax.tree.map(lambda each: lax.slice_in_dim(each, 0, None, _ORIGIN_STRIDE), rows))
    return lax.platform_dependent(rows, cpu=_lane_by_lane(by_chunks), default=at_once)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _sums_by_parts(rows: Rows, origin: RowVector, diagonal: bool) -> Sums:
    at_once = functools.partial(_sums_at_once, diagonal=diagonal)
    if diagonal:
        return lax.platform_dependent(rows, origin, cpu=row_by_row, default=at_once)
    return lax.platform_dependent(rows, origin, cpu=_lane_by_lane(chunk_by_chunk), default=_lane_by_lane(at_once))


def _lane_by_lane(reduce: Callable[..., T]) -> Callable[..., T]:
    """`reduce(rows, …)`, which a `vmap` over the weights calls for one lane at a time, to spare copies of X."""

    def one(data: tuple[Array, Array], lane: tuple[Any, ...]) -> T:
        return reduce(Rows(*data, lane[0]), *lane[1:])

    def in_turn(data: tuple[Array, Array], lanes: Any) -> T:
        return lax.map(functools.partial(one, data), lanes)

    return lambda rows, *rest: sharing_work(one, in_turn, (rows.X, rows.y), (rows.weights, *rest))


@functools.partial(_sums_by_parts.defjvp, symbolic_zeros=True)
def _(diagonal: bool, primals: tuple[Rows, RowVector], tangents: tuple[Rows, RowVector]) -> tuple[Sums, Sums]:
    """In reverse mode each part would give an array the size of X."""
    return jvp_of_moving(precise(lambda pair: _sums_at_once(pair[0], pair[1], diagonal)), primals, tangents)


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
    return max(LEAF_ROWS, 4 * rows.X.shape[1])


def _sums(block: Rows, diagonal: bool) -> Sums:
    X, y, weights, xp = block.X, block.y, block.weights, namespace(block.X)
    if is_sparse(X):
        weighted = X if weights is None else X.multiply(weights[:, None]).tocsr()
        xx = column_sums(weighted.multiply(X), None) if diagonal else (X.T @ weighted).toarray()
    elif diagonal:
        xx = np.einsum("ij,ij->j", X, X) if weights is None and xp is np else column_sums(X * X, weights)
    elif weights is None:
        xx = dot(X.T, X) if xp is np else gram_of(X)
    elif xp is np:
        root = X * np.sqrt(weights)[:, None]
        xx = dot(root.T, root)  # BLAS halves the work for a matrix times itself
    else:
        xx = (X.T * weights) @ X  # no √w here: its derivative is NaN at a zero weight
    weighted_y = y if weights is None else y * weights[:, None]
    if y.shape[1] == 1:
        xy, yy = column_sums(X, weighted_y[:, 0]), column_sums(y, weighted_y[:, 0])
        return column_sums(X, weights), weighted_y.sum(0), xx, xy[:, None], yy
    return column_sums(X, weights), column_sums(y, weights), xx, dot(weighted_y.T, X).T, column_sums(y * y, weights)
