"""The tiled, threaded reduction of long NumPy data, whether or not this machine's BLAS would choose it."""

import numpy as np
import pytest
from problems import gaussian, reference_ridge, some_weights
from threadpoolctl import threadpool_limits

import jaxreg
from jaxreg.data import tiles


@pytest.fixture(autouse=True)
def with_tiles_and_threads(monkeypatch):
    monkeypatch.setattr(tiles, "are_quick", lambda: True)
    with threadpool_limits(2, "blas"):
        yield


@pytest.mark.parametrize("n", [1, 255, 256, 700])
@pytest.mark.parametrize("p", [1, 2, 12, 13, 25, 128])
def test_products_match_numpy(n, p):
    X = np.random.default_rng(0).integers(-9, 9, (n, p)).astype(float)
    assert np.array_equal(tiles.mirrored(tiles.lower_product(X, X)), X.T @ X)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "arrange", [np.asarray, np.asfortranarray, np.float32, lambda X: X[::-1], lambda X: X - X.mean(0)]
)
def test_long_fit_matches_lstsq(arrange, weighted):
    X, y = gaussian(30_011, 25)
    X, weights = arrange(X), some_weights(len(y)) if weighted else None
    fit = jaxreg.ridge(X, np.c_[y, y**2], 0.01, sample_weight=weights)
    for i, target in enumerate((y, y**2)):
        coef, intercept = reference_ridge(X.astype(float), target, 0.01, weights)
        np.testing.assert_allclose(np.r_[fit.coef[i], fit.intercept[i]], np.r_[coef, intercept], rtol=1e-9)


def test_the_number_of_threads_changes_no_bit():
    X, y = gaussian(100_000, 20)
    with threadpool_limits(1, "blas"):
        alone = jaxreg.ols(X, y).coef
    assert np.array_equal(jaxreg.ols(X, y).coef, alone)


@pytest.mark.filterwarnings("error")
def test_a_bad_value_in_any_span_is_named():
    X, y = gaussian(100_000, 20)
    X[::10_001, 3] = np.inf
    X[0, 3] = 0
    with pytest.raises(ValueError, match="infinity at row 10001, column 3"):
        jaxreg.ols(X, y)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("bad", range(4))
def test_an_error_in_any_thread_reaches_the_caller(bad):
    with pytest.raises(ZeroDivisionError):
        tiles.in_threads(lambda part: 1 / (part - bad), range(4), 2)
