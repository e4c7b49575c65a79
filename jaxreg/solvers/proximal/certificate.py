"""The penalised problem at one λ, and the proof that a point solves it."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxreg.core.arrays import Array, Number
from jaxreg.core.loops import sum_of, totals
from jaxreg.losses import SQUARED
from jaxreg.penalties.regulariser import Regulariser

KKT_SHARE = 0.01  # of a column's penalty


@functools.cache
def negligible_gap(dtype: Any) -> float:
    """The share of the null model's loss that may be put down to rounding: 1e-4 in float32, 8e-10 in float64."""
    return float(jnp.finfo(dtype).eps) ** 0.58


class Certificate(NamedTuple):
    gap: Array  # duality gap over the null model's loss
    least_tol: Array  # the least `tol` that it meets, allowing for rounding; infinite if a KKT condition fails

    def is_final(self, tol: Number) -> Array:
        """Whether a solver should stop."""
        return (self.least_tol <= tol) | jnp.isnan(self.gap)


class Objective(NamedTuple):
    """zᵀGz/2 − xtyᵀz + regulariser(z), for one target.

    Methods take `product` = G·z, so they serve every operator.
    """

    xty: Array  # (p,)
    variance: Array  # of y: twice the null model's loss
    regulariser: Regulariser

    def correlation(self, z: Array, product: Array) -> Array:
        """The negative gradient of the smooth part, the L2 term included."""
        return self.xty - product - self.regulariser.l2 * z

    def rounding(self, z: Array) -> Array:
        """The error that rounding alone leaves in a correlation."""
        return 2 * jnp.finfo(z.dtype).eps * (jnp.sqrt(self.variance) + sum_of(jnp.abs(z)))

    def certify(self, z: Array, product: Array) -> Certificate:
        """The duality gap, and whether each column meets its KKT condition.

        The L2 term counts as extra rows, and the dual point is the residual, shrunk until feasible.
        An unpenalised column passes only when it is orthogonal to the residual up to rounding, so
        there is nothing to project out. All of this takes G as exact: `verification` says when it is not.
        """
        regulariser, correlation, rounding = self.regulariser, self.correlation(z, product), self.rounding(z)
        violation = regulariser.violation(z, correlation)
        explained, penalty, aligned, unpenalised, failures, dual_norm = totals(
            z * self.xty,
            regulariser.terms(z),
            z * correlation,
            jnp.where(regulariser.l1 > 0, 0, violation**2),
            (violation > KKT_SHARE * regulariser.l1_bound() + rounding).astype(z.dtype),
            largest=regulariser.dual_terms(correlation, rounding),
        )
        shrink, null_loss = 1 / jnp.maximum(dual_norm, 1), self.variance / 2
        loss_gap = SQUARED.duality_gap(null_loss - (explained + aligned) / 2, shrink)
        gap = jnp.abs(loss_gap + (penalty - shrink * aligned) + unpenalised / 2)
        allowance = jnp.minimum(rounding**2 / (4 * jnp.finfo(z.dtype).eps), negligible_gap(z.dtype) * null_loss)
        unit = jnp.where(null_loss > 0, null_loss, 1)
        return Certificate(gap / unit, jnp.where(failures == 0, (gap - allowance) / unit, jnp.inf))
