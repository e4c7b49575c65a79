"""Regularisation paths."""

import functools
from typing import Any

from jaxreg.core.arrays import Array
from jaxreg.core.docstrings import EXACT_LOSS, documented
from jaxreg.core.execution import precise
from jaxreg.fitting import any_loss, grid
from jaxreg.fitting.grid import Solutions
from jaxreg.fitting.lams import automatic_grid, read_grid
from jaxreg.fitting.problem import Problem, prepare
from jaxreg.fitting.tracing import as_one_program
from jaxreg.fitting.variants import penalty_matrix as matrices
from jaxreg.losses import Loss
from jaxreg.penalties.base import Penalty
from jaxreg.results import Fit, Params, Path
from jaxreg.solvers.direct.tikhonov import TikhonovFamily
from jaxreg.solvers.options import DEFAULT_MAX_ITER, DEFAULT_TOL, SolverOptions


@functools.partial(documented, loss=EXACT_LOSS)
@as_one_program
@precise
def path(
    X: Any,
    y: Any = None,
    lams: Any = 100,
    l1_ratio: Any = None,
    *,
    loss: Loss | None = None,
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
    penalty_matrix: Any = None,
) -> Path:
    """`elastic_net` at each of `lams`. Ridge, at `l1_ratio=0`, factorises once for them all.

    Args:
        lams: An array of values of `lam`, whose order is kept, or a count. A count gives a grid, even in log λ, from
            the least λ that zeroes every penalised coefficient down to 1e-3 of it (1e-2 if p > n). For ridge it
            runs from 1e3 to 1e-4 of the mean eigenvalue, which is 1 on standardised columns. With a
            `penalty_matrix` it starts where little but that matrix's null space is left.
        l1_ratio: The share of `lam` that goes to the L1 norm, or to `penalty`. The rest goes to ‖β‖²/2. None is 1,
            which is the lasso, or 0 with a `penalty_matrix`.

    Returns:
        A `Path`, whose arrays have a leading λ axis. `path[i]` is a `Fit`.

    Raises:
        ValueError: For bad input, naming the cause. Under a JAX transform, `status` says so instead.

    >>> path([[-1.0], [1.0]], [-2.0, 2.0], [2.0, 0.5]).coef.tolist()
    [[0.0], [1.5]]
    """
    problem = prepare(X, y, fit_intercept, sample_weight, standardize, penalty_factor)
    l1_ratio = float(penalty_matrix is None) if l1_ratio is None else l1_ratio
    lams, regulariser = read_grid(problem, lams), problem.regulariser(l1_ratio, penalty, positive, bounds)
    options = any_loss.with_loss(problem, problem.solver_options(tol, max_iter, init), loss)
    others = {"loss": options.loss is not None, "penalty": penalty is not None, "positive": positive}
    others["bounds"] = regulariser.bounds is not None
    matrices.read(problem, penalty_matrix, l1_ratio, method=method != "auto", **others)
    route = any_loss.route_for(problem, regulariser, method, lams, options)
    if penalty_matrix is not None:  # one factorisation gives both the grid and the solutions
        family = TikhonovFamily(problem.sample, None if isinstance(lams, int) else lams.min())
        lams = family.automatic_grid(lams) if isinstance(lams, int) else lams
        solutions = matrices.solve(family, lams, route)
        matrices.report(problem, solutions.status, solutions.optimality)
    else:
        if isinstance(lams, int):
            lams = automatic_grid(problem.sample, regulariser, lams, route, options)
        solutions = any_loss.solve(problem.sample, regulariser, lams, route, options)
        grid.report(solutions, lams, route, options)
    return problem.deliver(as_path(problem, solutions, lams, options))


def as_path(problem: Problem, solutions: Solutions, lams: Array, options: SolverOptions) -> Path:
    fits = any_loss.as_fit(problem, solutions, options)
    fields = ("coef", "intercept", "status", "n_iter", "optimality", "centre", "feature_names", "target_names")
    return Path(lams=lams, **{name: getattr(fits, name) for name in fields})
