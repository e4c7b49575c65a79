"""Huber and quantile regression, beside scikit-learn, statsmodels and R.

An answer is the intercept and the coefficients for the peers' centred, scaled data; for Huber's loss, then its delta.
"""

import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from importlib import import_module
from timeit import repeat
from typing import Any

import jax
import numpy as np
from sklearn.linear_model import HuberRegressor

import jaxreg
from benchmarks.cases import Case, Settings, Shape
from benchmarks.data import Data, draw_factors
from benchmarks.external import Worker
from benchmarks.race import Contender, Inaccurate, Race, run_race
from benchmarks.report import Bound, Comparison

_ALLOWED = 1e-6  # excess of the objective, as a share of it


def cases(settings: Settings) -> Iterator[Case]:
    for n, p, quantile_target in ((100_000, 25, 5), (5000, 100, 3)):
        shape = settings.shape(n, p)
        yield Case("Median regression", str(shape), partial(_measure, partial(_quantile, 0.5), shape, quantile_target))
        yield Case("Huber", str(shape), partial(_measure, _huber, shape, 8))
    shape = settings.shape(100_000, 25)
    for fit in (jaxreg.quantile, jaxreg.huber):
        yield Case(f"Ten times the rows: {fit.__name__}", str(shape), partial(_growth, fit, shape))


def untuned(settings: Settings) -> Iterator[Case]:
    for n, p, q in ((300, 4, 0.5), (2500, 12, 0.25), (30_000, 60, 0.9), (400_000, 7, 0.1), (1500, 250, 0.5)):
        shape = settings.shape(n, p)
        yield Case(f"Untuned quantile {q}", str(shape), partial(_measure, partial(_quantile, q), shape, 1))
        yield Case("Untuned Huber", str(shape), partial(_measure, _huber, shape, 1))


def _draw(shape: Shape) -> Data:
    """Columns that share latent factors, and noise with heavy tails."""
    data = draw_factors(shape)
    return Data(data.X.astype(float), data.y + np.random.default_rng(1).standard_t(3, shape.n))


def _measure(work: Callable[[Data], Race], shape: Shape, target: float) -> list[Comparison]:
    return run_race(replace(work(_draw(shape)), patience=20, rounds=3), target)


def _ours(data: Data, fit: Callable[..., jaxreg.Fit]) -> list[Contender]:
    def read(found: jaxreg.Fit) -> np.ndarray:
        level = found.predict(data.X.mean(axis=0)[None]) - data.y.mean()
        return np.r_[level, found.coef * data.scale, [] if found.scale is None else 1.345 * found.scale]

    jitted, on_device = jax.jit(fit), jax.device_put((data.X, data.y))
    return [
        Contender("function", partial(fit, data.X, data.y), read),
        Contender("jit, float32", lambda: jax.block_until_ready(jitted(*on_device)), read),
    ]


def _in_r(data: Data, package: str, works: Sequence[str], q: float, tolerance: float) -> list[Contender]:
    workers = (Worker(package, "Rscript", "robust.R", data, np.array([q])).contender(work) for work in works)
    return [replace(each, name=f"R {work}", tolerance=tolerance) for each, work in zip(workers, works, strict=True)]


def _in_statsmodels(run: Callable[[Any, float], np.ndarray], tolerance: float) -> Contender:
    models = partial(import_module, "statsmodels.api")
    return Contender(
        "statsmodels", lambda tol: run(models(), tol), tolerance=tolerance, setup=lambda: nullcontext(models())
    )


def _quantile(q: float, data: Data) -> Race:
    A, y = np.c_[np.ones(len(data.y)), data.Z], data.targets[:, 0]
    ours = _ours(data, partial(jaxreg.quantile, q=q))

    def loss(theta: np.ndarray) -> float:
        residuals = y - A @ theta
        return float((q - (residuals < 0)) @ residuals)

    # The optimum passes through as many rows as it has terms, and their duals lie between q − 1 and q.
    residuals = y - A @ ours[0].read(ours[0].run())
    rows, others = np.split(np.argsort(abs(residuals)), [A.shape[1]])
    duals = np.linalg.solve(A[rows].T, -(q - (residuals[others] < 0)) @ A[others])
    if not (q - 1 <= duals.min() and duals.max() <= q):
        raise Inaccurate("the quantile fit is not at the optimal vertex")
    least = loss(np.linalg.solve(A[rows], y[rows]))
    peers = _in_r(data, "quantreg", ["pfn", "fn"][:: 1 if len(y) > 100 * A.shape[1] else -1], q, 1e-6)
    peers.append(_in_statsmodels(lambda models, tol: models.QuantReg(y, A).fit(q, p_tol=tol).params, 1e-6))
    return Race(ours, peers, lambda theta: (loss(theta) / least - 1) / _ALLOWED)


def _huber(data: Data) -> Race:
    """scikit-learn estimates another scale, so each answer is judged at its own delta."""
    A, y = np.c_[np.ones(len(data.y)), data.Z], data.targets[:, 0]

    def check(answer: np.ndarray) -> float:
        """By what a Newton step would gain."""
        residuals = y - A @ answer[:-1]
        slopes, inliers = np.clip(residuals, -answer[-1], answer[-1]), A[abs(residuals) <= answer[-1]]
        gain = (gradient := slopes @ A) @ np.linalg.solve(inliers.T @ inliers, gradient) / 2
        return float(gain / (slopes @ (residuals - slopes / 2)) / _ALLOWED)

    def by_sklearn(tol: float) -> np.ndarray:
        model = HuberRegressor(epsilon=1.345, alpha=0, tol=tol, max_iter=1000).fit(data.Z, y)
        return np.r_[model.intercept_, model.coef_, 1.345 * model.scale_]

    def by_statsmodels(models: Any, tol: float) -> np.ndarray:
        fit = models.RLM(y, A).fit(tol=tol, conv="coefs")
        return np.r_[fit.params, 1.345 * fit.scale]

    peers = [Contender("scikit-learn", by_sklearn, tolerance=1e-5), *_in_r(data, "MASS", ["rlm"], 0.5, 1e-4)]
    return Race(_ours(data, jaxreg.huber), [*peers, _in_statsmodels(by_statsmodels, 1e-4)], check)


def _growth(fit: Callable[..., jaxreg.Fit], shape: Shape) -> list[Bound]:
    seconds, peaks = [], []
    for data in map(_draw, (shape, shape._replace(n=10 * shape.n))):
        seconds.append(np.median(repeat(partial(fit, data.X, data.y), number=1, repeat=5)))
        tracemalloc.start()
        fit(data.X, data.y)
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    return [
        Bound("time", seconds[1] / seconds[0], 15, "×", f"{1e3 * seconds[0]:.0f} ms, then {1e3 * seconds[1]:.0f} ms"),
        Bound("memory beyond X", peaks[1] / peaks[0], 15, "×", f"{peaks[0]:.0f} MB, then {peaks[1]:.0f} MB"),
    ]
