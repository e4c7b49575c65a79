"""Where the size of the input picks the code that runs, the answer is the same on both sides."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from problems import gaussian
from scipy import optimize, sparse

import jaxreg
from jaxreg.fitting.problem import prepare
from jaxreg.solvers.columns import Columns


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_a_long_narrow_type_is_predicted_in_float64(dtype):
    rng = np.random.default_rng(0)
    X = rng.normal(1000, 30, (30_001, 9)).astype(dtype)
    path = jaxreg.path(X[:100], rng.normal(size=(100, 2)), [1.0, 0.1, 0.01], 0.0)
    expected = np.einsum("np,lkp->lnk", X.astype(float), path.coef) + path.intercept[:, None]
    assert_allclose(path.predict(X), expected, rtol=0, atol=1e-12)


def test_a_long_jax_array_is_predicted_alike_under_each_transform():
    rng = np.random.default_rng(0)
    X, y = rng.normal(1000, 1, (140_000, 8)).astype(np.float32), rng.normal(size=100).astype(np.float32)
    lams, on_device = np.float32([0.1, 1.0]), jax.device_put(X)
    fits = [jaxreg.ridge(X[:100], y, lam) for lam in lams]
    expected = [X.astype(float) @ fit.coef + fit.intercept for fit in fits]
    assert_allclose(fits[0].predict(on_device), expected[0], rtol=0, atol=1e-6)
    mapped = jax.jit(jax.vmap(lambda lam, X: jaxreg.ridge(X[:100], y, lam).predict(X), (0, None)))
    assert_allclose(mapped(lams, on_device), expected, rtol=0, atol=1e-5)

    def first(coef, X):
        return dataclasses.replace(fits[0], coef=coef).predict(X)[0]

    by_coef, by_X = jax.grad(first, (0, 1))(fits[0].coef.astype(np.float32), on_device)
    assert_allclose(by_coef, X[0], rtol=1e-6)
    assert_allclose(by_X[:2], [fits[0].coef, np.zeros(8)], rtol=1e-6)


def test_long_arrays_are_each_predicted_by_their_own_model():
    rng = np.random.default_rng(0)
    X = rng.normal(1000, 1, (2, 140_000, 8)).astype(np.float32)
    fits = [jaxreg.ols(rows[:100], rng.normal(size=100)) for rows in X]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *fits)
    program = jax.jit(jax.vmap(lambda fit, rows: fit.predict(rows))).lower(stacked, X).compile()
    expected = [rows.astype(float) @ fit.coef + fit.intercept for fit, rows in zip(fits, X, strict=True)]
    assert_allclose(program(stacked, X), expected, rtol=0, atol=1e-5)
    assert program.memory_analysis().temp_size_in_bytes < 1.5 * X.nbytes


@pytest.mark.parametrize("arrange", [np.float32, np.asfortranarray, lambda X: X + 1e6])
def test_long_rows_reach_the_minibatches_scaled_as_short_ones_are(arrange):
    X = arrange(gaussian(30_011, 9)[0])
    problem = prepare(X, X[:, 0], True, None, True)
    problem.reduce(by_columns=False)
    X = X.astype(float) - X[0]
    assert_allclose(Columns(problem.sample).whole(), (X - X.mean(0)) / X.std(0), atol=1e-12)


@pytest.mark.parametrize("n", [400, 6000])
def test_short_and_long_columns_of_text_get_the_same_features(n):
    words, rooms, prices = ["b", " b", "a", None, "NA"], ["room 1", "room 2"], ["USD 1.50", "USD 20.00"]
    frame = pd.DataFrame({name: np.resize(x, n) for name, x in {"word": words, "room": rooms}.items()})
    frame["price"] = np.repeat(prices, n // 2)
    with pytest.warns(jaxreg.JaxregWarning, match="read the text in price"):
        fit = jaxreg.ridge(frame, np.arange(n), 1.0)
    assert fit.feature_names == ("price", "word=b", "word=(missing)", "room=room 2")
    assert fit.design(frame)[:5].T.tolist() == [[1.5] * 5, [1, 1, 0, 0, 0], [0, 0, 0, 1, 1], [0, 1, 0, 1, 0]]


@pytest.mark.parametrize("q", [0.1, 0.5])
def test_a_long_sparse_quantile_fit_reaches_the_linear_programs_optimum(q):
    rng, n = np.random.default_rng(0), 6000
    level = np.r_[7, 7, 7, rng.integers(7, size=n - 3)]  # the last is rare
    X = sparse.hstack([rng.normal(size=(n, 1)), sparse.eye_array(8, format="csr")[level][:, 1:]], format="csr")
    y = level + rng.standard_t(2, n)
    fit, design = jaxreg.quantile(X, y, q), sparse.hstack([np.ones((n, 1)), X])
    dual = optimize.linprog(-y, A_eq=design.T, b_eq=np.zeros(9), bounds=(q - 1, q))
    residuals = y - fit.predict(X)
    assert fit.converged
    assert_allclose(residuals @ (q - (residuals < 0)), -dual.fun, rtol=1e-10)


@pytest.mark.parametrize("p", [20, 33])
def test_windows_of_many_columns_match_least_squares(p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, p)) + 2 * rng.normal(size=(150, 1)) + 10
    y = X.sum(axis=1) + rng.normal(size=150)
    fits = jaxreg.rolling(X, y, 80)
    for end in (80, 113, 150):
        expected = np.linalg.lstsq(np.c_[np.ones(80), X[end - 80 : end]], y[end - 80 : end])[0]
        assert_allclose(fits.coef[end - 1], expected[1:], rtol=0, atol=1e-11)
