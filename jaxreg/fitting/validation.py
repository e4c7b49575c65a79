"""Choosing λ by cross-validation."""

import numbers
from dataclasses import replace
from typing import Any

import numpy as np

from jaxreg.checks.frames import as_numbers
from jaxreg.checks.labels import require_aligned
from jaxreg.checks.splits import read_folds
from jaxreg.core.arrays import Array, namespace, stack, stop_gradient, take
from jaxreg.core.execution import precise
from jaxreg.data.summary import Summary
from jaxreg.fitting import curves, grid
from jaxreg.fitting.curves import Curve
from jaxreg.fitting.folds import Folds, folds_of_rows, folds_of_summaries
from jaxreg.fitting.grid import DEFAULT_MAX_ITER, DEFAULT_TOL, Solutions, SolverOptions
from jaxreg.fitting.lams import automatic_grid, read_grid
from jaxreg.fitting.paths import as_path
from jaxreg.fitting.problem import Problem, prepare
from jaxreg.results import CrossValidation, Fit, with_named_status
from jaxreg.solvers.direct.spectrum import RidgeFamily
from jaxreg.status import GridWarning, Status, warn

_DEFAULT_FOLDS = 10


@precise
def cross_validate(
    X: Any,
    y: Any = None,
    lams: Any = 100,
    l1_ratio: Any = 1.0,
    folds: Any = _DEFAULT_FOLDS,
    *,
    seed: int = 0,
    per_target: bool = False,
    method: str = "auto",
    tol: Any = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    positive: bool = False,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
    penalty_factor: Any = None,
) -> CrossValidation:
    """Held-out mean squared error along a `path`, and the fits on all rows at the best λ.

    `folds` is a count (rows are shuffled by `seed`), a label for each row, (train, test) pairs of row
    numbers, or "loo". Each training set is centred and scaled by itself, except in ridge's "loo",
    which is exact for the scales of all rows. X may also be a list of `Summary`, one for each fold.
    Given several `l1_ratio` values, the result is that of the best. `per_target` picks a λ for each target.

    An eager call extends an automatic grid while the error is still falling at its edge.
    """
    if hasattr(folds, "dtype"):
        require_aligned(X=X, y=y, sample_weight=sample_weight, folds=folds)
    summaries = X if isinstance(X, list | tuple) and X and isinstance(X[0], Summary) else None
    if isinstance(X, Summary) or (summaries and len(summaries) < 2):
        raise ValueError("one Summary has no rows to hold out: pass a list with one for each fold")
    problem = prepare(
        summaries[0].merge(*summaries[1:]) if summaries else X,
        y,
        fit_intercept=fit_intercept,
        sample_weight=sample_weight,
        standardize=standardize,
        penalty_factor=penalty_factor,
    )
    lams, ratios = read_grid(problem, lams), _read_ratios(problem, l1_ratio)
    search = SolverOptions.read(problem, method, tol, max_iter, positive)
    per_target = per_target and not problem.single_target

    family = None
    if isinstance(folds, str) and folds == "loo" and not summaries and all(map(search.is_ridge, ratios)):
        problem.sample = problem.sample.by_shorter_side()
        family = RidgeFamily(problem.sample, 0)
        measure = curves.by_leaving_one_out(problem, family, per_target)
    else:
        held_out = _hold_out(problem, summaries, folds, seed)
        problem.sample = held_out.whole
        measure = curves.by_folds(held_out, search, per_target, problem.traced)

    def curve_for(ratio: Array) -> Curve:
        if not isinstance(lams, int):
            return measure(lams, ratio)
        curve = measure(automatic_grid(problem.sample, lams, ratio, search, problem.traced), ratio)
        if problem.traced:
            return curve
        return curves.extended(curve, lambda more: measure(more, ratio), upwards=ratio == 0)

    curve, ratio = _best([(curve_for(ratio), ratio) for ratio in ratios], problem.traced)
    if family:
        solutions = grid.ridge_solutions(family, curve.lams, problem.traced)
    else:
        solutions = grid.solve_grid(problem.sample, curve.lams, ratio, search, problem.traced)
    if not problem.traced:
        grid.report(solutions, curve.lams, search)
        grid.report(Solutions(None, *curve[3:]), curve.lams, search, " on a training set")
        if not isinstance(lams, int):
            _warn_at_edge(curve, solutions)
    result = problem.deliver(_choose(problem, curve, ratio, solutions))
    return replace(result, fit=with_named_status(result.fit), fit_1se=with_named_status(result.fit_1se))


def _read_ratios(problem: Problem, l1_ratio: Any) -> list[Array]:
    ratios = as_numbers(l1_ratio, "l1_ratio").reshape(-1)
    if not ratios.size:
        raise ValueError("l1_ratio is empty")
    return list(problem.option(ratios, "l1_ratio", ratios.shape, most=1))


def _hold_out(problem: Problem, summaries: Any, folds: Any, seed: int) -> Folds:
    if summaries:
        if isinstance(folds, numbers.Integral) and folds not in (_DEFAULT_FOLDS, len(summaries)):
            raise ValueError(
                f"folds={folds}, but each of the {len(summaries)} summaries is a fold: label them to group them"
            )
        splits = read_folds("loo" if isinstance(folds, numbers.Integral) else folds, len(summaries), seed)
        summaries = [replace(each, widened=problem.dtype == np.float32).as_reduced() for each in summaries]
        return folds_of_summaries(problem.sample, summaries, splits, problem.traced)
    assert problem.sample.rows is not None
    return folds_of_rows(problem.sample, read_folds(folds, len(problem.sample.rows.y), seed), problem.traced)


def _best(candidates: list[tuple[Curve, Array]], traced: bool) -> tuple[Curve, Array]:
    if len(candidates) == 1:
        return candidates[0]
    best = stack([curve.mean.min(axis=0).sum() for curve, _ in candidates]).argmin()
    return take(stack(candidates), best) if traced else candidates[int(best)]


def _warn_at_edge(curve: Curve, solutions: Solutions) -> None:
    lams = np.asarray(curve.lams)
    best = np.atleast_1d(_largest_within(lams, curve.mean, curve.mean.min(axis=0)))
    if lams.min() == lams.max():
        return
    if (lams[best] == lams.min()).any() and lams.min() > 0:
        warn(f"the least error is at the smallest of lams ({lams.min():.3g}): a smaller lam may do better", GridWarning)
    elif (lams[best] == lams.max()).any() and solutions.z[lams.argmax()].any():
        warn(f"the least error is at the largest of lams ({lams.max():.3g}): a larger lam may do better", GridWarning)


def _largest_within(lams: Array, errors: Array, limit: Array) -> Array:
    """The position of the largest λ whose error is at most `limit`, for each target if there are several."""
    return namespace(lams, errors).where((errors <= limit).T, lams, -1).argmax(axis=-1)


def _choose(problem: Problem, curve: Curve, ratio: Array, solutions: Solutions) -> CrossValidation:
    xp = namespace(*curve, *solutions)
    lams, mean, std = (xp.asarray(a) for a in curve[:3])
    solutions = Solutions(*map(xp.asarray, solutions))._replace(status=xp.maximum(solutions.status, curve.status))
    path, least = as_path(problem, solutions, lams), stop_gradient(mean).min(axis=0)
    best = _largest_within(lams, mean, least)
    simplest = _largest_within(lams, mean, least + xp.take_along_axis(stop_gradient(std), best[None], axis=0)[0])

    def fit_at(index: Array) -> Fit:
        z = solutions.z[index, xp.arange(problem.shape[0])]
        return problem.result(problem.sample.unscale(z), *(a[index].max() for a in solutions[1:]))

    poison = xp.where((path.status >= Status.DIVERGED.value).any(), np.nan, 1).astype(mean.dtype)
    return CrossValidation(
        lams=lams,
        mean_error=mean * poison,
        std_error=std * poison,
        lam_min=lams[best] * poison,
        lam_1se=lams[simplest] * poison,
        l1_ratio=ratio,
        path=path,
        fit=fit_at(best),
        fit_1se=fit_at(simplest),
    )
