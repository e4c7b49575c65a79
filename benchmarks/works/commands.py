"""The command line, from a new process to its output, beside a script on pandas and scikit-learn or statsmodels.

`jaxreg fit` also measures the error on ten folds, which the script does not. Its first call has an empty compilation
cache. Each function takes an empty folder to work in.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import jaxreg
from benchmarks.accuracy import distance, matches_solution, ridge_solution, small_gap
from benchmarks.data import Data
from benchmarks.external import WORKERS
from benchmarks.race import Contender, Race
from benchmarks.works import clustered, formulas, prediction, robust
from benchmarks.works.interfaces import FUNCTION
from benchmarks.works.linear import L1_RATIO, RIDGE_LAM

Output = dict[str, Any]  # what `jaxreg fit --json` prints, or the part of it that the script does


def python(*arguments: str, **environment: str) -> str:
    return subprocess.check_output([sys.executable, *arguments], text=True, env=os.environ | environment)


def ols(data: Data, folder: Path, engines: Sequence[str] = ("c",)) -> Race:
    check = matches_solution(data, 0)
    return _fit(_table(data), folder, {}, lambda output: check(_coef(data, output)), engines=engines)


def ridge(data: Data, folder: Path) -> Race:
    check = matches_solution(data, RIDGE_LAM)
    return _fit(_table(data), folder, {"model": "ridge", "lam": RIDGE_LAM}, lambda output: check(_coef(data, output)))


def lasso(data: Data, folder: Path) -> Race:
    return _with_l1(data, folder, {"model": "lasso", "lam": data.lams[0] / 10})


def elastic_net(data: Data, folder: Path) -> Race:
    return _with_l1(data, folder, {"model": "elastic-net", "lam": data.lams[0] / 10, "l1-ratio": L1_RATIO})


def lasso_cv(data: Data, folder: Path) -> Race:
    """The two sides shuffle their own folds, so each is judged at the λ that it chose."""
    return _with_l1(data, folder, {"model": "lasso", "lam": "cv"})


def polynomial(data: Data, folder: Path) -> Race:
    """The two sides name their terms differently, so the check is of the linear ones."""
    powers, fitted = prediction.polynomial_solution(data)
    expected = np.linalg.lstsq(powers, fitted)[0][1 : 1 + len(data.scale)] * data.scale
    flags = {"degree": prediction.DEGREE}
    return _fit(_table(data), folder, flags, lambda output: distance(_coef(data, output), expected) / 1e-8)


def huber(data: Data, folder: Path) -> Race:
    check, scale = robust.huber(data, FUNCTION).check, jaxreg.huber(data.X, data.y).scale

    def judge(output: Output) -> float:
        return check(np.r_[_terms(data, output), robust.THRESHOLD * output.get("scale", scale)])

    return _fit(_table(data), folder, {"model": "huber"}, judge, 1e-5)


def quantile(data: Data, folder: Path, q: float) -> Race:
    check = robust.quantile(data, FUNCTION, q).check
    return _fit(_table(data), folder, {"model": "quantile", "q": q}, lambda output: check(_terms(data, output)), 1e-6)


def clusters(data: Data, folder: Path, count: int) -> Race:
    data, labels = clustered.panel(data, (count,))
    check = clustered.matches_definition(data, labels)
    table = _table(data).with_columns(g=labels[0])
    return _fit(table, folder, {"clusters": "g"}, lambda output: check(_stderr(data, output, "(intercept)")))


def formula(data: Data, folder: Path, levels: int) -> Race:
    frame, text, check = formulas.problem(data, levels, "g")

    def judge(output: Output) -> float:
        return check((_coef(data, output) / data.scale, _stderr(data, output)))

    return _fit(pl.from_pandas(frame), folder, {"formula": text}, judge)


def predict(data: Data, folder: Path) -> Race:
    file, model, out = (str(folder / name) for name in ("table.csv", "model.json", "predictions.csv"))
    _table(data).write_csv(file)
    python("-m", "jaxreg", "fit", file, "--target", "y", "--out", model, XDG_CACHE_HOME=str(folder))
    expected = data.Z @ ridge_solution(data, 0)[0] + data.y.mean()

    def read(_: str) -> np.ndarray:
        return pl.read_csv(out)["prediction"].to_numpy()

    ours = Contender("command line", partial(python, "-m", "jaxreg", "predict", model, file, "--out", out), read)
    peer = Contender("pandas", partial(python, str(WORKERS / "pandas_predict.py"), model, file, out), read)
    return Race([ours], [peer], lambda found: distance(found, expected) / 1e-8)


def _with_l1(data: Data, folder: Path, flags: dict[str, Any]) -> Race:
    def check(output: Output) -> float:
        return small_gap(data, np.array([output["lam"]]), flags.get("l1-ratio", 1))(_coef(data, output))

    return _fit(_table(data), folder, flags, check, 1e-6)


def _fit(
    table: pl.DataFrame,
    folder: Path,
    flags: dict[str, Any],
    check: Callable[[Output], float],
    tolerance: float | None = None,
    engines: Sequence[str] = ("c",),
) -> Race:
    table.write_csv(file := str(folder / "table.csv"))
    given = [f"--{name}={value}" for name, value in flags.items()]
    target = [] if "formula" in flags else ["--target=y"]
    ours = partial(python, "-m", "jaxreg", "fit", file, *target, *given, "--json", XDG_CACHE_HOME=str(folder))

    def script(engine: str, tolerance: float = 0) -> str:
        return python(str(WORKERS / "pandas_fit.py"), file, *given, f"--engine={engine}", f"--tol={tolerance}")

    names = {"c": "pandas script", "pyarrow": "pandas script, pyarrow"}
    peers = [Contender(names[engine], partial(script, engine), json.loads, tolerance) for engine in engines]
    return Race([Contender("command line", ours, json.loads)], peers, check)


def _table(data: Data) -> pl.DataFrame:
    return pl.DataFrame(data.X, data.names, orient="row").with_columns(y=data.y)


def _coef(data: Data, output: Output) -> np.ndarray:
    return np.array([output["coef"][name] for name in data.names]) * data.scale


def _terms(data: Data, output: Output) -> np.ndarray:
    """The intercept and the coefficients for centred, scaled data."""
    coef = _coef(data, output)
    return np.r_[output["intercept"] + data.X.mean(0) / data.scale @ coef - data.y.mean(), coef]


def _stderr(data: Data, output: Output, *first: str) -> np.ndarray:
    return np.array([output["inference"]["stderr"][name] for name in (*first, *data.names)])
