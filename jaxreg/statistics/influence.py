"""The pass over the rows that inference needs: residuals, leverage, and the robust covariances."""

from collections.abc import Iterator
from dataclasses import dataclass

import jax
import numpy as np

from jaxreg.core.arrays import Array
from jaxreg.data.moments import Moments
from jaxreg.data.rows import Rows
from jaxreg.stored import stored


@stored
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Basis:
    """Coordinates u (q,) for a row, in which the weighted mean of u·uᵀ over the fitted rows is the identity.

    The fit's parameters in these coordinates have a well-conditioned covariance, whatever X is like.
    """

    origin: Array  # (p,) the mean of X is origin + offset
    offset: Array  # (p,)
    mapping: Array  # (p, q) from a centred row
    level: Array  # (q,) the coordinates of the mean: (1, 0, …) with an intercept, else zero

    def of_rows(self, moved: Array) -> Array:
        """(m, q) for rows (m, p) from which `origin` has been taken."""
        coordinates = moved @ self.mapping
        coordinates += self.level - self.offset @ self.mapping
        return coordinates

    def of_parameters(self) -> Array:
        """(p + 1, q): the intercept, which is the prediction at zero, then each coefficient."""
        return np.concatenate([self.of_rows(-self.origin[None]), self.mapping])


def variance_along(directions: Array, covariance: Array) -> Array:
    """(k, m) for directions (m, q), given each target's covariance: (k, q, q), or (k,) times the identity."""
    if covariance.ndim == 1:
        return covariance[:, None] * np.einsum("mq,mq->m", directions, directions)
    return np.maximum([np.einsum("mq,mq->m", directions @ each, directions) for each in covariance], 0)


class Sandwich:
    """Sums the products of each target's scores, with Bartlett's weights on those up to `lags` rows apart.

    That sum is the mean square of the scores' moving totals, so its cost does not grow with `lags`.
    """

    def __init__(self, k: int, q: int, lags: int) -> None:
        self._products, self._recent = np.zeros((k, q, q)), np.zeros((k, lags, q))

    def add(self, coordinates: Array, residuals: Array) -> None:
        """The next rows' coordinates (m, q), and their weighted residuals (m, k)."""
        for products, recent, residual in zip(self._products, self._recent, residuals.T, strict=True):
            totals = coordinates * residual[:, None]
            if lags := len(recent):
                scores = np.concatenate([recent, totals])
                recent[:] = scores[-lags:]
                running = scores.cumsum(axis=0)
                totals = running[lags:].copy()
                totals[1:] -= running[: -lags - 1]
            products += totals.T @ totals

    def finish(self) -> Array:
        """(k, q, q). The last rows have yet to leave the moving window."""
        k, lags, q = self._recent.shape
        self.add(np.zeros((lags, q)), np.zeros((lags, k)))
        return self._products / (lags + 1)


def residual_blocks(rows: Rows, moments: Moments, coef: Array, basis: Basis) -> Iterator[tuple[Array, Array, Array]]:
    """Blocks of m rows as coordinates (m, q), residuals (m, k) and weights (m,), for `coef` (k, p)."""
    if not rows.on_host:
        rows = jax.tree.map(np.asarray, rows)
    for block, fitted in rows.fitted(moments.origin, coef, moments.intercept(coef), dense=True):
        weights = np.ones(len(block.y)) if block.weights is None else block.weights
        yield basis.of_rows(block.X), block.y - fitted, weights
