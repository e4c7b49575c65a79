import base64
import json
import os
import pickle
import re
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pytest
from cli_runner import fail, fit, predict, save, succeed
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg.tables.sources import delimited

# y = 1 + 2·x + 10·(kind is b) + day, exactly. The mean of x is 3, and a quarter of the rows are b.
TRAINING = """x,kind,day,y
1,a,13/01/1970,15
2,a,02/01/1970,6
3,b,03/01/1970,19
6,a,01/01/1970,13
0,a,05/01/1970,5
5,b,01/01/1970,21
4,a,02/01/1970,10
3,a,04/01/1970,10
"""


@pytest.fixture
def model(tmp_path):
    (tmp_path / "train.csv").write_text(TRAINING)
    fit(tmp_path / "train.csv", "--out", tmp_path / "model.json")
    return tmp_path / "model.json"


@pytest.fixture
def new(tmp_path):
    def write(text):
        (tmp_path / "new.csv").write_text(text)
        return tmp_path / "new.csv"

    return write


def test_columns_match_by_name_and_dates_keep_their_order(model, new):
    assert_allclose(predict(model, new("Day;other;KIND ;x\n01/02/1970;z;b;0,5\n01/01/1970;z;a;1\n")), [43, 3])


def test_gaps_and_new_levels_count_as_the_training_average_and_are_reported(model, new):
    result = succeed("predict", model, new("x,kind,day\n,a,1970-01-01\n0,c,1970-01-01\n,,\n"))
    assert_allclose(np.array(result.out.split()[1:], float), [7, 3.5, 99 / 8])
    assert "x (2 rows)" in result.err
    assert "kind (2 rows, such as 'c')" in result.err


def test_rows_keep_their_order_across_blocks_and_files(model, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200)
    rows = pl.DataFrame({"x": range(200)}).with_columns(kind=pl.lit("a"), day=pl.date(1970, 1, 1))
    rows[:150].write_csv(tmp_path / "rows1.csv")
    rows[150:].write_parquet(tmp_path / "rows2.parquet")
    assert_allclose(predict(model, tmp_path / "rows*"), 1 + 2 * np.arange(200))


def test_a_blank_line_in_a_table_of_one_column_is_a_row(tmp_path, new):
    fit(save(tmp_path / "t.csv", x=[1, 2, 6], y=np.exp([1, 2, 6])), "--log-target", "--out", tmp_path / "m.json")
    assert_allclose(predict(tmp_path / "m.json", new("x\n1\n\n2\n")), np.exp([1, 3, 2]))


def test_load_gives_the_same_predictions(model):
    train, loaded = model.with_name("train.csv"), jaxreg.load(model)
    expected, frame = predict(model, train), pd.read_csv(train)
    assert_allclose(expected, frame["y"])
    dated = frame.assign(day=pd.to_datetime(frame["day"], dayfirst=True), kind=frame["kind"].astype("category"))
    for table in (train, str(train), frame, dated, pl.read_csv(train), frame.to_dict("list")):
        assert_array_equal(loaded.predict(table), expected)
    assert loaded.coef == pytest.approx({"x": 2, "day": 1, "kind=b": 10})
    with pytest.warns(jaxreg.JaxregWarning, match="did not see"):
        loaded.predict(frame.assign(kind="c"))


def test_a_failed_prediction_leaves_the_old_output(model, new, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 20)
    out = tmp_path / "out.csv"
    out.write_text("old")
    rows = new("x,kind,day\n" + "1,a,1970-01-01\n" * 9 + "one,a,1970-01-01\n")
    assert "line 11, column 'x': 'one' is not a number" in fail("predict", model, rows, "--out", out)
    assert out.read_text() == "old"
    assert not list(tmp_path.glob(".*"))
    assert "no column 'kind'" in fail("predict", model, new("x,day\n1,1970-01-01\n"))
    assert "would be overwritten" in fail("predict", model, rows, "--out", model)


@pytest.mark.skipif(os.name != "posix", reason="POSIX signals")
def test_sigterm_leaves_the_old_output_and_no_draft(tmp_path):
    (out := tmp_path / "out.csv").write_text("old")
    program = (
        "import pathlib, signal, sys; from jaxreg.tables import saving\n"
        "with saving.replacing(pathlib.Path(sys.argv[1])): signal.raise_signal(signal.SIGTERM)"
    )
    assert subprocess.run([sys.executable, "-c", program, out]).returncode == -signal.SIGTERM
    assert (list(tmp_path.iterdir()), out.read_text()) == ([out], "old")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda saved: saved | {"version": 4}, "is version 4"),
        (lambda saved: saved | {"coef": {"x": 1}}, "do not match the encoding"),
        (lambda saved: saved | {"intercept": "1"}, "intercept"),
        (lambda saved: [], "not a jaxreg model file"),
    ],
)
def test_a_damaged_model_file_is_refused(model, edit, message):
    model.write_text(json.dumps(edit(json.loads(model.read_text()))))
    assert message in fail("predict", model, model.with_name("train.csv"))


def test_kept_columns_are_not_formulas(model, new):
    rows = new("=id,x,kind,day\n=1+1,0,a,1970-01-01\n-5,0,a,1970-01-01\n@x,0,a,1970-01-01\n")
    lines = succeed("predict", model, rows, "--keep", "=id").out.splitlines()
    assert [line.split(",")[0] for line in lines] == ["'=id", "'=1+1", "-5", "'@x"]


def test_names_stay_text_in_the_terminal_and_the_report(tmp_path):
    names = ["<script>alert(1)</script>", "$\\bad{$", "[red]\x1b[2J", "_价格"]
    X = np.random.default_rng(0).normal(size=(40, 5))
    table = save(tmp_path / "t.csv", **dict(zip(names, X.T, strict=False)), **{"$<y>^$": X.sum(axis=1)})
    out = succeed("fit", table, "--target", "$<y>^$", "--model", "ridge", "--report", tmp_path / "r.html").out
    assert "[red]\\x1b[2J" in out
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    figures = [ElementTree.fromstring(base64.b64decode(x.removeprefix("data:image/svg+xml;base64,"))) for x in sources]
    assert len(figures) == 4
    texts = {text for figure in figures for text in figure.itertext()}
    assert {names[0], names[1], names[3], "fitted $<y>^$"} <= texts


@pytest.mark.parametrize("pickled", [False, True])
def test_a_model_of_version_1_opens_whole(tmp_path, pickled):
    """Never write these files again: they stand for the models that users have saved."""
    saved = Path(__file__).parent / "models" / "version-1.json"
    model = pickle.loads(saved.with_suffix(".pickle").read_bytes()) if pickled else jaxreg.load(saved)
    # It was fitted to log y = 1 + 0.2·x + 0.1·day + 0.01·x·day, + 0.5 for b, − 0.25 for no kind, + 0.3 for no x.
    table = {"x": [2.0, None], "day": ["02/01/1970", "03/01/1970"], "kind": ["b", None]}
    assert_allclose(np.log(model.predict(table)), [1 + 0.4 + 0.1 + 0.02 + 0.5, 1 + 0.7 + 0.2 + 0.07 - 0.25 + 0.3])
    model.save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_bytes()) == json.loads(saved.read_bytes())


def test_a_model_of_version_1_still_tells_letter_cases_apart():
    model = jaxreg.load(Path(__file__).parent / "models" / "version-1.json")
    with pytest.warns(jaxreg.JaxregWarning, match="did not see"):
        upper, new = model.predict({"x": [2.0, 2.0], "day": ["02/01/1970"] * 2, "kind": ["B", "z"]})
    assert upper == new


def test_a_model_file_of_version_2_opens_whole(tmp_path, new):
    """Never write this file again."""
    saved = Path(__file__).parent / "models" / "version-2.json"
    model = jaxreg.load(saved)
    # It was fitted, with no header, to 1 + 2·km + 0.5·day, + 10 for York, + 4 for Aa, and 11 for the km if -999.
    assert_allclose(model.predict(new("2 km,1970-01-03,YORK,AA\n-999,1970-01-01,leeds,Aa\n")), [16, 16])
    model.save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_bytes()) == json.loads(saved.read_bytes())
