"""`train` inside other JAX programs."""

import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from differences import assert_derivatives
from problems import gaussian, reference_ridge, some_weights

import jaxreg
from jaxreg import Status, train

X, y = gaussian(30, 4)
WEIGHTS = some_weights(30)


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.mark.optimised
def test_vmap_over_the_penalty_in_float32_with_numpy_data():
    X, y = gaussian(30, 4)
    X = X + 1e6  # float32 could not hold these columns, so they must be reduced first
    lams, ratios = np.array([0.0, 0.1, 0.1, 1e3]), np.array([0.0, 0.0, 0.8, 0.0])
    fits = jax.device_get(jax.jit(jax.vmap(lambda lam, ratio: train(X, y, lam, ratio, max_iter=500)))(lams, ratios))
    assert fits.coef.dtype == np.float32 and fits.converged.all() and fits.loss_history.shape == (4, 500)
    for coef, history, n_iter, lam, ratio in zip(fits.coef, fits.loss_history, fits.n_iter, lams, ratios, strict=True):
        expected = jaxreg.elastic_net(X, y, lam, ratio)
        np.testing.assert_allclose(coef, expected.coef, atol=3e-4 * abs(expected.coef).max())
        np.testing.assert_array_equal(coef == 0, expected.coef == 0)
        assert (history[n_iter - 1 :] == history[-1]).all()
        assert history[-1] == pytest.approx(jaxreg.losses.elastic_net(expected, X, y, lam, ratio), rel=1e-3)


def test_one_bad_lane_fails_alone(x64):
    def fit(X, y, weights, rate):
        return train(X, y, 0.1, optimizer=optax.sgd, learning_rate=rate, sample_weight=weights)

    Xs, ys, weights = (np.stack([each] * 5) for each in (X, y, WEIGHTS))
    Xs[1, 1, 0], weights[2, 3] = np.nan, -1
    fits = jax.device_get(jax.jit(jax.vmap(fit))(Xs, ys, weights, np.array([0.3, 0.3, 0.3, 50.0, 1e-7])))
    verdicts = Status.CONVERGED, Status.INVALID_INPUT, Status.INVALID_INPUT, Status.DIVERGED, Status.NOT_CONVERGED
    assert fits.status.tolist() == list(verdicts)
    assert np.isnan(fits.coef).all(axis=1).tolist() == [False, True, True, True, False]
    eager = fit(X, y, WEIGHTS, 0.3)
    assert fits.n_iter[0] == eager.n_iter
    np.testing.assert_allclose(fits.coef[0], eager.coef, rtol=1e-11)
    np.testing.assert_allclose(fits.loss_history[0, : eager.n_iter], eager.loss_history, rtol=1e-11)


def test_an_optimizer_built_from_a_tracer():
    def one_step(rate):
        return train(X, y, optimizer=optax.sgd(rate), tol=None, max_iter=1).coef

    slope = (X - X.mean(axis=0)).T @ y / 30 / X.var(axis=0)
    np.testing.assert_allclose(jax.vmap(one_step)(jnp.array([0.1, 0.2])), np.outer([0.1, 0.2], slope), rtol=1e-5)


def test_a_scan_resumes_minibatches_as_one_eager_run(x64):
    run = {"lam": 0.1, "batch_size": 8, "optimizer": "adam", "learning_rate": 0.05, "max_iter": 10}
    first = train(jnp.asarray(X), y, **run, key=3)
    last, _ = jax.lax.scan(lambda fit, _: (train(X, y, **run, init=fit), None), first, length=3)
    np.testing.assert_allclose(last.coef, train(X, y, **run | {"max_iter": 40}, key=3).coef, rtol=1e-10)


@pytest.mark.optimised
def test_float32_stays_float32_where_float64_is_on(x64):
    fit = jax.jit(lambda X: train(X, y, 0.1, optimizer="lbfgs"))(jnp.asarray(X, jnp.float32))
    assert fit.converged and fit.coef.dtype == fit.loss_history.dtype == np.float32
    np.testing.assert_allclose(fit.coef, reference_ridge(X, y, 0.1)[0], atol=1e-3)


def test_derivatives_in_the_data_and_the_penalty_match_finite_differences(x64):
    def solution(X, y, weights, lam, l1_ratio, factor):
        return train(X, y, lam, l1_ratio, sample_weight=weights, penalty_factor=factor, tol=1e-13).params

    weights, factor = WEIGHTS + 0.1, np.linspace(0.5, 2, 4)
    assert (
        0 < np.count_nonzero(jaxreg.elastic_net(X, y, 0.9, 0.8, sample_weight=weights, penalty_factor=factor).coef) < 4
    )
    assert_derivatives(solution, X, y, weights, 0.9, 0.8, factor, modes=["rev"], step=1e-5)


def assert_slopes(function, *arguments):
    """As `assert_derivatives`, but for each argument apart."""
    both = jax.jit(jax.value_and_grad(lambda arguments: function(*arguments)))
    for i, slope in enumerate(both(arguments)[1]):
        step = 1e-6 * np.random.default_rng(i).standard_normal(np.shape(arguments[i]))
        above, below = (both((*arguments[:i], arguments[i] + each, *arguments[i + 1 :]))[0] for each in (step, -step))
        assert np.vdot(slope, step) == pytest.approx(float(above - below) / 2, rel=1e-4, abs=0)


def test_derivatives_on_wide_data(x64):
    X, y = gaussian(6, 9)
    assert_slopes(lambda y, lam: train(X, y, lam, tol=1e-13).predict(X + 1)[0], y, np.array(0.5))


def test_derivatives_with_a_custom_loss_and_in_its_own_parameter(x64):
    def prediction(X, y, lam, delta):
        def loss(predictions, targets):
            return optax.huber_loss(predictions, targets, delta=delta)

        return train(X, y, lam, 0.8, loss=loss, optimizer="accelerated", tol=1e-13).predict(np.ones((1, 4)))[0]

    assert_slopes(prediction, X, y, np.array(0.1), np.array(0.4))


def test_where_no_solution_is_reached_derivatives_are_nan_not_zero(x64):
    def run(settings):
        fit = train(X, y, settings[0], learning_rate=settings[1], max_iter=300)
        return jnp.stack([fit.coef[0], fit.intercept, fit.loss_history[-1]])

    jacobian = jax.jit(jax.jacfwd(run))
    assert np.isnan(jacobian(jnp.array([0.1, 1e-7]))).all()
    solved = np.asarray(jacobian(jnp.array([0.1, 0.3])))
    above, below = (np.hstack(reference_ridge(X, y, 0.1 + step))[[0, -1]] for step in (1e-6, -1e-6))
    np.testing.assert_allclose(solved[:2], np.c_[(above - below) / 2e-6, [0, 0]], rtol=1e-4)
    assert np.isnan(solved[2]).all()


@pytest.mark.parametrize(
    "options", [{}, {"optimizer": "lbfgs", "loss": optax.huber_loss}, {"optimizer": "adam", "batch_size": 8}]
)
def test_it_lowers_for_accelerators_with_no_callback_and_exact_products(options):
    def value(X, y, lam):
        return train(X, y, lam, 0.5, **options).coef.sum()

    export = jax.export.export(jax.jit(jax.value_and_grad(value, (0, 1, 2))), platforms=["cuda", "tpu"])
    text = export(*(np.asarray(each, np.float32) for each in (X, y, 0.1))).mlir_module()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products and all("HIGHEST, HIGHEST" in product for product in products)
    assert not re.search(r"custom_call @\S*callback|xf64>", text)


def test_rows_sharded_on_an_explicit_mesh():
    subprocess.run([sys.executable, Path(__file__).parent / "programs" / "sharded_training.py"], check=True)
