"""From a pandas frame and a formula to the regression table, beside statsmodels' formula interface."""

from typing import Any

import numpy as np

import jaxreg
from benchmarks.data import Data
from benchmarks.race import Check, Contender, Race
from benchmarks.works.interfaces import Through

_ALLOWED = 1e-6  # of a standard error


def problem(data: Data, levels: int, terms: str) -> tuple[Any, str, Check]:
    """A frame with a factor g, a formula of the columns and `terms`, and a check of the columns' (coef, stderr)."""
    import pandas as pd

    rng = np.random.default_rng(0)
    codes = rng.integers(levels, size=len(data.y))
    y, text = data.y + rng.normal(size=levels)[codes], np.array([f"level {k:03}" for k in range(levels)], object)
    slopes = np.c_[data.X, data.X[:, :1] * (codes[:, None] == np.arange(1, levels))] if "*" in terms else data.X
    coef, stderr = (each[: len(data.names)] for each in _within_levels(slopes, y, codes))

    def check(found: tuple[np.ndarray, np.ndarray]) -> float:
        return float((abs(np.subtract(found, (coef, stderr))) / stderr).max() / _ALLOWED)

    frame = pd.DataFrame(data.X, columns=data.names).assign(g=text[codes], y=y)
    return frame, f"y ~ {' + '.join(data.names)} + {terms}", check


def table(data: Data, _: Through, levels: int, terms: str) -> Race:
    """Only the function takes a formula to a table."""
    from statsmodels.formula.api import ols

    (frame, formula, check), names = problem(data, levels, terms), data.names

    def by_jaxreg() -> tuple[np.ndarray, np.ndarray]:
        str(found := jaxreg.inference(formula, frame))
        return found.estimates[1 : 1 + len(names)], found.stderr[1 : 1 + len(names)]

    def by_statsmodels() -> tuple[np.ndarray, np.ndarray]:
        """Not its `summary`, whose tests of the residuals would add to its time."""
        result = ols(formula, frame).fit()
        result.conf_int(), result.pvalues, result.rsquared, result.fvalue
        return result.params[names].to_numpy(), result.bse[names].to_numpy()

    return Race([Contender("function", by_jaxreg)], [Contender("statsmodels", by_statsmodels)], check)


def _within_levels(X: np.ndarray, y: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slopes and their standard errors, with no indicators: each level's means are taken off instead."""
    counts = np.bincount(codes)
    *columns, y = (each - (np.bincount(codes, each) / counts)[codes] for each in (*X.T, y))
    X = np.transpose(columns)
    inverse = np.linalg.solve(X.T @ X, X.T)
    variance = ((y - X @ (inverse @ y)) ** 2).sum() / (len(y) - len(counts) - X.shape[1])
    return inverse @ y, np.sqrt(variance * (inverse**2).sum(axis=1))
