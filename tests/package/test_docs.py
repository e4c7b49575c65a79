"""The manual's code runs, its links lead somewhere, and the layers are as it says."""

import ast
import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest

import jaxreg

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "examples" / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SOURCES = sorted((ROOT / "jaxreg").rglob("*.py"))
# From the bottom up. Each may import only from its own tuple and those before it.
LAYERS = [
    ("stored", "status", "core"),
    ("checks",),
    ("prediction", "results", "penalties", "prox"),
    ("data",),
    ("losses",),
    ("solvers",),
    ("fitting",),
    ("statistics",),
    ("tables",),
    ("comparison", "estimators", "plots"),
    ("cli", "__main__"),
]
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names}


def module_name(source):
    return ".".join(source.relative_to(ROOT).with_suffix("").parts)


def anchors(page):
    """Of the headings, as GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_page(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    for link, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", text):
        target = page.parent / (link or page.name)
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), f"{link}#{anchor}"
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), page.name, "exec"), {})
    for figure in page.with_suffix("").glob("*.png"):
        assert (tmp_path / figure.name).exists(), f"the page's code does not draw {figure.name}"


@pytest.mark.parametrize("source", [each for each in SOURCES if ">>>" in each.read_text("utf-8")], ids=module_name)
def test_docstring_examples(source):
    """Read from the source, since doctest passes over a class whose `__module__` is its public name."""
    runner, names = doctest.DocTestRunner(), vars(importlib.import_module(module_name(source)))
    for node in ast.walk(ast.parse(source.read_text("utf-8"))):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            runner.run(doctest.DocTestParser().get_doctest(ast.get_docstring(node) or "", dict(names), "", "", 0))
    assert runner.tries and not runner.failures


def public_callables():
    for name in jaxreg.__all__:
        if not inspect.ismodule(value := getattr(jaxreg, name)):
            yield name, value
        else:
            yield from ((f"{name}.{each}", getattr(value, each)) for each in value.__all__)


@pytest.mark.parametrize(
    ("name", "value"), list(public_callables()), ids=lambda each: each if isinstance(each, str) else ""
)
def test_help_describes_every_parameter(name, value):
    assert value.__doc__ and not value.__doc__.startswith(f"{value.__name__}(")
    if inspect.isfunction(value) or hasattr(value, "get_params"):
        described = re.findall(r"^ +(?!\w+Error)(\w+): \S", value.__doc__, re.MULTILINE)
        assert set(described) == set(inspect.signature(value).parameters)


def test_version_is_that_of_the_changelog():
    assert re.search(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.MULTILINE)[1] == jaxreg.__version__


def layers_used(source):
    """By any form of import, and through the names of `import jaxreg`."""

    def layer_of(name):
        return jaxreg._HOMES.get(name, name).split(".")[0]

    for node in ast.walk(ast.parse(source.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (each.name.split(".")[1] for each in node.names if each.name.startswith("jaxreg."))
        elif isinstance(node, ast.ImportFrom) and node.module == "jaxreg":
            yield from (layer_of(each.name) for each in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("jaxreg."):
            yield node.module.split(".")[1]
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "jaxreg" and node.attr[0] != "_":
            yield layer_of(node.attr)


@pytest.mark.parametrize("layer", RANKS)
def test_imports_run_one_way(layer):
    for source in (each for each in SOURCES if module_name(each).split(".")[1] == layer):
        above = {used for used in layers_used(source) if RANKS[used] > RANKS[layer]}
        assert above == ({"tables"} if layer == "results" else set()), source  # `Fit.save` writes the model file


def test_every_module_has_a_layer():
    assert {module_name(each).split(".")[1] for each in SOURCES} == {"__init__", *RANKS}
