"""One target's objective, in the form that both losses share."""

from typing import Any, NamedTuple

import numpy as np

from jaxreg.core.arrays import Array, Count, Number, namespace


class Objective(NamedTuple):
    """Σ wᵢ·ρ(yᵢ − aᵢᵀθ) + Σ l1·|θ| + Σ l2·θ²/2, where ρ(r) is the largest v·r − softness·v²/2 over lower ≤ v ≤ upper.

    The pinball loss has the bounds q − 1 and q, and no softness. Huber's has ∓delta, and a softness of 1.
    v is a row's dual: the slope of its loss.
    """

    y: Array  # (n,) about its centre, and of typical size 1
    lower: Number
    upper: Number
    softness: float
    l1: Array | None  # (m,), or None if it is known to be zero
    l2: Array  # (m,)

    def slopes(self, residuals: Array) -> Array:
        xp = namespace(residuals, self.lower)
        if self.softness:
            return xp.clip(residuals, self.lower, self.upper)
        return self.lower + (residuals > 0)

    def with_delta(self, delta: Number) -> "Objective":
        return self._replace(lower=-delta, upper=delta)

    @property
    def free(self) -> Array:
        """(m,) the columns that are not penalised."""
        return self.l2 == 0 if self.l1 is None else (self.l2 == 0) & (self.l1 == 0)


class Solution(NamedTuple):
    theta: Array  # (m,)
    duals: Array  # (n,)
    n_iter: Count
    settled: Any  # whether the solver ended by its own rule
    on_fit: Array  # (n,) the rows of a quantile fit that it passes through


def rounding_of(theta: Array) -> Array:
    """How far rounding may have moved a typical residual."""
    return np.finfo(theta.dtype).eps * (1 + (theta @ theta) ** 0.5)
