"""Active-set Newton steps, for supports so ill-conditioned that descent stalls.

Each step factorises the support and walks towards its minimum until a coefficient reaches zero.
At a minimum, the worst violator joins. Conditioning does not slow this, but each step costs p³.
"""

import jax.numpy as jnp
from jax import lax

from jaxreg.arrays import Array
from jaxreg.linalg import solve_on_support
from jaxreg.solvers.certificate import Certificate, Objective
from jaxreg.solvers.operators import Gram

_MOST_IDLE = 8  # steps that change no sign, after which only rounding is left


def solve(operator: Gram, objective: Objective, z: Array, max_iter: Array) -> tuple[Array, Certificate, Array]:
    """Returns the solution, its certificate, and the number of steps."""
    kinked = (objective.l1 > 0) | objective.positive

    def step(carry: tuple[Array, Certificate, Array, Array]) -> tuple[Array, Certificate, Array, Array]:
        z, _, n_iter, idle = carry
        slope = objective.slope(z, operator.times(z))
        excess = jnp.where(z == 0, objective.pull(slope) - objective.l1 - objective.rounding(z), 0)
        joins = (idle > 0) & (excess > 0) & (jnp.arange(len(z)) == excess.argmax())
        support, sign = (z != 0) | joins, jnp.where(joins, jnp.sign(slope), jnp.sign(z))
        downhill = jnp.where(support, slope - objective.l1 * sign, 0)
        direction = solve_on_support(operator.matrix, objective.l2, support, downhill)

        # Among dependent columns the direction is flat, and the first zero on the way removes one.
        curvature = direction @ (operator.times(direction) + objective.l2 * direction)
        reach = jnp.where(kinked & (direction * sign < 0), -z / direction, jnp.inf)
        length = jnp.minimum(jnp.where(curvature > 0, downhill @ direction / curvature, jnp.inf), reach.min())
        length = jnp.where(length < jnp.inf, length, 0)
        new = jnp.where((reach <= length) | (length == 0) & (z == 0), 0, z + length * jnp.nan_to_num(direction))
        idle = jnp.where(((z != 0) & (new == 0)).any(), 0, jnp.where(((z == 0) & (new != 0)).any(), 1, idle + 1))
        return new, objective.certify(new, operator.times(new)), n_iter + 1, idle

    zero, limit = jnp.zeros_like(max_iter), jnp.minimum(max_iter, 8 * len(z) + 50)
    z, certificate, n_iter, _ = lax.while_loop(
        lambda carry: ~carry[1].final & (carry[2] < limit) & (carry[3] <= _MOST_IDLE),
        step,
        (z, objective.certify(z, operator.times(z)), zero, zero),
    )
    return z, certificate, n_iter
