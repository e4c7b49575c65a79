"""Sample weights, and the rule that a row of weight 0 is dropped whatever it holds."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.frames import as_numbers, require_finite
from jaxreg.checks.labels import is_sparse
from jaxreg.core.arrays import Array, Matrix, absolute, floating_type, in_jax, is_traced, stop_gradient
from jaxreg.core.control import across_lanes

_BLOCK_ELEMENTS = 2**15
_OUTLYING = 1e6  # times the largest number in the rows that count


def read_weights(weights: Any, n: int) -> tuple[Array, Array]:
    """The weights (n,), and whether they are usable. Concrete ones that are not raise."""
    weights = as_numbers(weights, "sample_weight")
    if weights.shape != (n,):
        raise ValueError(f"sample_weight must have shape ({n},), one for each row, not {weights.shape}")
    if not is_traced(weights) and getattr(weights, "is_fully_addressable", True):
        checked = np.asarray(weights, float)
    else:
        checked = weights.astype(floating_type(weights))
    usable = (checked.min() >= 0) & (checked.sum() < np.inf)
    if not is_traced(usable) and not usable:
        require_finite(checked, "sample_weight")
        row = int(checked.argmin())
        raise ValueError(f"sample_weight must not be negative or overflow, but is {checked[row]} at row {row}")
    return weights, usable


def clear_masked_rows(X: Matrix, y: Array, weights: Array | None) -> tuple[Matrix, Array, Array | None]:
    """Put zeros in the rows of weight 0 that would turn a weighted sum to NaN.

    Ordinary rows stay, since the derivative in a weight of 0 depends on them. Under a `vmap` over the weights
    X stays shared, so a row is cleared for every lane; a lane in which it counts gets a NaN weight.
    """
    if weights is None:
        return X, y, None
    X, weights = _cleared(X, weights)
    return X, *_cleared(y, weights)


def _cleared(array: Matrix, weights: Array) -> tuple[Array, Array]:
    if not jnp.issubdtype(array.dtype, jnp.floating):
        return array, weights
    if in_jax(array):
        return _cleared_on_device(array, weights)
    if traced := is_traced(weights):
        unusable = unusable_rows(array, np.arange(len(weights)), jax.dtypes.canonicalize_dtype(float))
    else:
        unusable = unusable_rows(array, np.flatnonzero(np.asarray(weights) == 0))
    if not unusable.any():
        return array, weights
    if is_sparse(array):
        array = array.tocoo(copy=True)
        array.data[unusable[array.row]] = 0
    else:
        array = np.where(unusable, 0, array.T).T
    return array, _without(unusable, weights) if traced else weights


def unusable_rows(array: Matrix, candidates: np.ndarray, dtype: Any = np.float32) -> np.ndarray:
    """(n,) which of the candidate rows of a concrete array hold NaN, or a number that `dtype` cannot square."""
    unusable, limit = np.zeros(array.shape[0], bool), np.float64(_largest_to_square(dtype))
    if not len(candidates):
        return unusable
    if is_sparse(array):
        entries = array.tocoo()
        unusable[np.intersect1d(entries.row[~(abs(entries.data) < limit)], candidates)] = True
        return unusable
    table = np.asarray(array).reshape(len(array), -1)
    step = 1 + _BLOCK_ELEMENTS // table.shape[1]
    for rows in (candidates[start : start + step] for start in range(0, len(candidates), step)):
        block = table.take(rows, axis=0) if table.flags.c_contiguous else table[rows]
        if not np.einsum("ij,ij->", block, block, dtype=float) < limit**2:
            unusable[rows] = ~(abs(block).max(axis=1) < limit)
    return unusable


@jax.jit
def _cleared_on_device(array: Array, weights: Array) -> tuple[Array, Array]:
    dtype, by_row = floating_type(array), (-1,) + (1,) * (array.ndim - 1)
    # XLA's maximum need not pass NaN on.
    size = jnp.nan_to_num(absolute(stop_gradient(array)).astype(dtype), nan=np.inf).max(
        axis=tuple(range(1, array.ndim))
    )
    masked, squares = stop_gradient(weights) == 0, size < _largest_to_square(dtype)
    outlying = size > _OUTLYING * jnp.where(squares & ~masked, size, 0).max(initial=1)
    unusable = across_lanes(jnp.any, masked & ~squares, array) | across_lanes(jnp.all, masked & outlying, array)
    return jnp.where(unusable.reshape(by_row), 0, array), _without(unusable, weights)


def _without(rows: Array, weights: Array) -> Array:
    return jnp.where(rows, jnp.where(weights == 0, 0.0, jnp.nan), weights)


def _largest_to_square(dtype: Any) -> float:
    return float(np.finfo(dtype).max) ** 0.5 / 4
