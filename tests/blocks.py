"""The optimality conditions of group, multi-task and bounded fits, from the rows, sharing no code with jaxreg."""

import numpy as np
from problems import gaussian, some_weights


def awkward(n, p, seed, k=None):
    """X, y, weights and scattered labels: groups of unequal size, one with a column twice, and a constant column."""
    rng = np.random.default_rng(seed)
    X, y = gaussian(n, p, rho=0.9, seed=seed)
    labels = np.random.default_rng(p).integers(p // 3, size=p)
    X[:, 1], X[:, 2], labels[1] = 2 * X[:, 0], 7.0, labels[0]
    if k:
        y = y[:, None] * rng.normal(size=k) + X[:, -2:] @ rng.normal(size=(2, k)) + rng.normal(size=(n, k))
    return X, y, some_weights(n, seed), labels


def violation(X, y, fit, lam, labels=None, share=0.0, l1_ratio=1.0, weights=None, factor=1, raw=False, bounds=None):
    """The largest distance of a block's correlations from its subdifferential, over the sd of y.

    Without `labels`, each column's coefficients for all the targets are a block. `share=1` gives the lasso.
    """
    w = np.ones(len(X)) / len(X) if weights is None else weights / weights.sum()
    y, coef = y.reshape(len(y), -1), np.atleast_2d(np.asarray(fit.coef, float))
    X, y = X - w @ X, y - w @ y
    sd = np.sqrt(w @ X**2)
    sd, varies = np.where(sd > 1e-12, sd, 1), sd > 1e-12
    units = (1.0 if raw else sd) * varies
    l1 = lam * l1_ratio * factor * units
    correlation = (w * (y - X @ coef.T).T) @ X - lam * (1 - l1_ratio) * factor * units**2 * coef
    lower, upper = (np.asarray(each, fit.coef.dtype) for each in bounds or (-np.inf, np.inf))
    assert ((coef >= lower) & (coef <= upper)).all()

    def lengths(values):
        """The length of the block that each entry is in."""
        squares = values**2 + np.zeros(coef.shape)
        return np.sqrt(squares.sum(0) if labels is None else squares @ (labels[:, None] == labels))

    radius, length = (1 - share) * (1 if labels is None else lengths(1)), lengths(l1 * coef)
    left = correlation - share * l1 * np.sign(coef) - radius * l1**2 * coef / np.where(length > 0, length, 1)
    left = np.where(coef == 0, np.sign(left) * np.maximum(abs(left) - share * l1, 0), left)
    left = np.where((coef == lower) & (left < 0) | (coef == upper) & (left > 0), 0, left)
    pull = lengths(left / np.where(l1 > 0, l1, np.inf))
    left = np.where((length == 0) & (l1 > 0), left * np.maximum(1 - radius / np.where(pull > 0, pull, 1), 0), left)
    return (abs(left) / sd).max() / np.sqrt(w @ y**2).max()
