"""Long NumPy data on several threads, with tiles and without, whichever this machine's BLAS would choose."""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from problems import gaussian, reference_ridge, some_weights
from threadpoolctl import threadpool_info, threadpool_limits

import jaxreg
from jaxreg.core.threads import in_threads
from jaxreg.data import tiles


@pytest.fixture(autouse=True)
def two_threads():
    with threadpool_limits(2, "blas"):
        yield


@pytest.fixture(params=["tiles", "blocks"])
def reduction(request, monkeypatch):
    monkeypatch.setattr(tiles, "most_columns", lambda: 128 if request.param == "tiles" else 0)


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.mark.parametrize("n", [1, 255, 256, 700])
@pytest.mark.parametrize("p", [1, 2, 12, 13, 25, 128])
def test_products_match_numpy(n, p):
    X = np.random.default_rng(0).integers(-9, 9, (n, p)).astype(float)
    assert np.array_equal(tiles.mirrored(tiles.lower_product(X, X)), X.T @ X)


@functools.cache
def long_problem(arrange, weighted):
    """X, two targets, weights, and each target's slopes and intercept."""
    X, y = gaussian(30_011, 25)
    X, Y, weights = arrange(X), np.c_[y, y**2], some_weights(len(y)) if weighted else None
    return X, Y, weights, [np.r_[reference_ridge(X.astype(float), target, 0.01, weights)] for target in Y.T]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "arrange", [np.asarray, np.asfortranarray, np.float32, lambda X: X[::-1], lambda X: X - X.mean(0)]
)
def test_long_fit_matches_lstsq(reduction, arrange, weighted):
    X, Y, weights, expected = long_problem(arrange, weighted)
    fit = jaxreg.ridge(X, Y, 0.01, sample_weight=weights)
    np.testing.assert_allclose(np.c_[fit.coef, fit.intercept], expected, rtol=1e-9)


@pytest.mark.parametrize("order", "CF")
def test_a_long_fit_of_few_centred_columns_matches_lstsq(reduction, order):
    X, y = gaussian(150_001, 5)
    fit = jaxreg.ols(X := np.asarray(X - X.mean(0), order=order), y)
    np.testing.assert_allclose(np.r_[fit.coef, fit.intercept], np.r_[reference_ridge(X, y, 0)], rtol=1e-9)


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y: jaxreg.ols(X, y).coef,
        lambda X, y: jaxreg.ols(X, y, method="qr").coef,
        lambda X, y: jaxreg.cross_validate(X, y, folds=4).mean_error,
        lambda X, y: jaxreg.cross_validate(X, y, 10, 0.0, "loo").mean_error,
        lambda X, y: jaxreg.ridge(X.T, X[0], 1.0).coef,
    ],
)
def test_the_number_of_threads_changes_no_bit(reduction, fit):
    X, y = gaussian(9000, 80)
    with threadpool_limits(1, "blas"):
        alone = fit(X, y)
    assert np.array_equal(fit(X, y), alone)


def test_qr_in_spans_matches_lstsq():
    X, y = gaussian(30_011, 25)
    coef, intercept = reference_ridge(X, y, 0)
    fit = jaxreg.ols(X, y, method="qr")
    np.testing.assert_allclose(np.r_[fit.coef, fit.intercept], np.r_[coef, intercept], rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.filterwarnings("ignore::jaxreg.GridWarning")
def test_leave_one_out_of_many_targets_in_spans_matches_refits(weighted):
    rng, (X, _), lams = np.random.default_rng(0), gaussian(3000, 30), np.geomspace(1e-4, 1, 12)
    X[:, 0], Y = np.arange(3000) == 2500, X[:, 1:4] @ rng.normal(size=(3, 90)) + rng.normal(size=(3000, 90))
    w = rng.uniform(0.5, 2, 3000) if weighted else np.ones(3000)
    found = jaxreg.cross_validate(
        X, Y, lams, 0.0, "loo", per_target=True, standardize=False, sample_weight=w if weighted else None
    )
    A = np.c_[X, np.ones(3000)]
    gram, products = A.T * w @ A, A.T * w @ Y
    for lam, error in list(zip(lams, found.mean_error, strict=True))[::5]:
        penalties = lam * (w.sum() - w)[:, None, None] * np.diag(np.r_[np.ones(30), 0])
        without = gram - w[:, None, None] * A[:, :, None] * A[:, None] + penalties
        through = np.linalg.solve(without, A[..., None])[..., 0]
        predictions = through @ products - (w * (through * A).sum(1))[:, None] * Y
        np.testing.assert_allclose(error, w @ (Y - predictions) ** 2 / w.sum(), rtol=1e-8)


def test_blas_gets_its_threads_back_after_errors_and_fits_that_overlap():
    X, y = gaussian(20_000, 20)
    before = blas_threads()
    with pytest.raises(ValueError, match="NaN"):
        jaxreg.ols(X, y * np.nan)
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda _: jaxreg.ols(X, y).coef, range(12)))
    assert blas_threads() == before and all(np.array_equal(each, fits[0]) for each in fits)


def test_no_more_threads_than_the_caller_allows_blas():
    with threadpool_limits(1, "blas"):
        assert set(in_threads(lambda _: threading.get_ident(), range(8), 8)) == {threading.get_ident()}


@pytest.mark.filterwarnings("error")
def test_a_bad_value_in_any_span_is_named(reduction):
    X, y = gaussian(100_000, 20)
    X[::10_001, 3] = np.inf
    X[0, 3] = 0
    with pytest.raises(ValueError, match="infinity at row 10001, column 3"):
        jaxreg.ols(X, y)


@pytest.mark.parametrize("bad", range(4))
def test_an_error_in_any_thread_reaches_the_caller(bad):
    with pytest.raises(ZeroDivisionError):
        in_threads(lambda part: 1 / (part - bad), range(4), 2)
