"""Work through many small problems in chunks that fit the cache."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.core.arrays import Array
from jaxreg.data.tiles import in_threads

T = TypeVar("T")

_NUMBERS = 2**19  # in the largest array of a chunk: with fewer, threads wait on each other for the interpreter
_NUMBERS_ON_ACCELERATOR = 2**24


def in_chunks(function: Callable[[Array], T], count: int, numbers_each: int, in_jax: bool) -> T:
    """`function(arange(count))`, for a function that gives a pytree with those problems on the last axis."""
    numbers = _NUMBERS_ON_ACCELERATOR if in_jax and jax.default_backend() != "cpu" else _NUMBERS
    chunks = math.ceil(count / max(1, numbers // numbers_each))
    size, xp = math.ceil(count / chunks), jnp if in_jax else np
    if chunks == 1:
        return function(xp.arange(count))
    if in_jax:
        indices = jnp.minimum(jnp.arange(chunks * size), count - 1).reshape(chunks, size)
        stacked = lax.map(jax.checkpoint(function), indices)
        return jax.tree.map(lambda a: jnp.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], -1)[..., :count], stacked)

    def fill(start: int, part: T | None = None) -> None:
        part = part or function(np.arange(start, min(start + size, count)))
        for whole, each in zip(jax.tree.leaves(results), jax.tree.leaves(part), strict=True):
            whole[..., start : start + size] = each

    first = function(np.arange(size))
    results = jax.tree.map(lambda a: np.empty((*a.shape[:-1], count), a.dtype), first)
    fill(0, first)
    in_threads(fill, range(size, count, size), most=chunks // 4)
    return results
