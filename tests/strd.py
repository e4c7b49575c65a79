"""NIST's least-squares problems that need no file, and their exact answers by mpmath. It shares no code with jaxreg."""

import json
from functools import cache

import numpy as np
from oracle import MP

WAMPLER = tuple(f"Wampler{i}" for i in range(1, 6))
BUILT_IN = ("NoInt1", "NoInt2", "Longley", *WAMPLER)
MEASURED = ("Norris", "Pontius", "Filip")  # observations, which only the reference data holds


def published(folder, name):
    """The raw powers as columns, y, and NIST's certified values."""
    certified = json.loads((folder / "nist" / "certified.json").read_text())[name]
    table = np.loadtxt(folder / "nist" / f"{name}.csv", delimiter=",", skiprows=1)
    X = table[:, 1:] ** np.arange(1, certified["degree"] + 1) if table.shape[1] == 2 else table[:, 1:]
    return X, table[:, 0], certified


@cache
def built_in(name):
    """As `published`, for a name in `BUILT_IN` or "like Filip". Like NIST's, the answers are for the decimal data."""
    x, y, degree = _table(name)
    x, y = (np.vectorize(lambda value: MP.mpf(str(value)), otypes=[object])(each) for each in (x, y))
    X, X_rounded = (each.reshape(len(y), -1) ** np.arange(1, degree + 1) for each in (x, x.astype(float)))
    intercept = not name.startswith("NoInt")
    return X_rounded, y.astype(float), {"degree": degree, "intercept": intercept} | least_squares(X, y, intercept)


def _table(name):
    """x, y and the degree of the polynomial."""
    if name == "Longley":
        from statsmodels.datasets import longley

        data = longley.load_pandas()
        return data.exog.to_numpy(), data.endog.to_numpy(), 1
    if name == "NoInt1":
        return np.arange(60, 71), np.arange(130, 141), 1
    if name == "NoInt2":
        return np.array([4, 5, 6]), np.array([3, 4, 4]), 1
    if name == "like Filip":  # a noisy step, with Filip's size, range and degree
        rng = np.random.default_rng(0)
        x = rng.uniform(-9, -3, 82).round(9)
        return x, (0.85 + 0.06 * np.tanh(2 * x + 13) + 0.003 * rng.standard_normal(82)).round(4), 10
    x = np.arange(21)
    powers = x[:, None] ** np.arange(6)
    if name == "Wampler2":
        return x, powers @ 10 ** np.arange(5, -1, -1) / 10**5, 5
    # Wampler's residuals are orthogonal to every quintic, so that each coefficient stays 1 however large they are.
    residuals = 2048 * (-1) ** x
    residuals[::4] = 759, 2523, 1838, 1838, 2523, 759
    assert not (residuals @ powers).any()
    return x, powers.sum(1) + {"Wampler1": 0, "Wampler3": 1, "Wampler4": 100, "Wampler5": 10_000}[name] * residuals, 5


def least_squares(X, y, intercept=True):
    """What NIST certifies, by the normal equations in 90 digits. X and y hold mpmath's numbers."""
    design = np.c_[np.ones(len(y), int), X] if intercept else X
    inverse = np.array(MP.inverse(MP.matrix((design.T @ design).tolist())).tolist())
    coef = inverse @ (y @ design)
    squares = MP.chop(((y - design @ coef) ** 2).sum(), 1e-60)
    variance = squares / (len(y) - len(coef))
    return {
        "coef": coef.astype(float),
        "stderr": np.sqrt((variance * inverse.diagonal()).astype(float)),
        "residual_sd": float(MP.sqrt(variance)),
        "r2": float(1 - squares / ((y - intercept * y.mean()) ** 2).sum()),
    }
