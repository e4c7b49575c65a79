"""From a pandas frame and a formula to the regression table, beside statsmodels' formula interface."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import jaxreg
from benchmarks.cases import Case, Settings, Shape
from benchmarks.data import draw
from benchmarks.race import Contender, Race, run_race
from benchmarks.report import Comparison

# Rows, numeric columns, the factor's levels, and the terms beside those columns. The first was tuned on.
_TABLES = (1_000_000, 5, 50, "g"), (130_000, 3, 310, "g"), (270_000, 12, 4, "g * x0"), (1_300, 3, 6, "g * x0")
_ALLOWED = 1e-6  # of a standard error


def cases(settings: Settings) -> Iterator[Case]:
    for n, p, levels, terms in _TABLES:
        shape = Shape(max(round(n * settings.scale), 20 * levels), p)
        yield Case(f"Formula with {terms}, {levels} levels", str(shape), partial(_race, shape, levels, terms))


def _race(shape: Shape, levels: int, terms: str) -> list[Comparison]:
    import pandas as pd
    from statsmodels.formula.api import ols

    data, rng = draw(shape), np.random.default_rng(0)
    codes, names = rng.integers(levels, size=shape.n), [f"x{j}" for j in range(shape.p)]
    y, text = data.y + rng.normal(size=levels)[codes], np.array([f"level {k:03}" for k in range(levels)], object)
    frame, formula = (
        pd.DataFrame(data.X, columns=names).assign(g=text[codes], y=y),
        f"y ~ {' + '.join(names)} + {terms}",
    )
    slopes = np.c_[data.X, data.X[:, :1] * (codes[:, None] == np.arange(1, levels))] if "*" in terms else data.X
    coef, stderr = (each[: shape.p] for each in _within_levels(slopes, y, codes))

    def by_jaxreg() -> tuple[np.ndarray, np.ndarray]:
        str(table := jaxreg.inference(formula, frame))
        return table.estimates[1 : 1 + shape.p], table.stderr[1 : 1 + shape.p]

    def by_statsmodels() -> tuple[np.ndarray, np.ndarray]:
        """Not its `summary`, whose tests of the residuals would add to its time."""
        result = ols(formula, frame).fit()
        result.conf_int(), result.pvalues, result.rsquared, result.fvalue
        return result.params[names].to_numpy(), result.bse[names].to_numpy()

    def check(found: tuple[np.ndarray, np.ndarray]) -> float:
        return float((abs(np.subtract(found, (coef, stderr))) / stderr).max() / _ALLOWED)

    return run_race(Race([Contender("function", by_jaxreg)], [Contender("statsmodels", by_statsmodels)], check), 8)


def _within_levels(X: np.ndarray, y: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slopes and their standard errors, with no indicators: each level's means are taken off instead."""
    counts = np.bincount(codes)
    *columns, y = (each - (np.bincount(codes, each) / counts)[codes] for each in (*X.T, y))
    inverse = np.linalg.pinv(X := np.transpose(columns))
    variance = ((y - X @ (inverse @ y)) ** 2).sum() / (len(y) - len(counts) - X.shape[1])
    return inverse @ y, np.sqrt(variance * (inverse**2).sum(axis=1))
