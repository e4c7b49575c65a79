"""Huber and quantile losses in `path`, `cross_validate`, `inference`, `train`, `compare` and the estimators."""

import pickle

import numpy as np
import optax
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import some_weights
from references import assert_stationary, by_highs, hard, pinball, quantile_objective
from sklearn.metrics import mean_pinball_loss

import jaxreg
from jaxreg.losses import Huber, Quantile

X, y = hard("plain")
LOSSES = [Huber(1.5), Quantile(0.33)]


def by_function(loss, X, y, lam, l1_ratio, **options):
    if isinstance(loss, Quantile):
        return jaxreg.quantile(X, y, loss.q, lam, l1_ratio, **options)
    return jaxreg.huber(X, y, lam, l1_ratio, 1.0, loss.delta, **options)


def test_the_losses_are_those_of_optax_and_scikit_learn():
    assert_allclose(Huber(1.5).value(X[:, 0], y), optax.huber_loss(X[:, 0], y, delta=1.5), rtol=1e-4, atol=1e-7)
    assert_allclose(Quantile(0.3).value(X[:, 0], y).mean(), mean_pinball_loss(y, X[:, 0], alpha=0.3))
    assert pickle.loads(pickle.dumps(Huber(np.float64(1.5)))) in {Huber(1.5)} and Huber(0.5) != Quantile(0.5)
    with pytest.raises(ValueError, match="delta must be positive"):
        Huber(0)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.parametrize(("shape", "l1_ratio"), [((120, 5), 1.0), ((120, 5), 0.0), ((30, 70), 0.5)])
def test_a_path_is_optimal_from_the_null_model_down(loss, shape, l1_ratio):
    X, y = hard("plain", *shape)
    factor = np.r_[1 - l1_ratio // 1, np.ones(shape[1] - 1)]
    path = jaxreg.path(X, y, 6, l1_ratio, loss=loss, penalty_factor=factor)
    for lam, fit in zip(path.lams, path, strict=True):
        assert_stationary(X, y, fit, lam, l1_ratio, **vars(loss), factor=factor)
    if l1_ratio:
        assert not path.coef[0, factor > 0].any()
        assert by_function(loss, X, y, 0.99 * path.lams[0], l1_ratio, penalty_factor=factor).coef[factor > 0].any()
    else:
        assert abs(path.coef[0]).max() < 0.01 * abs(path.coef[-1]).max()
        assert_allclose(path.coef[-1], by_function(loss, X, y, 0, 0).coef, atol=0.01)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_cross_validation_is_scored_by_the_loss(loss):
    lams, labels, weights, Y = [1.0, 0.01, 0.0], np.arange(120) % 3, some_weights(120), np.c_[y, X[:, 0] + y**2]
    cv = jaxreg.cross_validate(X, Y, lams, folds=labels, loss=loss, sample_weight=weights, per_target=True)
    for lam, errors in zip(lams, cv.mean_error, strict=True):
        predicted = np.empty_like(Y)
        for test in labels == np.arange(3)[:, None]:
            predicted[test] = by_function(loss, X[~test], Y[~test], lam, 1, sample_weight=weights[~test]).predict(
                X[test]
            )
        assert_allclose(errors, np.average(loss.value(predicted, Y), axis=0, weights=weights), rtol=1e-8)
    expected = by_function(loss, X, y, cv.lam_min[0], 1, sample_weight=weights)
    assert_allclose(cv.fit.predict(X)[:, 0], expected.predict(X), atol=1e-8)


@pytest.mark.parametrize(
    "options",
    [{"positive": True}, {"method": "cd"}, {"init": jaxreg.Params(np.zeros(5), 0.0)}, {"loss": optax.l2_loss}],
)
def test_options_of_squared_loss_are_refused(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} (is for squared loss alone|must be)"):
        jaxreg.path(X, y, **{"loss": Huber(1.0)} | options)


def test_classical_errors_are_those_of_statsmodels():
    data = sm.datasets.stackloss.load()
    expected = sm.RLM(data.endog, sm.add_constant(data.exog)).fit(tol=1e-12)
    table = jaxreg.inference(data.exog, data.endog, loss=Huber(1.345 * expected.scale))
    assert_allclose(table.stderr, expected.bse, rtol=1e-7)
    assert_allclose(table.f_statistic, expected.f_test(np.eye(4)[1:]).fvalue, rtol=1e-6)
    assert "Residual scale 2.4405" in str(table) and np.isnan(table.r2)
    data = sm.datasets.engel.load().data
    expected = sm.QuantReg(data["foodexp"], sm.add_constant(data["income"])).fit(0.25, "iid", p_tol=1e-9)
    assert_allclose(jaxreg.inference(data["income"], data["foodexp"], loss=Quantile(0.25)).stderr, expected.bse, 1e-5)


def test_hubers_sandwich_with_weights_and_lags():
    weights, A = some_weights(120), sm.add_constant(X)
    for cov, lags in ("HC0", None), ("newey-west", 1):
        table = jaxreg.inference(X, y, cov, loss=Huber(1.5), sample_weight=weights, lags=lags)
        residuals = y - A @ table.estimates
        bread = np.linalg.inv((A.T * weights * (abs(residuals) <= 1.5)) @ A)
        scores = (A.T * weights * np.clip(residuals, -1.5, 1.5)).T[weights > 0]
        lagged = scores[1:].T @ scores[:-1] * (lags or 0) / 2
        assert_allclose(table.covariance, bread @ (scores.T @ scores + lagged + lagged.T) @ bread, atol=1e-12)


def test_a_quantiles_sandwich_finds_the_true_errors_under_uneven_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(0.2, 2, 40_000)
    A, density = sm.add_constant(x), np.exp(-(0.6745**2) / 2) / (2 * np.pi) ** 0.5 / x
    bread = np.linalg.inv((A.T * density) @ A)
    expected = np.diag(0.75 * 0.25 * bread @ A.T @ A @ bread) ** 0.5
    table = jaxreg.inference(x, x * rng.standard_normal(len(x)), "HC0", loss=Quantile(0.75))
    assert_allclose(table.stderr, expected, rtol=0.06)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_frequency_weights_are_repeated_rows(loss, cov):
    counts = np.arange(120) % 4
    table = jaxreg.inference(X, np.c_[y, y], cov, loss=loss, sample_weight=counts, weight_type="frequency")
    expected = jaxreg.inference(X.repeat(counts, axis=0), y.repeat(counts), cov, loss=loss)
    assert_allclose(table.stderr[1], expected.stderr, rtol=1e-7)


def test_errors_that_are_not_defined_are_refused():
    for message, options in {
        "least squares alone": {"cov": "HC3"},
        "unequal weights": {"sample_weight": some_weights(120)},
        "half of the rows lie on the fit": {"y": y * (np.arange(120) % 4 == 0)},
    }.items():
        with pytest.raises(ValueError, match=message):
            jaxreg.inference(X, **{"y": y} | options, loss=Quantile())
    with pytest.raises(ValueError, match="kind='mean'"):
        jaxreg.inference(X, y, loss=Quantile()).predict_interval(X)


def test_train_reaches_the_exact_quantile_and_its_gap_is_a_bound():
    loss, lam = Quantile(0.33), 0.1
    coef, intercept = by_highs(X, y, 0.33, lam)
    least = quantile_objective(X, y, coef, intercept, 0.33, lam)
    fit = jaxreg.train(X, y, lam, 1.0, loss=loss)
    assert fit.converged and ((fit.coef == 0) == (abs(coef) < 1e-12)).all() and not fit.coef.all()
    assert_allclose(fit.coef, coef, atol=1e-3)
    with pytest.warns(jaxreg.ConvergenceWarning):
        early = jaxreg.train(X, y, lam, 1.0, loss=loss, max_iter=20)
    excess = quantile_objective(X, y, *early.params, 0.33, lam) - least
    assert 1e-6 < excess / pinball(y - np.quantile(y, 0.33), 0.33).mean() <= early.optimality


def test_compare_holds_a_run_against_the_exact_fit():
    runs = {"gd": "gd", "short": {"optimizer": "gd", "max_iter": 2}}
    found = jaxreg.compare(X, y, 0.1, loss=Huber(1.5), optimizers=runs)
    assert [row.status.name for row in found.rows] == ["CONVERGED", "CONVERGED", "NOT_CONVERGED"]
    assert found.best.name == "exact" and found["gd"].coef_distance < 1e-5
    for row in found.rows:
        size = abs(y - row.fit.predict(X))
        expected = np.where(size < 1.5, size**2 / 2, 1.5 * (size - 0.75)).mean()
        assert_allclose(row.objective, expected + 0.05 * row.fit.coef**2 @ X.var(axis=0), rtol=1e-12)


def test_the_estimators_call_the_functions():
    huber, quantile = jaxreg.HuberRegressor(0.1, threshold=2.0).fit(X, y), jaxreg.QuantileRegressor(0.8, 0.01).fit(X, y)
    assert_stationary(X, y, huber.result_, 0.1, 0.0, delta=2 * huber.scale_)
    assert_allclose(pickle.loads(pickle.dumps(quantile)).coef_, by_highs(X, y, 0.8, 0.01)[0], atol=1e-9)
    assert not hasattr(jaxreg.HuberRegressor(), "partial_fit")
    with pytest.raises(ValueError, match="q must be one number"):
        jaxreg.QuantileRegressor([0.1, 0.9]).fit(X, y)
