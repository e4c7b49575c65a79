"""Wide data that is long enough to be read by spans of columns on the host, and row by row in JAX."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import some_weights
from sklearn.linear_model import Ridge

import jaxreg
from jaxreg.data.moments import measure
from jaxreg.data.rows import Rows

N, P = 41, 17_001
rng = np.random.default_rng(0)
CENTRED, Y = rng.normal(size=(N, P)) * rng.uniform(0.3, 3, P), rng.normal(3, 1, (N, 2))
OFFSET = (CENTRED + rng.choice([0, 1000], P)).astype(np.float32)


def by_scikit_learn(X, y, lam, weights):
    """The coefficients and the intercept, side by side."""
    X = X.astype(float)
    sd = np.sqrt(np.average((X - np.average(X, 0, weights)) ** 2, 0, weights))
    model = Ridge(lam * weights.sum()).fit(X / sd, y, weights)
    return np.concatenate([model.coef_ / sd, model.intercept_[..., None]], axis=-1)


@pytest.mark.parametrize(
    "X", [CENTRED, OFFSET, np.asfortranarray(OFFSET, float)], ids=["centred", "offset", "by columns"]
)
@pytest.mark.parametrize("weights", [None, some_weights(N)], ids=["plain", "weighted"])
def test_on_the_host(X, weights):
    expected = by_scikit_learn(X, Y, 50.0, np.ones(N) if weights is None else weights)
    for fit in (
        jaxreg.ridge(X, Y, 50.0, sample_weight=weights),
        jaxreg.path(X, Y, [50.0], 0.0, sample_weight=weights)[0],
    ):
        assert_allclose(np.c_[fit.coef, fit.intercept], expected, rtol=1e-9, atol=1e-13)


@pytest.mark.optimised
def test_under_jit_in_float32():
    weights = some_weights(N)
    fit = jax.jit(lambda X, y, weights: jaxreg.ridge(X, y, 50.0, sample_weight=weights))(OFFSET, Y[:, 0], weights)
    expected = by_scikit_learn(OFFSET, Y[:, 0], 50.0, weights)[:-1]
    assert fit.converged
    assert_allclose(fit.coef, expected, rtol=0, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize("k", [1, 2])
def test_traced_moments_and_their_derivative(k):
    def moments(X):
        each = measure(Rows(X, jax.numpy.asarray(Y[:, :k]), None), diagonal=True)
        return each.x_mean, each.xx, each.xy

    with jax.enable_x64():
        values, changes = jax.jit(lambda X: jax.jvp(moments, (X,), (X,)))(X := OFFSET.astype(float))
    expected = X.mean(0), X.var(0), (X - X.mean(0)).T @ Y[:, :k] / N
    for value, change, each, degree in zip(values, changes, expected, (1, 2, 1), strict=True):
        assert_allclose(value, each, atol=1e-10)
        assert_allclose(change, degree * each, atol=1e-10)  # as for any homogeneous function
