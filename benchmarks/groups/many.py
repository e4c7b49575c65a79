"""Rolling and grouped fits beside polars-ols, and rows that arrive one at a time beside a plain sum."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxreg
from benchmarks.accuracy import distance
from benchmarks.cases import Case, Settings, Shape
from benchmarks.data import draw
from benchmarks.race import Contender, Race, run_race, warmed
from benchmarks.report import Comparison

# Rows, columns, and the rows in a window or group. The first of each was tuned on.
_WINDOWS = (1_000_000, 5, 250), (370_000, 2, 31), (90_000, 11, 1_300), (400_000, 4, None), (20_000, 30, 500)
_GROUPS = (1_000_000, 5, 100), (600_000, 3, 12), (240_000, 27, 900)
_CHECKED = 20  # fits that are compared with LAPACK's
_ALLOWED = 1e-3  # which float32 and the peer's running sums both meet


def cases(settings: Settings) -> Iterator[Case]:
    for n, p, window in _WINDOWS:
        shape = Shape(max(round(n * settings.scale), 2 * (window or 100)), p)
        yield Case(f"Rolling OLS, window {window or 'expanding'}", str(shape), partial(_rolling, shape, window))
    for n, p, size in _GROUPS:
        shape = Shape(max(round(n * settings.scale / size), 2) * size, p)
        yield Case(f"OLS by groups of {size}", str(shape), partial(_groups, shape, size))
    shape = Shape(max(round(10_000 * settings.scale), 500), 100)
    yield Case("Summary.update, row by row", str(shape), partial(_updates, shape))


def _rolling(shape: Shape, window: int | None) -> list[Comparison]:
    ends = np.linspace(window or 100, shape.n, _CHECKED, dtype=int)
    sets = {end - 1: slice(end - window if window else 0, end) for end in ends.tolist()}

    def by_polars(frame: Any, y: Any, columns: list[Any]) -> Any:
        options = {"add_intercept": True, "mode": "coefficients"}
        return frame.select(y.least_squares.rolling_ols(*columns, window_size=window or shape.n, **options))

    return _race(shape, lambda X, y: jaxreg.rolling(X, y, window), by_polars, sets, None, target=2)


def _groups(shape: Shape, size: int) -> list[Comparison]:
    labels = np.random.default_rng(0).permutation(shape.n) // size
    sets = {label: labels == label for label in np.linspace(0, labels.max(), _CHECKED, dtype=int).tolist()}

    def by_polars(frame: Any, y: Any, columns: list[Any]) -> Any:
        return frame.group_by("g").agg(y.least_squares.ols(*columns, add_intercept=True, mode="coefficients")).sort("g")

    return _race(shape, lambda X, y: jaxreg.by_group(X, y, labels), by_polars, sets, labels, target=8)


def _race(shape: Shape, fit: Any, by_polars: Any, sets: dict[int, Any], labels: Any, target: float) -> list[Comparison]:
    data = draw(shape)
    X, y, checked = data.X, data.y, list(sets)
    expected = np.array([np.linalg.lstsq(np.c_[X[rows], np.ones(len(y[rows]))], y[rows])[0] for rows in sets.values()])

    @cache
    def table() -> tuple[Any, Any, list[Any]]:
        import polars as pl
        import polars_ols  # noqa: F401  It adds `least_squares` to expressions

        columns = {f"x{j}": column for j, column in enumerate(X.T)}
        frame = pl.DataFrame(columns | {"y": y} | ({} if labels is None else {"g": labels}))
        return frame, pl.col("y"), [pl.col(name) for name in columns]

    def of_ours(fits: Any) -> np.ndarray:
        return np.asarray(fits.coef)[checked]

    def of_peer(frame: Any) -> np.ndarray:
        return frame["coefficients"].struct.unnest().to_numpy()[checked, :-1]

    jitted, on_device = jax.jit(fit), jax.device_put((X, y))
    ours = [
        Contender("function", partial(fit, X, y), of_ours),
        Contender("jit, float32", lambda: jax.block_until_ready(jitted(*on_device)), of_ours),
    ]
    peer = Contender("polars-ols", lambda: by_polars(*table()), of_peer, setup=lambda: nullcontext(table()))
    return run_race(Race(ours, [peer], lambda coef: distance(coef, expected[:, :-1]) / _ALLOWED, rounds=3), target)


def _updates(shape: Shape) -> list[Comparison]:
    data = draw(shape)
    expected, rows = np.linalg.lstsq(data.X, data.y)[0], jax.device_put((data.X, data.y))

    @jax.jit
    def by_summary(X: jax.Array, y: jax.Array) -> jax.Array:
        summary = jax.lax.scan(lambda s, row: (s.update(*row), None), jaxreg.Summary.empty(shape.p), (X, y))[0]
        return jaxreg.ols(summary, fit_intercept=False).coef

    @jax.jit
    def by_sums(X: jax.Array, y: jax.Array) -> jax.Array:
        def add(sums: Any, row: Any) -> tuple[Any, None]:
            return (sums[0] + jnp.outer(row[0], row[0]), sums[1] + row[0] * row[1]), None

        return jnp.linalg.solve(*jax.lax.scan(add, (jnp.zeros((shape.p, shape.p)), jnp.zeros(shape.p)), (X, y))[0])

    ours = Contender("scan, float32", lambda: np.asarray(by_summary(*rows)))
    peer = warmed("sum of outer products", lambda: np.asarray(by_sums(*rows)))
    return run_race(Race([ours], [peer], lambda coef: distance(coef, expected) / _ALLOWED), target=1 / 5)
