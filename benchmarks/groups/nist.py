"""Correct digits in the worst coefficient of NIST's certified least-squares problems, given raw powers as columns."""

import json
import statistics
import subprocess
from collections.abc import Iterator
from decimal import Decimal
from functools import cache, partial
from importlib import import_module
from tempfile import NamedTemporaryFile

import numpy as np
from sklearn.linear_model import LinearRegression

import jaxreg
from benchmarks.cases import Case, Settings
from benchmarks.external import WORKERS
from benchmarks.report.lines import Digits

# The digits of the exact solution for the inputs as rounded to float64.
CEILINGS = {
    "Norris": 14.1,
    "Pontius": 13.5,
    "NoInt1": 14.7,
    "NoInt2": 15.0,
    "Filip": 7.6,
    "Longley": 14.6,
    "Wampler1": 15.0,
    "Wampler2": 13.2,
    "Wampler3": 15.0,
    "Wampler4": 15.0,
    "Wampler5": 15.0,
}


def cases(settings: Settings) -> Iterator[Case]:
    for name in CEILINGS:
        yield Case("NIST digits", name, partial(_measure, settings, name))
    yield Case("NIST digits", "mean", partial(_mean, settings))


def _mean(settings: Settings) -> list[Digits]:
    rows = [_measure(settings, name)[0].digits for name in CEILINGS]
    found = {solver: [value for row in rows if (value := row[solver]) is not None] for solver in rows[0]}
    means = {solver: statistics.mean(values) if values else None for solver, values in found.items()}
    return [Digits(means, statistics.mean(CEILINGS.values()))]


@cache
def _measure(settings: Settings, name: str) -> list[Digits]:
    certified = json.loads(settings.file("nist/certified.json").read_text())[name]
    table = np.loadtxt(settings.file(f"nist/{name}.csv"), delimiter=",", skiprows=1)
    y, X, intercept = table[:, 0], table[:, 1:], certified["intercept"]
    if X.shape[1] == 1:
        X = X ** np.arange(1, certified["degree"] + 1)
    design = np.column_stack([np.ones(len(y)), X]) if intercept else X

    def joined(coef: np.ndarray, constant: float) -> np.ndarray:
        return np.r_[constant, coef] if intercept else coef

    sklearn = LinearRegression(fit_intercept=intercept).fit(X, y)
    answers = {
        "jaxreg": joined(*jaxreg.ols(X, y, fit_intercept=intercept).params),
        "scikit-learn": joined(sklearn.coef_, sklearn.intercept_),
        "lstsq": np.linalg.lstsq(design, y, rcond=None)[0],
        "R lm": _lm(design, y),
        "statsmodels QR": _statsmodels(design, y),
    }
    digits = {solver: None if coef is None else _digits(coef, certified["coef"]) for solver, coef in answers.items()}
    return [Digits(digits, CEILINGS[name])]


def _digits(coef: np.ndarray, certified: list[str]) -> float:
    """NIST's log relative error, between 0 and the 15 digits that it certifies."""
    worst = max(abs(Decimal(float(ours)) / Decimal(true) - 1) for ours, true in zip(coef, certified, strict=True))
    return float(-np.log10(np.clip(float(worst), 1e-15, 1))) + 0.0


def _lm(design: np.ndarray, y: np.ndarray) -> np.ndarray | None:
    with NamedTemporaryFile() as file:
        np.column_stack([y, design]).T.tofile(file.name)
        try:
            printed = subprocess.check_output(["Rscript", str(WORKERS / "lm.R"), file.name, str(len(y))], text=True)
        except FileNotFoundError:
            return None
    return np.array(printed.split(), float)


def _statsmodels(design: np.ndarray, y: np.ndarray) -> np.ndarray | None:
    try:
        return import_module("statsmodels.regression.linear_model").OLS(y, design).fit(method="qr").params
    except ModuleNotFoundError:
        return None
