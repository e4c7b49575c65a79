"""Seeded problems, and reference answers that share no code with jaxreg."""

import numpy as np


def gaussian(n, p, rho=0.5, seed=0, noise=0.3):
    """Columns with neighbour correlation rho, in varied units and with offsets; a few of them matter."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    coef = np.zeros(p)
    coef[rng.choice(p, min(p, 5), replace=False)] = rng.uniform(1, 2, min(p, 5)) * rng.choice([-1, 1], min(p, 5))
    y = X @ coef + 1.5 + noise * rng.standard_normal(n)
    return (X + rng.uniform(-2, 2, p)) * rng.uniform(0.3, 3, p), y


def some_weights(n, seed=0):
    """Unequal, with a few zeros."""
    return np.random.default_rng(seed).uniform(0.2, 3, n) * (np.arange(n) % 7 != 0)


def _centre(X, y, weights, fit_intercept, standardize):
    share = np.ones(len(X)) if weights is None else np.asarray(weights, float)
    share = share / share.sum()
    x_mean, y_mean = share @ X * fit_intercept, share @ y * fit_intercept
    X, y = X - x_mean, y - y_mean
    scales = (
        np.sqrt(share @ X**2) if standardize is True else np.ones(X.shape[1]) if standardize is False else standardize
    )
    return X, y, share, x_mean, y_mean, np.where(scales > 1e-13 * (1 + abs(x_mean)), scales, 1)


def reference_ridge(X, y, lam, sample_weight=None, fit_intercept=True, standardize=True, penalty_factor=1):
    """By `lstsq` on the rows stacked over the penalty; y is (n,)."""
    X, y, share, x_mean, y_mean, scales = _centre(X, y, sample_weight, fit_intercept, standardize)
    penalty = np.diag(np.sqrt(lam * penalty_factor * np.ones(X.shape[1])))
    system = np.vstack([X / scales * np.sqrt(share)[:, None], penalty])
    coef = np.linalg.lstsq(system, np.r_[y * np.sqrt(share), np.zeros(X.shape[1])], rcond=1e-12)[0] / scales
    return coef, y_mean - x_mean @ coef


def assert_optimal(
    X,
    y,
    fit,
    lam,
    l1_ratio=1.0,
    sample_weight=None,
    fit_intercept=True,
    standardize=True,
    penalty_factor=1,
    positive=False,
):
    """The KKT conditions to 1% of each penalty, and for a plain lasso a duality gap of 1e-6, from the rows."""
    centred, target, share, _, _, scales = _centre(X, y, sample_weight, fit_intercept, standardize)
    residual, z = y - X @ fit.coef - fit.intercept, fit.coef * scales
    floor = 1e-11 * np.sqrt(share @ target**2)
    assert abs(share @ residual) <= floor if fit_intercept else fit.intercept == 0
    l1 = lam * l1_ratio * penalty_factor * np.ones(len(z))
    slope = (share * residual) @ centred / scales - lam * (1 - l1_ratio) * penalty_factor * z
    pull = slope if positive else abs(slope)
    assert (np.where(z == 0, pull - l1, abs(slope - l1 * np.sign(z))) <= 0.01 * l1 + floor).all()
    assert not positive or (z >= 0).all()
    if l1_ratio == 1 and l1.all():
        dual = residual / max(1, (pull / l1).max())
        gap = share @ residual**2 / 2 + l1 @ abs(z) - share @ (dual * target - dual**2 / 2)
        assert gap <= 1.001e-6 * (share @ target**2) / 2


HARD_DESIGNS = ("powers", "indicators", "mixed scales", "extreme weights", "near copies")


def hard(design, n, p, seed):
    """X, y and weights on which rounding decides the answer. Each may also have a little of another design."""
    rng = np.random.default_rng(seed)
    X, weights = rng.standard_normal((n, p)), np.ones(n)
    signal = X[:, -2:] @ [1.0, -0.5]
    for kind in {design: 1, (HARD_DESIGNS + (design,) * 5)[rng.integers(10)]: 1}:
        if kind == "powers":
            x, degree = rng.integers(0, 11, n) * 1.0, rng.integers(2, 4)
            X[:, :degree] = (x + rng.choice([10, 100, 2010]))[:, None] ** np.arange(1, degree + 1)
            signal = signal + 3 * np.sin(x / 2)
        elif kind == "indicators":
            levels = rng.integers(3, size=n)
            X[:, 1:4], signal = np.eye(3)[levels], signal + levels
        elif kind == "near copies":
            gap = 10.0 ** rng.uniform(-7, -2)
            X[:, 1], signal = X[:, 0] + gap * X[:, 4], signal + 2 * X[:, 4]
            X[:, 4] = rng.standard_normal(n)
        elif kind == "mixed scales":
            X = X * 10.0 ** rng.uniform(-5, 5, p)
        else:
            weights = 10.0 ** rng.uniform(-3, 3, n) * (rng.random(n) > 0.1)
            weights[: rng.integers(3)] = 10.0 ** rng.uniform(6, 10)
    return X, (signal + 10.0 ** rng.uniform(-2, 0) * rng.standard_normal(n)) * 10.0 ** rng.integers(-2, 3), weights
