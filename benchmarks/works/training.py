"""`train`, beside a plain optax loop and scikit-learn's stochastic gradient descent."""

from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from sklearn.linear_model import SGDRegressor

import jaxreg
from benchmarks import handwritten
from benchmarks.accuracy import matches_solution, ridge_solution
from benchmarks.data import Data
from benchmarks.race import Contender, Race, warmed
from benchmarks.works.interfaces import FUNCTION, Through, contenders
from benchmarks.works.linear import floors

_EXCESS = 0.05  # of the least loss: the noise of the last minibatches keeps every answer some way from it


def full_batch(data: Data, through: Through = FUNCTION, steps: int = 500) -> Race:
    options: dict[str, Any] = {"optimizer": "adam", "learning_rate": 0.05, "tol": None, "max_iter": steps}
    ours = contenders(data, through, partial(jaxreg.train, **options), lambda: jaxreg.GDRegressor(**options))
    return Race(ours, [_optax_scan(data, 0.05, steps)], matches_solution(data, 0, 1e-3), floors(data))


def minibatches(data: Data, through: Through = FUNCTION) -> Race:
    """Adam takes the fewest whole epochs that hold 300 steps. `SGDRegressor` takes the fewest that pass the check."""
    n = len(data.y)
    size = int(np.clip(n // 300, 16, 256))
    steps = -(-300 // (n // size)) * (n // size)
    schedule = optax.cosine_decay_schedule(0.03, steps)
    options: dict[str, Any] = {"optimizer": "adam", "learning_rate": schedule, "batch_size": size, "max_iter": steps}
    ours = contenders(data, through, partial(jaxreg.train, **options), lambda: jaxreg.GDRegressor(**options))

    def by_sklearn(tolerance: float) -> np.ndarray:
        model = SGDRegressor(penalty=None, fit_intercept=False, tol=None, max_iter=round(1 / tolerance), random_state=0)
        return model.fit(*data.for_peers).coef_

    def loss(coef: np.ndarray) -> float:
        return float(np.mean((data.targets[:, 0] - data.Z @ coef) ** 2))

    least = loss(ridge_solution(data, 0)[0])
    peers = [Contender("SGDRegressor", by_sklearn, tolerance=1), _optax_scan(data, schedule, steps, size)]
    return Race(ours, peers, lambda coef: (loss(coef) / least - 1) / _EXCESS)


def _optax_scan(data: Data, learning_rate: Any, steps: int, batch_size: int | None = None) -> Contender:
    """In the precision of the data, which is on the device beforehand."""
    precision = partial(jax.enable_x64, not data.single_precision)
    descend = jax.jit(partial(handwritten.adam, learning_rate=learning_rate, steps=steps, batch_size=batch_size))
    with precision():
        arguments = jax.device_put((np.asarray(data.X), data.y))

    def run() -> np.ndarray:
        with precision():
            return np.asarray(descend(*arguments)) * data.scale

    return warmed("optax scan", run)
