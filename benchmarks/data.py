"""Seeded problems, each in the raw form that jaxreg gets and the standardised form that the peers get."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from importlib import import_module
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.cases import Shape

FOLDS = 10
GRID = 100


@dataclass(frozen=True, eq=False)
class Data:
    """X (n, p) is an array, a pandas frame or a sparse matrix; y is (n,) or (n, k)."""

    X: Any
    y: np.ndarray
    weights: np.ndarray | None = None

    @property
    def tall(self) -> bool:
        return bool(self.X.shape[0] > self.X.shape[1])

    @property
    def single_precision(self) -> bool:
        return bool(self.y.dtype == np.float32)

    @property
    def names(self) -> list[str]:
        return [f"x{j}" for j in range(self.X.shape[1])]

    def astype(self, dtype: Any) -> "Data":
        return replace(self, X=np.asarray(self.X, dtype), y=self.y.astype(dtype))

    @cached_property
    def shares(self) -> np.ndarray:
        """(n,) weights that sum to 1."""
        weights = np.ones(len(self.y)) if self.weights is None else self.weights
        return weights / weights.sum()

    @cached_property
    def _standardised(self) -> tuple[Any, np.ndarray]:
        if sparse.issparse(self.X):
            scale = np.sqrt(self.X.power(2).T @ self.shares - (self.X.T @ self.shares) ** 2)
            scale[scale == 0] = 1
            return (self.X @ sparse.diags_array(1 / scale)).tocsc().sorted_indices(), scale
        Z = np.array(self.X, float)
        Z -= self.shares @ Z
        scale = np.sqrt(np.einsum("i,ij,ij->j", self.shares, Z, Z))
        Z /= scale
        return Z, scale

    @property
    def Z(self) -> Any:
        """Columns of unit sd in float64, centred unless they are sparse."""
        return self._standardised[0]

    @property
    def scale(self) -> np.ndarray:
        return self._standardised[1]

    @cached_property
    def targets(self) -> np.ndarray:
        """(n, k), centred, in float64."""
        y = self.y.reshape(len(self.y), -1).astype(float)
        return y - self.shares @ y

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The weighted means of ZᵀZ (p, p) and of yᵀZ (k, p)."""
        weighted = self.Z if self.weights is None else self.Z * (len(self.y) * self.shares)[:, None]
        return weighted.T @ self.Z / len(self.y), self.targets.T @ weighted / len(self.y)

    @cached_property
    def for_peers(self) -> tuple[Any, np.ndarray]:
        """`Z` and `targets` in the container, memory order and dtype of X and y."""
        Z = self.Z.astype(self.y.dtype, copy=False)
        if hasattr(self.X, "columns"):
            Z = type(self.X)(Z, columns=self.X.columns)
        return Z, self.targets.reshape(self.y.shape).astype(self.y.dtype)

    @cached_property
    def lams(self) -> np.ndarray:
        """The lasso grid, from the least λ that zeroes every coefficient."""
        top = abs(self.Z.T @ (self.shares[:, None] * self.targets)).max()
        return top * np.geomspace(1, 1e-3 if self.tall else 1e-2, GRID)

    @cached_property
    def folds(self) -> np.ndarray:
        """(n,) fold labels."""
        return np.random.default_rng(0).permutation(len(self.y)) % FOLDS


def draw(shape: Shape, targets: int = 1, seed: int = 0) -> Data:
    """Gaussian columns, each correlated ρ with its neighbour."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((shape.n, shape.p))
    for rows in np.array_split(X, -(-shape.n // 4096)):  # in place, so that drawing does not raise the peak memory
        for j in range(1, shape.p):
            rows[:, j] = shape.rho * rows[:, j - 1] + np.sqrt(1 - shape.rho**2) * rows[:, j]
    y = [_response(X, rng) for _ in range(targets)]
    return Data(X, y[0] if targets == 1 else np.column_stack(y))


gaussian = lru_cache(maxsize=4)(draw)


def draw_factors(shape: Shape, targets: int = 1, seed: int = 0) -> Data:
    """float32 columns that owe half of their variance to ten latent factors. Twenty matter to each target."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((shape.n, 10)) @ rng.standard_normal((10, shape.p)) / 10**0.5
    X += rng.standard_normal(X.shape)
    y = np.column_stack([_response(X, rng) for _ in range(targets)])
    return Data(X.astype(np.float32), (y[:, 0] if targets == 1 else y).astype(np.float32))


def draw_sparse(shape: Shape) -> Data:
    """Ten stored entries in the average column: 0.05% of 20,000 rows."""
    rng = np.random.default_rng(0)
    X = sparse.random(shape.n, shape.p, 10 / shape.n, "csc", random_state=rng, data_rvs=rng.standard_normal)
    return Data(X, _response(X, rng))


def with_heavy_tails(data: Data) -> Data:
    return replace(data, y=data.y + np.random.default_rng(1).standard_t(3, len(data.y)))


# Other forms of the same problem. "offsets" puts each column 100 sd from zero, in units of its own.
LAYOUTS: dict[str, Callable[[Data], Data]] = {
    "float32": lambda data: data.astype(np.float32),
    "column-major": lambda data: replace(data, X=np.asfortranarray(data.X)),
    "data frame": lambda data: replace(data, X=import_module("pandas").DataFrame(data.X, columns=data.names)),
    "offsets": lambda data: replace(data, X=(data.X + 100) * np.geomspace(1e-3, 1e3, data.X.shape[1])),
    "weights": lambda data: replace(data, weights=np.random.default_rng(1).exponential(size=len(data.y))),
}


def _response(X: Any, rng: np.random.Generator) -> np.ndarray:
    """Twenty true features, and noise with a third of the signal's sd."""
    n, p = X.shape
    coef = np.zeros(p)
    coef[rng.choice(p, min(20, p), replace=False)] = rng.standard_normal(min(20, p))
    signal = X @ coef
    return signal + signal.std() / 3 * rng.standard_normal(n)
