"""Least squares and ridge from the triangular factor, by QR or SVD, at any rank."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxreg.arrays import Array, compiled
from jaxreg.data.factor import triangularise
from jaxreg.linalg import solve_triangle


class Solved(NamedTuple):
    z: Array  # (k, p)
    triangle: Array  # (p, p): TᵀT is the matrix of the normal equations
    error: Array  # estimate of the relative error in z
    rank: Array
    dependent: Array  # (p,): in a dependence that no penalty resolves


@compiled()
def null_space(r: Array, noise: Array) -> Array:
    """(p, p): unit vectors that span the combinations of columns lost in rounding, then zero columns.

    Dividing by `noise` (p,) makes every column's rounding error the same size, so one cutoff serves all.
    Entries are exactly zero for a column that takes no part.
    """
    _, singular, vt = jnp.linalg.svd(r / noise)
    basis = (vt.T * (singular <= 1))[:, ::-1] / noise[:, None]
    basis = basis / jnp.maximum(jnp.linalg.norm(basis, axis=0), 1)
    # A null vector is known only to the noise over the gap to the next singular value.
    blur = jnp.minimum(8 / jnp.min(singular, where=singular > 1, initial=jnp.inf), 1e-3)
    return basis * (jnp.abs(basis).max(axis=1, keepdims=True) > blur)


@compiled("by_svd")
def solve(r: Array, qty: Array, l2: Array, metric: Array, noise: Array, by_svd: bool) -> Solved:
    """Minimise ‖qty − r·z‖² + Σ l2·z², and among equals Σ metric·z². `l2` is a multiple of `metric`."""
    # One problem at a time: see `fall_back` on batched factorisations.
    return jax.custom_batching.sequential_vmap(functools.partial(_solve, by_svd=by_svd))(r, qty, l2, metric, noise)


def _solve(r: Array, qty: Array, l2: Array, metric: Array, noise: Array, by_svd: bool) -> Solved:
    p, eps = len(r), jnp.finfo(r.dtype).eps
    r, qty = jnp.nan_to_num(r), jnp.nan_to_num(qty)
    null = null_space(r, jnp.nan_to_num(noise, nan=1))
    is_null = (null != 0).any(axis=0)

    # At any λ > 0, and so in the limit, metric·z is orthogonal to the null space. Stating that as
    # extra rows leaves the answer alone, and makes the system full rank.
    least = jnp.min(metric, where=metric > 0, initial=1) * jnp.sqrt(eps)
    constraints = jnp.linalg.qr(jnp.maximum(metric, least)[:, None] * null)[0] * is_null
    system = jnp.concatenate([r, jnp.diag(jnp.sqrt(l2)), constraints.T])
    size = jnp.linalg.norm(system, axis=0)
    triangle, rhs, _ = triangularise(system / size, jnp.pad(qty, [(0, 2 * p), (0, 0)]))
    if by_svd:
        u, singular, vt = jnp.linalg.svd(triangle)
        z = vt.T @ (u.T @ rhs / singular[:, None])
    else:
        z = solve_triangle(triangle, rhs)
    error = eps * jnp.linalg.norm(solve_triangle(triangle, jnp.eye(p, dtype=r.dtype)))

    dependent = (null != 0).any(axis=1) & (l2 == 0)
    dependent = jax.lax.cond(
        dependent.any() & (l2 > 0).any(),  # a penalty on some of the columns may resolve a dependence
        lambda: (null_space(jnp.where(l2 > 0, 0, r), noise) != 0).any(axis=1) & (l2 == 0),
        lambda: dependent,
    )
    return Solved(z.T / size, triangle * size, error, (p - is_null.sum()).astype(jnp.int32), dependent)
