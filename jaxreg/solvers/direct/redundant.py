"""Least squares when some columns are exact sums of others, as a full set of indicators is, without QR of the rows.

The Gram matrix can only suggest such a dependence. One pass over the rows proves it, and refines the fit.
"""

import numpy as np

from jaxreg.core.arrays import Array, Flag, absolute
from jaxreg.core.linalg import add_diagonal, cholesky, solve_factored, solve_positive
from jaxreg.core.rank import is_full_rank
from jaxreg.data.sample import Sample
from jaxreg.solvers.direct.orthogonal import Solved
from jaxreg.solvers.direct.refinement import plain_sums

_EPS = float(np.finfo(float).eps)
# With this on the diagonal, a column that is Σ cⱼ·columnⱼ has a squared pivot of _SHIFT·(1 + Σ cⱼ²).
_SHIFT, _SUSPECT = 1e-12, 1e-8
_MOST_AMPLIFICATION = 1e8  # one step of refinement then reaches QR's accuracy
_MOST_METRIC_RATIO = 1e4


def solve(sample: Sample) -> Solved | None:
    """The fit of least norm, for host rows. None unless the rank is beyond doubt."""
    gram, varies, noise, k = sample.gram, sample.varies, sample.noise, len(sample.xty)
    tied = cholesky(add_diagonal(gram, _SHIFT + ~varies)).diagonal() ** 2 < _SUSPECT
    if not tied.any():
        return None
    basis = varies & ~tied
    rhs = np.concatenate([sample.xty, gram[tied]]) * basis
    solved, triangle, amplification = solve_positive(add_diagonal(gram * (basis & basis[:, None]), ~basis), rhs.T)
    if amplification > _MOST_AMPLIFICATION or not is_full_rank(amplification, noise.max(), margin=1e4):
        return None
    z, null = solved.T[:k], solved.T[k:]
    null[:, tied] = -np.eye(len(null))
    null *= absolute(null) > 64 * _EPS * amplification
    if not _in_similar_units(sample, null):
        return None

    both = np.concatenate([_least_norm(sample, z, null), null])
    correlations, squares = _residual_sums(sample, both, k)
    step = solve_factored(triangle, (correlations * basis).T).T
    both += step
    error = _EPS * amplification**0.5
    z, null = both[:k], both[k:] * (abs(both[k:]) > 64 * error)
    if (abs(null[null != 0]) < 64 * noise.max() * amplification**0.5).any():
        return None  # this multiplier may be the columns' noise, or may be real
    # The rule of `rank`, with room to spare: what the sums miss is lost in the columns' noise.
    missed = abs(squares - (step * correlations).sum(axis=1))[k:].sum()
    if missed > noise[tied].min() ** 2 / 4 or not _in_similar_units(sample, null):
        return None
    return Solved(_least_norm(sample, z, null), triangle, error, basis.sum(dtype=np.int32), null.any(axis=0))


def columns_to_drop(sample: Sample, dependent: list[int], rank: int) -> list[int]:
    """The fewest of the `dependent` columns without which those that vary are independent, given their `rank`."""
    count = int(sample.varies.sum()) - rank
    variances, combinations = np.linalg.eigh(sample.gram[np.ix_(dependent, dependent)])
    if (variances[count:] < np.finfo(variances.dtype).eps ** 0.5).any():  # a near dependence could pass for exact
        combinations = np.linalg.svd(sample.factor().r[:, dependent])[2][::-1].T
    return [dependent[j] for j in pivot_rows(combinations[:, :count]).tolist()]


def pivot_rows(basis: Array) -> Array:
    """The m rows of a basis (p, m) to solve for: by pivoted Gram-Schmidt, with later rows preferred."""
    units, left, pivots = np.zeros((basis.shape[1],) * 2), (basis**2).sum(axis=1), []
    for step in range(len(units)):
        pivots.append(np.flatnonzero(left >= left.max() / 4)[-1])
        row = basis[pivots[-1]] - (units @ basis[pivots[-1]]) @ units
        units[step] = row / np.linalg.norm(row)
        left -= (basis @ units[step]) ** 2
        left[pivots[-1]] = -np.inf
    return np.sort(np.array(pivots, int))


def _in_similar_units(sample: Sample, null: Array) -> Flag:
    metric = sample.l2_weights[null.any(axis=0)]
    return metric.min() * _MOST_METRIC_RATIO > metric.max()


def _least_norm(sample: Sample, z: Array, null: Array) -> Array:
    """z (k, p), less its part along the rows of `null`."""
    weighted = null * sample.l2_weights
    return z - np.linalg.solve(weighted @ null.T, weighted @ z.T).T @ null


def _residual_sums(sample: Sample, z: Array, k: int) -> tuple[Array, Array]:
    """Each residual's mean product with the scaled columns (m, p), and its mean square (m,).

    The first k rows of z (m, p) are fits of y, and the others fits of zero.
    """
    assert sample.rows is not None
    moments, coef, p = sample.moments, z / sample.scale, z.shape[1]
    intercept = -coef @ moments.offset.x
    intercept[:k] += moments.offset.y
    sums, squares = (each / moments.weight for each in plain_sums(sample.rows, moments.origin, coef, intercept))
    return (sums[:, :p] - sums[:, p:] * moments.offset.x) / sample.scale, squares
