"""The benchmark's own checks, in plain NumPy. Coefficients are those of the standardised columns."""

import numpy as np

from benchmarks.data import Data


def block_norms(values: np.ndarray, size: int) -> np.ndarray:
    """(L, p / size) for `values` (L, k, p): the norm over all targets of each run of `size` columns."""
    return np.sqrt((values.reshape(*values.shape[:2], -1, size) ** 2).sum((1, 3)))


def duality_gap(data: Data, lams: np.ndarray, coef: np.ndarray, size: int = 1, jointly: bool = False) -> float:
    """The worst gap over λ and targets, as a share of the null model's loss. `coef` is (L, [k,] p).

    It is the lasso's, or that for groups of `size` columns; `jointly` makes the targets one problem.
    """
    coef = np.asarray(coef, float).reshape(len(lams), -1, data.X.shape[1])
    w, weights, gaps = data.shares, lams * size**0.5, []
    for chosen in [slice(None)] if jointly else [slice(j, j + 1) for j in range(coef.shape[1])]:
        y, beta = data.targets.T[chosen], coef[:, chosen]
        residual = y - (data.Z @ beta.reshape(-1, beta.shape[-1]).T).T.reshape(len(lams), *y.shape)
        residual -= (residual @ w)[..., None]  # the intercept, where Z is sparse and so not centred
        squares = (residual**2 @ w).sum(1)
        residual *= w
        correlations = (data.Z.T @ residual.reshape(-1, len(w)).T).T.reshape(beta.shape)
        shrink = weights / np.maximum(block_norms(correlations, size).max(1), weights)  # makes the dual point feasible
        primal = squares / 2 + weights * block_norms(beta, size).sum(1)
        dual = shrink * (y * residual).sum((1, 2)) - shrink**2 * squares / 2
        gaps.append((primal - dual) / ((y**2 @ w).sum() / 2))
    return float(np.max(gaps))


def ridge_solution(data: Data, lam: float) -> np.ndarray:
    """(k, p) coefficients; at `lam=0`, those of least norm."""
    root = np.sqrt(data.shares)[:, None]
    Z, y = root * data.Z, root * data.targets
    if lam == 0:
        return np.linalg.lstsq(Z, y, rcond=None)[0].T
    return np.linalg.solve(Z.T @ Z + lam * np.eye(Z.shape[1]), Z.T @ y).T


def distance(answer: np.ndarray, reference: np.ndarray) -> float:
    """The largest difference, relative to the largest entry."""
    return float(abs(np.reshape(answer, np.shape(reference)) - reference).max() / np.abs(reference).max())
