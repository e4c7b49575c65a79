"""One fit by the iterative solvers: walk down to its λ, then polish."""

import numpy as np

from jaxreg.checks.labels import is_sparse
from jaxreg.core.arrays import Array, namespace, stop_gradient, take
from jaxreg.core.execution import fused
from jaxreg.data.sample import Sample
from jaxreg.fitting import grid
from jaxreg.fitting.grid import Solutions, SolverOptions
from jaxreg.fitting.problem import Problem
from jaxreg.results import Fit
from jaxreg.solvers.proximal.continuation import FOREVER, PathSolution, Schedule

# From this many columns and this much work, the Gram matrix costs more than the passes of a working set.
_MANY_COLUMNS, _MUCH_WORK = 250, 3e8


def iterate(problem: Problem, lam: Array, l1_ratio: Array, search: SolverOptions) -> Fit:
    trail = _try_few_columns(problem, lam, l1_ratio, search) or _descend(problem.sample, lam, l1_ratio, search)
    assert trail is not None
    lams, sample = namespace(lam).asarray(lam)[None], problem.sample
    points = grid.finished(sample, trail, lams, l1_ratio, search)
    return single_fit(problem, grid.as_solutions(sample, points, lams, l1_ratio, search, problem.traced), lams, search)


def single_fit(problem: Problem, solutions: Solutions, lams: Array, search: SolverOptions) -> Fit:
    if not problem.traced:
        grid.report(solutions, lams, search)
    z, status, n_iter, optimality = take(solutions, 0)
    return problem.result(problem.sample.unscale(z), status, n_iter, optimality)


def _try_few_columns(problem: Problem, lam: Array, l1_ratio: Array, search: SolverOptions) -> PathSolution | None:
    """Fit tall host rows without their Gram matrix, if the answer turns out to be sparse."""
    rows, (k, p) = problem.sample.rows, problem.shape
    if problem.traced or problem.sample.by_columns or p < _MANY_COLUMNS or k > 1:
        return None
    if not rows or not rows.on_host or is_sparse(rows.X) or len(rows.y) * p**2 < _MUCH_WORK:
        return None
    sample = Sample.of_rows(rows, problem.sample.settings, by_columns=True)
    pulled = abs(sample.target[0]) > lam * l1_ratio * sample.l1_weights
    trail = _descend(sample, lam, l1_ratio, search) if pulled.sum() < p / 2 else None
    if trail:
        problem.sample = sample
    return trail


def _descend(sample: Sample, lam: Array, l1_ratio: Array, search: SolverOptions) -> PathSolution | None:
    """One point is cheap, so once it has converged it is taken on towards a gap of tol²."""
    lams, tols = _points(grid.approach(sample, lam, l1_ratio, search), *stop_gradient((lam, search.tol)))
    trail = grid.walk(sample, Schedule(lams, tols, search.max_iter, search.max_iter), l1_ratio, search)
    return trail and _last_certified(trail, min(search.max_iter, FOREVER))


@fused
def _points(steps: Array, lam: Array, tol: Array) -> tuple[Array, Array]:
    xp = namespace(steps, lam, tol)
    lams = xp.concatenate([steps, xp.full(2, lam)])
    return lams, xp.concatenate([xp.full(len(steps), grid.APPROACH_TOL, lams.dtype), xp.asarray([tol, tol**2])])


@fused
def _last_certified(trail: PathSolution, max_iter: int) -> PathSolution:
    """The polish may run out of iterations; the point before it is then the one with a certificate.

    If it has stalled instead, it is left for QR to finish.
    """
    xp, n_iter = namespace(trail.z), trail.n_iter.sum(axis=0, dtype=np.int32, keepdims=True)
    last = trail.passed[-1:] | (n_iter < max_iter)
    if xp is np and last.all():
        return PathSolution(trail.z[-1:], trail.gap[-1:], trail.passed[-1:], n_iter)
    z = xp.where(last[..., None], trail.z[-1], trail.z[-2])
    gap, passed = (xp.where(last, each[-1], each[-2]) for each in (trail.gap, trail.passed))
    return PathSolution(z, gap, passed, n_iter)
