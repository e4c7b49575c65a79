"""Weighted means and centred cross-products: the quick reduction, and the one that carries derivatives."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxreg.core.arrays import Array, namespace
from jaxreg.data.rows import Rows, RowVector
from jaxreg.data.sums import device_origin, sums_about
from jaxreg.stored import stored


@stored
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Moments:
    """Weighted means, and weighted mean products about them, of p columns and k targets.

    The mean of [X, y] is `origin + offset`, kept apart so that merging loses no digits to a large mean.
    """

    count: Array  # rows of positive weight
    weight: Array
    origin: RowVector
    offset: RowVector
    xx: Array  # (p, p), or just the diagonal (p,)
    xy: Array  # (p, k)
    yy: Array  # (k,)

    @property
    def x_mean(self) -> Array:
        return self.origin.x + self.offset.x

    @property
    def y_mean(self) -> Array:
        return self.origin.y + self.offset.y

    @property
    def x_variance(self) -> Array:
        return self.xx if self.xx.ndim == 1 else self.xx.diagonal()

    @property
    def variance(self) -> Array:
        return namespace(self.xx).concatenate([self.x_variance, self.yy])

    def intercept(self, coef: Array) -> Array:
        """(…, k) the best intercept for `coef` (…, k, p), for rows from which `origin` has been taken."""
        return self.offset.y - coef @ self.offset.x

    def with_products(self, points: RowVector, fractions: Array) -> "Moments":
        """Add Σᵢ fractionsᵢ·pointᵢ·pointᵢᵀ to the products, for m `points`."""
        x, y = points.x, points.y
        weighted = x.T * fractions
        xx = fractions @ x**2 if self.xx.ndim == 1 else weighted @ x
        return replace(self, xx=self.xx + xx, xy=self.xy + weighted @ y, yy=self.yy + fractions @ y**2)

    def uncentred(self) -> "Moments":
        """The products about zero, with zero means: the same data as a fit without intercept sees it."""
        xp = namespace(self.xx)
        zero = self.origin.map(xp.zeros_like)
        about_zero = self.with_products(RowVector(self.x_mean[None], self.y_mean[None]), xp.ones(1, zero.x.dtype))
        return replace(about_zero, origin=zero, offset=zero)

    def x_too_small(self) -> Array:
        """(p,): which columns vary, but so little that their squares vanish."""
        return _too_small(self.x_variance, self.offset.x, self.xy)

    def y_too_small(self) -> Array:
        return _too_small(self.yy, self.offset.y, self.xy.T)


def _too_small(variance: Array, offset: Array, products: Array) -> Array:
    return (variance < least_variance(variance.dtype)) & ((offset != 0) | (products != 0).any(1))


@functools.cache
def least_variance(dtype: Any) -> float:
    """Below this, underflow takes digits from a mean of squares."""
    return float(np.finfo(dtype).tiny / np.finfo(dtype).eps)


def measure(rows: Rows, diagonal: bool = False) -> Moments:
    """One pass over the rows, in their own array library. With `diagonal`, nothing is p×p."""
    if not rows.on_host:
        return _measure_about(rows, device_origin(rows), diagonal)
    moments = _measure_about(rows, rows.origin(), diagonal)
    # The origin comes from a sample of the rows, which odd weights or a periodic order can mislead.
    if np.count_nonzero(np.concatenate([moments.offset.x, moments.offset.y]) ** 2 > 16 * moments.variance):
        return _measure_about(rows, moments.origin + moments.offset, diagonal)
    return moments


def _measure_about(rows: Rows, origin: RowVector, diagonal: bool) -> Moments:
    xp, n = namespace(rows.X), rows.X.shape[0]
    count = weight = divisor = xp.asarray(n, rows.y.dtype)
    if rows.weights is not None:
        count, weight = (rows.weights > 0).sum(dtype=rows.y.dtype), rows.weights.sum()
        divisor = xp.where(weight > 0, weight, 1)
    x_offset, y_offset, xx, xy, yy = sums_about(rows, origin, diagonal)
    x_offset, y_offset, xy, yy = x_offset / divisor, y_offset / divisor, xy / divisor, yy / divisor
    xx /= divisor
    xx -= x_offset**2 if diagonal else x_offset[:, None] * x_offset
    offset = RowVector(x_offset, y_offset)
    return Moments(count, weight, origin, offset, xx, xy - x_offset[:, None] * y_offset, yy - y_offset**2)


def pooled_means(parts: Moments, include: Array | float = 1) -> tuple[Array, RowVector, RowVector, RowVector]:
    """For stacked `parts`: their fractions (K,) of the weight, the pooled origin and offset, and their deviations.

    A part's deviation is its mean less the pooled one.
    """
    xp = namespace(parts.weight, include)
    weights = parts.weight * include
    fractions = weights / xp.where(weights.sum() > 0, weights.sum(), 1)
    heaviest = xp.argmax(weights)
    origin = parts.origin.map(lambda each: xp.asarray(each)[heaviest])
    means = (parts.origin - origin) + parts.offset
    offset = means.map(lambda each: fractions @ each)
    return fractions, origin, offset, means - offset


def pool(parts: Moments, include: Array | float = 1) -> Moments:
    """The moments of the union of stacked `parts`, or of those marked 1 in `include` (K,)."""
    xp = namespace(parts.weight, include)
    fractions, origin, offset, deviations = pooled_means(parts, include)
    xx, xy, yy = (xp.tensordot(fractions, each, 1) for each in (parts.xx, parts.xy, parts.yy))
    count, weight = (parts.count * include).sum(), (parts.weight * include).sum()
    return Moments(count, weight, origin, offset, xx, xy, yy).with_products(deviations, fractions)
