"""All of the objective but the loss, as the solvers use it: a weighted penalty, the L2 term and the constraint."""

from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import Array, Number, absolute, is_traced, namespace
from jaxreg.core.execution import compiled
from jaxreg.penalties.base import Penalty
from jaxreg.penalties.l1 import L1, soft_threshold

_L1 = L1()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Regulariser:
    """P(l1·z) + Σ l2·z²/2, over z ≥ 0 if `positive`. Methods act along the last axis of z (…, p).

    As read from a call, `l1` and `l2` are the numbers l1_ratio and 1 − l1_ratio. `scaled` brings in each column's
    weight, and λ. A correlation is that of the columns with the residual: the negative gradient of the smooth part.
    """

    penalty: Penalty
    l1: Array
    l2: Array
    positive: bool = field(metadata={"static": True})

    def scaled(self, l1: Number, l2: Number) -> Self:
        return type(self)(self.penalty, self.l1 * l1, self.l2 * l2, self.positive)

    def with_weights(self, l1: Any, l2: Any) -> Self:
        return type(self)(self.penalty, l1, l2, self.positive)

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

    def admissible(self, correlation: Array) -> Array:
        """The part of a correlation that could move a coefficient from zero."""
        return correlation if self.positive else absolute(correlation)

    def dual_terms(self, correlation: Array, rounding: Number = 0) -> Array:
        """(…, p) whose largest is the dual norm of P(l1·z), once `rounding` is taken off each correlation.

        Above 1, the penalty cannot hold z at zero. Unpenalised columns are left out.
        """
        ratios = namespace(correlation, self.l1).maximum(self._per_weight(correlation, rounding), 0)
        return _for_each_target(self.penalty, ratios, method="dual_norm")[..., None] + 0 * ratios

    def l1_bound(self) -> Array:
        """(p,) weights w such that P(l1·z) ≥ Σ w·|z|: how hard each column is sure to be penalised."""
        ones = np.ones(np.shape(self.l1), np.result_type(self.l1))
        return self.l1 / _for_each_target(self.penalty, ones, method="dual_norm")

    def steps(self, longest: Number) -> Number:
        """Step sizes, none above `longest`, for which the penalty's own prox serves: those in proportion to 1/l1²."""
        relative = self._relative_weights()[0]
        common = jnp.where(self.l1 > 0, longest * relative**2, jnp.inf).min(-1, keepdims=True)
        return jnp.where(self.l1 > 0, jnp.nan_to_num(common, posinf=0) / relative**2, longest)

    def prox(self, z: Array, steps: Number) -> Array:
        """The b that minimises Σ (b − z)² / (2·steps) + P(l1·b), for sizes from `steps`. It leaves out the L2 term."""
        (relative, largest), z = self._relative_weights(), jnp.maximum(z, 0) if self.positive else z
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
        """(…, p) how far each column is from its optimality condition."""
        return absolute(self.gradient_mapping(z, -correlation, 1))

    def _per_weight(self, correlation: Array, rounding: Number) -> Array:
        xp, penalised = namespace(correlation, self.l1), self.l1 > 0
        return xp.where(penalised, (self.admissible(correlation) - rounding) / xp.where(penalised, self.l1, 1), 0)

    def _relative_weights(self) -> tuple[Array, Array]:
        """`l1` over its largest, whose squares cannot underflow, with 1 for an unpenalised column; and that largest."""
        largest = jax.lax.stop_gradient(jnp.max(jnp.atleast_1d(self.l1), axis=-1, keepdims=True))
        return jnp.where(self.l1 > 0, self.l1 / jnp.where(largest > 0, largest, 1), 1), largest


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class L1Regulariser(Regulariser):
    """The same for the L1 norm, which acts on each column alone: any step sizes serve, and NumPy compiles nothing."""

    def terms(self, z: Array) -> Array:
        return self.l1 * (namespace(z).sign(z) * z)

    def dual_terms(self, correlation: Array, rounding: Number = 0) -> Array:
        return self._per_weight(correlation, rounding)

    def l1_bound(self) -> Array:
        return self.l1

    def steps(self, longest: Number) -> Number:
        return longest

    def prox(self, z: Array, steps: Number) -> Array:
        return soft_threshold(z, steps * self.l1, positive=self.positive)

    def gradient_mapping(self, z: Array, gradient: Array, step: Number) -> Array:
        # This form avoids the cancellation in z − prox(…).
        return gradient + jnp.clip(z / step - gradient, -jnp.inf if self.positive else -self.l1, self.l1)

    def violation(self, z: Array, correlation: Array) -> Array:
        return abs(jnp.where(z == 0, self.prox(correlation, 1), correlation - self.l1 * jnp.sign(z)))


def read_regulariser(penalty: Any, l1: Any, l2: Any, positive: bool, dtype: Any) -> Regulariser:
    """From a caller's `penalty`, whose floating arrays are given the `dtype` of the problem."""
    if penalty is None or type(penalty) is L1:  # a subclass may have changed the norm
        return L1Regulariser(_L1, l1, l2, positive)
    if not isinstance(penalty, Penalty):
        raise ValueError(f"penalty must be an instance of jaxreg.penalties.Penalty, not {penalty!r}")
    if jax.tree_util.all_leaves([penalty]):
        raise ValueError(
            f"{type(penalty).__name__} is not a pytree: make it a dataclass under @jax.tree_util.register_dataclass"
        )

    def cast(leaf: Any) -> Array:
        leaf = leaf if is_traced(leaf) else np.asarray(leaf)
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf
        return leaf.astype(jax.dtypes.canonicalize_dtype(dtype) if is_traced(leaf) else dtype)

    return Regulariser(jax.tree.map(cast, penalty), l1, l2, positive)


RIDGE = read_regulariser(None, 0, 1, False, float)


@compiled("method")
def _for_each_target(penalty: Penalty, vectors: Array, *scalars: Array, method: str) -> Array:
    """A method of the penalty along the last axis. NumPy arrays keep float64, which plain `jax.numpy` would round."""
    function = getattr(penalty, method)
    for _ in vectors.shape[:-1]:
        function = jax.vmap(function)
    result = jnp.asarray(function(vectors, *scalars), vectors.dtype)
    if result.shape != (vectors.shape if method == "prox" else vectors.shape[:-1]):
        wanted = f"an array of shape {vectors.shape[-1:]}" if method == "prox" else "a scalar"
        raise ValueError(f"{type(penalty).__name__}.{method} must return {wanted}")
    return result
