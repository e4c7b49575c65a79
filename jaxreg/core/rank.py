"""The one rule for rank: a combination v of scaled columns counts as zero if ‖X·v‖ ≤ ‖noise·v‖.

`noise` (p,) is how far rounding may have moved each column, relative to its sd.
"""

import functools
from typing import Any

import numpy as np

from jaxreg.core.arrays import Array, Number, namespace
from jaxreg.core.linalg import MAX_ERROR

DECISIVE_PENALTY = MAX_ERROR**-2  # times the squared rounding in a direction, for the penalty to settle it
_EXACT_DEPENDENCE = 3  # times eps: no more than this is left of a unit combination of scaled columns


@functools.cache
def arithmetic_noise(dtype: Any) -> float:
    """How far centring and QR may move a column of unit sd: a multiple of eps that does not grow with n."""
    return float(np.finfo(dtype).eps) ** 0.83


def rank_noise(noise: Array, dtype: Any) -> Array:
    """A sample's `noise` for a solver in `dtype`, which is narrower than the sample's if only λ is traced."""
    return namespace(noise).maximum(noise, arithmetic_noise(dtype))


def is_zero(singular: Array, directions: Array, noise: Array) -> Array:
    """(r,) the rule, for `directions` (r, p) whose images have the lengths `singular`."""
    return singular <= namespace(directions, noise).linalg.norm(directions * noise, axis=1)


def is_exact(length: Array) -> Array:
    """Whether a unit combination with an image of this length is an exact dependence, and not just lost in noise."""
    return length <= _EXACT_DEPENDENCE * np.finfo(length.dtype).eps


def is_full_rank(amplification: Array, noise: Number, margin: float = 10) -> Array:
    """Whether a Cholesky solve shows that no combination comes within `margin` times the largest `noise` of zero.

    The least singular value is about amplification^(−1/2): see `linalg.solve_positive`.
    """
    return amplification * (margin * noise) ** 2 <= 1


def null_space(r: Array, noise: Array) -> tuple[Array, Array]:
    """Unit vectors (p, p) that span the zero combinations, then zero columns; and (p,) the lengths of their images.

    `r` is the triangular factor. Dividing it by `noise` turns the rule into a cutoff of 1 on singular values.
    Entries are exactly zero for a column that takes no part. All arrays may have leading axes.
    """
    xp = namespace(r, noise)
    _, singular, vt = xp.linalg.svd(r / noise[..., None, :], full_matrices=False)
    null = singular <= 1
    # Noise turns a null vector towards each other singular vector, by one over its singular value.
    error = xp.linalg.norm(vt * (~null / xp.maximum(singular, 1))[..., None], axis=-2)
    takes_part = xp.linalg.norm(vt * null[..., None], axis=-2) > xp.minimum(4 * error, 1e-3)
    basis = (vt * null[..., None]).mT[..., ::-1] * (takes_part / noise)[..., None]
    length = xp.linalg.norm(basis, axis=-2)
    length = xp.where(length > 0, length, 1)
    return basis / length[..., None, :], (singular * null)[..., ::-1] / length
