import inspect
import pickle
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import gaussian, reference_ridge, some_weights
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import jaxreg
from jaxreg import (
    ElasticNet,
    ElasticNetCV,
    GDRegressor,
    Lasso,
    LassoCV,
    LinearRegression,
    PolynomialRegression,
    Ridge,
    RidgeCV,
)

WRAPPED = {
    LinearRegression: jaxreg.ols,
    Ridge: jaxreg.ridge,
    Lasso: jaxreg.lasso,
    ElasticNet: jaxreg.elastic_net,
    GDRegressor: jaxreg.train,
}
TUNED = [RidgeCV, LassoCV, ElasticNetCV]
ALL = [*WRAPPED, *TUNED, PolynomialRegression]
X, y = gaussian(90, 4)  # one width throughout, since the iterative solvers compile for each
NAMES = ["a", "b", "c", "d"]


@pytest.mark.parametrize("kind", WRAPPED)
def test_an_estimator_is_its_function(kind):
    defaults = {name: each.default for name, each in inspect.signature(WRAPPED[kind]).parameters.items()}
    for name, value in kind().get_params().items():
        assert value == (0.01 if name == "lam" and defaults[name] is None else defaults.get(name, value))
    options = {"fit_intercept": False, "standardize": False}
    if kind is not LinearRegression:
        options |= {"lam": 0.3, "penalty_factor": np.array([1, 2, 0.5, 1])}
    model = kind(**options).fit(X, y, sample_weight=some_weights(90))
    expected = WRAPPED[kind](X, y, sample_weight=some_weights(90), **options)
    assert_array_equal(model.coef_, expected.coef)
    assert_array_equal(model.predict(X), expected.predict(X))


def test_a_swapped_import_fails_loudly():
    with pytest.raises(TypeError, match="alpha"):
        Ridge(alpha=1.0)


@pytest.mark.parametrize("kind", ALL)
def test_in_a_pipeline_and_a_grid_search(kind):
    pipeline = make_pipeline(StandardScaler(), kind())
    option = f"{pipeline.steps[-1][0]}__fit_intercept"
    search = GridSearchCV(pipeline, {option: [False, True]}, cv=2, error_score="raise").fit(X, y + 10)
    assert search.best_params_ == {option: True}
    assert search.best_score_ > 0.95


@pytest.mark.parametrize("kind", ALL)
def test_frames_are_matched_by_name_also_after_pickling(kind):
    expected = kind().fit(X, y).predict(X)
    in_pandas, in_polars = pd.DataFrame(X, columns=NAMES), pl.DataFrame(X, schema=NAMES)
    for frame, target in [(in_pandas, pd.Series(y)), (in_polars, pl.Series(y))]:
        model = pickle.loads(pickle.dumps(kind().fit(frame, target)))
        assert model.feature_names_in_.tolist() == NAMES
        for new in (in_pandas, in_polars):
            assert_allclose(model.predict(new[["b", "a", "c", "d"]]), expected, rtol=1e-6)
        with pytest.raises(ValueError, match="X lacks column 'c'"):
            model.predict(frame[["a", "b", "d"]])


@pytest.mark.parametrize("kind", [*WRAPPED, *TUNED])
def test_sparse_input_gives_the_dense_answer(kind):
    thinned = X * (np.random.default_rng(0).random(X.shape) < 0.4)
    model = kind().fit(sparse.csc_matrix(thinned), y)
    assert_allclose(model.predict(sparse.coo_array(thinned)), kind().fit(thinned, y).predict(thinned), atol=1e-5)


def test_jax_arrays_stay_jax_arrays():
    model = Ridge().fit(jnp.asarray(X, jnp.float32), y)
    assert isinstance(model.coef_, jax.Array) and model.coef_.dtype == jnp.float32
    assert_allclose(model.coef_, reference_ridge(X, y, 0.01)[0], rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("frame", [False, True])
def test_fit_does_not_copy_x(dtype, frame):
    big, target = gaussian(100_000, 30)
    big = big.astype(dtype)
    table = pd.DataFrame(big, columns=[f"x{j}" for j in range(30)]) if frame else big
    Ridge().fit(table[:99], target[:99])  # imports
    tracemalloc.start()
    Ridge().fit(table, target)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < big.nbytes / 4


def test_bad_values_are_named_and_leave_the_earlier_fit():
    model = Ridge().fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match="NaN at row 1, column 'b'"):
        model.fit(pd.DataFrame({"a": [1.0, 2, 3], "b": [1, np.nan, 2]}), y[:3])
    with pytest.raises(ValueError, match="column 'b' has the type Duration"):
        model.fit(pd.DataFrame({"a": [1.0, 2, 3], "b": pd.to_timedelta([1, 2, 3], "D")}), y[:3])
    with pytest.raises(ValueError, match="NaN at row 0, column 2"):
        model.fit(np.ma.masked_equal(X, X[0, 2]), y)
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("kind", WRAPPED)
def test_partial_fit_ends_where_one_fit_does(kind):
    weights, frame, model = some_weights(90), pd.DataFrame(X, columns=NAMES), kind()
    for part, order in [(slice(20), NAMES), (slice(20, 21), NAMES[::-1]), (slice(21, 90), NAMES)]:
        model.partial_fit(frame[order][part], y[part], weights[part])
        with pytest.raises(ValueError, match=r"^y contains NaN at row 0"):
            model.partial_fit(frame[:1], [np.nan])
        model = pickle.loads(pickle.dumps(model))
    expected = kind().fit(X, y, weights)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-9)
    assert_allclose(model.predict(frame), expected.predict(X), rtol=1e-8)


def test_partial_fit_cannot_silently_drop_the_rows_of_fit():
    model = Ridge().partial_fit(X, -y).fit(X, y)
    assert_allclose(model.coef_, reference_ridge(X, y, 0.01)[0])
    with pytest.raises(AttributeError) as raised:
        model.partial_fit(X, y)
    assert "from the first batch" in str(raised.value.__cause__)


@pytest.mark.filterwarnings("ignore::jaxreg.GridWarning")
@pytest.mark.parametrize(
    "cv", [KFold(3), TimeSeriesSplit(3), ShuffleSplit(4, random_state=0), GroupKFold(3), LeaveOneOut()], ids=str
)
def test_any_splitter_gives_the_errors_of_explicit_refits(cv):
    lams, groups = np.array([3, 0.1, 1e-3]), np.arange(90) % 7 if isinstance(cv, GroupKFold) else None
    model = RidgeCV(lams, cv=cv, standardize=False).fit(X, y, groups=groups)

    def error(lam):
        fits = [(reference_ridge(X[a], y[a], lam, standardize=False), b) for a, b in cv.split(X, y, groups)]
        return np.mean(np.concatenate([y[b] - X[b] @ coef - intercept for (coef, intercept), b in fits]) ** 2)

    errors = list(map(error, lams))
    assert_allclose(model.cv_result_.mean_error, errors, rtol=1e-9)
    assert model.lam_ == lams[np.argmin(errors)]
    assert_allclose(model.coef_, reference_ridge(X, y, model.lam_, standardize=False)[0], rtol=1e-9)


def test_groups_are_never_ignored():
    with pytest.raises(ValueError, match="groups needs a splitter"):
        LassoCV().fit(X, y, groups=np.arange(90) % 7)


def test_the_one_standard_error_rule():
    least, simplest = LassoCV().fit(X, y), LassoCV(select="1se").fit(X, y)
    assert simplest.lam_ > least.lam_
    assert_allclose(simplest.predict(X), Lasso(simplest.lam_).fit(X, y).predict(X), atol=1e-3)


def test_the_units_of_y_do_not_change_what_elastic_net_cv_picks():
    wide, target = gaussian(40, 10, noise=1.0)
    model = ElasticNetCV(select="1se").fit(wide, target)
    assert 0 < np.count_nonzero(model.coef_) < 10
    for unit in (1000, 1e-6):
        scaled = clone(model).fit(wide, unit * target)
        assert_array_equal(scaled.coef_ != 0, model.coef_ != 0)
        assert_allclose(scaled.cv_result_.mean_error / unit**2, model.cv_result_.mean_error, rtol=1e-5)
    assert ElasticNetCV(l1_ratio=0.3).fit(wide, 1000 * target).l1_ratio_ == 0.3


def test_descent_converges_on_unscaled_columns_or_says_that_it_diverged():
    raw = np.random.default_rng(0).uniform(0, 100, (200, 2))
    model = GDRegressor().fit(raw, raw @ [2, 3])
    assert_allclose(model.coef_, [2, 3], rtol=1e-5)
    assert len(model.loss_history_) == model.n_iter_
    with pytest.raises(jaxreg.DivergenceError):
        GDRegressor(learning_rate=1e3).fit(raw, raw @ [2, 3])


def test_descent_with_a_factory_resumes_exactly_after_pickling():
    model = GDRegressor(optimizer=optax.adam, learning_rate=0.01, batch_size=16, seed=1, tol=None, max_iter=40)
    half = clone(model).set_params(max_iter=20, warm_start=True).fit(X, y)
    assert_allclose(pickle.loads(pickle.dumps(half)).fit(X, y).coef_, model.fit(X, y).coef_, rtol=1e-12)


@pytest.mark.parametrize("name", ["Filip", "like Filip", "Pontius"])
def test_polynomial_has_twelve_digits_on_nist(nist, name):
    powers, target, certified = nist(name)
    model = PolynomialRegression(certified["degree"]).fit(powers[:, :1], target)
    assert_allclose(np.r_[model.intercept_, model.coef_], np.array(certified["coef"], float), rtol=1e-12)
    assert_allclose(model.score(powers[:, :1], target), float(certified["r2"]), rtol=1e-13)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_polynomial_recovers_every_interaction_in_raw_powers(fit_intercept):
    terms = PolynomialFeatures(3, include_bias=False).fit(X)
    coef, intercept = np.random.default_rng(0).normal(size=(2, 34)), np.array([3.0, -1]) * fit_intercept
    targets = terms.transform(X) @ coef.T + intercept
    model = PolynomialRegression(3, fit_intercept=fit_intercept).fit(X, targets)
    assert_array_equal(model.powers_, terms.powers_)
    assert_allclose(model.coef_, coef, atol=1e-9)
    assert_allclose(model.intercept_, intercept, atol=1e-9)


@pytest.mark.parametrize("lam", [0.0, 0.01])
def test_polynomial_predictions_do_not_depend_on_offset_unit_or_dropped_rows(lam):
    steps = np.arange(60, dtype=np.int32)[:, None]
    target, model = np.sin(steps[:, 0] / 9), PolynomialRegression(9, lam=lam)
    expected = model.fit(steps, target).predict(steps)
    assert abs(expected - target).max() < (0.3 if lam else 1e-4)
    for moved in (steps + np.int32(1990), 1.7e9 + 60.0 * steps):
        assert_allclose(model.fit(moved, target).predict(moved), expected, atol=1e-12)
    model.fit(np.r_[steps, [[10**6]]], np.r_[target, 5], sample_weight=np.r_[np.ones(60), 0])
    assert_allclose(model.predict(steps), expected, atol=1e-12)


def test_polynomial_refuses_an_absurd_degree():
    with pytest.raises(ValueError, match="degree 500 makes 2,656,615,625 columns"):
        PolynomialRegression(500).fit(X, y)
