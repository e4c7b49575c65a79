"""`rolling` and `by_group`, against a separate fit of each window or group."""

import tracemalloc
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from differences import assert_derivatives
from numpy.testing import assert_allclose, assert_array_equal
from problems import gaussian
from sklearn.linear_model import ElasticNet
from statsmodels.regression.rolling import RollingWLS

import jaxreg
from jaxreg import Status

N = 130
LABELS = np.minimum(np.random.default_rng(0).geometric(0.2, N), 14)  # groups of 1 to 30 rows, in no order
quietly = pytest.mark.filterwarnings("ignore::jaxreg.RankWarning")


def windows(window, n=N):
    return [np.arange(max(0, end - (window or n)), end) for end in range(1, n + 1)]


def groups():
    return [np.flatnonzero(label == LABELS) for label in np.unique(LABELS)]


def problem(kind):
    rng = np.random.default_rng(1)
    X, weights = rng.normal(size=(N, 14 if kind == "many columns" else 3)), None
    if kind == "correlated":
        X = X[:, :1] + 1e-4 * X
    if kind == "indicators":  # constant in some windows, and dependent in the rest
        X[:, 0] = rng.random(N) < 0.1
        X[:, 1] = 1 - X[:, 0]
    y = X @ rng.normal(size=(X.shape[1], 5)) + rng.normal(size=(N, 5))
    if kind == "masked":
        weights = rng.random(N) * (rng.random(N) < 0.8) * (abs(np.arange(N) - 60) > 25) * (LABELS != 2)
        X[weights == 0] = np.nan
    if kind == "uneven weights":
        weights = 10 ** rng.uniform(-6, 6, N)
    return X + 1e8 * (kind == "offset"), y if kind == "many targets" else y[:, 0], weights


def assert_refits(fits, sets, X, y, weights, lam=0.0, tolerance=1e-9, **options):
    assert len(fits) == len(sets)
    for fit, rows in zip(fits, sets, strict=True):
        if weights is not None and not weights[rows].any():
            assert fit.status == Status.INVALID_INPUT and np.isnan(fit.coef).all()
            continue
        expected = jaxreg.ridge(
            X[rows], y[rows], lam, sample_weight=weights if weights is None else weights[rows], **options
        )
        assert fit.status == expected.status
        for name in "coef", "intercept":
            value = getattr(expected, name)
            assert abs(getattr(fit, name) - value).max() <= tolerance * (1 + abs(value).max()), (name, rows)


KINDS = ["plain", "offset", "masked", "uneven weights", "correlated", "indicators", "many targets", "many columns"]


@quietly
@pytest.mark.parametrize("kind", KINDS)
def test_least_squares_equals_refits(kind):
    X, y, weights = problem(kind)
    tolerance = 1e-7 if kind in ("correlated", "uneven weights") else 1e-9
    for window in 2, 37, None:
        assert_refits(jaxreg.rolling(X, y, window, sample_weight=weights), windows(window), X, y, weights, 0, tolerance)
    assert_refits(jaxreg.by_group(X, y, LABELS, sample_weight=weights), groups(), X, y, weights, 0, tolerance)


@quietly
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fit_intercept": False},
        {"standardize": False},
        {"penalty_factor": [0, np.inf, 2], "standardize": [1, 2, 3]},
    ],
    ids=str,
)
def test_ridge_equals_refits(options):
    X, y, _ = problem("indicators")
    assert_refits(jaxreg.rolling(X + 3, y, 9, 0.1, **options), windows(9), X + 3, y, None, 0.1, **options)
    assert_refits(jaxreg.by_group(X + 3, y, LABELS, 0.1, **options), groups(), X + 3, y, None, 0.1, **options)


@quietly
@pytest.mark.parametrize("window", [1, 3, 48, 49, 71, N - 1, N, N + 1])
def test_any_length_of_window(window):
    X, y = gaussian(N, 1)
    fits = jaxreg.rolling(X[:, 0], y, window, fit_intercept=False)
    expected = [X[rows, 0] @ y[rows] / (X[rows, 0] @ X[rows, 0]) for rows in windows(window)]
    assert_allclose(fits.coef[:, 0], expected, rtol=1e-10)
    assert_array_equal(fits.n_rows, [len(rows) for rows in windows(window)])


def test_long_series_match_statsmodels():
    X, y = gaussian(40_000, 4)  # several chunks
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    fits = jaxreg.rolling(X, y, 250, sample_weight=weights)[-3000:]
    expected = RollingWLS(y[-3249:], sm.add_constant(X[-3249:]), 250, weights=weights[-3249:]).fit()
    assert_allclose(np.c_[fits.intercept, fits.coef], expected.params[249:], atol=1e-9)
    assert_allclose(np.c_[fits.intercept_stderr, fits.stderr], expected.bse[249:], rtol=1e-9)


@pytest.mark.parametrize(("kind", "noise"), [("plain", 1), ("plain", 1e-8), ("correlated", 1), ("many columns", 1)])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_standard_errors_match_statsmodels(kind, noise, fit_intercept):
    X, y, _ = problem(kind)
    y, weights, labels = X.sum(axis=1) + noise * np.sin(y), 1 + y**2, np.arange(N) % 3
    fits = jaxreg.by_group(X, y, labels, fit_intercept=fit_intercept, sample_weight=weights)
    for label, fit in enumerate(fits):
        rows = labels == label
        expected = sm.WLS(y[rows], sm.add_constant(X[rows]) if fit_intercept else X[rows], weights[rows]).fit().bse
        assert_allclose(np.r_[fit.intercept_stderr, fit.stderr] if fit_intercept else fit.stderr, expected, rtol=1e-6)


@quietly
def test_what_the_rows_do_not_determine_has_no_standard_error():
    X, y, _ = problem("indicators")
    fits = jaxreg.rolling(X, y, None)
    assert (
        np.isnan(fits.stderr[:, :2]).all() and np.isnan(fits.stderr[:2]).all() and np.isnan(fits.intercept_stderr[-1])
    )
    assert_allclose(fits.stderr[-1, 2], sm.OLS(y, X).fit().bse[2])
    assert jaxreg.rolling(X, y, None, 0.1).stderr is None


@quietly
def test_a_spike_leaves_no_trace():
    X, y, _ = problem("plain")
    clean = jaxreg.rolling(X, y, 37)
    for row in range(40, 60):
        at = np.arange(N) == row
        spiked = jaxreg.rolling(X + 1e100 * at[:, None], y - 1e100 * at, 37)
        outside = (np.arange(N) < row) | (np.arange(N) >= row + 37)
        assert_array_equal(spiked.coef[outside], clean.coef[outside])


def test_memory_does_not_grow_with_the_window():
    X, y = gaussian(60_000, 3)

    def peak(window):
        tracemalloc.start()
        jaxreg.rolling(X, y, window)
        return (tracemalloc.get_traced_memory()[1], tracemalloc.stop())[0]

    assert max(peak(20_000), peak(None)) < 2 * peak(50)


@quietly
def test_the_elastic_net_by_group():
    X, y, weights = problem("masked")
    fits = jaxreg.by_group(X, y, LABELS, 0.1, 0.7, sample_weight=weights, standardize=False)
    for fit, rows in zip(fits, groups(), strict=True):
        if not len(rows := rows[weights[rows] > 0]):
            assert fit.status == Status.INVALID_INPUT
            continue
        expected = ElasticNet(0.1, l1_ratio=0.7, tol=1e-13, max_iter=10**5).fit(X[rows], y[rows], weights[rows])
        assert fit.converged
        assert_allclose(np.r_[fit.intercept, fit.coef], np.r_[expected.intercept_, expected.coef_], atol=1e-7)


@quietly
@pytest.mark.parametrize("name", ["rolling", "by_group"])
@pytest.mark.optimised
def test_float32_under_jit(name):
    setting, sets = (37, windows(37)) if name == "rolling" else (LABELS, groups())
    program = jax.jit(lambda X, y, weights: getattr(jaxreg, name)(X, y, setting, sample_weight=weights))

    def fit(*data):
        return jax.device_get(program(*data))

    for kind in "plain", "masked", "indicators":
        X, y, weights = problem(kind)
        X = X[:, :1] + 0.02 * X + 100 if kind == "plain" else X
        X, y = (each.astype(np.float32).astype(float) for each in (X, y))
        weights = np.ones(N) if weights is None else weights
        assert_refits(fit(X, y, weights), sets, X, y, weights, tolerance=5e-4)

    X, y = (each.astype(np.float32).astype(float) / 1024 for each in problem("plain")[:2])
    faint = np.where(np.arange(N) == N - 1, 0, 1e-32)
    assert_allclose(fit(X, y, faint + (faint == 0)).coef[5:9], fit(X, y, faint * 1e32).coef[5:9], rtol=1e-3)

    X[50, 2] = np.nan
    fits, spoilt = fit(X, y, weights), np.array([50 in rows for rows in sets])
    assert_array_equal(fits.status == Status.INVALID_INPUT, spoilt)
    assert_array_equal(np.isnan(fits.coef).any(axis=1), spoilt)


def test_closed_over_rows_keep_their_digits_under_vmap():
    X, y, _ = problem("offset")
    labels, lams = np.arange(N) % 2, np.array([0.1, 1.0, -1.0])
    fits = jax.device_get(jax.jit(jax.vmap(lambda lam: jaxreg.by_group(X, y + 1e8, labels, lam)))(lams))
    assert fits[2].status.tolist() == [Status.INVALID_INPUT] * 2 and fits[1].groups == (0, 1)
    expected = jaxreg.ridge(X[1::2], y[1::2] + 1e8, 1.0)
    assert_allclose(fits[1, 1].coef, expected.coef, rtol=1e-5)
    assert_allclose(fits[1, 1].intercept, expected.intercept, rtol=1e-5)


def test_derivatives():
    X, y = gaussian(40, 2)
    X[20:, 1] = X[20:, 0] + 1e-3 * X[20:, 1]  # these windows go to QR
    weights = np.where(np.arange(40) < 8, 0, 1 + y**2)

    def fitted(X, y, scale):
        fits = jaxreg.rolling(X, y, 12, sample_weight=weights * scale)
        return fits.coef[12:] / 1e3, fits.intercept[12:], fits.stderr[12:20]

    with jax.enable_x64():
        assert_derivatives(fitted, X, y, np.ones(40), step=1e-8)


def test_a_derivative_that_does_not_exist_is_nan():
    X, y = gaussian(12, 2)
    labels = [0] * 10 + [1] * 2
    change = jax.jit(lambda X: jax.jvp(lambda X: jaxreg.by_group(X, y, labels).coef, (X,), (X,)))
    coef, tangent = jax.device_get(change(X))
    assert_allclose(tangent[0], -coef[0], rtol=1e-4)
    assert np.isnan(tangent[1]).all() and np.isfinite(coef).all()


def test_labels_frames_and_predictions():
    X, y = gaussian(60, 2)
    frame, labels = pd.DataFrame(X, columns=["a", "b"]), pd.Series(["north", "south", "east"] * 20)
    fits = jaxreg.by_group(frame, y, labels)
    assert fits.groups == ("east", "north", "south") and fits[1:].groups == ("north", "south")
    expected = sm.OLS(y[2::3], sm.add_constant(X[2::3])).fit().fittedvalues
    assert_allclose(fits[0].predict(frame[2::3]), expected)
    assert_allclose(fits.predict_each(frame[["b", "a"]], labels)[2::3], expected)
    assert_allclose(fits.predict_each(jax.device_put(X), labels)[2::3], expected, atol=1e-4)
    for numbers in np.int8([-3, 5, 20] * 20), np.array([-(2**62), 0, 2**62] * 20):
        assert jaxreg.by_group(X, y, numbers).groups == tuple(numbers[:3])
        assert_allclose(jaxreg.by_group(X, y, numbers).coef[2], fits.coef[0])
    dates = (np.arange(60) % 3).astype("datetime64[ns]")
    assert_allclose(jaxreg.by_group(X, y, dates).predict_each(X, dates)[2::3], expected)
    with pytest.raises(ValueError, match="the label 'west', for which there is no fit"):
        fits.predict_each(X[:1], ["west"])
    with pytest.raises(ValueError, match=r"shape \(60, 2\), but needs \(3, 2\)"):
        fits.predict_each(X)


def test_failures_are_counted_in_one_warning():
    X, y = gaussian(40, 2)
    X[20:30, 0] = 1
    with warnings.catch_warnings(record=True, action="always") as caught:
        jaxreg.rolling(X, y, 5)
        jaxreg.by_group(X, y, list("abcd") * 10, sample_weight=np.arange(40) % 4)
    first, second = (str(each.message) for each in caught)
    assert first.startswith("6 of 40 windows are rank-deficient") and first.endswith("ends at row 24")
    assert second.startswith("1 of 4 groups is NaN") and second.endswith("the first is 'a'")


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        *(("rolling", window, "window must be a whole number of at least 1") for window in (0, -3, 2.5, True, "30d")),
        ("by_group", [0, 1], "X has 4 rows, but groups has 2 labels"),
        ("by_group", [[0, 1]] * 4, "one label for each row"),
        ("by_group", np.array([0, 1, np.nan, 1]), "missing label at row 2"),
        ("by_group", ["a", None, "b", "b"], "missing or of mixed types"),
        ("by_group", [1, "1", 1, "1"], "missing or of mixed types"),
        ("by_group", pd.Series(["a", pd.NA, "b", "b"], dtype="string"), "missing or of mixed types"),
        ("by_group", pd.Series([0, 0, 1, 1], [3, 2, 1, 0]), "another order"),
    ],
)
def test_a_bad_window_or_label_names_its_cause(name, setting, message):
    with pytest.raises(ValueError, match=message):
        getattr(jaxreg, name)(pd.Series([1.0, 2.0, 4.0, 8.0]), np.arange(4.0), setting)


def test_other_bad_input():
    X, y = gaussian(8, 2)
    with pytest.raises(ValueError, match="X contains NaN at row 3, column 0"):
        jaxreg.rolling(np.where(np.arange(8)[:, None] == 3, np.nan, X), y, 4)
    with pytest.raises(ValueError, match="needs the rows of a dense X"):
        jaxreg.rolling(scipy.sparse.csr_array(X), y, 4)
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.jit(jaxreg.by_group)(X, y, np.arange(8))
    with pytest.raises(ValueError, match="the limit is"):
        jaxreg.rolling(np.ones((1000, 3000)), np.ones(1000), 4)
