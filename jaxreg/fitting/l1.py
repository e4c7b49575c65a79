"""The lasso and the elastic net at one λ."""

import functools
from typing import Any

from jaxreg.core.docstrings import documented
from jaxreg.core.execution import precise
from jaxreg.fitting import grid, routes, targets
from jaxreg.fitting.closed_form import closed_form
from jaxreg.fitting.problem import prepare
from jaxreg.fitting.tracing import as_one_program
from jaxreg.penalties.base import Penalty
from jaxreg.results import Fit, Params
from jaxreg.solvers.options import DEFAULT_MAX_ITER, DEFAULT_TOL


@functools.partial(documented, lam=targets.LAM)
@as_one_program
@precise
def elastic_net(
    X: Any,
    y: Any = None,
    lam: Any = None,
    l1_ratio: Any = 0.5,
    *,
    penalty: Penalty | None = None,
    method: str = "auto",
    tol: Any = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    positive: bool = False,
    bounds: Any = None,
    init: Params | Fit | None = None,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
    penalty_factor: Any = None,
) -> Fit:
    """Minimise mean_w[(y − Xβ − b)²] / 2 + lam·Σ fⱼ·(l1_ratio·|βⱼ| + (1 − l1_ratio)·βⱼ² / 2).

    Without an L1 term, "auto" gives the closed form of `ridge`.

    Args:

    Returns:
        A `Fit`, with exact zeros. It has `converged` if its duality gap is within `tol` and every column meets its
        optimality condition; an eager fit that has not gives a `ConvergenceWarning`.

    Raises:
        ValueError: For bad input, naming the cause. Under a JAX transform, `status` says so instead.

    >>> elastic_net([[-1.0], [1.0]], [-2.0, 2.0], 1.0).coef.round(9).tolist()
    [1.0]
    """
    problem = prepare(X, y, fit_intercept, sample_weight, standardize, penalty_factor)
    lam, regulariser = problem.lam(lam), problem.regulariser(l1_ratio, penalty, positive, bounds)
    options = problem.solver_options(tol, max_iter, init)
    if lam.ndim:
        return problem.deliver(targets.elastic_net(problem, regulariser, lam, method, options))
    if routes.is_ridge(regulariser, method, lam):
        return problem.deliver(closed_form(problem, lam, routes.for_closed_form(problem, lam, "auto")))
    route = routes.for_one_lam(problem, regulariser, method, lam)
    return problem.deliver(grid.at_one_lam(problem, regulariser, lam, route, options))


@functools.partial(documented, lam=targets.LAM)
def lasso(
    X: Any,
    y: Any = None,
    lam: Any = None,
    *,
    penalty: Penalty | None = None,
    method: str = "auto",
    tol: Any = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    positive: bool = False,
    bounds: Any = None,
    init: Params | Fit | None = None,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
    penalty_factor: Any = None,
) -> Fit:
    """Minimise mean_w[(y − Xβ − b)²] / 2 + lam·Σ fⱼ·|βⱼ|: `elastic_net` with `l1_ratio=1`.

    Args:

    Returns:
        A `Fit`, with exact zeros. It has `converged` if its duality gap is within `tol` and every column meets its
        optimality condition; an eager fit that has not gives a `ConvergenceWarning`.

    Raises:
        ValueError: For bad input, naming the cause. Under a JAX transform, `status` says so instead.

    >>> lasso([[-1.0], [1.0]], [-2.0, 2.0], 0.5).coef.tolist()
    [1.5]
    """
    options = {name: value for name, value in locals().items() if name != "X"}
    return elastic_net(X, l1_ratio=1.0, **options)
