"""Derivatives of fits against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from differences import assert_derivatives
from problems import gaussian, reference_ridge, some_weights

import jaxreg

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.GridWarning")
SHAPES = [(30, 6), (12, 20)]


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def problem(shape):
    X, y = gaussian(*shape)
    return X, y, np.linspace(0.5, 2, shape[0]), 0.2, np.linspace(0.5, 2, shape[1])


def assert_slopes(slopes, function, *arguments, step):
    """A gradient against a central difference of the eager `function`, in a random direction."""
    rng = np.random.default_rng(0)
    directions = [rng.standard_normal(each.shape) for each in arguments]
    above, below = (function(*(a + h * d for a, d in zip(arguments, directions, strict=True))) for h in (step, -step))
    assert sum(map(np.vdot, slopes, directions)) == pytest.approx((above - below) / (2 * step), rel=1e-5, abs=1e-5)


@pytest.mark.parametrize(("method", "fit_intercept"), [("auto", True), ("svd", False)])
def test_ols(method, fit_intercept):
    def fit(X, y, w):
        return jaxreg.ols(X, jnp.c_[y, y**2], sample_weight=w, method=method, fit_intercept=fit_intercept).params

    assert_derivatives(fit, *problem(SHAPES[0])[:3])


@pytest.mark.parametrize("shape", SHAPES)
def test_ridge(shape):
    assert_derivatives(
        lambda X, y, w, lam, f: jaxreg.ridge(X, y, lam, sample_weight=w, penalty_factor=f).params, *problem(shape)
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_ridge_to_second_order(shape):
    X, y, w, lam, _ = problem(shape)

    def total(t):
        return jaxreg.ridge(X + t[0] * X**2, y + t[1] * y**2, lam + t[2], sample_weight=w + t[3]).coef.sum()

    assert_derivatives(jax.grad(total), np.zeros(4), modes=["fwd"])


@pytest.mark.parametrize(("shape", "options"), [(SHAPES[0], {"positive": True}), (SHAPES[1], {})])
def test_elastic_net(shape, options):
    def fit(X, y, w, lam, f, ratio):
        return jaxreg.elastic_net(X, y, lam, ratio, sample_weight=w, penalty_factor=f, **options).params

    assert_derivatives(fit, *problem(shape), 0.8)


def test_path_moves_with_its_automatic_grid():
    X, y, *_ = problem(SHAPES[0])
    factor = np.r_[0, np.ones(5)]
    assert_derivatives(
        lambda X, y: jaxreg.path(X, y, 4, penalty_factor=factor, tol=1e-13).coef[1:], X, y, modes=["rev"]
    )


@pytest.mark.parametrize(("fit", "shape"), [(jaxreg.lasso, SHAPES[0]), (jaxreg.ridge, SHAPES[1])])
def test_without_jit_and_with_numpy_data_closed_over(fit, shape):
    X, y, *_ = problem(shape)
    slope = (fit(X, y, 0.2 + 1e-6).coef.sum() - fit(X, y, 0.2 - 1e-6).coef.sum()) / 2e-6
    assert jax.grad(lambda lam: fit(X, y, lam).coef.sum())(0.2) == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize("method", ["auto", "svd"])
def test_tied_singular_values(method):
    def total(X):
        return jaxreg.ols(X, jnp.array([1.0, 4, -2, 3]), method=method).coef.sum()

    assert_derivatives(
        lambda designs: jax.lax.map(total, designs), [[[1, 1], [1, -1], [-1, 1], [-1, -1]], np.eye(4, 2)]
    )


def test_ridge_with_awkward_data():
    X, y, w, *_ = problem(SHAPES[0])
    duplicated, constant = X.copy(), X.copy()
    duplicated[:, 1], constant[:, 1] = X[:, 0], 3.0

    def fit(case, standardize=True):
        return jaxreg.ridge(*case, sample_weight=w, standardize=standardize).params

    assert_derivatives(lambda *cases: jax.lax.map(fit, cases), [duplicated, X], [y, 0 * y], [0.2, 0.2])
    # Standardising is not continuous at a constant column, so that case is in the user's units.
    assert_derivatives(lambda *case: fit(case, standardize=False), constant, y, 0.2)


@pytest.mark.parametrize(
    ("fit", "shape"), [(jaxreg.ridge, SHAPES[0]), (jaxreg.ridge, SHAPES[1]), (jaxreg.lasso, SHAPES[1])]
)
def test_zero_weight(fit, shape):
    X, y, w, *_ = problem(shape)
    w[3] = 0

    def total(w):
        return fit(X, y, 0.2, sample_weight=w).coef.sum()

    one_sided = (total(w + 1e-6 * (w == 0)) - total(w)) / 1e-6
    assert jax.jit(jax.grad(total))(w)[3] == pytest.approx(one_sided, rel=1e-4)


def test_error_on_a_summary():
    X, y, *_ = problem(SHAPES[0])
    assert_derivatives(
        lambda X, y, b: jaxreg.summarize([(X, y)]).mean_squared_error(jaxreg.Params(b, 1.0)), X, y, np.ones(6)
    )


@pytest.mark.filterwarnings("ignore::jaxreg.RankWarning")
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("method", ["auto", "svd"])
def test_rank_deficient_least_squares_has_a_derivative_in_y_alone(shape, method):
    X, y, w, *_ = problem(shape)
    X[:, 1], X[2] = X[:, 0], X[3]
    X[2, 1] = X[2, 0]

    def coef(X, y, w):
        return jaxreg.ols(X, y, sample_weight=w, method=method).coef

    @jax.jit
    def jacobians(X, y, w):
        return jax.jacrev(coef, (0, 1, 2))(X, y, w), jax.jacfwd(coef, 1)(X, y, w)

    (in_x, in_y, in_w), forward = jacobians(X, y, w)
    expected = np.stack([reference_ridge(X, unit, 0, w)[0] for unit in np.eye(len(y))], axis=1)
    np.testing.assert_allclose(in_y, expected, atol=1e-9)
    np.testing.assert_allclose(forward, expected, atol=1e-9)
    assert np.isnan(in_x).all()
    assert np.isnan(in_w).all()


def test_least_squares_through_every_row_has_all_its_derivatives():
    assert_derivatives(lambda X, y, w: jaxreg.ols(X, y, sample_weight=w).params, *problem(SHAPES[1])[:3])


@pytest.mark.parametrize(
    ("shape", "l1_ratio", "folds"),
    [(SHAPES[0], 0.9, 3), (SHAPES[1], 0.0, 3), (SHAPES[0], 0.0, "loo"), (SHAPES[1], 0.0, "loo")],
)
def test_cross_validation_error(shape, l1_ratio, folds):
    X, y, w, _, factor = problem(shape)

    def error(lams, factor):
        options = {"sample_weight": w, "penalty_factor": factor, "tol": 1e-13}
        return jaxreg.cross_validate(X, y, lams, l1_ratio, folds, **options).mean_error

    assert_derivatives(error, np.array([0.3, 0.05]), factor, modes=["rev"])


def test_cross_validation_error_in_the_data():
    X, y, w, *_ = problem(SHAPES[0])

    def error(X, y, w, folds=3):
        return jaxreg.cross_validate(X, y, [0.3], 0.0, folds, sample_weight=w).mean_error[0]

    assert_derivatives(error, X, y, w, modes=["rev"])


def leave_one_out(X, y, w, lams=(0.3, 1e-3), **options):
    cv = jaxreg.cross_validate(X, y, jnp.asarray(lams), 0.0, "loo", sample_weight=w, **options)
    return cv.mean_error, cv.std_error


@pytest.mark.parametrize(
    ("shape", "options", "mode"),
    [
        (SHAPES[0], {}, "fwd"),
        (SHAPES[1], {}, "rev"),
        (SHAPES[0], {"fit_intercept": False, "standardize": False, "per_target": True}, "rev"),
    ],
)
def test_leave_one_out_in_the_data(shape, options, mode):
    X, y, w, *_ = problem(shape)
    assert_derivatives(lambda X, y, w: leave_one_out(X, y, w, **options), X, np.c_[y, np.sin(y)], w, modes=[mode])


def test_leave_one_out_with_a_free_column_and_a_row_of_leverage_one():
    X, y, *_ = problem(SHAPES[0])
    X[:, 5] = np.arange(30) == 4
    assert_derivatives(
        lambda X: leave_one_out(X, y, None, penalty_factor=np.r_[0, np.ones(5)]), X, modes=["rev"], step=1e-7
    )


def test_leave_one_out_by_chunks():
    X, y = gaussian(3001, 30)
    X[:, 5], w, lams = np.arange(3001) == 2900, np.linspace(0.5, 2, 3001), np.geomspace(1, 1e-7, 100)

    def total(X, y, w):
        errors = leave_one_out(X, y, w, lams)
        return errors[0][:50].sum(), errors

    slopes, errors = jax.jit(jax.grad(total, (0, 1, 2), has_aux=True))(X, y, w)
    np.testing.assert_allclose(errors, total(X, y, w)[1], rtol=1e-9)
    assert_slopes(slopes, lambda *data: total(*data)[0], X, y, w, step=1e-7)


def test_leave_one_out_keeps_its_float32_gradient_on_wide_data_at_a_small_lam():
    X, y = (each.astype(np.float32) for each in gaussian(20, 200))
    gradient = jax.jit(jax.grad(lambda X, y: leave_one_out(X, y, None, np.float32([1e-6]))[0][0]))
    exact = gradient(X.astype(float), y.astype(float))
    np.testing.assert_allclose(gradient(X, y), exact, atol=1e-3 * abs(exact).max())


def test_what_leave_one_out_does_not_compute_is_nan():
    X, y, w, *_ = problem(SHAPES[0])

    def error(t, s, lam=0.3, X=X, w=w):
        return leave_one_out(X + t * X**2, y + s * y**2, w, [lam])[0][0]

    assert np.isnan(jax.jit(jax.hessian(error, (0, 1)))(0.0, 0.0)).tolist() == [[True, True], [True, False]]
    gradient = jax.jit(jax.grad(lambda t, w, lam, X: error(t, 0, lam, X, w), (0, 1)))
    assert np.isnan(gradient(0.0, w, 0.0, X[:, [0, 0, 1, 2, 3, 4]])[0])
    w[3] = 0
    assert np.flatnonzero(np.isnan(gradient(0.0, w, 0.3, X)[1])).tolist() == [3]


@pytest.mark.parametrize("weighted", [False, True])
def test_rows_long_enough_to_go_by_chunks(weighted):
    X, y = gaussian(70_001, 30)
    X, weights = X + 1e4, some_weights(len(y)) if weighted else None

    def fit(X, y):
        return jaxreg.ridge(X, y, 0.1, sample_weight=weights).coef

    np.testing.assert_allclose(jax.jit(fit)(X, y), reference_ridge(X, y, 0.1, weights)[0], atol=1e-10)
    assert_derivatives(fit, X, y, step=1e-3)
    jax.export.export(jax.jit(fit), platforms=["cuda", "tpu"])(X, y)
