"""The benchmark's own checks, in plain NumPy. Coefficients are those of the standardised columns."""

import numpy as np

from benchmarks.data import Data


def duality_gap(data: Data, lams: np.ndarray, coef: np.ndarray) -> float:
    """The lasso's worst gap over λ and targets, as a share of the null model's loss. `coef` is (L, [k,] p)."""
    coef = np.asarray(coef, float).reshape(len(lams), -1, data.X.shape[1])
    w, gaps = data.shares, []
    for y, beta in zip(data.targets.T, coef.swapaxes(0, 1), strict=True):
        residual = y[:, None] - data.Z @ beta.T
        residual -= w @ residual  # the intercept, where Z is sparse and so not centred
        squares = np.einsum("i,il,il->l", w, residual, residual)
        residual *= w[:, None]
        shrink = lams / np.maximum(abs(data.Z.T @ residual).max(0), lams)  # makes the dual point feasible
        primal = squares / 2 + lams * abs(beta).sum(1)
        dual = shrink * (y @ residual) - shrink**2 * squares / 2
        gaps.append((primal - dual) / (w @ y**2 / 2))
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
