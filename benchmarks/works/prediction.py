"""`predict` and polynomials, which are both judged by their predictions."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import PolynomialFeatures

import jaxreg
from benchmarks.accuracy import distance
from benchmarks.data import Data
from benchmarks.race import Check, Contender, Race, warmed
from benchmarks.works.interfaces import Through, contenders, jitted

DEGREE = 3
CHECKED_ROWS = 200


def predict(data: Data, through: Through) -> Race:
    """scikit-learn is given jaxreg's coefficients. Under `jit` the bare product is a peer too."""
    X, model = data.X, jaxreg.Ridge(lam=0.1).fit(data.X, data.y)
    fit, theirs = model.result_, LinearRegression().fit(X[:CHECKED_ROWS], data.y[:CHECKED_ROWS])
    theirs.coef_, theirs.intercept_ = model.coef_, model.intercept_
    calls = {"function": partial(fit.predict, X), "estimator": partial(model.predict, X)}
    peers = [Contender("scikit-learn", partial(theirs.predict, X))]
    if "jit" in through:
        calls["jit"] = jitted(lambda fit, X: fit.predict(X), fit, X)
        peers.append(warmed("JAX by hand", jitted(lambda coef, b, X: X @ coef.T + b, *fit.params, X)))
    expected = np.asarray(X, float) @ model.coef_.T + model.intercept_
    return Race([Contender(name, calls[name]) for name in through], peers, _close_to(data, expected))


def polynomial(data: Data, through: Through) -> Race:
    def function(X: Any, y: Any) -> jaxreg.Fit:
        return jaxreg.ols(jaxreg.polynomial_features(X, DEGREE), y)

    def by_sklearn() -> LinearRegression:
        powers = PolynomialFeatures(DEGREE, include_bias=False).fit_transform(data.X)
        return LinearRegression(copy_X=False).fit(powers, data.y)

    def read(result: Any) -> np.ndarray:
        coef, intercept = (result.coef_, result.intercept_) if hasattr(result, "coef_") else result.params
        return checked[:, 1:] @ np.asarray(coef).T + np.asarray(intercept)

    checked, expected = polynomial_solution(data)
    ours = contenders(data, through, function, lambda: jaxreg.PolynomialRegression(DEGREE), read)
    return Race(ours, [Contender("scikit-learn", by_sklearn, read)], _close_to(data, expected))


def polynomial_solution(data: Data) -> tuple[np.ndarray, np.ndarray]:
    """The powers of the first rows, from the constant on, and the fit's values there."""
    powers = PolynomialFeatures(DEGREE).fit_transform(np.asarray(data.X, float))
    return powers[:CHECKED_ROWS], powers[:CHECKED_ROWS] @ np.linalg.lstsq(powers, data.y.astype(float))[0]


def _close_to(data: Data, expected: np.ndarray) -> Check:
    return lambda found: distance(np.asarray(found), expected) / (1e-3 if data.single_precision else 1e-8)
