"""`train` on a loader of batches."""

import tracemalloc

import jax
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal
from problems import assert_optimal, gaussian, some_weights

from jaxreg import ConvergenceWarning, Status, train

X, y = gaussian(200, 10)
WEIGHTS = some_weights(200)
BATCHES = [(X[at : at + 64], y[at : at + 64], WEIGHTS[at : at + 64]) for at in range(0, 200, 64)]  # the last has 8
SGD = {"optimizer": "sgd", "learning_rate": 0.05}


class Loader:
    """Gives each of `passes` in turn, and then the last again."""

    def __init__(self, *passes):
        self.passes, self.count = passes, 0

    def __iter__(self):
        self.count += 1
        yield from self.passes[min(self.count, len(self.passes)) - 1]


def test_the_squared_loss_is_solved_exactly_in_one_pass():
    frames = [(pd.DataFrame(X, columns=list("abcdefghij")), *rest) for X, *rest in BATCHES]
    frames[1] = frames[1][0].iloc[:, ::-1], *frames[1][1:]
    fit = train(loader := Loader(frames), lam=0.1, l1_ratio=1.0)
    assert loader.count == 1 and fit.converged and fit.feature_names == tuple("abcdefghij")
    assert_optimal(X, y, fit, 0.1, sample_weight=WEIGHTS)


def test_each_batch_is_a_step_in_which_every_row_has_its_own_weight():
    mean, y_mean = np.average(X, 0, WEIGHTS), np.average(y, 0, WEIGHTS)
    sd = np.average((X - mean) ** 2, 0, WEIGHTS) ** 0.5
    z = np.zeros(11)
    for rows, targets, weights in (BATCHES * 3)[:10]:
        Z = np.c_[(rows - mean) / sd, np.ones(len(rows))]
        z -= 0.05 * Z.T @ (weights * (Z @ z + y_mean - targets)) * 4 / WEIGHTS.sum()
    fit = train(BATCHES, **SGD, max_iter=10)
    assert_allclose(fit.predict(X), (X - mean) / sd @ z[:10] + z[10] + y_mean, rtol=1e-10)
    assert fit.status is Status.NOT_CONVERGED
    assert_array_equal(train(BATCHES, **SGD, init=train(BATCHES, **SGD, max_iter=3), max_iter=7).coef, fit.coef)
    with pytest.warns(ConvergenceWarning):
        train(BATCHES, **SGD, max_iter=10, tol=1e-6)


def test_another_loss_with_l1_validation_and_a_callback():
    sd, share = np.average((X - np.average(X, 0, WEIGHTS)) ** 2, 0, WEIGHTS) ** 0.5, WEIGHTS / WEIGHTS.sum()

    def objective(coef, intercept):
        return share @ scipy.special.huber(1, X @ coef + intercept - y) + 0.1 * abs(coef) @ sd

    bounds = [(0, None)] * 20 + [(None, None)]
    best = scipy.optimize.minimize(
        lambda v: objective(v[:10] - v[10:20], v[20]) + 0.2 * np.minimum(v[:10], v[10:20]) @ sd,
        np.zeros(21),
        bounds=bounds,
    )
    run = {"lam": 0.1, "l1_ratio": 1.0, "loss": optax.huber_loss, "validation": (X, y), "keep_path": True}
    fit = train(BATCHES, **run, patience=None, max_iter=400)
    assert fit.validation_history.shape == (100,) and fit.status is Status.NOT_CONVERGED
    assert fit.validation_history.min() == pytest.approx(scipy.special.huber(1, fit.predict(X) - y).mean())
    assert fit.loss_history[-1] == pytest.approx(best.fun, rel=0.01)
    zeros = fit.coef_history[-1] == 0
    assert zeros.sum() >= 4
    assert_allclose((best.x[:10] - best.x[10:20])[zeros], 0, atol=1e-4)
    stopped = train(BATCHES, **run, callback=lambda step, *_: step == 6)
    jax.tree.map(assert_array_equal, stopped, train(BATCHES, **run, max_iter=6))


def test_memory_and_compiles_do_not_grow_with_the_batches():
    built = []

    def factory(rate):
        built.append(rate)
        return optax.sgd(rate)

    class Generated:
        def __init__(self, count):
            self.count, self.buffer = count, np.empty((2000, 10))

        def __iter__(self):
            rng = np.random.default_rng(0)
            for at in range(self.count):
                rows = rng.random(out=self.buffer[: 2000 - at])  # one buffer, and no two batches of one length
                yield rows, rows.sum(axis=1)

    train(Generated(6), optimizer=factory, learning_rate=0.2, max_iter=1)
    count = len(built)
    tracemalloc.start()
    fit = train(Generated(200), optimizer=factory, learning_rate=0.2, max_iter=200)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 11e6 and len(built) == count  # the rows would take 33 MB
    assert fit.converged
    assert_allclose(fit.coef, 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        (iter(BATCHES), "can be read only once"),
        (lambda: iter(BATCHES), "a function is not a loader"),
        ([], "no rows to train on: it is empty"),
        ([(X, y, 0 * y)], "its weights are all zero"),
        ((X, y), r"batch 0: each batch must be \(X, y\)"),
        ([(X, y), (X[:, :3], y)], "batch 1: it has 3 columns"),
        ([(X, y), (X, y), (X, y * np.nan)], "batch 2: y .*NaN"),
        (Loader(BATCHES, [(X[:, :3], y)]), "batch 0 of pass 2: it has 3 columns"),
        (Loader(BATCHES, []), "4 batches and 200 rows at first, but 0 and 0 on pass 2"),
        (Loader(BATCHES, BATCHES, BATCHES * 2), "4 batches at first, but more on pass 3"),
    ],
)
def test_bad_loaders_are_named(loader, message):
    with pytest.raises(ValueError, match=message):
        train(loader, **SGD, max_iter=10)


def test_arguments_that_cannot_go_with_a_loader():
    for name, value in {"y": 0.1, "batch_size": 8, "sample_weight": WEIGHTS}.items():
        with pytest.raises(ValueError, match=f"{name} cannot go with a loader"):
            train(BATCHES, **{name: value})
    with pytest.raises(ValueError, match="cannot run under a JAX transform"):
        jax.jit(lambda lam: train(BATCHES, lam=lam, **SGD))(0.1)
