"""The formulas of docs/objective.md."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import gaussian, some_weights
from sklearn import linear_model
from sklearn.preprocessing import StandardScaler

import jaxreg

X, y = gaussian(80, 4, noise=2)
WEIGHTS = pytest.mark.parametrize("weights", [np.ones(80), some_weights(80)], ids=["plain", "weighted"])


def assert_same_model(fit, coef, intercept, atol=1e-6):
    assert_allclose(np.r_[fit.intercept, fit.coef], np.r_[intercept, coef], atol=atol)


def from_glmnet(lam, alpha, sd):
    total = alpha + (1 - alpha) / sd
    return lam * total, alpha / total


@WEIGHTS
def test_scikit_learns_ridge_alpha_is_the_weight_sum_times_lam(weights):
    theirs = linear_model.Ridge(alpha=weights.sum() * 0.3).fit(X, y, weights)
    ours = jaxreg.ridge(X, y, 0.3, sample_weight=weights, standardize=False)
    assert_same_model(ours, theirs.coef_, theirs.intercept_, atol=1e-12)


@WEIGHTS
@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
def test_scikit_learns_elastic_net_alpha_is_lam(weights, l1_ratio):
    theirs = linear_model.ElasticNet(alpha=0.3, l1_ratio=l1_ratio, tol=1e-14).fit(X, y, weights)
    ours = jaxreg.elastic_net(X, y, 0.3, l1_ratio, sample_weight=weights, standardize=False)
    assert_same_model(ours, theirs.coef_, theirs.intercept_)


@WEIGHTS
def test_standardize_is_a_standard_scaler_in_front(weights):
    scaler = StandardScaler().fit(X, sample_weight=weights)
    theirs = linear_model.Lasso(alpha=0.3, tol=1e-14).fit(scaler.transform(X), y, weights)
    assert_allclose(jaxreg.lasso(X, y, 0.3, sample_weight=weights).coef, theirs.coef_ / scaler.scale_, atol=1e-6)


@WEIGHTS
@pytest.mark.parametrize("l1_ratio", [1.0, 0.4, 0.0])
def test_statsmodels_alpha_is_lam_times_each_penalty_factor(weights, l1_ratio):
    factors = np.array([1, 0, 2, 0.5])
    model = sm.WLS(y, sm.add_constant(X), weights)
    theirs = model.fit_regularized(alpha=np.r_[0, 0.1 * factors], L1_wt=l1_ratio, cnvrg_tol=1e-13, maxiter=5000).params
    ours = jaxreg.elastic_net(X, y, 0.1, l1_ratio, sample_weight=weights, standardize=False, penalty_factor=factors)
    assert_same_model(ours, theirs[1:], theirs[0])


@pytest.mark.parametrize("index", range(5))
def test_glmnet_on_hitters(shared_data, index):
    published = json.loads((shared_data / "hitters_glmnet.json").read_text())
    table = pd.read_csv(shared_data / "Hitters.csv", index_col=0).dropna()
    salary, theirs = table.pop("Salary").to_numpy(), published["fits"][index]
    columns = pd.get_dummies(table, prefix_sep="", drop_first=True)[published["terms"][1:]].to_numpy(float)
    lam, l1_ratio = from_glmnet(float(theirs["lambda"]), float(theirs["model"] == "lasso"), salary.std())
    ours = jaxreg.elastic_net(columns, salary, lam, l1_ratio).coef * columns.std(axis=0)
    expected = np.array(theirs["coef"][1:], float) * columns.std(axis=0)
    # glmnet stopped early; its distance from the optimum is given to two digits.
    distance = np.linalg.norm(ours - expected) / np.linalg.norm(ours)
    assert distance == pytest.approx(theirs["rel_l2_gap_to_converged_standardised"], rel=0.05)
    assert ((ours == 0) == (expected == 0)).all()


def test_glmnets_mix_is_the_elastic_net_on_y_of_unit_sd():
    sd, scaled = (50 * y).std(), StandardScaler().fit_transform(X)
    theirs = linear_model.ElasticNet(alpha=8 / sd, l1_ratio=0.5, tol=1e-14).fit(scaled, 50 * y / sd)
    lam, l1_ratio = from_glmnet(8, 0.5, sd)
    assert_allclose(jaxreg.elastic_net(scaled, 50 * y, lam, l1_ratio).coef, sd * theirs.coef_, rtol=1e-6)
    back = l1_ratio + (1 - l1_ratio) * sd
    assert_allclose([lam * back, l1_ratio / back, l1_ratio], [8, 0.5, sd / (1 + sd)])
