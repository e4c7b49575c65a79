"""Turn what users pass (lists, arrays, data frames, sparse matrices) into arrays of real numbers."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.labels import (
    FeatureNames,
    Names,
    as_frame,
    column_names,
    describe_columns,
    in_column_order,
    is_sparse,
    positions_of,
    target_names,
    wrapped,
)
from jaxreg.core.arrays import Array, Matrix


class NotNumbers(ValueError):
    """X is a data frame that needs an encoding."""


def as_numbers(value: Any, name: str) -> Array:
    """A real array in its own dtype, without a copy where possible."""
    if isinstance(value, float):
        return np.asarray(value)
    if type(value) is not np.ndarray and not isinstance(value, jax.Array) and not is_sparse(value):
        value = _to_array(value, name)
    if value.dtype.kind == "O":
        value = _to_array(value, name)
    if value.dtype.kind not in "fiub" and not jnp.issubdtype(value.dtype, jnp.floating):
        raise ValueError(f"{name} must hold real numbers, not {value.dtype}")
    return value


def _to_array(value: Any, name: str) -> Array:
    if isinstance(value, np.ma.MaskedArray):
        return np.ma.filled(value.astype(float), np.nan)
    if (frame := as_frame(value, name)) is not None:
        try:
            return _frame_to_array(frame, name)
        except ValueError as error:
            raise (NotNumbers if name == "X" else ValueError)(str(error)) from None
    if getattr(getattr(value, "dtype", None), "name", None) == "category":
        raise ValueError(f"{name} holds categories, not numbers")
    refuse_jax_sparse(value, name)
    try:
        array = np.asarray(value)
        return array.astype(float) if array.dtype.kind == "O" else array
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers, none missing, in rows of one length: {error}") from None


def refuse_jax_sparse(value: Any, name: str) -> None:
    """NumPy would read such a matrix one entry at a time, for hours."""
    if isinstance(value, getattr(sys.modules.get("jax.experimental.sparse"), "JAXSparse", ())):
        raise ValueError(f"{name} is a {type(value).__name__}: pass a SciPy sparse matrix, or {name}.todense()")


def _frame_to_array(frame: Any, name: str) -> Array:
    import narwhals.stable.v2 as nw

    native, is_series = frame.to_native(), len(frame.shape) == 1
    # Reading the schema of a wide frame takes longer than fitting it.
    kinds = set([native.dtype] if is_series and hasattr(native, "dtype") else getattr(native, "dtypes", [None]))
    if all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in kinds):
        return np.asarray(native)
    if frame.implementation.is_polars() and all(dtype.is_float() for dtype in kinds):
        return frame.to_numpy()
    schema = {None: frame.dtype} if is_series else frame.collect_schema()
    if set(schema.values()) in ({nw.Float64}, {nw.Float32}):
        return _to_array(frame.to_numpy(), name)
    columns = []
    for label, dtype in schema.items():
        place = name if is_series else f"{name} column {label!r}"
        if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Object, nw.Unknown)):
            raise ValueError(
                f"{place} must hold real numbers, not {type(dtype).__name__}: "
                "encode text and categories as indicators, and dates as a count of days"
            )
        columns.append(as_numbers((frame if is_series else frame.get_column(label)).to_numpy(), place))
    return columns[0] if is_series else np.array(columns, float).T


def as_matrix(X: Any, names: Names = None) -> Array:
    """X as (n, p); a 1-D X is one feature. Given `names`, a data frame's columns are picked by name, or encoded."""
    if _needs_encoding(X, names):
        return names.encoding.design(X)  # type: ignore[union-attr]
    if names and (len(names) == 1 or len(getattr(X, "shape", ())) == 2):
        [X] = wrapped(X=X)
        X = _picked(X, positions_of(names, column_names(X), "X"), "X")
    X = as_numbers(X, "X")
    if X.ndim not in (1, 2):
        raise ValueError(f"X must have shape (rows, columns), not {X.shape}")
    if is_sparse(X) and not getattr(X, "has_canonical_format", True):
        X = X.tocsr(copy=True)
        X.sum_duplicates()  # in X's own type, as `toarray` does: True twice is True
    return X.reshape(X.shape[0], 1) if X.ndim == 1 else X


def as_rows(X: Any, p: int, names: Names = None) -> tuple[Array, tuple[int, ...]]:
    """X (…, p) as a matrix, and its shape without the columns: () for one row. If p is 1, (n,) is n rows."""
    if _needs_encoding(X, names):
        if one_row := _as_one_row(X, names.encoding.columns):  # type: ignore[union-attr]
            return as_matrix(one_row, names), ()
    elif len(getattr(X, "shape", ())) != 2 and (p > 1 or as_frame(X, "X") is None):
        X = as_numbers(in_column_order(X, names, "X"), "X")
        if X.ndim != 1 or p > 1:
            shape = X.shape or (1,)
            return as_matrix(X.reshape(math.prod(shape[:-1]), shape[-1])), shape[:-1]
    X = as_matrix(X, names)
    return X, X.shape[:1]


def _needs_encoding(X: Any, names: Names) -> bool:
    return type(names) is FeatureNames and (isinstance(X, Mapping) or as_frame(X, "X") is not None)


def _as_one_row(X: Any, columns: list[Any]) -> dict[Any, list[Any]] | None:
    """A dict of single values, or a row of a pandas frame, as columns."""
    is_row = isinstance(X, Mapping) or (len(columns) > 1 and getattr(X, "ndim", None) == 1 and hasattr(X, "items"))
    if is_row and all(np.isscalar(value) or not hasattr(value, "__len__") for _, value in X.items()):
        return {name: [value] for name, value in X.items()}
    return None


def as_targets(y: Any, names: Names = None) -> Array:
    """y as numbers. Given `names`, a data frame's columns are picked by name."""
    return as_numbers(_picked(y, positions_of(names, target_names(y), "y"), "y") if names else y, "y")


def _picked(table: Any, positions: list[int] | None, name: str) -> Any:
    return table if positions is None else as_frame(table, name)[:, positions]


def require_finite(array: Matrix, name: str, names: Names = None) -> None:
    """Raise an error that names the first NaN or infinity of a concrete (n,) or (n, p) array."""
    if is_sparse(array):
        entries = array.tocoo()
        found = [
            (entries.row[i], entries.col[i], entries.data[i]) for i in np.flatnonzero(~np.isfinite(entries.data))[:1]
        ]
    else:
        table = np.asarray(array).reshape(len(array), -1)
        # A NaN or infinity always shows in its row's sum, which needs no n×p mask.
        with np.errstate(all="ignore"):
            suspects = np.flatnonzero(~np.isfinite(table @ np.ones(table.shape[1], np.float32)))
        found = [(i, j, table[i, j]) for i in suspects[:100] for j in np.flatnonzero(~np.isfinite(table[i]))]
    if found:
        row, column, value = found[0]
        place = f", {describe_columns([column], names)}" if array.ndim == 2 else ""
        raise ValueError(f"{name} contains {'NaN' if np.isnan(value) else 'infinity'} at row {row}{place}")
