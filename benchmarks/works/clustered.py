"""Regression tables with clustered errors, beside statsmodels and pyfixest."""

from functools import cache
from typing import Any

import numpy as np

import jaxreg
from benchmarks.data import Data
from benchmarks.race import Check, Race, warmed
from benchmarks.works.interfaces import Through, contenders

_ALLOWED = 1e-3  # of a standard error, which float32 meets


def panel(data: Data, counts: tuple[int, ...]) -> tuple[Data, list[np.ndarray]]:
    """The data with an effect for each cluster, and the labels of each way."""
    rng = np.random.default_rng(0)
    labels = [rng.integers(0, count, len(data.y)) for count in counts]
    effects = sum(rng.normal(size=count)[each] for count, each in zip(counts, labels, strict=True))
    return Data(data.X, data.y + effects), labels


def matches_definition(data: Data, labels: list[np.ndarray]) -> Check:
    expected = _by_definition(np.c_[np.ones(len(data.y)), data.X], data.y, labels)
    return lambda found: abs(found / expected - 1).max() / _ALLOWED


def errors(data: Data, through: Through, counts: tuple[int, ...]) -> Race:
    data, labels = panel(data, counts)
    X, y = np.asarray(data.X), data.y
    design, groups = np.c_[np.ones(len(y)), X], labels[0] if len(labels) == 1 else np.transpose(labels)

    def by_statsmodels() -> np.ndarray:
        from statsmodels.regression.linear_model import OLS

        return OLS(y, design).fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=True).bse

    columns, ways = {f"x{j}": column for j, column in enumerate(X.T)}, {f"g{i}": each for i, each in enumerate(labels)}

    @cache
    def frame() -> Any:
        import pandas as pd

        return pd.DataFrame(columns | ways | {"y": y})

    def by_pyfixest() -> np.ndarray:
        import pyfixest

        # "conventional" gives each of two ways its own factor for small samples, as the others do.
        options: dict[str, Any] = {"vcov": {"CRV1": "+".join(ways)}, "ssc": pyfixest.ssc(G_df="conventional")}
        return pyfixest.feols(f"y ~ {' + '.join(columns)}", frame(), **options).se().to_numpy()

    def stderr(X: Any, y: Any) -> Any:
        return jaxreg.inference(X, y, "cluster", clusters=labels).stderr

    peers = [warmed("statsmodels", by_statsmodels), warmed("pyfixest", by_pyfixest)]
    return Race(contenders(data, through, stderr, read=np.asarray), peers, matches_definition(data, labels))


def _by_definition(design: np.ndarray, y: np.ndarray, labels: list[np.ndarray]) -> np.ndarray:
    """The standard errors, from each row's effect on the estimates."""
    (n, k), inverse = design.shape, np.linalg.solve(design.T @ design, design.T)
    effects = inverse * (y - design @ (inverse @ y))

    def variances(labels: np.ndarray) -> np.ndarray:
        names, codes = np.unique(labels, return_inverse=True)
        return np.array([(np.bincount(codes, each) ** 2).sum() for each in effects]) * len(names) / (len(names) - 1)

    both = variances(labels[0] * n + labels[1]) if labels[1:] else 0
    return np.sqrt((sum(map(variances, labels)) - both) * (n - 1) / (n - k))
