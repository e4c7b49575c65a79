"""A loaded model as a Python user meets it: its messages, its pickles and what it imports."""

import ast
import pickle
import pickletools
import re
import subprocess
import sys
from pathlib import Path

import pytest
from cli_runner import fail, fit, invoke, save
from numpy.testing import assert_allclose

import jaxreg
from jaxreg.tables.sources import delimited

MODELS = Path(__file__).parent / "models"
TABLES = sorted((Path(jaxreg.__file__).parent / "tables").rglob("*.py"))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """y = x + day, in days since 1970."""
    folder = tmp_path_factory.mktemp("model")
    x, day = [1, 5, 2, 8, 3, 9], [0, 3, 1, 2, 7, 4]
    days, y = [f"1970-01-0{each + 1}" for each in day], [a + b for a, b in zip(x, day, strict=True)]
    fit(save(folder / "t.csv", x=x, day=days, y=y), "--out", folder / "model.json")
    return folder / "model.json"


@pytest.mark.parametrize(
    ("content", "keyword", "flag"),
    [
        (b"x;day\n1.234;1970-01-01\n", 'decimal="comma"', "--decimal comma"),
        (b"x,day\n1,01/02/1970\n", 'dates="day-first"', "--dates day-first"),
        (b"x,day\nunknown,1970-01-01\n", "`missing_codes`", "--missing-codes"),
        (b"7,1970-01-01\n2,1970-01-02\n5,1970-01-03\n", "header=False if it is, or else header=True", "--no-header"),
        (b"x;day|z\n1;2|3\n", "`separator`", "--separator"),
        (b"x,day\n1.5,1,2\n2.5,1,2\n", "`separator`", "--separator"),
        ("x,day\n1,1970-01-01\n".encode("utf-16-le"), 'encoding="utf-16-le"', "--encoding utf-16-le"),
    ],
)
def test_an_error_names_the_keyword_in_python_and_the_flag_in_a_shell(model, tmp_path, content, keyword, flag):
    (new := tmp_path / "new.csv").write_bytes(content)
    assert flag in fail("predict", model, new)
    with pytest.raises(ValueError, match=re.escape(keyword)) as caught:
        jaxreg.load(model).predict(new)
    assert "--" not in str(caught.value)


def test_an_error_from_the_parsing_thread_is_spelled_likewise(model, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_HEAD_BYTES", 100)
    (new := tmp_path / "new.csv").write_bytes(b"x,day,z\r" + b"1,1970-01-01,a\r" * 5000 + b"1,1970-01-01,\xe9\r")
    assert "--encoding cp1252" in fail("predict", model, new)
    with pytest.raises(ValueError, match='encoding="cp1252"'):
        jaxreg.load(model).predict(new)
    assert_allclose(jaxreg.load(model).predict(new, encoding="cp1252"), [1] * 5001)


def test_a_warning_names_an_argument_that_can_be_pasted(model, tmp_path):
    new = save(tmp_path / "new.csv", x=[-999], day=["1970-01-01"])
    assert "Pass --missing-codes x=-999 if so" in invoke("predict", model, new).err
    with pytest.warns(jaxreg.JaxregWarning, match=re.escape('Pass missing_codes=["x=-999"] if so')):
        jaxreg.load(model).predict(new)
    with pytest.warns(jaxreg.JaxregWarning, match="got the training mean"):
        assert_allclose(jaxreg.load(model).predict(new, missing_codes=["x=-999"]), [28 / 6])


def test_prediction_does_not_advise_options_that_only_training_has(model, tmp_path):
    with pytest.raises(ValueError, match=r"convert it to numbers or text$"):
        jaxreg.load(model).predict({"x": [[1, 2]], "day": ["1970-01-01"]})
    (tmp_path / "m.json").write_text(model.read_text().replace('"degree": 1', '"degree": 1000'))
    with pytest.raises(ValueError, match="the limit is 100,000") as caught:
        jaxreg.load(tmp_path / "m.json")
    assert "Lower" not in str(caught.value)


@pytest.mark.parametrize("source", TABLES, ids=lambda source: f"{source.parent.name}/{source.name}")
def test_tables_know_nothing_of_the_command_line(source):
    text = source.read_text(encoding="utf-8")
    assert "jaxreg.cli" not in text
    nodes = list(ast.walk(ast.parse(text)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    strings = [str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
    assert not [each for each in strings if re.search("--[a-z]", each)]


def test_a_new_pickle_names_only_paths_that_never_move():
    model = jaxreg.load(MODELS / "version-2.json")
    assert type(model) is jaxreg.Model
    names = {name for op, name, _ in pickletools.genops(pickle.dumps(model, 2)) if op.name == "GLOBAL"}
    assert names == {"jaxreg Model", *(f"jaxreg.stored {name}" for name in ("Encoding", "Number", "Date", "Category"))}
    assert pickle.loads(pickle.dumps(model)) == model


def test_a_new_process_unpickles_loads_and_predicts_without_jax_or_the_command(model):
    program = (
        "import pickle, sys, jaxreg\n"
        "print(*jaxreg.load(sys.argv[1]).predict({'x': [2], 'day': ['1970-01-04']}).round(9))\n"
        "print(*sys.modules.keys() & {'jax', 'jaxreg.cli'})\n"
        "print(pickle.loads(open(sys.argv[2], 'rb').read()) == jaxreg.load(sys.argv[3]))\n"
    )
    command = [sys.executable, "-c", program, model, MODELS / "version-1.pickle", MODELS / "version-1.json"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "5.0\n\nTrue\n"
