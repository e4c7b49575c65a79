"""The objective that `train` descends, the coordinates in which the optimiser sees it, and when it is solved.

A *point* is `Params(z, level)`, (k, p) and (k,): it predicts mean(y) + level + Z·z from the centred, scaled
columns Z. The optimiser moves an *iterate* of the same shape, which a `Preconditioner` turns into a point.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxreg.core.arrays import Array, namespace
from jaxreg.core.linalg import MAX_ERROR
from jaxreg.results import Params
from jaxreg.solvers.operators import Operator
from jaxreg.solvers.proximal.certificate import Objective

Loss = Callable[[Array, Array], Array]  # (predictions, targets), elementwise


class Preconditioner(NamedTuple):
    """An affine map from iterates to points. A unit of 0 holds a parameter at 0."""

    unit: Array  # (k, p)
    level_unit: Array  # (k,)
    lean: Array  # (p,) the mean of each scaled column, if the optimiser sees them uncentred
    offset: Array  # (k,) the mean of y, likewise
    weight: Array  # (k,) of each target's loss in the optimiser's objective

    def point(self, iterate: Params) -> Params:
        z = iterate.coef * self.unit
        return Params(z, iterate.intercept * self.level_unit + z @ self.lean - self.offset)

    def iterate(self, point: Params) -> Params:
        xp = namespace(*point, *self)
        moved = point.coef, point.intercept + self.offset - point.coef @ self.lean
        return Params(*((unit > 0) * x / xp.where(unit > 0, unit, 1) for x, unit in zip(moved, self[:2], strict=True)))


class Examples(NamedTuple):
    """The rows, for minibatches and for losses that no summary can stand for."""

    Z: Array  # (n, p)
    y: Array  # (n, k)
    share: Array  # (n,) weights that add up to 1
    centre: Array  # (k,) the prediction at the zero point

    def predict(self, point: Params) -> Array:
        return self.Z @ point.coef.T + (point.intercept + self.centre)[None]

    def mean(self, values: Array) -> Array:
        """(k,) the weighted mean of (n, k). Not a matrix product, which explicit sharding refuses over rows."""
        return (self.share[:, None] * values).sum(axis=0)

    def batch(self, index: Array) -> "Examples":
        """These rows, weighted so that their loss is an unbiased estimate of that on all rows."""
        mesh = jax.typeof(self.Z).sharding.mesh
        everywhere = jax.NamedSharding(mesh, jax.P()) if mesh.explicit_axes else None
        Z, y, share = (rows.at[index].get(out_sharding=everywhere) for rows in self[:3])
        return Examples(Z, y, share * (len(self.y) / len(index)), self.centre)


class Verdict(NamedTuple):
    optimality: Array
    passed: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TrainingObjective:
    frame: Preconditioner
    operator: Operator | None  # None with a custom loss
    examples: Examples | None
    target: Array  # (k, p); 0 with a custom loss
    variance: Array  # (k,) twice the null model's loss
    spread: Array  # (k,) the sd of y, or 1 if it is constant
    l1: Array | None  # (p,); None if there is known to be no L1 term
    l2: Array  # (p,)
    least: Array  # see `Curvature`
    loss: Loss | None = field(metadata={"static": True})

    def smooth(self, point: Params, batch: Examples | None = None) -> Array:
        """(k,) the loss and the L2 penalty, in the user's units."""
        z, rows = point.coef, self.examples if batch is None and self.operator is None else batch
        if rows is not None:
            loss = rows.mean((self.loss or optax.l2_loss)(rows.predict(point), rows.y))
        else:
            assert self.operator is not None
            explained = (z * (2 * self.target - jax.vmap(self.operator.times)(z))).sum(1)
            loss = (self.variance - explained + point.intercept**2) / 2
        return loss + z**2 @ self.l2 / 2

    def smooth_and_gradient(self, point: Params, batch: Examples | None = None) -> tuple[Array, Params]:
        values, pull_back = jax.vjp(lambda point: self.smooth(point, batch), point)
        return values, pull_back(jnp.ones_like(values))[0]

    def total(self, point: Params, smooth: Array) -> Array:
        """The whole objective, given its smooth part."""
        if self.loss is None:
            smooth = jnp.maximum(smooth, 0)  # rounding can take an exact fit below zero
        return smooth.sum() + (0 if self.l1 is None else (jnp.abs(point.coef) @ self.l1).sum())

    def seen(self, iterate: Params, batch: Examples | None = None) -> Array:
        """The smooth objective as the optimiser sees it."""
        return self.frame.weight @ self.smooth(self.frame.point(iterate), batch)

    def seen_l1(self) -> Params:
        """The L1 weights of the iterate."""
        assert self.l1 is not None
        return Params(self.l1[None] * self.frame.unit * self.frame.weight[:, None], 0 * self.spread)

    def judge(self, point: Params, gradient: Params, gap_tol: Array, error_tol: Array) -> Verdict:
        """The worst target's duality gap with L1, and without it a bound on its relative coefficient error."""
        z, frame, eps = point.coef, self.frame, jnp.finfo(point.coef.dtype).eps
        slope, stiffness = gradient.coef * (frame.unit > 0), jnp.ones_like(self.spread)
        size = self.spread + jnp.abs(z) @ (1 + jnp.abs(frame.lean)) + jnp.abs(frame.offset)
        if self.loss is not None and (rows := self.examples) is not None:
            # The mean curvature stands for that in every direction, which turns the bound into an estimate.
            stiffness = jnp.clip(rows.mean(loss_derivatives(self.loss, rows.predict(point), rows.y)[1]), 0, 1)
            size += jnp.abs(rows.centre)
        rounding = 4 * eps * size

        def relative(slope: Array, scale: Array) -> Array:
            return jnp.where(slope == 0, 0, slope / (stiffness * scale))

        tilt = jnp.abs(gradient.intercept) * (frame.level_unit > 0)
        level_error = relative(jnp.maximum(tilt - rounding, 0), self.spread)
        # ‖z − z*‖ ≤ ‖gradient‖ / least curvature, in the coordinates that give the Hessian a unit diagonal.
        steepness, length = jnp.sqrt(slope**2 @ (1 / (1 + self.l2))), jnp.sqrt(z**2 @ (1 + self.l2))
        measure = relative(steepness, self.least * jnp.maximum(length, jnp.sqrt(eps) * self.spread))
        # A gradient lost in rounding, even one of exactly zero, passes only if the error that it may hide is small.
        passed = (measure <= error_tol) | ((steepness <= rounding) & (measure <= MAX_ERROR))
        passed &= (eps <= MAX_ERROR * self.least) | (self.variance == 0)
        if self.l1 is not None:

            def certify(z: Array, slope: Array, target: Array, variance: Array) -> tuple[Array, Array]:
                objective = Objective(target, variance, self.l1, self.l2, False, gap_tol)
                return objective.certify(z, slope - self.l2 * z + target)

            gap, certified = jax.vmap(certify)(z, slope, self.target, self.variance)
            measure, passed = optax.tree.where(self.l1.any(), (gap, certified), (measure, passed))
        return Verdict(jnp.maximum(measure, level_error).max(), (passed & (level_error <= error_tol)).all())


def loss_derivatives(loss: Loss, predictions: Array, y: Array) -> tuple[Array, Array]:
    """The first and second derivative of an elementwise loss in each prediction."""
    slope = jax.grad(lambda predictions: loss(predictions, y).sum())
    return jax.jvp(slope, (predictions,), (jnp.ones_like(predictions),))
