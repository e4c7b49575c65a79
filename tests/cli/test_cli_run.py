import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cli_runner import fail, fit, predict, save, succeed
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression, Ridge

from jaxreg.cli.cache import enable_compilation_cache
from jaxreg.cli.commands import execute
from jaxreg.cli.output.page import Chart
from jaxreg.core import progress

CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Every chart is drawn. Only the `figures` are also laid out and encoded, which costs ten times as much."""
    render = Chart.render

    def run(name, *figures):
        def render_if_named(chart, form):
            if form == "png":
                if any(figure.endswith(f"-{chart.name}") for figure in figures):
                    return render(chart, form)
                chart.draw(Figure().subplots())
            return b""

        monkeypatch.setattr(Chart, "render", render_if_named)
        succeed("run", CONFIGS / f"{name}.toml", "--out", tmp_path)
        for figure in figures:
            assert (tmp_path / f"{figure}.png").read_bytes().startswith(b"\x89PNG")
        return json.loads((tmp_path / "results.json").read_text(encoding="utf-8"))

    return run


@pytest.fixture
def table(tmp_path):
    X = np.random.default_rng(0).normal(size=(30, 3))
    return save(tmp_path / "table.csv", a=X[:, 0], b=X[:, 1], y=X @ [1, 2, 1])


def test_compare_config_solvers_agree(run):
    *solved, unscaled = run("compare", "compare-loss", "compare-excess")["compare"]["rows"]
    X, y = load_diabetes(return_X_y=True, scaled=False)
    expected = LinearRegression().fit(X, y).coef_ * X.std(0)
    assert [row["name"] for row in solved] == ["auto", "qr", "svd", "normal", "gd", "momentum", "adam"]
    for row in solved:
        assert np.linalg.norm(row["coef"] * X.std(0) - expected) <= 1e-6 * np.linalg.norm(expected)
    assert unscaled["status"] == "NOT_CONVERGED"


def test_trajectories_config(run):
    rows = run("trajectories", "compare-trajectories")["compare"]["rows"]
    X, y = load_diabetes(return_X_y=True, scaled=False)
    assert_allclose([row["coef"] for row in rows], [LinearRegression().fit(X[:, 4:6], y).coef_] * 7, rtol=1e-5)


def test_vmapped_grid_config(run):
    path = run("lambda-grid", "path-path")["path"]
    X, y = load_diabetes(return_X_y=True, scaled=False)
    expected = [Ridge(lam * len(y)).fit(X / X.std(0), y).coef_ / X.std(0) for lam in path["lams"]]
    assert_allclose(np.transpose(list(path["coef"].values())), expected, rtol=1e-9)


def test_collinear_config(run):
    results = run("collinear")["compare"]
    assert_allclose([sum(row["coef"][:2]) for row in results["rows"]], 1, atol=0.01)
    assert "cannot tell some columns apart" in results["explanation"]


def test_sparse_config(run):
    for row in run("sparse")["compare"]["rows"]:
        assert np.flatnonzero(row["coef"]).tolist() == [0, 1, 2]


def test_quadratic_config(run):
    assert run("quadratic", "fit-curve")["fit"]["coef"] == pytest.approx({"x": -3, "x^2": 2}, abs=0.1)


def test_path_and_cv_configs(run):
    coef = run("path", "path-path")["path"]["coef"]
    assert min(coef, key=lambda name: np.flatnonzero(coef[name])[0]) == "bmi"  # as in Efron et al. (2004)
    result = run("cv", "fit-cv", "fit-path")["fit"]
    assert result["lam"] == result["cv"]["lams"][np.argmin(result["cv"]["mean_error"])]


def test_a_config_does_what_the_flags_do(table, tmp_path):
    config = tmp_path / "job.toml"
    config.write_text(
        '[data]\nfile = "tab*.csv"\ndrop = ["b"]\ndegree = 2\n'
        '[fit]\nmodel = "ridge"\nlam = 0.5\n'
        '[predict]\nfile = "table.csv"\n'
    )
    succeed("run", config, "--out", tmp_path / "out")
    by_flags = fit(table, "--drop", "b", "--degree", 2, "--model", "ridge", "--lam", 0.5, "--out", tmp_path / "m.json")
    assert json.loads((tmp_path / "out/results.json").read_text())["fit"] == by_flags
    assert_allclose(np.loadtxt(tmp_path / "out/predictions.csv", skiprows=1), predict(tmp_path / "m.json", table))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[data]\nfile = "table.csv"\n[fit]\nlamda = 1', "unknown field `lamda` - at `fit`"),
        ('[data]\nfile = "table.csv"\ndegree = "2"\n[fit]', "Expected `int`, got `str` - at `data.degree`"),
        ('[data]\ndataset = { name = "iris" }\n[fit]', "'iris'"),
        ("[data]\n[fit]", "either `file` or `dataset`"),
        ('[data]\nfile = "table.csv"', "nothing to do"),
        ('[data]\nfile = "table.csv"\n[compare]\nmodel = "lasso"', "needs a value of lam"),
        ("[data", "line 1|end of document"),
    ],
)
def test_config_mistakes_get_one_line(tmp_path, text, message):
    (tmp_path / "job.toml").write_text(text)
    line = fail("run", tmp_path / "job.toml", "--out", tmp_path / "out")
    assert any(part in line for part in message.split("|"))
    assert not (tmp_path / "out").exists()


def test_compare_command(table):
    result = json.loads(succeed("compare", table, "--target", "y", "--optimizers", "gd", "--json").out)
    assert result["feature_names"] == ["a", "b"]
    assert result["rows"][-1]["coef"] == pytest.approx(list(fit(table)["coef"].values()), rel=1e-5)


@pytest.mark.parametrize("command", ["fit", "compare"])
def test_output_suits_a_windows_1252_console(tmp_path, monkeypatch, command):
    x, noise = np.random.default_rng(0).normal(size=(2, 30))
    table = save(tmp_path / "t.csv", Größe=x, 价=2 * x, y=x + noise)
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    flags = ["--optimizers", "gd"] if command == "compare" else []
    assert execute([command, str(table), "--target", "y", *flags]) == 0
    out = console.buffer.getvalue().decode("cp1252")
    assert "Größe" in out
    assert "\\u4ef7" in out


def test_plain_fit_in_a_new_process_loads_nothing_heavy(table, tmp_path):
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "LC_ALL": "C", "PYTHONUTF8": "0"}
    command = [sys.executable, "-X", "importtime", "-m", "jaxreg", "fit", str(table), "--target", "y"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "coefficient" in done.stdout
    assert "polars" in loaded
    assert not loaded & {"sklearn", "matplotlib", "pandas", "scipy.stats", "optax"}


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions")
def test_compilation_cache_is_used_only_if_private(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path)})
    enable_compilation_cache()
    folder = Path(os.environ.pop("JAX_COMPILATION_CACHE_DIR"))
    assert (folder.parent, folder.stat().st_mode & 0o777) == (tmp_path, 0o700)
    folder.chmod(0o777)
    enable_compilation_cache()
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_at_a_terminal(table, capsys, monkeypatch, terminal):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    execute(["fit", str(table), "--target", "y", "--json"])
    out, err = capsys.readouterr()
    assert json.loads(out)["n_rows"] == 30
    assert ("Reading" in err) == terminal


def test_outliers_config_pulls_least_squares_away(run):
    results = run("outliers", "fit-curve")
    assert abs(results["fit"]["coef"]["x"] - 2) < 0.1 and results["fit"]["least_squares"]["coef"]["x"] < 1.2
    assert [row["status"] for row in results["compare"]["rows"]] == ["CONVERGED"] * 3
    assert max(row["coef_distance"] for row in results["compare"]["rows"]) < 1e-5
