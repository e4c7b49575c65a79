"""The normal equations, and whether they have kept enough digits."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.core.arrays import Array, absolute, namespace, stop_gradient
from jaxreg.core.rank import is_full_rank
from jaxreg.data.many.sums import Sums
from jaxreg.data.moments import least_variance
from jaxreg.data.sample import column_scales
from jaxreg.solvers.direct.spectrum import most_condition
from jaxreg.solvers.many.cholesky import dot, factored
from jaxreg.solvers.many.solutions import Ridge, Solved

_MOST_COLUMNS = 64  # up to here, operations along all the problems beat a call to LAPACK for each


class _Inverse(NamedTuple):
    """What is needed of G⁻¹, for [G, b] (p, p + k, N) with a unit diagonal, and a vector m (p, N)."""

    diagonal: Array  # (p, N)
    z: Array  # (p, k, N) G⁻¹b
    explained: Array  # (k, N) bᵀG⁻¹b
    leverage: Array  # mᵀG⁻¹m
    norm: Array  # at least its largest eigenvalue; infinite if a pivot was lost in rounding


def by_normal_equations(sums: Sums, count: Array, ridge: Ridge) -> tuple[Solved, Array]:
    """The solutions, and which are too poor to use."""
    xp, p, eps = namespace(sums.products), len(ridge.included), float(np.finfo(sums.products.dtype).eps)
    raw = stop_gradient(xp.concatenate([_diagonal(sums.products)[1:], sums.squares]))
    weight = xp.where(sums.weight > 0, sums.weight, 1)
    if not ridge.fit_intercept:
        sums = sums.about(0 * sums.origin)
        raw = xp.maximum(raw, stop_gradient(xp.concatenate([_diagonal(sums.products)[1:], sums.squares])))
    origin, offset = sums.origin[1:], sums.products[0, 1:] * (ridge.fit_intercept / weight)
    products, yy = sums.products[1:, :1] * -offset, sums.squares - weight * offset[p:] ** 2
    products += sums.products[1:, 1:]
    xx = _diagonal(sums.products)[1:] - sums.products[1:, 0] * offset[:p]
    # Centring loses digits if the origin is far from the mean, as very uneven weights can make it.
    inflation = xp.where(raw > 0, raw / stop_gradient(xp.maximum(xp.concatenate([xx, yy]), eps * raw)), 1).max(axis=0)
    mean = origin[:p] + offset[:p]
    varies, _, noise = column_scales(*stop_gradient((absolute(xx) / weight, absolute(mean))), ridge.resolution)

    l2: Any = 0
    if not ridge.least_squares:
        units = xx if ridge.scales is None else weight * ridge.scales[:, None] ** 2
        l2 = (ridge.lam * ridge.penalty_factor)[:, None] * units
    used = (total := stop_gradient(xx + l2)) > 0
    inverse_size = used / xp.sqrt(xp.where(used, total, 1))
    products *= inverse_size[:, None]
    products *= xp.concatenate([inverse_size, xp.ones_like(yy)])
    products = _plus_diagonal(products, l2 * inverse_size**2 + ~used)
    mean = (mean if ridge.shift is None else mean + ridge.shift[:, None]) * inverse_size
    inverse = (_by_cholesky if p <= _MOST_COLUMNS else _by_lapack)(products, mean)

    z, amplification = inverse.z, stop_gradient(inverse.norm)
    poor = ~(amplification * inflation <= most_condition(z.dtype)) | (~varies & (raw[:p] > 0)).any(axis=0)
    poor |= ~is_full_rank(amplification, noise.max(axis=0))
    least = least_variance(z.dtype)  # weights far below the largest make products underflow
    poor |= (weight < least**0.5) | ((raw > 0) & (raw < least)).any(axis=0)
    rank, rss, variances = varies.sum(axis=0, dtype=np.int32), yy - inverse.explained, None
    if ridge.least_squares:
        # What is left of y's sum of squares must keep a third of its digits, if there are standard errors.
        rounding = eps * inflation * (yy + dot(z, z))
        poor |= (rss * eps ** (1 / 3) < rounding).any(axis=0) & (count > rank + ridge.fit_intercept)
        variances = xp.concatenate([(1 / weight + inverse.leverage)[None], inverse.diagonal * inverse_size**2])
    coef, error = xp.swapaxes(z, 0, 1) * inverse_size, eps * amplification * inflation
    return Solved(coef, origin, offset, rss, variances, error, rank, ~varies, varies & False), poor


def _diagonal(matrices: Array) -> Array:
    """(p, N) from (p, m, N) with m ≥ p, by a slice: XLA gathers slowly."""
    return matrices.reshape(-1, matrices.shape[2])[:: matrices.shape[1] + 1]


def _plus_diagonal(system: Array, values: Array) -> Array:
    """In place for NumPy."""
    if isinstance(system, jax.Array):
        return system + np.eye(*system.shape[:2], dtype=system.dtype)[..., None] * values[:, None]
    system[(np.arange(len(system)),) * 2] += values
    return system


def _by_cholesky(system: Array, mean: Array) -> _Inverse:
    p, solved = len(system), factored(system)
    root, half = solved[:, :p], solved[:, p:]
    failed, of_mean = (_diagonal(solved) == 0).any(axis=0), dot(root.swapaxes(0, 1), mean[:, None])
    diagonal, z = dot(root, root), dot(root[:, :, None], half[:, None])
    trace = namespace(diagonal).where(failed, np.inf, diagonal.sum(axis=0))
    return _Inverse(diagonal, z, dot(half, half), dot(of_mean, of_mean), trace)


def _by_lapack(system: Array, mean: Array) -> _Inverse:
    xp, p = namespace(system), len(system)
    system = xp.moveaxis(system, (0, 1), (-2, -1))
    gram, rhs = system[..., :p], system[..., p:]
    identity = xp.broadcast_to(xp.eye(p, dtype=system.dtype), gram.shape)
    failed = ~(xp.linalg.slogdet(stop_gradient(gram))[0] > 0)  # NumPy would refuse the whole batch
    solved = xp.linalg.solve(xp.where(failed[..., None, None], identity, gram), xp.concatenate([identity, rhs], -1))
    explained, solved = xp.moveaxis((rhs * solved[..., p:]).sum(-2), -1, 0), xp.moveaxis(solved, (-2, -1), (0, 1))
    inverse = solved[:, :p]
    leverage = dot(mean, dot(inverse, mean[:, None]))
    frobenius = xp.where(failed, np.inf, xp.sqrt(dot(inverse, inverse).sum(axis=0)))
    return _Inverse(_diagonal(solved), solved[:, p:], explained, leverage, frobenius)
