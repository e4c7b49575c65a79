"""Whether rounding could have misled an L1 certificate, and finishing by QR the fits that are in doubt."""

import numpy as np

from jaxreg.arrays import Array, fall_back, frozen, fused, in_jax, namespace
from jaxreg.data.sample import Sample
from jaxreg.labels import is_sparse
from jaxreg.linalg import add_diagonal, rank_noise, solve_positive
from jaxreg.solvers import active_set
from jaxreg.solvers.active_set import DenseDesign, HostDesign, LeastSquares, Points
from jaxreg.solvers.certificate import negligible_gap
from jaxreg.solvers.columns import Columns, positions
from jaxreg.solvers.continuation import Trail
from jaxreg.solvers.loops import reductions
from jaxreg.solvers.orthogonal import null_space
from jaxreg.status import Status

_TRACED_BLOCK = 64  # weakly penalised columns of wide traced data that are checked without QR
_MOST_DENSE = 2**22  # entries of a wide sparse X that QR may make dense
_MOST_ERROR = 3e-3  # of a solve with their Gram matrix


def rounding_verdict(sample: Sample, z: Array, lams: Array, l1_ratio: Array) -> Array:
    """(L, k): the `Status` that rounding in the Gram matrix leaves to a certified z (L, k, p), at descending `lams`.

    The certificate is void if the coefficients are so large that they magnify that error, or if a direction
    that the matrix cannot resolve is penalised so little that the true solution may lie far along it.
    """
    if not in_jax(z, lams, l1_ratio, sample.l1_weights) and _is_far_from_doubt(sample, z, lams[-1] * l1_ratio):
        return np.zeros(z.shape[:2], np.int32)
    arrays = z, sample.target, sample.moments.yy, sample.varies, lams, l1_ratio, sample.l1_weights, sample.l2_weights
    large, floor, has_weak, weak, l2 = _rounding(*frozen(arrays))
    xp, eps, void = namespace(floor), np.finfo(floor.dtype).eps, np.int32(Status.NOT_CONVERGED)

    def by_conditioning() -> Array:
        noise = xp.where(weak, rank_noise(sample.noise, floor.dtype), 0).max()

        def is_resolved(amplification: Array) -> Array:
            return (amplification * eps < _MOST_ERROR) & (amplification * noise**2 < 0.01)

        amplification, dependent = _amplification(sample, weak, l2), np.False_
        if xp is np and not is_resolved(amplification):
            amplification, dependent = _without_dependences(sample, weak, l2)
        hidden = floor**2 * amplification > negligible_gap(floor.dtype) * frozen(sample.moments.yy)
        in_doubt = large | (has_weak & (hidden | ~is_resolved(amplification)))
        return xp.where(in_doubt, void, (has_weak & dependent) * np.int32(Status.RANK_DEFICIENT))

    return fall_back(has_weak.any(), by_conditioning, lambda: large * void)


def _is_far_from_doubt(sample: Sample, z: Array, least_lam: Array) -> bool:
    """`_rounding` for the worst of everything at once, which settles nearly all float64 fits in a few operations."""
    eps, negligible, variance = float(np.finfo(z.dtype).eps), negligible_gap(z.dtype), sample.moments.yy.tolist()
    size = float(abs(z).sum(-1).max()) + max(variance) ** 0.5
    least_l1 = least_lam * sample.l1_weights.min(where=sample.varies, initial=np.inf)
    return 8 * eps * size * size <= negligible * min(variance) and 4 * eps * size < least_l1 * negligible**0.5


@fused
def _rounding(
    z: Array, targets: Array, variance: Array, varies: Array, lams: Array, l1_ratio: Array, l1: Array, l2: Array
) -> tuple[Array, ...]:
    """For each point (L, k): whether z is too large, the error of a slope, and whether any column is weak.

    A column is weak if its penalty alone does not bound what that error may hide. Then come the
    columns (p,) that are weak at any point, and their least L2 penalty.
    """
    xp, eps, allowed = namespace(z), float(np.finfo(z.dtype).eps), negligible_gap(z.dtype) * variance
    squares, size, explained = reductions([z * z, abs(z), z * targets])
    large, floor = ~(8 * eps * squares <= allowed), 2 * eps * (xp.sqrt(variance) + size)
    rss = xp.maximum(variance - explained, 0) + allowed  # and the penalty, so about twice the objective
    # Shrinking the dual point until it is feasible costs (floor / l1)²·rss; with an L2 term, floor² / l2.
    least_l1 = xp.where(rss > 2 * allowed, floor * (rss / allowed) ** 0.5, 0) / lams[:, None]
    least_l2 = floor**2 / allowed / lams[:, None]
    l1, l2 = l1_ratio * l1, (1 - l1_ratio) * l2
    l1_limit, l2_limit = reductions([], [xp.where(each > 0, each, 0).ravel() for each in (least_l1, least_l2)])
    weak = varies & (l1 < l1_limit) & (l2 < l2_limit)
    by_l1, by_l2 = reductions([], [xp.where(weak, 1 / each, 0) for each in (l1, l2)])
    has_weak = (by_l1 * least_l1 > 1) & (by_l2 * least_l2 > 1)
    return large, floor, has_weak, weak, lams[-1] * l2


def _amplification(sample: Sample, weak: Array, l2: Array) -> Array:
    """Of the Gram matrix of the `weak` columns with their L2 penalty; infinite if they are too many to try."""
    xp, capacity = namespace(weak), len(weak)
    if sample.by_columns and sample.rows:
        capacity = min(capacity, len(sample.rows.y), _TRACED_BLOCK if in_jax(weak) else capacity)
    index, used = positions(weak, capacity)
    gram = Columns(sample).block(index) if sample.by_columns else xp.asarray(frozen(sample.gram))[index][:, index]
    matrix = add_diagonal(gram * (used & used[:, None]), xp.where(used, l2[index], 1))
    return xp.where(weak.sum() > capacity, np.inf, solve_positive(matrix, matrix[:, :0])[2])


def _without_dependences(sample: Sample, weak: Array, l2: Array) -> tuple[Array, Array]:
    """The same on the host, leaving out exact dependences; and whether there are any.

    Unpenalised indicators often add up to the intercept. Proving that once spares QR at every λ.
    """
    index = np.flatnonzero(weak)
    if sample.by_columns and sample.rows and len(index) > min(len(sample.rows.y), _MOST_DENSE // len(sample.rows.y)):
        return np.inf, np.False_
    columns = np.concatenate([_design(sample, True)[0].take(index), np.diag(l2[index] ** 0.5)])
    lost = np.count_nonzero(null_space(columns, sample.noise[index]).any(axis=0))
    singular = np.linalg.svd(columns, compute_uv=False)[: len(index) - lost]
    return np.linalg.norm(singular**-2.0), np.bool_(lost)


def verified(
    sample: Sample, trail: Trail, lams: Array, l1_ratio: Array, positive: bool, tol: Array, budget: Array | None
) -> Points:
    """The points (L, k) of a trail at descending `lams`, with their verdicts.

    Those that did not pass, or are in doubt, get up to `budget` (L, k) steps by QR.
    """
    status = rounding_verdict(sample, trail.z, lams, l1_ratio)
    xp, rows, failed = namespace(status), sample.rows, ~trail.passed | (status == Status.NOT_CONVERGED.value)
    if budget is not None and sample.by_columns and rows:
        if is_sparse(rows.X):
            fits = xp is np and (not failed.any() or len(rows.y) * (trail.z != 0).sum(-1).max() <= _MOST_DENSE)
            budget = budget if fits else None
        elif xp is not np:  # a lasso with more columns in use than rows has no derivative, and never needs that many
            rank = frozen(sample.moments.count) - sample.settings.fit_intercept
            failed |= (frozen(l1_ratio) == 1) & ((trail.z != 0).sum(-1) > rank) & (budget > 0)
    status = xp.where(failed, np.int32(Status.NOT_CONVERGED), status)
    points = Points(trail.z, trail.gap, status, trail.n_iter, xp.ones(failed.shape, bool))
    if budget is None or (xp is np and not np.count_nonzero(failed)):
        return points

    def by_qr() -> Points:
        weights = l1_ratio * sample.l1_weights, (1 - l1_ratio) * sample.l2_weights
        problem = LeastSquares(
            *_design(sample, xp is np),
            sample.moments.yy,
            *weights,
            np.bool_(positive),
            sample.varies,
            sample.noise,
            tol,
        )
        arrays = frozen((problem, _by_target(points), lams, budget.T))
        return _by_target(active_set.complete(*arrays, is_lasso=not in_jax(l1_ratio) and l1_ratio == 1))

    return fall_back((failed & (budget > 0)).any() & sample.valid, by_qr, lambda: points)


def _by_target(points: Points) -> Points:
    return Points(*(leaf.swapaxes(0, 1) for leaf in points))


def _design(sample: Sample, on_host: bool) -> tuple[DenseDesign | HostDesign, Array, Array]:
    """A matrix, y (k, m) and rss (k,) that have the sample's loss, and none of whose digits were lost to squaring."""
    if not sample.by_columns:
        r, qty, rss = sample.factor()
        return DenseDesign(r), qty.T, rss
    columns = Columns(sample)
    root = frozen(columns.share)[:, None] ** 0.5
    in_pieces = on_host and sample.rows is not None and sample.rows.on_host
    design = HostDesign(columns) if in_pieces else DenseDesign(columns.take() * root)
    return design, (columns.y * root).T, 0 * sample.moments.yy
