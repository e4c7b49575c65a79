"""The design A = [1, Z] with its row weights, and the weighted least-squares systems that each step solves."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.labels import is_sparse
from jaxreg.core.arrays import Array, Matrix, absolute, in_jax, namespace
from jaxreg.core.control import fall_back
from jaxreg.core.linalg import add_diagonal, cholesky, solve_triangle
from jaxreg.core.rank import is_full_rank, null_space
from jaxreg.solvers.options import MAX_ROBUST_SQUARE

BLOCK_ELEMENTS = 2**16


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Design:
    """A column that takes no part in the fit is zero."""

    columns: Matrix  # Aᵀ, (m, n)
    weights: Array  # (n,) that add up to 1
    gram: Any = None  # (m, m) AᵀWA
    null: Array | None = None  # (m, ·) combinations of unpenalised columns that are zero. No step moves along them

    def times(self, theta: Array) -> Array:
        """(…, n) from (…, m)."""
        return theta @ self.columns

    def correlate(self, values: Array) -> Array:
        """(m,) Aᵀ·values."""
        return self.columns @ values

    def take(self, rows: Any) -> Array:
        """(m, ·) these rows of A, as columns."""
        return self.columns[:, rows]

    def explicit(self) -> "Design":
        """The form that is quickest for many products."""
        return self

    def weighted_gram(self, weights: Array) -> Array:
        """(m, m) Aᵀ·diag(weights)·A."""
        if in_jax(self.columns, weights):
            return (self.columns * weights) @ self.columns.T
        # Huber's weights change only for the outliers.
        if self.gram is not None and (weights <= self.weights).all():
            changed = np.flatnonzero(weights < self.weights)
            if 2 * len(changed) < len(weights):
                return self.gram - self._gram_of(self.weights[changed] - weights[changed], changed)
        return self._gram_of(weights)

    def _gram_of(self, weights: Array, rows: Array | None = None) -> Array:
        m = len(self.take(slice(0)))
        total, roots, size = np.zeros((m, m)), np.sqrt(weights), max(BLOCK_ELEMENTS // m, 16 * m)
        for start in range(0, len(weights), size):
            part = slice(start, start + size)
            block = self.take(part if rows is None else rows[part]) * roots[part]
            total += block @ block.T
        return total

    def inverse_root(self, weights: Array, diagonal: Array, gram: Array | None = None) -> Array:
        """(m, m) S with S·Sᵀ = (Aᵀ·diag(weights)·A + diag(diagonal))⁻¹. `gram` is the first term, if it is at hand.

        It comes from Cholesky while that keeps a few digits, and otherwise from QR, which loses half as many.
        """
        matrix = add_diagonal(self.weighted_gram(weights) if gram is None else gram, diagonal)
        xp, eps, sizes = namespace(matrix), np.finfo(matrix.dtype).eps, absolute(matrix.diagonal())
        pinned = self._pinned(sizes)
        root = inverse_of(cholesky(matrix + pinned.T @ pinned if len(pinned) else matrix))

        def careful() -> Array:
            if is_sparse(self.columns):  # QR would fill it in. The shift only shortens a step
                return inverse_of(cholesky(self.definite(matrix, eps * len(sizes) * sizes)))
            extra = xp.concatenate([xp.diag(xp.sqrt(diagonal + (30 * eps) ** 2 * sizes)), pinned])
            return inverse_of(self.triangle(weights, extra))

        return fall_back(~((sizes @ root**2).sum() * eps < 0.02), careful, lambda: root)

    def definite(self, gram: Array, diagonal: Array) -> Array:
        """gram + diag(diagonal), with just enough added that Cholesky cannot fail. It serves for rough steps."""
        sizes = absolute(gram.diagonal()) + diagonal
        pinned, shift = self._pinned(sizes), 8 * np.finfo(gram.dtype).eps * len(sizes) ** 0.5
        return add_diagonal(gram + pinned.T @ pinned if len(pinned) else gram, diagonal + shift * sizes)

    def _pinned(self, sizes: Array) -> Array:
        """(·, m) rows that hold a step at zero along `null`, for a matrix with this diagonal."""
        xp = namespace(sizes)
        if self.null is None:
            return xp.zeros((0, len(sizes)), sizes.dtype)
        return self.null.T * xp.sqrt(sizes @ self.null**2)[:, None]

    def triangle(self, weights: Array, extra: Array) -> Array:
        """(m, m) from the QR of the rows times √weights, and of the `extra` rows."""
        xp, n = namespace(weights, extra), len(weights)
        size = n if xp is jnp else max(4 * BLOCK_ELEMENTS // extra.shape[1], 4 * extra.shape[1])
        for start in range(0, n, size):
            part = slice(start, start + size)
            extra = xp.linalg.qr(xp.concatenate([(self.take(part) * xp.sqrt(weights[part])).T, extra]), mode="r")
        return extra


def require_few_unknowns(count: int) -> None:
    if count > MAX_ROBUST_SQUARE:
        raise ValueError(
            f"this Huber or quantile fit would solve for {count:,} coefficients at once; the limit is "
            f"{MAX_ROBUST_SQUARE:,}. An eager fit with an L1 penalty counts only those that come near to entering"
        )


def inverse_of(triangle: Array) -> Array:
    identity = namespace(triangle).eye(len(triangle), dtype=triangle.dtype)
    try:
        return solve_triangle(triangle, identity)
    except np.linalg.LinAlgError:  # JAX gives NaN too
        return identity * np.nan


def with_null_space(design: Design, free: Array, noise: Array) -> tuple[Design, Array]:
    """The design with the dependencies among its `free` (m,) columns, and the `inverse_root` of just those columns."""
    xp = namespace(design.gram, free)
    both, others = free & free[:, None], (~free).astype(design.gram.dtype)
    root = inverse_of(cholesky(add_diagonal(design.gram * both, others)))
    amplification = (root**2).sum()
    is_clear = is_full_rank(amplification, (noise * free).max()) & (amplification * np.finfo(root.dtype).eps < 0.02)

    def by_qr() -> tuple[Any, Array]:
        r = xp.concatenate([design.triangle(design.weights, xp.diag(0 * others)) * free, xp.diag(others)])
        null = null_space(r, xp.where(free, noise, noise.min()))[0]
        null = null[:, null.any(axis=0)] if xp is np else null
        return null, inverse_of(xp.linalg.qr(xp.concatenate([r, null.T]), mode="r"))

    null, root = fall_back(~is_clear, by_qr, lambda: (None if xp is np else 0 * design.gram, root))
    return replace(design, null=null), root * free[:, None]
