"""Inputs of many kinds, beside the peers that run in this process. No warm call should lose."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib import import_module

import numpy as np

from benchmarks import works
from benchmarks.cases import Case, Settings, Shape
from benchmarks.data import Data, draw
from benchmarks.race import Race, run_race
from benchmarks.report import Comparison


def _leave_one_out(data: Data, _: Sequence[str]) -> Race | None:
    """`RidgeCV` has another objective with weights, and the check asks for more digits than float32 holds."""
    return works.ridge_cv(data, True) if data.weights is None and not data.single_precision else None


def _regression_table(data: Data, _: Sequence[str]) -> Race | None:
    return works.regression_table(data) if data.tall and data.y.ndim == 1 else None


_WORKS: dict[str, Callable[[Data, Sequence[str]], Race | None]] = {
    "OLS": works.ols,
    "ridge": works.ridge,
    "lasso": works.lasso,
    "lasso path": works.path,
    "lasso CV": works.lasso_cv,
    "ridge leave-one-out": _leave_one_out,
    "regression table": _regression_table,
}
# Every `jit` row compiles for seconds, so the other interfaces run only where they could differ from the function.
_ALL: tuple[str, ...] = ("function", "estimator", "jit")


def cases(settings: Settings) -> Iterator[Case]:
    for label, make, through in _inputs(settings):
        data = cache(make)
        for work, race in _WORKS.items():
            yield Case(f"Untuned {work}", label, partial(_measure, race, data, through))


def _measure(work: Callable[..., Race | None], data: Callable[[], Data], through: Sequence[str]) -> list[Comparison]:
    race = work(data(), through)
    return run_race(replace(race, floor=None, patience=4, rounds=3), 1) if race else []


def _inputs(settings: Settings) -> Iterator[tuple[str, Callable[[], Data], Sequence[str]]]:
    usual, function = settings.shape(30_000, 60), works.FUNCTION
    for label, shape, through in (
        ("tiny", Shape(40, 4), _ALL),
        ("large", settings.shape(400_000, 50), _ALL),
        ("n ≈ p", settings.shape(330, 300), function),
        ("strong correlation", settings.shape(3000, 80, 0.99), function),
    ):
        yield f"{label}, {shape}", partial(draw, shape), through
    for label, change, through in (
        ("float32", _float32, ("function", "jit")),
        ("column-major", lambda data: replace(data, X=np.asfortranarray(data.X)), function),
        ("data frame", _frame, ("function", "estimator")),
        ("offsets and units", _offsets, function),
        ("weights", _weights, function),
    ):
        yield f"{label}, {usual}", partial(_varied, usual, change), through
    shape = settings.shape(5000, 60)
    yield f"20 targets, {shape}", partial(draw, shape, 20), function
    for label, file, target, options in (
        ("Hitters", "Hitters.csv", "Salary", {"index_col": 0}),
        ("Ames, one-hot", "ames_train.csv", "SalePrice", {"index_col": 0}),
        ("gasoline", "gasoline.csv", "octane", {}),
        ("wine", "winequality-red.csv", "quality", {"sep": ";"}),
    ):
        yield label, partial(_table, settings, file, target, options), function


def _varied(shape: Shape, change: Callable[[Data], Data]) -> Data:
    return change(draw(shape))


def _float32(data: Data) -> Data:
    return Data(data.X.astype(np.float32), data.y.astype(np.float32))


def _frame(data: Data) -> Data:
    return replace(data, X=import_module("pandas").DataFrame(data.X).add_prefix("x"))


def _offsets(data: Data) -> Data:
    """Each column lies 1,000 sd from zero, in units of its own."""
    return replace(data, X=(data.X + 1000) * np.geomspace(1e-3, 1e3, data.X.shape[1]))


def _weights(data: Data) -> Data:
    return replace(data, weights=np.random.default_rng(1).exponential(size=len(data.y)))


def _table(settings: Settings, file: str, target: str, options: Mapping[str, object]) -> Data:
    """Text columns become indicators, less one level each; a missing number becomes its column's mean."""
    pandas = import_module("pandas")
    table = pandas.read_csv(settings.file(file), **options).dropna(subset=target)
    y = table.pop(target).to_numpy(float)
    X = pandas.get_dummies(table, drop_first=True).astype(float)
    return Data(np.ascontiguousarray(X.fillna(X.mean()).loc[:, X.nunique() > 1]), y)
