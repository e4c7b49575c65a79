"""Check `bounds=(lower, upper)`."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxreg.checks.frames import as_numbers
from jaxreg.checks.labels import Names, describe_columns, in_column_order
from jaxreg.core.arrays import Array, Flag, is_traced, namespace


def read_bounds(
    bounds: Any, positive: bool, included: Array | None, names: Names, p: int, dtype: Any
) -> tuple[Array, Array, Flag]:
    """The lower and upper bounds (p,), and whether some coefficients meet them. Concrete ones that none meet raise."""
    if bounds is None:
        bounds = None, None
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise ValueError("bounds must be a pair (lower, upper), each a number, one number for each column, or None")
    lower = _read_side(bounds[0], "the lower bound", -np.inf, names, p, dtype)
    upper = _read_side(bounds[1], "the upper bound", np.inf, names, p, dtype)
    if positive:
        lower = namespace(lower).maximum(lower, 0)
    faults = {
        "must not be NaN": (lower != lower) | (upper != upper),
        "cross: the lower is above the upper": lower > upper,
        "allow no finite coefficient": (lower == np.inf) | (upper == -np.inf),
    }
    if included is not None:
        faults["exclude 0, which an infinite penalty_factor demands"] = ~included & ((lower > 0) | (upper < 0))
    usable: Flag = True
    for cause, columns in faults.items():
        if is_traced(columns):
            usable = usable & ~columns.any()
        elif columns.any():
            where = describe_columns(np.flatnonzero(columns).tolist(), names)
            raise ValueError(
                f"the bounds of {where} {cause}" + ", with positive=True" * (positive and "cross" in cause)
            )
    if is_traced(lower, upper):  # crossed bounds would keep a solver running
        lower, upper = (jax.numpy.where(usable, each, 0) for each in (lower, upper))
    return lower, upper, usable


def _read_side(value: Any, name: str, absent: float, names: Names, p: int, dtype: Any) -> Array:
    if isinstance(value, Mapping) and names:
        if unknown := [key for key in value if key not in names]:
            raise ValueError(f"{name} names {unknown[0]!r}, which is not a column of X")
        value = dict.fromkeys(names) | dict(value)
    value = in_column_order(value, names, name)
    if isinstance(value, tuple | list):
        value = [absent if each is None else each for each in value]
    array = as_numbers(absent if value is None else value, name)
    if array.shape not in ((), (p,)):
        raise ValueError(f"{name} must be one number, or one for each of the {p} columns, but has shape {array.shape}")
    array = array.astype(jax.dtypes.canonicalize_dtype(dtype)) if is_traced(array) else np.asarray(array, dtype)
    return namespace(array).broadcast_to(array, (p,))
