"""Solve one sample along a grid of λ, by whichever route suits it."""

from typing import Any, NamedTuple

import numpy as np

from jaxreg.checks.labels import is_sparse
from jaxreg.checks.options import require_choice, require_count, require_flag
from jaxreg.core.arrays import Array, in_jax, namespace, stop_gradient, take
from jaxreg.core.control import each
from jaxreg.core.linalg import MAX_ERROR
from jaxreg.data.sample import MAX_SPARSE_SQUARE, Sample
from jaxreg.fitting.problem import Problem
from jaxreg.solvers import derivatives
from jaxreg.solvers.columns import Columns, operator_of
from jaxreg.solvers.conjugate import ridge_by_gradients
from jaxreg.solvers.direct.spectrum import RidgeFamily
from jaxreg.solvers.operators import Gram, Operator
from jaxreg.solvers.proximal.active_set import Points
from jaxreg.solvers.proximal.certificate import Objective
from jaxreg.solvers.proximal.continuation import FOREVER, PathSolution, Schedule
from jaxreg.solvers.proximal.dispatch import follow, follow_together
from jaxreg.solvers.proximal.verification import verified
from jaxreg.solvers.proximal.working_set import follow_by_working_set
from jaxreg.status import ConvergenceWarning, RankWarning, Status, warn

METHODS = ("auto", "cd", "fista")
DEFAULT_TOL = 1e-6
DEFAULT_MAX_ITER = 20_000
APPROACH_TOL = 1e-3
_MANY_TARGETS, _NARROW = 3, 128  # from this k, and up to this p, targets are solved in groups
_HALVINGS = 0.5 ** np.arange(1, 28)
_FEW_COLUMNS = 512  # up to here, a Gram matrix is quicker than a working set even for wide data


class SolverOptions(NamedTuple):
    """How the iterative solvers are to run."""

    method: str
    tol: Array
    max_iter: int
    positive: bool
    start: Array | None  # (k, p) in the user's units

    @classmethod
    def read(
        cls,
        problem: Problem,
        method: str = "auto",
        tol: Any = DEFAULT_TOL,
        max_iter: int = DEFAULT_MAX_ITER,
        positive: bool = False,
        init: Any = None,
    ) -> "SolverOptions":
        require_choice(method, "method", METHODS)
        tol, max_iter = problem.option(tol, "tol"), require_count(max_iter, "max_iter")
        return cls(method, tol, max_iter, require_flag(positive, "positive"), problem.start(init))

    def is_ridge(self, l1: Array) -> bool:
        """Whether the closed form applies: there is known to be no L1 term, and no solver was named."""
        return self.method == "auto" and not self.positive and not in_jax(l1) and l1 == 0


class Solutions(NamedTuple):
    z: Array  # (L, k, p)
    status: Array  # (L,)
    n_iter: Array  # (L,)
    optimality: Array  # (L,)


def suits_closed_form(sample: Sample) -> bool:
    """False for a sparse X whose square is too large, or that only a dense SVD could solve."""
    if not sample.by_columns or sample.rows is None or not is_sparse(sample.rows.X):
        return True
    return min(sample.rows.X.shape) <= MAX_SPARSE_SQUARE and not sample.may_have_free_columns


def solve_grid(sample: Sample, lams: Array, l1_ratio: Array, search: SolverOptions, traced: bool) -> Solutions:
    """The solutions at `lams` (L,), in that order."""
    if search.is_ridge(l1_ratio):
        if not suits_closed_form(sample):
            return ridge_by_iteration(sample, lams, traced)
        return ridge_solutions(RidgeFamily(sample, lams.min()), lams, traced)
    xp = namespace(lams, search.tol)
    order = (-xp.asarray(stop_gradient(lams))).argsort(stable=True)
    descending = xp.asarray(lams)[order]
    if search.start is None and sample.may_have_free_columns:
        search = search._replace(start=_unpenalised_trail(sample, search)[0].z[0] / sample.scale)
    # A grid that starts low is approached by the same steps as a single fit.
    steps = approach(sample, descending[0], l1_ratio, search)
    visited = namespace(steps, lams).concatenate([steps, descending])
    tols = xp.concatenate(
        [xp.full(len(steps), APPROACH_TOL, visited.dtype), xp.full(len(lams), search.tol, visited.dtype)]
    )
    trail = walk(sample, Schedule(visited, tols, search.max_iter), l1_ratio, search)
    trail = PathSolution(*(leaf[len(steps) :] for leaf in trail))
    points = finished(sample, trail, descending, l1_ratio, search)
    if xp is not np or np.count_nonzero(descending != lams):
        points = take(points, xp.argsort(order))
    return as_solutions(sample, points, lams, l1_ratio, search, traced)


def ridge_solutions(family: RidgeFamily, lams: Array, traced: bool) -> Solutions:
    z, error = family.solve_with_error(stop_gradient(lams))
    undetermined = family.undetermined(lams)
    if traced:
        z = derivatives.differentiable(family.sample, z, lams, 0, unique=~undetermined)
    xp = namespace(error)
    status = xp.where(error > MAX_ERROR, Status.NOT_CONVERGED.value, undetermined * Status.RANK_DEFICIENT.value)
    return Solutions(z, status.astype(np.int32), xp.zeros(len(lams), np.int32), error)


def ridge_by_iteration(sample: Sample, lams: Array, traced: bool) -> Solutions:
    z, residual, passed = ridge_by_gradients(sample, lams)
    xp, status = namespace(z), ~passed * Status.NOT_CONVERGED.value
    z = derivatives.differentiable(sample, z, lams, 0) if traced else z
    return Solutions(z, status.astype(np.int32), xp.zeros(len(lams), np.int32), residual)


def finished(sample: Sample, trail: PathSolution, lams: Array, l1_ratio: Array, search: SolverOptions) -> Points:
    """Judge a trail at descending `lams`. "auto" gives QR what is left of `max_iter`."""
    budget = min(search.max_iter, FOREVER) - trail.n_iter if search.method == "auto" else None
    return verified(sample, trail, lams, l1_ratio, search.positive, search.tol, budget)


def as_solutions(
    sample: Sample, points: Points, lams: Array, l1_ratio: Array, search: SolverOptions, traced: bool
) -> Solutions:
    """Judge each λ by its worst target."""
    z, resolved = points.z, points.differentiable.all(axis=1)
    z = derivatives.differentiable(sample, z, lams, l1_ratio, search.positive, resolved) if traced else z
    return Solutions(z, points.status.max(axis=1), points.n_iter.max(axis=1), points.gap.max(axis=1))


def approach(sample: Sample, lam: Array, l1_ratio: Array, search: SolverOptions) -> Array:
    """Steps from the top of the path down to just above `lam`: a small λ is slow to solve from zero."""
    xp = namespace(lam, l1_ratio, sample.target, sample.l1_weights)
    lam, top = stop_gradient((lam, lambda_max(sample, sample.target, search.positive) / xp.maximum(l1_ratio, 1e-3)))
    if search.start is not None and not sample.may_have_free_columns:
        return xp.zeros(0, top.dtype)
    steps = top * _HALVINGS.astype(top.dtype)
    # Under a transform the number of steps is fixed; a repeated λ costs next to nothing.
    return xp.maximum(steps, lam) if in_jax(steps, lam) else steps[steps > 1.2 * lam]


def walk(sample: Sample, schedule: Schedule, l1_ratio: Array, search: SolverOptions) -> Any:
    """The `PathSolution` of each target, with arrays of shape (length, k, …).

    None if tall, dense rows were taken by columns, and the support grew too large for that to pay.
    """
    weights = l1_ratio * sample.l1_weights, (1 - l1_ratio) * sample.l2_weights
    targets, variances = sample.target * sample.varies, sample.moments.yy
    starts = (
        0 * stop_gradient(targets)
        if search.start is None
        else stop_gradient(search.start) * sample.scale * sample.varies
    )
    starts = namespace(starts).maximum(starts, 0) if search.positive else starts
    if traced := in_jax(*weights, targets, variances, starts, *schedule):
        weights, targets, variances, schedule = stop_gradient((weights, targets, variances, schedule))
    columns = Columns(sample) if sample.by_columns else None
    operator: Operator | None = None  # None leaves it to a working set
    if columns and len(columns.share) < len(sample.scale) <= _FEW_COLUMNS:
        operator = stop_gradient(columns.gram())
    elif columns is None or traced:
        operator = stop_gradient(operator_of(sample))

    positive = np.bool_(search.positive)

    def for_target(index: Any) -> PathSolution | None:
        target, variance, start = take((targets, variances, starts), index)
        objective = Objective(target, variance, *weights, positive, None)
        if columns and operator is None:
            trail = follow_by_working_set(columns, objective, schedule, start, search.method)
            if trail or len(start) <= len(columns.share):
                return trail
        return follow(operator or operator_of(sample), objective, schedule, start, search.method)

    if isinstance(operator, Gram) and not traced and len(targets) >= _MANY_TARGETS and len(sample.scale) <= _NARROW:
        objective = Objective(targets, variances, *weights, positive, None)
        trails: Any = follow_together(operator, objective, schedule, starts, search.method)
    else:
        trails = each(for_target, len(targets), traced)
    trails = trails and PathSolution(*(leaf.swapaxes(0, 1) for leaf in trails))
    if trails is None or (not traced and search.method != "fista"):  # only FISTA can move a constant column
        return trails
    return trails._replace(z=trails.z * sample.varies)


def lambda_max(sample: Sample, slopes: Array, positive: bool) -> Array:
    """The least lam·l1_ratio at which no penalised coefficient leaves zero, given the slopes (k, p) there."""
    xp, weights = namespace(slopes, sample.l1_weights), sample.l1_weights
    penalised = sample.varies & (weights > 0)
    return xp.maximum((slopes if positive else abs(slopes)) * penalised / xp.where(penalised, weights, 1), 0).max()


def without_penalised_columns(sample: Sample, search: SolverOptions, traced: bool) -> Array:
    """z (k, p) at the top of the path, where only unpenalised columns are in use."""
    trail, lam = _unpenalised_trail(sample, search)
    return as_solutions(sample, finished(sample, trail, lam, 1, search), lam, 1, search, traced).z[0]


def _unpenalised_trail(sample: Sample, search: SolverOptions) -> tuple[PathSolution, Array]:
    weights, xp = stop_gradient(sample.l1_weights), namespace(sample.l1_weights, sample.moments.yy)
    # No slope exceeds the sd of y, so at this λ no penalised column can enter.
    lam = (2 * stop_gradient(sample.moments.yy).max() ** 0.5 / xp.where(weights > 0, weights, np.inf).min())[None]
    return walk(sample, Schedule(lam, 0 * lam, search.max_iter, search.max_iter), 1, search._replace(start=None)), lam


def report(solutions: Solutions, lams: Array, search: SolverOptions, where: str = "") -> None:
    """Warn of the points of an eager fit that are unconverged or undetermined."""
    status = np.asarray(solutions.status)
    if not np.count_nonzero(status):
        return
    if (failed := status == Status.NOT_CONVERGED).any():
        place = f"lam={lams[failed][0]:.3g}" + (f" and {failed.sum() - 1} more" if failed.sum() > 1 else "")
        if solutions.n_iter[failed].max() >= search.max_iter:
            advice = f"raise max_iter (now {search.max_iter})"
        else:
            advice = "X is too ill-conditioned for so small a penalty"
        advice += "" if search.method == "auto" else ', and method="auto" may do better'
        worst = solutions.optimality[failed].max()
        warn(
            f"the fit{where} did not converge at {place} (optimality {worst:.1e}): {advice}",
            ConvergenceWarning,
        )
    if (status == Status.RANK_DEFICIENT).any():
        which = "one of many solutions" if solutions.n_iter.any() else "the solution of least norm"
        warn(f"the unpenalised columns{where} depend on each other: returning {which}", RankWarning)
