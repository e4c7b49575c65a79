"""Huber and quantile regression, beside scikit-learn, statsmodels and R.

An answer is the intercept and the coefficients for the peers' centred, scaled data; for Huber's loss, then its delta.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import jax
import numpy as np
from sklearn.linear_model import HuberRegressor

import jaxreg
from benchmarks.data import Data
from benchmarks.external import Worker
from benchmarks.race import Contender, Inaccurate, Race
from benchmarks.works.interfaces import Through, contenders

THRESHOLD = 1.345
_ALLOWED = 1e-6  # excess of the objective, as a share of it


def _ours(
    data: Data, through: Through, fit: Callable[..., jaxreg.Fit], estimator: Callable[[], Any]
) -> list[Contender]:
    return contenders(data, through, fit, estimator, partial(_answer, data))


def _answer(data: Data, result: Any) -> np.ndarray:
    fit = jax.device_get(getattr(result, "result_", result))
    level = fit.intercept + np.asarray(data.X).mean(0, float) @ fit.coef - data.y.mean(dtype=float)
    return np.r_[level, fit.coef * data.scale, [] if fit.scale is None else THRESHOLD * fit.scale]


def _in_r(data: Data, package: str, works: Sequence[str], q: float, tolerance: float) -> list[Contender]:
    workers = (Worker(package, "Rscript", "robust.R", data, np.array([q])).contender(work) for work in works)
    return [replace(each, name=f"R {work}", tolerance=tolerance) for each, work in zip(workers, works, strict=True)]


def _in_statsmodels(run: Callable[[Any, float], np.ndarray], tolerance: float) -> Contender:
    models = partial(import_module, "statsmodels.api")
    return Contender(
        "statsmodels", lambda tol: run(models(), tol), tolerance=tolerance, setup=lambda: nullcontext(models())
    )


def quantile(data: Data, through: Through, q: float) -> Race:
    A, y = np.c_[np.ones(len(data.y)), data.Z], data.targets[:, 0]
    ours = _ours(data, through, partial(jaxreg.quantile, q=q), lambda: jaxreg.QuantileRegressor(q))

    def loss(theta: np.ndarray) -> float:
        residuals = y - A @ theta
        return float((q - (residuals < 0)) @ residuals)

    # The optimum passes through as many rows as it has terms, and their duals lie between q − 1 and q.
    residuals = y - A @ _answer(data, jaxreg.quantile(np.asarray(data.X, float), data.y.astype(float), q))
    rows, others = np.split(np.argsort(abs(residuals)), [A.shape[1]])
    duals = np.linalg.solve(A[rows].T, -(q - (residuals[others] < 0)) @ A[others])
    if not (q - 1 <= duals.min() and duals.max() <= q):
        raise Inaccurate("the quantile fit is not at the optimal vertex")
    least = loss(np.linalg.solve(A[rows], y[rows]))
    peers = _in_r(data, "quantreg", ["pfn", "fn"][:: 1 if len(y) > 100 * A.shape[1] else -1], q, 1e-6)
    peers.append(_in_statsmodels(lambda models, tol: models.QuantReg(y, A).fit(q, p_tol=tol).params, 1e-6))
    return Race(ours, peers, lambda theta: (loss(theta) / least - 1) / _ALLOWED)


def huber(data: Data, through: Through) -> Race:
    """scikit-learn estimates another scale, so each answer is judged at its own delta."""
    A, y = np.c_[np.ones(len(data.y)), data.Z], data.targets[:, 0]

    def check(answer: np.ndarray) -> float:
        """By what a Newton step would gain."""
        residuals = y - A @ answer[:-1]
        slopes, inliers = np.clip(residuals, -answer[-1], answer[-1]), A[abs(residuals) <= answer[-1]]
        gain = (gradient := slopes @ A) @ np.linalg.solve(inliers.T @ inliers, gradient) / 2
        return float(gain / (slopes @ (residuals - slopes / 2)) / _ALLOWED)

    def by_sklearn(tol: float) -> np.ndarray:
        model = HuberRegressor(epsilon=THRESHOLD, alpha=0, tol=tol, max_iter=1000).fit(data.Z, y)
        return np.r_[model.intercept_, model.coef_, THRESHOLD * model.scale_]

    def by_statsmodels(models: Any, tol: float) -> np.ndarray:
        fit = models.RLM(y, A).fit(tol=tol, conv="coefs")
        return np.r_[fit.params, THRESHOLD * fit.scale]

    peers = [Contender("scikit-learn", by_sklearn, tolerance=1e-5), *_in_r(data, "MASS", ["rlm"], 0.5, 1e-4)]
    return Race(
        _ours(data, through, jaxreg.huber, lambda: jaxreg.HuberRegressor()),
        [*peers, _in_statsmodels(by_statsmodels, 1e-4)],
        check,
    )
