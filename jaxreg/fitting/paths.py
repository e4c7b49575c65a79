"""Regularisation paths."""

from typing import Any

from jaxreg.core.arrays import Array
from jaxreg.core.execution import precise
from jaxreg.fitting import grid
from jaxreg.fitting.grid import DEFAULT_MAX_ITER, DEFAULT_TOL, Solutions, SolverOptions
from jaxreg.fitting.lams import automatic_grid, read_grid
from jaxreg.fitting.problem import Problem, prepare
from jaxreg.results import Fit, Params, Path


@precise
def path(
    X: Any,
    y: Any = None,
    lams: Any = 100,
    l1_ratio: Any = 1.0,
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
) -> Path:
    """`elastic_net` at each of `lams`: an array, whose order is kept, or a count.

    A count gives a grid from the least λ that zeroes every penalised coefficient down to 1e-3 of it
    (1e-2 if p > n). Ridge, at `l1_ratio=0`, factorises once; its grid runs from 1e3 to 1e-4 of the
    mean eigenvalue, which is 1 on standardised columns. `max_iter` counts for each λ.
    """
    problem = prepare(
        X,
        y,
        fit_intercept=fit_intercept,
        sample_weight=sample_weight,
        standardize=standardize,
        penalty_factor=penalty_factor,
    )
    lams, l1_ratio = read_grid(problem, lams), problem.option(l1_ratio, "l1_ratio", most=1)
    search = SolverOptions.read(problem, method, tol, max_iter, positive, init)
    if isinstance(lams, int):
        lams = automatic_grid(problem.sample, lams, l1_ratio, search, problem.traced)
    solutions = grid.solve_grid(problem.sample, lams, l1_ratio, search, problem.traced)
    if not problem.traced:
        grid.report(solutions, lams, search)
    return problem.deliver(as_path(problem, solutions, lams))


def as_path(problem: Problem, solutions: Solutions, lams: Array) -> Path:
    fits = problem.result(problem.sample.unscale(solutions.z), *solutions[1:])
    fields = ("coef", "intercept", "status", "n_iter", "optimality", "centre", "feature_names", "target_names")
    return Path(lams=lams, **{name: getattr(fits, name) for name in fields})
