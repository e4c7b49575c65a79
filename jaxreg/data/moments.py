"""Weighted means and centred cross-products: the quick reduction, and the one that carries derivatives."""

from dataclasses import dataclass, replace

import jax
import numpy as np

from jaxreg.arrays import Array, namespace
from jaxreg.data.rows import Rows
from jaxreg.frames import is_sparse

_LEAF_ROWS = 4096


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Moments:
    """Weighted means, and weighted mean products about them, of p columns and k targets.

    The mean of [X, y] is `origin + offset`, kept apart so that merging loses no digits to a large mean.
    """

    count: Array  # rows of positive weight
    weight: Array
    origin: Array  # (p + k,)
    offset: Array  # (p + k,)
    xx: Array  # (p, p), or just the diagonal (p,)
    xy: Array  # (p, k)
    yy: Array  # (k,)

    @property
    def x_mean(self) -> Array:
        return (self.origin + self.offset)[: len(self.xy)]

    @property
    def y_mean(self) -> Array:
        return (self.origin + self.offset)[len(self.xy) :]

    @property
    def x_variance(self) -> Array:
        return self.xx if self.xx.ndim == 1 else self.xx.diagonal()

    @property
    def variance(self) -> Array:
        return namespace(self.xx).concatenate([self.x_variance, self.yy])

    def with_spread(self, points: Array, share: Array) -> "Moments":
        """Add Σᵢ shareᵢ·pointᵢ·pointᵢᵀ to the products; `points` is (m, p + k)."""
        x, y = points[:, : len(self.xy)], points[:, len(self.xy) :]
        weighted = x.T * share
        xx = share @ x**2 if self.xx.ndim == 1 else weighted @ x
        return replace(self, xx=self.xx + xx, xy=self.xy + weighted @ y, yy=self.yy + share @ y**2)

    def uncentred(self) -> "Moments":
        """The products about zero, with zero means: the same data as a fit without intercept sees it."""
        xp = namespace(self.xx)
        zero = xp.zeros_like(self.origin)
        about_zero = self.with_spread((self.origin + self.offset)[None], xp.ones(1, zero.dtype))
        return replace(about_zero, origin=zero, offset=zero)

    def unrepresentable(self) -> Array:
        """(p + k,): which columns hold NaN or infinity, or have squares that overflow or vanish."""
        xp, variance = namespace(self.xx), self.variance
        limits = np.finfo(variance.dtype)
        related = self.xy != 0
        varies = (self.offset != 0) | xp.concatenate([related.any(1), related.any(0)])
        return ~(variance < np.inf) | (varies & (variance < limits.tiny / limits.eps))


def measure(rows: Rows, diagonal: bool = False) -> Moments:
    """One pass over the rows, in their own array library. With `diagonal`, nothing is p×p."""
    moments = _measure_about(rows, rows.origin(), diagonal)
    # The origin comes from a sample of host rows, which odd weights or a periodic order can mislead.
    if rows.on_host and (moments.offset**2 > 16 * moments.variance).any():
        return _measure_about(rows, moments.origin + moments.offset, diagonal)
    return moments


def _measure_about(rows: Rows, origin: Array, diagonal: bool) -> Moments:
    xp, (n, p) = namespace(rows.X), rows.X.shape
    size = n if is_sparse(rows.X) else max(32, 2**17 // p) if diagonal else rows.block_size
    add_up = _sums if rows.on_host else _sums_by_tree
    blocks = (add_up(block, diagonal) for block in rows.blocks(origin, size))
    sums = next(blocks)
    for block_sums in blocks:
        for total, part in zip(sums, block_sums, strict=True):
            total += part
    count = xp.asarray(n if rows.weights is None else (rows.weights > 0).sum(), origin.dtype)
    weight = count if rows.weights is None else rows.weights.sum()
    divisor = xp.where(weight > 0, weight, 1)
    x_offset, y_offset, xx, xy, yy = (total / divisor for total in sums)
    xx -= x_offset**2 if diagonal else x_offset[:, None] * x_offset
    offset = xp.concatenate([x_offset, y_offset])
    return Moments(count, weight, origin, offset, xx, xy - x_offset[:, None] * y_offset, yy - y_offset**2)


def _sums_by_tree(rows: Rows, diagonal: bool) -> tuple[Array, ...]:
    """XLA adds up a product term by term, which over ten million float32 rows is off by 1%."""
    n, size = len(rows.y), max(_LEAF_ROWS, 4 * rows.X.shape[1])
    if n <= 2 * size or rows.X.dtype == np.float64:
        return _sums(rows, diagonal)
    leaves = jax.tree.map(lambda a: a[: n - n % size].reshape(-1, size, *a.shape[1:]), rows)
    sums = jax.vmap(lambda leaf: _sums(leaf, diagonal))(leaves)
    rest = _sums(rows.take(slice(n - n % size, None)), diagonal)
    return tuple(each.sum(0) + last for each, last in zip(sums, rest, strict=True))


def _sums(block: Rows, diagonal: bool) -> tuple[Array, ...]:
    X, y, xp = block.X, block.y, namespace(block.X)
    weights = xp.ones(len(y), y.dtype) if block.weights is None else block.weights
    weighted_y = y if block.weights is None else y * weights[:, None]
    if is_sparse(X):
        xx = weights @ X.multiply(X) if diagonal else (X.T @ X.multiply(weights[:, None]).tocsr()).toarray()
    elif diagonal:
        xx = xp.einsum("ij,ij->j", X, X) if block.weights is None else weights @ X**2
    elif block.weights is None:
        xx = X.T @ X
    elif xp is np:
        root = X * np.sqrt(weights)[:, None]
        xx = root.T @ root  # BLAS halves the work for a matrix times itself
    else:
        xx = (X.T * weights) @ X  # no √w here: its derivative is NaN at a zero weight
    return weights @ X, weights @ y, xx, (weighted_y.T @ X).T, xp.einsum("ij,ij->j", weighted_y, y)


def spread_of(parts: Moments, include: Array | float = 1) -> tuple[Array, Array, Array, Array]:
    """For stacked `parts`: each one's share (K,), the pooled origin and offset, and its mean less the pooled one."""
    xp = namespace(parts.weight, include)
    weights = parts.weight * include
    share = weights / xp.where(weights.sum() > 0, weights.sum(), 1)
    origin = xp.asarray(parts.origin)[xp.argmax(weights)]
    means = (parts.origin - origin) + parts.offset
    offset = share @ means
    return share, origin, offset, means - offset


def pool(parts: Moments, include: Array | float = 1) -> Moments:
    """The moments of the union of stacked `parts`, or of those marked 1 in `include` (K,)."""
    xp = namespace(parts.weight, include)
    share, origin, offset, spread = spread_of(parts, include)
    xx, xy, yy = (xp.tensordot(share, each, 1) for each in (parts.xx, parts.xy, parts.yy))
    count, weight = (parts.count * include).sum(), (parts.weight * include).sum()
    return Moments(count, weight, origin, offset, xx, xy, yy).with_spread(spread, share)
