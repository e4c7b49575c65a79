"""Each kind of work as a race: jaxreg's call, its peers, and the check that all of them must pass."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy import sparse
from sklearn.model_selection import PredefinedSplit

import jaxreg
from benchmarks import external, peers
from benchmarks.accuracy import distance, duality_gap, ridge_solution
from benchmarks.cases import Settings
from benchmarks.data import GRID, Data
from benchmarks.race import Check, Contender, Inaccurate, Race

RIDGE_LAM = 0.1
RIDGE_LAMS = np.geomspace(1e3, 1e-4, GRID)
FUNCTION = ("function",)


def ols(data: Data, through: Sequence[str] = FUNCTION) -> Race:
    ours = _ours(data, through, jaxreg.ols, lambda: jaxreg.LinearRegression())
    return Race(ours, peers.least_squares(data), _matches_solution(data, 0), _floor(data))


def ridge(data: Data, through: Sequence[str] = FUNCTION) -> Race:
    ours = _ours(data, through, partial(jaxreg.ridge, lam=RIDGE_LAM), lambda: jaxreg.Ridge(lam=RIDGE_LAM))
    return Race(ours, peers.ridge(data, RIDGE_LAM), _matches_solution(data, RIDGE_LAM), _floor(data))


def lasso(data: Data, through: Sequence[str] = FUNCTION, all_peers: Settings | None = None) -> Race:
    """One fit at a tenth of the top λ, where the answer is sparse."""
    lam = data.lams[0] / 10
    ours = _ours(data, through, partial(jaxreg.lasso, lam=lam), lambda: jaxreg.Lasso(lam=lam))
    lams = np.array([lam])
    by_gram = [peers.sklearn_path(data, lams)] if data.tall else []
    rivals = [peers.sklearn_lasso(data, lam), *by_gram, *_lasso_specialists(data, lams, all_peers)]
    return Race(ours, rivals, _small_gap(data, lams), _floor(data))


def path(data: Data, through: Sequence[str] = FUNCTION, all_peers: Settings | None = None) -> Race:
    ours = _ours(data, through, partial(jaxreg.path, lams=data.lams))
    sklearn, others = [peers.sklearn_path(data, data.lams)], _lasso_specialists(data, data.lams, all_peers)
    rivals = sklearn + others if data.tall or sparse.issparse(data.X) else others + sklearn
    return Race(ours, rivals, _small_gap(data, data.lams), _floor(data))


def lasso_cv(data: Data, through: Sequence[str] = FUNCTION, all_peers: Settings | None = None) -> Race:
    """A peer's tolerance is the one that its path needs on all the rows. The error curves must then agree."""
    small_gap = _small_gap(data, data.lams)
    rivals = [replace(peers.sklearn_lasso_cv(data), tuned_on=(peers.sklearn_path(data, data.lams), small_gap))]
    if all_peers:
        glmnet = external.glmnet(data, data.lams)
        in_r = replace(glmnet.contender("cv"), tuned_on=(glmnet.contender("path"), small_gap))
        rivals.insert(len(rivals) if data.tall else 0, in_r)

    def read(result: Any) -> np.ndarray | None:
        if isinstance(result, jaxreg.CrossValidation):
            error, curve = small_gap(result.path.coef * data.scale), result.mean_error
        else:  # an estimator is held to its final fit
            error, curve = _small_gap(data, np.array([result.lam_]))(result.coef_ * data.scale), None
        if not error <= 1:
            raise Inaccurate(f"jaxreg has {error:.3g} times the duality gap allowed")
        return curve

    # The peers scale the columns once, not in each fold. Given those scales, jaxreg has the same objective.
    options: dict[str, Any] = {"lams": data.lams, "standardize": data.scale}
    function = partial(jaxreg.cross_validate, folds=data.folds, **options)
    ours = _ours(data, through, function, lambda: jaxreg.LassoCV(cv=PredefinedSplit(data.folds), **options), read)
    return Race(ours, rivals, _agrees_with_first(1e-2 if data.single_precision else 1e-3), _floor(data))


def ridge_cv(data: Data, leave_one_out: bool) -> Race:
    options = {"folds": "loo"} if leave_one_out else {"folds": data.folds, "standardize": data.scale}
    function = partial(jaxreg.cross_validate, lams=RIDGE_LAMS, l1_ratio=0.0, **options)
    ours = _ours(data, FUNCTION, function, read=lambda result: result.mean_error.min())
    return Race(ours, peers.ridge_cv(data, RIDGE_LAMS, leave_one_out), _agrees_with_first(1e-6), _floor(data))


def regression_table(data: Data) -> Race:
    ours = _ours(data, FUNCTION, jaxreg.inference, read=lambda table: table.residual_sd)
    return Race(ours, [peers.statsmodels_table(data)], _agrees_with_first(1e-3 if data.single_precision else 1e-8))


def adam(data: Data, learning_rate: float = 0.05, steps: int = 500) -> Race:
    function = partial(jaxreg.train, optimizer="adam", learning_rate=learning_rate, tol=None, max_iter=steps)
    rival = peers.optax_scan(data, learning_rate, steps)
    return Race(_ours(data, FUNCTION, function), [rival], _matches_solution(data, 0, 1e-3), _floor(data))


def _ours(
    data: Data,
    through: Sequence[str],
    function: Callable[..., Any],
    estimator: Callable[[], Any] | None = None,
    read: Callable[[Any], Any] | None = None,
) -> list[Contender]:
    """jaxreg through each interface asked for that this work has, from NumPy input to a NumPy result."""
    jitted = jax.jit(function)

    def under_jit() -> Any:
        with jax.enable_x64(not data.single_precision):
            return jax.device_get(jitted(data.X, data.y, sample_weight=data.weights))

    def standardised(result: Any) -> np.ndarray:
        return (result.coef_ if hasattr(result, "coef_") else result.coef) * data.scale

    calls = {"function": lambda: function(data.X, data.y, sample_weight=data.weights), "jit": under_jit}
    if estimator and "estimator" in through:
        calls["estimator"] = partial(estimator().fit, data.X, data.y, sample_weight=data.weights)
    return [Contender(name, calls[name], read or standardised) for name in through if name in calls]


def _lasso_specialists(data: Data, lams: np.ndarray, settings: Settings | None) -> list[Contender]:
    """Every lasso peer beyond scikit-learn; without `settings`, only celer, where it is strong."""
    if settings is None:
        return [] if data.tall else [peers.celer_path(data, lams)]
    workers = external.adelie(data, lams, settings.adelie_python), external.glmnet(data, lams)
    return [*(each.contender("path") for each in workers), peers.celer_path(data, lams), peers.skglm_path(data, lams)]


def _small_gap(data: Data, lams: np.ndarray) -> Check:
    return lambda coef: duality_gap(data, lams, coef) / (1e-4 if data.single_precision else 1e-6)


def _matches_solution(data: Data, lam: float, allowed: float = 1e-8) -> Check:
    reference = ridge_solution(data, lam)
    return lambda coef: distance(coef, reference) / (1e-3 if data.single_precision else allowed)


def _agrees_with_first(allowed: float) -> Check:
    """Holds every held-out error to the first that it is shown, which is jaxreg's."""
    seen: list[np.ndarray] = []

    def check(answer: np.ndarray | None) -> float:
        if answer is None:
            return 0.0
        seen.append(answer)
        return distance(answer, seen[0]) / allowed

    return check


def _floor(data: Data) -> Callable[[], np.ndarray] | None:
    if not data.tall:
        return None
    X = np.asarray(data.X)
    return lambda: X.T @ X
