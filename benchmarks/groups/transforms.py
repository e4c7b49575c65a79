"""Fits under `jit` and `vmap`, in float64."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxreg
from benchmarks.accuracy import distance, ridge_solution
from benchmarks.cases import Case, Settings, Shape
from benchmarks.data import Data, draw, gaussian
from benchmarks.race import Contender, Race, run_race, warmed
from benchmarks.report.lines import Comparison
from benchmarks.works.linear import RIDGE_LAMS


def cases(settings: Settings) -> Iterator[Case]:
    count, shape = max(round(10_000 * settings.scale), 2), settings.shape(100_000, 100)
    yield Case(
        f"`vmap` of {count:,} OLS fits, from NumPy", "200×10 each, float64", partial(_many_fits, count, np.asarray)
    )
    yield Case(f"`vmap` of {count:,} OLS fits", "200×10 each, float64", partial(_many_fits, count, jax.device_put))
    yield Case("`vmap` of `ridge` over 100 λ", f"{shape}, float64", partial(_many_lams, shape))


def _many_fits(count: int, place: Callable[[np.ndarray], Any]) -> list[Comparison]:
    data = draw(Shape(200 * count, 10))
    X, y = data.X.reshape(count, 200, 10), data.y.reshape(count, 200)
    Z, centred = X - X.mean(1, keepdims=True), y - y.mean(1, keepdims=True)

    def loop() -> np.ndarray:
        return np.array([np.linalg.lstsq(*each, rcond=None)[0] for each in zip(Z, centred, strict=True)])

    with jax.enable_x64():
        raw, prepared = jax.tree.map(place, ((X, y), (Z, centred)))
    ours = Contender("jit", _jitted(jax.vmap(lambda X, y: jaxreg.ols(X, y).coef), *raw))
    mapped = warmed("vmap of jnp.linalg.lstsq", _jitted(jax.vmap(lambda *a: jnp.linalg.lstsq(*a)[0]), *prepared))
    reference = loop()
    race = Race([ours], [Contender("NumPy loop", loop), mapped], lambda coef: distance(coef, reference) / 1e-8)
    return run_race(race, 3)


def _many_lams(shape: Shape) -> list[Comparison]:
    """The data is copied to the device beforehand, or the copy would hide the difference."""
    data = gaussian(shape)
    with jax.enable_x64():
        X, y = jax.device_put((data.X, data.y))

    def fit(X: jax.Array, y: jax.Array, lam: jax.Array) -> jax.Array:
        return jaxreg.ridge(X, y, lam).coef

    grid = Contender("jit", _jitted(jax.vmap(fit, (None, None, 0)), X, y, RIDGE_LAMS), lambda coef: coef[-1])
    single = warmed("one fit under jit", _jitted(fit, X, y, RIDGE_LAMS[-1]))
    return run_race(Race([grid], [single], partial(_error, data)), 0.5)


def _error(data: Data, coef: np.ndarray) -> float:
    return distance(coef * data.scale, ridge_solution(data, RIDGE_LAMS[-1])) / 1e-8


def _jitted(function: Callable[..., jax.Array], *arguments: Any) -> Callable[[], np.ndarray]:
    compiled = jax.jit(function)

    def run() -> np.ndarray:
        with jax.enable_x64():
            return np.asarray(compiled(*arguments))

    return run
