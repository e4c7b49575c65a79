"""The lasso and the elastic net at one λ."""

from typing import Any

from jaxreg.core.execution import precise
from jaxreg.fitting.closed_form import closed_form
from jaxreg.fitting.grid import DEFAULT_MAX_ITER, DEFAULT_TOL, SolverOptions
from jaxreg.fitting.iterative import iterate
from jaxreg.fitting.problem import prepare
from jaxreg.results import Fit, Params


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
    search = SolverOptions.read(problem, method, tol, max_iter, positive, init)
    if search.is_ridge(lam) or search.is_ridge(l1_ratio):
        return problem.deliver(closed_form(problem, lam, "auto"))
    return problem.deliver(iterate(problem, lam, l1_ratio, search))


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
