"""The factorisation behind `rolling` and `by_group`, and the LAPACK route that takes over for many columns."""

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from differences import assert_derivatives
from numpy.testing import assert_allclose
from problems import gaussian

import jaxreg
from jaxreg.solvers.many.cholesky import factored


def systems(p, k=2, count=5):
    """(count, p, p + k) with a unit diagonal."""
    columns = np.random.default_rng(0).normal(size=(count, 3 * p, p + k))
    columns /= np.linalg.norm(columns, axis=1, keepdims=True)
    return columns[..., :p].mT @ columns


@pytest.mark.parametrize("run", [factored, jax.jit(factored)], ids=["numpy", "jax"])
@pytest.mark.parametrize("p", [1, 11])
def test_factors_match_lapack(run, p):
    system = systems(p)
    root = np.linalg.inv(np.linalg.cholesky(system[..., :p]))
    with jax.enable_x64():
        found = np.moveaxis(run(np.moveaxis(system, 0, 2).copy()), 2, 0)
    assert_allclose(found, np.concatenate([root, root @ system[..., p:]], axis=2), atol=1e-13)


def test_second_derivatives_of_the_factors():
    def symmetric(system):
        return factored(jax.numpy.concatenate([system[:, :9] + system[:, :9].swapaxes(0, 1), system[:, 9:]], axis=1))

    with jax.enable_x64():
        assert_derivatives(lambda each: jax.jvp(symmetric, (each,), (each**2,)), np.moveaxis(systems(9), 0, 2))


def test_groups_of_many_columns_match_statsmodels():
    X, y = gaussian(400, 66)
    for label, fit in enumerate(jaxreg.by_group(X, y, np.arange(400) % 2)):
        expected = sm.OLS(y[label::2], sm.add_constant(X[label::2])).fit()
        assert_allclose(np.r_[fit.intercept, fit.coef], expected.params, atol=1e-10)
        assert_allclose(np.r_[fit.intercept_stderr, fit.stderr], expected.bse, rtol=1e-9)
