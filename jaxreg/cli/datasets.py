"""Data that needs no file, for configs that must work offline."""

from typing import Annotated

import msgspec
import numpy as np
import polars as pl

from jaxreg.cli.options import NonNegative
from jaxreg.tables.options import Count, Options
from jaxreg.tables.sources.names import MAX_COLUMNS

_MAX_CELLS = 200_000_000
Seed = Annotated[int, msgspec.Meta(ge=0)]


class _Dataset(Options, frozen=True, tag_field="name", tag=str.lower):
    """Each has the target column `y`."""


class Diabetes(_Dataset, frozen=True):
    """442 patients, 10 measurements in their own units (Efron, Hastie, Johnstone and Tibshirani, 2004)."""

    def frame(self) -> pl.DataFrame:
        from sklearn.datasets import load_diabetes

        data = load_diabetes(scaled=False)
        return pl.DataFrame(data.data, schema=data.feature_names, orient="row").with_columns(y=data.target)


class Collinear(_Dataset, frozen=True):
    """y = 2·x1 − x2 + 0.5·x3 + noise, where x2 is x1 plus `gap` times noise."""

    rows: Count = 200
    gap: NonNegative = 1e-6
    noise: NonNegative = 0.01
    seed: Seed = 0

    def frame(self) -> pl.DataFrame:
        X, noise = _normal(self.rows, 3, self.seed)
        X[:, 1] = X[:, 0] + self.gap * X[:, 1]
        return _numbered(X, X @ [2, -1, 0.5] + self.noise * noise)


class Sparse(_Dataset, frozen=True):
    """Independent normal columns, of which only the first few, with slopes `coef`, affect y."""

    rows: Count = 100
    columns: Count = 10
    coef: tuple[float, ...] = (5.0, -3.0, 2.0)
    noise: NonNegative = 0.5
    seed: Seed = 0

    def frame(self) -> pl.DataFrame:
        if len(self.coef) > self.columns:
            raise ValueError(f"the data set has {self.columns} columns but {len(self.coef)} values in coef")
        X, noise = _normal(self.rows, self.columns, self.seed)
        return _numbered(X, X[:, : len(self.coef)] @ self.coef + self.noise * noise)


class Quadratic(_Dataset, frozen=True):
    """y = 2x² − 3x + 1 + noise, with x evenly spaced on [−3, 3]."""

    rows: Count = 200
    noise: NonNegative = 1.0
    seed: Seed = 0

    def frame(self) -> pl.DataFrame:
        _, noise = _normal(self.rows, 1, self.seed)
        x = np.linspace(-3, 3, self.rows)
        return pl.DataFrame({"x": x, "y": 2 * x**2 - 3 * x + 1 + self.noise * noise})


class Outliers(_Dataset, frozen=True):
    """y = 2x + 1 + noise, with x even on [0, 10]. A `share` of the rows, all at large x, is moved by `shift`."""

    rows: Count = 200
    share: Annotated[float, msgspec.Meta(ge=0, le=0.5)] = 0.1
    shift: float = -30.0
    noise: NonNegative = 1.0
    seed: Seed = 0

    def frame(self) -> pl.DataFrame:
        _, noise = _normal(self.rows, 1, self.seed)
        x = np.linspace(0, 10, self.rows)
        y = 2 * x + 1 + self.noise * noise
        y[np.linspace(self.rows // 2, self.rows - 1, int(self.share * self.rows)).astype(int)] += self.shift
        return pl.DataFrame({"x": x, "y": y})


Dataset = Diabetes | Collinear | Sparse | Quadratic | Outliers


def _normal(rows: int, columns: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Standard normal X (rows, columns) and noise (rows,)."""
    if rows * columns > _MAX_CELLS or columns > MAX_COLUMNS:
        raise ValueError(f"a generated data set is limited to {_MAX_CELLS:,} cells and {MAX_COLUMNS:,} columns")
    random = np.random.default_rng(seed)
    return random.normal(size=(rows, columns)), random.normal(size=rows)


def _numbered(X: np.ndarray, y: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame(X, schema=[f"x{j + 1}" for j in range(X.shape[1])], orient="row").with_columns(y=y)
