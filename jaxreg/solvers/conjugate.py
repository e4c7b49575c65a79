"""Krylov solvers, for a matrix that is never built."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.core.arrays import Array, stop_gradient
from jaxreg.core.execution import compiled
from jaxreg.data.sample import Sample
from jaxreg.solvers.columns import Columns
from jaxreg.solvers.operators import DenseColumns, SparseColumns

_RESTART, _RESTARTS = 128, 40


def _solve(
    hessian: Callable[[Array], Array], diagonal: Array, rhs: Array, rank: int, start: Array | None = None
) -> tuple[Array, Array]:
    """The solution (p,) and its relative residual. `rank` is that of the data, and bounds the steps."""
    eps, limit = float(jnp.finfo(rhs.dtype).eps), 20 * rank + 200
    solution, _ = jax.scipy.sparse.linalg.cg(hessian, rhs, start, tol=4 * eps, maxiter=limit, M=lambda v: v / diagonal)
    size = jnp.linalg.norm(rhs)
    return solution, jnp.linalg.norm(hessian(solution) - rhs) / jnp.where(size > 0, size, 1)


def solve_or_nan(hessian: Callable[[Array], Array], diagonal: Array, rhs: Array, rank: int) -> Array:
    """The solution alone; NaN if the iteration does not get there."""
    solution, residual = _solve(hessian, diagonal, rhs, rank)
    # Rounding alone leaves a residual of eps times the condition number, which is about the solution's error.
    return jnp.where(residual > jnp.finfo(rhs.dtype).eps ** 0.28, jnp.nan, solution)


def solve_general_or_nan(matrix: Callable[[Array], Array], rhs: Array) -> Array:
    """The same by GMRES, for a matrix that is not symmetric."""
    eps, size = float(jnp.finfo(rhs.dtype).eps), jnp.abs(rhs).max()
    rhs = rhs / jnp.where(size > 0, size, 1)  # JAX's GMRES takes a vector shorter than eps for zero
    solution, _ = jax.scipy.sparse.linalg.gmres(
        matrix, rhs, tol=eps**0.75, restart=min(len(rhs), _RESTART), maxiter=_RESTARTS, solve_method="incremental"
    )
    solved = jnp.linalg.norm(matrix(solution) - rhs) <= eps**0.4 * jnp.linalg.norm(rhs)
    return jnp.where(solved, solution * size, jnp.nan)


def ridge_by_gradients(sample: Sample, lams: Array) -> tuple[Array, Array, Array]:
    """z (L, k, p) for wide columns, the worst relative residual (L,), and whether that is small enough."""
    z, residual = _ridge_grid(
        *stop_gradient((Columns(sample).operator, sample.xty * sample.varies, sample.l2_weights, lams))
    )
    return z * sample.varies, residual, residual <= np.finfo(residual.dtype).eps ** 0.75


@compiled()
def _ridge_grid(operator: DenseColumns | SparseColumns, xty: Array, l2: Array, lams: Array) -> tuple[Array, Array]:
    """z (L, k, p) for targets (k, p), each λ starting from the one before, and the worst residual at each λ."""

    def at_one_lam(start: Any, lam: Array) -> tuple[Any, tuple[Array, Array]]:
        def solve(rhs: Array, start: Array) -> tuple[Array, Array]:
            def hessian(z: Array) -> Array:
                return operator.times(z) + lam * l2 * z

            return _solve(hessian, 1 + lam * l2, rhs, min(len(operator.row_weights), len(l2)), start)

        z, residual = jax.vmap(solve)(xty, start)
        return z, (z, residual.max())

    return lax.scan(at_one_lam, jnp.zeros_like(xty), lams)[1]
