"""Nesterov's momentum with adaptive restart, for FISTA and for the optimiser "accelerated".

It takes √cond steps instead of cond, with nothing to tune.
"""

import jax.numpy as jnp

from jaxreg.core.arrays import Array


def momentum(streak: Array) -> Array:
    """The fraction of the velocity to carry forward, `streak` steps after a restart."""
    return streak / (streak + 3)


def restarted(streak: Array, alignment: Array) -> Array:
    """`streak`, or 0 if momentum has carried uphill: `alignment` is the latest plain step times the velocity."""
    return jnp.where(alignment < 0, 0, streak)
