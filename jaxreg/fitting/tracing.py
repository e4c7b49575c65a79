"""Compile a fit as one program under a bare `vmap` or `grad`, where JAX would compile each operation by itself."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp

from jaxreg.core.arrays import is_traced, namespace
from jaxreg.core.execution import is_compiling
from jaxreg.results import with_sources

F = TypeVar("F", bound=Callable[..., Any])

_DATA = ("X", "y", "sample_weight")


def as_one_program(fit: F) -> F:
    """Jit the call if its rows are JAX arrays, some of them traced, and nothing about it could differ for that."""
    signature = inspect.signature(fit)

    @functools.partial(jax.jit, static_argnums=1)
    def program(arrays: dict[str, Any], constants: tuple[tuple[str, Any, type], ...]) -> Any:
        return fit(**arrays, **{name: value for name, value, _ in constants})

    @functools.wraps(fit)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not args or namespace(args[0]) is not jnp or not is_traced(args, kwargs) or is_compiling():
            return fit(*args, **kwargs)
        given = signature.bind(*args, **kwargs).arguments
        arrays = {name: value for name, value in given.items() if _may_be_traced(name, value)}
        constants = tuple((name, value, type(value)) for name, value in given.items() if name not in arrays)
        if not is_traced([arrays.get(name) for name in _DATA]) or not all(_is_plain(each[1]) for each in constants):
            return fit(*args, **kwargs)
        return with_sources(program(arrays, constants))

    return cast(F, call)


def _may_be_traced(name: str, value: Any) -> bool:
    """A positive `lam` is, so that a loop over it compiles once. Any other value may decide a route or an error."""
    if name == "lam" and isinstance(value, float):
        return 0 < value < 1e30
    return isinstance(value, jax.Array) and (name in _DATA or is_traced(value))


def _is_plain(value: Any) -> bool:
    return value is None or isinstance(value, bool | int | float | str)
