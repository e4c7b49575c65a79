"""The benchmark's own checks, in plain NumPy. Coefficients are those of the standardised columns."""

import numpy as np

from benchmarks.data import Data
from benchmarks.race import Check


def block_norms(values: np.ndarray, size: int) -> np.ndarray:
    """(L, p / size) for `values` (L, k, p): the norm over all targets of each run of `size` columns."""
    return np.sqrt((values.reshape(*values.shape[:2], -1, size) ** 2).sum((1, 3)))


def residual_sums(data: Data, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For `coef` (L, k, p), the weighted means of r² (L, k), of r·y (L, k) and of r·Z (L, k, p), for residuals r."""
    w, y = data.shares, data.targets.T
    if data.tall:
        gram, products = data.moments
        correlations = products - coef @ gram
        with_y = y**2 @ w - (coef * products).sum(-1)
        return with_y - (coef * correlations).sum(-1), with_y, correlations
    residual = y - (data.Z @ coef.reshape(-1, coef.shape[-1]).T).T.reshape(len(coef), *y.shape)
    residual -= (residual @ w)[..., None]  # the intercept, where Z is sparse and so not centred
    correlations = (data.Z.T @ (residual * w).reshape(-1, len(w)).T).T.reshape(coef.shape)
    return residual**2 @ w, (residual * y) @ w, correlations


def duality_gap(
    data: Data, lams: np.ndarray, coef: np.ndarray, size: int = 1, jointly: bool = False, l1_ratio: float = 1
) -> float:
    """The worst gap over λ and targets, as a share of the null model's loss. `coef` is (L, [k,] p).

    It is the elastic net's, or that for groups of `size` columns; `jointly` makes the targets one problem.
    """
    coef = np.asarray(coef, float).reshape(len(lams), -1, data.X.shape[1])
    all_squares, with_y, correlations = residual_sums(data, coef)
    l2 = lams[:, None] * (1 - l1_ratio)  # its term is the loss of p more rows
    all_squares, correlations = all_squares + l2 * (coef**2).sum(-1), correlations - l2[..., None] * coef
    weights, null, gaps = lams * l1_ratio * size**0.5, data.shares @ data.targets**2 / 2, []
    for chosen in [slice(None)] if jointly else [slice(j, j + 1) for j in range(coef.shape[1])]:
        squares, largest = all_squares[:, chosen].sum(1), block_norms(correlations[:, chosen], size).max(1)
        shrink = weights / np.maximum(largest, weights)  # makes the dual point feasible
        primal = squares / 2 + weights * block_norms(coef[:, chosen], size).sum(1)
        dual = shrink * with_y[:, chosen].sum(1) - shrink**2 * squares / 2
        gaps.append((primal - dual) / null[chosen].sum())
    return float(np.max(gaps))


def ridge_solution(data: Data, lam: float) -> np.ndarray:
    """(k, p) coefficients; at `lam=0`, those of least norm."""
    if lam > 0 and data.tall:
        gram, products = data.moments
        return np.linalg.solve(gram + lam * np.eye(len(gram)), products.T).T
    root = np.sqrt(data.shares)[:, None]
    Z, y = root * data.Z, root * data.targets
    if lam == 0:
        return np.linalg.lstsq(Z, y, rcond=None)[0].T
    return np.linalg.solve(Z @ Z.T + lam * np.eye(len(Z)), y).T @ Z


def small_gap(data: Data, lams: np.ndarray, l1_ratio: float = 1) -> Check:
    return lambda coef: duality_gap(data, lams, coef, l1_ratio=l1_ratio) / (1e-4 if data.single_precision else 1e-6)


def matches_solution(data: Data, lam: float, allowed: float = 1e-8) -> Check:
    reference = ridge_solution(data, lam)
    return lambda coef: distance(coef, reference) / (1e-3 if data.single_precision else allowed)


def distance(answer: np.ndarray, reference: np.ndarray) -> float:
    """The largest difference, relative to the largest entry."""
    return float(abs(np.reshape(answer, np.shape(reference)) - reference).max() / np.abs(reference).max())
