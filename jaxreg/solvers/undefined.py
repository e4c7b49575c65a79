"""Derivatives that do not exist, or are not computed, are NaN. A stopped gradient would pass for zero.

Zero stays zero throughout, so that a result which nobody differentiates spoils no other.
"""

import functools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.core.arrays import Array, Flag, is_traced

T = TypeVar("T")


def or_nan(sound: Flag, rhs: Array, solved: Array) -> Array:
    """For a linear solve inside a derivative."""
    return jnp.where((rhs == 0).all(), 0, jnp.where(sound, solved, jnp.nan))


def nan_derivative_unless(sound: Flag, values: Array) -> Array:
    """`values`, whose derivative is NaN if they are not `sound`."""
    change = values - lax.stop_gradient(values)
    zeros = lax.custom_linear_solve(lambda x: x, change, lambda _, x: or_nan(sound, x, x), symmetric=True)
    return lax.stop_gradient(values) + zeros


def without_derivative(values: T, inputs: Any, unless: Flag = False) -> T:
    """`values`, whose derivative in `inputs` is NaN. An array `unless` goes with their last axis."""
    if not (moving := _floating_tracers(inputs)):
        return values
    return _plus(values, _refused(jnp.asarray(unless), moving))


def first_order_only(values: T, inputs: Any, others: Any) -> T:
    """`values`, whose second derivatives in `inputs` are NaN, and so are those mixed with `others`."""
    if not (moving := _floating_tracers(inputs)):
        return values
    return _plus(values, _refused_at_second_order(moving, _floating_tracers(others)))


def _floating_tracers(tree: Any) -> list[Array]:
    return [leaf for leaf in jax.tree.leaves(tree) if is_traced(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating)]


def _plus(values: T, zero: Array) -> T:
    return jax.tree.map(lambda x: x + zero.astype(x.dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x, values)


def _sums(tangents: list[Any]) -> list[Array]:
    return [each.sum() for each in tangents if not isinstance(each, jax.custom_derivatives.SymbolicZero)]


@jax.custom_jvp
def _refused(unless: Array, inputs: list[Array]) -> Array:
    return jnp.zeros(unless.shape, np.float32)


@functools.partial(_refused.defjvp, symbolic_zeros=True)
def _(primals: tuple[Array, list[Array]], tangents: tuple[Any, list[Any]]) -> tuple[Array, Array]:
    unless, zero = primals[0], _refused(*primals)

    def refuse(_: Any, change: Array) -> Array:
        return jnp.where(unless | (change == 0), 0 * jnp.nan_to_num(change), jnp.nan)

    changes = jnp.stack([jnp.broadcast_to(each.astype(zero.dtype), zero.shape) for each in _sums(tangents[1])])
    return zero, lax.custom_linear_solve(lambda x: x, changes, refuse, symmetric=True).sum(0)


@jax.custom_jvp
def _refused_at_second_order(inputs: list[Array], others: list[Array]) -> Array:
    return jnp.zeros((), np.float32)


@functools.partial(_refused_at_second_order.defjvp, symbolic_zeros=True)
def _(primals: tuple[list[Array], list[Array]], tangents: tuple[list[Any], list[Any]]) -> tuple[Array, Array]:
    (inputs, others), never = primals, jnp.array(False)
    terms = [_refused(never, inputs + others) * each.astype(np.float32) for each in _sums(tangents[0])]
    terms += [_refused(never, inputs) * each.astype(np.float32) for each in _sums(tangents[1])]
    return _refused_at_second_order(*primals), jnp.stack(terms).sum()
