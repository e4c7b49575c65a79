"""The L1 problem at one λ, and the proof that a point solves it."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxreg.core.arrays import Array
from jaxreg.core.loops import sum_of, totals
from jaxreg.prox import soft_threshold

KKT_SHARE = 0.01  # of a column's L1 penalty


@functools.cache
def negligible_gap(dtype: Any) -> float:
    """The share of the null model's loss that may be put down to rounding: 1e-4 in float32, 8e-10 in float64."""
    return float(jnp.finfo(dtype).eps) ** 0.58


class Certificate(NamedTuple):
    gap: Array  # duality gap over the null model's loss
    passed: Array

    @property
    def final(self) -> Array:
        return self.passed | jnp.isnan(self.gap)


class Objective(NamedTuple):
    """zᵀGz/2 − targetᵀz + Σ l1·|z| + Σ l2·z²/2, for one target, over z ≥ 0 if `positive`.

    Methods take `product` = G·z, so they serve every operator.
    """

    target: Array  # (p,)
    variance: Array  # of y: twice the null model's loss
    l1: Array  # (p,)
    l2: Array  # (p,)
    positive: Array
    tol: Array

    def slope(self, z: Array, product: Array) -> Array:
        """Minus the gradient of the smooth part."""
        return self.target - product - self.l2 * z

    def pull(self, slope: Array) -> Array:
        """How hard the data pulls a zero coefficient in a direction that it may take."""
        return jnp.where(self.positive, slope, jnp.abs(slope))

    def rounding(self, z: Array) -> Array:
        """The error that rounding alone leaves in a slope."""
        return 2 * jnp.finfo(z.dtype).eps * (jnp.sqrt(self.variance) + sum_of(jnp.abs(z)))

    def certify(self, z: Array, product: Array) -> Certificate:
        """Pass if the duality gap is within `tol` and each column meets its KKT condition.

        The L2 term counts as extra rows, and the dual point is the residual, shrunk until feasible.
        An unpenalised column passes only when it is orthogonal to the residual up to rounding, so
        there is nothing to project out. All of this takes G as exact: `verification` says when it is not.
        """
        slope, floor = self.slope(z, product), self.rounding(z)
        penalised = self.l1 > 0
        violation = jnp.abs(
            jnp.where(z == 0, soft_threshold(slope, self.l1, positive=self.positive), slope - self.l1 * jnp.sign(z))
        )
        excess = jnp.where(penalised, (self.pull(slope) - floor) / self.l1, 0)
        explained, penalty, aligned, loose, failures, worst = totals(
            z * self.target,
            self.l1 * jnp.abs(z),
            z * slope,
            jnp.where(penalised, 0, violation**2),
            (violation > KKT_SHARE * self.l1 + floor).astype(z.dtype),
            largest=excess,
        )
        shrink = 1 / jnp.maximum(worst, 1)
        rss = self.variance - explained - aligned
        gap = jnp.abs((1 - shrink) ** 2 * rss + 2 * (penalty - shrink * aligned) + loose)
        allowance = jnp.minimum(floor**2 / (2 * jnp.finfo(z.dtype).eps), negligible_gap(z.dtype) * self.variance)
        passed = (gap <= self.tol * self.variance + allowance) & (failures == 0)
        return Certificate(gap / jnp.where(self.variance > 0, self.variance, 1), passed)
