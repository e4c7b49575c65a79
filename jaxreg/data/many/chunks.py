"""Work through many small problems in chunks that fit the cache."""

import math
from collections.abc import Callable
from threading import Lock
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.core.arrays import Array
from jaxreg.core.threads import in_threads

T = TypeVar("T")

# In the largest array of a chunk. With fewer, threads would wait on each other for the interpreter.
_NUMBERS, _LEAST_NUMBERS = 3 * 2**18, 2**16
_NUMBERS_IN_JAX, _NUMBERS_ON_ACCELERATOR = 3 * 2**17, 2**24


def in_chunks(function: Callable[[Array], T], count: int, numbers_each: int, in_jax: bool, width: int = 1) -> T:
    """`function(arange(count))`, for a function that gives a pytree with `width` results for each on the last axis."""
    numbers = _NUMBERS
    if in_jax:
        numbers = _NUMBERS_IN_JAX if jax.default_backend() == "cpu" else _NUMBERS_ON_ACCELERATOR
    chunks = math.ceil(count / max(1, numbers // numbers_each))
    if not in_jax and count * numbers_each >= 2 * _LEAST_NUMBERS:
        chunks += chunks % 2  # keeps two threads busy
    size, xp = math.ceil(count / chunks), jnp if in_jax else np
    if size == count:
        return function(xp.arange(count))
    if in_jax:
        indices = jnp.minimum(jnp.arange(chunks * size), count - 1).reshape(chunks, size)
        stacked = lax.map(jax.checkpoint(function), indices)
        return jax.tree.map(lambda a: jnp.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], -1)[..., : count * width], stacked)
    results: list[T] = []
    lock = Lock()

    def fill(start: int) -> None:
        part = function(np.arange(start, min(start + size, count)))
        with lock:
            if not results:
                results.append(jax.tree.map(lambda a: np.empty((*a.shape[:-1], count * width), a.dtype), part))
        for whole, each in zip(jax.tree.leaves(results), jax.tree.leaves(part), strict=True):
            whole[..., start * width : (start + size) * width] = each

    in_threads(fill, range(0, count, size), most=max(2, chunks // 4))
    return results[0]
