import json

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from problems import gaussian, reference_ridge, some_weights
from strd import BUILT_IN, built_in, published

import jaxreg

METHODS = ["auto", "qr", "svd", "normal"]
# Correct digits of the exact solution of each float64 problem.
CEILING = {"Norris": 14.1, "Pontius": 13.5, "NoInt1": 14.7, "NoInt2": 15, "Filip": 7.6, "Longley": 14.6}
CEILING |= {"Wampler1": 15, "Wampler2": 13.2, "Wampler3": 15, "Wampler4": 15, "Wampler5": 15}


def exact_solution(X, y, weights):
    with mpmath.workdps(80):
        design = mpmath.matrix(np.c_[np.ones(len(X)), X].tolist())
        weighted = design.T * mpmath.diag(weights.tolist())
        return np.array([float(b) for b in mpmath.lu_solve(weighted * design, weighted * mpmath.matrix(y.tolist()))])


@pytest.mark.parametrize("name", CEILING)
def test_nist_within_half_a_digit_of_the_ceiling(nist, name):
    X, y, certified = nist(name)
    fit = jaxreg.ols(X, y, fit_intercept=certified["intercept"])
    found = np.r_[fit.intercept, fit.coef] if certified["intercept"] else fit.coef
    assert_allclose(found, np.array(certified["coef"], float), rtol=10 ** (0.5 - CEILING[name]))


def test_a_polynomial_like_filips_is_the_exact_solution_of_its_float64_powers(nist):
    X, y, _ = nist("like Filip")
    assert_allclose(np.hstack(jaxreg.ols(X, y).params[::-1]), exact_solution(X, y, np.ones(len(y))), rtol=1e-13)


def test_the_built_in_problems_and_their_answers_are_nists(shared_data):
    for name in BUILT_IN:
        (*ours, exact), (*theirs, certified) = built_in(name), published(shared_data, name)
        assert all(map(np.array_equal, ours, theirs)) and exact["intercept"] == certified["intercept"]
        for field in ("coef", "stderr", "residual_sd", "r2"):  # NIST prints 15 digits
            assert_allclose(exact[field], np.array(certified[field], float), rtol=1e-14, err_msg=f"{name} {field}")


@pytest.mark.parametrize("method", METHODS)
def test_prostate_least_squares(shared_data, method):
    table, book = pd.read_csv(shared_data / "prostate.csv"), json.loads((shared_data / "prostate_esl.json").read_text())
    y, train = table.pop("lpsa"), table.pop("train") == "T"
    X, printed = (table - table.mean()) / table.std(), book["table_3_3"]["ls"]
    fit = jaxreg.ols(X[train], y[train], method=method)
    assert_allclose(np.r_[fit.intercept, fit.coef], np.array(printed["coef"], float), atol=5e-4)
    assert np.mean((fit.predict(X[~train]) - y[~train]) ** 2) == pytest.approx(float(printed["test_error"]), abs=5e-4)


@pytest.mark.parametrize("seed", range(20))
def test_small_problems_have_13_digits_in_every_term(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((40, 3)) + rng.choice([0, 0, 30])
    y = X @ 10.0 ** rng.uniform(-seed / 4, 0, 3) + 10.0 ** -rng.uniform(0, 6) * rng.standard_normal(40)
    assert_allclose(np.hstack(jaxreg.ols(X, y).params[::-1]), exact_solution(X, y, np.ones(40)), rtol=1e-13)


@pytest.mark.parametrize("closeness", [1e-2, 1e-3, 1e-7])
def test_small_ill_conditioned_problems_are_solved_to_the_last_digits(closeness):
    X, y = gaussian(60, 4)
    X[:, 1] = X[:, 0] + closeness * X[:, 1]
    weights = 2.0 ** (np.arange(60) % 3)
    fit = jaxreg.ols(X + 100, y, sample_weight=weights)
    # Residuals carry 93 bits, and the semi-normal equations amplify their error by cond².
    limit = 1e-15 + 2.0**-93 / closeness**2
    assert_allclose(np.r_[fit.intercept, fit.coef], exact_solution(X + 100, y, weights), rtol=limit)


@pytest.mark.parametrize("closeness", [1, 1e-2, 1e-4, 1e-7])
@pytest.mark.parametrize("lam", [0.0, 1e-14])
def test_large_problems_are_as_accurate_as_qr(closeness, lam):
    rng = np.random.default_rng(0)
    X = rng.integers(-(2**20), 2**20, (30_000, 4)).astype(float)
    X[:, 1] = X[:, 0] + np.round(closeness * X[:, 1]) + (X[:, 2] % 2)
    y = X @ [1, -2, 3, 4] + 5  # exact in float64
    expected = reference_ridge(X, y, lam)[0] if lam else [1, -2, 3, 4]
    qr_error = np.linalg.cond(X - X.mean(0)) * np.finfo(float).eps
    assert_allclose(jaxreg.ridge(X, y, lam).coef, expected, atol=40 * qr_error)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(90, 10), (20, 50)])
@pytest.mark.parametrize(
    "options",
    [{}, {"fit_intercept": False}, {"standardize": False}, {"standardize": "array"}, {"penalty_factor": "array"}],
)
def test_ridge_matches_stacked_least_squares(method, shape, options):
    (X, y), weights = gaussian(*shape), some_weights(shape[0])
    array = np.linspace(0.5, 2, shape[1]) * (np.arange(shape[1]) >= 2 * ("penalty_factor" in options))
    options = {name: array if value == "array" else value for name, value in options.items()}
    Y = np.c_[y, X[:, 0] - y]
    fit = jaxreg.ridge(X, Y, 0.3, method=method, sample_weight=weights, **options)
    assert fit.status == jaxreg.Status.CONVERGED
    for target in range(2):
        coef, intercept = reference_ridge(X, Y[:, target], 0.3, weights, **options)
        assert_allclose(fit.coef[target], coef, atol=1e-12)
        assert_allclose(fit.intercept[target], intercept, atol=1e-11)


@pytest.mark.parametrize("method", ["auto", "svd"])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("shape", [(90, 10), (20, 50)])
def test_dependent_columns_give_the_least_norm(method, standardize, shape):
    X, y = gaussian(*shape)
    X[:, 4] = 3 * X[:, 0] - X[:, 2]
    with pytest.warns(jaxreg.RankWarning, match="columns 0, 2, 4 depend|more columns"):
        fit = jaxreg.ols(X, y, method=method, standardize=standardize)
    scales = X.std(0) if standardize else 1
    assert_allclose(fit.coef, np.linalg.pinv((X - X.mean(0)) / scales, 1e-10) @ (y - y.mean()) / scales, atol=1e-11)
    assert fit.rank == min(shape) - 1
    assert fit.status == jaxreg.Status.RANK_DEFICIENT
    assert fit.converged


@pytest.mark.parametrize("method", ["qr", "normal"])
def test_qr_and_normal_refuse_dependent_columns_by_name(method):
    X, y = gaussian(90, 3)
    frame = pd.DataFrame({"size": X[:, 0], "yes": X[:, 1] > 0, "no": X[:, 1] <= 0})
    with pytest.raises(ValueError, match="columns 'yes', 'no' depend"):
        jaxreg.ols(frame, y, method=method)
    with pytest.raises(ValueError, match="more columns"):
        jaxreg.ols(*gaussian(20, 50), method=method)


def test_dependence_among_columns_with_large_offsets():
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + rng.uniform(0, 100, 90), rng.uniform(0, 10, 90)
    with pytest.warns(jaxreg.RankWarning, match="rank 2 of 3"):
        fit = jaxreg.ols(np.c_[start, duration, start + duration], duration)
    assert abs(fit.coef).max() < 1.01


@pytest.mark.parametrize("lam", [1e-30, 1e-15])
def test_tiny_ridge_shares_a_duplicated_column_equally(lam):
    X, y = gaussian(90, 10)
    X[:, 1] = X[:, 0]
    expected = reference_ridge(X[:, 1:], y, 0)[0]
    for coef in jaxreg.ridge(X, y, lam).coef, jaxreg.path(X, y, [lam], 0.0).coef[0]:
        assert_allclose(coef, np.r_[expected[0] / 2, expected[0] / 2, expected[1:]], atol=1e-12)


@pytest.mark.parametrize("method", METHODS)
def test_constant_columns_get_exactly_zero(method):
    X, y = gaussian(90, 10)
    weights = some_weights(90)
    X[:, 3] = np.where(weights > 0, 0.1, 7)
    with pytest.warns(jaxreg.RankWarning, match="column 3 is constant"):
        fit = jaxreg.ols(X, y, method=method, sample_weight=weights)
    assert fit.coef[3] == 0
    assert_allclose(np.delete(fit.coef, 3), reference_ridge(np.delete(X, 3, 1), y, 0, weights)[0], atol=1e-12)
    with pytest.warns(jaxreg.RankWarning):
        fit = jaxreg.ols(0 * X, y, method=method)
    assert not fit.coef.any()
    assert fit.intercept == pytest.approx(y.mean(), rel=1e-14)


def test_a_column_of_ones_stands_in_for_the_intercept():
    X, y = gaussian(90, 9)
    assert_allclose(jaxreg.ols(np.c_[X, np.ones(90)], y, fit_intercept=False).coef, np.hstack(reference_ridge(X, y, 0)))


def test_units_do_not_change_the_rank():
    X = np.random.default_rng(0).standard_normal((200, 2)) * [1e7, 1]
    fit = jaxreg.ols(X, X @ [1e-7, 1])
    assert fit.rank == 2
    assert_allclose(fit.coef, [1e-7, 1], rtol=1e-14)
    powers = np.linspace(100, 500, 50)[:, None] ** np.arange(1, 5)
    y = powers @ [1, -2e-2, 3e-5, 1e-8] + 3
    assert jaxreg.ols(powers, y).score(powers, y) == pytest.approx(1, abs=1e-15)


@pytest.mark.parametrize("n", [20_000, 10_000_000])
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
@pytest.mark.optimised
def test_float32_keeps_both_slopes(n, transform):
    X = jnp.asarray(np.random.default_rng(0).standard_normal((n, 2), np.float32) * np.float32([1000, 1]))
    fit = transform(jaxreg.ols)(X, X @ jnp.array([0.002, 3]))
    assert fit.coef.dtype == jnp.float32
    assert_allclose(fit.coef, [0.002, 3], rtol=1e-4)


@pytest.mark.optimised
def test_float32_finds_a_duplicate_among_a_million_rows():
    X = np.random.default_rng(0).standard_normal((1_000_000, 2), np.float32)
    fit = jax.jit(jaxreg.ols)(X[:, [0, 1, 0]], X.sum(1))
    assert fit.rank == 2
    assert_allclose(fit.coef, [0.5, 1, 0.5], rtol=1e-4)


def test_normal_equations_drift_on_nearly_collinear_columns():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 3))
    X[:, 1] = X[:, 0] + 1e-6 * X[:, 1]
    y = X @ [2, -1, 0.5] + 0.01 * rng.standard_normal(200)
    exact = exact_solution(X, y, np.ones(200))[1:]
    error = {m: abs(jaxreg.ols(X, y, method=m).coef - exact).max() / abs(exact).max() for m in METHODS}
    assert error["auto"] < 1e-15
    assert max(error["qr"], error["svd"]) < 1e-8
    assert error["normal"] > 1e-6
    assert exact[:2].sum() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_full_sets_of_indicators_need_no_qr(fit_intercept, weighted, monkeypatch):
    monkeypatch.setattr("jaxreg.data.reduction.by_householder", None)
    rng, (X, y) = np.random.default_rng(0), gaussian(900, 4, rho=0.999)
    X = np.c_[np.eye(3)[rng.integers(3, size=900)], X, np.eye(5)[rng.integers(5, size=900)], X[:, 0] - X[:, 3]]
    weights = some_weights(900) if weighted else None
    with pytest.warns(jaxreg.RankWarning, match="columns 0, 1, 2, 3, 6, 7, 8, 9, 10, 11, 12 depend"):
        fit = jaxreg.ols(X, np.c_[y, y**2], fit_intercept=fit_intercept, sample_weight=weights)
    assert fit.rank == 11 - fit_intercept
    for coef, target in zip(fit.coef, (y, y**2), strict=True):
        expected = reference_ridge(X, target, 0, weights, fit_intercept)[0]
        assert_allclose(coef, expected, atol=1e-12 * abs(expected).max())


@pytest.mark.parametrize("closeness", [1e-5, 1e-8, 1e-11])
def test_a_near_copy_is_not_taken_for_an_exact_one(closeness):
    X, y = gaussian(200, 4)
    X[:, 3] = X[:, 0] + closeness * X[:, 3]
    fit = jaxreg.ols(X, y)
    assert fit.rank == 4
    assert_allclose(np.r_[fit.intercept, fit.coef], exact_solution(X, y, np.ones(200)), rtol=1e-9)


@pytest.mark.parametrize("decades", [1, 3, 4.5, 7])
def test_wide_problems_are_as_accurate_as_qr(decades):
    rng = np.random.default_rng(0)
    X = np.linalg.qr(rng.standard_normal((8, 8)))[0] * np.logspace(0, -decades, 8) @ rng.standard_normal((8, 14))
    y = rng.standard_normal(8)
    with mpmath.workdps(80):
        rows = mpmath.matrix(X.tolist())
        expected = [float(b) for b in rows.T * mpmath.lu_solve(rows * rows.T, mpmath.matrix(y.tolist()))]
    with pytest.warns(jaxreg.RankWarning):
        fit = jaxreg.ols(X, y, fit_intercept=False, standardize=False)
    qr_error = np.linalg.cond(X) * np.finfo(float).eps * np.linalg.norm(expected)
    assert np.linalg.norm(fit.coef - expected) <= 40 * qr_error
