"""FISTA with adaptive restart. It needs only whole-vector products, so it suits a GPU or TPU, and any penalty.

Steps go in rounds of fixed length, with no reduction inside one: a device returns to the host only between
rounds, and under `vmap` a step is one matrix product and one elementwise kernel.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxreg.core.arrays import Array
from jaxreg.core.loops import reductions
from jaxreg.solvers.momentum import momentum, restarted
from jaxreg.solvers.operators import Operator
from jaxreg.solvers.proximal.certificate import Certificate, Objective

_ROUND = 10


class _State(NamedTuple):
    z: Array
    ahead: Array  # z, carried forward by momentum
    streak: Array  # steps since the last restart
    curvature: Array  # of G on the support, which is often far below that of all of G
    excess: Array  # by which λ is multiplied, while it is still on its way down
    certificate: Certificate
    n_iter: Array


def solve(
    operator: Operator, objective: Objective, z: Array, tol: Array, max_iter: Array, excess: Array, curvature: Array
) -> tuple[Array, Certificate, Array, Array]:
    """Returns the solution, its certificate, the number of steps and the curvature that they found.

    `z` solves the problem with `excess` times the penalty. That is halved in each round, since a far smaller λ
    would begin by filling the support.
    """

    def one_round(state: _State) -> _State:
        excess = jnp.maximum(state.excess / 2, 1)
        annealed = objective._replace(regulariser=objective.regulariser.scaled(excess, excess))
        regulariser, count = annealed.regulariser, jnp.minimum(max_iter - state.n_iter, _ROUND)
        longest = 1 / (state.curvature + regulariser.l2)

        def step(ahead: Array) -> Array:
            return regulariser.proximal_step(ahead, -annealed.correlation(ahead, operator.times(ahead)), longest)

        def with_momentum(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            z, ahead = carry
            new = jnp.where(i < count - 1, step(ahead), z)
            return new, jnp.where(i < count - 1, new + momentum(state.streak + i + 1) * (new - z), ahead)

        before, ahead = lax.fori_loop(0, _ROUND - 1, with_momentum, (state.z, state.ahead))
        new = step(ahead)
        change, velocity = new - ahead, new - before

        # If the steps were too long, the direction in which they are unstable has come to dominate the change.
        terms = [change * operator.times(change), change**2, change * velocity, new**2]
        bend, length, alignment, size = reductions(terms)
        too_long = ~((bend <= state.curvature * length) & (length < jnp.inf))  # both sides may have overflowed
        measured = jnp.nan_to_num(1.2 * bend / length, nan=64 * state.curvature, posinf=64 * state.curvature)
        streak = restarted(state.streak + count, alignment)
        certificate = objective.certify(new, operator.times(new))
        # Steps that are lost in the rounding of z would never end. Near the solution, longer ones are usually safe.
        is_lost = length < jnp.finfo(new.dtype).eps ** 2 * size
        curvature = jnp.where(is_lost, jnp.maximum(state.curvature / 2, 1), state.curvature)
        moved = _State(new, new + momentum(streak) * velocity, streak, curvature, excess, certificate, 0 * count)
        again = state._replace(ahead=state.z, streak=0 * streak, curvature=jnp.maximum(measured, 1.3 * state.curvature))
        state_after = jax.tree.map(functools.partial(jnp.where, too_long), again, moved)
        return state_after._replace(n_iter=state.n_iter + count)

    def goes_on(state: _State) -> Array:
        return ~state.certificate.is_final(tol) & (state.n_iter < max_iter) & (state.curvature < jnp.inf)

    certificate = objective.certify(z, operator.times(z))
    end = lax.while_loop(goes_on, one_round, _State(z, z, 0 * curvature, curvature, excess, certificate, 0 * max_iter))
    return end.z, end.certificate, end.n_iter, end.curvature
