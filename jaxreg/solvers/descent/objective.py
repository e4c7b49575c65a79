"""The objective that `train` descends, the coordinates in which the optimiser sees it, and when it is solved.

A *point* is `Params(z, bias)`, (k, p) and (k,): it predicts mean(y) + bias + Z·z from the centred, scaled
columns Z. The optimiser moves an *iterate* of the same shape, which a `Preconditioner` turns into a point.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxreg.core.arrays import Array, namespace
from jaxreg.core.linalg import MAX_ERROR
from jaxreg.losses import SQUARED, Huber, Loss, Quantile
from jaxreg.penalties.regulariser import RIDGE, Regulariser
from jaxreg.results import Params
from jaxreg.solvers.operators import Operator
from jaxreg.solvers.proximal.certificate import Objective


class Preconditioner(NamedTuple):
    """An affine map from iterates to points. A scale of 0 holds a parameter at 0."""

    coef_scale: Array  # (k, p)
    bias_scale: Array  # (k,)
    column_mean: Array  # (p,) of each scaled column, if the optimiser sees them uncentred
    y_mean: Array  # (k,) likewise
    target_weight: Array  # (k,) of each target's loss in the optimiser's objective

    def point(self, iterate: Params) -> Params:
        z = iterate.coef * self.coef_scale
        return Params(z, iterate.intercept * self.bias_scale + z @ self.column_mean - self.y_mean)

    def iterate(self, point: Params) -> Params:
        xp = namespace(*point, *self)
        moved = point.coef, point.intercept + self.y_mean - point.coef @ self.column_mean
        return Params(*((by > 0) * x / xp.where(by > 0, by, 1) for x, by in zip(moved, self[:2], strict=True)))


class SparseScaled(NamedTuple):
    """Scaled rows that are centred only implicitly. They can stand for `Examples.Z` in predictions."""

    values: Array  # (stored,)
    rows: Array  # (stored,)
    columns: Array  # (stored,)
    mean: Array  # (p,)

    def times(self, coef: Array, n: int) -> Array:
        """(n, k) for `coef` (k, p)."""
        products = self.values[:, None] * jnp.asarray(coef).T[self.columns]
        return jax.ops.segment_sum(products, self.rows, n) - coef @ self.mean


class Examples(NamedTuple):
    """The rows, for minibatches and for losses that no summary can stand for."""

    Z: Any  # (n, p), or for validation `SparseScaled`
    y: Array  # (n, k)
    row_weights: Array  # (n,) that add up to 1
    centre: Array  # (k,) the prediction at the zero point

    def predict(self, point: Params) -> Array:
        fitted = self.Z.times(point.coef, len(self.y)) if isinstance(self.Z, SparseScaled) else self.Z @ point.coef.T
        return fitted + (point.intercept + self.centre)[None]

    def mean(self, values: Array) -> Array:
        """(k,) the weighted mean of (n, k). Not a matrix product, which explicit sharding refuses over rows."""
        return (self.row_weights[:, None] * values).sum(axis=0)

    def batch(self, index: Array) -> "Examples":
        """These rows, weighted so that their loss is an unbiased estimate of that on all rows."""
        mesh = jax.typeof(self.Z).sharding.mesh
        everywhere = jax.NamedSharding(mesh, jax.P()) if mesh.explicit_axes else None
        # The indices are a permutation of the rows, and checking them would take a third of each step.
        unchecked: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
        Z, y, weights = (jnp.asarray(rows).at[index].get(out_sharding=everywhere, **unchecked) for rows in self[:3])
        return Examples(Z, y, weights * (len(self.y) / len(index)), self.centre)


class Optimum(NamedTuple):
    """The exact solution for Huber's loss or the pinball loss. Its dual bounds the objective from below."""

    point: Params
    gap: Array  # (k,) its own
    typical: Array  # (k,) the loss of a typical deviation of y: the unit of a gap, which no outlier inflates


class Verdict(NamedTuple):
    optimality: Array
    passed: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TrainingObjective:
    """loss + regulariser, for k targets."""

    preconditioner: Preconditioner
    operator: Operator | None  # None unless the loss is squared
    examples: Examples | None
    xty: Array  # (k, p); 0 unless the loss is squared
    variance: Array  # (k,) twice the null model's loss
    y_sd: Array  # (k,) or 1 if y is constant
    regulariser: Regulariser  # with λ and the columns' weights
    least_curvature: Array  # see `Curvature`
    loss: Loss = field(metadata={"static": True})
    is_smooth: bool = field(metadata={"static": True})  # whether there is known to be no L1 term and no bound
    optimum: Optimum | None = None

    def smooth(self, point: Params, batch: Examples | None = None) -> Array:
        """(k,) the loss and the L2 penalty, in the user's units."""
        z, rows = point.coef, self.examples if batch is None and self.operator is None else batch
        if rows is not None:
            loss = rows.mean(self.loss.value(rows.predict(point), rows.y))
        else:
            assert self.operator is not None
            centred = SQUARED.from_products(z, jax.vmap(self.operator.times)(z), self.xty, self.variance)
            loss = centred + point.intercept**2 / 2
        return loss + self.regulariser.l2_value(z)

    def smooth_and_gradient(self, point: Params, batch: Examples | None = None) -> tuple[Array, Params]:
        values, pull_back = jax.vjp(lambda point: self.smooth(point, batch), point)
        return values, pull_back(jnp.ones_like(values))[0]

    def total(self, point: Params, smooth: Array) -> Array:
        """The whole objective, given its smooth part."""
        if self.operator is not None:
            smooth = jnp.maximum(smooth, 0)  # rounding can take an exact fit below zero
        return smooth.sum() + (0 if self.is_smooth else self.regulariser.terms(point.coef).sum())

    def preconditioned(self, iterate: Params, batch: Examples | None = None) -> Array:
        """The smooth objective as the optimiser sees it."""
        return self.preconditioner.target_weight @ self.smooth(self.preconditioner.point(iterate), batch)

    def preconditioned_regularisers(self) -> Any:
        """The penalty and the bounds as they act on each part of the iterate."""
        scale, bounds = self.preconditioner.coef_scale, self.regulariser.bounds
        on_coef = self.regulariser.scaled(scale * self.preconditioner.target_weight[:, None], 0)
        on_coef = on_coef.with_bounds(bounds and bounds.scaled(1 / scale, scale > 0))
        return Params._make((on_coef, RIDGE.with_weights(0 * self.y_sd, 0)))

    def proximal_step(self, point: Params) -> Params:
        """From a point, not an iterate. The solution is its fixed point, which is what derivatives need."""
        gradient, free = self.smooth_and_gradient(point)[1], self.preconditioner
        longest = lax.stop_gradient(1 / (1 + self.regulariser.l2))
        z = self.regulariser.proximal_step(point.coef, gradient.coef * (free.coef_scale > 0), longest)
        bias = point.intercept - gradient.intercept
        return Params(jnp.where(free.coef_scale > 0, z, 0), jnp.where(free.bias_scale > 0, bias, 0))

    def mean_curvature(self, point: Params, rows: Examples) -> Array:
        """(k,) of the loss."""
        return rows.mean(self.loss.derivatives(rows.predict(point), rows.y)[1])

    def judge(
        self, point: Params, gradient: Params, gap_tol: Array, error_tol: Array, curvature: Array | None = None
    ) -> Verdict:
        """The worst target's duality gap, or for a smooth objective a bound on its relative coefficient error.

        A loader's rows are not in `examples`, so it gives their `mean_curvature` as `curvature`.
        """
        if self.optimum is None:
            return self._by_gradient(point, gradient, gap_tol, error_tol, curvature)
        gap = self._gap(point, self.optimum)
        passed = gap <= gap_tol + 100 * jnp.finfo(gap.dtype).eps
        if isinstance(self.loss, Huber):  # a gap is the square of an error, so alone it would stop at half the digits
            passed &= self._by_gradient(point, gradient, gap_tol, error_tol, curvature).passed
        return Verdict(gap, passed)

    def _gap(self, point: Params, optimum: Optimum) -> Array:
        rows, best, regulariser = self.examples, optimum.point, self.regulariser
        assert rows is not None and isinstance(self.loss, Huber | Quantile)
        moves = rows._replace(centre=0 * rows.centre).predict(jax.tree.map(jnp.subtract, point, best))
        loss = rows.mean(self.loss.change(rows.y - rows.predict(best), moves))
        penalty = (regulariser.terms(point.coef) - regulariser.terms(best.coef)).sum(-1)
        penalty += regulariser.l2_value(point.coef) - regulariser.l2_value(best.coef)
        return (jnp.maximum(loss + penalty, 0) / optimum.typical + optimum.gap).max()

    def _by_gradient(
        self, point: Params, gradient: Params, gap_tol: Array, error_tol: Array, curvature: Array | None
    ) -> Verdict:
        z, scales, l2, eps = point.coef, self.preconditioner, self.regulariser.l2, jnp.finfo(point.coef.dtype).eps
        coef_gradient, loss_curvature = gradient.coef * (scales.coef_scale > 0), jnp.ones_like(self.y_sd)
        size = self.y_sd + jnp.abs(z) @ (1 + jnp.abs(scales.column_mean)) + jnp.abs(scales.y_mean)
        if self.operator is None and (rows := self.examples) is not None:
            # The mean curvature stands for that in every direction, which turns the bound into an estimate.
            loss_curvature = jnp.clip(self.mean_curvature(point, rows) if curvature is None else curvature, 0, 1)
            size += jnp.abs(rows.centre)
        rounding = 4 * eps * size

        def relative(gradient: Array, scale: Array) -> Array:
            return jnp.where(gradient == 0, 0, gradient / (loss_curvature * scale))

        bias_gradient = jnp.abs(gradient.intercept) * (scales.bias_scale > 0)
        bias_error = relative(jnp.maximum(bias_gradient - rounding, 0), self.y_sd)
        # ‖z − z*‖ ≤ ‖gradient‖ / least curvature, in the coordinates that give the Hessian a unit diagonal.
        unheld = self.regulariser.less_multipliers(z, -coef_gradient)
        gradient_norm, length = jnp.sqrt(unheld**2 @ (1 / (1 + l2))), jnp.sqrt(z**2 @ (1 + l2))
        measure = relative(gradient_norm, self.least_curvature * jnp.maximum(length, jnp.sqrt(eps) * self.y_sd))
        # A gradient lost in rounding, even one of exactly zero, passes only if the error that it may hide is small.
        passed = (measure <= error_tol) | ((gradient_norm <= rounding) & (measure <= MAX_ERROR))
        passed &= (eps <= MAX_ERROR * self.least_curvature) | (self.variance == 0)
        if not self.is_smooth:
            product = coef_gradient - l2 * z + self.xty
            gap, least_tol = Objective(self.xty, self.variance, self.regulariser).certify(z, product)
            has_l1 = self.regulariser.l1.any()
            measure, passed = jnp.where(has_l1, gap, measure), jnp.where(has_l1, least_tol <= gap_tol, passed)
        return Verdict(jnp.maximum(measure, bias_error).max(), (passed & (bias_error <= error_tol)).all())
