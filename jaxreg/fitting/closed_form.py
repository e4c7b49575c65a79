"""Least squares and ridge in closed form."""

import functools
from typing import Any

import numpy as np

from jaxreg.checks.labels import describe_columns
from jaxreg.core.arrays import Array, is_known_zero, namespace, select, take
from jaxreg.core.docstrings import CLOSED_FORM_METHOD, documented
from jaxreg.core.execution import precise
from jaxreg.core.linalg import MAX_ERROR
from jaxreg.data.sample import Sample
from jaxreg.fitting import grid, routes, targets
from jaxreg.fitting.problem import Problem, prepare
from jaxreg.fitting.tracing import as_one_program
from jaxreg.fitting.variants import penalty_matrix as matrices
from jaxreg.penalties.regulariser import RIDGE, Regulariser
from jaxreg.results import Fit
from jaxreg.solvers.direct import tikhonov
from jaxreg.solvers.direct.redundant import columns_to_drop
from jaxreg.solvers.direct.tall import ClosedForm, solve_tall
from jaxreg.solvers.direct.wide import solve_wide
from jaxreg.solvers.options import DEFAULT_MAX_ITER, DEFAULT_TOL, Route, SolverOptions
from jaxreg.status import ConvergenceWarning, RankWarning, Status, warn

_FEW_COLUMNS = 12  # of more dependent columns than this, a warning names only those to drop


@functools.partial(documented, method=CLOSED_FORM_METHOD)
@as_one_program
@precise
def ols(
    X: Any,
    y: Any = None,
    *,
    method: str = "auto",
    positive: bool = False,
    bounds: Any = None,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
) -> Fit:
    """Minimise mean_w[(y − Xβ − b)²] / 2.

    Args:
        standardize: The units in which the β of least norm is chosen, if there is a choice: True for each
            coefficient times its column's sd, False for the raw coefficient, or (p,) scales of your own.

    Returns:
        A `Fit`, with its `rank`. If the columns depend on each other, it holds the β of least norm, and an eager
        call gives a `RankWarning` that names them. With bounds it has no `rank`, and is certified as `lasso` is.

    Raises:
        ValueError: For bad input, and for dependent columns under "qr" and "normal". Under a JAX transform,
            `status` says so instead.

    >>> ols([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0]).coef.round(12).tolist()
    [2.0]
    """
    problem = prepare(X, y, fit_intercept, sample_weight, standardize)
    lam = problem.option(0.0, "lam")
    if regulariser := _bounded(problem, 1.0, positive, bounds, method):  # a path of lassos leads to it
        return problem.deliver(_within_bounds(problem, regulariser, lam))
    return problem.deliver(closed_form(problem, lam, routes.for_closed_form(problem, lam, method)))


@functools.partial(documented, method=CLOSED_FORM_METHOD, lam=targets.LAM)
@as_one_program
@precise
def ridge(
    X: Any,
    y: Any = None,
    lam: Any = None,
    *,
    method: str = "auto",
    positive: bool = False,
    bounds: Any = None,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
    penalty_factor: Any = None,
    penalty_matrix: Any = None,
) -> Fit:
    """Minimise mean_w[(y − Xβ − b)²] / 2 + lam·Σ fⱼ·βⱼ² / 2, or with lam·‖Dβ‖² / 2 for a `penalty_matrix` D.

    Args:

    Returns:
        A `Fit`, whose `optimality` estimates the relative error of the coefficients.

    Raises:
        ValueError: For bad input, naming the cause. Under a JAX transform, `status` says so instead.

    >>> ridge([[-1.0], [1.0]], [-2.0, 2.0], 1.0).coef.round(12).tolist()
    [1.0]
    """
    problem = prepare(X, y, fit_intercept, sample_weight, standardize, penalty_factor)
    matrices.read(problem, penalty_matrix)
    lam = problem.lam(lam)
    if regulariser := _bounded(problem, 0.0, positive, bounds, method):
        return problem.deliver(_within_bounds(problem, regulariser, lam))
    if penalty_matrix is not None:
        return problem.deliver(_with_matrix(problem, lam, method))
    if lam.ndim:
        return problem.deliver(targets.ridge(problem, lam, method))
    return problem.deliver(closed_form(problem, lam, routes.for_closed_form(problem, lam, method)))


def _bounded(problem: Problem, l1_ratio: float, positive: Any, bounds: Any, method: str) -> Regulariser | None:
    """None if there are no bounds, so that a closed form applies."""
    if bounds is None and positive is False:
        return None
    regulariser = problem.regulariser(l1_ratio, None, positive, bounds)
    if regulariser.bounds is not None and method != "auto":
        raise ValueError(f'method="{method}" cannot keep bounds: use method="auto"')
    return None if regulariser.bounds is None else regulariser


def _within_bounds(problem: Problem, regulariser: Regulariser, lam: Array) -> Fit:
    options = problem.solver_options(DEFAULT_TOL, DEFAULT_MAX_ITER)
    if lam.ndim and matrices.is_given(problem):
        raise ValueError("with both bounds and penalty_matrix, lam must be one number")
    if lam.ndim:
        return targets.elastic_net(problem, regulariser, lam, "auto", options)
    lam = matrices.move_into_loss(problem, lam)
    return grid.at_one_lam(problem, regulariser, lam, routes.for_bounds(problem, regulariser), options)


def _with_matrix(problem: Problem, lam: Array, method: str) -> Fit:
    sample, route = problem.sample, matrices.route_for(problem, method)
    if not lam.ndim:
        return closed_form(problem, lam, route)
    if method != "auto":
        raise ValueError(f'method="{method}" cannot be used with a lam for each target: use method="auto"')
    z, *verdict = take(matrices.solve(tikhonov.TikhonovFamily(sample, lam.min()), lam[None], route), 0)
    matrices.report(problem, verdict[0], verdict[2])
    return problem.result(sample.unscale(z), *verdict)


def closed_form(problem: Problem, lam: Array, route: Route) -> Fit:
    sample, unpenalised = problem.sample, is_known_zero(lam)
    if route.solver == "conjugate gradients":
        lams, options = namespace(lam).asarray(lam)[None], SolverOptions()
        return grid.as_fit(problem, grid.solve(sample, RIDGE, lams, route, options), lams, route, options)
    has_matrix = matrices.is_given(problem)
    solve = tikhonov.solve_one if has_matrix else solve_tall if route.operand == "gram" else solve_wide
    params, error, rank, dependent = solution = solve(sample, lam, route)
    deficient = dependent.any() | ((lam == 0) & sample.constant.any())
    status = select(error <= MAX_ERROR, deficient * int(Status.RANK_DEFICIENT), int(Status.NOT_CONVERGED))
    if route.method in ("qr", "normal"):
        status = select(dependent.any() | ~namespace(error).isfinite(error), int(Status.SINGULAR), status)
    if has_matrix and not route.traced and status != Status.SINGULAR:
        matrices.report(problem, status, error)
    elif not route.traced and status:
        _report(sample, Status(int(status)), route.method, solution, unpenalised)
    return problem.result(params, status, 0, error, rank=namespace(rank).int32(rank) if unpenalised else None)


def _report(sample: Sample, status: Status, method: str, solution: ClosedForm, unpenalised: bool) -> None:
    names, p = sample.settings.names, len(sample.varies)
    dependent = np.flatnonzero(solution.dependent).tolist()
    constant = np.flatnonzero(sample.constant & ~sample.lost_in_rounding).tolist()  # those have their own warning
    causes = []
    if dependent and sample.by_columns and unpenalised:
        causes.append(f"there are more columns ({p}) than rows")
    elif dependent:
        partner = " or on the intercept" * sample.settings.fit_intercept
        few = len(dependent) <= _FEW_COLUMNS or not unpenalised
        subject = describe_columns(dependent, names) if few else f"{len(dependent)} columns"
        causes.append(f"{subject} depend on each other{partner}")
        if unpenalised:
            dropped = describe_columns(columns_to_drop(sample, dependent, int(solution.rank)), names, most=40)
            causes[-1] += f" (drop {dropped})"
    if status == Status.SINGULAR:
        cause = causes[0] if causes else "the normal equations are singular in this precision"
        raise ValueError(f'method="{method}" cannot solve this: {cause}. Use method="auto", or a ridge penalty')
    if constant and unpenalised:
        causes.append(f"{describe_columns(constant, names)} {'are' if constant[1:] else 'is'} constant")
    if causes:
        verdict = f"X is rank-deficient (rank {solution.rank} of {p}): {', and '.join(causes)}"
        warn(f"{verdict}. Returning the solution of least norm", RankWarning)
    if status == Status.NOT_CONVERGED:
        advice = 'use method="auto"' if method == "normal" else "drop nearly dependent columns, or raise the penalty"
        verdict = f"X is so ill-conditioned that the coefficients may be off by {solution.error:.0e} of their size"
        warn(f"{verdict}: {advice}", ConvergenceWarning)
