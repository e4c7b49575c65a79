"""Rounding is not taken for signal, nor signal for rounding, and results keep the digits that the fit had."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from lowering import lowered_for_tpu
from numpy.testing import assert_allclose
from oracle import MP, Oracle, exact
from problems import gaussian, hard, reference_ridge
from sklearn.linear_model import Lasso
from sklearn.metrics import r2_score

import jaxreg
from jaxreg import Params, Status, losses

pytestmark = pytest.mark.optimised


def year_and_its_square():
    rng = np.random.default_rng(0)
    X, year = rng.normal(size=(200, 6)), rng.integers(2010, 2021, 200) * 1.0
    X[:, 0], X[:, 1] = year, year**2
    return X.astype(np.float32), ((year - 2015) ** 2 + rng.normal(size=200)).astype(np.float32)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_lasso_with_an_unpenalised_cubic_trend(form):
    rng = np.random.default_rng(6)
    X, year = rng.normal(size=(200, 6)), rng.integers(2015, 2021, 200) * 1.0
    X[:, :3], y = year[:, None] ** [1, 2, 3], np.sin(year) + X[:, 4] + rng.normal(size=200)
    # Projecting the trend out, in centred years, leaves a plain lasso.
    trend = np.linalg.qr((year[:, None] - 2017) ** [0, 1, 2, 3])[0]
    rest, target = (each - trend @ (trend.T @ each) for each in (X[:, 3:] / X[:, 3:].std(0), y))
    residual = target - Lasso(0.1, fit_intercept=False, tol=1e-14).fit(rest, target).predict(rest)
    options = {"penalty_factor": [0, 0, 0, 1, 1, 1]}
    for fit in (
        jaxreg.lasso(form(X), y, 0.1, **options),
        jaxreg.path(form(X), y, [1.0, 0.1], **options)[1],
        jaxreg.lasso(jaxreg.summarize([(form(X), y)]), lam=0.1, **options),
    ):
        assert fit.status == Status.CONVERGED
        assert_allclose(y - fit.predict(X), residual, atol=1e-5)


@pytest.mark.parametrize("traced", ["data", "lam"])
def test_float32_lasso_on_a_year_and_its_square(traced):
    X, y = year_and_its_square()
    solve = (
        jax.jit(jaxreg.lasso) if traced == "data" else lambda X, y, lam: jax.jit(lambda a: jaxreg.lasso(X, y, a))(lam)
    )
    fit, oracle = solve(X, y, 1e-4), Oracle(X, y, np.ones(200), 1e-4, 1.0, penalty_factor=np.ones(6))
    assert fit.status == Status.CONVERGED
    assert oracle.excess(fit.coef) < 1e-6
    for rows in X, jnp.asarray(X):
        assert_allclose(fit.predict(rows), oracle.predict(X), atol=0.02)


@pytest.mark.parametrize(
    "solve",
    [
        lambda X, y: jaxreg.lasso(X, y, 1e-4, method="cd"),
        lambda X, y: jaxreg.lasso(X, y, 1e-4, method="fista"),
        lambda X, y: jaxreg.train(X, y, 1e-4, 1.0),
    ],
)
def test_descent_alone_does_not_certify_what_its_gram_matrix_cannot_show(solve):
    assert jax.jit(solve)(*year_and_its_square()).status == Status.NOT_CONVERGED


@pytest.mark.parametrize("method", ["auto", "cd"])
def test_unpenalised_indicators_that_add_up_to_one_are_rank_deficient_under_l1(method):
    X, y = gaussian(90, 6)
    X[:, :3], factor = np.eye(3)[np.arange(90) % 3], [0, 0, 0, 1, 1, 1]
    with pytest.warns(jaxreg.RankWarning, match="one of many solutions"):
        fit = jaxreg.lasso(X, y, 0.1, penalty_factor=factor, method=method)
    assert Oracle(X, y, np.ones(90), 0.1, 1.0, penalty_factor=factor).excess(fit.coef) < 1e-14


def test_a_traced_path_with_unpenalised_indicators_needs_no_newton_steps():
    X, y = gaussian(90, 6)
    X[:, :3], factor = np.eye(3)[np.arange(90) % 3], np.array([0, 0, 0, 1, 1, 1])
    solve = jax.jit(lambda X, method: jaxreg.path(X, y, 5, penalty_factor=factor, method=method), static_argnums=1)
    path = jax.device_get(solve(X, "auto"))
    assert (path.status == Status.RANK_DEFICIENT).all()
    assert (path.n_iter == solve(X, "cd").n_iter).all()
    assert Oracle(X, y, np.ones(90), path.lams[3], 1.0, penalty_factor=factor).excess(path.coef[3]) < 1e-5


@pytest.mark.parametrize("shape", [(30, 700), (30, 100)])
def test_wide_lasso_with_unpenalised_near_copies(shape):
    X, y = gaussian(*shape)
    X, factor = X.astype(np.float32).astype(float), np.r_[0, 0, np.ones(shape[1] - 2)]
    X[:, 1] = X[:, 0] + 2.0**-12 * np.sign(y - y.mean())
    apart = np.c_[X[:, 0], X[:, 1] - X[:, 0], X[:, 2:]]  # the same model, well conditioned
    expected = jaxreg.lasso(apart, y, 0.05, penalty_factor=factor).predict(apart)
    traced = jax.jit(lambda X, y: jaxreg.lasso(X, y, 0.05, penalty_factor=factor))(X, y)
    assert traced.status == Status.CONVERGED
    assert_allclose(traced.predict(X), expected, atol=0.02 * y.std())


def indicators(n, levels=2):
    rng = np.random.default_rng(1)
    X = np.c_[np.eye(levels)[rng.integers(levels, size=n)], rng.normal(size=n)].astype(np.float32)
    return X, (0.5 * X[:, 0] + X[:, -1] + rng.normal(size=n)).astype(np.float32)


@pytest.mark.parametrize(
    ("transform", "n", "levels"),
    [(jax.jit, 1_000_000, 5), (lowered_for_tpu, 510, 2), (lowered_for_tpu, 20_000, 100)],
)
def test_a_full_set_of_indicators_in_float32(transform, n, levels):
    X, y = indicators(n, levels)
    status, coef = transform(lambda X, y: (lambda fit: (fit.status, fit.coef))(jaxreg.ols(X, y)))(X, y)
    assert status == Status.RANK_DEFICIENT
    assert_allclose(coef, reference_ridge(X.astype(float), y.astype(float), 0)[0], atol=1e-4)


def test_a_summary_reduced_in_float32_claims_no_more():
    X, y = indicators(50_000)
    reduce = jax.jit(lambda X, y: jaxreg.summarize([(X, y)]))
    parts = [jaxreg.summarize([(X[:100].astype(float), y[:100])]), reduce(X[100:], y[100:])]
    with pytest.warns(jaxreg.RankWarning):
        fit = jaxreg.ols(parts[0].merge(parts[1]))
    assert fit.optimality > 1e-8
    assert_allclose(fit.coef, reference_ridge(X.astype(float), y.astype(float), 0)[0], atol=1e-4)
    assert jaxreg.cross_validate(parts, lams=[1e-3], l1_ratio=0.0).fit.optimality > 1e-8


def test_a_traced_penalty_of_zero_finds_the_rank_of_numpy_data():
    X, y = (each.astype(float) for each in indicators(300, 3))
    fit = jax.jit(lambda lam: jaxreg.ridge(X, y, lam))(0.0)
    assert fit.status == Status.RANK_DEFICIENT
    assert_allclose(fit.coef, reference_ridge(X, y, 0)[0], atol=1e-4)


@pytest.mark.parametrize(("columns", "size"), [(300, 5e6), (300, 1e9), (150_000, 5e6)])
def test_wide_sparse_ridge_with_one_large_column(columns, size):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((60, columns), density=30 / columns, random_state=rng).tolil()
    y = X[:, :300].sum(1) + 0.1 * rng.normal(size=60)
    X[:, 7] = size * rng.normal(size=(60, 1))
    used = np.flatnonzero(abs(X.tocsr()).sum(0))
    dense = X[:, used].toarray()
    # The dual system, in 90 digits. The fitted values are y less n·λ times its solution.
    centred, target = exact(dense) - exact(dense).mean(0), exact(y) - exact(y).mean()
    kernel = np.outer(large := centred[:, np.flatnonzero(used == 7)[0]], large)
    small = np.delete(centred, used == 7, 1).astype(float)
    dual = MP.lu_solve(MP.matrix((kernel + small @ small.T + 60 * np.eye(60)).tolist()), MP.matrix(target.tolist()))
    expected = y - 60 * np.array(list(dual), float)
    for fit in jaxreg.ridge(X, y, 1.0, standardize=False), jaxreg.path(X, y, [1.0], 0.0, standardize=False)[0]:
        assert fit.status == Status.CONVERGED
        assert_allclose(fit.predict(X), expected, atol=1e-5)


def test_a_float32_ridge_path_keeps_a_direction_that_is_small_beside_the_largest():
    X, y = gaussian(90, 4, rho=0)
    X[:, 0] *= 1e3
    path = jax.jit(lambda X, y: jaxreg.path(X, y, [1e5], 0.0, standardize=False))(X, y)
    assert_allclose(path.coef[0], reference_ridge(X, y, 1e5, standardize=False)[0], rtol=1e-3)


def refitted_errors(X, y, weights, lam, **options):
    centred = options.get("fit_intercept", True)
    scales = np.sqrt(np.average((X - centred * np.average(X, 0, weights)) ** 2, 0, weights))
    options = {"standardize": scales} | options
    fits = (reference_ridge(X, y, lam, weights * (np.arange(len(y)) != i), **options) for i in range(len(y)))
    return np.average([(y[i] - X[i] @ coef - level) ** 2 for i, (coef, level) in enumerate(fits)], weights=weights)


@pytest.mark.parametrize(
    ("heavy", "options"), [([1e10], {}), ([1e10], {"fit_intercept": False}), ([1e10, 1e9], {}), ([1e14], {})]
)
@pytest.mark.parametrize("p", [5, 33, 50])
def test_leave_one_out_with_dominant_weights(heavy, options, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(36, p)) + 3 * rng.normal(size=(36, 1))
    y, weights = X[:, 0] + 0.1 * rng.normal(size=36), np.r_[heavy, np.ones(36 - len(heavy))]
    expected = refitted_errors(X, y, weights, 0.01, **options)

    def error(X, y, weights):
        return jaxreg.cross_validate(X, y, [0.01], 0.0, "loo", sample_weight=weights, **options).mean_error[0]

    # Without an intercept to absorb it, the heavy row costs as many digits as its weight has.
    assert error(X, y, weights) == pytest.approx(expected, rel=1e-3 if options else 1e-5)
    if p == 33 and heavy == [1e10] and not options:
        assert jax.jit(error)(X, y, weights) == pytest.approx(expected, rel=1e-2)


@pytest.mark.parametrize(("transform", "outlier", "tolerance"), [(lambda f: f, 1e9, 1e-4), (jax.jit, 1e3, 1e-2)])
def test_leave_one_out_with_a_row_of_extreme_leverage(transform, outlier, tolerance):
    X, y = gaussian(200, 6)
    X[:, 1], X[100, 2] = X[:, 0] + 0.01 * X[:, 1], outlier
    found = transform(lambda X, y: jaxreg.cross_validate(X, y, [0.1], 0.0, "loo", standardize=False).mean_error)(X, y)
    assert found[0] == pytest.approx(refitted_errors(X, y, np.ones(200), 0.1, standardize=False), rel=tolerance)


def test_leave_one_out_says_when_float32_cannot_resolve_a_leverage():
    X, y, weights = hard("extreme weights", 18, 6, 33)  # one row has all but 1e-6 of the weight, and two columns agree
    solve = jax.jit(
        lambda *data: jaxreg.cross_validate(*data[:2], [2e-3], 0.0, "loo", sample_weight=data[2], standardize=X.std(0))
    )
    assert solve(X, y, weights).fit.status == Status.NOT_CONVERGED


def timestamps():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=200), 1.7e9 + 3.0 * np.arange(200)]
    return X, X[:, 0] + 0.03 * np.arange(200) + 0.01 * rng.normal(size=200)


def reference_predictions(X, y, lam):
    centred = X - X.mean(0)
    return centred @ reference_ridge(centred, y, lam)[0] + y.mean()


@pytest.mark.parametrize(
    "solve",
    [
        lambda X, y, lam, ones: jaxreg.ridge(X, y, lam),
        lambda X, y, lam, ones: jaxreg.ridge(X, y, 1e-4, sample_weight=ones),
        lambda X, y, lam, ones: jaxreg.ridge(jaxreg.summarize([(X, y * ones)]), lam=1e-4),
        lambda X, y, lam, ones: jaxreg.elastic_net(X, y, lam, 1e-6),
        lambda X, y, lam, ones: jaxreg.train(X, y, lam),
        lambda X, y, lam, ones: jaxreg.path(X, y, lam * np.array([10, 1]), 0.0)[1],
        lambda X, y, lam, ones: jaxreg.cross_validate(X, y, lam[None], 0.0).fit,
    ],
)
def test_a_float32_fit_predicts_from_timestamps(solve):
    X, y = timestamps()
    fit, expected = jax.jit(lambda *traced: solve(X, y, *traced))(1e-4, np.ones(200)), reference_predictions(X, y, 1e-4)
    assert_allclose(fit.predict(X), expected, atol=1e-3)
    assert_allclose(jax.jit(lambda fit: fit.predict(X))(fit), expected, atol=1e-3)
    assert losses.mse(fit, X, y) == pytest.approx(np.mean((y - expected) ** 2) / 2, rel=0.01)
    assert jaxreg.summarize([(X, y)]).mean_squared_error(fit) == pytest.approx(np.mean((y - expected) ** 2), rel=0.01)


def test_the_gradient_of_a_held_out_error_survives_timestamps():
    X, y = timestamps()

    def error(lam):
        return ((jaxreg.ridge(X[:150], y[:150], lam).predict(X[150:]) - y[150:]) ** 2).mean()

    assert jax.jit(jax.grad(error))(0.1) == pytest.approx((error(0.1 + 1e-4) - error(0.1 - 1e-4)) / 2e-4, rel=1e-3)


def test_integer_timestamps_keep_their_digits_under_jit():
    X, y = timestamps()
    X[:, 0] = np.round(100 * X[:, 0])
    fit = jax.jit(jaxreg.ridge)(X.astype(np.int32), y, 1e-4)
    assert_allclose(fit.predict(X), reference_predictions(X, y, 1e-4), atol=1e-4)


def test_coef_and_intercept_alone_define_the_model():
    X, y = gaussian(90, 4)
    weights = np.random.default_rng(0).poisson(1.0, (3, 90))
    fits = jax.jit(jax.vmap(lambda w: jaxreg.ols(jnp.asarray(X), y, sample_weight=w)))(weights)
    mean, first = jax.tree.map(lambda leaf: leaf.mean(0), fits), jax.tree.map(lambda leaf: leaf[0], fits)
    for fit in first, mean, dataclasses.replace(first, intercept=0.0), dataclasses.replace(first, coef=2 * first.coef):
        for rows in X, jnp.asarray(X):
            assert_allclose(fit.predict(rows), X @ fit.coef + fit.intercept, atol=1e-5)
    assert_allclose(fits.predict(jnp.asarray(X)), fits.coef @ X.T + fits.intercept[:, None], atol=1e-5)
    slope = jax.grad(lambda coef: dataclasses.replace(first, coef=coef).predict(jnp.asarray(X)).sum())(first.coef)
    assert_allclose(slope, X.sum(0), rtol=1e-4)


@pytest.mark.parametrize("solve", [jaxreg.ridge, jaxreg.lasso, jaxreg.train])
def test_a_column_that_rounding_made_constant_is_named(solve):
    X, y = timestamps()
    with pytest.warns(jaxreg.RankWarning, match="column 1 is constant up to rounding"):
        assert solve(jnp.asarray(X), y, 1e-4).status == Status.RANK_DEFICIENT
    assert jax.jit(solve)(X, y, 1e-4).status == Status.RANK_DEFICIENT
    X[:, 1] = 1.7e9
    assert jax.jit(solve)(X, y, 1e-4).status == Status.CONVERGED


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit])
def test_results_of_narrow_types_are_float32(transform):
    X = jnp.asarray(np.random.default_rng(0).normal(size=(2000, 3)), jnp.bfloat16)
    y = 2005 + X.astype(jnp.float32).sum(1)
    fit = transform(jaxreg.ols)(X, y)
    assert fit.intercept == pytest.approx(2005, abs=1e-3)
    assert fit.score(X, y) == pytest.approx(1, abs=1e-6)
    assert jaxreg.LinearRegression().fit(X, y).score(X, y) == pytest.approx(1, abs=1e-6)
    assert losses.mse(Params(np.ones(3), 2005.0), X, y) < 1e-7
    assert_allclose(transform(jaxreg.ols)(X.astype(jnp.float16), 1e5 * (y - 2005)).coef, 1e5, rtol=1e-4)
    assert_allclose(jaxreg.polynomial_features(jnp.array([[300.0]], jnp.float16)), [[300, 90_000]])


def test_a_wider_y_is_not_rounded_to_x():
    X, y = gaussian(90, 4)
    with jax.enable_x64():
        X, y = jnp.asarray(X, jnp.float32), jnp.asarray(y + 1e9)
        fit = jax.jit(jaxreg.ols)(X, y)
        expected = reference_ridge(np.asarray(X, float), np.asarray(y), 0)
        assert_allclose(fit.coef, expected[0], atol=1e-6)
        assert fit.score(X, y) == pytest.approx(r2_score(y, np.asarray(X, float) @ expected[0] + expected[1]))
        assert losses.mse(fit, X, y) == pytest.approx(losses.mse(Params(*expected), np.asarray(X), np.asarray(y)))


def test_coefficients_that_float32_cannot_hold_are_refused():
    X, y = gaussian(90, 4)
    with pytest.raises(ValueError, match="too large for float32"):
        jaxreg.ols(jnp.asarray(X), 1e60 * y)
    assert jax.jit(lambda lam: jaxreg.ridge(1e-30 * X, 1e15 * y, lam))(0.1).status == Status.INVALID_INPUT


@pytest.mark.parametrize("common", [1, 2])
def test_float32_fista_converges_on_wide_columns_with_a_common_factor(common):
    """The first trial steps overflow, and the last safe ones are lost in the rounding of the coefficients."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 300)) + common * rng.normal(size=(30, 1))
    Y = X[:, :10] @ rng.normal(size=(10, 16))
    fit = jax.jit(jaxreg.lasso, static_argnames="method")(X, Y, 0.5, method="fista")
    assert fit.status == Status.CONVERGED
    assert fit.n_iter < 5000
    expected = Lasso(0.5, tol=1e-12, max_iter=10**6).fit(X / X.std(0), Y).predict(X / X.std(0))
    assert_allclose(fit.predict(X), expected, atol=1e-3 * Y.std())
