import itertools
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import assert_optimal, reference_ridge, some_weights
from scipy import sparse

import jaxreg

SHAPES = [(90, 10), (40, 150)]


def problem(n, p):
    """Mostly zeros, with an empty column and a full one that has a large mean."""
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 2, (n, p)) * (rng.random((n, p)) < 0.2)
    X[:, 0], X[:, 1] = 0, 1e4 + rng.standard_normal(n)
    return X, X[:, 1:6] @ [1, 2, -3, 1, 2] - 1e4 + 0.1 * rng.standard_normal(n)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_ridge(shape, form):
    (X, y), weights = problem(*shape), some_weights(shape[0])
    coef, intercept = reference_ridge(X, y, 0.1, weights)
    for fit in (
        jaxreg.ridge(form(X), y, 0.1, sample_weight=weights),
        jaxreg.path(form(X), y, [0.1], 0.0, sample_weight=weights)[0],
    ):
        assert_allclose(fit.coef, coef, atol=1e-10)
        assert_allclose(fit.predict(form(X)), X @ coef + intercept, atol=1e-9)


@pytest.mark.parametrize("shape", SHAPES)
def test_ridge_with_unpenalised_columns(shape):
    X, y = problem(*shape)
    factor = (np.arange(shape[1]) > 3).astype(float)
    factor[0] = 1
    fit = jaxreg.ridge(sparse.csr_array(X), y, 0.1, penalty_factor=factor)
    assert_allclose(fit.coef, reference_ridge(X, y, 0.1, penalty_factor=factor)[0], atol=1e-9)


@pytest.mark.parametrize(
    ("shape", "method", "fit_intercept"),
    [
        *itertools.product([(90, 10)], ["auto", "fista"], [True, False]),
        ((40, 600), "auto", True),
        ((40, 600), "auto", False),
        ((40, 600), "fista", True),
    ],
)
def test_path(shape, method, fit_intercept):
    X, y = problem(*shape)
    options = {"sample_weight": some_weights(shape[0]), "fit_intercept": fit_intercept}
    options["penalty_factor"] = (np.arange(shape[1]) != 2).astype(float)
    path = jaxreg.path(sparse.csr_array(X), y, 10, 0.9, method=method, **options)
    for lam, fit in zip(path.lams, path, strict=True):
        assert_optimal(X, y, fit, lam, 0.9, **options)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("l1_ratio", "folds"), [(1.0, 3), (0.0, 3), (0.0, "loo")])
def test_cross_validation_matches_dense(shape, l1_ratio, folds):
    X, y = problem(*shape)
    stored, dense = (
        jaxreg.cross_validate(each, y, 10, l1_ratio, folds, tol=1e-12) for each in (sparse.csr_array(X), X)
    )
    assert_allclose(stored.mean_error, dense.mean_error, rtol=1e-6)


def test_dependent_indicator_columns():
    levels = np.arange(90) % 3
    X, y = sparse.csr_array((np.ones(90), (np.arange(90), levels))), levels**2 + np.sin(np.arange(90))
    with pytest.warns(jaxreg.RankWarning, match="columns 0, 1, 2"):
        assert_allclose(jaxreg.ols(X, y).predict(X)[:3], [y[levels == level].mean() for level in range(3)])


@pytest.mark.parametrize("fit", [jaxreg.ridge, jaxreg.lasso])
def test_lam_may_be_traced(fit):
    X, y = problem(40, 150)
    mapped = jax.vmap(lambda lam: fit(sparse.csr_array(X), y, lam).coef)(jnp.array([0.1, 0.3]))
    assert_allclose(mapped[1], fit(X, y, 0.3).coef, atol=1e-3)


def test_nothing_to_find():
    X, y = problem(40, 600)
    for stored in sparse.csr_array(X), sparse.csr_array(X.shape):
        fit = jaxreg.lasso(stored, y, 1e6)
        assert not fit.coef.any()
        assert fit.intercept == pytest.approx(y.mean())


def test_nan_is_named():
    X, y = problem(90, 10)
    X[4, 7] = np.nan
    with pytest.raises(ValueError, match="NaN at row 4, column 7"):
        jaxreg.ols(sparse.csr_array(X), y)


@pytest.mark.parametrize(("shape", "lam"), [((400_000, 500), 0.005), ((1000, 200_000), 0.1)], ids=["tall", "wide"])
@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_never_made_dense(shape, lam, l1_ratio):
    rng = np.random.default_rng(0)
    X = sparse.random_array(shape, density=2e-3, format="csr", random_state=rng)
    y = X @ (rng.random(shape[1]) < 0.02) + 0.01 * rng.standard_normal(shape[0])
    tracemalloc.start()
    (fit := jaxreg.elastic_net(X, y, lam, l1_ratio)).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * shape[0] * shape[1] / 10
    assert np.count_nonzero(fit.coef) >= min(shape) / 100
