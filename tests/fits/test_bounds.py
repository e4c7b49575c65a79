"""Bounds on the coefficients."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from blocks import awkward, violation
from differences import assert_derivatives
from numpy.testing import assert_allclose, assert_array_equal
from problems import gaussian, hard, some_weights
from scipy import optimize
from sklearn import linear_model

import jaxreg

LOWER, UPPER = np.array([0.1, -np.inf, -0.3, 0, -1, 0.7]), np.array([np.inf, -0.2, 0.3, 0.1, np.inf, 0.9])


def by_scipy(X, y, bounds, weights=None, penalty_rows=None):
    w = np.ones(len(y)) / len(y) if weights is None else weights / weights.sum()
    A, b = (X - w @ X) * w[:, None] ** 0.5, (y - w @ y) * w**0.5
    if penalty_rows is not None:
        A, b = np.vstack([A, penalty_rows]), np.r_[b, np.zeros(len(penalty_rows))]
    coef = optimize.lsq_linear(A, b, bounds, "bvls", tol=1e-15).x
    return coef, w @ (y - X @ coef)


@pytest.mark.parametrize("seed", range(6))
def test_least_squares_and_ridge_match_scipy_and_sit_exactly_on_the_bounds(seed):
    (X, y), weights = gaussian(50, 6, rho=0.9, seed=seed), some_weights(50)
    options, differences = {"bounds": (LOWER, UPPER), "sample_weight": weights}, np.diff(np.eye(6), axis=0)
    for fit, penalty_rows in (
        (jaxreg.ols(X, y, **options), None),
        (jaxreg.ols(scipy.sparse.csr_array(X), y, **options), None),
        (jaxreg.ols(jaxreg.summarize([(X, y, weights)]), bounds=(LOWER, UPPER)), None),
        (jaxreg.ridge(X, y, 0.25, standardize=False, **options), 0.5 * np.eye(6)),
        (jaxreg.ridge(X, y, 0.25, penalty_matrix=differences, **options), 0.5 * differences),
    ):
        coef, intercept = by_scipy(X, y, (LOWER, UPPER), weights, penalty_rows)
        assert_allclose(np.r_[fit.coef, fit.intercept], np.r_[coef, intercept], atol=1e-10)
        on_bound = np.isclose(coef, LOWER) | np.isclose(coef, UPPER)
        assert on_bound.any() and fit.converged
        assert_array_equal((fit.coef == LOWER) | (fit.coef == UPPER), on_bound)


@pytest.mark.parametrize("shape", [(80, 12), (30, 40)])
def test_non_negative_least_squares(shape):
    X, y = gaussian(*shape, noise=3)
    expected = linear_model.LinearRegression(positive=True).fit(X, y)
    for model in (jaxreg.LinearRegression(positive=True), jaxreg.LinearRegression(bounds=(0, None))):
        assert_allclose(model.fit(X, y).coef_, expected.coef_, atol=1e-9)
        assert_array_equal(model.coef_ == 0, expected.coef_ == 0)


@pytest.mark.parametrize("design", ["powers", "near copies", "mixed scales"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.filterwarnings("ignore::jaxreg.RankWarning")
def test_ill_conditioned_columns(design, seed):
    X, y, _ = hard(design, 60, 8, seed)
    limit = 3 * y.std() / X.std(0)
    fit = jaxreg.ols(X, y, bounds=(-limit, limit / 10))
    coef = by_scipy(X / X.std(0), y, (-3 * y.std(), 0.3 * y.std()))[0] / X.std(0)
    losses = [np.var(y - (X - X.mean(0)) @ each) for each in (fit.coef, coef)]
    assert fit.status <= jaxreg.Status.RANK_DEFICIENT and losses[0] <= losses[1] + 1e-10 * y.var()


@pytest.mark.parametrize("shape", [(70, 15), (18, 40), (15, 600)])
@pytest.mark.parametrize("seed", range(3))
def test_lasso_paths_meet_their_optimality_conditions(shape, seed):
    (X, y, weights, _), rng, p = awkward(*shape, seed), np.random.default_rng(seed), shape[1]
    X[:, 1] = rng.normal(size=len(y))
    lower = rng.choice([-np.inf, -0.1, 0, 0.02], p, p=[0.3, 0.3, 0.3, 0.1])
    bounds, l1_ratio = (lower, rng.choice([0.02, 0.3, np.inf], p)), [1.0, 0.5, 1.0][seed]
    path = jaxreg.path(X, y, 10, l1_ratio, bounds=bounds, sample_weight=weights, tol=1e-10)
    assert path.converged.all()
    assert_array_equal(path[0].coef, lower.clip(0))
    for fit, lam in zip(path, path.lams, strict=True):
        assert violation(X, y, fit, lam, np.arange(p), 1, l1_ratio, weights, bounds=bounds) < 1e-6
        assert abs(weights @ (y - fit.predict(X))) < 1e-9


def test_the_grid_starts_where_a_coefficient_first_leaves_the_point_nearest_zero():
    X, y = gaussian(50, 6)
    top = jaxreg.path(X, y, 2, bounds=(LOWER, UPPER)).lams[0]
    nearest = np.clip(0, LOWER, UPPER)
    assert_array_equal(jaxreg.lasso(X, y, top * (1 + 1e-9), bounds=(LOWER, UPPER)).coef, nearest)
    assert (jaxreg.lasso(X, y, top * (1 - 1e-6), bounds=(LOWER, UPPER)).coef != nearest).any()


@pytest.mark.optimised
def test_float32_under_jit_and_vmap_with_traced_bounds():
    X, y = gaussian(50, 6, rho=0.95)
    uppers = np.array([UPPER, UPPER + 1, UPPER - 0.5], np.float32)
    fit_within = jax.jit(jax.vmap(lambda X, upper: jaxreg.ols(X, y, bounds=(LOWER, upper)), (None, 0)))
    fits = jax.device_get(fit_within(X, uppers))
    assert fits.status.tolist() == [0, 0, jaxreg.Status.INVALID_INPUT] and np.isnan(fits.coef[2]).all()
    for coef, upper in zip(fits.coef[:2], uppers, strict=False):
        expected = by_scipy(X, y, (LOWER, upper))[0]
        assert_allclose(coef, expected, atol=1e-5)
        assert_array_equal(
            (coef == LOWER.astype(np.float32)) | (coef == upper), np.isclose(expected, [LOWER, upper]).any(0)
        )


def test_derivatives():
    X, y = gaussian(30, 6)

    def fit(X, y, lam, lower, upper):
        return jaxreg.elastic_net(X, y, lam, bounds=(lower, upper)).params

    with jax.enable_x64(True):
        assert_derivatives(fit, X, y, 0.05, LOWER, UPPER)


def test_each_training_set_keeps_the_bounds():
    (X, y), folds, lams = gaussian(48, 6), np.arange(48) % 3, [1e-3, 0.1, 1.0]
    errors = np.zeros((3, 48))
    for i, lam in enumerate(lams):
        for test in (folds == fold for fold in range(3)):
            coef, intercept = by_scipy(X[~test], y[~test], (LOWER, UPPER), penalty_rows=lam**0.5 * np.eye(6))
            errors[i, test] = (y[test] - X[test] @ coef - intercept) ** 2
    with pytest.warns(jaxreg.GridWarning):
        model = jaxreg.RidgeCV(lams, cv=folds, bounds=(LOWER, UPPER), standardize=False).fit(X, y)
    assert_allclose(model.cv_result_.mean_error, errors.mean(1), rtol=1e-6)


@pytest.mark.parametrize("lam", [0.0, 0.1])
def test_every_solver_agrees(lam):
    X, y = gaussian(50, 6)
    comparison = jaxreg.compare(X, y, lam, 0.5, bounds=(LOWER, UPPER), optimizers=["accelerated", "lbfgs"])
    for row in comparison.rows:
        assert row.fit.converged
        assert violation(X, y, row.fit, lam, np.arange(6), 1, 0.5, bounds=(LOWER, UPPER)) < 1e-5


@pytest.mark.filterwarnings("ignore::jaxreg.RankWarning")
def test_training_on_dependent_columns_stays_within_the_bounds():
    X, y = gaussian(50, 6)
    X[:, 1] = -X[:, 0]
    fit = jaxreg.train(X, y, positive=True)
    expected = linear_model.LinearRegression(positive=True).fit(X, y)
    assert (fit.coef >= 0).all()
    assert_allclose(fit.predict(X), expected.predict(X), atol=1e-4)


def test_bounds_by_name_may_leave_columns_out():
    X, y = gaussian(50, 3)
    fit = jaxreg.ols(pd.DataFrame(X, columns=list("abc")), y, bounds=({"c": 5.0}, {"a": -4.0}))
    assert_allclose(fit.coef, by_scipy(X, y, ([-np.inf, -np.inf, 5], [-4, np.inf, np.inf]))[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": ([0, 2, 0], 1)}, "bounds of column 1 cross"),
        ({"bounds": (None, -1), "positive": True}, "cross.*positive=True"),
        ({"bounds": (np.nan, 1)}, "must not be NaN"),
        ({"bounds": (np.inf, None)}, "no finite coefficient"),
        ({"bounds": ([0, 1], None)}, "lower bound must be one number, or one for each of the 3 columns"),
        ({"bounds": [(0, 1)] * 3}, r"a pair \(lower, upper\)"),
        ({"bounds": (1, 2), "penalty_factor": [1, np.inf, 1]}, "column 1 exclude 0"),
        ({"bounds": (0, 1), "method": "qr"}, 'method="qr" cannot keep bounds'),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.ridge(*gaussian(20, 3), 0.1, **options)
