"""The penalised problem at one λ, and the proof that a point solves it."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import Array, Number, absolute, namespace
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
    """zᵀGz/2 − xtyᵀz + regulariser(z), for one target, or for z (…, k, p) with a leading k on `xty` and `variance`.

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
        return 2 * np.finfo(z.dtype).eps * (namespace(z).sqrt(self.variance) + sum_of(absolute(z)))

    def certify(self, z: Array, product: Array) -> Certificate:
        """The duality gap, and whether each column meets its KKT condition.

        The L2 term counts as extra rows, and the dual point is the residual, shrunk until feasible.
        An unpenalised column passes only when it is orthogonal to the residual up to rounding, so
        there is nothing to project out. All of this takes G as exact: `verification` says when it is not.
        """
        xp, regulariser, rounding = namespace(z), self.regulariser, self.rounding(z)
        correlation = regulariser.less_multipliers(z, whole := self.correlation(z, product))
        violation = regulariser.violation(z, correlation)
        *sums, dual_norm = totals(
            z * (self.xty + whole),
            regulariser.terms(z),
            z * correlation,
            xp.where(regulariser.l1 > 0, 0, violation**2),
            (violation > KKT_SHARE * regulariser.l1_bound() + rounding[..., None]).astype(z.dtype),
            largest=regulariser.dual_terms(correlation, rounding[..., None]),
        )
        sums += [self.variance / 2, rounding**2]
        if regulariser.couples_targets:
            sums, dual_norm = [each.sum(-1, keepdims=True) for each in sums], dual_norm[..., :1]
        explained, penalty, aligned, unpenalised, failures, null_loss, noise = sums
        shrink = 1 / xp.maximum(dual_norm, 1)
        loss_gap = SQUARED.duality_gap(null_loss - explained / 2, shrink)
        gap = abs(loss_gap + (penalty - shrink * aligned) + unpenalised / 2)
        allowance = xp.minimum(noise / (4 * np.finfo(z.dtype).eps), negligible_gap(z.dtype) * null_loss)
        unit = xp.where(null_loss > 0, null_loss, 1)
        return Certificate(gap / unit, xp.where(failures == 0, (gap - allowance) / unit, np.inf))
