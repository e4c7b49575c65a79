"""Turn what users pass (lists, arrays, data frames, sparse matrices) into arrays of real numbers."""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.arrays import Array, is_traced

Names = tuple[str, ...] | None


def is_sparse(X: Any) -> bool:
    if type(X) is np.ndarray:
        return False
    sparse = sys.modules.get("scipy.sparse")  # whoever made a sparse matrix has imported it
    return sparse is not None and sparse.issparse(X)


def column_names(X: Any) -> Names:
    """A data frame's column names; None for an array, or for pandas' default 0, 1, 2, …"""
    labels = list(getattr(X, "columns", ()))
    if labels == list(range(len(labels))):
        return None
    names = tuple(map(str, labels))
    if len(set(names)) < len(names):
        raise ValueError(f"X has more than one column named {Counter(names).most_common(1)[0][0]!r}")
    return names


def in_column_order(values: Any, names: Names) -> Any:
    """A pandas Series that is labelled by the columns, in their order. Anything else goes by position."""
    labels = list(values.keys()) if names and hasattr(values, "keys") and hasattr(values, "iloc") else []
    position = {str(label): i for i, label in enumerate(labels)}
    return values.iloc[[position[name] for name in names]] if names and position.keys() == set(names) else values


def describe_columns(columns: Sequence[int], names: Names, most: int = 12) -> str:
    """For messages: "column 3", or "columns 'a', 'b'"."""
    labels = [repr(names[j]) if names else str(j) for j in columns[:most]]
    rest = f" and {len(columns) - most} more" if len(columns) > most else ""
    return f"column{'s' * (len(columns) > 1)} {', '.join(labels)}{rest}"


def as_numbers(value: Any, name: str) -> Array:
    """A real array in its own dtype, without a copy where possible."""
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
    try:
        array = np.asarray(value)
        return array.astype(float) if array.dtype.kind == "O" else array
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value)
    except (TypeError, ValueError) as error:
        for label in getattr(value, "columns", ()):
            as_numbers(value[label], f"{name} column {label!r}")
        raise ValueError(f"{name} must hold real numbers, none missing, in rows of one length: {error}") from None


def as_matrix(X: Any, names: Names = None) -> Array:
    """X as (n, p); a 1-D X is one feature. Given `names`, a data frame's columns are picked by name."""
    if names and (given := column_names(X)) and given != names:
        labels = dict(zip(given, X.columns, strict=True))
        if missing := [j for j, name in enumerate(names) if name not in labels]:
            raise ValueError(f"X lacks {describe_columns(missing, names)}")
        X = X[[labels[name] for name in names]]
    X = as_numbers(X, "X")
    if X.ndim not in (1, 2):
        raise ValueError(f"X must have shape (rows, columns), not {X.shape}")
    return X.reshape(X.shape[0], 1) if X.ndim == 1 else X


def require_finite(array: Array, name: str, names: Names = None) -> None:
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


def read_weights(weights: Any, n: int) -> tuple[Array, Array]:
    """The weights (n,), and whether they are usable. Concrete ones that are not raise."""
    weights = as_numbers(weights, "sample_weight")
    if weights.shape != (n,):
        raise ValueError(f"sample_weight must have shape ({n},), one for each row, not {weights.shape}")
    if not is_traced(weights) and getattr(weights, "is_fully_addressable", True):
        checked = np.asarray(weights, float)
    else:
        checked = weights.astype(jnp.result_type(weights, 0.0))
    usable = (checked.min() >= 0) & (checked.sum() < np.inf)
    if not is_traced(usable) and not usable:
        require_finite(checked, "sample_weight")
        row = int(checked.argmin())
        raise ValueError(f"sample_weight must not be negative or overflow, but is {checked[row]} at row {row}")
    return weights, usable
