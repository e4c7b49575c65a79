"""The manual's code runs, its links lead somewhere, and the layers are as it says."""

import ast
import doctest
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES = sorted((ROOT / "jaxreg").rglob("*.py"))
LAYERS = {"cli": 5, "__main__": 5, "estimators": 4, "plots": 4, "fitting": 3, "solvers": 2, "data": 1}


def module_name(source):
    return ".".join(source.relative_to(ROOT).with_suffix("").parts)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    for link in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", text):
        assert (page.parent / link).exists(), link
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), page.name, "exec"), {})


@pytest.mark.parametrize("name", [module_name(each) for each in SOURCES if ">>>" in each.read_text(encoding="utf-8")])
def test_docstring_examples(name):
    outcome = doctest.testmod(importlib.import_module(name))
    assert outcome.attempted and not outcome.failed


def test_imports_run_one_way():
    for source in SOURCES:
        if (name := module_name(source)) == "jaxreg.__init__":
            continue
        for node in ast.walk(ast.parse(source.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxreg."):
                assert LAYERS.get(node.module.split(".")[1], 0) <= LAYERS.get(name.split(".")[1], 0), (
                    name,
                    node.module,
                )
