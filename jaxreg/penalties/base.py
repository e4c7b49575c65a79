"""What a penalty must know."""

from abc import ABC, abstractmethod

import jax


class Penalty(ABC):
    """A norm P, to take the place of ‖β‖₁ in `loss + lam·(l1_ratio·P(β) + (1 − l1_ratio)·‖β‖²/2)`.

    Subclass it as a dataclass that is registered with `jax.tree_util.register_dataclass`, and write the three
    methods in `jax.numpy`. Fits, certificates, grids of `lam` and derivatives all follow from them, the derivatives
    in the penalty's own arrays included.

    Each method gets one target's (p,) vector, in the units that `standardize` sets and times `penalty_factor`.
    P must depend only on the sizes |βⱼ|: that is what lets it combine with bounds of 0 and with unpenalised columns.
    """

    @abstractmethod
    def value(self, beta: jax.Array) -> jax.Array:
        """P(beta), a scalar."""

    @abstractmethod
    def prox(self, beta: jax.Array, step: jax.Array) -> jax.Array:
        """(p,) the b that minimises ‖b − beta‖²/2 + step·P(b), for a scalar `step`.

        A fit's derivatives come from those of this method, so keep them finite where part of `beta` is zero.
        """

    @abstractmethod
    def dual_norm(self, correlation: jax.Array) -> jax.Array:
        """The largest correlation·b over P(b) ≤ 1, a scalar. It gives the duality gap, and the top of a path."""
