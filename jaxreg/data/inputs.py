"""Check the user's data, and settle where and in what precision the work is done: X decides."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.frames import as_matrix, as_targets, require_finite
from jaxreg.checks.labels import (
    Names,
    column_names,
    describe_columns,
    is_sparse,
    require_aligned,
    target_names,
    wrapped,
)
from jaxreg.checks.weights import clear_masked_rows, read_weights
from jaxreg.core.arrays import Array, Flag, floating_type, in_jax, is_traced, stop_gradient
from jaxreg.core.execution import is_compiling, unless_traced, whole_on_each_device
from jaxreg.data.moments import Moments, least_variance
from jaxreg.data.rows import Rows
from jaxreg.prediction import offset_of

MAX_SQUARE = 25_000  # the side of the largest square matrix built: 5 GB in float64
_FLOAT64_EPS = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Table:
    """Checked rows, and what is remembered of the form that they came in."""

    rows: Rows
    names: Names
    target_names: Names
    single_target: bool  # y was (n,)
    resolution: float  # eps of the dtype that X was rounded to
    like: jax.Array | None  # X, if it was a JAX array: results take its device
    floating: Any  # the dtype of the results, if X was a JAX array
    shift: Array | None  # (p,) taken from X before it was rounded to float32
    y_shift: Array | None  # (k,) likewise from y
    valid: Flag  # False if traced weights are unusable


def read_table(
    X: Any,
    y: Any,
    weights: Any,
    names: Names = None,
    targets: Names = None,
    may_shift: tuple[bool, bool] = (False, False),
) -> Table:
    """Check shapes, y and the weights. X is checked through its moments, which spares a pass over it.

    Data frames are matched to `names` and `targets`. `may_shift` says for X and for y whether a constant may be
    taken from it.
    """
    if y is None:
        raise ValueError("y is missing: only a Summary stands for both X and y")
    X, y, weights = wrapped(X=X, y=y, sample_weight=weights)
    require_aligned(X=X, y=y, sample_weight=weights)
    names, X = names or column_names(X), as_matrix(X, names)
    targets, y, n = targets or target_names(y), as_targets(y, targets), X.shape[0]
    if 0 in X.shape or 0 in y.shape:
        raise ValueError(f"X and y must not be empty, but have shapes {X.shape} and {y.shape}")
    if y.ndim not in (1, 2) or is_sparse(y):
        raise ValueError(f"y must be a dense array of shape (rows,) or (rows, targets), not {y.shape}")
    if len(y) != n:
        raise ValueError(f"X has {n} rows, but y has {len(y)}")
    weights, valid = (None, True) if weights is None else read_weights(weights, n)

    like, floating, resolution = None, None, _FLOAT64_EPS
    if isinstance(X, jax.Array):
        like, floating = X, floating_type(X, y)
        resolution = float(np.finfo(floating_type(X)).eps) if jnp.issubdtype(X.dtype, jnp.floating) else resolution
    single_target, shift, y_shift = y.ndim == 1, None, None
    if not is_traced(X, y, weights) and (like is None or _best_on_host(X)):
        X, y = _as_csr(X) if is_sparse(X) else np.asarray(X), np.asarray(y, float)
        X, y, weights = clear_masked_rows(X, y, None if weights is None else np.asarray(weights, float))
        rows = Rows(_as_csr(X) if is_sparse(X) else X, y.reshape(n, -1), weights)
    elif is_sparse(X):
        raise ValueError("a sparse X needs concrete y and sample_weight; only the penalty may be traced")
    else:
        dtype = jax.dtypes.canonicalize_dtype(float) if floating is None else floating
        with unless_traced(X, y, weights):
            rows, shift, y_shift = _device_rows(Rows(X, y, weights), dtype, (names, targets), may_shift)
        resolution = max(resolution, float(np.finfo(dtype).eps)) if shift is None else resolution
    return Table(rows, names, targets, single_target, resolution, like, floating, shift, y_shift, valid)


def unpacked(batch: Any, message: str) -> tuple[Any, Any, Any]:
    """X, y and the weights or None, from `(X, y)` or `(X, y, weights)`. Anything else raises `message`."""
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        raise ValueError(message)
    return batch[0], batch[1], batch[2] if len(batch) == 3 else None


def has_no_rows(X: Any, y: Any) -> bool:
    return np.shape(y)[:1] == (0,) and np.shape(X)[:1] == (0,)


def _device_rows(
    given: Rows, dtype: Any, names: tuple[Names, Names], may_shift: tuple[bool, bool]
) -> tuple[Rows, Array | None, Array | None]:
    """The rows in `dtype`, and what was taken from X and from y first."""
    X, y, weights = clear_masked_rows(given.X, given.y, given.weights)
    for array, name, columns in zip((X, y), "Xy", names, strict=True):
        if not in_jax(array):
            require_finite(array, name, columns)
    (X, shift), (y, y_shift) = rounded(X, dtype, may_shift[0]), rounded(y.reshape(len(y), -1), dtype, may_shift[1])
    if weights is not None:
        weights = weights.astype(dtype) if in_jax(weights) else np.asarray(weights, dtype)
    rows = Rows(jnp.asarray(X), y, weights)
    if X.shape[1] > len(X):  # wide data is solved through products of its rows with each other
        rows = whole_on_each_device(rows, rows.X)
    return rows, shift, y_shift


def rounded(matrix: Array, dtype: Any, may_shift: bool) -> tuple[Array, Array | None]:
    """The matrix in `dtype`, and what was first taken from its columns: float32 is too coarse for timestamps."""
    if may_shift and dtype == np.float32 and not in_jax(matrix):
        shift = offset_of(matrix := np.asarray(matrix, float))
        return (matrix - shift).astype(dtype), shift
    if may_shift and dtype == np.float32 and matrix.dtype in (np.int32, np.uint32):
        low = jnp.fmod(matrix, 256)  # the rest has 24 bits, which float32 holds
        shift = stop_gradient(offset_of(high := (matrix - low).astype(dtype)))
        return high - shift + low.astype(dtype), shift if is_traced(shift) else np.asarray(shift)
    return matrix.astype(dtype), None


def _best_on_host(X: jax.Array) -> bool:
    """NumPy reads an array on one CPU device in place. A wide one that a `jit` closes over has to be copied anyway."""
    devices = X.devices()
    if len(devices) == 1 and devices.pop().platform == "cpu":
        return True
    return X.shape[1] > len(X) and X.is_fully_addressable and is_compiling()


def _as_csr(X: Any) -> Any:
    from scipy.sparse import csr_array

    return csr_array(X, dtype=np.float64)


def check_moments(moments: Moments, rows: Rows | None, names: Names) -> Flag:
    """Whether the data was usable. If it is concrete and was not, raise an error that names the cause.

    In a training loop a saturated unit is too small to square. That is no error: it counts as a constant.
    """
    p, variance = len(moments.xy), moments.variance
    if not in_jax(variance) and least_variance(variance.dtype) <= variance.min() and variance.max() < np.inf:
        return True
    bad = ~(variance < np.inf)
    if not in_jax(variance) and variance.dtype == np.float64:
        bad |= np.concatenate([moments.x_too_small(), moments.y_too_small()])
    if is_traced(bad):
        return ~bad.any()
    if np.count_nonzero(bad):
        if rows is not None and getattr(rows.X, "is_fully_addressable", True):
            require_finite(rows.X, "X", names)
            require_finite(rows.y[:, 0] if rows.y.shape[1] == 1 else rows.y, "y")
        columns = np.flatnonzero(bad[:p]).tolist()
        culprit = f"X {describe_columns(columns, names)}" if columns else "y"
        raise ValueError(f"{culprit} is not finite, or too large or small to square in {moments.xx.dtype}: rescale it")
    return True


def require_square_fits(side: int) -> None:
    if side > MAX_SQUARE:
        raise ValueError(f"this fit needs a {side:,}×{side:,} matrix; the limit is {MAX_SQUARE:,} a side")
