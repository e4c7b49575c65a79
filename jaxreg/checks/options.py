"""Check the arguments that are not data: penalties, tolerances, counts, flags and choices."""

import numbers
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.frames import as_numbers
from jaxreg.core.arrays import Array, Flag, is_traced


def read_option(value: Any, name: str, shape: tuple[int, ...], dtype: Any, most: float = np.inf) -> tuple[Array, Flag]:
    """A finite option in [0, most], and whether it is one. A concrete value that is not raises."""
    if value is None:
        raise ValueError(f"{name} is required, and cannot be None")
    if type(value) is float and 0 <= value < np.inf and value <= most and not shape:
        return np.dtype(dtype).type(value), True
    array = as_numbers(value, name)
    if array.shape != shape:
        wanted = f"have shape {shape}" if shape else "be one number"
        raise ValueError(f"{name} must {wanted}, but has shape {array.shape}")
    if is_traced(array):
        return _zero_if_unusable(array.astype(jax.dtypes.canonicalize_dtype(dtype)), most)
    array = np.asarray(array, dtype)
    if not (usable := _in_range(array, most)).all():
        wanted = "finite and not negative" if most == np.inf else f"between 0 and {most:g}"
        raise ValueError(f"{name} must be {wanted}, but is {array[~usable].flat[0]}")
    return array, True


def split_infinite(penalty_factor: Any) -> tuple[Array, Array | None]:
    """The factors with 1 in place of infinity, and which were finite: None if all are known to be."""
    factor = as_numbers(penalty_factor, "penalty_factor")
    if is_traced(factor):
        return jnp.where(factor == np.inf, 1, factor), factor != np.inf
    finite = np.asarray(factor) != np.inf
    return (factor, None) if finite.all() else (np.where(finite, factor, 1), finite)


def _in_range(array: Array, most: float) -> Array:
    return (array >= 0) & (array <= most) & (array < np.inf)


@jax.jit
def _zero_if_unusable(array: Array, most: float) -> tuple[Array, Flag]:
    """A negative penalty would keep a solver running."""
    usable = _in_range(array, most)
    return array * usable, usable.all()


def require_choice(value: Any, name: str, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"unknown {name} {value!r}: choose from {', '.join(map(repr, choices))}")


def require_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def require_count(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)
