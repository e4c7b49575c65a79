"""All of the objective but the loss, as the solvers use it: a weighted penalty, the L2 term and the bounds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import Array, Flag, Number, absolute, namespace, stop_gradient
from jaxreg.core.execution import compiled
from jaxreg.penalties.bounds import Bounds
from jaxreg.penalties.l1 import L1, soft_threshold


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Regulariser:
    """P(l1·z) + Σ l2·z²/2, within `bounds`. Methods act along the last axis of z (…, p).

    As read from a call, `l1` and `l2` are the numbers l1_ratio and 1 − l1_ratio, and `bounds` are in the user's units.
    `Sample.weighted` brings in each column's weight, and `scaled` λ.
    A correlation is that of the columns with the residual: the negative gradient of the smooth part.
    """

    penalty: Any  # a `Penalty`, or what a subclass keeps of one
    l1: Array
    l2: Array
    bounds: Bounds | None = None

    couples_targets: ClassVar[bool] = False  # whether the targets (…, k, p) are one problem

    def scaled(self, l1: Number, l2: Number) -> Self:
        return type(self)(self.penalty, self.l1 * l1, self.l2 * l2, self.bounds)

    def with_weights(self, l1: Any, l2: Any) -> Self:
        return type(self)(self.penalty, l1, l2, self.bounds)

    def with_bounds(self, bounds: Bounds | None) -> Self:
        return type(self)(self.penalty, self.l1, self.l2, bounds)

    def map_columns(self, function: Callable[[Array], Array]) -> Self:
        """With `function` applied to the weights and bounds, to pick columns or to pad them."""
        bounds = self.bounds and Bounds(*map(function, self.bounds))
        return type(self)(self.penalty, function(self.l1), function(self.l2), bounds)

    def is_nonsmooth(self) -> Flag:
        return (self.l1 > 0).any() | (self.bounds is not None)

    def limits(self) -> tuple[Number, Number]:
        return self.bounds or (-np.inf, np.inf)

    def clip(self, z: Array) -> Array:
        return z if self.bounds is None else self.bounds.clip(z)

    def value(self, z: Array) -> Array:
        """(…,)."""
        return self.terms(z).sum(-1) + self.l2_value(z)

    def l2_value(self, z: Array) -> Array:
        """(…,) the smooth part, which gradient methods count with the loss."""
        return (self.l2 * z**2).sum(-1) / 2

    def terms(self, z: Array) -> Array:
        """(…, p) that add up to P(l1·z). Left unsummed, they can join other sums in one loop."""
        total = _for_each_target(self.penalty, self.l1 * z, method="value")
        return total[..., None] * (np.arange(z.shape[-1]) == 0)

    def gradient(self, z: Array) -> Array:
        """(…, p) of P(l1·z), with 0 where z is 0. It is read only on a bound, which for a user's penalty is 0."""
        return 0 * z

    def less_multipliers(self, z: Array, correlation: Array) -> Array:
        """A correlation without the part that the bounds hold back. The rest is the penalty's to balance."""
        if self.bounds is None:
            return correlation
        xp, balanced = namespace(z, correlation, self.l1), self.gradient(z)
        held = (z >= self.bounds.upper) & (correlation > balanced) | (z <= self.bounds.lower) & (correlation < balanced)
        return xp.where(held, balanced, correlation)

    def admissible(self, correlation: Array) -> Array:
        """The part of a correlation that could move a coefficient from zero."""
        return absolute(correlation if self.bounds is None else self.bounds.with_allowed_signs(correlation))

    def dual_terms(self, correlation: Array, rounding: Number = 0) -> Array:
        """(…, p) whose largest is the dual norm of P(l1·z), once `rounding` is taken off each correlation.

        Above 1, the penalty cannot hold z at zero. Unpenalised columns are left out.
        """
        ratios = namespace(correlation, self.l1).maximum(self._per_weight(correlation, rounding), 0)
        return _for_each_target(self.penalty, ratios, method="dual_norm")[..., None] + 0 * ratios

    def l1_bound(self) -> Array:
        """(p,) weights w such that P(l1·z) ≥ Σ w·|z| for each target: how hard each column is sure to be penalised."""
        ones = np.ones(np.shape(self.l1), np.result_type(self.l1))
        return self.l1 / _for_each_target(self.penalty, ones, method="dual_norm")

    def steps(self, longest: Number) -> Number:
        """Step sizes, none above `longest`, for which the penalty's own prox serves: those in proportion to 1/l1²."""
        relative = self._relative_weights()[0]
        common = jnp.where(self.l1 > 0, longest * relative**2, jnp.inf).min(-1, keepdims=True)
        return jnp.where(self.l1 > 0, jnp.nan_to_num(common, posinf=0) / relative**2, longest)

    def prox(self, z: Array, steps: Number) -> Array:
        """The b that minimises Σ (b − z)² / (2·steps) + P(l1·b), for sizes from `steps`. It leaves out the L2 term."""
        (relative, largest), z = self._relative_weights(), self.clip(z)
        step = (jnp.where(self.l1 > 0, steps * relative**2, 0) * largest + 0 * z).max(-1)
        shrunk = _for_each_target(self.penalty, jnp.where(self.l1 > 0, relative * z, 0), step, method="prox")
        return jnp.where(self.l1 > 0, shrunk / relative, z)

    def proximal_step(self, z: Array, gradient: Array, longest: Number) -> Array:
        """A step down the gradient of the smooth part, then the prox. The solution is its fixed point."""
        steps = self.steps(longest)
        return self.prox(z - steps * gradient, steps)

    def gradient_mapping(self, z: Array, gradient: Array, step: Number) -> Array:
        """What stands for the gradient of the whole objective: it vanishes just at the solution."""
        return (z - self.proximal_step(z, gradient, step)) / step

    def violation(self, z: Array, correlation: Array) -> Array:
        """(…, p) how far each column is from its optimality condition, given a correlation `less_multipliers`."""
        return absolute(self.gradient_mapping(z, -correlation, 1))

    def _per_weight(self, correlation: Array, rounding: Number) -> Array:
        return (self.admissible(correlation) - rounding) / namespace(self.l1).where(self.l1 > 0, self.l1, np.inf)

    def _relative_weights(self) -> tuple[Array, Array]:
        """`l1` over its largest, whose squares cannot underflow, with 1 for an unpenalised column; and that largest."""
        xp = namespace(self.l1)
        largest = stop_gradient(xp.max(xp.atleast_1d(self.l1), axis=-1, keepdims=True))
        return xp.where(self.l1 > 0, self.l1 / xp.where(largest > 0, largest, 1), 1), largest


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class L1Regulariser(Regulariser):
    """The same for the L1 norm, which acts on each column alone: any step sizes serve, and NumPy compiles nothing.

    Each coefficient's term is linear between its breakpoints: its bounds, and 0 if it is penalised.
    """

    def terms(self, z: Array) -> Array:
        return self.l1 * (namespace(z).sign(z) * z)

    def gradient(self, z: Array) -> Array:
        return self.l1 * namespace(z).sign(z)

    def dual_terms(self, correlation: Array, rounding: Number = 0) -> Array:
        return self._per_weight(correlation, rounding)

    def l1_bound(self) -> Array:
        return self.l1

    def steps(self, longest: Number) -> Number:
        return longest

    def prox(self, z: Array, steps: Number) -> Array:
        return self.clip(soft_threshold(z, steps * self.l1))

    def gradient_mapping(self, z: Array, gradient: Array, step: Number) -> Array:
        # This form avoids the cancellation in z − prox(…).
        mapping = gradient + jnp.clip(z / step - gradient, -self.l1, self.l1)
        if self.bounds is None:
            return mapping
        return jnp.clip(mapping, (z - self.bounds.upper) / step, (z - self.bounds.lower) / step)

    def violation(self, z: Array, correlation: Array) -> Array:
        return abs(jnp.where(z == 0, soft_threshold(correlation, self.l1), correlation - self.gradient(z)))

    def is_inside(self, z: Array) -> Array:
        """(…, p) whether each coefficient is neither 0 nor on a bound."""
        return z != 0 if self.bounds is None else (z != 0) & (z > self.bounds.lower) & (z < self.bounds.upper)

    def piece(self, z: Array) -> Array:
        """(…, p) a number that changes when a coefficient reaches or leaves a breakpoint."""
        sign = jnp.sign(z) * (self.l1 > 0)
        return sign if self.bounds is None else sign + 4 * (z >= self.bounds.upper) - 8 * (z <= self.bounds.lower)

    def next_breakpoint(self, sign: Array, direction: Array) -> Array:
        """(p,) where a coefficient of this sign is stopped if it moves in this direction; infinite if it never is."""
        xp, (lower, upper) = namespace(sign, direction), self.limits()
        ahead = xp.where(direction > 0, upper, lower).astype(sign.dtype)
        return xp.where((self.l1 > 0) & (sign * direction < 0), self.clip(0 * sign), ahead)

    def nearest_breakpoint(self, z: Array) -> Array:
        """(p,) counting 0 as one, whether or not the coefficient is penalised."""
        xp, nearest = namespace(z), self.clip(0 * z)
        for bound in self.bounds or ():
            nearest = xp.where(absolute(bound - z) < absolute(nearest - z), bound, nearest)
        return nearest


RIDGE = L1Regulariser(L1(), 0, 1)  # type: ignore[arg-type]


@compiled("method")
def _for_each_target(penalty: Any, vectors: Array, *scalars: Array, method: str) -> Array:
    """A method of the penalty along the last axis. NumPy arrays keep float64, which plain `jax.numpy` would round."""
    function = getattr(penalty, method)
    for _ in vectors.shape[:-1]:
        function = jax.vmap(function)
    result = jnp.asarray(function(vectors, *scalars), vectors.dtype)
    if result.shape != (vectors.shape if method == "prox" else vectors.shape[:-1]):
        wanted = f"an array of shape {vectors.shape[-1:]}" if method == "prox" else "a scalar"
        raise ValueError(f"{type(penalty).__name__}.{method} must return {wanted}")
    return result
