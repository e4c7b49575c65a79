"""The pass over the rows that inference needs: residuals, leverage, and the robust covariances."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxreg.core.arrays import Array, map_leaves, namespace
from jaxreg.core.execution import off_explicit_mesh
from jaxreg.data.moments import Moments
from jaxreg.data.rows import Rows
from jaxreg.stored import stored

_DEVICE_ROWS = 2**16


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
            xp, totals = namespace(coordinates), coordinates * residual[:, None].astype(coordinates.dtype)
            if lags := len(recent):
                scores = xp.concatenate(
                    [np.zeros((1, totals.shape[1]), totals.dtype), recent.astype(totals.dtype), totals]
                )
                recent[:] = scores[-lags:]
                running = scores.cumsum(axis=0)
                totals = running[lags + 1 :] - running[: -lags - 1]
            products += np.asarray(totals.T @ totals)

    def finish(self) -> Array:
        """(k, q, q). The last rows have yet to leave the moving window."""
        k, lags, q = self._recent.shape
        self.add(np.zeros((lags, q)), np.zeros((lags, k)))
        return self._products / (lags + 1)


def residual_blocks(
    rows: Rows, moments: Moments, coef: Array, basis: Basis
) -> Iterator[tuple[Array, Array, Array, Array]]:
    """For blocks of m rows: coordinates (m, q), their squared lengths (m,), residuals (m, k) and weights (m,).

    `coef` is (k, p). The coordinates, which are as large as X, stay where it is; the rest are float64 on the host.
    """
    parts: Iterable[Rows] = [rows]
    if not rows.on_host:  # short sums keep their digits in float32
        rows, (coef, basis) = jax.tree.map(off_explicit_mesh, rows), _in_type((coef, basis), rows.X.dtype)
        parts = (rows.take(slice(start, start + _DEVICE_ROWS)) for start in range(0, len(rows.y), _DEVICE_ROWS))
    for part in parts:
        for block, fitted in part.fitted(moments.origin, coef, moments.intercept(coef), dense=True):
            coordinates = basis.of_rows(block.X)
            lengths = namespace(coordinates).einsum("mq,mq->m", coordinates, coordinates)
            weights = np.ones(len(block.y)) if block.weights is None else block.weights
            lengths, residual, weights = _in_type((lengths, block.y - fitted, weights), float)
            yield coordinates, lengths, residual, weights


def _in_type(arrays: Any, dtype: Any) -> Any:
    return map_leaves(lambda array: np.asarray(array, dtype), arrays)
