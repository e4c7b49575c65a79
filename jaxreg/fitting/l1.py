"""The lasso and the elastic net at one λ."""

from typing import Any

import numpy as np

from jaxreg.arrays import Array, frozen, namespace, precise, take
from jaxreg.data.sample import Sample
from jaxreg.fitting import grid
from jaxreg.fitting.closed_form import closed_form
from jaxreg.fitting.grid import DEFAULT_MAX_ITER, DEFAULT_TOL, Search
from jaxreg.fitting.problem import prepare
from jaxreg.frames import is_sparse
from jaxreg.results import Fit, Params
from jaxreg.solvers.continuation import Schedule, Trail

_MANY_COLUMNS = 300  # from here, the Gram matrix costs more than the few passes of a working set


@precise
def elastic_net(
    X: Any,
    y: Any = None,
    lam: Any = None,
    l1_ratio: Any = 0.5,
    *,
    method: str = "auto",
    tol: Any = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    positive: bool = False,
    init: Params | Fit | None = None,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
    penalty_factor: Any = None,
) -> Fit:
    """Minimise mean_w[(y − Xβ − b)²] / 2 + lam·Σ fⱼ·(l1_ratio·|βⱼ| + (1 − l1_ratio)·βⱼ² / 2).

    `method` is "cd" (coordinate descent), "fista", or "auto": "cd" on a CPU, "fista" elsewhere, and
    the closed form when there is no L1 term. The fit has converged when its duality gap is at most
    `tol` of the null model's loss and every column meets its KKT condition. `positive` keeps β ≥ 0.
    """
    problem = prepare(
        X,
        y,
        fit_intercept=fit_intercept,
        sample_weight=sample_weight,
        standardize=standardize,
        penalty_factor=penalty_factor,
    )
    lam, l1_ratio = problem.option(lam, "lam"), problem.option(l1_ratio, "l1_ratio", most=1)
    search = Search.read(problem, method, tol, max_iter, positive, init)
    if search.is_ridge(lam) or search.is_ridge(l1_ratio):
        return problem.deliver(closed_form(problem, lam, "auto"))

    trail, rows, (k, p) = None, problem.sample.rows, problem.shape
    if rows and rows.on_host and not problem.traced and not problem.sample.by_columns:
        sparse = is_sparse(rows.X)
        if p >= _MANY_COLUMNS and k == 1 and not sparse:
            by_columns = Sample.of_rows(rows, problem.sample.settings, by_columns=True)
            pulled = abs(by_columns.target[0]) > lam * l1_ratio * by_columns.l1_weights
            if pulled.sum() < p / 2 and (trail := _descend(by_columns, lam, l1_ratio, search, only_try=True)):
                problem.sample = by_columns
    trail = trail or _descend(problem.sample, lam, l1_ratio, search)
    assert trail is not None
    lams = namespace(lam).asarray(lam)[None]
    solutions = grid.certified(problem.sample, trail, lams, l1_ratio, search, problem.traced)
    if not problem.traced:
        grid.report(solutions, lams, search)
    z, status, n_iter, optimality = take(solutions, 0)
    return problem.deliver(problem.result(problem.sample.unscale(z), status, n_iter, optimality))


def lasso(
    X: Any,
    y: Any = None,
    lam: Any = None,
    *,
    method: str = "auto",
    tol: Any = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    positive: bool = False,
    init: Params | Fit | None = None,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
    penalty_factor: Any = None,
) -> Fit:
    """Minimise mean_w[(y − Xβ − b)²] / 2 + lam·Σ fⱼ·|βⱼ|: `elastic_net` with `l1_ratio=1`.

    >>> lasso([[-1.0], [1.0]], [-2.0, 2.0], 0.5).coef.tolist()
    [1.5]
    """
    return elastic_net(
        X,
        y,
        lam,
        1.0,
        method=method,
        tol=tol,
        max_iter=max_iter,
        positive=positive,
        init=init,
        fit_intercept=fit_intercept,
        sample_weight=sample_weight,
        standardize=standardize,
        penalty_factor=penalty_factor,
    )


def _descend(sample: Sample, lam: Array, l1_ratio: Array, search: Search, only_try: bool = False) -> Trail | None:
    """Walk down to `lam`, then polish: one point is cheap, so it is taken on towards a gap of tol²."""
    steps = grid.approach(sample, lam, l1_ratio, search)
    xp, tol = namespace(steps, lam, search.tol), frozen(search.tol)
    lams = xp.concatenate([steps, xp.stack([frozen(lam)] * 2)])
    tols = xp.concatenate([xp.full(len(steps), 1e-3, lams.dtype), xp.stack([tol, tol**2])])
    trail = grid.walk(sample, Schedule.padded(lams, tols, search.max_iter, search.max_iter), l1_ratio, search, only_try)
    if trail is None:
        return None
    xp = namespace(trail.z)
    # The polish may run out of iterations; the point before it is then the one with a certificate.
    z, gap = (xp.where(xp.expand_dims(trail.passed[-1], tuple(range(1, a.ndim - 1))), a[-1], a[-2]) for a in trail[:2])
    return Trail(
        z[None],
        gap[None],
        trail.passed[-2:].any(axis=0)[None],
        trail.n_iter.sum(axis=0, dtype=np.int32)[None],
    )
