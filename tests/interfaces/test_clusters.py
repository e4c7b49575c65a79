import pickle
import tracemalloc
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

from jaxreg import JaxregWarning, RankWarning, inference, summarize
from jaxreg.losses import Huber, Quantile


def panel(n=300, firms=25, years=12):
    """Unbalanced, in no order, with several rows for some pairs of firm and year, and off centre."""
    rng = np.random.default_rng(0)
    firm, year = rng.integers(0, firms, n), rng.integers(0, years, n)
    X = rng.normal(size=(n, 3)) + rng.normal(size=(firms, 3))[firm] + rng.normal(size=(years, 3))[year] + [0, 50, 3]
    y = X @ [1, 0.1, -2] + rng.normal(size=firms)[firm] + rng.normal(size=years)[year] + rng.normal(size=n)
    return X, y, firm, year, rng.uniform(0.2, 3, n)


def by_statsmodels(design, y, groups, weights=1.0):
    return sm.WLS(y, design, weights).fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=True)


def test_petersens_published_errors():
    firm, year, x, y = np.loadtxt(Path(sm.__file__).parent / "stats" / "tests" / "test_data.txt").T
    found = [inference(x, y, "cluster", clusters=labels).stderr[1] for labels in (firm, year, [firm, year])]
    assert np.round(found, 4).tolist() == [0.0506, 0.0334, 0.0536]


def test_grunfelds_published_errors():
    data = sm.datasets.grunfeld.load_pandas().data[:200]
    table = inference(data[["value", "capital"]], data["invest"], "cluster", clusters=data["firm"])
    assert table.stderr[1:].round(6).tolist() == [0.015894, 0.084967]
    assert (table.n_clusters, table.df_inference, table.df_residual) == ((10,), 9, 197)
    assert "from 10 clusters" in str(table) and "F(2, 9)" in str(pickle.loads(pickle.dumps(table)))


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("ways", [1, 2])
def test_the_table_agrees_with_statsmodels(ways, weighted, fit_intercept):
    X, y, firm, year, weights = panel()
    design, groups = sm.add_constant(X) if fit_intercept else X, firm if ways == 1 else np.c_[firm, year]
    options = {"sample_weight": weights if weighted else None, "fit_intercept": fit_intercept}
    table = inference(X, np.c_[y, 2 * y], "cluster", clusters=groups, **options)
    expected = by_statsmodels(design, y, groups, weights if weighted else 1.0)
    assert_allclose(table.covariance, [expected.cov_params(), 4 * expected.cov_params()], rtol=1e-8)
    assert_allclose(table.p_values[1], expected.pvalues, rtol=1e-8)
    assert_allclose(table.conf_int[0], expected.conf_int(), rtol=1e-8)
    assert_allclose([table.f_statistic[0], table.f_p_value[0]], [expected.fvalue, expected.f_pvalue], rtol=1e-7)
    half_width = np.diff(table.predict_interval(X[:5], kind="mean")[:, 0]).ravel() / 2
    critical = (expected.conf_int()[0, 1] - expected.params[0]) / expected.bse[0]
    assert_allclose(half_width, critical * expected.get_prediction(design[:5]).se_mean, rtol=1e-8)


def test_labels_of_any_type_and_rows_in_any_storage():
    X, y, firm, year, _ = panel()
    expected, text = by_statsmodels(sm.add_constant(X), y, firm).bse, [f"firm {each}" for each in firm]
    unused = pd.Series(text, dtype=pd.CategoricalDtype([*set(text), "none"]))
    for labels in (text, [firm], unused, pl.Series(text), firm * 10**12, firm.astype("M8[D]"), jnp.asarray(firm)):
        assert_allclose(inference(X, y, "cluster", clusters=labels).stderr, expected, rtol=1e-9)
    for rows in (sparse.csc_array(X), np.asfortranarray(X)):
        assert_allclose(inference(rows, y, "cluster", clusters=firm).stderr, expected, rtol=1e-9)
    assert_allclose(inference(X + 1e7, y, "cluster", clusters=firm).stderr[1:], expected[1:], rtol=1e-7)
    both = inference(X, y, "cluster", clusters=pd.DataFrame({"firm": text, "year": year}))
    assert_allclose(both.stderr, by_statsmodels(sm.add_constant(X), y, np.c_[firm, year]).bse, rtol=1e-9)


def test_frequency_weights_are_repeated_rows_and_a_zero_drops_its_label():
    X, y, firm, year, _ = panel()
    counts = np.random.default_rng(1).integers(0, 4, len(y)) * (firm != 3)
    labels = [np.where(counts > 0, firm, np.nan), year]
    table = inference(X, y, "cluster", clusters=labels, sample_weight=counts, weight_type="frequency")
    repeated = (each.repeat(counts, axis=0) for each in (sm.add_constant(X), y, np.c_[firm, year]))
    assert_allclose(table.stderr, by_statsmodels(*repeated).bse, rtol=1e-9)
    assert table.n_clusters == (24, 12)


def test_a_negative_two_way_variance_is_nan_and_the_others_stand():
    X, y, firm, year, _ = panel()
    X = np.c_[X, year[:, None] == np.arange(1, 12)]
    with pytest.warns(JaxregWarning, match="not positive semi-definite.*NaN for 'x"):
        table = inference(X, y, "cluster", clusters=[firm, year])
    variance = by_statsmodels(sm.add_constant(X), y, np.c_[firm, year]).cov_params().diagonal()
    assert (variance < 0).any() and np.isnan(table.f_statistic)
    assert_allclose(table.stderr**2, np.where(variance > 0, variance, np.nan), rtol=1e-8)


def test_a_variance_that_the_clusters_force_to_zero_is_no_certainty():
    _, y, _, year, _ = panel()
    with pytest.warns(JaxregWarning, match="clustered variance is 0 for 'intercept', 'x0'"):
        table = inference(year[:, None] == np.arange(1, 12), y, "cluster", clusters=year)
    assert np.isnan(table.p_values).all() and np.isnan(table.f_p_value)
    with pytest.warns(JaxregWarning, match="at row 0, the clustered variance is not positive"):
        assert np.isnan(table.predict_interval(np.zeros((1, 11)))).all()


def test_hubers_and_the_pinball_loss():
    X, y, firm, _, _ = panel()
    table, design = inference(X, y, "cluster", clusters=firm, loss=Huber(1.5)), sm.add_constant(X)
    bread = np.linalg.inv(design.T @ (design * (abs(table.residuals) <= 1.5)[:, None]))
    totals = pd.DataFrame(design * table.residuals.clip(-1.5, 1.5)[:, None]).groupby(firm).sum().to_numpy()
    assert_allclose(table.covariance, 25 / 24 * 299 / 296 * bread @ totals.T @ totals @ bread, rtol=1e-7)
    # At the median every slope is ±1/2, so a cluster for each row gives HC1.
    alone = inference(X, y, "cluster", clusters=np.arange(300), loss=Quantile())
    assert_allclose(alone.stderr, inference(X, y, "HC1", loss=Quantile()).stderr, rtol=1e-9)


def with_factor(n, levels, first=1):
    rng = np.random.default_rng(2)
    level = np.r_[levels - 1, rng.integers(0, levels - 1, n - 1)]  # the last level has one row
    indicators = sparse.csr_array((np.ones(n), level, np.arange(n + 1)))[:, first:]
    x = rng.normal(size=(n, 2)) + np.array([2000, 0])
    X = sparse.hstack([x, sparse.random_array((n, 5), density=0.1, random_state=rng), indicators], format="csr")
    return X, x[:, 0] + rng.normal(size=levels)[level] + rng.normal(size=n) * (1 + abs(x[:, 1])), rng


@pytest.mark.parametrize("cov", ["HC1", "newey-west", "few clusters", "many clusters"])
def test_a_large_sparse_x_agrees_with_statsmodels(cov):
    X, y, rng = with_factor(9000, 110)
    weights, groups = rng.uniform(0.5, 2, 9000), rng.integers(0, 20 if "few" in cov else 4000, 9000)
    design = sm.add_constant(X.toarray())
    if "clusters" in cov:
        table = inference(X, y, "cluster", clusters=groups, sample_weight=weights)
        expected = by_statsmodels(design, y, groups, weights)
    else:
        table = inference(X, y, cov, sample_weight=weights, lags=None if cov == "HC1" else 3)
        options = {"cov_type": cov} if cov == "HC1" else {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}
        expected = sm.WLS(y, design, weights).fit(**options)
    assert_allclose(table.stderr, expected.bse, rtol=1e-7)
    assert_allclose(table.r2, expected.rsquared, rtol=1e-10)
    assert_allclose(table.leverage, (np.linalg.qr(design * weights[:, None] ** 0.5)[0] ** 2).sum(1), rtol=1e-9)
    assert np.isnan(table.cooks_distance).nonzero()[0].tolist() == [0]


def test_a_full_set_of_sparse_indicators_is_never_made_dense():
    X, y, _ = with_factor(100_000, 150, first=0)
    expected = inference(sparse.hstack([X[:, :7], X[:, 8:]]), y, "HC3")
    tracemalloc.start()
    with pytest.warns(RankWarning):
        table = inference(X, y, "HC3")
    own_constant = inference(X, y, "HC3", fit_intercept=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.shape[0] * X.shape[1] / 5
    assert np.isnan(table.stderr).sum() == 151 and own_constant.has_own_constant
    assert_allclose([table.stderr[1:8], own_constant.stderr[:7]], [expected.stderr[1:8]] * 2, rtol=1e-8)
    assert_allclose([table.r2, own_constant.r2], expected.r2, rtol=1e-8)


@pytest.mark.parametrize(
    ("clusters", "message"),
    [
        (None, "cov='cluster' needs clusters"),
        (np.zeros(300), "clusters has a single cluster"),
        ([np.arange(300), ["a"] * 300], r"clusters\[1\] has a single cluster"),
        (np.arange(299), r"a label for each of the 300 rows, but has shape \(299,\)"),
        (np.r_[1, np.nan, 2:300], "missing label at row 1"),
        (["a", None] + ["b"] * 298, "missing"),
        (pd.Series(["a", None] + ["b"] * 298, dtype="category"), "missing"),
        (pl.Series([1, None] + [2] * 298), "missing"),
        ([np.arange(300)] * 3, "one or two ways, but has 3"),
    ],
)
def test_bad_clusters_are_refused_by_name(clusters, message):
    with pytest.raises(ValueError, match=message):
        inference(*panel()[:2], "cluster", clusters=clusters)


def test_clusters_need_their_cov_the_rows_and_their_order():
    X, y, firm, _, _ = panel()
    with pytest.raises(ValueError, match="clusters applies only to cov='cluster'"):
        inference(X, y, clusters=firm)
    with pytest.raises(ValueError, match="needs the rows"):
        inference(summarize([(X, y)]), cov="cluster", clusters=firm)
    for labels in (pd.Series(firm)[::-1], pd.DataFrame({"a": firm, "b": firm})[::-1]):
        with pytest.raises(ValueError, match="in another order"):
            inference(pd.DataFrame(X), y, "cluster", clusters=labels)
