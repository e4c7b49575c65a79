import pickle
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from jaxreg import JaxregWarning, RankWarning, inference

FORMULA = "y ~ a * b + C(year) + a:C(year)"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(5, 1, 240), "b": rng.normal(size=240), "year": rng.integers(2000, 2004, 240)})
    frame["firm"] = rng.integers(0, 20, 240)
    return frame.assign(y=frame.a + frame.year % 2 + rng.normal(size=20)[frame.firm] + rng.normal(size=240) * frame.b)


def both(data, cov="classical", formula=FORMULA):
    """Our table and statsmodels' of one design."""
    model, clusters = smf.ols(formula, data), data.firm if cov == "cluster" else None
    options = {"cov_type": cov, "cov_kwds": {"groups": clusters} if cov == "cluster" else None}
    X = pd.DataFrame(model.exog, columns=model.exog_names).iloc[:, 1:]
    terms = {}
    for j, name in enumerate(X):
        terms.setdefault(name.split("[")[0], []).append(j)
    table = inference(X, data.y, cov, clusters=clusters, terms=terms)
    return table, model.fit(use_t=True, **({} if cov == "classical" else options))


@pytest.mark.parametrize("cov", ["classical", "HC3", "cluster"])
def test_wald_and_anova_agree_with_statsmodels(data, cov):
    table, expected = both(data, cov)
    for text in ("a = 1", "a:b = 0, 2*a - b/4 = -1", "C(year)[T.2001] = C(year)[T.2003] = 1", "Intercept + 5*a = 5"):
        ours, theirs = table.wald(text), expected.f_test(text)
        assert_allclose([ours.statistic, ours.p_value], [theirs.fvalue, theirs.pvalue], rtol=1e-8)
        assert (ours.df_numerator, ours.df_denominator) == (theirs.df_num, theirs.df_denom)
    matrix = np.random.default_rng(1).normal(size=(3, len(table.terms)))
    assert_allclose(table.wald(matrix, [1, 2, 3]).statistic, expected.f_test((matrix, [1, 2, 3])).fvalue, rtol=1e-8)
    theirs = expected.wald_test_terms(scalar=True).table.iloc[1:]
    assert table.anova().index.tolist() == theirs.index.tolist()
    assert_allclose(table.anova(), theirs[["df_constraint", "statistic", "pvalue"]].astype(float), rtol=1e-8)


def test_anova_is_of_type_three(data):
    table, expected = both(data)
    assert_allclose(table.anova(), sm.stats.anova_lm(expected, typ=3).iloc[1:-1, 1:], rtol=1e-8)


def test_the_ways_to_write_a_restriction(data):
    names = ["a", "a b", "2001", "I(a - 1, x=2)", "1st"]
    X = pd.DataFrame(np.random.default_rng(2).normal(size=(240, 5)), columns=names)
    table = inference(X, data.y)
    for text, matrix, values in [
        ("a", [0, 1, 0, 0, 0, 0], 0),
        ("a b=-1e-2", [0, 0, 1, 0, 0, 0], -0.01),
        ("`2001` == 2001", [0, 0, 0, 1, 0, 0], 2001),
        ("-(a - 'a b')*.5 + 1 = I(a - 1, x=2)", [0, -0.5, 0.5, 0, -1, 0], -1),
        (["1st = 0", "intercept = 5; 2*1st = 0"], [[0, 0, 0, 0, 0, 1], [1, 0, 0, 0, 0, 0]], [0, 5]),
    ]:
        expected = sm.OLS(data.y, sm.add_constant(X)).fit().f_test((matrix, values))
        assert_allclose(table.wald(text).p_value, expected.pvalue, rtol=1e-8, err_msg=str(text))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["aa = 0"], "'aa', which is not a term of the table. Did you mean 'a'"),
        (["C(year)[T.2009] = 0"], r"has 'C\(year\)\[T.2009\]', which is not a term"),
        (["print('run') = 0"], "which is not a term"),
        (["a * b = 0"], "not linear"),
        (["a ** 2 = 0"], "not linear"),
        (["a / 0 = 0"], "divides by zero"),
        (["a = "], "cannot read"),
        (["2 a = 1"], "cannot read"),
        (["a > 0"], "'>', which is not a term"),
        ([""], "involve no term"),
        (["a - a = 0"], "involve no term"),
        (["a = 0, b = 0, a + b = 1"], "contradict each other"),
        (["a = 0, 1 = 2"], "contradict each other"),
        (["a", 1], "values goes with a matrix"),
        ([np.eye(3)], "a column for each of the 10 terms, starting with 'intercept'"),
        ([np.eye(10), [1, 2]], "one for each of 10 rows"),
        ([np.eye(10), np.nan], "NaN or infinity"),
    ],
)
def test_bad_restrictions_are_refused_by_name(data, arguments, message):
    with pytest.raises(ValueError, match=message):
        both(data)[0].wald(*arguments)


def test_only_what_the_data_determines_is_tested(data):
    X = pd.concat([data.a, pd.get_dummies(data.year, prefix="y"), 3 * data.b, data.b.rename("again")], axis=1)
    with pytest.warns(RankWarning):
        table = inference(X, data.y, "HC1", terms={"year": [1, 2, 3, 4]})
    expected = smf.ols("y ~ a + C(year) + b", data).fit(cov_type="HC1", use_t=True)
    for ours, theirs in [
        ("y_2001 = y_2000", "C(year)[T.2001] = 0"),
        ("intercept + y_2000 + 3*b + again", "Intercept + b"),
    ]:
        assert_allclose(table.wald(ours).p_value, expected.f_test(theirs).pvalue, rtol=1e-7)
    with pytest.raises(ValueError, match="does not determine the restriction on 'y_2001'"):
        table.wald("a = 0, y_2001 = 0")
    tests = table.anova()
    assert tests.df.to_dict() == {"a": 1, "year": 3, "b": 0, "again": 0} and tests.p_value[2:].isna().all()
    assert_allclose(tests.statistic["year"], expected.wald_test_terms(scalar=True).table.statistic["C(year)"], 1e-8)


def test_tests_that_the_clusters_cannot_support(data):
    table = both(data.assign(firm=data.firm % 3), "cluster")[0]
    with pytest.raises(ValueError, match="3 clusters allow a joint test of 2 restrictions, not 3"):
        table.wald("a = b = a:b = 0")
    with pytest.warns(JaxregWarning, match=r"the test is NaN for 'C\(year\)', 'a:C\(year\)'"):
        assert table.anova().p_value.isna().sum() == 2
    # With an indicator for each cluster, all the variance comes through the one slope.
    with pytest.raises(ValueError, match="not positive definite"):
        both(data, "cluster", "y ~ a + C(firm)")[0].wald("C(firm)[T.1] = C(firm)[T.2] = 0")


def test_a_joint_test_keeps_its_digits_on_timestamps_and_near_copies(data):
    X = np.c_[1.7e12 + 1000 * data.firm, data.b, data.b + 1e-7 * data.a]
    expected = sm.OLS(data.y, sm.add_constant(np.c_[data.firm, data.b, 1e7 * (X[:, 2] - X[:, 1])])).fit(cov_type="HC0")
    table = inference(X, data.y, "HC0")
    assert_allclose(table.wald("x0 = x1 = x2 = 0").statistic, expected.fvalue, rtol=1e-7)


@pytest.mark.parametrize("terms", [{"a": [2]}, {"a": [-1]}, {"a": []}, {"a": [0, 0]}, {"a": ["b"]}, ["a"]])
def test_bad_terms_are_refused(data, terms):
    with pytest.raises(ValueError, match=r"terms.* must"):
        inference(data[["a", "b"]], data.y, terms=terms)


def test_frames_of_one_target_and_of_several(data):
    table, expected = both(data, "HC3")
    frame = pickle.loads(pickle.dumps(table)).to_frame()
    assert frame.columns.tolist() == ["estimate", "stderr", "t", "p_value", "lower", "upper", "vif"]
    assert frame.index.tolist() == list(table.terms) == table.to_frame("polars")["term"].to_list()
    assert_allclose(frame.iloc[:, :6], expected.summary2().tables[1], rtol=1e-8)
    several = inference(data[["a", "b"]], data[["y", "year"]], "HC3")
    alone = inference(data[["a", "b"]], data.year, "HC3")
    assert_allclose(several.to_frame().loc["year"], alone.to_frame(), rtol=1e-8)
    assert_allclose(several.anova().loc["year"], alone.anova(), rtol=1e-8)
    assert_allclose(several.wald("a = b").p_value[1], alone.wald("a = b").p_value, rtol=1e-8)
    assert several.anova("pyarrow").column_names == ["target", "term", "df", "statistic", "p_value"]


def test_html_holds_the_printed_table_and_names_stay_text(data):
    names = ["<script>alert(1)</script>", "R&D in $ per $"]
    X = pd.DataFrame(np.c_[data.a, data.a + 1e-3 * data.b], columns=names)
    table = inference(X, data.y)
    page = ElementTree.fromstring(table._repr_html_().replace("<br>", " "))
    assert {each.tag for each in page.iter()} == {"div", "p", "table", "thead", "tbody", "tr", "th", "td", "span"}
    assert ["".join(row[0].itertext()) for row in page.iter("tr")] == ["", "intercept", *names]
    assert "".join("".join(page.itertext()).split()) == "".join(str(table).split())
