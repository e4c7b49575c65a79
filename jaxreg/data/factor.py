"""The triangular factor of the centred rows: the accurate reduction. It never carries derivatives."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import Array, Flag, namespace
from jaxreg.core.linalg import WELL_CONDITIONED, add_diagonal, solve_positive
from jaxreg.data.moments import Moments, pooled_means
from jaxreg.data.rows import Rows, column_sums
from jaxreg.stored import stored

# Taking the explained part from yᵀy loses as many digits as this ratio has.
_NEAR_EXACT = 1e-3
_LEAF_ROWS = 256
_BRANCHES = 64


@stored
class Factor(NamedTuple):
    """With X and y centred, mean_w[(y − Xβ)²] = ‖qty − r·β‖² + rss for every β."""

    r: Array  # (p, p), upper triangular
    qty: Array  # (p, k)
    rss: Array  # (k,)


def triangularise(X: Array, y: Array) -> Factor:
    """Householder QR of X (…, m, p), applied to y (…, m, k)."""
    xp, (m, p), k = namespace(X, y), X.shape[-2:], y.shape[-1]
    if m < p:
        X, y = (xp.pad(a, [(0, 0)] * (a.ndim - 2) + [(0, p - m), (0, 0)]) for a in (X, y))
    if k > p:  # factorising many targets along with X would cost k²
        q, r = xp.linalg.qr(X)
        qty = q.mT @ y
        return Factor(r, qty, ((y - q @ qty) ** 2).sum(-2))
    both = xp.linalg.qr(xp.concatenate([X, y], axis=-1), mode="r")
    return Factor(both[..., :p, :p], both[..., :p, p:], (both[..., p:, p:] ** 2).sum(-2))


def extend(factor: Factor, X: Array, y: Array) -> Factor:
    """The factor after adding rows that are already centred and weighted."""
    xp = namespace(factor.r, X)
    grown = triangularise(xp.concatenate([factor.r, X]), xp.concatenate([factor.qty, y]))
    return grown._replace(rss=grown.rss + factor.rss)


def by_householder(rows: Rows, moments: Moments) -> Factor:
    """QR of the centred rows, block by block.

    A constant column leads, and is dropped at the end. It takes up the rounding error of the means,
    which would otherwise hide a dependence on the intercept, as in a full set of indicators.
    """
    xp, (p, k) = namespace(rows.X), moments.xy.shape
    total = xp.where(moments.weight > 0, moments.weight, 1)

    def of_span(span: Rows, _: int) -> Factor:
        factor = Factor(np.zeros((0, p + 1)), np.zeros((0, k)), np.zeros(k))
        for block in span.blocks(moments.origin, dense=True):
            root = xp.sqrt((1 if block.weights is None else block.weights[:, None]) / total)
            X = xp.concatenate([xp.ones_like(block.X[:, :1]), block.X - moments.offset.x], axis=1) * root
            y = (block.y - moments.offset.y) * root
            factor = extend(factor, X, y) if rows.on_host else _by_tree(X, y, max(_LEAF_ROWS, 4 * p), _rotated)
        return factor

    factor, *others = rows.in_spans(of_span)
    for other in others:
        factor = extend(factor._replace(rss=factor.rss + other.rss), other.r, other.qty)
    return Factor(factor.r[1:, 1:], factor.qty[1:], factor.rss)


def _by_tree(X: Array, y: Array, size: int, prepare: Callable[[Array], Array] = lambda rows: rows) -> Factor:
    """One long QR loses digits with the length of its sums; a tree of short ones does not."""
    p, leaves = X.shape[1], -(-len(X) // size)
    if leaves <= 2:
        return triangularise(prepare(X), prepare(y))
    split = (jnp.pad(a, [(0, -len(a) % size), (0, 0)]).reshape(leaves, size, a.shape[1]) for a in (X, y))
    r, qty, rss = triangularise(*map(prepare, split))
    root = _by_tree(r.reshape(-1, p), qty.reshape(-1, y.shape[1]), _BRANCHES * p)
    return root._replace(rss=root.rss + rss.sum(0))


def _rotated(rows: Array) -> Array:
    """Each of the rows (…, m, p) rotated with its mirror image, by angles that all differ: the factor is the same.

    Indicators give long sums of equal terms, whose float32 rounding errors have one sign and add up.
    """
    angle = np.arange(m := rows.shape[-2])[:, None] - (m - 1) / 2
    return np.cos(angle).astype(rows.dtype) * rows + np.sin(angle).astype(rows.dtype) * jnp.flip(rows, -2)


def by_cholesky(rows: Rows | None, moments: Moments) -> Factor | None:
    """The factor from concrete moments, or None where that would be less accurate than QR."""
    factor, coef, is_conditioned, has_rss = from_moments(moments)
    if not is_conditioned or not (has_rss or (rows is not None and rows.on_host)):
        return None
    if has_rss or rows is None:
        return factor
    blocks = rows.fitted(moments.origin, coef.T, moments.intercept(coef.T))
    rss = sum(column_sums((block.y - fitted) ** 2, block.weights) for block, fitted in blocks) / moments.weight
    return factor._replace(rss=rss)


def from_moments(moments: Moments) -> tuple[Factor, Array, Flag, Flag]:
    """By Cholesky: the factor, the coefficients (p, k), and whether its triangle and its `rss` are as good as QR's."""
    constant = moments.x_variance == 0
    coef, r, amplification = solve_positive(add_diagonal(moments.xx, constant), moments.xy)
    r = r * ~constant
    qty = r @ coef
    rss = moments.yy - (qty**2).sum(0)
    return Factor(r, qty, rss), coef, amplification <= WELL_CONDITIONED, (rss >= _NEAR_EXACT * moments.yy).all()


def pool_factors(parts: Moments, factors: Factor, include: Array | float = 1) -> Factor:
    """The factor of the union of stacked parts, as `pool` gives its moments."""
    xp, (p, k) = namespace(factors.r, include), factors.qty.shape[1:]
    fractions, _, _, deviations = pooled_means(parts, include)
    root = xp.sqrt(fractions)[:, None, None]
    X = root * xp.concatenate([factors.r, deviations.x[:, None]], axis=1)
    y = root * xp.concatenate([factors.qty, deviations.y[:, None]], axis=1)
    pooled = triangularise(X.reshape(-1, p), y.reshape(-1, k))
    return pooled._replace(rss=pooled.rss + fractions @ factors.rss)
