"""Formulas, kinds of standard errors, intervals, folds and workbooks on the command line."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
import xlsxwriter
from cli_runner import fail, fit, predict, succeed
from numpy.testing import assert_allclose

import jaxreg

RANDOM, N = np.random.default_rng(0), 120
FRAME = pd.DataFrame(
    {
        "x": RANDOM.gamma(3, size=N).round(3),
        "town": RANDOM.choice(["York", "Bath", "Leeds"], N),
        "firm": np.arange(N) // 6,
        "year": np.arange(N) % 12 + 2000,
        "w": RANDOM.integers(4, size=N),
    }
)
FRAME["y"] = np.exp(0.2 * FRAME.x * (FRAME.town == "York") + RANDOM.normal(size=N)).round(3)
FRAME.loc[[5, 50], "x"] = FRAME.loc[7, "y"] = np.nan
FULL = FRAME.dropna()


@pytest.fixture
def file(tmp_path):
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "t.csv"


def by_formula(file, formula, *flags):
    return json.loads(succeed("fit", file, "--formula", formula, "--json", *flags).out)


def values(by_name):
    return list(by_name.values())


@pytest.mark.filterwarnings("ignore:dropped")
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("formula", ["log(y) ~ bs(x, df=4) + C(year) + town:x", "y ~ . - firm - 1"])
def test_python_and_the_command_save_the_same_model(file, formula, streamed, monkeypatch):
    if streamed:
        monkeypatch.setattr("jaxreg.tables.training.design.keeps_rows", lambda *_: False)
    out = file.with_name("m.json")
    result = by_formula(file, formula, "--weights", "w", "--model", "ridge", "--lam", 0.1, "--out", out)
    expected = jaxreg.ridge(formula, FRAME[FRAME.w > 0], 0.1, sample_weight="w")
    assert tuple(result["coef"]) == expected.feature_names
    assert_allclose([*values(result["coef"]), result["intercept"]], [*expected.coef, expected.intercept], rtol=1e-8)
    assert result["dropped_rows"]["a gap in a column of the formula"] == expected.dropped_rows > 0
    assert_allclose(jaxreg.load(out).predict(FULL), expected.predict(FULL), rtol=1e-8)


@pytest.mark.filterwarnings("ignore::jaxreg.JaxregWarning")
@pytest.mark.parametrize(("name", "target"), [("ames_train.csv", "SalePrice"), ("Auto.csv", "mpg")])
def test_a_raw_frame_gives_the_model_of_its_file(shared_data, name, target):
    result = fit(shared_data / name, "--model", "ridge", "--lam", 0.1, target=target)
    frame = pd.read_csv(shared_data / name, keep_default_na=False, na_values="NA")
    expected = jaxreg.ridge(frame.drop(columns=target), frame[target], 0.1)
    assert tuple(result["coef"]) == expected.feature_names
    assert_allclose(values(result["coef"]), expected.coef, rtol=1e-7)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (["--cov", "hc3"], {"cov_type": "HC3"}),
        (["--cov", "newey-west", "--lags", 3], {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}),
        (["--clusters", "firm"], {"cov_type": "cluster", "cov_kwds": {"groups": FULL.firm}}),
        (
            ["--cov", "cluster", "--clusters", "firm,year"],
            {"cov_type": "cluster", "cov_kwds": {"groups": FULL[["firm", "year"]].to_numpy()}},
        ),
    ],
)
def test_standard_errors_and_intervals_match_statsmodels(file, flags, options):
    out, theirs = file.with_name("m.json"), smf.ols("y ~ town + x", FULL).fit(use_t=True, **options)
    result = by_formula(file, "y ~ town + x", "--out", out, *flags)
    assert_allclose(values(result["inference"]["stderr"]), theirs.bse, rtol=1e-9)
    plain = fit(file, "--features", "town", "x", "--missing", "drop", *flags)
    assert plain["inference"]["stderr"] == pytest.approx(result["inference"]["stderr"], rel=1e-9)
    FULL.to_csv(file)
    mean = theirs.get_prediction(FULL)
    half_width = mean.se_mean * np.diff(theirs.conf_int(0.1))[0] / (2 * theirs.bse.iloc[0])
    found = pl.read_csv(succeed("predict", out, file, "--interval", "mean", "--level", 0.9).out.encode())
    assert found.columns == ["prediction", "lower", "upper"]
    assert_allclose(found, mean.predicted_mean[:, None] + half_width[:, None] * [0, -1, 1], rtol=1e-8)


def test_an_interval_for_an_observation_is_in_the_units_of_the_target(file):
    fit(file, "--features", "x", "year", "--missing", "drop", "--log-target", "--out", out := file.with_name("m.json"))
    bounds = smf.ols("np.log(y) ~ x + year", FULL).fit().get_prediction(FULL).conf_int(obs=True)
    assert_allclose(jaxreg.load(out).predict_interval(FULL), np.exp(bounds), rtol=1e-8)


def test_a_row_that_breaks_a_dependence_gets_no_interval(file):
    by_formula(file, "y ~ firm + I(2 * year) + year + w + I(w * (x < 100))", "--out", out := file.with_name("m.json"))
    with pytest.warns(jaxreg.JaxregWarning, match="no interval for 1 row"):
        bounds = jaxreg.load(out).predict_interval(FULL[:2].assign(w=1, x=[1, 200]))
    assert np.isnan(bounds).tolist() == [[False, False], [True, True]]


def test_folds_seed_and_1se_are_those_of_python(file):
    result = by_formula(file, "y ~ x * town", "--model", "ridge", "--lam", "1se", "--folds", 4, "--seed", 3)
    expected = jaxreg.cross_validate("y ~ x * town", FULL, l1_ratio=0.0, folds=4, seed=3)
    assert_allclose(result["cv"]["mean_error"], expected.mean_error, rtol=1e-9)
    assert_allclose(values(result["coef"]), expected.fit_1se.coef, rtol=1e-9)
    assert_allclose(result["rmse"]["held_out"] ** 2, expected.mean_error[expected.lams == expected.lam_1se][0])
    assert result["lam"] > expected.lam_min


def test_a_sparse_design_gives_the_fit_of_the_dense_one(file, monkeypatch):
    flags = "y ~ x + C(firm)", "--clusters", "year", "--group", "town"
    dense = by_formula(file, *flags)
    monkeypatch.setattr("jaxreg.tables.matrices._SPARSE_FROM_CELLS", 0)
    sparse = by_formula(file, *flags)
    assert sparse["rmse"] == pytest.approx(dense["rmse"], rel=1e-8)
    assert sparse["inference"]["t"] == pytest.approx(dense["inference"]["t"], rel=1e-8)
    succeed("compare", file, "--formula", "y ~ x + C(firm)", "--model", "huber", "--optimizers", "gd")


def test_a_report_of_a_formula_without_an_intercept(file):
    flags = "--model", "huber", "--cov", "HC1", "--report", file.with_name("r.html")
    out = succeed("fit", file, "--formula", "y ~ poly(x, 2, raw=True) - 1", *flags).out
    assert "Standard errors by HC1" in out and "The gaps are in x (2 rows), y (1 row)" in out
    assert "(intercept)" not in out


def test_a_saved_fit_predicts_the_same_in_a_new_process(file):
    path = jaxreg.path("y + log(y) ~ poly(x, 2) * town", FULL, [1.0, 0.5], 0.0)
    path.save(out := file.with_name("m.json"))
    FULL.to_csv(file)
    found = pl.read_csv(subprocess.check_output([sys.executable, "-m", "jaxreg", "predict", out, file]))
    assert found.columns == [f"prediction_{lam}_{target}" for lam in (1.0, 0.5) for target in ("y", "log(y)")]
    assert_allclose(found, np.hstack(path.predict(FULL)), rtol=1e-12)


def test_a_model_file_of_version_3_opens_whole(tmp_path):
    """Never write this file again. It was fitted to y = 1 + 2·log x + x² in York, + 3 in 2001, with no noise."""
    model = jaxreg.load(saved := Path(__file__).parent / "models" / "version-3.json")
    assert_allclose(model.predict({"x": [1, 3], "town": ["Bath", "York"], "year": [2001, 2000]}), [4, 10 + np.log(9)])
    model.save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_bytes()) == json.loads(saved.read_bytes())


def test_a_workbook_is_read_as_its_csv(file):
    frame = pl.from_pandas(FRAME).with_columns(day=pl.date(pl.col("year"), 1 + pl.col("w"), 1)).drop("year", "w")
    frame.write_csv(file)
    frame.write_excel(book := file.with_name("t.xlsx"))
    expected = fit(file, "--out", out := file.with_name("m.json"))
    assert fit(book)["coef"] == pytest.approx(expected["coef"], rel=1e-9)
    assert_allclose(predict(out, book), predict(out, file))
    book.write_text("x,y\n1,2\n")
    assert "t.xlsx cannot be read" in fail("fit", book, "--target", "y")


def test_a_workbook_keeps_the_digits_of_numbers_among_text(tmp_path):
    with xlsxwriter.Workbook(book := tmp_path / "t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for at, row in enumerate([("x", "y"), *((k * 1e-12, 3 * k) for k in range(150)), ("?", 1)]):
            sheet.write_row(at, 0, row)
    assert_allclose(fit(book, "--missing", "drop")["coef"]["x"], 3e12)


def test_version():
    assert succeed("--version").out == f"jaxreg {jaxreg.__version__}\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--formula", "y ~ x +"], "cannot read the formula"),
        (["--formula", "y ~ twon"], "Did you mean 'town'"),
        (["--formula", "y ~ system(x)"], "unknown function 'system'"),
        (["--formula", "y ~ x", "--degree", 2], "--degree cannot go with --formula"),
        (["--formula", "y ~ x", "--target", "y"], "not allowed with"),
        (["--formula", "y + w ~ x"], "one target"),
        (["--target", "y", "--cov", "cluster"], "--cov cluster and --clusters go together"),
        (["--target", "y", "--cov", "HC1", "--model", "lasso"], "no standard errors"),
        (["--target", "y", "--clusters", "x"], "line 7, column 'x': every row needs a cluster"),
        (["--target", "y", "--clusters", "firm,year,w"], "one column or two"),
        (["--target", "y", "--folds", 1], "--folds"),
    ],
)
def test_a_mistake_gets_one_line(file, flags, message):
    assert message in fail("fit", file, *flags)


def test_a_single_cluster_and_a_model_without_intervals_are_named(file):
    FRAME.assign(firm="A").to_csv(file, index=False)
    assert "'firm' has a single cluster" in fail("fit", file, "--target", "y", "--clusters", "firm")
    fit(file, "--model", "ridge", "--lam", 1, "--out", out := file.with_name("m.json"))
    assert "no standard errors" in fail("predict", out, file, "--interval")
