"""A `Summary` as state: rows that arrive one at a time, with forgetting."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from differences import assert_derivatives
from numpy.testing import assert_allclose
from problems import gaussian

import jaxreg
from jaxreg import Status, Summary


def updated(summary, X, y, decay=1.0):
    for row, target in zip(X, y, strict=True):
        summary = summary.update(row, target, decay=decay)
    return summary


def scanned(start, X, y, weights, decay):
    return jax.lax.scan(lambda summary, row: (summary.update(*row, decay=decay), None), start, (X, y, weights))[0]


def last_fit(X, y, weights, decay):
    """Each scan takes 20,000 rows, so that one program serves streams of any length."""
    summary = jax.device_put(Summary.empty(3))
    for start in range(0, len(y), 20_000):
        summary = jax.jit(scanned)(summary, *(each[start : start + 20_000] for each in (X, y, weights)), decay)
    return jax.jit(jaxreg.ols)(summary)


def weighted_least_squares(X, y, weights):
    """The slopes, by LAPACK in float64."""
    X, root = np.asarray(X, float), np.sqrt(weights)[:, None]
    design = np.c_[np.ones(len(X)), X - X[-1]]
    return np.linalg.lstsq(design * root, np.asarray(y, float) * root[:, 0])[0][1:]


def test_recursive_least_squares_matches_statsmodels():
    X, y = gaussian(300, 3)
    expected = sm.RecursiveLS(y, sm.add_constant(X)).fit().recursive_coefficients.filtered.T

    def step(summary, row):
        summary = summary.update(*row)
        return summary, jaxreg.ols(summary)

    fits = jax.device_get(jax.lax.scan(step, Summary.empty(3), (X, y))[1])
    assert fits.status.tolist() == [Status.RANK_DEFICIENT] * 3 + [Status.CONVERGED] * 297
    assert_allclose(np.c_[fits.intercept, fits.coef][5:], expected[5:], rtol=1e-4, atol=1e-4)
    summary = Summary.empty(3)
    for i in range(300):
        summary = summary.update(X[i], y[i])
        if i % 37 == 5:
            assert_allclose(jaxreg.ols(summary).coef, expected[i, 1:], rtol=1e-8)


@pytest.mark.parametrize("offset", [0, 1e8])
@pytest.mark.parametrize("size", [1, 7, 100])
def test_forgetting_is_weighting(offset, size):
    X, y = gaussian(700, 3)
    X, weights, summary = X + offset, np.random.default_rng(0).random(700), Summary.empty(3)
    for start in range(0, 700, size):
        summary = summary.update(*(each[start : start + size] for each in (X, y, weights)), decay=0.99)
    weights = weights * 0.99 ** (699 // size - np.arange(700) // size)
    assert summary.n_rows == 700
    assert_allclose([summary.weight, summary.y_mean], [weights.sum(), np.average(y, weights=weights)])
    assert_allclose(jaxreg.ols(summary).coef, weighted_least_squares(X, y, weights), rtol=1e-11)
    assert_allclose(jaxreg.lasso(summary, lam=0.1).coef, jaxreg.lasso(X, y, 0.1, sample_weight=weights).coef, rtol=1e-8)


def test_the_regression_table_takes_decayed_weights_as_precisions():
    X, y = gaussian(100, 3)
    table = jaxreg.inference(updated(Summary.empty(3), X, y, 0.98))
    expected = sm.WLS(y, sm.add_constant(X), 0.98 ** np.arange(100)[::-1]).fit()
    assert_allclose([*table.stderr, table.log_likelihood], [*expected.bse, expected.llf])


def test_a_decay_of_zero_forgets_everything():
    X, y = gaussian(200, 3)
    summary = updated(Summary.empty(3), 1e9 * X[:150], y[:150]).update(X[150:], y[150:], decay=0)
    assert summary.n_rows == 50
    assert_allclose(jaxreg.ols(summary).coef, weighted_least_squares(X[150:], y[150:], np.ones(50)))


def test_the_accuracy_is_that_of_qr():
    x = np.linspace(0, 1, 400)
    X = x[:, None] ** np.arange(1, 10)  # the normal equations keep about three digits
    assert_allclose(jaxreg.ols(updated(Summary.empty(9), X, X.sum(1))).coef, 1, rtol=1e-7)


@pytest.mark.optimised
def test_float32_streams():
    rng = np.random.default_rng(0)
    X = (1000 + rng.normal(size=(20_000, 1)) + 0.01 * rng.normal(size=(20_000, 3))).astype(np.float32)
    y, ones = (X - 1000) @ np.float32([1, 2, 3]), np.ones(20_000)
    fit = last_fit(X, y, ones, 1.0)
    assert fit.status == Status.CONVERGED
    assert_allclose(fit.coef, [1, 2, 3], rtol=1e-4)

    spiked, masked = X.copy(), np.where(np.arange(20_000) == 19_990, 0, ones)
    spiked[0], spiked[19_990] = 1e9, np.nan  # the one is forgotten, and the other has no weight
    assert_allclose(last_fit(spiked, y, masked, 0.995).coef, [1, 2, 3], rtol=1e-4)

    for bad in (spiked, y, ones, 1.0), (X, y, ones, 1.5), (X, y, 2 * masked - 1, 1.0):
        assert last_fit(*bad).status == Status.INVALID_INPUT


@pytest.mark.optimised
def test_millions_of_float32_rows_do_not_drift():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2_000_000, 3)).astype(np.float32)
    X[:, 1], X[:, 2] = X[:, 0] + 0.15 * X[:, 1], X[:, 2] > 0.5
    y = X @ np.float32([1, 2, 3]) + rng.normal(size=len(X)).astype(np.float32)
    ones = np.ones(len(y))
    assert_allclose(last_fit(X, y, ones, 1.0).coef, weighted_least_squares(X, y, ones), rtol=2e-4)


def test_a_pickle_holds_the_waiting_rows_but_no_empty_room():
    X, y = gaussian(50, 40)
    waiting, whole = updated(Summary.empty(40), X, y), jaxreg.summarize([(X, y)])
    assert len(pickle.dumps(whole)) < 1.2 * 2 * X.T.dot(X).nbytes
    for summary in pickle.loads(pickle.dumps((waiting, whole))):
        assert jax.tree.structure(summary) == jax.tree.structure(whole)
        assert_allclose(jaxreg.ols(summary).coef, weighted_least_squares(X, y, np.ones(50)))


def test_a_carry_may_come_from_summarize_and_go_on_eagerly():
    X, y = gaussian(60, 3)
    Y = np.c_[y, X[:, 0] - y]
    summary = scanned(jaxreg.summarize([(X[:20], Y[:20])]), X[20:40], Y[20:40], None, 1.0)
    fit = jaxreg.ols(updated(summary, X[40:], Y[40:]))
    assert fit.coef.dtype == np.float32  # it claims no more digits than the scan kept
    assert_allclose(fit.coef, jaxreg.ols(X, Y).coef, rtol=1e-4)


def test_derivatives_in_the_rows_and_the_decay():
    X, y = gaussian(110, 2)  # more than wait for a merge

    def readout(X, y, weights, decay):
        return jaxreg.ridge(scanned(Summary.empty(2), X, y, weights, decay), lam=0.1).params

    with jax.enable_x64():
        assert_derivatives(readout, X, y, 1 + X[:, 0] ** 2, 0.98)


def test_waiting_rows_count_everywhere():
    X, y = gaussian(90, 3)
    parts = [updated(Summary.empty(3), X[rows], y[rows]) for rows in np.arange(90).reshape(3, 30)]
    whole, fit = parts[0].merge(*parts[1:]), jaxreg.ols(X, y)
    assert not whole.backlog.X.any()
    assert_allclose(jaxreg.ols(whole).coef, fit.coef)
    assert_allclose(parts[0].mean_squared_error(fit), np.mean((y - fit.predict(X))[:30] ** 2))
    assert_allclose(jaxreg.summarize([(X[30:], y[30:])], start=parts[0]).x_sd, X.std(axis=0))
    expected = jaxreg.cross_validate(X, y, [0.1], 0.0, np.arange(90) // 30).mean_error
    assert_allclose(jaxreg.cross_validate(parts, lams=[0.1], l1_ratio=0.0).mean_error, expected)


def test_shapes_and_names():
    X, y = gaussian(30, 3)
    frame, Y = pd.DataFrame(X, columns=list("abc")), np.c_[y, -y]
    summary = Summary.empty(3, 2).update(frame[:29], Y[:29]).update(frame.iloc[29][list("cab")], Y[29])
    assert summary.feature_names == ("a", "b", "c")
    assert_allclose(jaxreg.ols(summary).coef, jaxreg.ols(X, Y).coef)
    assert Summary.empty((3, 2)).update(X, Y).update(X[:0], Y[:0], decay=0.5).weight == 15
    assert Summary.empty(1).update(X[:, 0], y).update(1.0, 2.0, 3.0).weight == 33


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"decay": 1.1}, "decay must be between 0 and 1"),
        ({"decay": np.nan}, "decay must be between 0 and 1"),
        ({"decay": [0.5, 0.5]}, "decay must be one number"),
        ({"X": np.ones(4)}, "have 4 columns and 1 targets, where 3 and 1"),
        ({"y": np.ones(2)}, "have 3 columns and 2 targets, where 3 and 1"),
        ({"X": [1, np.nan, 1]}, "X contains NaN at row 0, column 1"),
        ({"y": np.inf}, "y contains infinity"),
        ({"sample_weight": -1.0}, "sample_weight must not be negative"),
    ],
)
def test_a_bad_update_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        Summary.empty(3).update(**{"X": jnp.ones(3), "y": 1.0} | arguments)


def test_an_empty_summary():
    with pytest.raises(ValueError, match="the Summary is empty"):
        jaxreg.ols(Summary.empty(3))
    with pytest.raises(ValueError, match="p must be a whole number"):
        Summary.empty(0)
