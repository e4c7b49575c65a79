"""The sums of JAX rows on a CPU, by loops over parts that stay in its cache. Left alone, XLA writes out a centred X."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxreg.core.arrays import Array
from jaxreg.data.rows import Rows, RowVector, column_sums

T = TypeVar("T")
Sums = tuple[Array, ...]  # of X (p,), y (k,), XᵀX (p, p) or its diagonal, Xᵀy (p, k) and y² (k,)

LEAF_ROWS = 4096  # the most terms that are added up one by one
_CHUNK_NUMBERS, _LEAST_CHUNK_ROWS = 2**19, 2048
_STRIP_COLUMNS, _MOST_STRIPS = 110, 4
_WIDE = 2048  # columns


def suits_chunks(rows: Rows) -> bool:
    return len(rows.y) >= max(_chunk_rows(rows), 2 * LEAF_ROWS)


def suits_single_rows(rows: Rows) -> bool:
    """XLA takes 2 to 25 times as long to sum the columns of a wide X as to loop over its rows."""
    return len(rows.y) <= LEAF_ROWS and rows.X.shape[1] >= _WIDE and rows.X.size >= _CHUNK_NUMBERS


def row_by_row(rows: Rows, origin: RowVector) -> Sums:
    """With only the diagonal of XᵀX."""
    y, weights = rows.y - origin.y, jnp.ones_like(rows.y[:, 0]) if rows.weights is None else rows.weights

    def add_row(sums: Any, row: Any) -> tuple[Any, None]:
        x, target, weight = row
        weighted = weight * (x := x - origin.x)
        return (sums[0] + weighted, sums[1] + weighted * x, sums[2] + weighted * target), None

    x, xx, xy = lax.scan(add_row, (jnp.zeros_like(origin.x),) * 3, (rows.X, y[:, 0], weights))[0]
    xy = xy[:, None] if y.shape[1] == 1 else ((y.T * weights) @ (rows.X - origin.x)).T
    return x, column_sums(y, weights), xx, xy, column_sums(y * y, weights)


def chunk_by_chunk(rows: Rows, origin: RowVector) -> Sums:
    """XLA has no product that stops at the diagonal, so XᵀX is cut into blocks, and those above it are left out."""

    def of_leaf(leaf: Rows) -> Any:
        # A column of ones gives the sums with the products. y stays apart, so that a `vmap` over it shares XᵀX.
        root = jnp.sqrt(jnp.asarray(leaf.weights))[:, None]
        *others, last = (leaf.X[:, strip] - origin.x[strip] for strip in _strips(rows))
        strips = [each * root for each in (*others, jnp.concatenate([last, jnp.ones_like(root)], 1))]
        y = (leaf.y - origin.y) * root
        lower = [[left.T @ right for right in strips[: i + 1]] for i, left in enumerate(strips)]
        return lower, [y.T @ each for each in strips], (y * y).sum(0)

    lower, with_y, yy = over_leaves(of_leaf, rows)
    xx = jnp.block([row + [below[i].T for below in lower[i + 1 :]] for i, row in enumerate(lower)])
    yx = jnp.hstack(with_y)
    return xx[-1, :-1], yx[:, -1], xx[:-1, :-1], yx[:, :-1].T, yy


def over_leaves(function: Callable[[Rows], T], rows: Rows) -> T:
    """The sum of `function` over short runs of weighted rows, a chunk of them at a time."""
    n, count = len(rows.y), max(math.ceil(len(rows.y) / _chunk_rows(rows)), 2)
    leaves = math.ceil(n / (count * LEAF_ROWS))
    size = leaves * math.ceil(n / (count * leaves))

    @jax.jit  # so that it is traced once
    def of_chunk(start: Array) -> T:
        # The last slice is moved back to fit, and the rows that it repeats get no weight.
        chunk = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, size), rows)
        is_new = (jnp.arange(size) >= start + size - n).astype(chunk.y.dtype)
        chunk = replace(chunk, weights=is_new if chunk.weights is None else is_new * chunk.weights)
        if leaves == 1:
            return function(chunk)
        each = jax.vmap(function)(jax.tree.map(lambda a: a.reshape(leaves, -1, *a.shape[1:]), chunk))
        return jax.tree.map(functools.partial(jnp.sum, axis=0), each)

    def add_chunk(carry: tuple[T, T], start: Array) -> tuple[tuple[T, T], None]:
        """Kahan's summation: what rounding loses of one term is added to the next."""
        total, lost = carry
        term = jax.tree.map(jnp.add, of_chunk(start), lost)
        new = jax.tree.map(jnp.add, total, term)
        return (new, jax.tree.map(lambda term, new, old: term - (new - old), term, new, total)), None

    starts = jnp.arange(count) * size
    zeros = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), of_chunk.eval_shape(starts[0]))
    return lax.scan(add_chunk, (zeros, zeros), starts)[0][0]


def _chunk_rows(rows: Rows) -> int:
    return max(_CHUNK_NUMBERS // (rows.X.shape[1] + rows.y.shape[1]), _LEAST_CHUNK_ROWS)


def _strips(rows: Rows) -> list[slice]:
    """Of the columns, each but the last a multiple of 16 wide, as the widest vectors are."""
    p = rows.X.shape[1]
    count = min(max(round(p / _STRIP_COLUMNS), 1), _MOST_STRIPS)
    edges = [round(p * i / (16 * count)) * 16 for i in range(count)]
    return list(itertools.starmap(slice, itertools.pairwise([*edges, p])))
