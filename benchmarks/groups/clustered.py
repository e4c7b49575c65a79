"""Regression tables with clustered errors, beside statsmodels and pyfixest."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import jax
import numpy as np

import jaxreg
from benchmarks.cases import Case, Settings, Shape
from benchmarks.data import draw
from benchmarks.race import Contender, Race, run_race, warmed
from benchmarks.report import Comparison

# Rows, columns, and the clusters in each way. The first was tuned on.
_PANELS = (1_000_000, 5, (100_000,)), (230_000, 34, (47,)), (400_000, 9, (13_000, 60)), (3_000, 3, (150,))
_ALLOWED = 1e-3  # of a standard error, which float32 meets


def cases(settings: Settings) -> Iterator[Case]:
    for n, p, ways in _PANELS:
        shape = Shape(max(round(n * settings.scale), 1000), p)
        counts = tuple(min(count, shape.n // 10) for count in ways)
        work = f"Clustered errors, {' and '.join(f'{count:,}' for count in counts)} clusters"
        yield Case(work, str(shape), partial(_race, shape, counts))


def _race(shape: Shape, counts: tuple[int, ...]) -> list[Comparison]:
    data, rng = draw(shape), np.random.default_rng(0)
    labels = [rng.integers(0, count, shape.n) for count in counts]
    X, y = data.X, data.y + sum(rng.normal(size=count)[each] for count, each in zip(counts, labels, strict=True))
    design, groups = np.c_[np.ones(shape.n), X], labels[0] if len(labels) == 1 else np.transpose(labels)
    expected = _by_definition(design, y, labels)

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

    jitted, on_device = jax.jit(stderr), jax.device_put((X, y))
    ours = [
        Contender("function", partial(stderr, X, y)),
        Contender("jit, float32", lambda: np.asarray(jitted(*on_device))),
    ]
    peers = [
        warmed("statsmodels", by_statsmodels),
        warmed("pyfixest", by_pyfixest),
    ]
    return run_race(Race(ours, peers, lambda found: abs(found / expected - 1).max() / _ALLOWED, rounds=3), target=3)


def _by_definition(design: np.ndarray, y: np.ndarray, labels: list[np.ndarray]) -> np.ndarray:
    """The standard errors, from each row's effect on the estimates."""
    (n, k), inverse = design.shape, np.linalg.pinv(design)
    effects = inverse * (y - design @ (inverse @ y))

    def variances(labels: np.ndarray) -> np.ndarray:
        names, codes = np.unique(labels, return_inverse=True)
        return np.array([(np.bincount(codes, each) ** 2).sum() for each in effects]) * len(names) / (len(names) - 1)

    both = variances(labels[0] * n + labels[1]) if labels[1:] else 0
    return np.sqrt((sum(map(variances, labels)) - both) * (n - 1) / (n - k))
