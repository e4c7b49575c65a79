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


def solve_each(r: Array, qty: Array, l2: Array, metric: Array, noise: Array) -> Solved:
    """`solve` by QR, with a leading axis on every array."""
    if in_jax(r):
        return jax.vmap(functools.partial(_solve_in_jax, by_svd=False))(r, qty, l2, metric, noise)
    return _solve(r, qty, l2, metric, noise, by_svd=False)


@compiled("by_svd")
def _solve_in_jax(*arrays: Array, by_svd: bool) -> Solved:
    # One problem at a time: see `fall_back` on batched factorisations.
    return jax.custom_batching.sequential_vmap(functools.partial(_solve, by_svd=by_svd))(*arrays)


def _solve(r: Array, qty: Array, l2: Array, metric: Array, noise: Array, by_svd: bool) -> Solved:
    xp, p, eps = namespace(r), r.shape[-1], float(np.finfo(r.dtype).eps)
    identity = xp.broadcast_to(xp.eye(p, dtype=r.dtype), r.shape)
    noise = rank_noise(noise * (l2 == 0), r.dtype)  # a penalised column counts as exact, however it was stored
    # An SVD of NaN may not end.
    noise, finite = xp.where(noise > 0, noise, 1), xp.where(xp.isfinite(r / noise[..., None, :]), r, 0)
    null, remainders = null_space(finite, noise)
    is_null, penalty = (null != 0).any(axis=-2), identity * xp.sqrt(l2)[..., None]
    if xp is np:  # shapes may follow the data, so zero vectors are left out
        used, penalised = (each.reshape(-1, p).any(axis=0) for each in (is_null, l2 > 0))
        null, is_null, penalty = null[..., used], is_null[..., used], penalty[..., penalised, :]

    def unresolved() -> Array:
        """Any penalty settles an exact dependence. One that is merely lost in rounding needs a decisive penalty."""
        exact = is_exact(xp.sqrt((remainders**2).sum(-1) / xp.maximum(is_null.sum(-1), 1).astype(r.dtype)))
        strength = xp.where(exact[..., None], l2 > 0, xp.fmin(l2 / DECISIVE_PENALTY, 1))
        stacked = xp.concatenate([finite, identity * xp.sqrt(strength)[..., None]], axis=-2)
        return (null_space(stacked, noise)[0] != 0).any(axis=-1)

    suspects = (null != 0).any(axis=-1)
    dependent = fall_back(suspects.any() & (l2 > 0).any(), unresolved, lambda: suspects)

    # At any λ > 0, and so in the limit, metric·z is orthogonal to the null space. Stating that as
    # extra rows leaves the answer alone, and makes the system full rank.
    least = xp.min(metric, axis=-1, keepdims=True, where=metric > 0, initial=1) * eps**0.5
    constraints = xp.linalg.qr(xp.maximum(metric, least * dependent)[..., None] * null)[0] * is_null[..., None, :]
    system = xp.concatenate([r, penalty, constraints.mT], axis=-2)
    size = xp.linalg.norm(system, axis=-2, keepdims=True)
    padding = [(0, 0)] * (r.ndim - 2) + [(0, system.shape[-2] - p), (0, 0)]
    triangle, rhs, _ = triangularise(system / size, xp.pad(qty, padding))
    if by_svd:
        u, singular, vt = xp.linalg.svd(triangle)
        z = vt.mT @ (u.mT @ rhs / singular[..., None])
    else:
        z = solve_triangle(triangle, rhs)
    error = eps * xp.linalg.norm(solve_triangle(triangle, identity), axis=(-2, -1))
    return Solved(z.mT / size, triangle * size, error, (p - is_null.sum(-1)).astype(np.int32), dependent)
