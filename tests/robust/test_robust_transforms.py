"""Each test compiles one program, and uses it for all its cases."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from differences import assert_derivatives
from numpy.testing import assert_allclose
from problems import some_weights
from references import KINDS, hard, quantile_objective
from scipy import sparse

import jaxreg


def rounded(*arrays):
    return [np.float32(each).astype(float) for each in arrays]


@pytest.mark.optimised
def test_quantiles_under_jit_and_vmap_in_float32():
    fit_at = jax.jit(jax.vmap(lambda X, y, q: jaxreg.quantile(X, y, q), (None, None, 0)))
    qs = np.array([0.5, 0.05, 1.5])
    for kind in KINDS:
        X, y = rounded(*hard(kind, 2300, 8))
        fits = jax.device_get(fit_at(X, y, qs))
        assert fits.status.tolist() == [0, 0, jaxreg.Status.INVALID_INPUT], kind
        assert fits.coef.dtype == np.float32 and np.isnan(fits.coef[2]).all()
        for q, predicted in zip(qs[:2], fits.predict(X), strict=False):
            found = np.maximum(q * (y - predicted), (q - 1) * (y - predicted)).mean()
            assert found < quantile_objective(X, y, *jaxreg.quantile(X, y, q).params, q) + 1e-5 * abs(y).mean(), kind
    assert (fit_at(X * np.nan, y, qs).status == jaxreg.Status.INVALID_INPUT).all()


@pytest.mark.optimised
def test_huber_under_jit_in_float32():
    fit_to, weights = jax.jit(lambda X, y, w: jaxreg.huber(X, y, sample_weight=w)), some_weights(301)
    for kind in set(KINDS) - {"rare"}:
        X, y = rounded(*hard(kind, 301))
        fit, expected = jax.device_get(fit_to(X, y, weights)), jaxreg.huber(X, y, sample_weight=weights)
        assert fit.converged, kind
        error = 3e-4 * np.percentile(abs(y), 90)
        assert_allclose(fit.predict(X), expected.predict(X), 1e-5, error, err_msg=kind)
        assert_allclose(fit.scale, expected.scale, atol=error)
    invalid = fit_to(X, y, -weights)
    assert invalid.status == jaxreg.Status.INVALID_INPUT and np.isnan(invalid.scale)


@pytest.mark.parametrize(("fit", "option"), [(jaxreg.huber, "threshold"), (jaxreg.quantile, "q")])
def test_derivatives_match_differences(fit, option):
    def results(X, y, weights, lam, l1_ratio, value):
        found = fit(X, y, lam=lam, l1_ratio=l1_ratio, sample_weight=weights, **{option: value})
        return found.params, found.scale

    with jax.enable_x64():
        assert_derivatives(results, *hard("plain", 41), 1 + some_weights(41), 0.2, 0.7, 0.7)


def test_the_derivative_is_nan_just_where_the_solution_is_not_unique():
    gradient = jax.jit(jax.grad(lambda y, q: jaxreg.quantile(jnp.ones(4), y, q).intercept))
    y = jnp.array([3.0, 0.0, 1.0, 2.0])
    assert_allclose(gradient(y, 0.6), [0, 0, 0, 1], atol=1e-6)
    assert np.isnan(gradient(y, 0.5)).all()


def test_cross_validation_of_wide_ridge_under_jit():
    X, y = hard("plain", 12, 30)

    def run(X, y, q):
        cv = jaxreg.cross_validate(X, y, [1.0, 0.1, 0.0], 0.0, 3, loss=jaxreg.losses.Quantile(q))
        return cv.mean_error[:2], cv.path.coef[:2], cv.path.predict(X), cv.path.status

    with warnings.catch_warnings(action="ignore", category=jaxreg.JaxregWarning):  # at λ = 0, and of the grid
        expected = run(X, y, 0.3)
    for found, wanted in zip(jax.jit(run)(X, y, 0.3), expected, strict=True):
        assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)


def test_sparse_columns_are_refused_under_a_transform():
    X, y = hard("plain")
    with pytest.raises(ValueError, match="sparse X cannot be traced"):
        jax.jit(lambda lam: jaxreg.huber(sparse.csr_array(X), y, lam))(0.1)
