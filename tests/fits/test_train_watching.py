"""Validation, the trajectory, the callback and Ctrl-C. One shape throughout, so that few loops are compiled."""

import _thread
import pickle
import signal
import sys
import threading
import time
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from problems import reference_ridge, some_weights

from jaxreg import ConvergenceWarning, DivergenceError, GDRegressor, Status, train
from jaxreg.core import progress
from jaxreg.solvers.descent import runs


def correlated(seed, noise):
    """14 rows to train on and 100 to validate on, with ten correlated columns far from zero, exact in float32."""
    rng = np.random.default_rng(seed)
    X = 0.95 * rng.standard_normal((114, 1)) + 0.3 * rng.standard_normal((114, 10))
    y = X @ rng.standard_normal(10) + noise * rng.standard_normal(114)
    X, y = ((each + 1000).astype(np.float32).astype(float) for each in (X, y))
    return X[:14], y[:14], (X[14:], y[14:])


X, y, HELD_OUT = correlated(0, noise=1.0)
GD = {"optimizer": "gd", "learning_rate": 0.1, "keep_path": True}


def textbook(steps, weights=None):
    """Gradient descent on the scaled columns: the coefficients and the validation loss after each step."""
    Z, z, path = (X - X.mean(0)) / X.std(0), np.zeros(10), []
    for _ in range(steps):
        z = z - 0.1 * Z.T @ (Z @ z - y + y.mean()) / len(y)
        path.append(z / X.std(0))
    errors = np.array(path) @ (HELD_OUT[0] - X.mean(0)).T + y.mean() - HELD_OUT[1]
    return np.array(path), np.average(errors**2, axis=1, weights=weights) / 2


@pytest.mark.parametrize("weights", [None, some_weights(100)])
def test_validation_stops_after_its_patience_and_returns_the_best_step(weights):
    fit = train(X, y, validation=(*HELD_OUT, weights), patience=7, **GD)
    path, losses = textbook(fit.n_iter, weights)
    best = losses.argmin()
    assert best > 5 and fit.n_iter == best + 1 + 7 and fit.status is Status.NOT_CONVERGED
    assert_allclose(fit.coef_history, path, rtol=1e-9)
    assert_allclose(fit.validation_history, losses, rtol=1e-9)
    assert_array_equal(fit.coef, fit.coef_history[best])
    assert np.average((fit.predict(HELD_OUT[0]) - HELD_OUT[1]) ** 2, weights=weights) / 2 == pytest.approx(losses[best])


def test_a_stopped_fit_resumes_at_its_best_step_and_never_ends_worse():
    fit = pickle.loads(pickle.dumps(train(X, y, validation=HELD_OUT, **GD)))
    best = fit.validation_history.argmin()
    assert_array_equal(train(X, y, init=fit, tol=None, max_iter=10, **GD).coef_history, fit.coef_history[best + 1 :])
    assert_allclose(train(X, y, init=fit, validation=HELD_OUT, **GD).coef, fit.coef, rtol=1e-13)


def test_only_running_out_of_steps_warns():
    with pytest.warns(ConvergenceWarning, match="did not converge in 3 steps"):
        train(X, y, validation=HELD_OUT, max_iter=3, **GD)
    assert train(X, y, validation=HELD_OUT, patience=None, tol=None, max_iter=500, **GD).n_iter == 500


def test_patience_outlasts_the_swings_of_momentum():
    X, y, held_out = correlated(16, noise=0.01)
    fit = train(X, y, validation=held_out, optimizer="adam")
    losses = fit.validation_history
    first_pause = next(step for step in range(len(losses)) if step - losses[: step + 1].argmin() == 10)
    coef, intercept = reference_ridge(X, y, 0)
    solved = np.mean((held_out[0] @ coef + intercept - held_out[1]) ** 2) / 2
    assert losses.min() < 1.1 * solved < losses[:first_pause].min() / 10


def test_slow_divergence_is_an_error_with_its_history_and_not_an_early_stop():
    rate = 2.02 / np.linalg.eigvalsh(np.corrcoef(X.T))[-1]
    with pytest.raises(DivergenceError) as caught:
        train(X, y, validation=HELD_OUT, **GD | {"learning_rate": rate})
    error = pickle.loads(pickle.dumps(caught.value))
    assert f"after {len(error.loss_history)} steps" in str(error)
    assert error.loss_history[-1] / error.loss_history[-2] == pytest.approx(1.02**2)


def test_frames_are_matched_by_name_and_masked_rows_may_hold_anything():
    names, weights = list("abcdefghij"), some_weights(100)
    held_out = pd.DataFrame(np.where(weights[:, None] > 0, HELD_OUT[0], np.nan), columns=names)[names[::-1]]
    fit = train(pd.DataFrame(X, columns=names), y, validation=(held_out, HELD_OUT[1], weights), **GD)
    assert_allclose(fit.validation_history, textbook(fit.n_iter, weights)[1], rtol=1e-9)


def test_sparse_validation_rows():
    fit = train(X, y, validation=(scipy.sparse.csr_array(HELD_OUT[0]), HELD_OUT[1]), **GD)
    assert_allclose(fit.validation_history, textbook(fit.n_iter)[1], rtol=1e-9)


def test_minibatches_are_checked_each_epoch_and_slices_change_nothing(monkeypatch):
    run = {"validation": HELD_OUT, "batch_size": 4, "keep_path": True}
    fit = train(X, y, **run)
    assert fit.n_iter == 3 * len(fit.validation_history) == len(fit.coef_history) < 10_000
    assert_array_equal(fit.coef, fit.coef_history[3 * fit.validation_history.argmin() + 2])
    monkeypatch.setattr(runs, "_timed_slices", lambda *_: lambda *_: (7, None))
    jax.tree.map(assert_array_equal, train(X, y, **run), fit)
    stopped = train(X, y, **run, callback=lambda step, *_: step == 8)
    jax.tree.map(assert_array_equal, stopped, train(X, y, **run, max_iter=8))


def test_traced_lanes_stop_by_themselves_and_only_a_solution_has_derivatives():
    def run(lam, held_out):
        def total(lam):
            fit = train(jnp.asarray(X), jnp.asarray(y), lam, validation=held_out, max_iter=400, **GD)
            return fit.coef.sum(), fit

        return jax.jacfwd(total, has_aux=True)(lam)

    # The second lane validates on the rows that it trains on, so that its last step is its best.
    rows = [np.stack([each, np.resize(own, each.shape), each]) for each, own in zip(HELD_OUT, (X, y), strict=True)]
    weights = np.ones((3, 100))
    weights[1, 14:], rows[0][2, 5, 5] = 0, np.nan
    slopes, fits = jax.jit(jax.vmap(run))(jnp.array([0.0, 1.0, 0.0]), (*rows, weights))
    assert fits.status.tolist() == [Status.NOT_CONVERGED, Status.CONVERGED, Status.INVALID_INPUT]
    assert fits.coef_history.shape == (3, 400, 10) and fits.coef.dtype == np.float32

    path, losses = textbook(steps := int(fits.n_iter[0]))
    assert steps == losses.argmin() + 11
    assert_allclose(fits.coef[0], path[losses.argmin()], atol=1e-4)
    assert_allclose(fits.coef_history[0], np.pad(path, [(0, 400 - steps), (0, 0)], "edge"), atol=1e-4)
    assert_allclose(fits.validation_history[0], np.pad(losses, (0, 400 - steps), "edge"), rtol=1e-4)
    above, below = (reference_ridge(X, y, 1 + step)[0].sum() for step in (1e-4, -1e-4))
    assert np.isnan(slopes[0]) and slopes[1] == pytest.approx((above - below) / 2e-4, rel=1e-2)


def test_the_callback_sees_each_step_and_stops_the_run_without_a_warning():
    seen = []
    fit = train(X, y, **GD, callback=lambda *step: seen.append(step) or np.bool_(step[0] == 25))
    steps, objectives, params = zip(*seen, strict=True)
    assert steps == tuple(range(1, 26)) and fit.n_iter == 25 and fit.status is Status.NOT_CONVERGED
    assert_allclose([each.coef for each in params], textbook(25)[0], rtol=1e-9)
    assert_allclose(objectives, [np.mean((X @ coef + intercept - y) ** 2) / 2 for coef, intercept in params], rtol=1e-9)
    jax.tree.map(assert_array_equal, fit, train(X, y, **GD, tol=None, max_iter=25))
    assert train(X, y, **GD, tol=None, max_iter=5, callback=lambda *_: 12).n_iter == 5  # as `file.write` returns
    with pytest.raises(ValueError, match="a callback cannot run under a JAX transform"):
        jax.jit(lambda y: train(X, y, callback=print))(y)


def test_the_path_takes_memory_for_the_steps_taken():
    train(X, y, 1.0, **GD)
    tracemalloc.start()
    fit = train(X, y, 1.0, **GD, max_iter=2**24)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.converged and fit.coef_history.shape == (fit.n_iter, 10) and peak < 2e6


def test_ctrl_c_stops_a_long_run_and_the_bar_with_it(monkeypatch, capsys, request):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores the signal
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    run = {"batch_size": 4, "validation": HELD_OUT, "patience": None, "keep_path": True, "progress": True}
    train(X, y, **run, max_iter=1)  # compiles
    capsys.readouterr()
    began = time.perf_counter()
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        train(X, y, **run, max_iter=10**7)
    assert time.perf_counter() - began < 3
    shown = capsys.readouterr().err
    assert "Training" in shown and "\x1b[?25h" in shown  # the cursor is back


def test_the_estimator_holds_rows_out_and_stops_early():
    rows, targets = (np.concatenate([own, other[:6]]) for own, other in zip((X, y), HELD_OUT, strict=True))
    model = GDRegressor(validation_fraction=0.3, patience=3).fit(pd.DataFrame(rows), targets)
    held_out, kept = np.split(np.random.RandomState(0).permutation(20), [6])
    expected = train(rows[kept], targets[kept], validation=(rows[held_out], targets[held_out]), patience=3)
    assert not expected.converged and model.n_iter_ == expected.n_iter
    assert_allclose(model.coef_, expected.coef, rtol=1e-9)
    with pytest.raises(ValueError, match="partial_fit keeps no rows"):
        GDRegressor(validation_fraction=0.3).partial_fit(X, y)
    with pytest.raises(ValueError, match="validation_fraction must be between 0 and 1"):
        GDRegressor(validation_fraction=2).fit(X, y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation": X}, r"validation must be \(X, y\)"),
        ({"validation": (X[:, :3], y)}, "validation: it has 3 columns"),
        ({"validation": (X, np.c_[y, y])}, "validation: .* 2 targets"),
        ({"validation": (X, y[:5])}, "validation: X has 14 rows, but y has 5"),
        ({"validation": (X * np.nan, y)}, "validation: X .*NaN"),
        ({"validation": (X, y, 0 * y)}, "validation: the weight of every row is zero"),
        ({"validation": (X, y, -y)}, "validation: sample_weight"),
        ({"validation": (X, y), "patience": 0}, "patience"),
        ({"callback": 1}, "callback must be a function"),
        ({"keep_path": "yes"}, "keep_path"),
        ({"keep_path": True, "tol": None, "max_iter": 2**24}, "lower max_iter to 13,421,772"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        train(X, y, **options)
