"""A λ for each target."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from differences import assert_derivatives
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso, Ridge

import jaxreg

LAMS = np.array([0.3, 0.01, 1.0])


def problem(n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) + 3
    return X, X[:, :4] @ rng.normal(size=(4, 3)) + rng.normal(size=(n, 3))


def expected(name, X, Y):
    if name == "ridge":
        return Ridge(LAMS * len(X)).fit(X, Y).coef_
    return [Lasso(lam, tol=1e-13, max_iter=10**6).fit(X, y).coef_ for lam, y in zip(LAMS, Y.T, strict=True)]


@pytest.mark.parametrize("name", ["ridge", "lasso"])
@pytest.mark.parametrize("shape", [(60, 6), (20, 30)])
def test_each_target_gets_its_own(name, shape):
    (X, Y), fit = problem(*shape), getattr(jaxreg, name)
    for data in (X, Y), (scipy.sparse.csr_array(X), Y), (jaxreg.summarize([(X, Y)]), None):
        assert_allclose(fit(*data, LAMS, standardize=False).coef, expected(name, X, Y), atol=1e-7)


@pytest.mark.parametrize(("name", "shape"), [("ridge", (20, 30)), ("lasso", (60, 6))])
@pytest.mark.optimised
def test_traced_in_float32_beside_a_large_offset(name, shape):
    X, Y = problem(*shape)
    fit = jax.jit(lambda lams: getattr(jaxreg, name)(X + 1e8, Y, lams, standardize=False))(LAMS)
    assert fit.converged
    assert_allclose(fit.coef, expected(name, X, Y), atol=1e-5)


def test_derivatives():
    with jax.enable_x64():
        assert_derivatives(lambda *arguments: jaxreg.ridge(*arguments).params, *problem(30, 4), LAMS)


def test_the_choice_of_a_search_can_be_fitted_again():
    X, Y = problem(60, 20)
    Y[:, 0] += 5 * np.random.default_rng(1).normal(size=60)
    cv = jaxreg.cross_validate(X, Y, l1_ratio=0.0, folds="loo", per_target=True)
    assert len(set(cv.lam_min)) > 1
    assert_allclose(jaxreg.ridge(X, Y, cv.lam_min).coef, cv.fit.coef, atol=1e-12)
    by_name = pd.Series(cv.lam_min, list("abc"))[::-1]
    assert_allclose(jaxreg.ridge(X, pd.DataFrame(Y, columns=list("abc")), by_name).coef, cv.fit.coef, atol=1e-12)


def test_bad_lams_name_their_cause():
    X, Y = problem(30, 4)
    with pytest.raises(ValueError, match=r"one for each of the 3 targets, but has shape \(2,\)"):
        jaxreg.lasso(X, Y, LAMS[:2])
    with pytest.raises(ValueError, match="lam must be finite and not negative"):
        jaxreg.ridge(X, Y, -LAMS)
    with pytest.raises(ValueError, match='method="qr" takes one lam'):
        jaxreg.ridge(X, Y, LAMS, method="qr")
