"""A well-posed fit inside a float32 training loop, and its gradient, stay finite and right."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from problems import gaussian, reference_ridge

import jaxreg
from jaxreg import Status, losses


@jax.jit
@functools.partial(jax.grad, argnums=(0, 1))
def gradient_by_hand(X, y, lam, weights, factor):
    """Of the sum of standardised ridge's coefficients, by its normal equations."""
    share = weights / weights.sum()
    X, y = X - share @ X, y - share @ y
    return jnp.linalg.solve(X.T * share @ X + jnp.diag(lam * factor * (share @ X**2)), X.T * share @ y).sum()


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("free", [None, 0, 2])
def test_gradient_of_wide_ridge_at_small_penalties(free):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(25, 512)), rng.normal(size=25), np.r_[0, rng.uniform(0.5, 2, 24)]
    X, y, weights = (each.astype(np.float32) for each in (X, y, weights))
    factor = np.r_[np.zeros(free or 0), np.ones(512 - (free or 0))]

    def total(X, y, lam, factor):
        return jaxreg.ridge(
            X, y, lam, sample_weight=weights, penalty_factor=None if free is None else factor
        ).coef.sum()

    gradient = jax.jit(jax.grad(total, (0, 1, 3)))
    for lam in 1e-3, 1e-6:
        with jax.enable_x64():
            expected = jax.device_get(
                gradient_by_hand(X.astype(float), y.astype(float), lam, weights.astype(float), factor)
            )
        *found, in_factor = jax.device_get(gradient(X, y, lam, factor))
        assert max(map(relative_error, found, expected)) < 1e-5
        assert np.isfinite(in_factor).all()


def test_gradient_of_a_tall_ridge_path_at_a_small_penalty():
    X, y = gaussian(300, 200, rho=0.999)
    found = jax.jit(jax.grad(lambda lam: (jaxreg.path(jnp.asarray(X), y, lam[None], 0.0).coef ** 2).sum()))(1e-4)
    above, below = ((reference_ridge(X, y, 1e-4 + step)[0] ** 2).sum() for step in (1e-9, -1e-9))
    assert found == pytest.approx((above - below) / 2e-9, rel=2e-3)


@pytest.mark.parametrize("ratio", [1.0, 0.5])
def test_gradient_of_a_wide_elastic_net_at_a_small_penalty(ratio):
    X, y = gaussian(25, 200)

    def total(y, X):
        fit = jaxreg.elastic_net(X, y, 1e-3, ratio)
        return fit.coef.sum(), fit

    gradient, fit = jax.device_get(jax.jit(jax.grad(total, has_aux=True))(y, X))
    used = (X - X.mean(0))[:, fit.coef != 0]
    hessian = used.T @ used / 25 + np.diag(1e-3 * (1 - ratio) * used.var(0))
    assert relative_error(gradient, used @ np.linalg.solve(hessian, np.ones(len(hessian))) / 25) < 1e-2


@pytest.mark.parametrize("solve", [jaxreg.ridge, jaxreg.lasso, jaxreg.train])
@pytest.mark.parametrize("shape", [(50, 3), (12, 20)])
def test_a_saturated_unit_gets_a_zero(solve, shape):
    X, y = gaussian(*shape)

    def loss(bias, X):
        fit = solve(X.at[:, 0].set(jax.nn.sigmoid(X[:, 0] + bias)), y, 0.1, standardize=False)
        return fit.coef.sum(), fit

    step, expected = jax.jit(jax.grad(loss, (0, 1), has_aux=True)), solve(X[:, 1:], y, 0.1, standardize=False).coef
    for bias in -200.0, -90.0, -50.0, -40.0, -35.0, -25.0, 20.0, 50.0:
        slopes, fit = jax.device_get(step(bias, X))
        assert fit.status == Status.CONVERGED, bias
        assert_allclose(fit.coef, np.r_[0, expected], atol=2e-3)
        assert all(np.isfinite(each).all() for each in slopes), bias


def test_a_saturated_target_spoils_no_other():
    X, y = gaussian(50, 3)
    fit = jax.jit(jaxreg.ridge)(X, np.c_[y, 1e-25 * y], 0.1)
    assert_allclose(fit.coef, np.outer([1, 1e-25], reference_ridge(X, y, 0.1)[0]), rtol=1e-4)


def test_a_saturated_unit_under_standardisation_and_a_bare_gradient():
    X, y = gaussian(50, 3)

    def loss(bias):
        features = jnp.asarray(X).at[:, 0].set(jax.nn.sigmoid(X[:, 0] + bias))
        return jaxreg.ridge(features, y, 0.1).score(features, y)

    for bias in -60.0, -45.0, -38.0, -34.0, -20.0:
        assert np.isfinite(jax.value_and_grad(loss)(bias)).all(), bias


FITS = {
    "ols": lambda X, y, w: jaxreg.ols(X, y, sample_weight=w).coef,
    "ridge": lambda X, y, w: jaxreg.ridge(X, y, 0.1, sample_weight=w).coef,
    "lasso": lambda X, y, w: jaxreg.lasso(X, y, 0.1, sample_weight=w).coef,
    "train": lambda X, y, w: jaxreg.train(X, y, 0.1, sample_weight=w).coef,
    "summary": lambda X, y, w: jaxreg.ridge(jaxreg.summarize([(X, y, w)]), lam=0.1).coef,
    "loo": lambda X, y, w: jaxreg.cross_validate(X, y, [0.1], 0.0, "loo", sample_weight=w).mean_error,
    "score": lambda X, y, w: jaxreg.ridge(X, y, 0.1, sample_weight=w).score(X, y, sample_weight=w),
    "loss": lambda X, y, w: losses.ridge(jaxreg.Params(np.ones(X.shape[1]), 1.0), X, y, 0.1, sample_weight=w),
}


def with_masked_rows(shape):
    X, y = gaussian(*shape)
    junk = np.array([np.nan, np.inf, -1e30, 1e17, 0])
    return X, y, np.r_[junk[:, None] + X[:5], X], np.r_[junk[::-1], y], np.r_[np.zeros(5), np.ones(len(y))]


@pytest.mark.parametrize(("name", "shape"), [(name, (12, 30) if name == "ridge" else (40, 4)) for name in FITS])
def test_a_row_of_weight_zero_may_hold_anything(name, shape):
    X, y, *masked = with_masked_rows(shape)
    expected = FITS[name](X, y, None)
    assert_allclose(FITS[name](*masked), expected, rtol=1e-6, atol=1e-9)
    assert_allclose(jax.jit(lambda w: FITS[name](*masked[:2], w))(masked[2]), expected, rtol=2e-3, atol=2e-4)
    moving = (0, 1) if name == "loo" else (0, 1, 2)  # it has no derivative in a weight of zero
    gradient = jax.jit(jax.grad(lambda *data: FITS[name](*data).sum(), moving))
    ordinary = np.r_[X[:5], X], np.r_[y[:5], y], masked[2]
    for found, clean in zip(*jax.device_get((gradient(*masked), gradient(*ordinary))), strict=True):
        assert np.isfinite(found).all()
        assert not found[:4].any()
        assert_allclose(found[5:], clean[5:], atol=1e-3 * abs(clean).max())


def test_masked_rows_in_the_other_interfaces():
    X, y, *masked = with_masked_rows((40, 4))
    expected = reference_ridge(X, y, 0)[0]
    assert_allclose(jaxreg.ols(scipy.sparse.csr_array(masked[0]), masked[1], sample_weight=masked[2]).coef, expected)
    table = jaxreg.inference(*masked[:2], "HC3", sample_weight=masked[2])
    assert_allclose(table.stderr, jaxreg.inference(X, y, "HC3").stderr)
    assert np.isnan(table.residuals[[0, 1, 2, 4]]).all()
    for model in jaxreg.LinearRegression(), jaxreg.PolynomialRegression(3), jaxreg.RidgeCV():
        assert model.fit(*masked).score(*masked) == pytest.approx(model.fit(X, y).score(X, y))


def test_a_lane_that_counts_a_bad_row_fails_alone():
    X, y, *masked = with_masked_rows((40, 4))
    weights = np.stack([masked[2], np.r_[1, masked[2][1:]]])
    solve = jax.jit(jax.vmap(lambda X, y, w: jaxreg.ols(X, y, sample_weight=w), (None, None, 0)))
    fits = jax.device_get(solve(*masked[:2], weights))
    assert fits.status.tolist() == [Status.CONVERGED, Status.INVALID_INPUT]
    assert_allclose(fits.coef[0], reference_ridge(X, y, 0)[0], atol=1e-5)
