"""Proximal operators for the L1 penalty."""

import jax.numpy as jnp

from jaxreg.arrays import Array


def soft_threshold(x: Array, threshold: Array, *, positive: Array = False) -> Array:
    """sign(x)·max(|x| − threshold, 0), the minimiser of (z − x)²/2 + threshold·|z|; over z ≥ 0 if `positive`.

    >>> soft_threshold(jnp.array([-3.0, 0.5, 2.0]), 1.0).tolist()
    [-2.0, 0.0, 1.0]
    """
    return x - jnp.clip(x, jnp.where(positive, -jnp.inf, -threshold), threshold)
