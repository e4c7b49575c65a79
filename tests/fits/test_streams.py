import pickle
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from problems import assert_optimal, gaussian, reference_ridge, some_weights

import jaxreg


def in_batches(cuts, *arrays):
    return zip(*(np.split(array, cuts) for array in arrays), strict=True)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_uneven_batches_give_the_answer_from_the_rows(fit_intercept):
    (X, y), weights = gaussian(90, 10), some_weights(90)
    summary = jaxreg.summarize(
        in_batches([1, 1, 4, 60], X, y, weights)
    )  # the first weighs nothing, the second is empty
    assert summary.n_rows == np.count_nonzero(weights)
    options = {"fit_intercept": fit_intercept}
    for lam, method in [(0, "auto"), (0, "qr"), (0.1, "svd")]:
        fit = jaxreg.ridge(summary, lam=lam, method=method, **options)
        assert_allclose(np.hstack(fit.params), np.hstack(reference_ridge(X, y, lam, weights, **options)), atol=1e-11)
    assert summary.mean_squared_error(fit) == pytest.approx(np.average((y - fit.predict(X)) ** 2, weights=weights))
    path = jaxreg.path(summary, lams=5, **options)
    assert_optimal(X, y, path[3], path.lams[3], sample_weight=weights, **options)


def test_merging_in_any_order():
    X, y = gaussian(90, 10)
    a, b, c = (pickle.loads(pickle.dumps(jaxreg.summarize([batch]))) for batch in in_batches([5, 50], X, np.c_[y, -y]))
    for merged in (a.merge(b).merge(c), c.merge(a.merge(b)), b.merge(c, a)):
        assert_allclose(jaxreg.ols(merged).coef[1], -reference_ridge(X, y, 0)[0], atol=1e-12)
        assert_allclose(merged.x_sd, X.std(0))
    with pytest.raises(ValueError, match="columns"):
        a.merge(jaxreg.summarize([(X[:, 1:], y)]))


@pytest.mark.parametrize(("name", "digits"), [("Longley", 12), ("Filip", 7), ("like Filip", 6), ("Pontius", 11)])
def test_a_stream_is_as_accurate_as_qr(nist, name, digits):
    """The order of the rows moves Filip's error tenfold, in LAPACK's QR too, so one order would test luck."""
    X, y, certified = nist(name)
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(len(y)), (21, 1)), axis=1)
    fits = [jaxreg.ols(jaxreg.summarize(in_batches([3, 9, 10], X[order], y[order]))) for order in orders]
    errors = [abs(np.hstack(fit.params[::-1]) / np.array(certified["coef"], float) - 1).max() for fit in fits]
    assert np.median(errors) <= 10.0**-digits and max(errors) <= 10.0 ** (1 - digits)


def test_drifting_data_with_a_large_offset():
    rng = np.random.default_rng(0)
    time = np.sort(rng.integers(0, 2**20, 20_000)) / 2**10
    X = np.c_[time + 2**40, rng.integers(-9, 9, len(time)), np.full(len(time), 0.1)]
    summary = jaxreg.summarize(in_batches(200, X, 3 * time - X[:, 1]))
    with pytest.warns(jaxreg.RankWarning, match="column 2 is constant"):
        assert_allclose(jaxreg.ols(summary).coef, [3, -1, 0], rtol=1e-12)


def test_residual_of_a_near_exact_fit():
    X, y = gaussian(500, 10, noise=1e-8)
    summary = jaxreg.summarize(in_batches(2, X, y))
    fit = jaxreg.ols(summary)
    assert summary.mean_squared_error(fit) == pytest.approx(np.mean((y - fit.predict(X)) ** 2), rel=1e-6, abs=0)


def test_frames_are_matched_to_the_first_batch():
    X, y = gaussian(90, 3)
    frame = pd.DataFrame(X, columns=list("abc"))
    fit = jaxreg.ols(jaxreg.summarize([(frame[:40], y[:40]), (frame[40:][list("cab")], y[40:])]))
    assert fit.feature_names == ("a", "b", "c")
    with pytest.raises(ValueError, match="model's columns"):
        jaxreg.summarize([(frame[list("cab")], y)]).mean_squared_error(fit)
    assert_allclose(fit.coef, reference_ridge(X, y, 0)[0])


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ((np.ones((4, 9)), np.ones(4)), "batch 1: the rows have 9 columns"),
        ((np.full((4, 10), np.nan), np.ones(4)), "batch 1: X contains NaN at row 0"),
        (np.ones((4, 10)), r"batch 1: each batch must be \(X, y\)"),
    ],
)
def test_a_bad_batch_is_named_and_the_stream_can_go_on(bad, message):
    X, y = gaussian(90, 10)
    batches = iter([(X[:50], y[:50]), bad, (X[50:], y[50:])])
    with pytest.raises(ValueError, match=message) as caught:
        jaxreg.summarize(batches)
    assert caught.value.summary.n_rows == 50
    assert_allclose(jaxreg.ols(jaxreg.summarize(batches, start=caught.value.summary)).coef, reference_ridge(X, y, 0)[0])


def test_traced_batches():
    X, y = gaussian(90, 10)
    fit = jax.jit(lambda X, y: jaxreg.ridge(jaxreg.summarize([(X[:40], y[:40]), (X[40:], y[40:])]), lam=0.1))(X, y)
    assert_allclose(fit.coef, reference_ridge(X, y, 0.1)[0], atol=1e-5)


@pytest.mark.parametrize(
    "fit",
    [
        jaxreg.ols,
        lambda X, y: jaxreg.ols(X, y, method="qr"),
        jaxreg.cross_validate,
        lambda X, y: jaxreg.cross_validate(X, y, l1_ratio=0.0, folds="loo"),
    ],
)
def test_a_memory_map_is_read_in_blocks(tmp_path, fit):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (200_000, 60))
    X[:] = np.random.default_rng(0).standard_normal(X.shape, np.float32) + 50
    y = X[:, :9].sum(1, dtype=float) + np.sin(np.arange(len(X)))
    fit(X[:500], y[:500])
    tracemalloc.start()
    fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4
