import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from problems import assert_optimal, gaussian, reference_ridge, some_weights
from sklearn.linear_model import ElasticNet

import jaxreg

SOLVERS = ["auto", "cd", "fista"]


def assert_path_optimal(X, y, l1_ratio=1.0, lams=40, method="auto", **options):
    path = jaxreg.path(X, y, lams, l1_ratio, method=method, **options)
    assert path.converged.all()
    for lam, fit in zip(path.lams, path, strict=True):
        assert_optimal(X, y, fit, lam, l1_ratio, **options)
    return path


@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
@pytest.mark.parametrize("shape", [(90, 10), (40, 150)])
@pytest.mark.parametrize("options", [{}, {"positive": True}, {"fit_intercept": False}])
def test_matches_scikit_learn(l1_ratio, shape, options):
    (X, y), weights = gaussian(*shape), some_weights(shape[0])
    expected = ElasticNet(0.05, l1_ratio=l1_ratio, tol=1e-14, max_iter=10**6, **options).fit(X, y, weights)
    options = options | {"standardize": False, "sample_weight": weights}
    for method in SOLVERS:
        fit = jaxreg.elastic_net(X, y, 0.05, l1_ratio, method=method, **options)
        assert_allclose(fit.coef, expected.coef_, atol=1e-8, err_msg=method)
        assert ((fit.coef == 0) == (expected.coef_ == 0)).all(), method
        assert fit.intercept == pytest.approx(expected.intercept_, abs=1e-7), method
        assert fit.optimality <= 1e-6, method


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.optimised  # solving outweighs compiling
def test_kkt_along_random_paths(seed):
    rng = np.random.default_rng(seed)
    n, p = [(90, 10), (200, 150), (40, 150), (30, 900)][seed % 4]
    X, y = gaussian(n, p, rho=rng.choice([0, 0.5, 0.99]), seed=seed)
    X[:, 1], X[:, 5] = X[:, 0], 2.5
    y += 8 * X[:, 0] / X[:, 0].std()  # gives a positive fit something to find
    options = {
        "sample_weight": some_weights(n, seed) if rng.random() < 0.5 else None,
        "penalty_factor": rng.uniform(0.5, 2, p) * (np.arange(p) % p < p - rng.choice([0, 2])),
        "positive": bool(rng.random() < 0.3),
        "standardize": bool(rng.random() < 0.7),
    }
    l1_ratio = rng.choice([1.0, 1.0, 0.5, 0.05])
    path = assert_path_optimal(X, y, l1_ratio, **options)
    penalised = options["penalty_factor"] > 0
    assert not path.coef[0, penalised].any()
    assert jaxreg.elastic_net(X, y, 0.999 * path.lams[0], l1_ratio, **options).coef[penalised].any()


@pytest.mark.parametrize(("method", "lams"), [("auto", 100), ("fista", 20)])
def test_gasoline_spectra(shared_data, method, lams):
    table = pd.read_csv(shared_data / "gasoline.csv").to_numpy()
    assert_path_optimal(table[:, 1:], table[:, 0], lams=lams, method=method)


def test_simulated_spectra():
    """Mixtures of 12 broad peaks, at the size of the gasoline data: neighbouring columns are nearly equal."""
    rng = np.random.default_rng(0)
    amounts, centres = rng.uniform(0, 1, (60, 12)), rng.uniform(0, 401, (12, 1))
    X = amounts @ np.exp(-(((np.arange(401) - centres) / 30) ** 2)) + 1e-3 * rng.standard_normal((60, 401))
    assert_path_optimal(X, amounts[:, 0] - amounts[:, 1] + 0.01 * rng.standard_normal(60), lams=100)


def test_hitters_matches_glmnet(shared_data):
    table = pd.read_csv(shared_data / "Hitters.csv", index_col=0).dropna()
    published = json.loads((shared_data / "hitters_glmnet.json").read_text())
    y = table.pop("Salary")
    X = pd.get_dummies(table, prefix_sep="")[published["terms"][1:]].astype(float)
    for entry in published["fits"]:
        lam, is_ridge = float(entry["lambda"]), entry["model"] == "ridge"
        fit = jaxreg.path(X, y, [lam / y.std(ddof=0) if is_ridge else lam], 0.0 if is_ridge else 1.0)[0]
        ours, theirs = (coef * X.std(ddof=0) for coef in (fit.coef, np.array(entry["coef"][1:], float)))
        # The listed distance has two significant digits.
        listed = entry["rel_l2_gap_to_converged_standardised"]
        assert np.linalg.norm(ours - theirs) / np.linalg.norm(ours) == pytest.approx(listed, rel=0.05)


def test_prostate_lasso_and_ridge(shared_data):
    table, book = pd.read_csv(shared_data / "prostate.csv"), json.loads((shared_data / "prostate_esl.json").read_text())
    y, train = table.pop("lpsa"), table.pop("train") == "T"
    X, y, fitted = ((table - table.mean()) / table.std())[train], y[train], book["not_from_the_book"]
    printed = {model: [float(c or 0) for c in book["table_3_3"][model]["coef"]] for model in ("lasso", "ridge")}
    lasso = jaxreg.lasso(X, y, fitted["lasso"]["lambda"])
    ridge = jaxreg.ridge(X, y, fitted["ridge"]["lambda"] / 67, standardize=False)
    # The listed gaps are rounded to four decimals.
    assert abs(np.r_[lasso.intercept, lasso.coef] - printed["lasso"]).max().round(4) <= fitted["lasso"]["max_abs_gap"]
    assert abs(ridge.coef - printed["ridge"][1:]).max().round(4) <= fitted["ridge"]["max_abs_gap_slopes"]


@pytest.mark.parametrize("method", SOLVERS)
def test_sparse_recovery(method):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 10))
    y = X[:, :3] @ [5, -3, 2] + 0.5 * rng.standard_normal(100)
    fit = jaxreg.lasso(X, y, 0.1, method=method)
    assert np.flatnonzero(fit.coef).tolist() == [0, 1, 2]
    assert_optimal(X, y, fit, 0.1)


@pytest.mark.parametrize("method", SOLVERS)
def test_small_lam_keeps_fewer_columns_than_rows(method):
    X = np.random.default_rng(0).standard_normal((50, 100))
    y = X[:, :3] @ [1, -2, 3]
    fit = jaxreg.lasso(X, y, 1e-5, method=method)
    assert np.count_nonzero(fit.coef) <= 49
    assert_optimal(X, y, fit, 1e-5)


@pytest.mark.parametrize("method", SOLVERS)
def test_no_l1_term_is_ridge_or_least_squares(method):
    X, y = gaussian(11, 10)
    assert_allclose(jaxreg.lasso(X, y, 0.0, method=method).coef, reference_ridge(X, y, 0)[0], atol=1e-9)
    assert_allclose(jaxreg.elastic_net(X, y, 0.2, 0.0, method=method).coef, reference_ridge(X, y, 0.2)[0], atol=1e-12)


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
@pytest.mark.parametrize("shape", [(90, 10), (40, 150), (60, 900)])
def test_grid_is_finite_for_a_constant_target(l1_ratio, shape):
    path = jaxreg.path(gaussian(*shape)[0], np.full(shape[0], 0.7), l1_ratio=l1_ratio)
    assert (np.diff(np.log(path.lams)) < 0).all()
    assert not path.coef.any()
    assert (path.intercept == 0.7).all()


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5])
def test_path_keeps_the_callers_order_for_many_targets(l1_ratio):
    X, y = gaussian(90, 10)
    Y, lams = np.c_[y, X[:, 2] - y], [0.01, 5.0, 0.0, 0.3, 0.3]
    path = jaxreg.path(X, Y, lams, l1_ratio)
    assert path.coef.shape == (5, 2, 10)
    assert_allclose(path.predict(X)[3], X @ path[3].coef.T + path[3].intercept)
    for i, lam in enumerate(lams):
        for j in range(2):
            assert_optimal(X, Y[:, j], jaxreg.Params(path.coef[i, j], path.intercept[i, j]), lam, l1_ratio)


@pytest.mark.parametrize("shape", [(90, 10), (20, 50)])
@pytest.mark.parametrize("free", [0, 2])
def test_ridge_path(shape, free):
    (X, y), weights = gaussian(*shape), some_weights(shape[0])
    options = {
        "sample_weight": weights,
        "penalty_factor": np.linspace(0.5, 2, shape[1]) * (np.arange(shape[1]) >= free),
    }
    path = jaxreg.path(X, y, 8, 0.0, **options)
    for lam, fit in zip(path.lams, path, strict=True):
        assert_allclose(fit.coef, reference_ridge(X, y, lam, **options)[0], atol=1e-10)


@pytest.mark.parametrize("lam", [0.3, 0.02, 0.002])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_one_fit_on_many_columns(lam, offset):
    X, y = gaussian(2000, 400)
    fit = jaxreg.lasso(np.asfortranarray(X + offset), y, lam)
    assert_optimal(X, y, jaxreg.Params(fit.coef, y.mean() - X.mean(0) @ fit.coef), lam)


@pytest.mark.parametrize("lam", [1e-4, 1e-7])
def test_supports_too_ill_conditioned_for_descent(lam):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 200)
    powers, y = x[:, None] ** np.arange(1, 11), np.sin(9 * x) + 0.1 * rng.standard_normal(200)
    assert_optimal(powers, y, jaxreg.lasso(powers, y, lam), lam)
    X, noise = rng.standard_normal((40, 150)), rng.standard_normal(40)
    assert_optimal(X, noise, fit := jaxreg.lasso(X, noise, lam), lam)
    assert np.count_nonzero(fit.coef) == 39


@pytest.mark.parametrize(("method", "lam"), [("auto", 1e-7), ("cd", 1e-2), ("fista", 1e-2)])
def test_targets_solved_in_groups(method, lam):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (200, 1))
    powers, Y = x ** np.arange(1, 11), np.sin(np.arange(11) * x) + 0.1 * rng.standard_normal((200, 11))
    fit = jaxreg.lasso(powers, Y, lam, method=method)
    for y, coef, intercept in zip(Y.T, fit.coef, fit.intercept, strict=True):
        assert_optimal(powers, y, jaxreg.Params(coef, intercept), lam)


def test_a_support_far_larger_than_the_rows():
    X, y = gaussian(20, 3000)
    assert_optimal(X, y, fit := jaxreg.elastic_net(X, y, 100.0, 3e-4), 100.0, 3e-4)
    assert np.count_nonzero(fit.coef) > 2048


def test_wide_path_stays_within_three_times_the_data():
    X = np.random.default_rng(0).standard_normal((200, 100_000))
    y = X[:, :5].sum(1) + X[:, 5]
    tracemalloc.start()
    path = jaxreg.path(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.nbytes
    assert_optimal(X, y, path[-1], path.lams[-1])


@pytest.mark.parametrize("method", SOLVERS)
def test_running_out_of_iterations_warns_and_a_warm_start_needs_none(method):
    X, y = gaussian(90, 10, rho=0.99)
    with pytest.warns(jaxreg.ConvergenceWarning, match="max_iter"):
        short = jaxreg.lasso(X, y, 1e-3, method=method, max_iter=2)
    assert (short.converged, short.n_iter) == (False, 2)
    assert short.optimality > 1e-6
    fit = jaxreg.lasso(X, y, 1e-3, method=method, init=short)
    assert_optimal(X, y, fit, 1e-3)
    assert jaxreg.lasso(X, y, 1e-3, method=method, init=fit).n_iter <= 1
