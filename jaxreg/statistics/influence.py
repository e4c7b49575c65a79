"""The pass over the rows that inference needs: residuals, leverage, and the robust covariances."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.core.arrays import Array, map_leaves, namespace
from jaxreg.core.execution import off_explicit_mesh
from jaxreg.data.moments import Moments
from jaxreg.data.rows import Rows
from jaxreg.data.sample import Sample
from jaxreg.stored import stored

_DEVICE_ROWS = 2**16
LEVERAGE_POWER = {"HC2": 1, "HC3": 2}  # of 1 − leverage, by which a squared residual is divided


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


class RowResults(NamedTuple):
    mse: Array  # (k,) the weighted mean squared residual
    residuals: Array | None = None  # (n, k)
    leverage: Array | None = None  # (n,)
    cooks_distance: Array | None = None  # (n, k)
    covariance: Array | None = None  # in the basis: (k, q, q), or (k,) times the identity
    log_weights: float = 0.0  # Σ log(precision / its mean)


def read_rows(
    sample: Sample, coef: Array, basis: Basis, cov: str, lags: int, counts: bool, pooled: Array, df: float
) -> RowResults:
    """`pooled` (k,) is the variance of an observation of weight 1."""
    moments, q = sample.moments, len(basis.level)
    assert sample.rows is not None
    total, n = float(moments.weight), sample.rows.X.shape[0]
    sandwich = None if cov == "classical" else Sandwich(len(coef), q, lags)
    residuals, leverage, cooks = np.empty((n, len(coef))), np.empty(n), np.empty((n, len(coef)))
    squares, log_weights, start = np.zeros(len(coef)), 0.0, 0
    amplification = 1 + np.linalg.norm(basis.mapping * sample.scale[:, None])
    rounding = min(1e-4, 1e3 * float(np.finfo(moments.xy.dtype).eps) * amplification)  # of a leverage
    for coordinates, lengths, residual, weights in residual_blocks(sample.rows, moments, coef, basis):
        part, start, used = slice(start, start + len(weights)), start + len(weights), weights > 0
        precision = used * 1.0 if counts else weights  # of each observation that the row stands for
        residuals[part] = residual
        leverage[part] = precision / total * lengths
        squares += weights @ residual**2
        # The fit passes through a row of leverage 1, whose residual then says nothing of its noise.
        complement = np.where(leverage[part] < 1 - rounding, 1 - leverage[part], np.nan)[:, None]
        cooks[part] = (precision * leverage[part])[:, None] * (residual / complement) ** 2
        if not counts and sample.rows.weights is not None:
            log_weights += np.log(weights[used] * (moments.count / total)).sum()
        if sandwich:
            scores = residual * (weights**0.5 * precision**0.5 / total)[:, None]
            if power := LEVERAGE_POWER.get(cov):
                typical = (weights[:, None] * pooled) ** 0.5 / total
                scores = np.where(np.isnan(complement), typical, scores / complement ** (power / 2))
            if lags and not used.all():  # a dropped row takes up no time
                coordinates, scores = coordinates[used], scores[used]
            sandwich.add(coordinates, scores)
    cooks /= q * squares / df
    return RowResults(squares / total, residuals, leverage, cooks, sandwich.finish() if sandwich else None, log_weights)


def _in_type(arrays: Any, dtype: Any) -> Any:
    return map_leaves(lambda array: np.asarray(array, dtype), arrays)
