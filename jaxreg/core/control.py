"""Loops and branches that are plain Python on concrete arrays, and `lax` on tracers."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.core.arrays import Array, Flag, in_jax, is_traced, map_leaves, namespace, stack, stop_gradient, take
from jaxreg.core.execution import precise
from jaxreg.core.threads import in_threads

T = TypeVar("T")


def each(function: Callable[[Any], T], count: int, traced: bool, side_by_side: bool = False, threads: int = 1) -> T:
    """Stack `function(0) … function(count − 1)`. Under `jit` it is compiled once: in a loop, or by `vmap`.

    Otherwise up to `threads` share the calls, which must then touch no tracer.
    """
    if count == 1:
        return map_leaves(lambda leaf: namespace(leaf).asarray(leaf)[None], function(0))
    if traced and is_traced(indices := jnp.arange(count)):
        return jax.vmap(function)(indices) if side_by_side else lax.map(function, indices)
    if threads == 1:
        return stack([function(i) for i in range(count)])
    return stack(in_threads(precise(function), range(count), threads))  # JAX's settings are each thread's own


def while_loop(goes_on: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
    """`lax.while_loop`, which is a Python loop for NumPy arrays."""
    if in_jax(state):
        return lax.while_loop(goes_on, step, state)
    while goes_on(state):
        state = step(state)
    return state


def scan(step: Callable[[Any, Any], tuple[Any, T]], carry: Any, inputs: Any) -> T:
    """The stacked outputs of `lax.scan`, which is a Python loop for NumPy arrays."""
    if in_jax(carry, inputs):
        return lax.scan(step, carry, inputs)[1]
    outputs = []
    for index in range(len(jax.tree.leaves(inputs)[0])):
        carry, output = step(carry, take(inputs, index))
        outputs.append(output)
    return stack(outputs)


def fold(step: Callable[[T, Any], T], carry: T, inputs: np.ndarray) -> T:
    """The last carry of `lax.scan`, which is a Python loop for NumPy arrays."""
    if in_jax(carry) and len(inputs):
        return lax.scan(lambda carry, each: (step(carry, each), None), carry, inputs)[0]
    return functools.reduce(step, inputs, carry)


def fall_back(needed: Flag, careful: Callable[[], T], quick: Callable[[], T]) -> T:
    """`careful()` if `needed`, else `quick()`.

    Under `vmap` the whole batch takes one branch. A `cond` for each lane would run both, and
    independent batched factorisations can deadlock XLA's CPU thread pool.
    """
    # Outside `jit` the answer for the batch is known, and a `cond` would compile again on every call.
    if is_traced(needed) and is_traced(needed := across_lanes(jnp.any, needed)):
        return lax.cond(needed, careful, quick)
    return careful() if needed else quick()


def sharing_work(single: Callable[[Any, Any], T], together: Callable[[Any, Any], T], shared: Any, lane: Any) -> T:
    """`single(shared, lane)`, for pytrees without derivatives.

    A `vmap` that maps only `lane` calls `together(shared, lanes)` instead, which must stack the same results.
    """
    if not is_traced(lane):
        return single(shared, lane)
    # Concrete leaves stay out of the arguments, so that NumPy data is not rounded to JAX's precision.
    leaves, structure = jax.tree.flatten(shared)
    tracers = {i: leaf for i, leaf in enumerate(leaves) if is_traced(leaf)}

    def whole(tracers: dict[int, Array]) -> Any:
        return jax.tree.unflatten(structure, [tracers.get(i, leaf) for i, leaf in enumerate(leaves)])

    @jax.custom_batching.custom_vmap
    def function(tracers: dict[int, Array], lane: Any) -> T:
        return single(whole(tracers), lane)

    @function.def_vmap
    @precise  # the rule may run after the fit has returned
    def _(size: int, batched: Any, tracers: dict[int, Array], lane: Any) -> tuple[T, Any]:
        if any(batched[0].values()):
            axes = jax.tree.map(lambda mapped: 0 if mapped else None, tuple(batched))
            stacked = jax.vmap(lambda tracers, lane: single(whole(tracers), lane), axes)(tracers, lane)
        else:
            lanes = jax.tree.map(lambda x, mapped: x if mapped else jnp.stack([x]).repeat(size, 0), lane, batched[1])
            stacked = together(whole(tracers), lanes)
        return stacked, jax.tree.map(lambda _: True, stacked)

    return function(tracers, lane)


def across_lanes(reduce: Callable[..., Array], value: Any, data: Array | None = None) -> Array:
    """One value for all the lanes of each `vmap` that does not map `data`: `reduce(values, axis=0)`."""
    return _lane_reducer(reduce)(value, stop_gradient(data)) if is_traced(value) else value


@functools.cache
def _lane_reducer(reduce: Callable[..., Array]) -> Callable[[Array, Array | None], Array]:
    @jax.custom_batching.custom_vmap
    def reducer(value: Array, data: Array) -> Array:
        return value

    @reducer.def_vmap
    def _(axis_size: int, batched: Any, value: Array, data: Array) -> tuple[Array, bool]:
        if batched[1]:
            return reducer(value, data), batched[0]
        return reducer(reduce(value, axis=0), data), False

    return reducer
