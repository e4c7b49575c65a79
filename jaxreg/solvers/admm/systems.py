"""Three ways to solve with G + diag(rho), where G is the Gram matrix of some scaled columns.

Each multiplies vectors (…, m) by G, and gives the function (G + diag(rho))⁻¹·diag(rho)·v. That may be rough: it only
corrects a point whose residual is exact.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxreg.core.arrays import Array, absolute, in_jax, namespace
from jaxreg.core.control import fold
from jaxreg.core.linalg import add_diagonal, inverse_cholesky

Linear = Callable[[Array], Array]

_GRADIENT_STEPS = 6
_FLOAT32_SIDE, _FLOAT32_CONDITION = 64, 1e5


def _product(vectors: Array, matrix: Array) -> Array:
    """As one product, not a stack of them, and with the matrix on the left, which BLAS does a quarter faster."""
    return (matrix.T @ vectors.reshape(-1, len(matrix)).T).T.reshape(*vectors.shape[:-1], -1)


def _rough(solver: Callable[[Array, Array], Linear], matrix: Array, rho: Array) -> Linear:
    """The solver in float32, which halves its time, if the system is large and surely well conditioned."""
    if in_jax(matrix, rho) or not _FLOAT32_SIDE < len(rho) < _FLOAT32_CONDITION * rho.min():
        return solver(matrix, rho)
    solve = solver(matrix.astype(np.float32), rho.astype(np.float32))

    def within_range(vectors: Array) -> Array:
        size = absolute(vectors).max() + np.finfo(vectors.dtype).tiny
        return solve(np.multiply(vectors, 1 / size, out=np.empty(vectors.shape, np.float32))) * size

    return within_range


class ByGram(NamedTuple):
    gram: Array  # (m, m)

    @property
    def side(self) -> int:
        """Of the matrix that is factorised."""
        return len(self.gram)

    def times(self, z: Array) -> Array:
        return _product(z, self.gram)

    def solver(self, rho: Array) -> Linear:
        def by_inverse(gram: Array, rho: Array) -> Linear:
            root = inverse_cholesky(add_diagonal(gram, rho))
            inverse = root.T @ root
            return lambda vectors: _product(vectors * rho, inverse)

        return _rough(by_inverse, self.gram, rho)


class ByKernel(NamedTuple):
    """For more columns than rows, by Woodbury's identity."""

    rows: Array  # (n, m), times the roots of their weights

    @property
    def side(self) -> int:
        return 3 * len(self.rows)  # forming that matrix costs twice as much again

    def times(self, z: Array) -> Array:
        return _product(_product(z, self.rows.T), self.rows)

    def solver(self, rho: Array) -> Linear:
        def by_woodbury(rows: Array, rho: Array) -> Linear:
            stretched = rows * (stretch := rho**-0.5)
            kernel = add_diagonal(stretched @ stretched.T, np.ones(len(rows), rho.dtype))
            whitened = inverse_cholesky(kernel) @ stretched  # the whole inverse would square the rounding error
            return lambda vectors: vectors - _product(_product(vectors / stretch, whitened.T), whitened) * stretch

        return _rough(by_woodbury, self.rows, rho)


class ByProducts(NamedTuple):
    """For a sparse X that is too large to square: a few steps of conjugate gradients."""

    times: Linear
    side: int = 0

    def solver(self, rho: Array) -> Linear:
        def ratio(above: Array, below: Array) -> Array:
            return above / namespace(below).where(below > 0, below, 1)

        def size(residual: Array) -> Array:
            return (residual * residual / (1 + rho)).sum(-1, keepdims=True)

        def step(state: tuple[Array, Array, Array], _: Array) -> tuple[Array, Array, Array]:
            solution, residual, direction = state
            image = self.times(direction) + rho * direction
            length = ratio(before := size(residual), (direction * image).sum(-1, keepdims=True))
            residual = residual - length * image
            following = residual / (1 + rho) + ratio(size(residual), before) * direction
            return solution + length * direction, residual, following

        return lambda v: fold(step, (0 * v, rho * v, rho * v / (1 + rho)), np.arange(_GRADIENT_STEPS))[0]


System = ByGram | ByKernel | ByProducts
