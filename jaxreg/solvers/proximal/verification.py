"""Whether rounding could have misled a certificate, and finishing by QR the fits that are in doubt.

A certificate from the Gram matrix is void if the coefficients are so large that they magnify its error, or
if a direction that it cannot resolve is penalised so little that the true solution may lie far along it.
"""

from typing import NamedTuple

import numpy as np

from jaxreg.checks.labels import is_sparse
from jaxreg.core.arrays import Array, Count, absolute, in_jax, is_known_zero, namespace, stop_gradient
from jaxreg.core.control import fall_back
from jaxreg.core.execution import fused
from jaxreg.core.linalg import add_diagonal, solve_positive
from jaxreg.core.loops import reductions
from jaxreg.core.rank import is_full_rank, rank_noise
from jaxreg.data.sample import Sample
from jaxreg.penalties.regulariser import L1Regulariser, Regulariser
from jaxreg.solvers.columns import Columns, positions
from jaxreg.solvers.options import Route, SolverOptions
from jaxreg.solvers.proximal import active_set
from jaxreg.solvers.proximal.active_set import DenseDesign, HostDesign, LeastSquares, Points
from jaxreg.solvers.proximal.certificate import negligible_gap
from jaxreg.solvers.proximal.continuation import FOREVER, PathSolution
from jaxreg.status import Status

_TRACED_BLOCK = 256  # weak columns of traced data that can be picked out and examined
_MOST_DENSE = 2**22  # entries of a wide sparse X that QR may make dense
_MOST_ERROR = 3e-3  # of a solve with the Gram matrix of the weak columns
_VOID, _DEFICIENT = np.int32(Status.NOT_CONVERGED), np.int32(Status.RANK_DEFICIENT)


class _Rounding(NamedTuple):
    """A column is weak if its penalty alone does not bound what the error of a correlation may hide."""

    large: Array  # (L, k) whether z is too large
    error: Array  # (L, k) the error of a correlation
    has_weak: Array  # (L, k)
    sensitivity: (
        Array  # (L, k) 1 over the error in a correlation that the least L1 penalty can bear; infinite if it is 0
    )
    weak: Array  # (p,) at any of the points
    l2: Array  # (p,) the least L2 penalty


def is_in_doubt(sample: Sample, regulariser: Regulariser, z: Array, lams: Array) -> Array:
    """(L, k): where the certificate of z (L, k, p), at descending `lams`, is void."""
    return _judge(sample, sample.weighted(regulariser), z, lams)[0] == _VOID


def verified(
    sample: Sample, regulariser: Regulariser, solved: PathSolution, lams: Array, route: Route, options: SolverOptions
) -> Points:
    """The points (L, k) at descending `lams`, with their verdicts.

    On a route that escalates, those that did not pass, or are in doubt, get what is left of `max_iter` for QR.
    """
    l1_ratio, weighted = regulariser.l1, sample.weighted(regulariser)
    budget = min(options.max_iter, FOREVER) - solved.n_iter if route.escalates else None
    (status, rounding), passed, rows = _judge(sample, weighted, solved.z, lams), solved.passed, sample.rows
    xp = namespace(status)
    if budget is not None and sample.by_columns and rows and xp is not np:
        assert isinstance(weighted, L1Regulariser)
        if is_sparse(rows.X):
            budget = None
        else:  # a lasso with more columns in use than rows has no derivative, and never needs that many
            rank = stop_gradient(sample.moments.count) - sample.settings.fit_intercept
            passed &= (stop_gradient(l1_ratio) < 1) | (weighted.is_inside(solved.z).sum(-1) <= rank) | (budget == 0)
    points = Points(solved.z, solved.gap, xp.where(passed, status, _VOID), solved.n_iter, xp.ones(passed.shape, bool))
    if budget is None:
        return points

    def by_qr() -> Points:
        assert isinstance(weighted, L1Regulariser)
        if (
            rows
            and sample.by_columns
            and is_sparse(rows.X)
            and len(rows.y) * (solved.z != 0).sum(-1).max() > _MOST_DENSE
        ):
            return points
        (design, y, rss), judged = _design(sample, xp is np), points
        if rounding and xp is not np:  # on the host this was done in `_judge`
            judged = points._replace(status=xp.where(passed, _by_design(sample, rounding, design), _VOID))
        problem = LeastSquares(design, y, rss, sample.null_variance, weighted, sample.varies, sample.noise, options.tol)
        arrays = stop_gradient((problem, _by_target(judged), lams, budget.T))
        return _by_target(active_set.complete(*arrays, is_lasso=is_known_zero(regulariser.l2)))

    if xp is np and not np.count_nonzero(points.status):
        return points
    return fall_back(((points.status == _VOID) & (budget > 0)).any() & sample.valid, by_qr, lambda: points)


def _judge(sample: Sample, weighted: Regulariser, z: Array, lams: Array) -> tuple[Array, _Rounding | None]:
    """(L, k) the `Status` that rounding leaves to certified points, and what it was judged by."""
    l1 = weighted.l1_bound()
    if not in_jax(z, lams, l1) and _is_far_from_doubt(
        sample, z, lams[-1] * l1.min(where=sample.varies, initial=np.inf)
    ):
        return np.zeros(z.shape[:2], np.int32), None
    arrays = z, sample.xty, sample.null_variance, sample.varies, lams, l1, weighted.l2
    _ = sample.by_columns or sample.gram  # cached here, since a tracer must not outlive the branch that made it
    rounding = _rounding(*stop_gradient(arrays))
    status = fall_back(rounding.has_weak.any(), lambda: _by_gram(sample, rounding), lambda: rounding.large * _VOID)
    if not in_jax(status) and ((status == _VOID) & ~rounding.large).any():
        status = _by_design(sample, rounding, _design(sample, True)[0])
    return status, rounding


def _is_far_from_doubt(sample: Sample, z: Array, least_l1: Array) -> bool:
    """`_rounding` for the worst of everything at once, which settles nearly all float64 fits in a few operations."""
    eps, negligible, variance = float(np.finfo(z.dtype).eps), negligible_gap(z.dtype), sample.null_variance.tolist()
    squares = float(np.vecdot(z, z).max())
    size = (squares * z.shape[-1]) ** 0.5 + max(variance) ** 0.5  # at least Σ|z| + sd(y), with no copy of z
    return 8 * eps * squares <= negligible * min(variance) and 4 * eps * size < least_l1 * negligible**0.5


@fused
def _rounding(z: Array, xty: Array, variance: Array, varies: Array, lams: Array, l1: Array, l2: Array) -> _Rounding:
    xp, eps, allowed = namespace(z), float(np.finfo(z.dtype).eps), negligible_gap(z.dtype) * variance
    squares, size, explained = reductions([z * z, absolute(z), z * xty])
    large, error = ~(8 * eps * squares <= allowed), 2 * eps * (xp.sqrt(variance) + size)
    rss = xp.maximum(variance - explained, 0) + allowed  # and the penalty, so about twice the objective
    # Shrinking the dual point until it is feasible costs (error / l1)²·rss; with an L2 term, error² / l2.
    least_l1 = xp.where(rss > 2 * allowed, error * (rss / allowed) ** 0.5, 0) / lams[:, None]
    least_l2 = error**2 / allowed / lams[:, None]
    l1_limit, l2_limit = reductions([], [xp.where(each > 0, each, 0).ravel() for each in (least_l1, least_l2)])
    weak = varies & (l1 < l1_limit) & (l2 < l2_limit)
    by_l1, by_l2 = reductions([], [xp.where(weak, 1 / each, 0) for each in (l1, l2)])
    has_weak = (by_l1 * least_l1 > 1) & (by_l2 * least_l2 > 1)
    return _Rounding(large, error, has_weak, by_l1 * least_l1 / error, weak, lams[-1] * l2)


def _by_gram(sample: Sample, rounding: _Rounding) -> Array:
    """The verdicts, by the conditioning of the weak columns."""
    xp, weak = namespace(rounding.weak), rounding.weak
    index, used = positions(weak, _capacity(sample, weak) if sample.by_columns else len(weak))
    gram = (
        Columns(sample).block(index) if sample.by_columns else xp.asarray(stop_gradient(sample.gram))[index][:, index]
    )
    matrix = add_diagonal(gram * (used & used[:, None]), xp.where(used, rounding.l2[index], 1))
    return _verdicts(sample, rounding, len(used), solve_positive(matrix, matrix[:, :0])[2], np.int32(Status.CONVERGED))


def _by_design(sample: Sample, rounding: _Rounding, design: DenseDesign | HostDesign) -> Array:
    """The same, leaving out exact dependences, which the Gram matrix cannot tell from near ones.

    Unpenalised indicators often add up to the intercept. Proving that once spares QR at every λ.
    """
    xp = namespace(rounding.weak)
    index, used = positions(rounding.weak, _capacity(sample, rounding.weak))
    columns = (
        xp.asarray(stop_gradient(design.matrix))[:, index] if isinstance(design, DenseDesign) else design.take(index)
    )
    stacked = xp.concatenate([columns * used, xp.diag(xp.where(used, xp.sqrt(rounding.l2[index]), 1))])
    singular = xp.linalg.svd(xp.where(abs(stacked) < np.inf, stacked, 0), compute_uv=False)
    lost = singular <= rank_noise(sample.noise, singular.dtype).min()
    amplification, left, dependent = reductions([xp.where(lost, 0, singular**-2)], [singular * lost, lost])
    # Along a dependence the correlation is at most what is left of it, which a small L1 penalty may yet outweigh.
    along = xp.where(rounding.sensitivity == np.inf, _DEFICIENT, (left * rounding.sensitivity > 1) * _VOID)
    return _verdicts(sample, rounding, len(used), amplification, dependent * along)


def _capacity(sample: Sample, weak: Array) -> int:
    """How many weak columns are examined. If there are more, the points that have any are in doubt."""
    most = _TRACED_BLOCK if in_jax(weak) else len(weak)
    if sample.by_columns and (rows := sample.rows):
        most = min(most, len(rows.y), 1 + _MOST_DENSE // len(rows.y) if is_sparse(rows.X) else most)
    return min(most, len(weak))


def _verdicts(sample: Sample, rounding: _Rounding, examined: int, amplification: Array, otherwise: Count) -> Array:
    """`otherwise` is the verdict on a point with weak columns, if the Gram matrix resolves them."""
    large, error, has_weak, _, weak, _ = rounding
    xp, eps = namespace(error), np.finfo(error.dtype).eps
    count, noise = reductions([weak.astype(error.dtype)], [weak * rank_noise(sample.noise, error.dtype)])
    resolved = (count <= examined) & (amplification * eps < _MOST_ERROR) & is_full_rank(amplification, noise)
    hidden = error**2 * amplification > negligible_gap(error.dtype) * stop_gradient(sample.null_variance)
    return xp.where(large | (has_weak & (hidden | ~resolved)), _VOID, has_weak * otherwise)


def _by_target(points: Points) -> Points:
    return Points(*(leaf.swapaxes(0, 1) for leaf in points))


def _design(sample: Sample, on_host: bool) -> tuple[DenseDesign | HostDesign, Array, Array]:
    """A matrix, y (k, m) and rss (k,) that have the sample's loss, and none of whose digits were lost to squaring."""
    if not sample.by_columns:
        r, qty, rss = sample.factor()
        return DenseDesign(r), qty.T, rss
    columns = Columns(sample)
    root = stop_gradient(columns.row_weights)[:, None] ** 0.5
    design = (
        HostDesign(columns) if on_host and sample.rows and sample.rows.on_host else DenseDesign(columns.take() * root)
    )
    return design, (columns.y * root).T, 0 * sample.moments.yy
