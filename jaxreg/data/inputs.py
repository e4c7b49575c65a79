"""Check the user's data, and settle where and in what precision the work is done: X decides."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.arrays import Array, is_traced
from jaxreg.data.moments import Moments
from jaxreg.data.rows import Rows, mean_of
from jaxreg.frames import (
    Names,
    as_matrix,
    as_numbers,
    column_names,
    describe_columns,
    is_sparse,
    read_weights,
    require_finite,
)

MAX_SQUARE = 25_000  # the side of the largest square matrix built: 5 GB in float64


@dataclass(frozen=True)
class Table:
    """Checked rows, and what is remembered of the form that they came in."""

    rows: Rows
    names: Names
    single_target: bool  # y was (n,)
    resolution: float  # eps of the dtype that X was rounded to
    like: Array | None  # X, if it was a JAX array: results take its dtype and device
    shift: Array | None  # (p,) taken from X in float64 before it was handed to JAX
    y_shift: Array | None  # (k,) likewise from y
    valid: Array  # False if traced weights are unusable


def read_table(
    X: Any, y: Any, weights: Any, names: Names = None, may_shift: tuple[bool, bool] = (False, False)
) -> Table:
    """Check shapes, y and the weights. X is checked through its moments, which spares a pass over it.

    `may_shift` says for X and for y whether a constant may be taken from it.
    """
    if y is None:
        raise ValueError("y is missing: only a Summary stands for both X and y")
    names, X, y = names or column_names(X), as_matrix(X, names), as_numbers(y, "y")
    n = X.shape[0]
    if 0 in X.shape or 0 in y.shape:
        raise ValueError(f"X and y must not be empty, but have shapes {X.shape} and {y.shape}")
    if y.ndim not in (1, 2) or is_sparse(y):
        raise ValueError(f"y must be a dense array of shape (rows,) or (rows, targets), not {y.shape}")
    if len(y) != n:
        raise ValueError(f"X has {n} rows, but y has {len(y)}")
    weights, valid = (None, True) if weights is None else read_weights(weights, n)

    like = X if isinstance(X, jax.Array) else None
    dtype = np.dtype(float) if like is None else jnp.promote_types(jnp.result_type(X, 0.0), np.float32)
    stored: Any = dtype if like is not None and jnp.issubdtype(X.dtype, jnp.floating) else float
    resolution, shift = float(np.finfo(stored).eps), None
    if not is_traced(X, y, weights) and (like is None or _best_on_host(X)):
        X, dtype = _canonical_sparse(X) if is_sparse(X) else np.asarray(X), np.dtype(float)
    elif like is not None:
        X = X.astype(dtype)
    elif is_sparse(X):
        raise ValueError("a sparse X needs concrete y and sample_weight; only the penalty may be traced")
    else:
        require_finite(X, "X", names)
        dtype = jax.dtypes.canonicalize_dtype(float)
        if may_shift[0] and dtype != np.float64:  # float32 would lose the spread of a column of timestamps
            shift = Rows(X, np.zeros((n, 1)), None).origin()[:-1]
        X = jnp.asarray(X if shift is None else X - shift, dtype)

    y_shift = None
    if may_shift[1] and isinstance(X, jax.Array) and dtype != np.float64 and not isinstance(y, jax.Array):
        require_finite(y, "y")
        y_shift = mean_of(np.asarray(y, float).reshape(n, -1), None)
        y = y - y_shift.reshape(y.shape[1:])

    def cast(array: Array) -> Array:
        stays = isinstance(X, jax.Array) and isinstance(array, jax.Array)
        return array.astype(dtype) if stays else np.asarray(array, dtype)

    rows = Rows(X, cast(y).reshape(n, -1), None if weights is None else cast(weights))
    if isinstance(X, jax.Array) and X.shape[1] > n and (mesh := jax.typeof(X).sharding.mesh).explicit_axes:
        # Wide data is solved through products of its rows with each other, so every device needs them all.
        rows = jax.reshard(rows, jax.NamedSharding(mesh, jax.P()))
    return Table(rows, names, y.ndim == 1, resolution, like, shift, y_shift, valid)


def _best_on_host(X: jax.Array) -> bool:
    """NumPy reads an array on one CPU device in place, and the routes for wide data pick columns on the host."""
    devices = X.devices()
    return (len(devices) == 1 and devices.pop().platform == "cpu") or (X.shape[1] > len(X) and X.is_fully_addressable)


def _canonical_sparse(X: Any) -> Any:
    from scipy.sparse import csr_array

    X = csr_array(X, dtype=np.float64)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def check_moments(moments: Moments, rows: Rows | None, names: Names) -> Array:
    """Whether the data was usable. If it is concrete and was not, raise an error that names the cause."""
    bad = moments.unrepresentable()
    if is_traced(bad):
        return ~bad.any()
    if np.count_nonzero(bad):
        if rows is not None and getattr(rows.X, "is_fully_addressable", True):
            require_finite(rows.X, "X", names)
            require_finite(rows.y[:, 0] if rows.y.shape[1] == 1 else rows.y, "y")
        columns = np.flatnonzero(bad[: len(moments.xy)]).tolist()
        culprit = f"X {describe_columns(columns, names)}" if columns else "y"
        raise ValueError(f"{culprit} is not finite, or too large or small to square in {moments.xx.dtype}: rescale it")
    return True


def require_square_fits(side: int) -> None:
    if side > MAX_SQUARE:
        raise ValueError(f"this fit needs a {side:,}×{side:,} matrix; the limit is {MAX_SQUARE:,} a side")
