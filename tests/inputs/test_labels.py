"""Labelled data is matched by its labels or refused, and is never fitted by position or as raw codes."""

import datetime
import decimal

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import sklearn
import statsmodels.api as sm
from jax.experimental import sparse
from numpy.testing import assert_allclose
from problems import assert_optimal, gaussian, reference_ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GroupKFold, cross_validate

import jaxreg
from jaxreg import losses

ROWS, TARGET = gaussian(60, 3)
X, y = pd.DataFrame(ROWS, columns=list("abc")), pd.Series(TARGET)
Y = pd.DataFrame({"u": y, "v": X.a - y})
COEF, INTERCEPT = reference_ridge(ROWS, TARGET, 0)
R2 = r2_score(TARGET, ROWS @ COEF + INTERCEPT)
GROUPS = pd.Series(np.arange(60) % 6)


@pytest.mark.parametrize(
    ("call", "culprit"),
    [
        (lambda: jaxreg.ols(X.sort_values("a"), y), "y"),
        (lambda: jaxreg.train(X, y[::-1]), "y"),
        (lambda: jaxreg.lasso(ROWS, y, 0.1, sample_weight=(GROUPS + 1)[::-1]), "sample_weight"),
        (lambda: jaxreg.cross_validate(X, y, folds=GROUPS[::-1]), "folds"),
        (lambda: jaxreg.inference(X, y[::-1]), "y"),
        (lambda: jaxreg.inference(X, y).predict_interval(X, sample_weight=(GROUPS + 1)[::-1]), "sample_weight"),
        (lambda: jaxreg.summarize([(X, Y[::-1])]), "y"),
        (lambda: jaxreg.ols(X, y).score(X, y[::-1]), "y"),
        (lambda: losses.mse(jaxreg.ols(X, y), X, y[::-1]), "y"),
        (lambda: jaxreg.Ridge().fit(X, y).score(X, y[::-1]), "y"),
        (lambda: jaxreg.Ridge().partial_fit(X, y).partial_fit(X, y[::-1]), "y"),
        (lambda: jaxreg.PolynomialRegression().fit(X, y[::-1]), "y"),
        (lambda: jaxreg.RidgeCV(cv=GroupKFold(3)).fit(X, y, groups=GROUPS[::-1]), "groups"),
    ],
)
def test_the_same_row_labels_in_another_order_are_refused(call, culprit):
    with pytest.raises(ValueError, match=f"the index of {culprit} "):
        call()


def test_other_row_labels_go_by_position():
    assert_allclose(jaxreg.ols(X.set_axis(X.index + 1), y).coef, COEF)
    assert_allclose(jaxreg.ols(X[::-1], y[::-1]).coef, COEF)


@pytest.mark.parametrize("solve", [jaxreg.ols, lambda X, y: jaxreg.LinearRegression().fit(X, y)])
def test_numbered_columns_are_matched_by_number(solve):
    plain, shuffled = pd.DataFrame(ROWS), pd.DataFrame(ROWS)[[2, 0, 1]]
    for fitted, given in (plain, shuffled), (shuffled, plain), (plain, ROWS), (shuffled.to_numpy(), shuffled):
        assert solve(fitted, y).score(given, y) == pytest.approx(R2)
        assert_allclose(solve(fitted, y).predict(given), ROWS @ COEF + INTERCEPT)
    assert jaxreg.inference(plain, y).terms == ("intercept", "x0", "x1", "x2")


def test_targets_are_matched_by_name():
    swapped, expected = Y[["v", "u"]], [COEF, [1, 0, 0] - COEF]
    assert_allclose(jaxreg.ols(jaxreg.summarize([(X[:30], Y[:30]), (X[30:], swapped[30:])])).coef, expected)
    assert_allclose(
        jaxreg.LinearRegression().partial_fit(X[:30], Y[:30]).partial_fit(X[30:], swapped[30:]).coef_, expected
    )
    fit, r2 = jaxreg.ols(X, Y), r2_score(Y, ROWS @ np.transpose(expected) + [INTERCEPT, -INTERCEPT])
    assert fit.score(X, swapped) == pytest.approx(r2)
    assert jaxreg.LinearRegression().fit(X, Y).score(X, swapped) == pytest.approx(r2)
    assert losses.mse(fit, X, swapped) == pytest.approx(np.mean((ROWS @ COEF + INTERCEPT - TARGET) ** 2))
    other = jaxreg.summarize([(X, swapped)])
    for call in (
        lambda: jaxreg.summarize([(X, Y)]).merge(other),
        lambda: other.mean_squared_error(fit),
        lambda: jaxreg.lasso(X, swapped, 0.1, init=fit),
    ):
        with pytest.raises(ValueError, match="target"):
            call()


@pytest.mark.parametrize("form", [pd.Series, dict])
@pytest.mark.parametrize("option", ["penalty_factor", "standardize"])
def test_options_for_each_column_go_by_label(form, option):
    found = jaxreg.ridge(X, y, 0.5, **{option: form({"c": 3.0, "b": 1.0, "a": 2.0})})
    assert_allclose(found.coef, reference_ridge(ROWS, TARGET, 0.5, **{option: np.array([2.0, 1, 3])})[0])
    for solve in jaxreg.lasso, lambda *given, **options: losses.lasso(found, *given, **options):
        with pytest.raises(ValueError, match=f"{option} lacks column 'c', and has column 'C'"):
            solve(X, y, 2.5, **{option: form({"C": 0, "b": 1, "a": 1})})


@pytest.mark.parametrize("form", [lambda frame: frame, pl.from_pandas])
def test_a_series_of_another_name_is_refused(form):
    fit = jaxreg.ols(X[["a"]], y)
    assert_allclose(fit.predict(form(X.a)), np.polyval(np.polyfit(X.a, y, 1), X.a))
    for model in fit, jaxreg.ols(form(X.a), y):
        with pytest.raises(ValueError, match="lacks column 'a'"):
            model.predict(form(X.b))


DAYS = [datetime.date(2020, 1, day) for day in range(1, 13)]
NOT_NUMBERS = {
    "category": pd.Series(pd.Categorical([1, 2, 3] * 4)),
    "digits": pd.Series(["1", "2", "3"] * 4, dtype=object),
    "date": pd.Series(pd.to_datetime(DAYS)),
    "duration": pd.Series(pd.to_timedelta(range(12), "D")),
}


@pytest.mark.parametrize("form", [lambda frame: frame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("kind", NOT_NUMBERS)
def test_categories_text_and_dates_are_refused_by_name_where_numbers_are_needed(form, kind):
    numbers = pd.DataFrame({"z": ROWS[:12, 0], "when": ROWS[:12, 1]})
    frame = numbers.assign(when=NOT_NUMBERS[kind])
    frame = form(
        frame.astype({"when": str}).astype({"when": "category"})
        if kind == "category" and form is pl.from_pandas
        else frame
    )
    for call in (
        lambda: jaxreg.ols(numbers, TARGET[:12]).predict(frame),
        lambda: jaxreg.Lasso().partial_fit(frame, TARGET[:12]),
        lambda: jaxreg.polynomial_features(frame),
    ):
        with pytest.raises(ValueError, match="X column 'when' must hold real numbers, not"):
            call()
    with pytest.raises(ValueError, match="y must hold real numbers, not"):
        jaxreg.ols(numbers, frame["when"])


def test_polars_dates_are_refused_by_name():
    with pytest.raises(ValueError, match="column 'day' must hold real numbers, not Date"):
        jaxreg.summarize([(pl.DataFrame({"day": DAYS, "z": ROWS[:12, 0]}), np.arange(12.0))])


@pytest.mark.parametrize("form", [pa.table, pa.RecordBatch.from_pandas, pl.from_pandas])
def test_arrow_and_polars_columns_are_matched_by_name(form):
    fit = jaxreg.ols(form(X), pa.array(y))
    assert fit.feature_names == ("a", "b", "c")
    for model in fit, jaxreg.LinearRegression().fit(form(X), y):
        assert_allclose(model.predict(form(X[["c", "a", "b"]])), ROWS @ COEF + INTERCEPT)


@pytest.mark.parametrize("form", [lambda frame: frame, pl.from_pandas, pa.table])
def test_flags_nullable_integers_and_decimals_are_numbers(form):
    rounded = np.c_[ROWS[:, 0] > 1, np.round(10 * ROWS[:, 1:])]
    frame = pd.DataFrame({"a": rounded[:, 0] > 0, "b": pd.array(rounded[:, 1], "Int64")})
    frame["c"] = [decimal.Decimal(int(each)) for each in rounded[:, 2]]
    assert_allclose(jaxreg.ols(form(frame), y).coef, reference_ridge(rounded, TARGET, 0)[0])
    frame.loc[4, "b"] = pd.NA
    with pytest.raises(ValueError, match="NaN at row 4, column 'b'"):
        jaxreg.ols(form(frame), y)


def test_duplicate_entries_of_a_sparse_matrix_add_up_in_its_own_type():
    rows, columns = np.tile(np.nonzero(ROWS.mean(0) < ROWS), 2)
    matrix = scipy.sparse.coo_matrix((np.ones(len(rows), bool), (rows, columns)))
    coef, intercept = reference_ridge(dense := matrix.toarray() * 1.0, TARGET, 0)
    assert_allclose(jaxreg.ols(matrix, y).predict(matrix), dense @ coef + intercept)
    assert matrix.nnz == len(rows)


@pytest.mark.timeout(30)
def test_jax_sparse_matrices_and_lazy_frames_are_refused_at_once():
    matrix = jax.jit(lambda rows: sparse.BCOO.fromdense(rows, nse=ROWS.size))(ROWS)
    for call in jaxreg.ols, jax.jit(jaxreg.ols), jaxreg.Ridge().fit, jaxreg.ols(X, y).score:
        with pytest.raises(ValueError, match="X is a BCOO"):
            call(matrix, TARGET)
    with pytest.raises(ValueError, match="collect it first"):
        jaxreg.ols(pl.from_pandas(X).lazy(), y)


def with_infinite_factors(shape):
    """Rows, a target that depends on a column which is left out, the factors, and the ridge answer at λ = 0.1."""
    rows, target = gaussian(*shape)
    factor, target = np.where(np.arange(shape[1]) % 3, 1.5, np.inf), target + 3 * rows[:, 0]
    return rows, target, factor, reference_ridge(rows[:, np.isfinite(factor)], target, 0.15)[0]


def assert_left_out(fit, factor, expected):
    coef, kept = np.asarray(fit.coef), np.isfinite(factor)
    assert not coef[~kept].any()
    assert_allclose(coef[kept], expected, atol=1e-3 * abs(expected).max())


@pytest.mark.parametrize("shape", [(60, 6), (12, 20), (12, 600)])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_an_infinite_penalty_factor_leaves_the_column_out(shape, form):
    rows, target, factor, expected = with_infinite_factors(shape)
    for fit in (
        jaxreg.ridge(form(rows), target, 0.1, penalty_factor=factor),
        jaxreg.path(form(rows), target, [0.1], 0.0, penalty_factor=factor)[0],
        jaxreg.train(form(rows), target, 0.1, penalty_factor=factor),
    ):
        assert_left_out(fit, factor, expected)
    path, kept = jaxreg.cross_validate(form(rows), target, 4, folds=3, penalty_factor=factor).path, np.isfinite(factor)
    assert not path.coef[:, ~kept].any()
    assert_optimal(rows[:, kept], target, jaxreg.Params(path.coef[2, kept], path.intercept[2]), 1.5 * path.lams[2])


@pytest.mark.parametrize(
    ("shape", "form"),
    [
        ((60, 6), np.asarray),
        ((12, 20), scipy.sparse.csr_array),
        ((12, 600), np.asarray),
        ((12, 600), scipy.sparse.csr_array),
    ],
)
def test_a_traced_infinite_penalty_factor_leaves_the_column_out(shape, form):
    rows, target, factor, expected = with_infinite_factors(shape)

    @jax.jit
    def fits(factor):
        ridge = jaxreg.ridge(form(rows), target, 0.1, penalty_factor=factor)
        return ridge, jaxreg.elastic_net(form(rows), target, 0.1, 1e-6, penalty_factor=factor)

    for fit in fits(factor):
        assert_left_out(fit, factor, expected)


def test_an_infinite_penalty_factor_at_no_penalty_and_in_the_losses():
    factor = np.array([1, 1, np.inf])
    fit = jaxreg.lasso(X, y, 0.0, penalty_factor=factor)
    assert_allclose(fit.coef, [*reference_ridge(ROWS[:, :2], TARGET, 0)[0], 0])
    assert losses.lasso(fit, X, y, 0.1, penalty_factor=factor) == losses.lasso(fit, X, y, 0.1)
    assert losses.lasso(jaxreg.ols(X, y), X, y, 0.1, penalty_factor=factor) == np.inf
    slope = jax.jit(jax.grad(lambda f: jaxreg.lasso(ROWS, y, 0.01, penalty_factor=f).coef.sum()))
    # While both columns stay in the model, G·β = xty − λ·f·sign(β) in standard units.
    sd, signs = ROWS[:, :2].std(axis=0), np.sign(fit.coef[:2])
    assert_allclose(slope(factor), [*-0.01 * signs * np.linalg.solve(np.corrcoef(ROWS[:, :2].T), 1 / sd), 0], atol=1e-6)


@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.parametrize("constant", [np.full((60, 1), 2.0), np.eye(3)[np.arange(60) % 3]])
def test_a_constant_among_the_columns_counts_as_an_intercept(constant, cov):
    design, noise = np.c_[ROWS, constant], 50 + np.random.default_rng(0).normal(size=60)
    table = jaxreg.inference(design, noise, cov, fit_intercept=False)
    same_model = sm.add_constant(design[:, :-1])
    expected = sm.OLS(noise, same_model).fit(cov_type={"classical": "nonrobust"}.get(cov, cov), use_t=True)
    assert_allclose(
        [table.r2, table.adjusted_r2, table.f_statistic, table.f_p_value, table.df_model],
        [expected.rsquared, expected.rsquared_adj, expected.fvalue, expected.f_pvalue, expected.df_model],
    )
    assert "Uncentred" not in str(table)
    assert "Uncentred R²" in str(jaxreg.inference(ROWS + 1e4, noise, fit_intercept=False))


def test_metadata_routing_takes_groups_to_the_splitter():
    seen = []

    class Watched(GroupKFold):
        def split(self, X, y=None, groups=None):
            seen.append(set(groups))
            return super().split(X, y, groups)

    with sklearn.config_context(enable_metadata_routing=True):
        cross_validate(jaxreg.LassoCV(cv=Watched(2)), X, y, cv=GroupKFold(3), params={"groups": GROUPS})
        cross_validate(jaxreg.RidgeCV(), X, y, cv=GroupKFold(3), params={"groups": GROUPS}, error_score="raise")
    assert [len(groups) for groups in seen] == [4, 4, 4]
