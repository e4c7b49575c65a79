"""Derivatives for what `train` adds to `implicit`: a custom loss, and results that have none."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxreg.core.arrays import Array, is_traced, stop_gradient
from jaxreg.results import Params
from jaxreg.solvers.conjugate import solve_or_nan
from jaxreg.solvers.descent.objective import TrainingObjective

T = TypeVar("T")


def at_minimum(land: TrainingObjective, point: Params, unique: Array) -> Params:
    """The minimiser of any loss, unchanged, with the derivatives that its optimality conditions imply."""
    l1 = 0 * land.l2 if land.l1 is None else land.l1
    moving = Params((land.frame.unit > 0) & ((point.coef != 0) | (l1 == 0)), land.frame.level_unit > 0)
    flat, unravel = ravel_pytree(point)
    support = ravel_pytree(moving)[0]

    def stationarity(flat: Array) -> Array:
        slope = land.smooth_and_gradient(unravel(jnp.where(support, flat, 0)))[1]
        slope = slope._replace(coef=slope.coef + l1 * jnp.sign(point.coef))
        return jnp.where(support, ravel_pytree(slope)[0], flat)

    def invert(hessian: Any, rhs: Array) -> Array:
        penalty = ravel_pytree(Params(stop_gradient(land.l2) + 0 * point.coef, 0 * point.intercept))[0]
        solved = solve_or_nan(hessian, 1 + penalty * support, rhs, len(flat))
        return jnp.where(unique | (rhs == 0).all(), solved, jnp.nan)

    # Two Newton steps of length zero: the first has the solution's first derivative, the second the next two.
    for _ in range(2):
        slope, hessian = jax.linearize(stationarity, flat)
        flat = flat - lax.custom_linear_solve(hessian, slope - lax.stop_gradient(slope), invert, symmetric=True)
    return unravel(flat)


def call_without_gradient(function: Callable[[], T]) -> T:
    """`function()`, with derivatives stopped at the tracers that it closes over, so that no loop is differentiated."""
    converted, captured = jax.closure_convert(lambda: function())
    return converted(*stop_gradient(captured))


def without_derivative(values: T, inputs: Any, unless: Array = False) -> T:
    """`values`, whose derivative in `inputs` is NaN where a stopped gradient would pass for zero."""
    moving = [leaf for leaf in jax.tree.leaves(inputs) if is_traced(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating)]
    if not moving:
        return values
    nothing = jnp.concatenate([jnp.nan_to_num(leaf - lax.stop_gradient(leaf)).sum()[None] for leaf in moving])

    def refuse(_: Any, change: Array) -> Array:
        # Zero stays zero, so that a result which nobody differentiates spoils no other.
        return jnp.where(unless | (change == 0), 0 * jnp.nan_to_num(change), jnp.nan)

    zero = lax.custom_linear_solve(lambda x: x, nothing, refuse, symmetric=True).sum()
    return jax.tree.map(lambda x: x + zero.astype(x.dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x, values)
