import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import some_weights
from references import KINDS, NORMAL_MEDIAN, assert_as_good_as_highs, assert_stationary, hard
from scipy import sparse
from sklearn import linear_model

import jaxreg


def test_stackloss():
    data = sm.datasets.stackloss.load()
    fit = jaxreg.huber(data.exog, data.endog)
    assert np.r_[fit.intercept, fit.coef].round(4).tolist() == [-41.0265, 0.8294, 0.9261, -0.1278]
    assert round(fit.scale, 2) == 2.44


@pytest.mark.parametrize("n", [120, 4001])
def test_statsmodels_agrees(n):
    X, y = hard("plain", n)
    expected = sm.RLM(y, sm.add_constant(X), sm.robust.norms.HuberT(1.1)).fit(tol=1e-13, conv="coefs", maxiter=500)
    fit = jaxreg.huber(X, y, threshold=1.1)
    assert_allclose(np.r_[fit.intercept, fit.coef, fit.scale], np.r_[expected.params, expected.scale], rtol=1e-9)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "zeros"])
@pytest.mark.parametrize("n", [120, 4000])
def test_the_fit_is_stationary_at_its_own_scale(kind, n):
    X, y = hard(kind, n)
    for lam, l1_ratio in (0, 0), (0.05, 0), (0.05, 1), (0.05, 0.5):
        fit = jaxreg.huber(X, y, lam, l1_ratio)
        assert_allclose(fit.scale, np.median(abs(y - fit.predict(X))) / NORMAL_MEDIAN, rtol=1e-8)
        assert_stationary(X, y, fit, lam, l1_ratio, delta=1.345 * fit.scale)


@pytest.mark.parametrize("shape", [(120, 5), (20, 70), (150, 260)])
@pytest.mark.parametrize("scale", [1e-3, 1.0])
def test_a_given_scale_on_sparse_and_wide_columns(shape, scale):
    (X, y), weights = hard("plain", *shape), some_weights(shape[0])
    X = X * (abs(X) > 0.5)
    for given, l1_ratio in (X, 0.0), (sparse.csr_array(X), 0.7):
        fit = jaxreg.huber(given, y, 0.1 * scale, l1_ratio, scale=scale, sample_weight=weights)
        assert_allclose(fit.scale, scale)
        assert_stationary(X, y, fit, 0.1 * scale, l1_ratio, delta=1.345 * scale, weights=weights)


@pytest.mark.parametrize("threshold", [0.05, 0.5])
def test_the_scale_is_met_with_few_inliers(threshold):
    for seed in range(4):
        X, y = hard("plain", 9, 2, seed)
        fit = jaxreg.huber(X, y, 0.02, 1.0, threshold)
        assert_allclose(fit.scale, np.median(abs(y - fit.predict(X))) / NORMAL_MEDIAN, rtol=1e-8)
        assert_stationary(X, y, fit, 0.02, 1.0, delta=threshold * fit.scale)


def test_scikit_learn_agrees_at_its_own_scale():
    X, y = hard("plain")
    expected = linear_model.HuberRegressor(epsilon=1.2, alpha=0, tol=1e-10).fit(X, y)
    assert_allclose(jaxreg.huber(X, y, threshold=1.2, scale=expected.scale_).coef, expected.coef_, atol=1e-4)


def test_without_outliers_it_is_the_elastic_net():
    X, y = hard("plain")
    options = {"standardize": False, "penalty_factor": [0, 1, 2, np.inf, 1], "fit_intercept": False}
    expected = jaxreg.elastic_net(X, y, 0.2, 0.5, tol=1e-12, **options)
    assert_allclose(jaxreg.huber(X, y, 0.2, 0.5, scale=1e6, **options).coef, expected.coef, atol=1e-8)


def test_whole_weights_are_repeated_rows_and_targets_have_their_own_scales():
    (X, y), counts = hard("plain"), np.arange(120) % 4
    fit = jaxreg.huber(X, np.c_[y, 1e5 * y], sample_weight=counts)
    expected = jaxreg.huber(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(np.c_[fit.coef, fit.scale], np.outer([1, 1e5], np.r_[expected.coef, expected.scale]), rtol=1e-9)


@pytest.mark.parametrize("share", [0.0, 0.2])
def test_the_scale_is_zero_if_most_rows_fit_exactly(share):
    X, noise = hard("plain")
    fit = jaxreg.huber(X, X @ np.arange(5) + 3 + noise * (np.arange(120) < 120 * share))
    assert fit.converged and fit.scale == 0
    assert_allclose(np.r_[fit.intercept, fit.coef], [3, 0, 1, 2, 3, 4], atol=1e-11)


def test_at_a_scale_of_zero_the_fit_is_the_median_regression():
    X, y = hard("plain")
    y = y * (np.arange(120) % 4 == 0)
    fit = jaxreg.huber(X, y)
    assert fit.scale == 0
    assert_as_good_as_highs(X, y, fit, 0.5)
    constant = jaxreg.huber(X, np.full(120, 7.0))
    assert (constant.scale, constant.intercept, constant.coef.any()) == (0, 7, False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": 0.0}, "scale must be positive"),
        ({"scale": [1.0, 2.0]}, "scale must be one number"),
        ({"threshold": np.inf}, "threshold must be positive and finite"),
        ({"lam": -1.0}, "lam must be"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.huber(*hard("plain"), **options)
