"""Eager training. Most problems have three or ten columns, because each width compiles its own loop."""

import pickle
from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
from problems import assert_optimal, gaussian, reference_ridge, some_weights
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso

import jaxreg
from jaxreg import ConvergenceWarning, DivergenceError, Params, RankWarning, Status, losses, train
from jaxreg.solvers.descent.shuffle import shuffled

X, y = gaussian(200, 10)
WEIGHTS, FACTOR = some_weights(200), np.r_[0, 0, np.linspace(0.5, 2, 8)]
OPTIONS = [
    {"sample_weight": WEIGHTS},
    {"fit_intercept": False},
    {"standardize": False},
    {"penalty_factor": FACTOR},
]


def assert_close(fit, expected, X=X, tol=2e-6):
    """Relative to the whole vector, on scaled columns, as `tol` is."""
    coef, intercept = expected
    size = np.sqrt((X**2).mean(axis=0)) if intercept == 0 else X.std(axis=0)
    assert np.linalg.norm((fit.coef - coef) * size) <= tol * np.linalg.norm(coef * size)
    np.testing.assert_allclose(fit.predict(X), X @ coef + intercept, atol=10 * tol * np.linalg.norm(coef * size))


def sparse_problem():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 10))
    return X, X[:, :3] @ [5, -3, 2] + 0.5 * rng.standard_normal(100)


@pytest.mark.parametrize("optimizer", [None, "gd", "momentum", "adam", "lbfgs"])
def test_every_name_converges_by_its_own_step_on_raw_correlated_data(optimizer):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    fit = train(X, y, optimizer=optimizer)
    expected = reference_ridge(X, y, 0)
    assert fit.status is Status.CONVERGED
    assert_close(fit, expected, X)
    error = np.linalg.norm((fit.coef - expected[0]) * X.std(axis=0)) / np.linalg.norm(fit.coef * X.std(axis=0))
    assert error <= 1.001 * fit.optimality <= 1.001e-6


def test_default_settings_find_slopes_on_unscaled_features_and_a_huge_rate_diverges():
    X = np.random.default_rng(0).uniform(0, 100, (100, 2))
    np.testing.assert_allclose(train(X, X @ [2, 3]).coef, [2, 3], rtol=1e-5)
    with pytest.raises(DivergenceError, match="lower learning_rate"):
        train(X, X @ [2, 3], learning_rate=1e3)
    with pytest.raises(DivergenceError):  # too few steps to overflow
        train(X, X @ [2, 3], learning_rate=1e3, tol=None, max_iter=2)


def test_without_preconditioning_the_iterates_are_the_textbook_ones():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 3))
    y = X @ [3, -2, 5] + 1.5 + 0.3 * rng.standard_normal(200)
    coef, intercept, iterates, history = np.zeros(3), 0.0, [], []
    for _ in range(3000):
        residual = X @ coef + intercept - y
        coef, intercept = coef - 0.01 * X.T @ residual / 200, intercept - 0.01 * residual.mean()
        iterates.append(np.r_[coef, intercept])
        history.append(np.mean((X @ coef + intercept - y) ** 2) / 2)
    for steps in 1, 2, 50, 3000:
        fit = train(X, y, optimizer=optax.sgd, learning_rate=0.01, precondition=False, tol=None, max_iter=steps)
        np.testing.assert_allclose(np.r_[fit.coef, fit.intercept], iterates[steps - 1], rtol=1e-12)
        np.testing.assert_allclose(fit.loss_history, history[:steps], rtol=1e-11)
        assert fit.n_iter == steps
    assert_close(fit, reference_ridge(X, y, 0), X, tol=1e-9)


def test_a_polynomial_converges_by_default_and_diverges_on_the_raw_numbers():
    x = np.linspace(-3, 3, 100)
    X, y = x[:, None] ** np.arange(1, 6), 2 * x**2 - 3 * x + 1 + np.random.default_rng(0).normal(0, 0.5, 100)
    assert_close(train(X, y, learning_rate=0.01), reference_ridge(X, y, 0), X)
    with pytest.raises(DivergenceError, match="scale the columns"):
        train(X, y, learning_rate=0.01, precondition=False)


def test_the_safe_step_holds_on_the_raw_numbers():
    assert_close(train(X, y, 0.1, precondition=False), reference_ridge(X, y, 0.1), tol=1e-5)
    assert_optimal(X, y, train(X, y, 0.1, 1.0, precondition=False, tol=1e-12), 0.1)


@pytest.mark.parametrize("options", [{}, *OPTIONS])
def test_one_lam_gives_one_answer(options):
    expected = reference_ridge(X, y, 0.3, **options)
    fit = train(X, y, 0.3, **options)
    for each in fit, jaxreg.ridge(X, y, 0.3, **options), jaxreg.elastic_net(X, y, 0.3, 0.0, **options):
        assert_close(each, expected)
    assert len(fit.loss_history) == fit.n_iter
    assert fit.loss_history[-1] == pytest.approx(losses.ridge(fit, X, y, 0.3, **options), rel=1e-11)


def test_the_penalty_on_columns_in_wild_units_does_not_slow_it():
    wild = X * np.logspace(-6, 6, 10)
    fit = train(wild, y, 0.3, standardize=False, max_iter=200)
    assert_close(fit, jaxreg.ridge(wild, y, 0.3, standardize=False).params, wild)


@pytest.mark.parametrize("optimizer", [None, "adam", "lbfgs"])
def test_l1_gives_exact_zeros_and_the_true_lasso(optimizer):
    X, y = sparse_problem()
    fit = train(X, y, 0.1, 1.0, optimizer=optimizer)
    expected = Lasso(alpha=0.1, tol=1e-14).fit(X / X.std(axis=0), y).coef_ / X.std(axis=0)
    assert expected[:3].all() and not expected[3:].all()
    for each in fit, jaxreg.lasso(X, y, 0.1, method="cd"), jaxreg.lasso(X, y, 0.1, method="fista"):
        np.testing.assert_array_equal(each.coef == 0, expected == 0)
        np.testing.assert_allclose(each.coef, expected, atol=1e-4)
    assert fit.loss_history[-1] == pytest.approx(losses.lasso(fit, X, y, 0.1), rel=1e-11)


@pytest.mark.parametrize("optimizer", [None, "adam", "lbfgs"])
@pytest.mark.parametrize("options", OPTIONS)
def test_the_elastic_net_is_optimal_under_each_option(optimizer, options):
    assert_optimal(X, y, train(X, y, 0.1, 0.7, optimizer=optimizer, **options), 0.1, 0.7, **options)


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
@pytest.mark.parametrize("optimizer", [None, "adam", "lbfgs"])
def test_adding_to_y_moves_only_the_intercept(optimizer, l1_ratio):
    fit, moved = (train(X, y + shift, 0.1, l1_ratio, optimizer=optimizer) for shift in (0, 1000))
    np.testing.assert_allclose(moved.coef, fit.coef, atol=1e-9)
    assert moved.intercept - fit.intercept == pytest.approx(1000, abs=1e-8)


def test_a_learning_rate_means_the_same_in_any_units():
    run = {"optimizer": "adam", "learning_rate": 0.05, "tol": None, "max_iter": 20}
    fit, rescaled = train(X, y, **run), train(X * 1e6 + 3, y * 1e-4, **run)
    np.testing.assert_allclose(rescaled.coef * 1e10, fit.coef, rtol=1e-8)
    np.testing.assert_allclose(rescaled.loss_history * 1e8, fit.loss_history, rtol=1e-8)


def test_a_constant_column_or_target_gets_exact_zeros():
    constant = np.c_[X[:, :9], np.full(200, 0.1)]
    fit = train(constant, y, init=Params(np.ones(10), 0.0))
    assert fit.coef[9] == 0
    np.testing.assert_allclose(fit.coef[:9], reference_ridge(X[:, :9], y, 0)[0], atol=1e-4)
    for fit in train(X, np.full(200, 7.0)), train(X, np.full(200, 7.0), 0.1, 1.0), train(0 * X, 0 * y + 7):
        assert not fit.coef.any() and fit.intercept == 7 and fit.converged


@pytest.mark.parametrize("standardize", [True, False])
def test_dependent_columns_warn_and_give_the_least_norm_even_by_adam(standardize):
    dependent = np.c_[X[:, :9], X[:, 0] - 2 * X[:, 1]]
    with pytest.warns(RankWarning, match="rank 9 of 10"):
        fit = train(dependent, y, optimizer="adam", standardize=standardize)
    assert fit.status is Status.RANK_DEFICIENT
    assert_close(fit, reference_ridge(dependent, y, 0, standardize=standardize), dependent, tol=1e-5)
    assert_close(
        train(dependent, y, 0.01, penalty_factor=FACTOR),
        reference_ridge(dependent, y, 0.01, penalty_factor=FACTOR),
        dependent,
    )


@pytest.mark.parametrize("noise", [1e-6, 1e-10])
def test_a_loss_that_has_stopped_moving_is_not_convergence(noise):
    close = np.c_[X[:, :9], X[:, 0] + noise * np.random.default_rng(1).standard_normal(200)]
    with pytest.warns(ConvergenceWarning, match="did not converge in 1000 steps"):
        fit = train(close, y, max_iter=1000)
    assert fit.loss_history[-1] == pytest.approx(fit.loss_history[-100], rel=1e-6)
    assert not fit.converged and np.isfinite(fit.coef).all()


def test_lbfgs_survives_steps_past_the_solution():
    for lam in 0.0, 0.1:
        fit = train(X, y, lam, 1.0, optimizer="lbfgs", tol=None, max_iter=1000)
        assert fit.n_iter == 1000 and fit.converged


def test_a_summary_and_a_sparse_matrix_give_the_answer_of_the_rows():
    expected = reference_ridge(X, y, 0.1)
    assert_close(train(jaxreg.summarize([(X[:70], y[:70]), (X[70:], y[70:])]), lam=0.1), expected)
    assert_close(train(scipy.sparse.csr_array(X), y, 0.1), expected)


def test_many_targets_in_different_units():
    Y = np.c_[y, 1e5 * y[::-1]]
    fit = train(X, Y, 0.1, 0.5)
    assert fit.coef.shape == (2, 10)
    for j in range(2):
        assert_optimal(X, Y[:, j], Params(fit.coef[j], fit.intercept[j]), 0.1, 0.5)
    assert fit.loss_history[-1] == pytest.approx(losses.elastic_net(fit, X, Y, 0.1), rel=1e-11)


def test_wide_data_needs_no_square_matrix():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((12, 30_000)), rng.standard_normal(12)  # its Gram matrix would take 7 GB
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    for lam, expectation in (50.0, nullcontext()), (0.0, pytest.warns(RankWarning)):
        with expectation:
            fit = train(X, y, lam, init=Params(np.full(30_000, 1e-4), 0.0))
        coef = Z.T @ np.linalg.lstsq(Z @ Z.T + 12 * lam * np.eye(12), y - y.mean(), rcond=1e-10)[0] / X.std(axis=0)
        assert_close(fit, (coef, y.mean() - X.mean(axis=0) @ coef), X, tol=1e-5)


def test_a_wide_lasso_dense_or_sparse():
    X, y = gaussian(20, 60)
    for form in np.asarray, scipy.sparse.csr_array:
        assert_optimal(X, y, train(form(X), y, 0.1, 1.0), 0.1)
    factor = np.r_[0, np.ones(59)]  # no spectrum is at hand for this one, so Lanczos finds the step
    assert_optimal(X, y, train(form(X), y, 0.1, 1.0, penalty_factor=factor), 0.1, penalty_factor=factor)


@pytest.mark.optimised
def test_float32_stays_float32():
    for l1_ratio in 0.0, 1.0:
        fit = train(jnp.asarray(X, jnp.float32), y, 0.1, l1_ratio)
        assert isinstance(fit.coef, jax.Array) and fit.coef.dtype == fit.loss_history.dtype == np.float32
        np.testing.assert_allclose(fit.coef, jaxreg.elastic_net(X, y, 0.1, l1_ratio).coef, atol=1e-4)


def test_starting_at_the_answer_takes_no_step():
    for precondition in True, False:
        fit = train(X, y, 0.1, init=Params(*reference_ridge(X, y, 0.1)), precondition=precondition)
        assert fit.n_iter == 0 and fit.converged and not len(fit.loss_history)


SCHEDULED = optax.chain(optax.add_noise(1e-4, 0.5, key=0), optax.adam(optax.cosine_decay_schedule(0.02, 500)))


@pytest.mark.parametrize(
    "run",
    [
        {"learning_rate": 1e-4},
        {"optimizer": SCHEDULED, "lam": 0.1, "l1_ratio": 1.0},
        {"batch_size": 32, "lam": 0.1, "l1_ratio": 1.0},
    ],
    ids=["accelerated", "noisy adam", "minibatches"],
)
def test_200_and_200_resumed_steps_equal_400_through_a_pickle(run):
    whole = train(X, y, **run, key=jax.random.key(5), tol=None, max_iter=400)
    first = train(X, y, **run, key=jax.random.key(5), tol=None, max_iter=200)
    second = train(X, y, **run, init=pickle.loads(pickle.dumps(first)), tol=None, max_iter=200)
    assert not np.array_equal(first.coef, whole.coef)
    np.testing.assert_array_equal(np.r_[second.coef, second.intercept], np.r_[whole.coef, whole.intercept])
    np.testing.assert_array_equal(np.r_[first.loss_history, second.loss_history], whole.loss_history)


def test_a_fit_also_starts_another_problem_or_optimizer():
    first = train(X, y, 0.1, optimizer="lbfgs")
    for optimizer in None, "lbfgs":
        assert_close(
            train(X * 3, y + 5, 2.0, optimizer=optimizer, init=first), reference_ridge(X * 3, y + 5, 2.0), X * 3
        )


def test_minibatches_approach_the_answer_and_follow_their_key():
    X, y = gaussian(200, 10, rho=0.2)
    run = {"lam": 0.1, "l1_ratio": 1.0, "batch_size": 32, "sample_weight": WEIGHTS}
    fit, expected = train(X, y, **run, key=1), jaxreg.lasso(X, y, 0.1, sample_weight=WEIGHTS)
    assert fit.n_iter == 10_000
    np.testing.assert_allclose(fit.coef * X.std(axis=0), expected.coef * X.std(axis=0), atol=0.01)
    np.testing.assert_array_equal(fit.coef == 0, expected.coef == 0)
    assert fit.loss_history[-1] == pytest.approx(losses.lasso(fit, X, y, 0.1, sample_weight=WEIGHTS), rel=1e-11)
    np.testing.assert_array_equal(train(X, y, **run, key=jax.random.key(1)).coef, fit.coef)
    assert not np.array_equal(train(X, y, **run, key=2).coef, fit.coef)
    early = train(X, y, **run, tol=1e-2)
    assert early.converged and early.n_iter < 10_000


def test_an_epoch_visits_each_row_once_in_a_new_order():
    # Each row has a column to itself, so a coefficient counts the visits to its row.
    def visits(steps, key=0):
        run = {"batch_size": 2, "learning_rate": 1.0, "precondition": False, "fit_intercept": False}
        return np.round(-np.log2(1 - train(np.eye(10), np.ones(10), **run, key=key, max_iter=steps).coef)).astype(int)

    assert (visits(5) == 1).all() and (visits(10) == 2).all()
    assert visits(2).sum() == 4 and not np.array_equal(visits(7) - 1, visits(2))


def huber(residual):
    return np.where(abs(residual) < 1, residual**2 / 2, abs(residual) - 0.5)


def test_a_custom_loss_sees_the_users_units():
    outlying = 3 * y + 100 * (np.arange(200) % 20 == 1)
    share, sd = WEIGHTS / WEIGHTS.sum(), np.sqrt(np.cov(X.T, aweights=WEIGHTS, ddof=0).diagonal())

    def objective(v):
        residual = X @ v[:-1] + v[-1] - outlying
        slope = share * np.clip(residual, -1, 1)
        return share @ huber(residual) + 0.005 * sd**2 @ v[:-1] ** 2, np.r_[
            slope @ X + 0.01 * sd**2 * v[:-1], slope.sum()
        ]

    best = scipy.optimize.minimize(objective, np.zeros(11), jac=True, method="BFGS", options={"gtol": 1e-10})
    run = {"loss": optax.huber_loss, "sample_weight": WEIGHTS}
    fit = train(X, outlying, 0.01, **run)
    assert_close(fit, (best.x[:-1], best.x[-1]), tol=1e-5)
    assert fit.loss_history[-1] == pytest.approx(best.fun, rel=1e-10)
    assert_close(train(X, outlying, 0.01, **run, batch_size=32), (best.x[:-1], best.x[-1]), tol=0.03)


def test_minibatches_get_there_when_the_loss_is_all_but_straight():
    dollars = train(X, 1e5 * y, 1e-7, loss=optax.huber_loss, batch_size=32)
    assert_close(dollars, train(X, 1e5 * y, 1e-7, loss=optax.huber_loss).params, tol=0.02)


def test_a_custom_loss_with_l1():
    # Twice the usual loss, so the step has to heed its curvature, and λ is in effect halved.
    fit = train(X, y, 0.2, 1.0, loss=optax.squared_error, optimizer="accelerated", tol=1e-9)
    assert_optimal(X, y, fit, 0.1)
    assert (fit.coef == 0).any()


def test_names_travel_and_inputs_are_untouched():
    frame, target = pd.DataFrame(X.copy(), columns=list("abcdefghij")), y.copy()
    fit = train(frame, target, 0.1, 1.0, batch_size=32, max_iter=10)
    np.testing.assert_array_equal(fit.predict(frame[frame.columns[::-1]]), fit.predict(frame))
    np.testing.assert_array_equal(np.c_[frame, target], np.c_[X, y])


def test_the_same_optimizer_compiles_once_for_any_n_lam_rate_or_limit():
    built = []

    def factory(rate):
        built.append(rate)
        return optax.sgd(rate, momentum=0.5)

    train(X, y, 0.1, optimizer=factory, learning_rate=0.1)
    count = len(built)
    fit = train(X[:150], y[:150], 0.5, optimizer=factory, learning_rate=0.2, max_iter=777, tol=1e-7)
    assert len(built) == count
    assert_close(fit, reference_ridge(X[:150], y[:150], 0.5))


def test_schedules_that_differ_only_in_an_array_do_not_share_a_loop():
    def schedule(rates):
        return lambda count: jnp.asarray(rates)[count]

    for rates in np.array([0.1, 0.0, 0.0]), np.array([0.0, 0.3, 0.0]):
        fit = train(X, y, optimizer="gd", learning_rate=schedule(rates), tol=None, max_iter=2)
        np.testing.assert_allclose(fit.coef, rates.sum() * (X - X.mean(axis=0)).T @ y / 200 / X.var(axis=0), rtol=1e-10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "newton"}, "unknown optimizer 'newton'"),
        ({"optimizer": optax.lion}, "needs a learning_rate"),
        ({"optimizer": optax.sgd(0.1), "learning_rate": 0.1}, "its own learning_rate"),
        ({"optimizer": abs, "learning_rate": 0.1}, "must return an optax optimiser"),
        ({"learning_rate": -1.0}, "learning_rate must be"),
        ({"lam": -1.0}, "lam must be"),
        ({"l1_ratio": 2.0}, "l1_ratio must be"),
        ({"tol": -1.0}, "tol must be"),
        ({"max_iter": 0}, "max_iter must be"),
        ({"max_iter": 10**9}, "the limit is"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"key": 0.5}, "key must be"),
        ({"loss": "huber"}, "loss must be a function"),
        ({"loss": lambda predictions, y: (predictions - y).mean()}, "must be elementwise"),
        ({"init": Params(np.zeros(3), 0.0)}, "init has coefficients"),
        ({"init": Params(np.zeros(10), np.nan)}, "init's intercept"),
        ({"X": np.where(X[3, 2] == X, np.nan, X)}, "X contains NaN at row 3, column 2"),
        ({"X": jaxreg.summarize([(X, y)]), "y": None, "batch_size": 8}, "need the rows"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        train(**{"X": X, "y": y} | options)


@pytest.mark.parametrize("n", [7, 4097, 100_003])
def test_each_epoch_visits_every_row_once_in_a_new_order(n):
    first, second = (np.asarray(shuffled(jax.random.key(seed), n)) for seed in (0, 1))
    assert (np.sort(first) == np.arange(n)).all() and (first != second).any()
    for other in np.arange(n), second, np.roll(first, 1):
        assert abs(np.corrcoef(first, other)[0, 1]) < 4 / n**0.5
