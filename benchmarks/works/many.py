"""Rolling and grouped fits beside polars-ols, and rows that arrive one at a time beside a plain sum."""

from contextlib import nullcontext
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxreg
from benchmarks.accuracy import distance
from benchmarks.data import Data
from benchmarks.race import Contender, Race, warmed
from benchmarks.works.interfaces import Through, contenders

_CHECKED = 20  # fits that are compared with LAPACK's
_ALLOWED = 1e-3  # which float32 and the peer's running sums both meet


def rolling(data: Data, through: Through, window: int | None) -> Race:
    ends = np.linspace(window or 100, len(data.y), _CHECKED, dtype=int)
    sets = {end - 1: slice(end - window if window else 0, end) for end in ends.tolist()}

    def by_polars(frame: Any, y: Any, columns: list[Any]) -> Any:
        options = {"add_intercept": True, "mode": "coefficients"}
        return frame.select(y.least_squares.rolling_ols(*columns, window_size=window or len(data.y), **options))

    return _race(data, through, lambda X, y: jaxreg.rolling(X, y, window), by_polars, sets, None)


def by_group(data: Data, through: Through, size: int) -> Race:
    labels = np.random.default_rng(0).permutation(len(data.y)) % (len(data.y) // size)
    sets = {label: labels == label for label in np.linspace(0, labels.max(), _CHECKED, dtype=int).tolist()}

    def by_polars(frame: Any, y: Any, columns: list[Any]) -> Any:
        return frame.group_by("g").agg(y.least_squares.ols(*columns, add_intercept=True, mode="coefficients")).sort("g")

    return _race(data, through, lambda X, y: jaxreg.by_group(X, y, labels), by_polars, sets, labels)


def _race(data: Data, through: Through, fit: Any, by_polars: Any, sets: dict[int, Any], labels: Any) -> Race:
    X, y, checked = np.asarray(data.X), data.y, list(sets)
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

    ours = contenders(data, through, fit, read=of_ours)
    peer = Contender("polars-ols", lambda: by_polars(*table()), of_peer, setup=lambda: nullcontext(table()))
    return Race(ours, [peer], lambda coef: distance(coef, expected[:, :-1]) / _ALLOWED)


def updates(data: Data) -> Race:
    p = data.X.shape[1]
    expected, rows = np.linalg.lstsq(data.X, data.y)[0], jax.device_put((data.X, data.y))

    @jax.jit
    def by_summary(X: jax.Array, y: jax.Array) -> jax.Array:
        summary = jax.lax.scan(lambda s, row: (s.update(*row), None), jaxreg.Summary.empty(p), (X, y))[0]
        return jaxreg.ols(summary, fit_intercept=False).coef

    @jax.jit
    def by_sums(X: jax.Array, y: jax.Array) -> jax.Array:
        def add(sums: Any, row: Any) -> tuple[Any, None]:
            return (sums[0] + jnp.outer(row[0], row[0]), sums[1] + row[0] * row[1]), None

        return jnp.linalg.solve(*jax.lax.scan(add, (jnp.zeros((p, p)), jnp.zeros(p)), (X, y))[0])

    ours = Contender("jit", lambda: np.asarray(by_summary(*rows)))
    peer = warmed("sum of outer products", lambda: np.asarray(by_sums(*rows)))
    return Race([ours], [peer], lambda coef: distance(coef, expected) / _ALLOWED)
