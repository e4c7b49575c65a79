"""Least squares, ridge, the lasso and the elastic net, with their paths and cross-validation."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.model_selection import PredefinedSplit

import jaxreg
from benchmarks import external, floor, peers
from benchmarks.accuracy import distance, matches_solution, small_gap
from benchmarks.cases import Settings
from benchmarks.data import GRID, Data
from benchmarks.race import Check, Contender, Inaccurate, Race
from benchmarks.works.interfaces import FUNCTION, Through, contenders

RIDGE_LAM = 0.1
RIDGE_LAMS = np.geomspace(1e3, 1e-4, GRID)
L1_RATIO = 0.5


def ols(data: Data, through: Through = FUNCTION) -> Race:
    ours = contenders(data, through, jaxreg.ols, lambda: jaxreg.LinearRegression())
    return Race(ours, peers.least_squares(data), matches_solution(data, 0), floors(data))


def ridge(data: Data, through: Through = FUNCTION) -> Race:
    ours = contenders(data, through, partial(jaxreg.ridge, lam=RIDGE_LAM), lambda: jaxreg.Ridge(lam=RIDGE_LAM))
    return Race(ours, peers.ridge(data, RIDGE_LAM), matches_solution(data, RIDGE_LAM), floors(data))


def lasso(data: Data, through: Through = FUNCTION, all_peers: Settings | None = None) -> Race:
    """One fit at a tenth of the top λ, where the answer is sparse."""
    lam = float(data.lams[0] / 10)
    ours = contenders(data, through, partial(jaxreg.lasso, lam=lam), lambda: jaxreg.Lasso(lam=lam))
    rivals = [*_sklearn_fits(data, lam, 1), *_lasso_specialists(data, np.array([lam]), all_peers)]
    return Race(ours, rivals, small_gap(data, np.array([lam])), floors(data))


def elastic_net(data: Data, through: Through = FUNCTION) -> Race:
    lam = float(data.lams[0] / 10)
    options = {"lam": lam, "l1_ratio": L1_RATIO}
    ours = contenders(data, through, partial(jaxreg.elastic_net, **options), lambda: jaxreg.ElasticNet(**options))
    return Race(ours, _sklearn_fits(data, lam, L1_RATIO), small_gap(data, np.array([lam]), L1_RATIO), floors(data))


def path(data: Data, through: Through = FUNCTION, all_peers: Settings | None = None) -> Race:
    ours = contenders(data, through, partial(jaxreg.path, lams=data.lams))
    sklearn, others = [peers.sklearn_path(data, data.lams)], _lasso_specialists(data, data.lams, all_peers)
    rivals = sklearn + others if data.tall or sparse.issparse(data.X) else others + sklearn
    return Race(ours, rivals, small_gap(data, data.lams), floors(data))


def lasso_cv(data: Data, through: Through = FUNCTION, all_peers: Settings | None = None) -> Race:
    """A peer's tolerance is the one that its path needs on all the rows. The error curves must then agree."""
    gap = small_gap(data, data.lams)
    rivals = [replace(peers.sklearn_lasso_cv(data), tuned_on=(peers.sklearn_path(data, data.lams), gap))]
    if all_peers:
        glmnet = external.glmnet(data, data.lams)
        in_r = replace(glmnet.contender("cv"), tuned_on=(glmnet.contender("path"), gap))
        rivals.insert(len(rivals) if data.tall else 0, in_r)

    def read(result: Any) -> np.ndarray | None:
        if isinstance(result, jaxreg.CrossValidation):
            error, curve = gap(np.asarray(result.path.coef) * data.scale), np.asarray(result.mean_error)
        else:  # an estimator is held to its final fit
            error, curve = small_gap(data, np.array([result.lam_]))(result.coef_ * data.scale), None
        if not error <= 1:
            raise Inaccurate(f"jaxreg has {error:.3g} times the duality gap allowed")
        return curve

    # The peers scale the columns once, not in each fold. Given those scales, jaxreg has the same objective.
    options: dict[str, Any] = {"lams": data.lams, "standardize": data.scale}
    function = partial(jaxreg.cross_validate, folds=data.folds, **options)
    ours = contenders(data, through, function, lambda: jaxreg.LassoCV(cv=PredefinedSplit(data.folds), **options), read)
    return Race(ours, rivals, _agrees_with_first(1e-2 if data.single_precision else 1e-3), floors(data))


def relaxed_cv(data: Data, through: Through = FUNCTION) -> Race:
    """Both sides must find the same least error, over λ and γ."""
    options: dict[str, Any] = {"lams": data.lams, "standardize": data.scale, "relax": True}
    function = partial(jaxreg.cross_validate, folds=data.folds, **options)
    ours = contenders(
        data, through, function, lambda: jaxreg.LassoCV(cv=PredefinedSplit(data.folds), **options), _least_error
    )
    peer = replace(peers.relaxed_cv(data), tuned_on=(peers.sklearn_path(data, data.lams), small_gap(data, data.lams)))
    return Race(ours, [peer], _agrees_with_first(1e-2 if data.single_precision else 1e-3))


def leave_one_out(
    data: Data, through: Through = FUNCTION, lams: np.ndarray = RIDGE_LAMS, per_target: bool = False
) -> Race:
    options: dict[str, Any] = {"lams": lams, "per_target": per_target}
    function = partial(jaxreg.cross_validate, l1_ratio=0.0, folds="loo", **options)
    ours = contenders(data, through, function, lambda: jaxreg.RidgeCV(**options), _least_error)
    check = _agrees_with_first(1e-3 if data.single_precision else 1e-6)
    return Race(ours, [peers.leave_one_out(data, lams, per_target)], check, floors(data))


def ridge_folds(data: Data) -> Race:
    function = partial(jaxreg.cross_validate, lams=RIDGE_LAMS, l1_ratio=0.0, folds=data.folds, standardize=data.scale)
    ours = contenders(data, FUNCTION, function, read=_least_error)
    return Race(ours, [peers.himalaya(data, RIDGE_LAMS)], _agrees_with_first(1e-6), floors(data))


def regression_table(data: Data, through: Through = FUNCTION) -> Race:
    ours = contenders(data, through, jaxreg.inference, read=lambda table: np.asarray(table.residual_sd))
    allowed = 1e-3 if data.single_precision or "jit" in through else 1e-8
    return Race(ours, [peers.statsmodels_table(data)], _agrees_with_first(allowed))


def floors(data: Data) -> list[Callable[[], np.ndarray]]:
    return floor.ways(np.asarray(data.X)) if data.tall else []


def _least_error(result: Any) -> np.ndarray:
    return np.asarray(getattr(result, "cv_result_", result).mean_error).min(0)


def _sklearn_fits(data: Data, lam: float, l1_ratio: float) -> list[Contender]:
    by_gram = [peers.sklearn_path(data, np.array([lam]), l1_ratio)] if data.tall else []
    return [*by_gram, peers.sklearn_lasso(data, lam, l1_ratio)]


def _lasso_specialists(data: Data, lams: np.ndarray, settings: Settings | None) -> list[Contender]:
    """Every lasso peer beyond scikit-learn; without `settings`, only celer, where it is strong."""
    if settings is None:
        return [] if data.tall else [peers.celer_path(data, lams)]
    workers = external.adelie(data, lams, settings.adelie_python), external.glmnet(data, lams)
    return [*(each.contender("path") for each in workers), peers.celer_path(data, lams), peers.skglm_path(data, lams)]


def _agrees_with_first(allowed: float) -> Check:
    """Holds every held-out error to the first that it is shown, which is jaxreg's."""
    seen: list[np.ndarray] = []

    def check(answer: np.ndarray | None) -> float:
        if answer is None:
            return 0.0
        seen.append(answer)
        return distance(answer, seen[0]) / allowed

    return check
