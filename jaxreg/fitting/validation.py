"""Choosing λ by cross-validation."""

import functools
import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from jaxreg.checks.frames import as_numbers
from jaxreg.checks.labels import require_aligned
from jaxreg.checks.shuffling import DEFAULT_FOLDS, DEFAULT_SEED
from jaxreg.checks.splits import read_folds
from jaxreg.core.arrays import Array, is_known_zero, is_traced, namespace, stack, stop_gradient, take
from jaxreg.core.docstrings import EXACT_LOSS, documented
from jaxreg.core.execution import precise
from jaxreg.data.sample import Sample
from jaxreg.data.summary import Summary
from jaxreg.fitting import any_loss, curves, grid, routes
from jaxreg.fitting.curves import Curve
from jaxreg.fitting.folds import Folds, folds_of_rows, folds_of_summaries
from jaxreg.fitting.grid import Solutions
from jaxreg.fitting.lams import automatic_grid, read_grid
from jaxreg.fitting.paths import as_path
from jaxreg.fitting.problem import Problem, prepare
from jaxreg.fitting.tracing import as_one_program
from jaxreg.fitting.variants import penalty_matrix as matrices
from jaxreg.fitting.variants import relaxed
from jaxreg.losses import Loss
from jaxreg.penalties.base import Penalty
from jaxreg.penalties.regulariser import Regulariser
from jaxreg.results import CrossValidation, Fit
from jaxreg.solvers.direct.refit import refit
from jaxreg.solvers.direct.spectrum import RidgeFamily
from jaxreg.solvers.direct.tikhonov import TikhonovFamily
from jaxreg.solvers.options import DEFAULT_MAX_ITER, DEFAULT_TOL, Route, SolverOptions
from jaxreg.status import GridWarning, Status, warn


@functools.partial(documented, loss=EXACT_LOSS)
@as_one_program
@precise
def cross_validate(
    X: Any,
    y: Any = None,
    lams: Any = 100,
    l1_ratio: Any = None,
    folds: Any = DEFAULT_FOLDS,
    *,
    loss: Loss | None = None,
    penalty: Penalty | None = None,
    seed: int = DEFAULT_SEED,
    per_target: bool = False,
    relax: Any = False,
    method: str = "auto",
    tol: Any = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    positive: bool = False,
    bounds: Any = None,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
    penalty_factor: Any = None,
    penalty_matrix: Any = None,
) -> CrossValidation:
    """Held-out mean squared error, or mean `loss`, along a `path`, and the fits on all rows at the best λ.

    Each training set is centred and scaled by itself, except in ridge's "loo", which is exact for the scales of all
    rows. An eager call extends an automatic grid while the error is still falling at its edge.

    Args:
        X: (n, p) columns: a NumPy or JAX array, a data frame or a SciPy sparse matrix. A list with a `Summary` for
            each fold stands for both X and y.
        l1_ratio: The share of `lam` that goes to the L1 norm, or to `penalty`. Given several values, the result is
            that of the best. None is 1, which is the lasso, or 0 with a `penalty_matrix`.
        folds: A count, a label for each row, (train, test) pairs of row numbers, or "loo" to leave out each row.

    Returns:
        A `CrossValidation`. If the least error is at the edge of your own `lams`, there is a `GridWarning`. With
        `relax`, its errors and fits are all those of the best `gamma`.

    Raises:
        ValueError: For bad input, naming the cause. Under a JAX transform, `status` says so instead.

    >>> x = np.linspace(0, 1, 20)
    >>> cross_validate(x, 3 * x, [1.0, 0.1, 0.0], folds=4).lam_min.item()
    0.0
    """
    if hasattr(folds, "dtype"):
        require_aligned(X=X, y=y, sample_weight=sample_weight, folds=folds)
    summaries = X if isinstance(X, list | tuple) and X and isinstance(X[0], Summary) else None
    if isinstance(X, Summary) or (summaries and len(summaries) < 2):
        raise ValueError("one Summary has no rows to hold out: pass a list with one for each fold")
    data = summaries[0].merge(*summaries[1:]) if summaries else X
    problem = prepare(data, y, fit_intercept, sample_weight, standardize, penalty_factor)
    lams, options = read_grid(problem, lams), any_loss.with_loss(problem, problem.solver_options(tol, max_iter), loss)
    l1_ratio = float(penalty_matrix is None) if l1_ratio is None else l1_ratio
    regularisers = [problem.regulariser(ratio, penalty, positive, bounds) for ratio in _read_ratios(l1_ratio)]
    per_target = per_target and not problem.single_target
    if per_target and regularisers[0].couples_targets:
        raise ValueError("MultiTask penalises the targets together, so per_target cannot give each its own lam")
    others = {"loss": options.loss is not None, "positive": positive, "bounds": regularisers[0].bounds is not None}
    gammas = relaxed.read_gammas(problem, relax, penalty_matrix=penalty_matrix is not None, **others)
    matrices.read(problem, penalty_matrix, l1_ratio, penalty=penalty is not None, method=method != "auto", **others)
    if gammas is not None and all(is_known_zero(each.l1) for each in regularisers):
        raise ValueError("relax refits the columns that a penalty selects, but at l1_ratio=0 it keeps them all")

    is_ridge = options.loss is None and all(routes.is_ridge(each, method) for each in regularisers)
    if isinstance(folds, str) and folds == "loo" and not summaries and is_ridge:
        regulariser = regularisers[0]
        curve, solutions, route = _leave_one_out(problem, regulariser, lams, options, per_target)
    else:
        chosen = [(each, any_loss.route_for(problem, each, method, lams, options)) for each in regularisers]
        held_out = _hold_out(problem, summaries, folds, seed, options)
        problem.sample, candidates = held_out.whole, []
        for regulariser, route in chosen:
            measure = curves.by_folds(held_out, regulariser, route, options, per_target, len(chosen) == 1, gammas)
            curve = _measured(measure, problem.sample, regulariser, lams, route, options)
            candidates.append((curves.at_best_gamma(curve, gammas), regulariser, route))
        curve, regulariser, route = _best(problem, candidates, method, options)
        solutions = curve.whole or any_loss.solve(problem.sample, regulariser, curve.lams, route, options)
    _report(problem, curve, solutions, route, options)
    if curve.gamma is not None:
        refitted = curve.refitted or refit(problem.sample, solutions.z, route.traced)
        solutions = relaxed.blended(solutions, refitted, curve.gamma)
        if not route.traced:
            relaxed.report(refitted, curve.gamma, _best_and_simplest(*curve[:3]))
    if not route.traced and not isinstance(lams, int):
        _warn_at_edge(curve, solutions.z[..., -problem.shape[1] :])
    return problem.deliver(_choose(problem, curve, regulariser.l1, solutions, options))


def _read_ratios(l1_ratio: Any) -> list[Array]:
    ratios = as_numbers(l1_ratio, "l1_ratio").reshape(-1)
    if not ratios.size:
        raise ValueError("l1_ratio is empty")
    return list(ratios if is_traced(ratios) else np.asarray(ratios))


def _leave_one_out(
    problem: Problem, regulariser: Regulariser, lams: Array | int, options: SolverOptions, per_target: bool
) -> tuple[Curve, Solutions, Route]:
    """For ridge, from one factorisation."""
    if not matrices.is_given(problem):
        route, family = routes.for_spectrum(problem), RidgeFamily(problem.sample, 0)
        measure = curves.by_leaving_one_out(problem, family, per_target)
        curve = _measured(measure, problem.sample, regulariser, lams, route, options)
        return curve, grid.from_spectrum(family, curve.lams, route), route
    route, family = matrices.route_for(problem), TikhonovFamily(problem.sample, 0)
    measure = curves.by_leaving_one_out(problem, family, per_target)
    curve = _measured(measure, problem.sample, regulariser, lams, route, options, family)
    return curve, matrices.solve(family, curve.lams, route), route


def _hold_out(problem: Problem, summaries: Any, folds: Any, seed: int, options: SolverOptions) -> Folds:
    if summaries:
        if isinstance(folds, numbers.Integral) and folds not in (DEFAULT_FOLDS, len(summaries)):
            raise ValueError(
                f"folds={folds}, but each of the {len(summaries)} summaries is a fold: label them to group them"
            )
        splits = read_folds("loo" if isinstance(folds, numbers.Integral) else folds, len(summaries), seed)
        summaries = [replace(each, widened=problem.dtype == np.float32).as_reduced() for each in summaries]
        return folds_of_summaries(problem.sample, summaries, splits, problem.traced)
    assert problem.sample.rows is not None
    return folds_of_rows(
        problem.sample, read_folds(folds, len(problem.sample.rows.y), seed), problem.traced, options.loss
    )


def _measured(
    measure: Callable[[Array], Curve],
    sample: Sample,
    regulariser: Regulariser,
    lams: Array | int,
    route: Route,
    options: SolverOptions,
    family: TikhonovFamily | None = None,
) -> Curve:
    """Along the caller's grid, or an automatic one of that length."""
    if not isinstance(lams, int):
        return measure(lams)
    if sample.settings.penalty_matrix is None:
        lams, upwards = automatic_grid(sample, regulariser, lams, route, options), is_known_zero(regulariser.l1)
    else:  # above this grid nothing changes
        lams, upwards = (family or TikhonovFamily(sample, None)).automatic_grid(lams), False
    return measure(lams) if route.traced else curves.extended(measure(lams), measure, upwards)


def _best(
    problem: Problem, candidates: list[tuple[Curve, Regulariser, Route]], method: str, options: SolverOptions
) -> tuple[Curve, Regulariser, Route]:
    if len(candidates) == 1:
        return candidates[0]
    best = stack([curve.mean.min(axis=0).sum() for curve, *_ in candidates]).argmin()
    if not is_traced(best):
        return candidates[int(best)]
    # Which one wins is not known yet, so the fit on all rows needs a route that serves any l1_ratio.
    curve, regulariser = take(stack([candidate[:2] for candidate in candidates]), best)
    return curve, regulariser, any_loss.route_for(problem, regulariser, method, curve.lams, options)


def _report(problem: Problem, curve: Curve, solutions: Solutions, route: Route, options: SolverOptions) -> None:
    on_folds = solutions._replace(status=curve.status, n_iter=curve.n_iter, optimality=curve.optimality)
    if not matrices.is_given(problem):
        grid.report(solutions, curve.lams, route, options)
        grid.report(on_folds, curve.lams, route, options, " on a training set")
    else:
        both = stack([solutions[1:], on_folds[1:]])
        matrices.report(problem, both[0], both[2])


def _warn_at_edge(curve: Curve, z: Array) -> None:
    lams = np.asarray(curve.lams)
    best = np.atleast_1d(_largest_within(lams, curve.mean, curve.mean.min(axis=0)))
    if lams.min() == lams.max():
        return
    if (lams[best] == lams.min()).any() and lams.min() > 0:
        warn(f"the least error is at the smallest of lams ({lams.min():.3g}): a smaller lam may do better", GridWarning)
    elif (lams[best] == lams.max()).any() and z[lams.argmax()].any():
        warn(f"the least error is at the largest of lams ({lams.max():.3g}): a larger lam may do better", GridWarning)


def _largest_within(lams: Array, errors: Array, limit: Array) -> Array:
    """The position of the largest λ whose error is at most `limit`, for each target if there are several."""
    return namespace(lams, errors).where((errors <= limit).T, lams, -1).argmax(axis=-1)


def _best_and_simplest(lams: Array, mean: Array, std: Array) -> list[Array]:
    """The positions of `lam_min` and `lam_1se`."""
    mean, std = stop_gradient((mean, std))
    best = _largest_within(lams, mean, least := mean.min(axis=0))
    return [best, _largest_within(lams, mean, least + namespace(std, best).take_along_axis(std, best[None], axis=0)[0])]


def _choose(
    problem: Problem, curve: Curve, ratio: Array, solutions: Solutions, options: SolverOptions
) -> CrossValidation:
    xp = namespace(*curve[:6], *solutions)
    lams, mean, std = (xp.asarray(a) for a in curve[:3])
    solutions = Solutions(*map(xp.asarray, solutions))._replace(status=xp.maximum(solutions.status, curve.status))
    path, (best, simplest) = as_path(problem, solutions, lams, options), _best_and_simplest(lams, mean, std)

    def fit_at(index: Array) -> Fit:
        z = solutions.z[index, xp.arange(problem.shape[0])]
        return any_loss.as_fit(problem, Solutions(z, *(a[index].max() for a in solutions[1:])), options)

    poison = xp.where((path.status >= Status.DIVERGED.value).any(), np.nan, 1).astype(mean.dtype)
    return CrossValidation(
        lams=lams,
        mean_error=mean * poison,
        std_error=std * poison,
        lam_min=lams[best] * poison,
        lam_1se=lams[simplest] * poison,
        l1_ratio=ratio,
        gamma=None if curve.gamma is None else curve.gamma * poison,
        path=path,
        fit=fit_at(best),
        fit_1se=fit_at(simplest),
    )
