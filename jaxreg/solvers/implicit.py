"""Derivatives of a solution, from its optimality conditions and never from the steps that found it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxreg.arrays import Array, frozen, jvp_of_moving, precise
from jaxreg.data.sample import Sample
from jaxreg.linalg import solve_factored, solve_on_support
from jaxreg.solvers.columns import operator_of
from jaxreg.solvers.conjugate import solve_or_nan
from jaxreg.solvers.operators import Gram, Operator

Linear = Callable[[Array], Array]


class _Conditions(NamedTuple):
    """On its support, each solution satisfies (G + lam·l2)·z = target − lam·l1·sign(z)."""

    operator: Operator
    targets: Array  # (k, p)
    lams: Array  # (L,)
    l1: Array  # (p,)
    l2: Array  # (p,)


def differentiable(
    sample: Sample,
    z: Array,
    lams: Array,
    l1_ratio: Array,
    positive: bool = False,
    unique: Array = True,
    triangle: Array | None = None,
) -> Array:
    """The solutions z (L, k, p) at `lams` (L,), unchanged, with derivatives: NaN where not `unique` (L,).

    `triangle` is the factor of a single ridge problem, if it is at hand.
    """
    l1, l2 = l1_ratio * sample.l1_weights, (1 - l1_ratio) * sample.l2_weights
    conditions = jax.tree.map(jnp.asarray, _Conditions(operator_of(sample), sample.target, lams, l1, l2))
    known = frozen((jnp.asarray(z), jnp.asarray(sample.varies), jnp.broadcast_to(unique, len(lams)), triangle))
    return _attached(positive, conditions, *known)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _attached(positive: bool, conditions: _Conditions, z: Array, *_: Array) -> Array:
    return z


@functools.partial(_attached.defjvp, symbolic_zeros=True)
def _(positive: bool, primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    return jvp_of_moving(lambda conditions: _newton_step(positive, conditions, *primals[1:]), primals[0], tangents[0])


@functools.partial(jax.jit, static_argnums=0)
@precise
def _newton_step(
    positive: bool, conditions: _Conditions, z: Array, varies: Array, unique: Array, triangle: Array | None
) -> Array:
    """z plus a step of length zero. The conditions are linear in z, so its derivatives are exact to any order.

    `lax.custom_root` is right to first order only once a `scan` has been differentiated around it.
    """
    operator = conditions.operator

    def step(z: Array, target: Array, lam: Array, unique: Array) -> Array:
        l1, l2 = lam * conditions.l1, lam * conditions.l2
        support = (z != 0) | ((l1 == 0) & (not positive) & (varies | (l2 > 0)))

        def hessian(v: Array) -> Array:
            return jnp.where(support, operator.times(jnp.where(support, v, 0)) + l2 * v, v)

        def invert(hessian: Linear, rhs: Array) -> Array:
            if triangle is not None:  # it holds a constant column at zero, where only the penalty acts
                solved = solve_factored(triangle, (rhs * varies)[:, None])[:, 0]
                solved = jnp.where(varies, solved, rhs / jnp.where(l2 > 0, l2, 1))
            elif isinstance(operator, Gram):
                solved = solve_on_support(operator.matrix, l2, support, rhs)
            else:
                solved = solve_or_nan(hessian, 1 + l2 * support, rhs, len(operator.share))
            return jnp.where((rhs == 0).all(), 0, jnp.where(unique, solved, jnp.nan))

        residual = jnp.where(support, target - l1 * jnp.sign(z), 0) - hessian(z)
        return z + lax.custom_linear_solve(hessian, residual - lax.stop_gradient(residual), invert, symmetric=True)

    for_each_target = jax.vmap(step, (0, 0, None, None))
    return lax.map(lambda at: for_each_target(at[0], conditions.targets, *at[1:]), (z, conditions.lams, unique))
