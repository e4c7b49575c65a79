"""The names under which pickles refer to classes, so that a class can move between files.

A public class is stored as `jaxreg.Name`, and a part of one as `jaxreg.stored.Name`. Neither path ever changes.
"""

import functools
import sys
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

T = TypeVar("T", bound=type)

# Where each part is defined today.
_PARTS = {
    "Centre": "prediction",
    "Moments": "data.moments",
    "Factor": "data.factor",
    "TrainState": "fitting.training",
    "Progress": "solvers.descent.loop",
    "AccelerationState": "solvers.descent.optimizers",
    "Basis": "statistics.influence",
    "Collinearity": "statistics.dependencies",
    "Dependency": "statistics.dependencies",
    "Relation": "statistics.dependencies",
    "SolverResult": "comparison.table",
    "Encoding": "tables.encoding",
    "Number": "tables.encoding",
    "Date": "tables.encoding",
    "Category": "tables.encoding",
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

# For each dataclass, the fields that earlier pickles hold under another name: old to new.
_RENAMED_FIELDS = {"Inference": {"_spread": "_basis_covariance"}}


def stored(kind: T) -> T:
    """Mark a class that users may pickle. It must be exported by `jaxreg`, or listed in `_PARTS`."""
    kind.__module__ = __name__ if kind.__name__ in _PARTS else "jaxreg"
    if renamed := _RENAMED_FIELDS.get(kind.__name__):
        kind.__setstate__ = functools.partialmethod(_set_state, renamed)  # type: ignore[attr-defined]
    return kind


def _set_state(instance: Any, renamed: dict[str, str], state: dict[str, Any]) -> None:
    vars(instance).update({renamed.get(name, name): value for name, value in state.items()})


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
