import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import some_weights
from references import KINDS, assert_as_good_as_highs, assert_stationary, by_highs, hard, pinball
from scipy import sparse
from sklearn import linear_model

import jaxreg
from jaxreg.solvers.robust import certificate, point


def test_engel():
    data = sm.datasets.engel.load().data
    fit = jaxreg.quantile(data[["income"]], data["foodexp"])
    assert (round(fit.intercept, 3), round(fit.coef[0], 5), fit.feature_names) == (81.482, 0.56018, ("income",))


@pytest.mark.parametrize("kind", KINDS)
def test_the_objective_is_that_of_highs(kind):
    X, y = hard(kind)
    for q, lam in (0.5, 0), (0.25, 0.02), (0.999, 0), (1e-6, 0), (0.01, 1e-4):
        for weights in None, some_weights(len(y)):
            fit = jaxreg.quantile(X, y, q, lam, sample_weight=weights)
            assert_as_good_as_highs(X, y, fit, q, lam, weights)


@pytest.mark.parametrize("kind", KINDS)
def test_many_rows_are_solved_exactly_from_a_few(kind):
    X, y = hard(kind, 4000, 9)
    for q, lam, weights in (0.5, 0, None), (0.99, 1e-4, some_weights(len(y))):
        assert_as_good_as_highs(X, y, jaxreg.quantile(X, y, q, lam, sample_weight=weights), q, lam, weights)


@pytest.mark.parametrize("shape", [(120, 5), (25, 80), (300, 260), (2000, 20)])
def test_sparse_and_wide_columns_without_an_intercept(shape):
    X, y = hard("plain", *shape)
    X = X * (abs(X) > 0.8)
    for given, fit_intercept in (X, False), (sparse.csr_array(X), True):
        fit = jaxreg.quantile(given, y, 0.3, 0.05, fit_intercept=fit_intercept)
        assert_as_good_as_highs(X, y, fit, 0.3, 0.05, fit_intercept=fit_intercept)
        assert ((fit.coef == 0) == (abs(by_highs(X, y, 0.3, 0.05, None, fit_intercept)[0]) < 1e-12)).all()


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5])
@pytest.mark.parametrize(
    ("shape", "factor"), [((120, 5), np.array([0, 1, 2, 1, 1])), ((20, 70), 1.0), ((4000, 9), 1.0)]
)
def test_ridge_and_the_elastic_net(shape, factor, l1_ratio):
    (X, y), weights = hard("plain", *shape), some_weights(shape[0])
    fit = jaxreg.quantile(X, y, 0.7, 0.1, l1_ratio, sample_weight=weights, penalty_factor=factor + np.zeros(shape[1]))
    assert_stationary(X, y, fit, 0.1, l1_ratio, q=0.7, weights=weights, factor=factor)


def test_scikit_learns_alpha_is_lam_on_raw_columns():
    X, y = hard("plain")
    expected = linear_model.QuantileRegressor(quantile=0.31, alpha=0.05).fit(3 * X, y)
    assert_allclose(jaxreg.quantile(3 * X, y, 0.31, 0.05, standardize=False).coef, expected.coef_, atol=1e-9)


def test_several_quantiles_and_targets():
    X, y = hard("plain")
    Y = np.c_[y, 1e4 * y**2]
    fit = jaxreg.quantile(X, Y, [0.9, 0.2, 0.5])
    assert (fit.coef.shape, fit.status.shape, fit.predict(X).shape) == ((3, 2, 5), (3,), (3, 120, 2))
    assert_allclose(fit.coef[1, 1], by_highs(X, Y[:, 1], 0.2)[0], rtol=1e-8)
    assert_allclose(fit.intercept[0, 0], by_highs(X, y, 0.9)[1], rtol=1e-8)


def test_the_size_of_an_outlier_changes_nothing():
    X, y = hard("plain")
    near, far = (jaxreg.quantile(X, np.where(np.arange(120) % 9, y, size)) for size in (1e3, 1e100))
    assert_allclose(far.predict(X), near.predict(X), atol=1e-11)


def test_dependent_columns_share_their_coefficient_and_a_constant_gets_none():
    X, y = hard("plain")
    with pytest.warns(jaxreg.RankWarning):
        fit = jaxreg.quantile(np.c_[X, X[:, 0], np.ones(120)], y)
    coef = by_highs(X, y, 0.5)[0]
    assert_allclose(fit.coef, np.r_[coef[0] / 2, coef[1:], coef[0] / 2, 0], atol=1e-6)


def test_masked_rows_may_hold_anything():
    (X, y), weights = hard("plain"), some_weights(120)
    fit = jaxreg.quantile(
        X + np.where(weights, 0, np.nan)[:, None], np.where(weights, y, np.inf), sample_weight=weights
    )
    assert_as_good_as_highs(X, y, fit, 0.5, weights=weights)


def test_an_unfinished_fit_warns_and_its_gap_is_a_bound():
    X, y = hard("plain")
    with pytest.warns(jaxreg.ConvergenceWarning, match="raise max_iter"):
        fit = jaxreg.quantile(X, y, max_iter=2)
    coef, intercept = by_highs(X, y, 0.5)
    found, least, null = (
        pinball(y - each, 0.5).mean() for each in (fit.predict(X), X @ coef + intercept, np.median(y))
    )
    assert 1e-6 < (found - least) / null <= fit.optimality


@pytest.mark.parametrize("fit", [jaxreg.quantile, jaxreg.huber])
def test_the_certificate_does_not_take_the_solvers_word(fit, monkeypatch):
    def moved(design, root, objective, theta, *rest):
        return certificate.certify(design, root, objective, theta + 0.01, *rest)

    monkeypatch.setattr(point, "certify", moved)
    with pytest.warns(jaxreg.ConvergenceWarning):
        assert not fit(*hard("plain")).converged


@pytest.mark.parametrize("q", [0, 1, -0.1, 50, np.nan, [0.5, 1.0], [], [[0.5]], None])
def test_a_bad_q_is_refused(q):
    with pytest.raises(ValueError, match=r"^q (must be (strictly between 0 and 1|one number)|is required)"):
        jaxreg.quantile(*hard("plain"), q)


def test_what_cannot_be_solved_is_refused():
    X, y = hard("plain")
    with pytest.raises(ValueError, match="need the rows"):
        jaxreg.quantile(jaxreg.summarize([(X, y)]), None)
    with pytest.raises(ValueError, match="the limit is 5,000"):
        jaxreg.quantile(sparse.eye_array(6000, format="csr"), np.ones(6000))
    with pytest.raises(ValueError, match="X"):
        jaxreg.quantile(X * np.nan, y)
