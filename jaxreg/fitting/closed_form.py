"""Least squares and ridge in closed form."""

from typing import Any

import numpy as np

from jaxreg.checks.labels import describe_columns
from jaxreg.checks.options import require_choice
from jaxreg.core.arrays import Array, in_jax, namespace, select
from jaxreg.core.execution import precise
from jaxreg.core.linalg import MAX_ERROR
from jaxreg.data.sample import Sample
from jaxreg.fitting.grid import SolverOptions, ridge_by_iteration, suits_closed_form
from jaxreg.fitting.iterative import single_fit
from jaxreg.fitting.problem import Problem, prepare
from jaxreg.results import Fit
from jaxreg.solvers.direct.tall import ClosedForm, solve_tall, solve_wide
from jaxreg.status import ConvergenceWarning, RankWarning, Status, warn

METHODS = ("auto", "qr", "svd", "normal")


@precise
def ols(
    X: Any,
    y: Any = None,
    *,
    method: str = "auto",
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
) -> Fit:
    """Minimise mean_w[(y − Xβ − b)²] / 2, for X (n, p) or a `Summary`, and y (n,) or (n, k).

    "auto" takes the quickest route that is at least as accurate as "qr". If the columns depend on
    each other, "auto" and "svd" warn and return the β of least norm, in the units that `standardize`
    sets; "qr" and "normal" raise. "normal" squares the condition number, and is there for comparison.

    >>> ols([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0]).coef.round(12).tolist()
    [2.0]
    """
    problem = prepare(X, y, fit_intercept=fit_intercept, sample_weight=sample_weight, standardize=standardize)
    return problem.deliver(closed_form(problem, problem.option(0.0, "lam"), method))


@precise
def ridge(
    X: Any,
    y: Any = None,
    lam: Any = None,
    *,
    method: str = "auto",
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
    penalty_factor: Any = None,
) -> Fit:
    """Minimise mean_w[(y − Xβ − b)²] / 2 + lam·Σ fⱼ·βⱼ² / 2. The methods are those of `ols`.

    >>> ridge([[-1.0], [1.0]], [-2.0, 2.0], 1.0).coef.round(12).tolist()
    [1.0]
    """
    problem = prepare(
        X,
        y,
        fit_intercept=fit_intercept,
        sample_weight=sample_weight,
        standardize=standardize,
        penalty_factor=penalty_factor,
    )
    return problem.deliver(closed_form(problem, problem.option(lam, "lam"), method))


def closed_form(problem: Problem, lam: Array, method: str) -> Fit:
    require_choice(method, "method", METHODS)
    unpenalised = not in_jax(lam) and lam == 0
    if method == "auto" and not unpenalised and not suits_closed_form(problem.sample):
        lams = namespace(lam).asarray(lam)[None]
        return single_fit(
            problem, ridge_by_iteration(problem.sample, lams, problem.traced), lams, SolverOptions.read(problem)
        )
    sample = problem.sample = problem.sample.by_shorter_side()
    solution = (solve_wide if sample.by_columns else solve_tall)(sample, lam, method, problem.traced)
    params, error, rank, dependent = solution
    deficient = dependent.any() | ((lam == 0) & sample.constant.any())
    status = select(error <= MAX_ERROR, deficient * int(Status.RANK_DEFICIENT), int(Status.NOT_CONVERGED))
    if method in ("qr", "normal"):
        status = select(dependent.any() | ~(error < np.inf), int(Status.SINGULAR), status)
    if not problem.traced and status:
        _report(sample, Status(int(status)), method, solution, unpenalised)
    return problem.result(params, status, 0, error, rank=rank if unpenalised else None)


def _report(sample: Sample, status: Status, method: str, solution: ClosedForm, unpenalised: bool) -> None:
    names, p = sample.settings.names, len(sample.varies)
    dependent = np.flatnonzero(solution.dependent).tolist()
    constant = np.flatnonzero(sample.constant & ~sample.lost_in_rounding).tolist()  # those have their own warning
    causes = []
    if dependent and sample.by_columns and unpenalised:
        causes.append(f"there are more columns ({p}) than rows")
    elif dependent:
        partner = " or on the intercept" * sample.settings.fit_intercept
        causes.append(f"{describe_columns(dependent, names)} depend on each other{partner}")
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
