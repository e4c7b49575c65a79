"""The public `compare`: choose the solvers that apply, and run and time each."""

import copy
import functools
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from jaxreg.checks.labels import is_sparse
from jaxreg.checks.options import require_flag
from jaxreg.comparison.contours import contours, require_drawable, trajectory
from jaxreg.comparison.robust import RobustSuboptimality
from jaxreg.comparison.suboptimality import Suboptimality
from jaxreg.comparison.table import Comparison, SolverResult, explain
from jaxreg.core.docstrings import EXACT_LOSS, documented
from jaxreg.core.execution import precise
from jaxreg.fitting import any_loss, closed_form, routes
from jaxreg.fitting.descent.options import read_for_training
from jaxreg.fitting.l1 import elastic_net
from jaxreg.fitting.paths import path
from jaxreg.fitting.problem import prepare
from jaxreg.fitting.training import train
from jaxreg.fitting.variants import penalty_matrix as matrices
from jaxreg.losses import Huber, Loss, Quantile
from jaxreg.penalties.base import Penalty
from jaxreg.results import Fit
from jaxreg.solvers.options import SolverOptions
from jaxreg.statistics.collinearity import diagnose
from jaxreg.status import DivergenceError, JaxregWarning, Status

DEFAULT_OPTIMIZERS = ("gd", "accelerated", "adam")
_RUN_OPTIONS = ("optimizer", "learning_rate", "batch_size", "key", "init", "precondition", "tol", "max_iter")


@functools.partial(documented, loss=EXACT_LOSS)
@precise
def compare(
    X: Any,
    y: Any = None,
    lam: Any = 0.0,
    l1_ratio: Any = 0.0,
    *,
    loss: Loss | None = None,
    penalty: Penalty | None = None,
    positive: bool = False,
    bounds: Any = None,
    optimizers: Mapping[str, Any] | Iterable[str] | None = None,
    trajectories: bool = False,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
    penalty_factor: Any = None,
    penalty_matrix: Any = None,
) -> Comparison:
    """Run the closed forms, the proximal solvers or the exact fit for `loss`, then `train` with each of `optimizers`.

    Each solver runs twice, to time it apart from its compilation. One that fails gets a row that says so.

    Args:
        optimizers: Names that `train` knows, or a map from your own names to an optimiser or to a dict of `train`'s
            options, such as `{"slow": {"optimizer": "gd", "learning_rate": 0.01, "max_iter": 50}}`.
            The default is "gd", "accelerated" and "adam".
        trajectories: Whether to record each optimiser's steps, for `plots.plot_trajectories`. It needs squared loss,
            one target, and at most 2,000 columns.

    Returns:
        A `Comparison`, which prints as a table with an explanation.

    Raises:
        ValueError: For bad input, and under a JAX transform.

    >>> compare([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0], optimizers=["gd"])["gd"].status.name
    'CONVERGED'
    """
    options = {
        "fit_intercept": fit_intercept,
        "sample_weight": sample_weight,
        "standardize": standardize,
        "penalty_factor": penalty_factor,
    }
    problem = prepare(X, y, **options)  # type: ignore[arg-type]
    lam, regulariser = problem.option(lam, "lam"), read_for_training(problem, l1_ratio, penalty, positive, bounds)
    options |= {"positive": positive, "bounds": bounds}
    exact = any_loss.with_loss(problem, SolverOptions(), loss)
    matrices.read(problem, penalty_matrix, l1_ratio, loss=exact.loss is not None)
    if problem.traced:
        raise ValueError("compare times its solvers, so it cannot run under a JAX transform")
    if require_flag(trajectories, "trajectories"):
        if exact.loss is not None:
            raise ValueError("trajectories are drawn on the contours of squared loss alone")
        if regulariser.bounds:
            raise ValueError("trajectories are drawn on contours that know no bounds: leave one of the two out")
        require_drawable(problem)
    of_data = copy.copy(problem)
    routes.reduce_by_shorter_side(of_data)
    lam_left = matrices.move_into_loss(problem, lam)
    if penalty_matrix is None:
        problem = of_data
    else:
        options["penalty_matrix"] = penalty_matrix
    sample, runs, l1_ratio = problem.sample, _read_optimizers(optimizers), regulariser.l1
    weighted = sample.weighted(regulariser.scaled(lam_left, lam_left))

    methods: tuple[str, ...]
    solve: Callable[..., Fit]
    if isinstance(loss, Huber | Quantile):
        kind, methods = "exact", ("exact",)

        def solve(method: str) -> Fit:
            return path(X, y, [lam], l1_ratio, loss=loss, penalty=penalty, **options)[0]

    elif lam * l1_ratio > 0 or (regulariser.bounds and penalty_matrix is None):
        solve = functools.partial(elastic_net, X, y, lam, l1_ratio, penalty=penalty, **options)
        kind, methods = "proximal", routes.proximal_methods(regulariser)
    else:
        solve = functools.partial(closed_form.ridge, X, y, lam, **options)
        wide_and_sparse = sample.by_columns and sample.rows and is_sparse(sample.rows.X)
        kind, methods = "closed form", ("auto", "normal") if wide_and_sparse else routes.CLOSED_FORM_METHODS
        kind, methods = ("proximal", ("auto",)) if regulariser.bounds else (kind, methods)
    if taken := set(runs) & set(methods):
        raise ValueError(f"optimizers cannot use the name {taken.pop()!r}, which is that of a solver")
    rows = [_timed(method, kind, functools.partial(solve, method=method)) for method in methods]
    descend = functools.partial(
        train, X, y, lam, l1_ratio, loss=loss, penalty=penalty, keep_path=trajectories, **options
    )
    rows += [_timed(name, "descent", functools.partial(descend, **run)) for name, run in runs.items()]

    if isinstance(loss, Huber | Quantile):
        suboptimality: Suboptimality = RobustSuboptimality(sample, weighted, loss)
    else:
        suboptimality = Suboptimality(sample, weighted)
    rows, best = suboptimality.measure(rows)
    collinearity = diagnose(of_data.sample, suboptimality.r if penalty_matrix is None else None)
    explanation = explain(rows, best, collinearity, penalised=lam > 0)
    figure = None
    if trajectories and best.fit:
        with warnings.catch_warnings(action="ignore", category=JaxregWarning):
            paths = {name: trajectory(problem, descend, run) for name, run in runs.items()}
        figure = contours(suboptimality, best.fit, paths, {row.name for row in rows if row.failure})
    return Comparison(tuple(rows), best, float(lam), float(l1_ratio), collinearity, explanation, figure)


def _read_optimizers(optimizers: Any) -> dict[str, dict[str, Any]]:
    """`train`'s options for each name."""
    if not isinstance(optimizers, Mapping):
        names = DEFAULT_OPTIMIZERS if optimizers is None else optimizers
        names = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        if not all(isinstance(name, str) for name in names):
            raise ValueError('optimizers must be a list of names, or a dict such as {"my adam": optax.adam(0.1)}')
        optimizers = {name: name for name in names}
    runs = {
        str(name): dict(run) if isinstance(run, Mapping) else {"optimizer": run} for name, run in optimizers.items()
    }
    for name, run in runs.items():
        if unknown := set(run) - set(_RUN_OPTIONS):
            raise ValueError(
                f"optimizers[{name!r}] cannot set {unknown.pop()!r}: choose from {', '.join(_RUN_OPTIONS)}"
            )
    return runs


def _timed(name: str, kind: str, solve: Callable[[], Fit]) -> SolverResult:
    times = [time.perf_counter()]
    try:
        with warnings.catch_warnings(action="ignore", category=JaxregWarning):  # the status says the same
            for _ in range(2):
                fit = solve()
                times.append(time.perf_counter())
    except DivergenceError as error:
        return SolverResult(name, kind, Status.DIVERGED, failure=str(error))
    except ValueError as error:
        if kind != "closed form" or name not in ("qr", "normal"):  # "auto" has accepted the same input before these
            raise
        return SolverResult(name, kind, Status.SINGULAR, failure=str(error))
    first, second = np.diff(times).tolist()
    status, n_iter = Status(int(fit.status)), int(fit.n_iter)
    return SolverResult(
        name, kind, status, n_iter=n_iter, seconds=second, compile_seconds=max(first - second, 0.0), fit=fit
    )
