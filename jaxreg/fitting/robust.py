"""Huber and quantile regression at one λ."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from jaxreg.core.arrays import Array, namespace, stop_gradient, take
from jaxreg.core.docstrings import ROWS_ONLY, documented
from jaxreg.core.execution import precise
from jaxreg.fitting import any_loss, grid, routes
from jaxreg.fitting.problem import Problem, prepare
from jaxreg.fitting.tracing import as_one_program
from jaxreg.losses import NORMAL_MEDIAN
from jaxreg.results import Fit
from jaxreg.solvers.options import DEFAULT_MAX_ITER, DEFAULT_TOL, RobustLoss, SolverOptions
from jaxreg.solvers.robust.path import solve_grid

DEFAULT_THRESHOLD = 1.345

_documented = functools.partial(documented, X=ROWS_ONLY)


@_documented
@as_one_program
@precise
def huber(
    X: Any,
    y: Any,
    lam: Any = 0.0,
    l1_ratio: Any = 0.0,
    threshold: Any = DEFAULT_THRESHOLD,
    scale: Any = None,
    *,
    tol: Any = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
    penalty_factor: Any = None,
) -> Fit:
    """Minimise mean_w[ρ(y − Xβ − b)] + lam·Σ fⱼ·(l1_ratio·|βⱼ| + (1 − l1_ratio)·βⱼ² / 2), for Huber's ρ.

    ρ(r) is r²/2 up to |r| = δ = threshold·scale, and δ·(|r| − δ/2) beyond, so outliers in y have bounded influence.

    Args:

    Returns:
        A `Fit`, with its `scale`. That is 0 if over half of the rows fit exactly, and the fit is then the limit as
        the scale shrinks. It has `converged` if its duality gap is within `tol`; an eager fit that has not gives a
        `ConvergenceWarning`.

    Raises:
        ValueError: For bad input, naming the cause. Under a JAX transform, `status` says so instead.

    >>> huber([0.0, 1.0, 2.0, 3.0, 4.0], [0.0, 2.0, 50.0, 6.0, 8.0]).coef.round(9).tolist()
    [2.0]
    """
    problem = prepare(X, y, fit_intercept, sample_weight, standardize, penalty_factor)
    threshold = any_loss.parameter(problem, threshold, "threshold", np.inf)
    if scale is None:
        loss = RobustLoss(ratio=threshold / NORMAL_MEDIAN)
    else:
        shape = None if problem.single_target else problem.shape[:1]
        loss = RobustLoss(delta=threshold * any_loss.parameter(problem, scale, "scale", np.inf, shape))
    options = problem.solver_options(tol, max_iter)._replace(loss=loss)
    return problem.deliver(_fit(problem, lam, l1_ratio, options, threshold))


@_documented
@as_one_program
@precise
def quantile(
    X: Any,
    y: Any,
    q: Any = 0.5,
    lam: Any = 0.0,
    l1_ratio: Any = 1.0,
    *,
    tol: Any = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
    penalty_factor: Any = None,
) -> Fit:
    """Minimise mean_w[ρ(y − Xβ − b)] + lam·Σ fⱼ·(l1_ratio·|βⱼ| + (1 − l1_ratio)·βⱼ² / 2), for the pinball loss ρ.

    ρ(r) is q·r above zero and (q − 1)·r below, so that a share q of the rows lies under the fit.

    Args:
        q: The quantile, strictly between 0 and 1. A 1-D array gives each array of the result a leading axis.

    Returns:
        A `Fit`, at the exact optimum; if there are many, one between the extremes. It has `converged` if its duality
        gap is within `tol`; an eager fit that has not gives a `ConvergenceWarning`.

    Raises:
        ValueError: For bad input, naming the cause. Under a JAX transform, `status` says so instead.

    >>> quantile([0.0, 1.0, 2.0, 3.0, 4.0], [0.0, 2.0, 50.0, 6.0, 8.0]).coef.round(9).tolist()
    [2.0]
    """
    problem = prepare(X, y, fit_intercept, sample_weight, standardize, penalty_factor)
    loss = RobustLoss(q=any_loss.parameter(problem, q, "q", 1, (np.size(q),)))
    return problem.deliver(_fit(problem, lam, l1_ratio, problem.solver_options(tol, max_iter)._replace(loss=loss)))


def _fit(problem: Problem, lam: Any, l1_ratio: Any, options: SolverOptions, threshold: Array | None = None) -> Fit:
    """For `options.loss`. Given Huber's `threshold`, the fit has its `scale`."""
    loss = options.loss
    assert loss is not None
    lam, regulariser = problem.option(lam, "lam"), problem.regulariser(l1_ratio)
    is_single = loss.q is None or loss.q.ndim == 0
    lams = namespace(lam).full(1 if loss.q is None else loss.q.size, lam)
    route = routes.for_robust(problem, regulariser, loss, lams)
    points = solve_grid(problem.sample, regulariser, lams, route, options)
    grid.report(solutions := any_loss.from_points(points), lams, route, options)
    fit = any_loss.as_fit(problem, take(solutions, 0) if is_single else solutions, options)
    if threshold is None:
        return fit
    scale = points.delta[0, 0 if problem.single_target else slice(None)] / threshold
    return replace(fit, scale=scale + 0 * stop_gradient(fit.intercept))  # NaN where the fit is
