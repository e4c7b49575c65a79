"""Formulas, against statsmodels' formula interface."""

import builtins
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import sparse

import jaxreg
from jaxreg.tables import matrices

RANDOM, N = np.random.default_rng(0), 240
FRAME = pd.DataFrame(
    {
        "x": RANDOM.gamma(3, size=N),
        "z": RANDOM.normal(size=N),
        "a": RANDOM.choice(["p", "q", "r"], N),
        "b": RANDOM.choice(["u", "v"], N),
        "year": RANDOM.choice([9, 10, 100, 2000], N),
        "flag": RANDOM.random(N) < 0.4,
    }
)
FRAME["y"] = np.exp(0.2 * FRAME.x * (FRAME.a == "q") + 0.1 * FRAME.z + 0.3 * RANDOM.normal(size=N))
TRAIN = FRAME[:200]
NEW = FRAME[200:][FRAME.x[200:].between(TRAIN.x.min(), TRAIN.x.max())]


def assert_same_table(ours, theirs):
    """patsy groups its terms in another order."""
    order, their_order = np.argsort(ours.estimates), np.argsort(theirs.params.to_numpy())
    for name, expected in {"estimates": theirs.params, "stderr": theirs.bse, "p_values": theirs.pvalues}.items():
        assert_allclose(getattr(ours, name)[order], expected.to_numpy()[their_order], rtol=1e-7, atol=1e-15)
    assert_allclose([ours.r2, ours.df_residual], [theirs.rsquared, theirs.df_resid], rtol=1e-9)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x * a",
        "np.log(y) ~ a * b + z",
        "y ~ a:b",
        "y ~ x:a",
        "y ~ a + b - 1",
        "y ~ 0 + a:b + x",
        "y ~ a / x",
        "y ~ b + z:a:b:flag - 1",
        "y ~ x + a:b:flag",
        "y ~ (x + z + a + b)**2 - x:z",
        "y ~ C(year) + flag + I(year * z)",
        "y ~ C(a, Treatment('r')) * x",
        "y ~ I(x**2 / (1 + z * z)) + np.sqrt(x) + I(x > 3):a + Q('z')",
        "y ~ I((a == 'q') & (z < 0)) + I(flag * x) + center(x)",
        "y ~ bs(x, df=5) + b",
        "y ~ bs(x, knots=[4, 2], degree=2):b",
        "y ~ cr(x, df=4, constraints='center')",
    ],
)
def test_tables_and_predictions_match_statsmodels(formula, monkeypatch, tmp_path):
    theirs, ours = smf.ols(formula, TRAIN).fit(), jaxreg.inference(formula, TRAIN)
    assert_same_table(ours, theirs)
    bounds = theirs.get_prediction(NEW).summary_frame()[["obs_ci_lower", "obs_ci_upper"]]
    assert_allclose(ours.predict_interval(NEW), bounds, rtol=1e-8)
    ours.fit.save(tmp_path / "m.json")
    for model in pickle.loads(pickle.dumps(ours.fit)), jaxreg.load(tmp_path / "m.json"):
        assert_allclose(model.predict(NEW.drop(columns="y")), theirs.predict(NEW), rtol=1e-8)
    dense = ours.fit.design(NEW)
    monkeypatch.setattr(matrices, "is_mostly_zeros", lambda *_: True)
    assert_allclose(ours.fit.design(NEW).toarray(), dense, rtol=1e-15)


@pytest.mark.parametrize(
    ("dataset", "formula"),
    [
        ("macrodata", "realcons ~ unemp * C(quarter) + I(infl**2) + np.log(cpi)"),
        ("grunfeld", "np.log(invest) ~ np.log(value) * firm + bs(capital, df=4)"),
        ("fair", "np.log(yrs_married) ~ np.log(age) + C(religious) * C(rate_marriage) + C(occupation)"),
        ("anes96", "selfLR ~ age * vote + C(PID) + income"),
    ],
)
@pytest.mark.filterwarnings("ignore:dropped")
def test_published_tables_match_statsmodels(dataset, formula):
    frame = getattr(statsmodels.api.datasets, dataset).load_pandas().data
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.01 * (frame.columns != "capital"))
    complete = frame.loc[smf.ols(formula, frame).data.row_labels]  # or statsmodels' knots would count the dropped rows
    theirs, ours = smf.ols(formula, complete).fit(), jaxreg.inference(formula, frame)
    assert_same_table(ours, theirs)
    assert ours.fit.dropped_rows == len(frame) - theirs.nobs > 0


def test_poly_spans_the_powers_and_remembers_its_rows():
    expected = smf.ols("y ~ x + I(x**2) + I(x**3)", TRAIN).fit().predict(NEW[:2])
    for formula in "y ~ poly(x, 3)", "y ~ poly(x + 1e6, degree=3)", "y ~ poly(scale(x), 3, raw=True)":
        assert_allclose(jaxreg.ols(formula, TRAIN).predict(NEW[:2]), expected, rtol=1e-8)


def test_names_and_terms():
    frame = TRAIN.rename(columns={"x": "floor area", "z": "Sepal.Length", "b": "class"})
    formula = "y ~ . - year - flag - a + C(year, reference=10):log(`floor area`) + I(Sepal.Length^2 * (class == 'v'))"
    fit = jaxreg.ols(formula, frame)
    assert fit.feature_names == (
        *("floor area", "Sepal.Length", "class=v", "I(Sepal.Length^2 * (class == 'v'))"),
        *(f"year={year}:log(`floor area`)" for year in (10, 9, 100, 2000)),
    )
    assert_allclose(fit.design(frame)[:, 3], TRAIN.z**2 * (TRAIN.b == "v"))
    assert list(fit.encoding.terms().values()) == [[0], [1], [2], [3], [4, 5, 6, 7]]


def test_several_targets_and_a_score_from_the_frame():
    fit = jaxreg.ols("y + log(x) ~ a + z", TRAIN)
    assert fit.target_names == ("y", "log(x)")
    theirs = [smf.ols(f"{target} ~ a + z", TRAIN).fit() for target in ("y", "np.log(x)")]
    assert_allclose(fit.coef, [each.params[1:] for each in theirs])
    assert_allclose(fit.score(TRAIN), np.mean([each.rsquared for each in theirs]))


def test_options_for_each_row_follow_the_dropped_rows():
    gappy = TRAIN.assign(x=TRAIN.x.mask(TRAIN.index % 7 == 0), a=TRAIN.a.mask(TRAIN.index == 3), z=np.nan)
    gappy.loc[0, "a"] = "only in a dropped row"
    kept, weights, labels = gappy[["x", "a"]].notna().all(axis=1), 1 + TRAIN.z**2, np.arange(200) % 11
    with pytest.warns(jaxreg.JaxregWarning, match=r"dropped 30 of 200 rows for a gap in x \(29 rows\), a \(1 row\)"):
        ours = jaxreg.inference("y ~ x + a", gappy, cov="cluster", clusters=labels, sample_weight=weights)
        by_name = jaxreg.inference(
            "y ~ x + a", gappy.assign(w=weights, g=labels), "cluster", clusters="g", sample_weight="w"
        )
        by_label = jaxreg.cross_validate("y ~ x + a", gappy, [0.1], 0.0, list(labels))
        pairs = ((np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in range(11))
        by_pair = jaxreg.cross_validate("y ~ x + a", gappy, [0.1], 0.0, pairs)
    with pytest.warns(jaxreg.JaxregWarning, match="dropped 29 of 200"):
        windows, groups = jaxreg.rolling("y ~ x", gappy, 20), jaxreg.by_group("y ~ x", gappy, "b")
    theirs = smf.wls("y ~ x + a", gappy[kept], weights=weights[kept])
    for table in ours, by_name:
        assert_same_table(table, theirs.fit(cov_type="cluster", cov_kwds={"groups": labels[kept]}, use_t=True))
    expected = jaxreg.cross_validate("y ~ x + a", gappy[kept], [0.1], 0.0, labels[kept]).mean_error
    assert_allclose([by_label.mean_error, by_pair.mean_error], [expected, expected])
    assert_allclose(windows.coef[59], smf.ols("y ~ x", gappy[40:60]).fit().params[1:])
    assert_allclose(groups.coef[1], smf.ols("y ~ x", gappy[gappy.b == "v"]).fit().params[1:])


def test_a_gap_in_a_named_column_drops_its_row_too():
    frame = TRAIN.assign(w=TRAIN.x.mask(TRAIN.index == 0), g=TRAIN.a.mask(TRAIN.index == 1))
    with pytest.warns(jaxreg.JaxregWarning, match="dropped 2 of 200 rows"):
        table = jaxreg.inference("y ~ z", frame, "cluster", clusters="g", sample_weight="w")
    assert_allclose(table.estimates, smf.wls("y ~ z", TRAIN[2:], weights=TRAIN.x[2:]).fit().params)


def test_a_large_factor_is_never_dense():
    n, random = 30_000, np.random.default_rng(1)
    frame = pl.DataFrame({"g": random.integers(1200, size=n), "x": random.normal(size=n), "e": random.normal(size=n)})
    frame = frame.with_columns(y=pl.col("g") % 7 + 2 * pl.col("x") + pl.col("e"))
    fit = jaxreg.ols("y ~ x + C(g)", frame)
    within = frame.select(pl.col("x", "y") - pl.col("x", "y").mean().over("g"))
    assert_allclose(fit.coef[0], (within["x"] @ within["y"]) / (within["x"] @ within["x"]), rtol=1e-10)
    new = frame.with_columns(g=pl.when(pl.int_range(n) == 5).then(-1).otherwise("g"))
    with pytest.warns(jaxreg.JaxregWarning, match=r"did not see.*g \(1 row, such as '-1'\)"):
        X = fit.design(new)
    assert sparse.issparse(X)
    assert_allclose(X[[5]].toarray()[0, 1:], np.bincount(frame["g"])[1:] / n)
    assert_allclose(X[6:50].toarray(), fit.design(frame[6:50]))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y x", "needs a target, one ~"),
        ("~ x", "needs a target, one ~"),
        ("y ~ x +", "cannot read the formula 'y ~ x \\+'"),
        ("y ~ (x + z", "cannot read the formula"),
        ("y ~ x z", "Missing operator between 'x' and 'z'"),
        ("y ~ x | a", r"\| has no meaning"),
        ("y - x ~ z", "left side"),
        ("y ~ yeer", "no column 'yeer'. Did you mean 'year'"),
        ("y ~ . - id", "no column 'id'"),
        ("y ~ lgo(x)", "unknown function 'lgo'. Did you mean 'log'"),
        ("y ~ log(z)", r"in log\(z\): it is not a finite number where z = -"),
        ("y ~ log(a)", "needs numbers, but has text such as 'p'"),
        ("a ~ x", "the target a: it needs numbers"),
        ("y ~ C(a, 'w')", "no row has the level 'w'. The levels are 'p', 'q', 'r'"),
        ("y ~ I(a == 'w')", "no row has the level 'w'"),
        ("y ~ x^2", r"Write I\(x\*\*2\)"),
        ("y ~ 2:x", "the number 2"),
        ("y ~ y + x", "'y' is the target"),
        ("y ~ 1", "no term"),
        ("y ~ log(poly(x, 2))", "several columns"),
        ("y ~ poly(year, 4)", "less than the number of different values"),
        ("y ~ bs(x, knots=[500])", "between the bounds"),
        ("scale(y) ~ x", "cannot be a target"),
        ("y ~ poly(x, 1000000)", "degree of poly"),
        ("y ~ bs(x, df=1000000000)", "df of bs"),
        ("y ~ I(x + 9**9**9**9)", "not a finite number"),
        ("y ~ I(" + "-" * 5000 + "x)", "cannot read"),
        ("y ~ (" + "+".join(f"I(x+{k})" for k in range(400)) + ")**99", "too many terms"),
        ("y ~ " + "*".join(f"I(x+{k})" for k in range(40)), "over 8 variables"),
        ("y ~ C(x):C(z):C(x + z)", "the limit is 100,000"),
    ],
    ids=lambda each: each[:20],
)
def test_a_mistake_names_its_cause(formula, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.ols(formula, TRAIN)


@pytest.mark.parametrize(
    "code",
    [
        "open('made', 'w')",
        "{open('made', 'w')}",
        "I(x.__class__)",
        "I([k for k in x])",
        "Q(open('made', 'w'))",
        "np.save('made', x)",
        "bs(x, df=open('made', 'w'))",
    ],
)
def test_code_is_refused_on_either_side(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for formula in f"y ~ {code}", f"{code} ~ z":
        with pytest.raises(ValueError, match=r"unknown function|no column|only columns|must be a number|cannot read"):
            jaxreg.ols(formula, TRAIN)
    assert not list(tmp_path.iterdir())


def test_nothing_goes_to_eval(monkeypatch):
    formula = "log(y) ~ C(a) * bs(x, df=4) + Q('z') + poly(z + 1, 2):b"
    with pytest.warns(jaxreg.RankWarning):
        expected = jaxreg.ols(formula, TRAIN).predict(NEW)
        with monkeypatch.context() as patch:
            patch.delattr(builtins, "eval")
            found = jaxreg.ols(formula, TRAIN).predict(NEW)
    assert_allclose(found, expected)


def test_a_single_cluster_is_named():
    with pytest.raises(ValueError, match="single cluster"):
        jaxreg.inference("y ~ x", TRAIN.assign(firm="A"), cov="cluster", clusters="firm")
