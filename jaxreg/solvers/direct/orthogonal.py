"""Least squares and ridge from the triangular factor, by QR or SVD, at any rank."""

import functools
from typing import NamedTuple

import jax
import numpy as np

from jaxreg.core.arrays import Array, Count, in_jax, namespace
from jaxreg.core.control import fall_back
from jaxreg.core.execution import compiled
from jaxreg.core.linalg import solve_triangle
from jaxreg.core.rank import DECISIVE_PENALTY, is_exact, null_space, rank_noise
from jaxreg.data.factor import triangularise
from jaxreg.solvers.options import Route


class Solved(NamedTuple):
    z: Array  # (k, p)
    triangle: Array  # (p, p): TᵀT is the matrix of the normal equations
    error: Array  # estimate of the relative error in z
    rank: Count
    dependent: Array  # (p,): in a dependence that no penalty resolves


def solve(r: Array, qty: Array, l2: Array, metric: Array, noise: Array, route: Route) -> Solved:
    """Minimise ‖qty − r·z‖² + Σ l2·z², and among equals Σ metric·z². `l2` is a multiple of `metric`."""
    if route.solver == "cholesky" and not in_jax(r, l2):  # NumPy needs no compilation
        return _solve(r, qty, l2, metric, noise, by_svd=False)
    return _solve_in_jax(r, qty, l2, metric, noise, by_svd=route.solver == "svd")


@compiled("by_svd")
def _solve_in_jax(*arrays: Array, by_svd: bool) -> Solved:
    # One problem at a time: see `fall_back` on batched factorisations.
    return jax.custom_batching.sequential_vmap(functools.partial(_solve, by_svd=by_svd))(*arrays)


def _solve(r: Array, qty: Array, l2: Array, metric: Array, noise: Array, by_svd: bool) -> Solved:
    xp, p, eps = namespace(r), len(r), float(np.finfo(r.dtype).eps)
    noise = rank_noise(noise * (l2 == 0), r.dtype)  # a penalised column counts as exact, however it was stored
    noise, finite = xp.where(noise > 0, noise, 1), xp.where(xp.isfinite(r / noise), r, 0)  # an SVD of NaN may not end
    null, remainders = null_space(finite, noise)
    is_null = (null != 0).any(axis=0)
    if xp is np:
        null, is_null = null[:, is_null], is_null[is_null]

    def unresolved() -> Array:
        """Any penalty settles an exact dependence. One that is merely lost in rounding needs a decisive penalty."""
        exact = is_exact(xp.sqrt((remainders**2).sum() / xp.maximum(is_null.sum(), 1).astype(r.dtype)))
        strength = xp.where(exact, l2 > 0, xp.fmin(l2 / DECISIVE_PENALTY, 1))
        return (null_space(xp.concatenate([finite, xp.diag(xp.sqrt(strength))]), noise)[0] != 0).any(axis=1)

    suspects = (null != 0).any(axis=1)
    dependent = fall_back(suspects.any() & (l2 > 0).any(), unresolved, lambda: suspects)

    # At any λ > 0, and so in the limit, metric·z is orthogonal to the null space. Stating that as
    # extra rows leaves the answer alone, and makes the system full rank.
    least = xp.min(metric, where=metric > 0, initial=1) * eps**0.5
    constraints = xp.linalg.qr(xp.maximum(metric, least * dependent)[:, None] * null)[0] * is_null
    penalty = xp.diag(xp.sqrt(l2))
    system = xp.concatenate([r, penalty[l2 > 0] if xp is np else penalty, constraints.T])
    size = xp.linalg.norm(system, axis=0)
    triangle, rhs, _ = triangularise(system / size, xp.pad(qty, [(0, len(system) - p), (0, 0)]))
    if by_svd:
        u, singular, vt = xp.linalg.svd(triangle)
        z = vt.T @ (u.T @ rhs / singular[:, None])
    else:
        z = solve_triangle(triangle, rhs)
    error = eps * xp.linalg.norm(solve_triangle(triangle, xp.eye(p, dtype=r.dtype)))
    return Solved(z.T / size, triangle * size, error, (p - is_null.sum()).astype(np.int32), dependent)
