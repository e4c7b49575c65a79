import json
import pickle
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import gaussian
from scipy import sparse
from statsmodels.stats.outliers_influence import OLSInfluence
from strd import BUILT_IN, MEASURED

import jaxreg
from jaxreg import RankWarning, inference
from jaxreg.fitting.problem import prepare
from jaxreg.fitting.routes import reduce_by_shorter_side
from jaxreg.statistics.collinearity import diagnose

COVARIANCES = ["classical", "HC0", "HC1", "HC2", "HC3", "newey-west"]
TABLE = ("estimates", "stderr", "t", "p_values", "conf_int", "r2", "adjusted_r2", "residual_sd", "f_statistic")


def uneven_noise(n=120, p=4):
    X, y = gaussian(n, p)
    rng = np.random.default_rng(1)
    return X, y + np.convolve(rng.normal(size=n), [1, 0.6], "same") * abs(X[:, 0]), rng.uniform(0.2, 3, n)


def statsmodels_fit(design, y, weights, cov="classical", lags=4):
    options = {"cov_type": "HAC", "cov_kwds": {"maxlags": lags}} if cov == "newey-west" else {"cov_type": cov}
    model = sm.WLS(y, design, weights=1.0 if weights is None else weights)
    return model.fit(use_t=True, **({} if cov == "classical" else options))


def assert_same(result, expected, fields=TABLE, rtol=1e-9):
    for name in fields:
        assert_allclose(getattr(result, name), getattr(expected, name), rtol=rtol, err_msg=name)


def diagnosis(X, fit_intercept=True):
    problem = prepare(X, np.zeros(len(X)), fit_intercept=fit_intercept, sample_weight=None, standardize=True)
    reduce_by_shorter_side(problem)
    return diagnose(problem.sample)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("cov", COVARIANCES)
def test_the_table_agrees_with_statsmodels(cov, weighted, fit_intercept):
    X, y, weights = uneven_noise()
    weights, design = weights if weighted else None, sm.add_constant(X) if fit_intercept else X
    result = inference(X, y, cov, sample_weight=weights, fit_intercept=fit_intercept, level=0.9)
    expected = statsmodels_fit(design, y, weights, cov)
    predicted = expected.get_prediction(design[:8], weights=np.arange(1.0, 9))
    for ours, theirs in [
        (result.estimates, expected.params),
        (result.stderr, expected.bse),
        (result.covariance, expected.cov_params()),
        (result.t, expected.tvalues),
        (result.p_values, expected.pvalues),
        (result.conf_int, expected.conf_int(0.1)),
        (result.r2, expected.rsquared),
        (result.adjusted_r2, expected.rsquared_adj),
        (result.residual_sd, expected.scale**0.5),
        (result.f_statistic, expected.fvalue),
        (result.f_p_value, expected.f_pvalue),
        (result.log_likelihood, expected.llf),
        (result.aic, expected.aic),
        (result.bic, expected.bic),
        (result.df_residual, expected.df_resid),
        (result.residuals, expected.resid),
        (result.predict_interval(X[:8], sample_weight=np.arange(1.0, 9)), predicted.conf_int(obs=True, alpha=0.1)),
        (result.predict_interval(X[:8], kind="mean", level=0.5), predicted.conf_int(alpha=0.5)),
    ]:
        assert_allclose(ours, theirs, rtol=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
def test_leverage_cooks_distance_vif_and_cond(weighted):
    X, y, weights = uneven_noise()
    result = inference(X, y, sample_weight=weights if weighted else None)
    weights = weights if weighted else np.ones(len(y))
    root = weights[:, None] ** 0.5
    influence = OLSInfluence(sm.OLS(y * root[:, 0], sm.add_constant(X) * root).fit())
    assert_allclose(result.leverage, influence.hat_matrix_diag, rtol=1e-10)
    assert_allclose(result.cooks_distance, influence.cooks_distance[0], rtol=1e-9)
    others = [statsmodels_fit(sm.add_constant(np.delete(X, j, 1)), X[:, j], weights) for j in range(4)]
    assert_allclose(result.vif, [1 / (1 - each.rsquared) for each in others], rtol=1e-10)
    centred = (X - np.average(X, axis=0, weights=weights)) * root
    assert_allclose(result.cond, np.linalg.cond(centred / np.linalg.norm(centred, axis=0)), rtol=1e-10)


@pytest.mark.parametrize("lags", [0, 1, 30])
def test_newey_west_across_blocks_in_memory_linear_in_the_rows(lags):
    X, y, _ = uneven_noise(60_000, 20)
    inference(X[:50], y[:50])  # imports
    tracemalloc.start()
    result = inference(X, y, "newey-west", lags=lags)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes
    assert_allclose(result.stderr, statsmodels_fit(sm.add_constant(X), y, None, "newey-west", lags).bse, rtol=1e-9)


@pytest.mark.parametrize("cov", COVARIANCES[:-1])
def test_frequency_weights_are_repeated_rows(cov):
    X, y, _ = uneven_noise()
    counts = np.random.default_rng(2).integers(0, 5, len(y))
    result = inference(X, y, cov, sample_weight=counts, weight_type="frequency")
    expected = inference(X.repeat(counts, axis=0), y.repeat(counts), cov)
    assert_same(result, expected, (*TABLE, "aic", "bic", "df_residual", "vif"))
    assert_allclose(result.leverage.repeat(counts), expected.leverage, rtol=1e-9)
    assert_allclose(result.cooks_distance.repeat(counts), expected.cooks_distance, rtol=1e-9)


@pytest.mark.parametrize("cov", COVARIANCES)
def test_precision_weights_have_no_unit_and_a_zero_drops_the_row(cov):
    X, y, weights = uneven_noise()
    kept = np.arange(len(y)) % 7 != 0
    result = inference(X, y, cov, sample_weight=1e-6 * weights * kept)
    expected = inference(X[kept], y[kept], cov, sample_weight=weights[kept])
    assert_same(result, expected, ("stderr", "p_values", "f_statistic", "aic", "df_residual"))


@pytest.mark.parametrize("name", BUILT_IN + MEASURED)
@pytest.mark.parametrize("summarised", [False, True])
def test_nist_standard_errors(nist, name, summarised):
    X, y, certified = nist(name)
    data = (jaxreg.summarize([(X, y)]),) if summarised else (X, y)
    result = inference(*data, fit_intercept=certified["intercept"])
    for field in ("stderr", "residual_sd", "r2"):
        expected = np.array(certified[field], float)
        rtol, atol = 1e-7 if name == "Filip" else 1e-10, 0 if expected.any() else 1e-9
        assert_allclose(getattr(result, field), expected, rtol=rtol, atol=atol, err_msg=field)


def test_the_prostate_table_to_its_printed_precision(shared_data):
    table = pd.read_csv(shared_data / "prostate.csv")
    train, y = table.pop("train") == "T", table.pop("lpsa")
    result = inference(((table - table.mean()) / table.std())[train], y[train])
    book = json.loads((shared_data / "prostate_esl.json").read_text())
    for ours, theirs in [(result.estimates, "coef"), (result.stderr, "stderr"), (result.t, "z")]:
        assert [f"{value:.2f}" for value in ours] == book["table_3_2"][theirs]
    assert list(result.terms) == ["intercept", *book["terms"][1:]]
    lines = str(result).splitlines()
    assert lines[0] == "Least squares on 67 observations, classical standard errors"
    assert lines[2].split() == ["estimate", "std", "error", "t", "p", "2.5%", "97.5%", "VIF"]
    assert [(line.split()[0], line.split()[3]) for line in lines[4:12]] == list(
        zip(book["terms"][1:], book["table_3_2"]["z"][1:], strict=True)
    )
    assert "on 58 degrees of freedom" in str(result)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_summary_gives_the_classical_table(fit_intercept):
    X, y, weights = uneven_noise()
    summary = jaxreg.summarize((X[part], y[part], weights[part]) for part in np.split(np.arange(120), [3, 50]))
    result = inference(summary, fit_intercept=fit_intercept)
    expected = inference(X, y, sample_weight=weights, fit_intercept=fit_intercept)
    assert_same(result, expected)
    assert_allclose(result.predict_interval(X), expected.predict_interval(X), rtol=1e-9)
    assert_same(result, expected, ("log_likelihood", "aic", "bic"))
    assert_same(inference(jaxreg.summarize([(X, y)])), inference(X, y), ("aic", "bic"))
    assert result.leverage is None


@pytest.mark.parametrize("cov", ["classical", "HC3", "newey-west"])
def test_units_and_offsets_change_no_test(cov):
    rng = np.random.default_rng(3)
    x, y = rng.integers(0, 1000, 50).astype(float), rng.normal(size=50)
    expected = inference(x, y, cov)
    assert_same(inference(x * 1e-8, y, cov), expected, ("t", "p_values", "leverage"))
    moved = inference(x + 1.7e12, y, cov)
    assert_allclose(moved.t[1], expected.t[1], rtol=1e-9)
    assert_same(moved, expected, ("leverage", "r2", "cooks_distance"))


@pytest.mark.parametrize("cov", ["classical", "HC3", "newey-west"])
def test_each_of_many_targets_has_its_own_table(cov):
    X, y, weights = uneven_noise()
    Y = np.c_[y, weights]
    both = inference(X, Y, cov)
    for i, alone in enumerate(inference(X, target, cov) for target in Y.T):
        for name in (*TABLE, "aic", "covariance"):
            assert_allclose(getattr(both, name)[i], getattr(alone, name), rtol=1e-9)
        assert_allclose(both.cooks_distance[:, i], alone.cooks_distance, rtol=1e-9)
        assert_allclose(both.predict_interval(X)[:, i], alone.predict_interval(X), rtol=1e-9)
    assert "Target 1" in str(both)


def test_sparse_frames_jax_arrays_and_pickles():
    X, y, _ = uneven_noise()
    X = X * (X > 0)
    expected, frame = inference(X, y, "HC2"), pd.DataFrame(X, columns=list("abcd"))
    assert_same(inference(sparse.csr_array(X), y, "HC2"), expected)
    named = pickle.loads(pickle.dumps(inference(frame, y, "HC2")))
    for new in (frame[list("dcab")], sparse.coo_array(X)):
        assert_allclose(named.predict_interval(new), expected.predict_interval(X), rtol=1e-9)
    on_device = inference(jnp.asarray(X, jnp.float32), y, "HC2")
    assert isinstance(on_device.stderr, jax.Array) and on_device.stderr.dtype == jnp.float32
    assert_same(on_device, expected, ("stderr", "r2"), rtol=1e-5)
    assert_allclose(on_device.predict_interval(jnp.asarray(X, jnp.float32)), expected.predict_interval(X), atol=1e-4)
    assert len(str(on_device).splitlines()) == len(str(expected).splitlines())
    assert named.fit.status is jaxreg.Status.CONVERGED


@pytest.mark.parametrize("cov", ["classical", "HC3"])
def test_a_column_and_its_complement_are_named_and_get_no_p_value(cov):
    X, y, weights = uneven_noise()
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "on": 1.0 * (weights > 1), "off": 1.0 * (weights <= 1)})
    with pytest.warns(RankWarning, match="'on', 'off'"):
        result = inference(frame, y, cov)
    design = sm.add_constant(frame.to_numpy()[:, :3])
    expected = statsmodels_fit(design, y, None, cov)
    assert np.isnan(result.p_values).tolist() == [True, False, False, True, True]
    assert_allclose(result.p_values[1:3], expected.pvalues[1:3], rtol=1e-9)
    assert_allclose([result.df_residual, result.f_statistic, result.aic], [116, expected.fvalue, expected.aic])
    assert_allclose(result.predict_interval(frame), expected.get_prediction(design).conf_int(obs=True), rtol=1e-9)
    assert "(off = 1 - on)" in str(result)
    assert f"β[on] - β[off] = {expected.params[3]:.6g}" in str(result)
    with pytest.warns(RankWarning, match="at row 1, the columns break a dependence"):
        bounds = result.predict_interval([[0, 0, 1, 0], [0, 0, 1, 1]])
    assert np.isnan(bounds).tolist() == [[False, False], [True, True]]


def test_a_duplicate_or_constant_column_leaves_the_intercept_its_error():
    X, y, _ = uneven_noise()
    with pytest.warns(RankWarning):
        result = inference(np.c_[X, 3 * X[:, 0], np.full(len(y), 7.0)], y)
    assert np.isnan(result.stderr).nonzero()[0].tolist() == [1, 5, 6]
    assert_allclose(result.stderr[[0, 2, 3, 4]], sm.OLS(y, sm.add_constant(X)).fit().bse[[0, 2, 3, 4]], rtol=1e-9)
    with pytest.warns(RankWarning):
        only_mean = inference(np.zeros((len(y), 2)), y)
    assert_allclose(only_mean.stderr, [y.std(ddof=1) / len(y) ** 0.5, np.nan, np.nan])


def test_fitted_rows_keep_their_intervals_when_a_dependence_is_blurred_by_rounding():
    a, b, c, noise, y = np.random.default_rng(6).normal(size=(5, 500))
    X = np.c_[a, b, c, 1e6 + 1e-3 * noise, a + 1e-6 * b]
    with pytest.warns(RankWarning):
        result = inference(X, y)
    design = sm.add_constant(np.c_[a, b, c, X[:, 3] - 1e6])
    assert_allclose(result.predict_interval(X), sm.OLS(y, design).fit().get_prediction().conf_int(obs=True), atol=1e-5)


def test_a_row_of_leverage_one_is_given_the_pooled_variance():
    # The column's coefficient is the lone row less the mean of the others.
    y = np.random.default_rng(4).normal(size=20)
    result = inference(np.arange(20) == 0, y, "HC2")
    assert_allclose(result.stderr[1] ** 2, y[1:].var(ddof=1) * (1 + 1 / 19))
    assert np.isnan(result.cooks_distance).nonzero()[0].tolist() == [0]


def test_of_two_nearly_equal_columns_only_the_sum_can_be_trusted():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    X[:, 1] = X[:, 0] + 1e-6 * rng.normal(size=200)
    result = inference(X, X @ [2, -1, 0.5] + 0.01 * rng.normal(size=200))
    assert result.cond == pytest.approx(2e6, rel=0.2)
    (dependency,) = result.collinearity.dependencies
    assert dependency.columns == (0, 1) and not dependency.exact
    assert dependency.determined == (pytest.approx({0: 1, 1: 1}, abs=1e-6),)
    sentence = "Only the sum of their coefficients can be trusted: β[x0] + β[x1] = "
    assert float(str(result).split(sentence)[1].rstrip(".")) == pytest.approx(1, abs=3e-3)
    assert (result.stderr[1:3] > 100).all() and result.stderr[3] < 1e-3


def test_separate_dependencies_are_told_apart_in_the_users_units():
    a, b, celsius, noise, free = np.random.default_rng(5).normal(10, 3, size=(5, 100))
    columns = {"a": a, "b": b, "C": celsius, "free": free, "F": 1.8 * celsius + 32, "total": a + 1000 * b}
    found = diagnosis(pd.DataFrame(columns | {"like_b": b + 1e-7 * noise, "one": 1.0}))
    temperature, constant, rest = found.dependencies
    assert (temperature.columns, constant.columns, rest.columns) == ((2, 4), (7,), (0, 1, 5, 6))
    assert temperature.exact and not rest.exact and found.cond == np.inf
    assert temperature.determined == (pytest.approx({2: 1, 4: 1.8}),)
    assert rest.determined == (pytest.approx({0: 1, 5: 1}), pytest.approx({1: 1, 5: 1000, 6: 1}))
    for text in ("(F = 32 + 1.8·C)", "Column 'one' is constant", "total = a + 1000·b;"):
        assert text in str(found)


def test_unrelated_and_wide_columns():
    X, _ = gaussian(50, 4)
    assert diagnosis(X).dependencies == ()
    assert diagnosis(np.c_[X, np.ones(50)], fit_intercept=False).dependencies == ()
    assert diagnosis(X.T).cond == np.inf and "more columns than rows" in str(diagnosis(X.T))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: inference(X, y, "HC4"), "unknown cov 'HC4'"),
        (lambda X, y: inference(X, y, level=95), "level must be between 0 and 1"),
        (lambda X, y: inference(X, y, lags=2), "lags applies only"),
        (lambda X, y: inference(X, y, "newey-west", lags=120), "less than the 120 rows"),
        (lambda X, y: inference(X, y, "newey-west", lags=-1), "lags must be a whole number"),
        (lambda X, y: inference(X, y, "newey-west", weight_type="frequency"), "frequency weights"),
        (lambda X, y: inference(X, y, weight_type="survey"), "unknown weight_type"),
        (lambda X, y: inference(jaxreg.summarize([(X, y)]), cov="HC1"), "needs the rows"),
        (lambda X, y: inference(X[:3], y[:3]), "more observations than columns"),
        (lambda X, y: inference(X[:5], y[:5]), "no degrees of freedom"),
        (lambda X, y: inference(X, np.r_[y[1:], np.nan]), "y contains NaN at row 119"),
        (lambda X, y: inference(X, y).predict_interval(X, kind="new"), "unknown kind"),
        (lambda X, y: inference(X, y).predict_interval(X[:, :2]), "has 2 columns"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call(*uneven_noise()[:2])
