"""FISTA with adaptive restart. It needs only whole-vector products, so it suits a GPU or TPU, and any penalty."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxreg.core.arrays import Array
from jaxreg.solvers.momentum import restarted_momentum
from jaxreg.solvers.operators import Operator
from jaxreg.solvers.proximal.certificate import Certificate, Objective


class State(NamedTuple):
    point: tuple[Array, Array]  # z and G·z
    ahead: tuple[Array, Array]  # the same, carried forward by momentum
    streak: Array  # steps since the last restart
    curvature: Array
    certificate: Certificate
    n_iter: Array


def solve(operator: Operator, objective: Objective, z: Array, max_iter: Array) -> tuple[Array, Certificate, Array]:
    """Returns the solution, its certificate, and the number of steps."""
    regulariser = objective.regulariser

    def step(state: State) -> State:
        (z, product), curvature = state.ahead, state.curvature
        new = regulariser.proximal_step(z, -objective.correlation(z, product), 1 / (curvature + regulariser.l2))
        point, change = (new, operator.times(new)), new - z

        # Backtracking finds the curvature on the support, which is often far below that of all of G.
        quadratic_term = change @ (point[1] - product) - objective.rounding(new) * jnp.abs(change).sum()
        too_long = quadratic_term > curvature * (change @ change)
        curvature = jnp.where(too_long, 1.2 * quadratic_term / (change @ change), curvature)
        point = jax.tree.map(lambda old, fresh: jnp.where(too_long, old, fresh), state.point, point)

        fraction, streak = restarted_momentum(change, new - state.point[0], jnp.where(too_long, -1, state.streak))
        ahead = jax.tree.map(lambda now, old: now + fraction * (now - old), point, state.point)
        return State(point, ahead, streak, curvature, objective.certify(*point), state.n_iter + 1)

    point, one = (z, operator.times(z)), jnp.ones((), z.dtype)
    start = State(point, point, 0 * one, one, objective.certify(*point), jnp.zeros_like(max_iter))
    end = lax.while_loop(lambda state: ~state.certificate.final & (state.n_iter < max_iter), step, start)
    return end.point[0], end.certificate, end.n_iter
