"""The normal equations, and whether they have kept enough digits."""

from typing import Any

import jax
import numpy as np

from jaxreg.core.arrays import Array, absolute, namespace, stop_gradient
from jaxreg.core.linalg import MAX_ERROR
from jaxreg.core.rank import is_full_rank
from jaxreg.data.many.sums import Sums
from jaxreg.data.moments import least_variance
from jaxreg.data.sample import column_scales
from jaxreg.solvers.direct.spectrum import most_condition
from jaxreg.solvers.many.solutions import FEW_COLUMNS, Ridge, Solved, dot

_MOST_SWEPT_ON_HOST = 32  # columns. More than in JAX, since no program grows with them


def by_normal_equations(sums: Sums, count: Array, ridge: Ridge) -> tuple[Solved, Array]:
    """The solutions, and which are too poor to use."""
    xp, p, eps = namespace(sums.products), len(ridge.included), float(np.finfo(sums.products.dtype).eps)
    diagonal, along = (np.arange(p),) * 2, (p,) + (1,) * count.ndim
    raw = stop_gradient(xp.concatenate([sums.products[1:, 1:][diagonal], sums.squares]))
    weight = xp.where(sums.weight > 0, sums.weight, 1)
    if not ridge.fit_intercept:
        sums = sums.about(0 * sums.origin)
        raw = xp.maximum(raw, stop_gradient(xp.concatenate([sums.products[1:, 1:][diagonal], sums.squares])))
    origin, offset = sums.origin[1:], sums.products[0, 1:] * (ridge.fit_intercept / weight)
    products, yy = sums.products[1:, :1] * -offset, sums.squares - weight * offset[p:] ** 2
    products += sums.products[1:, 1:]
    xx = products[diagonal]
    # Centring loses digits if the origin is far from the mean, as very uneven weights can make it.
    inflation = xp.where(raw > 0, raw / stop_gradient(xp.maximum(xp.concatenate([xx, yy]), eps * raw)), 1).max(axis=0)
    mean = origin[:p] + offset[:p]
    varies, _, noise = column_scales(*stop_gradient((absolute(xx) / weight, absolute(mean))), ridge.resolution)

    l2: Any = 0
    if not ridge.least_squares:
        units = xx if ridge.scales is None else weight * ridge.scales.reshape(along) ** 2
        l2 = (ridge.lam * ridge.penalty_factor).reshape(along) * units
    used = (total := stop_gradient(xx + l2)) > 0
    inverse_size = used / xp.sqrt(xp.where(used, total, 1))
    products *= inverse_size[:, None]
    products = _updated(products, np.s_[:, :p], np.multiply, inverse_size)
    products = _updated(products, diagonal, np.add, l2 * inverse_size**2 + ~used)
    most_swept = _MOST_SWEPT_ON_HOST if xp is np else FEW_COLUMNS
    inverse, z, explained, failed = (_swept if p <= most_swept else _by_lapack)(products)

    amplification = stop_gradient(xp.where(failed, np.inf, xp.sqrt(sum(dot(inverse, inverse)))))
    poor = ~(amplification * inflation <= most_condition(z.dtype)) | (~varies & (raw[:p] > 0)).any(axis=0)
    poor |= ~is_full_rank(amplification, noise.max(axis=0))
    least = least_variance(z.dtype)  # weights far below the largest make products underflow
    poor |= (weight < least**0.5) | ((raw > 0) & (raw < least)).any(axis=0)
    rank, rss, variances = varies.sum(axis=0, dtype=np.int32), yy - explained, None
    if ridge.least_squares:
        # What is left of y's sum of squares must keep a third of its digits, if there are standard errors.
        rounding = eps * inflation * (yy + dot(z, z))
        poor |= (rss * eps ** (1 / 3) < rounding).any(axis=0) & (count > rank + ridge.fit_intercept)
        mean = (mean if ridge.shift is None else mean + ridge.shift.reshape(along)) * inverse_size
        of_intercept = 1 / weight + dot(mean, dot(inverse, mean[:, None]))
        variances = xp.concatenate([of_intercept[None], inverse[diagonal] * inverse_size**2])
    coef, error = xp.swapaxes(z, 0, 1) * inverse_size, eps * amplification * inflation
    return Solved(coef, origin, offset, rss, variances, error, rank, ~varies, varies & False), poor


def _updated(array: Array, index: Any, operation: np.ufunc, values: Array) -> Array:
    """`array[index] = operation(array[index], values)`: in place for NumPy."""
    if isinstance(array, jax.Array):
        return getattr(array.at[index], operation.__name__)(values)
    part = array[index]
    array[index] = operation(part, values, out=part)
    return array


def _swept(system: Array) -> tuple[Array, Array, Array, Array]:
    """For [G, b] (p, p + k, …) with a unit diagonal: G⁻¹, G⁻¹b, each bᵀG⁻¹b, and whether a pivot was lost in rounding.

    This is Gauss-Jordan elimination. Taking 1 from the pivot in its column, and adding 1 in its row, makes each step
    one outer product.
    """
    xp, p, least = namespace(system), len(system), np.finfo(system.dtype).eps / MAX_ERROR
    explained, failed = 0 * system[0, p:], xp.zeros(system.shape[2:], bool)
    for j, unit in enumerate(np.eye(*system.shape[:2], dtype=system.dtype).reshape(p, -1, *(1,) * failed.ndim)):
        sound = system[j, j] > least
        row = system[j] + unit
        row *= sound / xp.maximum(system[j, j], least)
        explained, failed = explained + system[j, p:] * row[p:], failed | ~sound
        system -= (system[:, j] - unit[:p])[:, None] * row
    return system[:, :p], system[:, p:], explained, failed


def _by_lapack(system: Array) -> tuple[Array, Array, Array, Array]:
    """As `_swept`, for more columns."""
    xp, p = namespace(system), len(system)
    system = xp.moveaxis(system, (0, 1), (-2, -1))
    gram, rhs = system[..., :p], system[..., p:]
    identity = xp.broadcast_to(xp.eye(p, dtype=system.dtype), gram.shape)
    failed = ~(xp.linalg.slogdet(stop_gradient(gram))[0] > 0)  # NumPy would refuse the whole batch
    solved = xp.linalg.solve(xp.where(failed[..., None, None], identity, gram), xp.concatenate([identity, rhs], -1))
    explained, solved = xp.moveaxis((rhs * solved[..., p:]).sum(-2), -1, 0), xp.moveaxis(solved, (-2, -1), (0, 1))
    return solved[:, :p], solved[:, p:], explained, failed
