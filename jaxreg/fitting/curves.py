"""Held-out error along a grid of λ, and growing the grid until it holds the least."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.core.arrays import Array, Count, namespace, select, stop_gradient, take
from jaxreg.core.control import each
from jaxreg.core.linalg import MAX_ERROR, sd_from
from jaxreg.fitting import any_loss
from jaxreg.fitting.folds import Folds
from jaxreg.fitting.grid import Solutions
from jaxreg.fitting.problem import Problem
from jaxreg.fitting.variants.relaxed import blend
from jaxreg.penalties.regulariser import Regulariser
from jaxreg.solvers.direct.leave_one_out import leave_one_out
from jaxreg.solvers.direct.refit import Refit, refit
from jaxreg.solvers.direct.spectrum import RidgeFamily
from jaxreg.solvers.options import Route, SolverOptions
from jaxreg.solvers.parallel import most_threads
from jaxreg.status import Status

_WORTHWHILE = 1e-3  # the grid grows while its last stretch lowered the error by this share
_MAX_EXTENSIONS = 6


class Curve(NamedTuple):
    lams: Array  # (L,)
    mean: Array  # (L,) or (L, k)
    std: Array
    status: Array  # (L,) the worst over the folds
    n_iter: Array
    optimality: Array
    whole: Solutions | None = None  # on all the rows, if they were solved with the folds
    refitted: Refit | None = None  # likewise, for a relaxed fit
    by_gamma: tuple[Array, Array] | None = None  # `mean` and `std` (L, G, …); `mean` is then the least over gamma
    gamma: Array | None = None  # once it is chosen


def by_folds(
    folds: Folds,
    regulariser: Regulariser,
    route: Route,
    options: SolverOptions,
    per_target: bool,
    is_only: bool,
    gammas: Array | None,
) -> Callable[[Array], Curve]:
    """If this `is_only` regulariser tried, traced folds and the fit on all rows go through one solver."""
    with_whole = folds.are_pooled and is_only
    # Only FISTA gains from lanes, and a loop compiles faster.
    by_fista = route.solver == "fista" or (route.solver == "cd or fista" and jax.default_backend() != "cpu")

    def measure(lams: Array) -> Curve:
        def one_fold(index: Any) -> tuple[Any, ...]:
            train, weight, error = folds.fold(index)
            z, status, n_iter, optimality = solutions = any_loss.solve(train, regulariser, lams, route, options)
            # A training set may lack the rank that all the rows have; that is no fault in the result.
            status = status * (status != Status.RANK_DEFICIENT.value)
            status = namespace(status).where(train.valid, status, Status.INVALID_INPUT.value)
            if gammas is None:
                refitted, errors = None, error(z)
            else:
                refitted = refit(train, z, route.traced)
                blends = blend(z[:, None], refitted.z[:, None], gammas[:, None, None])
                errors = error(blends.reshape(-1, *z.shape[1:])).reshape(blends.shape[:-1])
            errors = errors if per_target else errors.mean(-1)
            return weight, errors, status, n_iter, optimality, *[(solutions, refitted)] * with_whole

        _ = folds.whole.valid  # bad data is reported once, by its row
        threads = 1 if route.traced else most_threads(folds.whole, len(lams))
        found = each(one_fold, folds.length + with_whole, route.traced, with_whole and by_fista, threads)
        weights, errors, status, n_iter, optimality = take(found[:5], slice(folds.length))
        xp = namespace(weights, errors)
        if not route.traced and not weights.any():
            raise ValueError("sample_weight is zero for every held-out row")
        fractions = weights / weights.sum()
        mean = xp.tensordot(fractions, errors, 1)
        std = _std_error(xp.tensordot(fractions, (errors - mean) ** 2, 1), (weights > 0).sum())
        worst = status.max(axis=0), n_iter.max(axis=0), optimality.max(axis=0)
        curve = Curve(lams, mean, std, *worst, *(take(found[5], -1) if with_whole else ()))
        return curve if gammas is None else curve._replace(mean=mean.min(axis=1), by_gamma=(mean, std))

    return measure


def at_best_gamma(curve: Curve, gammas: Array | None) -> Curve:
    """With the errors of the one gamma that does best, for all the targets together."""
    if curve.by_gamma is None or gammas is None:
        return curve
    mean, std = curve.by_gamma
    best = stop_gradient(mean).min(axis=0).reshape(len(gammas), -1).sum(axis=1).argmin()
    return curve._replace(mean=mean[:, best], std=std[:, best], by_gamma=None, gamma=take(gammas, best))


def by_leaving_one_out(problem: Problem, family: RidgeFamily, per_target: bool) -> Callable[[Array], Curve]:
    count = problem.sample.moments.count
    if not problem.traced and count < 2:
        raise ValueError("leave-one-out needs at least 2 rows of positive weight")

    def measure(lams: Array) -> Curve:
        mean, mean_square, row_error = leave_one_out(family, lams, per_target)
        undefined, zeros = namespace(mean).isnan(stop_gradient(mean)).any(), np.zeros(len(lams), np.int32)
        if not problem.traced and undefined:
            raise ValueError(
                '"loo" is undefined here: a single row sets an unpenalised coefficient. Use a count of folds'
            )
        # Without the heaviest row, the same λ is a far lighter penalty in the units of all the rows.
        others = problem.sample.weight_of_others
        error = family.error(stop_gradient(lams) * others)
        error = row_error + (error if problem.sample.settings.fit_intercept else error / others**0.5)
        status = select(undefined, Status.SINGULAR.value, (error > MAX_ERROR) * Status.NOT_CONVERGED.value) + zeros
        return Curve(lams, mean, _std_error(mean_square - mean**2, count), status.astype(np.int32), zeros, error)

    return measure


def _std_error(variance: Array, count: Count) -> Array:
    return sd_from(variance / namespace(count).maximum(count - 1, 1).astype(variance.dtype))


def extended(curve: Curve, measure: Callable[[Array], Curve], upwards: bool) -> Curve:
    """Grow a descending grid past whichever edge holds the least error. Above an L1 grid nothing changes."""
    if len(curve.lams) < 2:
        return curve
    factors = (curve.lams[1] / curve.lams[0]) ** np.arange(1, len(curve.lams) // 3 + 2)
    stretch = max(1, len(curve.lams) // 10)

    def still_falling(errors: Array) -> bool:
        return bool(
            ((errors[-1] == errors.min(axis=0)) & (errors[-1] < (1 - _WORTHWHILE) * errors[-1 - stretch])).any()
        )

    for _ in range(_MAX_EXTENSIONS):
        # Below this share of the null model's error, what is left is rounding.
        if still_falling(curve.mean) and (curve.mean[-1] > 1e-14 * curve.mean[0]).any():
            pieces = curve, measure(curve.lams[-1] * factors)
        elif upwards and still_falling(curve.mean[::-1]):
            pieces = measure(curve.lams[0] / factors[::-1]), curve
        else:
            break
        curve = jax.tree.map(lambda *arrays: np.concatenate([np.asarray(a) for a in arrays]), *pieces)
    return curve
