"""Each script is run as it stands, and what it leaves behind is checked against another source."""

import runpy
from pathlib import Path

import jax
import numpy as np
import statsmodels.api as sm
from problems import reference_ridge
from scipy import optimize
from sklearn.linear_model import Lasso
from sklearn.metrics import r2_score


def run(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"), run_name="__main__")


def test_own_loop_ends_at_the_lasso():
    script = run("own_loop")
    X, y, coef = script["X"], script["y"], np.asarray(script["solution"].coef)
    expected = Lasso(alpha=script["lam"], tol=1e-12).fit(X / X.std(axis=0), y).coef_ / X.std(axis=0)
    np.testing.assert_allclose(coef, expected, atol=1e-4)
    np.testing.assert_array_equal(coef == 0, expected == 0)
    assert (coef == 0).sum() >= 5


def test_lambda_grid_matches_separate_fits():
    script = run("lambda_grid")
    fits = [reference_ridge(script["X_train"], script["y_train"], lam) for lam in script["lams"].tolist()]
    scores = [r2_score(script["y_valid"], script["X_valid"] @ coef + intercept) for coef, intercept in fits]
    np.testing.assert_allclose(script["scores"], scores, atol=1e-4)
    assert 0 < script["best"] < len(scores) - 1


def test_bootstrap_matches_robust_standard_errors_in_bounded_memory():
    script = run("bootstrap")
    expected = sm.OLS(script["y"], sm.add_constant(script["X"])).fit(cov_type="HC0").bse[1:]
    assert script["coefs"].shape == (1000, 3)
    np.testing.assert_allclose(script["coefs"].std(axis=0), expected, rtol=0.08)
    many = script["bootstrap"].lower(jax.ShapeDtypeStruct((100_000,), jax.random.key(0).dtype)).compile()
    assert many.memory_analysis().temp_size_in_bytes < 100_000 * len(script["X"]) * 4 / 20


def test_learnt_penalties_single_out_the_noise_and_beat_any_one_penalty():
    script = run("learn_penalties")
    assert np.median(script["penalties"][3:]) > 30 * script["penalties"][:3].max()
    assert script["learnt_loss"] < 0.8 * script["single_loss"]


def test_the_network_learns_through_its_ridge_head():
    script = run("ridge_head")
    assert script["loss_after"] < script["loss_before"] / 10


def test_simplex_weights_match_a_constrained_solver():
    script = run("simplex")
    X, y = script["forecasts"], script["truth"]
    constraints = {"bounds": [(0, 1)] * 5, "constraints": optimize.LinearConstraint(np.ones(5), 1, 1)}
    expected = optimize.minimize(lambda w: np.mean((X @ w - y) ** 2), np.full(5, 0.2), tol=1e-14, **constraints).x
    np.testing.assert_allclose(script["weights"], expected, atol=1e-4)
    assert script["weights"][3] == 0
