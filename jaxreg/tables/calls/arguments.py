"""From the arguments of a call with a table to those of the same call with arrays."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from jaxreg.checks.frames import NotNumbers, as_matrix, as_numbers
from jaxreg.checks.labels import FeatureNames, as_frame, labelled, require_aligned
from jaxreg.checks.options import require_flag
from jaxreg.checks.splits import read_folds
from jaxreg.core.arrays import is_traced
from jaxreg.statistics.clusters import is_list_of_ways
from jaxreg.tables.calls import FOR_EACH_ROW, are_names
from jaxreg.tables.calls.columns import options_by_feature
from jaxreg.tables.calls.reading import read_frame, read_targets
from jaxreg.tables.sources.frames import Frame

Arguments = dict[str, Any]
_MAY_BE_TRACED = ("y", "sample_weight", "lam", "lams", "l1_ratio", "q")


def as_arrays(given: Arguments, parameters: Collection[str]) -> Arguments:
    """The `given` arguments of a function that takes these `parameters`, with a design matrix as X.

    That matrix carries its encoding with the names of its columns, which every result keeps.
    """
    given, formula = dict(given), given["X"] if isinstance(given["X"], str) else None
    table = given["X"] if formula is None else given.pop("y", None)
    if formula is None and as_frame(table, "X") is None:
        return given  # a name with no frame to look in, which the fit refuses
    if table is None:
        raise ValueError("a formula needs a data frame as the next argument, as in ols('y ~ x', frame)")
    as_frame(table, "X")  # refuses lazy frames and repeated names
    frame = Frame(table, "X" if formula is None else "the data frame")
    reserved = _take_named_columns(given, frame)
    _require_aligned(table, given)
    if formula is None and reserved:
        whole = as_frame(table, "X")
        rest = whole[:, [at for at, name in enumerate(frame.header.names) if name not in reserved]].to_native()
        try:
            as_matrix(rest)
        except NotNumbers:
            pass
        else:
            return given | {"X": rest}

    intercept = require_flag(given.get("fit_intercept", True), "fit_intercept")
    training = read_frame(frame, formula, reserved, given.get("sample_weight"), intercept)
    X = training.encode.features(training.raw, may_be_sparse=_takes_sparse(given, parameters))
    names = FeatureNames(training.names, training.encoding)
    if training.parsed:
        targets = tuple(each.text for each in training.parsed.targets)
        given["y"] = training.targets[0] if len(targets) == 1 else labelled(training.targets.T, targets)
        given["fit_intercept"] = training.intercept
        if (held_out := given.get("validation")) is not None and not isinstance(held_out, tuple | list):
            given["validation"] = held_out, read_targets(training.encoding, held_out)
    if training.complete is not None and not training.complete.all():
        if "window" in parameters:  # a window keeps its place, and has fewer rows that count
            X = _with_empty_rows(X, given, training.complete)
        else:
            _drop_rows(given, training.complete)
    columns = None if formula else [name for name in frame.header.names if name not in reserved]
    given |= options_by_feature(given, training.encoding, columns)
    if "terms" in parameters and given.get("terms") is None:
        given["terms"] = training.encoding.terms()
    return given | {"X": labelled(X, names)}


def _takes_sparse(given: Arguments, parameters: Collection[str]) -> bool:
    """Windows, groups, traced calls, and descent on the rows themselves all need a dense X."""
    descends = not {"optimizer", "optimizers"}.isdisjoint([*parameters, *given])
    if descends and (given.get("loss") is not None or given.get("batch_size") is not None):
        return False
    return {"window", "groups"}.isdisjoint(parameters) and not is_traced([given.get(x) for x in _MAY_BE_TRACED])


def _take_named_columns(given: Arguments, frame: Frame) -> list[str]:
    """Put columns in the place of their names. They are then features only if a formula names them."""
    taken = []

    def column(name: Any) -> Any:
        if not isinstance(name, str):
            return name
        taken.append(frame.header.find(name))
        return frame.column(name)

    for option in FOR_EACH_ROW:
        value: Any = given.get(option)
        if are_names(value) and (isinstance(value, str) or option == "clusters"):
            given[option] = column(value) if isinstance(value, str) else list(map(column, value))
    return taken


def _require_aligned(table: Any, given: Arguments) -> None:
    by_row: Arguments = {name: given.get(name) for name in ("y", *FOR_EACH_ROW, "folds")}
    if is_list_of_ways(clusters := by_row["clusters"]):
        by_row |= {f"clusters[{at}]": each for at, each in enumerate(clusters)}
    columns = {f"X[{name!r}]": each for name, each in table.items()} if isinstance(table, Mapping) else {"X": table}
    require_aligned(**columns, **by_row)


def _drop_rows(given: Arguments, kept: np.ndarray) -> None:
    """From each option that has a value for every row. Row numbers in (train, test) pairs are counted afresh."""

    def of_kept(values: Any, name: str) -> Any:
        if (frame := as_frame(values, name)) is not None and frame.shape[:1] == kept.shape:
            # It stays in its own library: NumPy would round a column of whole numbers with a gap in it to floats.
            return frame[np.flatnonzero(kept)].to_native()
        if isinstance(values, list | tuple) or not hasattr(values, "shape"):
            values = np.asarray(values, None if name == "sample_weight" or hasattr(values, "type") else object)
        if values.shape[:1] != kept.shape:
            raise ValueError(f"{name} must have a value for each of the {len(kept):,} rows, not shape {values.shape}")
        return values[np.flatnonzero(kept)]

    for name in FOR_EACH_ROW:
        if (values := given.get(name)) is not None:
            several = name == "clusters" and is_list_of_ways(values)
            given[name] = [of_kept(each, name) for each in values] if several else of_kept(values, name)
    for name in ("folds", "cv"):
        folds = given.get(name)
        if isinstance(folds, Iterator):
            folds = list(folds)
        if isinstance(folds, list | tuple) and folds and isinstance(folds[0], list | tuple):
            read_folds(folds, len(kept), 0)  # checks the row numbers
            rows, position = np.arange(len(kept)), kept.cumsum() - 1
            sides = ([rows[np.asarray(side)] for side in pair] for pair in folds)
            given[name] = [[position[side[kept[side]]] for side in pair] for pair in sides]
        elif hasattr(folds, "__len__") and not isinstance(folds, str):
            given[name] = of_kept(folds, name)


def _with_empty_rows(X: np.ndarray, given: Arguments, kept: np.ndarray) -> np.ndarray:
    """Put the dropped rows back, with no weight."""
    weights, position = given.get("sample_weight"), np.maximum(kept.cumsum() - 1, 0)
    given["sample_weight"] = kept * (1.0 if weights is None else as_numbers(weights, "sample_weight"))
    given["y"] = labelled(given["y"][position], getattr(given["y"], "feature_names", None))
    return X[position]
