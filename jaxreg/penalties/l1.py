"""The L1 norm."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxreg.penalties.base import Penalty


def soft_threshold(x: ArrayLike, threshold: ArrayLike, *, positive: ArrayLike = False) -> jax.Array:
    """sign(x)·max(|x| − threshold, 0): the z that minimises (z − x)²/2 + threshold·|z|.

    Args:
        x: An array of any shape.
        threshold: 0 or more; it broadcasts against `x`.
        positive: Whether to minimise over z ≥ 0 only.

    Returns:
        An array like `x`, with exact zeros.

    >>> soft_threshold(jnp.array([-3.0, 0.5, 2.0]), 1.0).tolist()
    [-2.0, 0.0, 1.0]
    """
    return jnp.subtract(x, jnp.clip(x, jnp.where(positive, -jnp.inf, jnp.negative(threshold)), threshold))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class L1(Penalty):
    """P(β) = Σ |βⱼ|, the default. It alone has coordinate descent, working sets and Newton steps."""

    def value(self, beta: jax.Array) -> jax.Array:
        return (jnp.sign(beta) * beta).sum()  # the derivative of `abs` at 0 is 1

    def prox(self, beta: jax.Array, step: jax.Array) -> jax.Array:
        return soft_threshold(beta, step)

    def dual_norm(self, correlation: jax.Array) -> jax.Array:
        return jnp.abs(correlation).max()


L1.__module__ = "jaxreg.penalties"  # the name that a pickled estimator stores
