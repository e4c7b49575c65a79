"""Nesterov's momentum with adaptive restart, for FISTA and for the optimiser "accelerated"."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.core.arrays import Array


def restarted_momentum(step: Any, velocity: Any, streak: Array) -> tuple[Array, Array]:
    """The fraction of `velocity` to carry forward, and the new count of steps since a restart.

    `step` is the latest plain step, and `velocity` that step plus the momentum that it started from; both are
    pytrees. If they point apart, momentum has carried uphill and begins again. That takes √cond steps instead of
    cond, with nothing to tune.
    """
    uphill = sum(jax.tree.leaves(jax.tree.map(jnp.vdot, step, velocity))) < 0
    streak = jnp.where(uphill, 0, streak + 1)
    return streak / (streak + 3), streak
