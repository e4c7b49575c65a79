"""Ridge with a penalty matrix, against the stacked least-squares problem."""

import jax
import numpy as np
import pandas as pd
import pytest
from differences import assert_derivatives
from numpy.testing import assert_allclose
from scipy import linalg, sparse
from scipy.interpolate import BSpline

import jaxreg
from jaxreg import Status

rng = np.random.default_rng(0)
N, P = 30, 6
X = rng.standard_normal((N, P)).cumsum(axis=1) + 5
Y = X @ rng.standard_normal((P, 2)) + rng.standard_normal((N, 2))
y, W = Y[:, 0], rng.uniform(0.5, 2, N)
LAMS = np.array([30.0, 0.5, 1e-3])


def differences(p, order=2):
    return np.diff(np.eye(p), order, axis=0)


D = differences(P)
MATRICES = {"differences": D, "identity": np.eye(P), "tall": rng.standard_normal((9, P)), "zero": np.zeros((1, P))}


def stacked(X, y, D, lam, weights=None, fit_intercept=True):
    """The coefficients, of least norm if there is a choice, and the intercept."""
    shares = np.ones(len(y)) / len(y) if weights is None else weights / weights.sum()
    x_mean, y_mean = shares @ X * fit_intercept, shares @ y * fit_intercept
    design = np.r_[(X - x_mean) * shares[:, None] ** 0.5, lam**0.5 * D]
    coef = linalg.lstsq(design, np.r_[(y - y_mean) * shares**0.5, np.zeros(len(D))], cond=1e-12)[0]
    return coef, y_mean - x_mean @ coef


def held_out_error(X, y, D, lam, labels, weights, fit_intercept=True):
    errors = np.zeros(len(y))
    for test in labels == np.unique(labels)[:, None]:
        coef, intercept = stacked(X[~test], y[~test], D, lam, weights[~test], fit_intercept)
        errors[test] = (y[test] - X[test] @ coef - intercept) ** 2
    return np.average(errors, weights=weights)


def splines(n, p, gap=False):
    generator = np.random.default_rng(1)
    x = generator.uniform(0, 1, n)
    x = x[abs(x - 0.45) > 0.05 * gap]
    basis = BSpline.design_matrix(x, (np.arange(p + 4) - 3) / (p - 3), 3)
    return basis, np.sin(8 * x) + 0.3 * generator.standard_normal(len(x))


def assert_close(actual, expected, tol=1e-9):
    assert np.linalg.norm(actual - np.asarray(expected)) <= tol * np.linalg.norm(expected)


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_ridge_and_its_path(name, fit_intercept):
    options = {"penalty_matrix": MATRICES[name], "fit_intercept": fit_intercept, "sample_weight": W}
    path = jaxreg.path(X, Y, LAMS, **options)
    for lam, point in zip(LAMS, path, strict=True):
        expected = [stacked(X, each, MATRICES[name], lam, W, fit_intercept) for each in Y.T]
        for fit in point, jaxreg.ridge(X, Y, lam, **options):
            assert fit.status == Status.CONVERGED
            assert_close(fit.coef, [coef for coef, _ in expected])
            assert_close(fit.intercept, [intercept for _, intercept in expected])
    assert_close(jaxreg.ridge(X, Y, LAMS[:2], **options).coef, [path.coef[0, 0], path.coef[1, 1]])


@pytest.mark.parametrize("method", ["qr", "svd", "normal"])
def test_methods(method):
    assert_close(jaxreg.ridge(X, y, 0.5, method=method, penalty_matrix=D).coef, stacked(X, y, D, 0.5)[0])


@pytest.mark.parametrize(("n", "gap"), [(1000, False), (1000, True), (80, False)], ids=["tall", "gap", "wide"])
def test_two_hundred_sparse_splines(n, gap):
    """Columns in the gap are all zero, so only the penalty sets them."""
    (basis, values), matrix = splines(n, 200, gap), differences(200)
    options = {"penalty_matrix": sparse.csr_array(matrix), "fit_intercept": False}
    path = jaxreg.path(basis, values, 3, **options)
    assert path.converged.all() and 1e5 <= path.lams[0] <= 1e9 and path.lams[-1] <= 1e-7
    assert abs(matrix @ path.coef[0]).max() < 1e-4  # the top of the grid is all but a line
    for lam, coef in zip(path.lams, path.coef, strict=True):
        expected = stacked(basis.toarray(), values, matrix, lam, fit_intercept=False)[0]
        assert_close(coef, expected)
        assert_close(jaxreg.ridge(basis, values, lam, **options).coef, expected)


def test_columns_in_very_different_units():
    units = 10.0 ** np.array([6, -6, 0, 3, -3, 1])
    path = jaxreg.path(X * units, y, 5, penalty_matrix=D)
    assert path.lams[-1] < 1e-12
    for lam, coef in zip(path.lams, path.coef, strict=True):
        scale = np.hypot(units, lam**0.5)
        expected = stacked(X * units / scale, y, D / scale, lam)[0]
        assert_close(coef * scale, expected, 1e-8)
        assert_close(jaxreg.ridge(X * units, y, lam, penalty_matrix=D).coef * scale, expected)


def test_null_space_that_the_data_leave_open():
    """Splines add up to the intercept's column, and differences do not see a constant."""
    (basis, values), matrix = splines(200, 20), differences(20)
    expected = stacked(basis.toarray(), values, matrix, 0.01)[0]
    for solve in jaxreg.ridge, lambda X, y, lam, **options: jaxreg.path(X, y, [lam], **options)[0]:
        with pytest.warns(jaxreg.RankWarning, match="neither by the data nor by penalty_matrix.*fit_intercept=False"):
            fit = solve(basis, values, 0.01, penalty_matrix=matrix)
        assert fit.status == Status.RANK_DEFICIENT
        assert_close(fit.coef, expected)
    with pytest.raises(ValueError, match="depend on each other"):
        jaxreg.ridge(basis, values, 0.01, method="normal", penalty_matrix=matrix)


def test_a_penalty_whose_rounding_hides_the_data_has_not_converged():
    for solve, lam in (jaxreg.ridge, 1e34), (jaxreg.path, [1e34]):
        with pytest.warns(jaxreg.ConvergenceWarning, match="rounding hides X"):
            assert solve(X, y, lam, penalty_matrix=D).status == Status.NOT_CONVERGED


@pytest.mark.filterwarnings("ignore::jaxreg.GridWarning")
@pytest.mark.parametrize("rows", [N, 5], ids=["tall", "wide"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("by_rows", [True, False], ids=["loo", "folds"])
def test_cross_validation(rows, fit_intercept, by_rows):
    data, labels = (X[:rows], y[:rows]), np.arange(rows) % (rows if by_rows else 5)
    options = {"penalty_matrix": D, "fit_intercept": fit_intercept, "sample_weight": W[:rows]}
    result = jaxreg.cross_validate(*data, LAMS, folds="loo" if by_rows else labels, **options)
    expected = [held_out_error(*data, D, lam, labels, W[:rows], fit_intercept) for lam in LAMS]
    assert_allclose(result.mean_error, expected, rtol=1e-8)
    assert_close(result.fit.coef, stacked(*data, D, LAMS[np.argmin(expected)], W[:rows], fit_intercept)[0])


def test_summaries_and_estimators():
    labels, expected = np.arange(N) % 3, stacked(X, y, D, 0.5)[0]
    parts = [jaxreg.summarize([(X[labels == i], y[labels == i])]) for i in range(3)]
    assert_close(jaxreg.ridge(parts[0].merge(*parts[1:]), lam=0.5, penalty_matrix=D).coef, expected)
    result = jaxreg.cross_validate(parts, lams=8, penalty_matrix=D)
    assert_allclose(result.mean_error, [held_out_error(X, y, D, lam, labels, 0 * W + 1) for lam in result.lams])
    model = jaxreg.Ridge(0.5, penalty_matrix=D).partial_fit(X[:15], y[:15]).partial_fit(X[15:], y[15:])
    assert_close(model.coef_, expected)
    tuned = jaxreg.RidgeCV(penalty_matrix=D).fit(X, y)
    assert_close(tuned.coef_, stacked(X, y, D, tuned.lam_)[0])


def test_a_frame_is_matched_by_name():
    names = list("abcdef")
    frame, matrix = pd.DataFrame(X, columns=names), pd.DataFrame(D, columns=names)
    assert_close(jaxreg.ridge(frame, y, 0.5, penalty_matrix=matrix[list("fbadce")]).coef, stacked(X, y, D, 0.5)[0])


def test_train_and_compare():
    coef, intercept = stacked(X, y, D, 0.5)
    objective = np.mean((y - X @ coef - intercept) ** 2) / 2 + 0.5 * np.sum((D @ coef) ** 2) / 2
    model = jaxreg.GDRegressor(0.5, penalty_matrix=D).fit(X, y)
    assert_close(model.coef_, coef, 1e-5)
    assert_allclose([model.intercept_, model.loss_history_[-1]], [intercept, objective], rtol=1e-4)
    table = jaxreg.compare(X, y, 0.5, penalty_matrix=D, optimizers=["accelerated"])
    assert_allclose([row.objective for row in table.rows], objective)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty_matrix": D[:, 1:]}, r"must have shape \(rows, 6\).*\(4, 5\)"),
        ({"penalty_matrix": D[0]}, r"must have shape \(rows, 6\)"),
        ({"penalty_matrix": np.where(D == -2, np.nan, D)}, "penalty_matrix contains NaN at row 0, column 1"),
        ({"penalty_matrix": sparse.coo_array((10**8, P))}, "the limit is"),
        ({"penalty_matrix": 1e200 * D}, "penalty_matrix is too large to square"),
        ({"l1_ratio": 1.0}, "for ridge alone"),
        ({"penalty_factor": np.ones(P)}, "takes the place of penalty_factor"),
        ({"standardize": np.arange(P) + 1.0}, "in the units of X"),
        ({"positive": True}, "positive cannot be combined"),
        ({"method": "fista"}, "method cannot be combined"),
        ({"loss": jaxreg.losses.Huber(1.0)}, "loss cannot be combined"),
    ],
)
def test_errors_name_the_cause(options, message):
    for fit in jaxreg.path, jaxreg.cross_validate:
        with pytest.raises(ValueError, match=message):
            fit(X, y, **{"penalty_matrix": D} | options)


def test_train_refuses_minibatches():
    with pytest.raises(ValueError, match="batch_size cannot be combined"):
        jaxreg.train(X, y, 0.5, batch_size=5, penalty_matrix=D)


def test_float32_under_jit_and_vmap():
    """At the largest λ, the normal equations keep no digit in float32."""
    (basis, values), matrix, lams = splines(400, 60), differences(60), np.array([1e5, 1.0, 1e-5])
    basis, options = basis.toarray(), {"fit_intercept": False}

    @jax.jit
    def solve(X, y, D):
        apart = jax.vmap(lambda lam: jaxreg.ridge(X, y, lam, penalty_matrix=D, **options))(lams)
        return apart, jaxreg.path(X, y, lams, penalty_matrix=D, **options)

    for fits in jax.device_get(solve(basis, values, matrix)):
        assert fits.coef.dtype == np.float32 and (fits.status == Status.CONVERGED).all()
        for lam, coef in zip(lams, fits.coef, strict=True):
            assert_close(coef, stacked(basis, values, matrix, lam, **options)[0], 1e-3)
    for fits in jax.device_get(solve(basis, values, np.where(matrix == -2, np.nan, matrix))):
        assert (fits.status == Status.INVALID_INPUT).all() and np.isnan(fits.coef).all()


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y, lam, **options: jaxreg.ridge(X, y, lam, **options).params,
        lambda X, y, lam, **options: (
            (result := jaxreg.cross_validate(X, y, lam * LAMS, folds="loo", **options)).mean_error,
            result.path.params,
        ),
    ],
    ids=["ridge", "loo and path"],
)
def test_derivatives_at_a_singular_matrix_with_tied_singular_values(fit):
    def function(X, y, weights, lam, matrix):
        return fit(X, y, lam, sample_weight=weights, penalty_matrix=matrix)

    with jax.enable_x64(True):
        assert_derivatives(function, X, Y, W, 0.5, np.diag([0.0, 0, 1, 1, 1, 1]))


def test_an_undetermined_fit_has_a_derivative_in_lam_but_none_in_the_matrix():
    (basis, values), matrix = splines(N, P), D

    def first(lam, matrix):
        return jaxreg.ridge(basis, values, lam, penalty_matrix=matrix).coef[0]

    with jax.enable_x64(True):
        by_lam, by_matrix = jax.jit(jax.grad(first, (0, 1)))(0.01, matrix)
    above, below = (stacked(basis.toarray(), values, matrix, 0.01 + step)[0][0] for step in (1e-6, -1e-6))
    assert_allclose(by_lam, (above - below) / 2e-6, rtol=1e-5)
    assert np.isnan(by_matrix).all()
