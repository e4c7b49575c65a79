"""Cells mean what a person would take them to mean, in training and in prediction, or the cause is named."""

import datetime

import numpy as np
import pytest
from cli_runner import fail, fit, predict, save
from numpy.testing import assert_allclose

import jaxreg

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
        (["(1,200.50)", "3-", "4"], [-1200.5, -3, 4]),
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
        ["M1", "M2", "M3"],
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
        ("%d%b%Y", 13),
        ("%a, %d %b %Y 00:00:00 +0000", 13),
        ("%A, %B %d, %Y", 13),
        ("%b-%y", 1),
        ("%Y %b", 1),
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


def test_eight_digits_are_a_date_only_if_they_all_could_be(table):
    assert fit(table(x=[20140000 + 90 * step for step in STEPS], y=STEPS))["coef"] == pytest.approx({"x": 1 / 90})
    monthly = table(x=[20140001 + 100 * step for step in STEPS], y=STEPS)
    assert fit(monthly, "--numeric", "x")["coef"] == pytest.approx({"x": 0.01})
