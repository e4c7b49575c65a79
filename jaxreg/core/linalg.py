"""Triangular factors of small symmetric systems, for NumPy and JAX arrays alike.

NumPy data stays with NumPy's LAPACK. JAX calls a second BLAS, and two thread pools that spin on the
same cores double the time of a factorisation.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.core.arrays import Array, namespace
from jaxreg.core.execution import fused

# The normal equations lose log10(amplification) digits. Up to here they are as accurate as QR.
WELL_CONDITIONED = 200.0
MAX_ERROR = 1e-2  # a fit whose estimated relative error is above this has not converged
_PROBES = 3
_LEAF = 48


def cholesky(matrix: Array) -> Array:
    """Upper triangular T with TᵀT = matrix; NaN if it is not positive definite."""
    if namespace(matrix) is jnp:
        return lax.linalg.cholesky(jnp.asarray(matrix), symmetrize_input=False).T
    try:
        return np.linalg.cholesky(matrix.T, upper=True)
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)


def solve_triangle(triangle: Array, rhs: Array, transpose: bool = False) -> Array:
    """T⁻¹·rhs, or T⁻ᵀ·rhs, for upper triangular T (…, p, p) and rhs (…, p, k)."""
    if namespace(triangle, rhs) is jnp:
        triangle, rhs = jnp.asarray(triangle), jnp.asarray(rhs)
        return lax.linalg.triangular_solve(triangle, rhs, left_side=True, transpose_a=transpose)
    # NumPy has no triangular solve, but LU of an upper triangle is plain back substitution.
    if len(triangle) <= _LEAF or triangle.ndim > 2:
        if transpose:
            return np.linalg.solve(triangle.mT[..., ::-1, ::-1], rhs[..., ::-1, :])[..., ::-1, :]
        return np.linalg.solve(triangle, rhs)
    half = len(triangle) // 2
    first, corner, second = triangle[:half, :half], triangle[:half, half:], triangle[half:, half:]
    if transpose:
        top = solve_triangle(first, rhs[:half], True)
        return np.concatenate([top, solve_triangle(second, rhs[half:] - corner.T @ top, True)])
    bottom = solve_triangle(second, rhs[half:])
    return np.concatenate([solve_triangle(first, rhs[:half] - corner @ bottom), bottom])


def inverse_cholesky(matrix: Array) -> Array:
    """Lower triangular R with RᵀR = matrix⁻¹; NaN if that is not positive definite."""
    if namespace(matrix) is jnp or len(matrix) <= _LEAF:
        return solve_triangle(cholesky(matrix), namespace(matrix).eye(len(matrix), dtype=matrix.dtype)).T
    # By halves nearly all the work is in matrix products, which NumPy does far faster than it inverts.
    half, root = len(matrix) // 2, np.zeros_like(matrix)
    root[:half, :half] = first = inverse_cholesky(matrix[:half, :half])
    corner = matrix[half:, :half] @ first.T
    root[half:, half:] = second = inverse_cholesky(matrix[half:, half:] - corner @ corner.T)
    root[half:, :half] = second @ (-corner @ first)
    return root


def solve_factored(triangle: Array, rhs: Array) -> Array:
    """(TᵀT)⁻¹·rhs."""
    return solve_triangle(triangle, solve_triangle(triangle, rhs, transpose=True))


@fused
def solve_positive(matrix: Array, rhs: Array) -> tuple[Array, Array, Array]:
    """Solve by Cholesky. Returns the solution (p, k), the triangle, and the amplification.

    The amplification is the Frobenius norm of the inverse of the matrix scaled to a unit diagonal,
    estimated from a few random right-hand sides: times eps, it is the solution's relative error.
    It is infinite if the factorisation fails.
    """
    xp = namespace(matrix, rhs)
    triangle = cholesky(matrix)
    size = xp.sqrt(matrix.diagonal())[:, None]
    rhs = xp.concatenate([size * _probes(len(matrix), matrix.dtype), rhs], axis=1)
    solved = solve_factored(triangle, rhs)
    amplification = xp.sqrt(((size * solved[:, :_PROBES]) ** 2).sum())
    return solved[:, _PROBES:], triangle, xp.fmin(amplification, np.inf)


def solve_on_support(gram: Array, l2: Array, support: Array, rhs: Array) -> Array:
    """Solve with gram + diag(l2) among the columns of `support` (p,), and with the identity elsewhere.

    A few eps on the diagonal keep dependent columns, whose split is arbitrary, from failing the factorisation.
    Two further terms of the series take their effect out again, which in float32 rivals that of a small λ.
    """
    shift = support * (8 * jnp.finfo(rhs.dtype).eps * len(rhs) ** 0.5)
    triangle = cholesky(gram * (support & support[:, None]) + jnp.diag(jnp.where(support, l2 + shift, 1)))
    solution: Array = jnp.zeros_like(rhs)
    for _ in range(3):
        solution = solve_factored(triangle, (rhs + shift * solution)[:, None])[:, 0]
    return solution


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def gram_of(X: Array, axis: int = 0) -> Array:
    """XᵀX for a JAX array, or XXᵀ along `axis` 1. Its derivative is symmetric, so takes one product and not two."""
    return jnp.tensordot(X, X, (axis, axis), precision="highest")


@gram_of.defjvp
def _(axis: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    half = jnp.tensordot(tangents[0], primals[0], (axis, axis), precision="highest")
    return gram_of(primals[0], axis), half + half.T


def sd_from(variance: Array) -> Array:
    """The square root, with a derivative of 0 at 0, where that of `sqrt` is infinite."""
    xp, positive = namespace(variance), variance > 0
    return positive * xp.sqrt(xp.where(positive, variance, 1))


@fused
def add_diagonal(matrix: Array, diagonal: Array) -> Array:
    if namespace(matrix, diagonal) is jnp:
        return matrix + jnp.diag(diagonal)
    matrix = np.array(matrix, order="C")
    matrix.flat[:: len(matrix) + 1] += diagonal
    return matrix


@functools.lru_cache(maxsize=16)
def _probes(size: int, dtype: np.dtype) -> np.ndarray:
    return (np.random.default_rng(0).standard_normal((size, _PROBES)) / _PROBES**0.5).astype(dtype)
