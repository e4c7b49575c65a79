"""QR, at any rank, for the problems that the normal equations cannot solve."""

import numpy as np

from jaxreg.core.arrays import absolute, namespace
from jaxreg.core.linalg import solve_triangle
from jaxreg.data.factor import triangularise
from jaxreg.data.many.sums import Triangles
from jaxreg.data.sample import column_scales
from jaxreg.solvers.direct import orthogonal
from jaxreg.solvers.many.solutions import Ridge, Solved


def by_qr(factors: Triangles, ridge: Ridge) -> Solved:
    """From the factors of N problems, by the solver that `ridge` uses for one."""
    xp, p = namespace(factors.products), len(ridge.included)
    weight = xp.where(factors.weight > 0, factors.weight, 1)
    if ridge.fit_intercept:
        origin, offset = factors.origin[1:], factors.products[0, 1:] * factors.products[0, 0] / weight
    else:
        factors = factors.about(0 * factors.origin)
        origin = offset = factors.origin[1:]
    rows = xp.moveaxis(factors.products[int(ridge.fit_intercept) :, 1:] / xp.sqrt(weight), 2, 0)
    r, qty, rss = rows[..., :p], rows[..., p:], xp.zeros((), rows.dtype)
    if not ridge.fit_intercept:
        r, qty, rss = triangularise(r, qty)
    mean, variance = (origin + offset)[:p].T, (r * r).sum(axis=1)
    varies, scale, noise = column_scales(variance, absolute(mean), ridge.resolution)
    metric = ridge.penalty_factor * (varies if ridge.scales is None else (ridge.scales / scale) ** 2)
    r = r * (varies / scale)[:, None]
    solved = orthogonal.solve_each(r, qty, ridge.lam * metric, metric, noise)
    z, variances = solved.z * varies[:, None], None
    rss = factors.squares + weight * (rss + ((qty - r @ z.mT) ** 2).sum(axis=1)).T
    if ridge.least_squares:
        mean = (mean if ridge.shift is None else mean + ridge.shift) * varies
        directions = xp.concatenate([mean[..., None], xp.broadcast_to(xp.eye(p, dtype=r.dtype), r.shape)], axis=2)
        lengths = (solve_triangle(solved.triangle, directions / scale[..., None], transpose=True) ** 2).sum(axis=1)
        variances = (lengths + (np.arange(1 + p) == 0)).T / weight
    # A column that varies only by rounding is dropped, which a penalty does not excuse.
    dependent = (solved.dependent & varies) | (~varies & (variance > 0))
    coef = xp.moveaxis(z / scale[:, None], 0, 2)
    return Solved(coef, origin, offset, rss, variances, solved.error, xp.asarray(solved.rank), ~varies.T, dependent.T)
