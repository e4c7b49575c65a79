"""Routes that only a traced call takes: lanes that share a factorisation, and a working set of fixed capacity."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import assert_optimal, gaussian, reference_ridge, some_weights

import jaxreg
from jaxreg import Status

LAMS = np.random.default_rng(0).permutation(np.geomspace(1e-3, 3, 20))


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize("shape", [(90, 10), (20, 50)])
def test_ridge_over_many_lams(shape):
    (X, y), w = gaussian(*shape), some_weights(shape[0])
    fit = jax.vmap(lambda X, y, lam: jaxreg.ridge(X, y, lam, sample_weight=w), (None, None, 0))
    fits = jax.device_get(jax.jit(fit)(X, y, np.r_[LAMS, -1, np.nan]))
    assert fits.status.tolist() == [Status.CONVERGED] * 20 + [Status.INVALID_INPUT] * 2
    assert_allclose(fits.coef[:20], [reference_ridge(X, y, lam, w)[0] for lam in LAMS], atol=1e-9)


def test_lanes_that_share_a_factorisation_keep_their_own_derivatives():
    X, y = gaussian(90, 10)
    slopes = jax.jit(jax.vmap(jax.jacfwd(lambda X, lam: jaxreg.ridge(X, y, lam).coef, 1), (None, 0)))(X, LAMS)
    expected = [(reference_ridge(X, y, lam + 1e-6)[0] - reference_ridge(X, y, lam - 1e-6)[0]) / 2e-6 for lam in LAMS]
    assert_allclose(slopes, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "options"),
    [((90, 10), {}), ((90, 10), {"method": "fista"}), ((20, 600), {}), ((20, 600), {"positive": True})],
)
def test_lasso_over_lams_in_any_order(shape, options):
    X, y = gaussian(*shape)
    fit = jax.vmap(lambda X, y, lam: jaxreg.lasso(X, y, lam, **options), (None, None, 0))
    fits = jax.device_get(jax.jit(fit)(X, y, np.r_[-1, LAMS]))
    assert fits.status.tolist() == [Status.INVALID_INPUT] + [Status.CONVERGED] * 20
    for lam, *params in zip(LAMS, fits.coef[1:], fits.intercept[1:], strict=True):
        assert_optimal(X, y, jaxreg.Params(*params), lam, positive="positive" in options)


def test_a_fixed_working_set_finds_columns_that_start_outside_it():
    """Hundreds of near copies of one column fill the set, and hide the column that explains the rest."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 700))
    X[:, :400] = X[:, [0]] + 0.01 * X[:, :400]
    y = 10 * X[:, 0] + X[:, -1]
    fit = jax.device_get(jax.jit(lambda X, y: jaxreg.lasso(X, y, 0.05))(X, y))
    assert fit.converged and fit.coef[-1] > 0.5
    assert_optimal(X, y, fit, 0.05)


def test_newton_steps_reach_a_support_of_over_512_columns():
    X, y = gaussian(12, 700, rho=0.99)  # descent alone takes over 3,000 sweeps
    fit = jax.device_get(jax.jit(lambda X, y: jaxreg.elastic_net(X, y, 1e-3, 1e-3, max_iter=1200))(X, y))
    assert fit.converged and np.count_nonzero(fit.coef) > 512
    assert_optimal(X, y, fit, 1e-3, 1e-3)
