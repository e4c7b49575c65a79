import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.preprocessing import PolynomialFeatures

from jaxreg import polynomial_features
from jaxreg.data.features import monomials


@pytest.mark.parametrize(("p", "degree"), [(1, 1), (1, 7), (3, 1), (3, 4), (6, 3)])
def test_columns_and_monomials_are_in_scikit_learns_order(p, degree):
    X = np.random.default_rng(0).normal(size=(9, p))
    reference = PolynomialFeatures(degree, include_bias=False).fit(X)
    np.testing.assert_allclose(polynomial_features(X, degree), reference.transform(X), rtol=1e-14)
    powers = [np.bincount(term, minlength=p) for term in monomials(p, degree)]
    np.testing.assert_array_equal(powers, reference.powers_)


def test_integer_years_are_cubed_without_overflow():
    years = np.arange(1990, 2010, dtype=np.int32)
    cubes = [int(year) ** 3 for year in years]
    features = polynomial_features(years, 3)
    assert features.dtype == np.float64
    assert features[:, 2].tolist() == cubes
    on_device = polynomial_features(jnp.asarray(years), 3)
    assert on_device.dtype == jnp.result_type(float)
    np.testing.assert_allclose(on_device[:, 2], cubes, rtol=1e-6)


def test_under_jit_vmap_and_grad():
    X = np.random.default_rng(1).normal(size=(2, 5, 3)).astype(np.float32)
    batched = jax.jit(jax.vmap(lambda rows: polynomial_features(rows, 3)))(X)
    expected = PolynomialFeatures(3, include_bias=False).fit_transform(X.reshape(10, 3))
    np.testing.assert_allclose(batched.reshape(10, -1), expected, rtol=1e-5)
    # a + b + a² + ab + b² has the gradient (1 + 2a + b, 1 + a + 2b), also at zero.
    gradient = jax.jit(jax.grad(lambda rows: polynomial_features(rows).sum()))(jnp.array([[0.0, 3.0]]))
    assert gradient.tolist() == [[4.0, 7.0]]


@pytest.mark.parametrize(
    ("X", "degree", "message"),
    [
        (np.ones((2, 100)), 10, "over 1e13 columns from 100"),
        (np.ones((2, 100_000)), 1000, "the limit is 1,000,000"),
        (np.ones((2, 1)), 10**12, "the limit is 1,000"),
        (np.broadcast_to(1.0, (10**8, 20)), 2, "100,000,000×230 numbers"),
        (np.ones((2, 2)), 0, "degree must be a whole number"),
        (np.ones((2, 2)), 2.5, "degree must be a whole number"),
        (np.ones((0, 2)), 2, "must not be empty"),
        (sparse.eye_array(3), 2, "dense"),
        ([[1.0, 2.0], [3.0, np.nan]], 2, "NaN at row 1, column 1"),
        (pd.DataFrame({"a": [1.0, 2.0], "b": [1e200, 1.0]}), 2, "column 'b' to the power 2 overflows"),
    ],
)
def test_bad_input_is_refused_by_name(X, degree, message):
    with pytest.raises(ValueError, match=message):
        polynomial_features(X, degree)
