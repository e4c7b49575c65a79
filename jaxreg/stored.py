"""The names under which pickles refer to classes, so that a class can move between files.

A public class is stored as `jaxreg.Name`, and a part of one as `jaxreg.stored.Name`. Neither path ever changes.
"""

import functools
import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

T = TypeVar("T", bound=type)

# Where each part is defined today.
_PARTS = {
    "Centre": "prediction",
    "RowVector": "data.rows",
    "Moments": "data.moments",
    "Factor": "data.factor",
    "Backlog": "data.backlog",
    "TrainState": "fitting.descent.start",
    "Progress": "solvers.descent.state",
    "AccelerationState": "solvers.descent.optimizers",
    "Basis": "statistics.basis",
    "Collinearity": "statistics.dependencies",
    "Dependency": "statistics.dependencies",
    "Relation": "statistics.dependencies",
    "Contours": "comparison.contours",
    "SolverResult": "comparison.table",
    "Encoding": "tables.encoding",
    "Number": "tables.encoding",
    "Date": "tables.encoding",
    "Category": "tables.encoding",
    "FeatureNames": "checks.labels",
    "Formula": "tables.formulas.terms",
    "Term": "tables.formulas.terms",
    "Variable": "tables.formulas.terms",
    "Uncertainty": "tables.intervals",
    "Step": "tables.formulas.steps",
}

# The modules that pickles of 0.1.0 name, but that no longer define these classes.
_RELEASED = {
    "cli.encoding": ("Category", "Date", "Encoding", "Number"),
    "cli.model": ("Model",),
    "fitting.comparison_table": ("Comparison", "SolverResult"),
    "fitting.dependencies": ("Collinearity", "Dependency", "Relation"),
    "fitting.influence": ("Basis",),
    "fitting.regression_table": ("Inference",),
    "solvers.optimizers": ("AccelerationState",),
}


def _with_split_means(state: dict[str, Any]) -> dict[str, Any]:
    """0.1.0 held the means of X and y in one array."""
    split, p = find(_PARTS, "RowVector"), state["xy"].shape[-2]
    joined = {name: state[name] for name in ("origin", "offset") if not isinstance(state[name], split)}
    return state | {name: split(both[..., :p], both[..., p:]) for name, both in joined.items()}


def _renamed(old: str, new: str, state: dict[str, Any]) -> dict[str, Any]:
    return {new if name == old else name: value for name, value in state.items()}


# For each dataclass whose fields have changed, what turns any earlier state into today's.
_MIGRATIONS: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {
    "Moments": _with_split_means,
    "Inference": functools.partial(_renamed, "_spread", "_basis_covariance"),
    "Basis": functools.partial(_renamed, "level", "constant"),
}


def stored(kind: T) -> T:
    """Mark a class that users may pickle. It must be exported by `jaxreg`, or listed in `_PARTS`."""
    kind.__module__ = __name__ if kind.__name__ in _PARTS else "jaxreg"
    if migrate := _MIGRATIONS.get(kind.__name__):
        kind.__setstate__ = lambda instance, state: vars(instance).update(migrate(state))  # type: ignore[attr-defined]
    return kind


def find(names: Any, name: str) -> type:
    """The class that is stored as `name`, if that is one of `names`. It serves as a module's `__getattr__`."""
    if name not in names:
        raise AttributeError(name)
    return getattr(import_module(f"jaxreg.{_PARTS[name]}" if name in _PARTS else "jaxreg"), name)


__getattr__ = functools.partial(find, _PARTS)


def register_released_modules() -> None:
    """Let `pickle` import the modules of earlier releases. Nothing loads until it asks one of them for a class."""
    for path, names in _RELEASED.items():
        module = sys.modules[f"jaxreg.{path}"] = ModuleType(f"jaxreg.{path}")
        vars(module)["__getattr__"] = functools.partial(find, names)
