"""Hard problems for the robust fits, and answers that share no code with jaxreg."""

import numpy as np
from scipy import optimize, sparse, stats

NORMAL_MEDIAN = stats.norm.ppf(0.75)
KINDS = (
    "plain", "ties", "binary", "zeros", "duplicated", "rare", "sorted", "correlated", "units", "gross", "leverage",
    "quiet",
)  # fmt: skip


def hard(kind, n=120, p=5, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    if kind == "ties":
        X = rng.integers(0, 3, (n, p)).astype(float)
    elif kind == "rare":
        X[:, :2] = 0
        X[3, 0] = X[[5, 6, n - 1], 1] = 1
    elif kind == "correlated":
        X = 1e-3 * X + rng.standard_normal((n, 1))
    elif kind == "leverage":
        X = rng.standard_cauchy((n, p))
    y = X @ rng.standard_normal(p) + rng.standard_t(2, n) * (1e-6 if kind == "quiet" else 1)
    if kind in ("ties", "binary", "zeros"):
        y = {"ties": y.round(), "binary": 1.0 * (y > 0), "zeros": np.maximum(y - np.quantile(y, 0.7), 0)}[kind]
    elif kind in ("duplicated", "sorted"):
        rows = np.argsort(y) if kind == "sorted" else rng.integers(0, n // 5, n)
        X, y = X[rows], y[rows]
    elif kind == "units":
        X, y = (X + 100) * np.geomspace(1e-3, 1e3, p), 1e6 * y
    elif kind == "gross":
        y[::17] = 1e5
    return X, y


def standardised(X, weights=None, fit_intercept=True):
    """The scaled columns, the rows' shares, and the columns' means and sds."""
    X = X.toarray() if sparse.issparse(X) else X
    share = np.ones(len(X)) if weights is None else weights
    share = share / share.sum()
    mean = share @ X * fit_intercept
    sd = np.sqrt(share @ (X - mean) ** 2)
    return (X - mean) / sd, share, mean, sd


def pinball(residuals, q):
    return np.maximum(q * residuals, (q - 1) * residuals)


def quantile_objective(X, y, coef, intercept, q, lam=0.0, weights=None, fit_intercept=True):
    Z, share, mean, sd = standardised(X, weights, fit_intercept)
    return share @ pinball(y - Z @ (coef * sd) - (intercept + mean @ coef), q) + lam * abs(coef) @ sd


def by_highs(X, y, q, lam=0.0, weights=None, fit_intercept=True):
    """`coef` and `intercept`, as the multipliers of the dual linear programme."""
    Z, share, mean, sd = standardised(X, weights, fit_intercept)
    (n, p), unit = Z.shape, y.std()
    room = n * np.r_[0, np.full(p, lam)]
    found = optimize.linprog(
        np.r_[-y / unit, 0 * room],
        A_eq=np.c_[np.r_[np.full((1, n), fit_intercept), Z.T], np.eye(p + 1)],
        b_eq=0 * room,
        bounds=np.c_[np.r_[(q - 1) * n * share, -room], np.r_[q * n * share, room]],
        method="highs-ds",
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    theta = -found.eqlin.marginals * unit
    return theta[1:] / sd, theta[0] * fit_intercept - mean @ (theta[1:] / sd)


def assert_as_good_as_highs(X, y, fit, q, lam=0.0, weights=None, fit_intercept=True):
    problem = q, lam, weights, fit_intercept
    ours, theirs = (quantile_objective(X, y, *each, *problem) for each in (fit.params, by_highs(X, y, *problem)))
    rounding = 4 * np.finfo(float).eps * (abs(X) @ abs(fit.coef) + abs(y)).mean()  # of a residual
    assert fit.converged and ours <= theirs * (1 + 1e-9) + rounding


def assert_stationary(X, y, fit, lam, l1_ratio, *, q=None, delta=None, weights=None, factor=1.0):
    """The KKT conditions. For a quantile, the slopes of the rows on the fit are found by bounded least squares."""
    Z, share, _, sd = standardised(X, weights)
    A, z, residuals = np.c_[np.ones(len(y)), Z], np.r_[0, fit.coef * sd], y - fit.predict(X)
    penalty = lam * np.r_[0, np.broadcast_to(factor, len(sd))]
    l1, size = l1_ratio * penalty, delta or 1
    on_fit = abs(residuals) < (1e-8 * y.std() if q else 0)
    slopes = (q - (residuals < 0)) * ~on_fit if q else np.clip(residuals, -delta, delta)
    missing = (1 - l1_ratio) * penalty * z + l1 * np.sign(z) - (share * slopes) @ A
    held = (z == 0) & (l1 > 0)
    if on_fit.any() or held.any():
        unknown = np.c_[A[on_fit].T * share[on_fit], np.diag(l1)[:, held]]
        bounds = np.transpose([(q - 1, q)] * on_fit.sum() + [(-1, 1)] * held.sum() if q else [(-1, 1)] * held.sum())
        missing = optimize.lsq_linear(unknown, missing, bounds, "bvls", tol=1e-15).fun
    assert fit.converged and abs(missing).max() < 1e-8 * size
