"""Derivatives of a solution, from its optimality conditions and never from the steps that found it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxreg.arrays import Array, frozen
from jaxreg.data.sample import Sample
from jaxreg.linalg import cholesky, solve_factored
from jaxreg.solvers.columns import operator_of
from jaxreg.solvers.operators import Gram, Operator

Linear = Callable[[Array], Array]


def differentiable(
    sample: Sample, z: Array, lams: Array, l1_ratio: Array, positive: bool = False, unique: Array = True
) -> Array:
    """The solutions z (L, k, p) at `lams` (L,), unchanged, with derivatives: NaN where not `unique` (L,)."""
    operator = operator_of(sample)
    l1, l2 = l1_ratio * sample.l1_weights, (1 - l1_ratio) * sample.l2_weights

    def at_one_lam(point: tuple[Array, Array, Array]) -> Array:
        z, lam, unique = point
        return attach(sample, operator, z, lam * l1, lam * l2, unique, positive)

    return lax.map(at_one_lam, (jnp.asarray(z), jnp.asarray(lams), jnp.broadcast_to(unique, len(lams))))


def attach(
    sample: Sample,
    operator: Operator,
    z: Array,
    l1: Array,
    l2: Array,
    unique: Array,
    positive: bool = False,
    solve: Linear | None = None,
) -> Array:
    """As `differentiable`, for z (k, p). `solve` inverts G + diag(l2), if that is already factorised."""

    def for_one_target(z: Array, target: Array) -> Array:
        smooth = (l1 == 0) & (not positive) & (sample.varies | (l2 > 0))
        support, sign = (z != 0) | smooth, jnp.sign(z)

        def stationarity(z: Array) -> Array:
            on_support = jnp.where(support, z, 0)
            return jnp.where(support, operator.times(on_support) + l2 * z + l1 * sign - target, z)

        def invert(hessian: Linear, rhs: Array) -> Array:
            rhs = jnp.where(unique, rhs, jnp.nan)
            if solve is not None:
                return jnp.where(support, solve(jnp.where(support, rhs, 0)), rhs)
            if isinstance(operator, Gram):
                return _by_cholesky(*frozen((operator.matrix, l2)), support, rhs)
            return _by_conjugate_gradients(hessian, 1 + frozen(l2) * support, rhs, len(operator.share))

        return lax.custom_root(
            stationarity,
            z,
            lambda _, z: z,
            lambda hessian, rhs: lax.custom_linear_solve(hessian, rhs, invert, symmetric=True),
        )

    return jax.vmap(for_one_target)(frozen(jnp.asarray(z)), jnp.asarray(sample.target))


def _by_cholesky(gram: Array, l2: Array, support: Array, rhs: Array) -> Array:
    # With duplicated columns on the support only their sum is determined; the eps picks one split.
    diagonal = jnp.where(support, l2 + 8 * jnp.finfo(rhs.dtype).eps, 1)
    return solve_factored(cholesky(gram * (support & support[:, None]) + jnp.diag(diagonal)), rhs[:, None])[:, 0]


def _by_conjugate_gradients(hessian: Linear, diagonal: Array, rhs: Array, rank: int) -> Array:
    """For wide data, where the Hessian is never built. NaN if the iteration does not get there."""
    eps = float(jnp.finfo(rhs.dtype).eps)
    solution, _ = jax.scipy.sparse.linalg.cg(
        hessian, rhs, tol=4 * eps, maxiter=20 * rank + 200, M=lambda v: v / diagonal
    )
    missed = jnp.linalg.norm(hessian(solution) - rhs) > eps**0.5 * jnp.linalg.norm(rhs)
    return jnp.where(missed, jnp.nan, solution)
