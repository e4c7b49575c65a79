"""Krylov solvers, for a matrix that is never built."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.sparse.linalg import cg, gmres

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
    solution, _ = cg(hessian, rhs, start, tol=4 * eps, maxiter=limit, M=lambda v: v / diagonal)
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
    tol, restart = eps**0.75, min(len(rhs), _RESTART)

    # The residual is carried, not formed anew from `rhs`: XLA may round that differently each time that it is read.
    def improve(state: tuple[Any, ...]) -> tuple[Any, ...]:
        solution, residual, count = state
        step, _ = gmres(matrix, residual, atol=tol / 2, tol=0, restart=restart, maxiter=1, solve_method="incremental")
        return solution + step, residual - matrix(step), count + 1

    start = jnp.zeros_like(rhs), rhs / jnp.where(size > 0, size, 1), 0  # GMRES takes a vector below eps for zero
    solution, residual, _ = lax.while_loop(
        lambda state: (jnp.linalg.norm(state[1]) > tol) & (state[2] < _RESTARTS), improve, start
    )
    return jnp.where(jnp.linalg.norm(residual) <= eps**0.4, solution * size, jnp.nan)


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
