"""Cells mean what a person would take them to mean, in training and in prediction, or the cause is named."""

import datetime

import numpy as np
import pytest
from cli_runner import fail, fit, predict, save, succeed
from numpy.testing import assert_allclose

import jaxreg
from jaxreg.tables.cells import undeclared_codes
from jaxreg.tables.sources import delimited

STEPS = [row // 4 + 1 for row in range(48)]  # 1 to 12, four times each


@pytest.fixture
def table(tmp_path):
    return lambda name="t.csv", **columns: save(tmp_path / name, **columns)


@pytest.fixture
def model(tmp_path):
    return tmp_path / "model.json"


def refusal(file, *flags, target="y"):
    return fail("fit", file, "--target", target, *flags)


def notes(result):
    return " ".join(result["notes"])


@pytest.mark.parametrize(
    ("form", "scale", "unit"),
    [
        ("R${}", 100, "R$"),
        ("${:,}", 100, "$"),
        ("£ {:,.2f}", 1000, "£"),
        ("{} €", 100, "€"),
        ("USD {}", 100, "USD"),
        ("KES {:,.2f}", 100, "KES"),
        ("Rs. {}", 100, "Rs"),
        ("${}k", 5, "$ k"),
        ("${}/hr", 5, "$ /hr"),
        ("{}%", 1, "%"),
        ("{} %", 0.5, "%"),
        ("{} CC", 104, "CC"),
        ("{}bhp", 10, "bhp"),
        ("{}kg", 1.5, "kg"),
        ("{} m2", 10, "m2"),
        ("{} sq. ft.", 50, "sq. ft"),
        ("{}°C", -1, "°C"),
        ("{} km/h", 10, "km/h"),
    ],
)
def test_numbers_that_share_a_unit_are_numbers(table, model, form, scale, unit):
    result = fit(table(x=[form.format(scale * step) for step in STEPS], y=STEPS), "--out", model)
    assert result["coef"] == pytest.approx({"x": 1 / scale})
    assert f"x ({unit})" in notes(result)
    assert_allclose(predict(model, table("new.csv", x=[form.format(20 * scale)])), [20])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["4,25,000", "1,00,00,000", "95,000"], [425_000, 10**7, 95_000]),
        (["-$5", "$-6", "($7)", "$(8.50)", "$.50", "9"], [-5, -6, -7, -8.5, 0.5, 9]),
        (["(1,200.50)", "3-", "–4"], [-1200.5, -3, -4]),
        (["1.200,50 €", "-3 €", "4€"], [1200.5, -3, 4]),
        (["1 year", "2 years", "0", "5 years"], [1, 2, 0, 5]),
    ],
)
def test_signs_marks_and_plurals(table, cells, values):
    result = fit(table(x=cells, y=[round(2 * value + 1) for value in values]))
    assert (result["coef"], result["intercept"]) == (pytest.approx({"x": 2}), pytest.approx(1))


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["5 km", "3 mi", "7 km"], "line 3, column 'x': '3 mi' has the unit 'mi', but other cells have the unit 'km'"),
        (["5k", "2M", "7k"], "'2M' has the unit 'M'"),
        (["5k", "500", "7k"], "'500' has no unit"),
        (["$5", "€6", "$7"], "'€6' has the unit '€'"),
        (["$5", "$6k", "$7"], "'$6k' has the unit '$ k'"),
        (["5", "6%", "7"], "'6%' has the unit '%', but other cells have no unit"),
        (["5 Lakh", "1 Crore", "7 Lakh"], "'1 Crore' has the unit 'Crore'"),
        (["$5", "call", "$7"], "'call' is not a number"),
        (["$5", "-$-6", "$7"], "'-$-6' is not a number"),
        (["R$900", "R$1.200", "R$700"], "--decimal"),
        (["1,659 €", "1,702 €", "2 €"], "--decimal"),
    ],
)
def test_mixed_or_doubtful_amounts_are_refused(table, cells, cause):
    assert cause in refusal(table(x=cells, y=[1, 2, 4]))


@pytest.mark.parametrize(
    "labels",
    [
        ["A1", "B2", "C3"],
        ["M1", "M2", "GB3"],
        ["Q1", "Q2", "Q3", "Q4"],
        [f"room {number}" for number in range(1, 41)],
        [f"{row}{seat}" for row in range(1, 7) for seat in "ABC"],
        ["1st", "2nd", "3rd", "4th"],
        ["3G", "4G", "5G"],
        ["1Story", "2Story", "1.5Fin"],
        ["1 Poor", "2 Fair", "3 Good"],
        ["< 1 year", "2 years", "3 years", "4 years", "10+ years"],
        [f"{age}-{age + 4}" for age in range(0, 90, 5)],
    ],
    ids=lambda labels: labels[0],
)
def test_labels_with_digits_stay_categories(table, labels):
    result = fit(table(x=labels * 3, y=np.arange(3 * len(labels))))
    assert [name[:2] for name in result["coef"]] == ["x="] * (len(labels) - 1)


def test_the_target_and_the_weights_may_have_units(table):
    x, y, w = [1, 2, 3, 4], [1200, 1900, 3300, 3900], [1, 2, 3, 4]
    result = fit(table(x=x, y=[f"${each:,}" for each in y], w=[f"{each} kg" for each in w]), "--weights", "w")
    assert_allclose([result["coef"]["x"], result["intercept"]], np.polyfit(x, y, 1, w=np.sqrt(w)))
    assert "y ($), w (kg)" in notes(result)


def test_labels_are_no_target(table):
    file = table(x=STEPS, y=[f"C{step}" for step in STEPS])
    assert "If 'C' is a unit, name the column in --numeric" in refusal(file)
    assert fit(file, "--numeric", "y")["coef"] == pytest.approx({"x": 1})


def test_a_unit_holds_across_files_and_in_prediction(table, model):
    first = table(x=[f"{step} km" for step in STEPS], y=STEPS)
    assert "other cells have the unit 'km'" in fail("fit", first, table("u.csv", x=[3], y=[1]), "--target", "y")
    fit(first, "--out", model)
    assert "'3 mi' has the unit 'mi', but training had the unit 'km'" in fail("predict", model, table(x=["3 mi"]))
    with pytest.warns(jaxreg.JaxregWarning, match=r"unit of training: x \(km\)"):
        assert_allclose(jaxreg.load(model).predict({"x": [3.0]}), [3])
    fit(table(x=STEPS, y=STEPS), "--out", model)
    assert "training had no unit" in fail("predict", model, table(x=["3%"]))


def day_number(year, month, day=1):
    return (datetime.date(year, month, day) - datetime.date(1970, 1, 1)).days


@pytest.mark.parametrize(
    ("form", "day"),
    [
        ("%Y%m%dT000000", 13),
        ("%Y%m%dT0600+0600", 13),
        ("%Y%m%d", 13),
        ("%Y%m%d000000", 13),
        ("%Y%m%d 000000", 13),
        ("%Y%m", 1),
        ("%d%b%Y", 13),
        ("%a, %d %b %Y 00:00:00 +0000", 13),
        ("%A, %B %d, %Y", 13),
        ("%b-%y", 1),
        ("%Y %b", 1),
        ("%m/%Y", 1),
        ("%YM%m", 1),
        ("%YQ{}", 1),
        ("%Y-Q{}", 1),
        ("Q{} %Y", 1),
    ],
)
def test_dates_and_periods_are_one_feature(table, model, form, day):
    starts = [(2014 + step // 4, 1 + 3 * (step % 4), day) for step in STEPS]
    cells = [datetime.date(*start).strftime(form).format(start[1] // 3 + 1) for start in starts]
    days = [day_number(*start) for start in starts]
    result = fit(table(x=cells, y=days), "--out", model)
    assert (result["coef"], result["intercept"]) == (pytest.approx({"x": 1}), pytest.approx(0, abs=1e-6))
    assert_allclose(jaxreg.load(model).predict({"x": cells[-1:]}), days[-1:])


def test_unlikely_years_are_refused(table):
    assert "century of 'Jan-65' is in doubt" in refusal(table(x=["Jan-65", "Feb-75", "Mar-85"], y=[1, 2, 3]))
    file = table(x=["1970-01-02", "9999-12-31", "1970-01-04", "1970-01-06"], y=[1, 9, 3, 5])
    assert "'9999-12-31' is not a real date, nor one of the --missing-codes" in refusal(file)
    assert fit(file, "--missing-codes", "9999-12-31")["coef"] == pytest.approx({"x": 1, "x (missing)": 6})


def test_eight_digits_are_a_date_only_if_they_all_could_be(table):
    assert fit(table(x=[20140000 + 90 * step for step in STEPS], y=STEPS))["coef"] == pytest.approx({"x": 1 / 90})
    monthly = table(x=[20140001 + 100 * step for step in STEPS], y=STEPS)
    assert fit(monthly, "--numeric", "x")["coef"] == pytest.approx({"x": 0.01})


@pytest.mark.parametrize(
    "cells",
    [
        [f"2014-W{week:02}" for week in range(1, 13)],
        [f"2014年{month}月1日" for month in range(1, 13)],
        [f"Jan-{day:02}" for day in range(1, 21)],
        [f"{hour}h {minute}m" for hour in range(9) for minute in range(0, 60, 10)],
        [f"KES {amount}" for amount in range(150)],
    ],
    ids=["weeks", "japanese", "days with no year", "durations", "unknown currency"],
)
def test_dates_and_numbers_in_an_unknown_form_do_not_become_indicators(table, cells):
    file = table(x=cells * 3, z=np.arange(3 * len(cells)) % 2, y=np.arange(3 * len(cells)))
    assert "looks like dates or numbers" in refusal(file)
    assert len(fit(file, "--categorical", "x")["coef"]) == len(cells)
    once = table(x=cells, z=np.arange(len(cells)) % 2, y=np.arange(len(cells)))
    assert "dates or numbers" in fit(once)["left_out"]["x"]


def test_numeric_makes_any_letters_a_unit(table, model):
    result = fit(table(x=[f"week {step}" for step in STEPS], y=STEPS), "--numeric", "x", "--out", model)
    assert result["coef"] == pytest.approx({"x": 1})
    assert_allclose(jaxreg.load(model).predict({"x": ["week 20"]}), [20])


def test_one_level_in_two_letter_cases(table, model):
    file = table(x=["LEEDS", *["Leeds", "York"] * 12], y=[1, *[1, 2] * 12])
    assert "both 'LEEDS' and 'Leeds'. Pass --ignore-case x" in refusal(file)
    assert fit(file, "--ignore-case", "x", "--out", model)["coef"] == pytest.approx({"x=york": 1})
    assert_allclose(jaxreg.load(model).predict({"x": ["YORK", "LeEdS"]}), [2, 1])


def test_letter_case_may_tell_levels_apart(table, model):
    fit(table(x=["AA", "Aa", "aa"] * 3, y=[1, 2, 6] * 3), "--match-case", "x", "--out", model)
    with pytest.warns(jaxreg.JaxregWarning, match="did not see.*'aA'"):
        assert_allclose(jaxreg.load(model).predict({"x": ["aa", "Aa", "aA"]}), [6, 2, 3])


def test_a_new_letter_case_in_prediction_is_matched_and_reported(table, model):
    fit(table(x=["Leeds", "York"] * 3, y=[1, 2] * 3), "--out", model)
    with pytest.warns(jaxreg.JaxregWarning, match="another letter case.*'YORK'"):
        assert_allclose(jaxreg.load(model).predict({"x": ["YORK"]}), [2])


def test_a_group_in_two_letter_cases_is_held_out_together(table):
    file = table(x=STEPS, g=["a", "A", "b", "c"] * 12, y=STEPS)
    assert "--ignore-case g" in refusal(file, "--group", "g")
    assert fit(file, "--group", "g", "--ignore-case", "g")["validation"].startswith("3 folds")


def text_file(path, rows, start=""):
    path.write_text(start + "".join(",".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
    return path


ROWS = [(2 * row + 0.75, row + 0.5, row % 7 + 0.25) for row in range(30)]  # the first is twice the second, less 0.25


@pytest.mark.parametrize("start", ["", "\ufeff", "Readings\n\n"])
def test_a_file_with_no_header(tmp_path, model, start):
    file = text_file(tmp_path / "t.csv", ROWS, start)
    assert "the first row looks like data, not names. Pass --no-header" in refusal(file, target="0.75")
    result = fit(file, "--no-header", "--out", model, target="column1")
    assert (result["n_rows"], result["coef"]) == (30, pytest.approx({"column2": 2, "column3": 0}))
    assert_allclose(predict(model, file), [row[0] for row in ROWS])


def test_a_model_names_the_columns_of_a_file_with_no_header(tmp_path, model):
    fit(text_file(tmp_path / "t.csv", ROWS), "--no-header", "--out", model, target="column1")
    for rows in ([(3, 1)], [("", 3, 1)], [("column3", "column2"), (1, 3)]):
        assert_allclose(jaxreg.load(model).predict(text_file(tmp_path / "new.csv", rows)), [5.75])
    assert "must have the 3 columns of training" in fail("predict", model, text_file(tmp_path / "new.csv", [(3,)]))
    fit(text_file(tmp_path / "t.csv", ROWS, "y,a,b\n"), "--out", model)
    new = text_file(tmp_path / "new.csv", [(3, 1), (1, 2)])
    assert "--no-header" in fail("predict", model, new)
    assert_allclose(jaxreg.load(model).predict(new, header=False), [5.75, 1.75])


@pytest.mark.parametrize(
    "row",
    [
        lambda i: (0, i % 3, i),
        lambda i: (i + 1, 2 * i + 2, 3 * i + 3),
        lambda i: ("ab"[i % 2], 2000 + i),
        lambda i: (f"name{'x' * i}", f"2024-01-{i + 1:02}", f"${i}"),
        lambda i: (i or "", i + 7, 0.5 * i),
    ],
    ids=["equal cells", "rising", "text", "dates and units", "a gap"],
)
def test_other_first_rows_of_data_are_noticed(tmp_path, row):
    assert "--no-header" in refusal(text_file(tmp_path / "t.csv", map(row, range(20))))


@pytest.mark.parametrize("names", [(0, 1, 2), (2019, 2020, 2022), (1100.5, 1000.5, 900.5), (1, 2, 3)])
def test_numbers_may_be_names(tmp_path, model, names):
    result = fit(text_file(tmp_path / "t.csv", [names, *ROWS]), "--out", model, target=names[0])
    assert result["coef"] == pytest.approx({str(names[1]): 2, str(names[2]): 0})
    assert "--no-header" in notes(result)
    assert_allclose(predict(model, text_file(tmp_path / "new.csv", [names[:0:-1], (1, 3)])), [5.75])


def test_header_settles_names_that_look_like_data(tmp_path, model):
    file = text_file(tmp_path / "t.csv", [(5.5, 0.5, 2.5), *ROWS])
    assert fit(file, "--header", "--out", model, target=5.5)["coef"] == pytest.approx({"0.5": 2, "2.5": 0})
    assert_allclose(predict(model, file), [row[0] for row in ROWS])


def test_a_code_in_the_target(table):
    file = table(x=range(40), y=[2 * row if row % 5 else -200 for row in range(40)])
    assert "-200 in column 'y' looks like a code for a missing value" in refusal(file)
    assert "--missing-codes y=-200" in fail("compare", file, "--target", "y")
    result = fit(file, "--missing-codes", "-200")
    assert (result["n_rows"], result["coef"]) == (32, pytest.approx({"x": 2}))
    assert fit(file, "--missing-codes=-200,-99")["n_rows"] == 32
    assert "one value or two" in refusal(file, "--missing-codes", "99,9")
    assert fit(file, "--real-values", "y=-200")["n_rows"] == 40


RANDOM = np.random.default_rng(0)
AGES, RATINGS, NORMAL = RANDOM.integers(18, 70, 200), RANDOM.integers(1, 6, 200), RANDOM.normal(size=200).round(3)


def replaced(values, code, count):
    return np.r_[np.full(count, code), values[count:]]


@pytest.mark.parametrize(
    ("values", "code", "count"),
    [
        (AGES, -999, 1),
        (AGES, 9999, 1),
        (np.arange(200), 999, 3),
        (AGES, 99, 9),
        (AGES, -1, 4),
        (AGES - 18, -1, 40),
        (AGES * 1000, -200, 5),
        (RATINGS, -9, 5),
        (RATINGS, -1, 5),
        (RATINGS, 99, 2),
        (RATINGS % 2, 99, 5),
        (NORMAL, -99.9, 3),
        (NORMAL, -200, 150),
        (abs(NORMAL), -1, 5),
        (replaced(NORMAL, 9999, 5)[::-1], -9999, 5),
    ],
)
def test_codes_are_noticed(table, values, code, count):
    assert f" x={code} " in refusal(table(x=replaced(values, code, count), y=NORMAL[::-1]))


@pytest.mark.parametrize(
    "values",
    [
        replaced(AGES + 500, 0, 120),
        RATINGS % 2,
        RATINGS % 3 - 1,
        RATINGS % 2 * 2 - 1,
        RATINGS - 2,
        RATINGS * 10 - 20,
        RATINGS * 2 - 5,
        np.minimum(AGES * 2, 99),
        np.clip(NORMAL, -1, 1),
        (3 * NORMAL + 6).round(),
        np.array([199, 299, 399, 499, 999])[RATINGS - 1],
        np.array([0.99, 4.99, 9.99, 14.99, 99.99])[RATINGS - 1],
        10**RATINGS,
        replaced(AGES, 5000, 1),
    ],
)
def test_honest_values_are_not_taken_for_codes(table, values):
    slope, _ = np.polyfit(values, NORMAL[::-1], 1)
    assert fit(table(x=values, y=NORMAL[::-1]))["coef"] == pytest.approx({"x": slope})


def test_a_rare_code_is_noticed_in_a_long_table(table, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 4000)
    monkeypatch.setattr(undeclared_codes, "_SAMPLE_CELLS", 0)
    assert "x=-999" in refusal(table(x=np.r_[np.tile(AGES, 50), -999], y=np.arange(10_001)))


def test_the_model_remembers_the_codes_of_each_column(table, model):
    x, z = ["1 km", "2 km", "6 km", "-1.0", "unknown", "3 km"], [-1, 0, 4, 1, 0, 2]
    file = table(x=x, z=z, y=[1, 4, 16, 11, 10, 8])  # y = 2·x + z, with 10 for a missing x
    assert "'unknown' is not a number, nor one of the --missing-codes" in refusal(file)
    result = fit(file, "--missing-codes", "X=-1", "unknown", "--out", model)
    assert result["coef"] == pytest.approx({"x": 2, "z": 1, "x (missing)": 4})
    assert_allclose(predict(model, file), [1, 4, 16, 11, 10, 8])
    assert_allclose(jaxreg.load(model).predict({"x": [-1], "z": [-1]}), [9])
    assert "no column 'w'" in refusal(file, "--missing-codes", "w=-1")


def test_a_code_that_first_appears_in_prediction_is_reported(table, model):
    fit(table(x=[1, 2, 3, 6], y=[2, 4, 6, 12]), "--out", model)
    new = table(x=[-999, 1000])
    assert "Pass --missing-codes x=-999" in succeed("predict", model, new).err
    with pytest.warns(jaxreg.JaxregWarning, match="got the training mean"):
        assert_allclose(jaxreg.load(model).predict(new, missing_codes=[-999]), [6, 2000])


def test_a_config_has_the_same_settings(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxreg.cli.output.page.Chart.render", lambda chart, form: b"")
    text_file(tmp_path / "t.csv", [(1, "a", 2), (2, "A", 4), (3, "b", 16), (4, "B", 18), (5, "a", -200), (6, "a", 12)])
    text_file(tmp_path / "new.csv", [(7, "B")])
    (tmp_path / "job.toml").write_text(
        '[data]\nfile = "t.csv"\nheader = false\ntarget = "column3"\nmissing_codes = [-200]\n'
        'ignore_case = ["column2"]\n[fit]\n[predict]\nfile = "new.csv"\n'
    )
    succeed("run", tmp_path / "job.toml", "--out", tmp_path / "out")
    assert_allclose(np.loadtxt(tmp_path / "out/predictions.csv", skiprows=1), 24)
