"""Real tables, beside the peers that run in this process. No warm call should lose."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from importlib import import_module

import numpy as np

from benchmarks.cases import Case, Settings
from benchmarks.data import Data
from benchmarks.groups.blind import briefly
from benchmarks.race import Race
from benchmarks.report.lines import Comparison
from benchmarks.works import linear

_WORKS: dict[str, Callable[[Data], Race]] = {
    "OLS": linear.ols,
    "Ridge": linear.ridge,
    "Lasso": linear.lasso,
    "Lasso path": linear.path,
    "Lasso 10-fold CV": linear.lasso_cv,
    "Ridge leave-one-out": linear.leave_one_out,
    "Regression table": linear.regression_table,
}


def cases(settings: Settings) -> Iterator[Case]:
    for label, file, target, options in (
        ("Hitters", "Hitters.csv", "Salary", {"index_col": 0}),
        ("Ames, one-hot", "ames_train.csv", "SalePrice", {"index_col": 0}),
        ("gasoline", "gasoline.csv", "octane", {}),
        ("wine", "winequality-red.csv", "quality", {"sep": ";"}),
    ):
        data = cache(partial(_table, settings, file, target, options))
        for work, race in _WORKS.items():
            yield Case(work, label, partial(_measure, race, data))


def _measure(work: Callable[[Data], Race], data: Callable[[], Data]) -> list[Comparison]:
    return briefly(work(data())) if data().tall or work is not linear.regression_table else []


def _table(settings: Settings, file: str, target: str, options: Mapping[str, object]) -> Data:
    """Text columns become indicators, less one level each; a missing number becomes its column's mean."""
    pandas = import_module("pandas")
    table = pandas.read_csv(settings.file(file), **options).dropna(subset=target)
    y = table.pop(target).to_numpy(float)
    X = pandas.get_dummies(table, drop_first=True).astype(float)
    return Data(np.ascontiguousarray(X.fillna(X.mean()).loc[:, X.nunique() > 1]), y)
