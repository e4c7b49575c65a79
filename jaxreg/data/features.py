"""Polynomial features."""

import math
from itertools import combinations_with_replacement
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.frames import as_matrix, require_finite
from jaxreg.checks.labels import column_names, describe_columns, is_sparse
from jaxreg.checks.options import require_count
from jaxreg.core.arrays import Array, floating_type, is_traced

MAX_DEGREE = 1_000  # 2 to a higher power hardly fits in float64
MAX_COLUMNS = 1_000_000
MAX_ENTRIES = 4_000_000_000  # 32 GB in float64


def count_monomials(p: int, degree: int) -> int:
    """How many columns `polynomial_features` makes of p. An absurd number is refused."""
    degree = require_count(degree, "degree")
    if degree > MAX_DEGREE:
        raise ValueError(f"degree is {degree:,}; the limit is {MAX_DEGREE:,}")
    count = math.comb(p + degree, degree) - 1
    if count > max(p, MAX_COLUMNS):
        size = f"{count:,}" if count < 10**12 else f"over 1e{math.floor(math.log10(count))}"
        raise ValueError(f"degree {degree} makes {size} columns from {p:,}; the limit is {MAX_COLUMNS:,}")
    return count


def monomials(p: int, degree: int) -> list[tuple[int, ...]]:
    """For each column of `polynomial_features`, the columns of X whose product it is.

    >>> monomials(2, 2)
    [(0,), (1,), (0, 0), (0, 1), (1, 1)]
    """
    count_monomials(p, degree)
    return [term for size in range(1, degree + 1) for term in combinations_with_replacement(range(p), size)]


def polynomial_features(X: Any, degree: int = 2) -> Array:
    """Every monomial of the columns but the constant, in scikit-learn's order.

    Args:
        X: (n, p) dense columns, or (n,) for one.
        degree: The highest total power.

    Returns:
        (n, C(p + degree, p) − 1), in the array library of X.

    Raises:
        ValueError: If X is sparse or empty, or the result would be absurdly large.

    >>> polynomial_features([[2, 3]]).tolist()
    [[2.0, 3.0, 4.0, 6.0, 9.0]]
    """
    names, X = column_names(X), as_matrix(X)
    if is_sparse(X):
        raise ValueError("polynomial_features needs a dense X: pass X.toarray()")
    if 0 in X.shape:
        raise ValueError(f"X must not be empty, but has shape {X.shape}")
    (n, p), count = X.shape, count_monomials(X.shape[1], degree)
    if n * count > MAX_ENTRIES:
        raise ValueError(f"degree {degree} makes {n:,}×{count:,} numbers; the limit is {MAX_ENTRIES:,} in all")
    in_jax = isinstance(X, jax.Array)
    features = _on_device(X.astype(floating_type(X)), degree) if in_jax else _on_host(X, degree, count)
    if not is_traced(features):
        # No monomial is larger than the largest of the pure powers.
        highest = np.asarray(features[:, count - _tails(p, degree)], float)
        if columns := np.flatnonzero(~np.isfinite(highest).all(axis=0)).tolist():
            require_finite(X, "X", names)
            culprit = describe_columns(columns, names)
            raise ValueError(f"X {culprit} to the power {degree} overflows {features.dtype}: rescale it")
    return features


def _tails(p: int, degree: int) -> np.ndarray:
    """(p,) how many monomials of exactly this degree use no column before j. They come last, led by xⱼ^degree."""
    return np.array([math.comb(p - j + degree - 1, degree) for j in range(p)])


def _on_host(X: np.ndarray, degree: int, count: int) -> np.ndarray:
    """Each product is written straight to its place."""
    n, p = X.shape
    columns = np.empty((count, n))
    columns[:p] = X.T
    filled = p
    with np.errstate(all="ignore"):
        for lower in range(1, degree):
            end = filled
            for j, size in enumerate(_tails(p, lower)):
                np.multiply(columns[end - size : end], columns[j], out=columns[filled : filled + size])
                filled += size
    return columns.T


def _on_device(X: Array, degree: int) -> Array:
    """One product for each degree, so the program does not grow with p."""
    p, blocks = X.shape[1], [X]
    for lower in range(1, degree):
        sizes = _tails(p, lower)
        parents = np.concatenate([np.arange(sizes[0] - size, sizes[0]) for size in sizes])
        blocks.append(blocks[-1][:, parents] * X[:, np.repeat(np.arange(p), sizes)])
    return jnp.concatenate(blocks, axis=1)
