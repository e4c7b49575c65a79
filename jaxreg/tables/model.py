"""A fitted model with its encoding, and the JSON file that holds it."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from jaxreg.status import JaxregWarning, warn
from jaxreg.stored import stored
from jaxreg.tables import saving
from jaxreg.tables.encoding import Encoding
from jaxreg.tables.intervals import Uncertainty
from jaxreg.tables.options import Count, DateOrder, Decimal, IntervalKind, ModelName, Reading
from jaxreg.tables.predictor import Interval, Predictor, open_for_prediction
from jaxreg.tables.sources.opening import open_frame

FORMAT = "jaxreg-model"
VERSION = 3  # every key that an earlier version lacks has a default, so one class reads them all
Numbers = float | list[float | None]  # a list has one for each fit and target; None is NaN


class _Versioned(msgspec.Struct, frozen=True):
    """The keys that are read first, so that a file of a later version is refused as such."""

    format: str
    version: int


@stored
class Model(_Versioned, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A linear model, with the encoding that turns a table's columns into its features. `jaxreg.load` returns one.

    The attributes are the keys of the model file.

    Attributes:
        format: "jaxreg-model".
        version: The version of the file format, 1 to 3.
        model: "ols", "ridge", "lasso", "elastic-net", "huber" or "quantile". None from `Fit.save`, as are `lam`,
            `l1_ratio` and `n_rows`.
        target: The name of the column that it predicts, or the left side of its formula.
        log_target: Whether it was fitted to the logarithm of the target. `predict` undoes that.
        lam: The strength of the penalty, on standardised features; 0 for least squares.
        l1_ratio: The fraction of `lam` that went to the L1 norm.
        n_rows: The number of rows that it was fitted to.
        intercept: The linear predictor where every feature is 0. With `fits` or `targets`, a flat list of them.
        coef: The coefficient of each feature, by name, in the units of the data; likewise.
        encoding: The columns that it needs, with their means, units and levels in training, and any formula.
        columns: The columns of the training table, in order. Empty in version 1.
        header: Whether the training table had a header.
        q: The quantile that it predicts; None for any other model.
        by_position: Whether it was fitted to an array, so that a table's columns are taken in order.
        fits: The leading axes of a path or a batch of fits.
        fit_labels: The λ or the group of each of those.
        targets: The name of each target, if y was 2-D.
        uncertainty: What `predict_interval` needs, if `jaxreg fit` had standard errors.
    """

    # Pickles hold these fields by position, so a new one goes last and has a default.
    model: ModelName | None
    target: str
    log_target: bool
    lam: float | None
    l1_ratio: float | None
    n_rows: int | None
    intercept: Numbers
    coef: dict[str, Numbers]
    encoding: Encoding
    columns: tuple[str, ...] = ()
    header: bool = True
    q: float | None = None
    by_position: bool = False
    fits: tuple[Count, ...] = ()
    fit_labels: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    uncertainty: Uncertainty | None = None

    def __post_init__(self) -> None:
        names = (feature.name for feature in self.encoding.features())
        if not len(self.coef) == self.encoding.width == len(set(filter(self.coef.__contains__, names))):
            raise ValueError("the coefficients do not match the encoding")
        count = math.prod(self.fits) * (len(self.targets) or 1) if self.fits or self.targets else None
        sizes = {len(each) if isinstance(each, list) else None for each in (self.intercept, *self.coef.values())}
        if sizes != {count} or (self.fit_labels and self.fits != (len(self.fit_labels),)):
            raise ValueError("the coefficients do not match the fits and targets")
        if self.uncertainty and (count or len(self.uncertainty.centre) != len(self.coef)):
            raise ValueError("the uncertainty does not match the coefficients")

    def __repr__(self) -> str:
        shown = [self.model, self.target and f"target={self.target!r}", f"features={len(self.coef)}"]
        shown += [f"fits={self.fits}"] * bool(self.fits) + ([] if self.lam is None else [f"lam={self.lam:g}"])
        return f"Model({', '.join(filter(None, shown))})"

    def predict(
        self,
        table: Any,
        *,
        separator: str | None = None,
        encoding: str | None = None,
        decimal: Decimal | None = None,
        dates: DateOrder | None = None,
        header: bool | None = None,
        missing_codes: Sequence[str | float] = (),
    ) -> np.ndarray:
        """Predict the target for each row of a table, encoded as the training rows were.

        The options are needed only where the table leaves doubt, and the error then names the one to pass.

        Args:
            table: The path of a text, Parquet or Excel file, a glob of them, a data frame, or a dict of columns.
                Columns are matched by name, and those that the model does not use are ignored. Or an array (…, p)
                of the features, in the order of `coef`.
            separator: The character between the fields of a text file, or "tab". None detects it.
            encoding: The name of a text file's encoding. None detects UTF-8, UTF-16 and Windows-1252.
            decimal: "point" or "comma", the decimal mark of numbers that are written as text. None detects it.
            dates: "day-first" or "month-first", for dates such as 01/02/2024. None takes the order that the table
                shows, or else that of training.
            header: Whether the first row of a text file names the columns. None detects it. A file with no header
                must have the columns of training in their order, with or without the target.
            missing_codes: Values that stand for a missing one, besides those declared in training. Each applies to
                every column, as -999 does, or to one, as "age=-1" does.

        Returns:
            (n,) float64 NumPy array of predictions, in the order of the rows and the units of the target.
            As from `Fit.predict`, any `fits` come before that axis, and any `targets` after it.

        Raises:
            ValueError: If no file matches, a column is absent, a cell cannot be read, or the table leaves doubt.
            TypeError: If `missing_codes` is a string and not a list.
            OSError: If a file cannot be opened.

        Warns:
            JaxregWarning: For each thing that it had to assume, such as the training mean for a missing number or the
                training average for a new level, and for a value that looks like a code for a missing one.
        """
        reading = _reading(separator, encoding, decimal, dates, header, missing_codes)
        values, rows = self._outputs(table, reading, None)
        values = np.moveaxis(values.reshape(len(values), *self.fits, len(self.targets) or 1), 0, len(self.fits))
        return values.reshape(self.fits + rows + (len(self.targets),) * bool(self.targets))[()]

    def predict_interval(
        self, table: Any, *, level: float = 0.95, kind: IntervalKind = "observation", **options: Any
    ) -> np.ndarray:
        """Bounds around each prediction, as `Inference.predict_interval` gives them, for a model from `jaxreg fit`.

        Args:
            table: As for `predict`.
            level: The probability that an interval covers its value.
            kind: "observation" for a new value of the target, with the noise of a row of weight 1, or "mean".
            **options: Those of `predict`.

        Returns:
            (n, 2) lower and upper bounds. NaN, with a warning, where the training rows do not determine them.

        Raises:
            ValueError: As `predict` does, and if the model has no `uncertainty`.
        """
        values, rows = self._outputs(table, _reading(**options), Interval(kind, level))
        return values[:, 1:].reshape(*rows, 2)

    def _outputs(self, table: Any, reading: Reading, interval: Interval | None) -> tuple[np.ndarray, tuple[int, ...]]:
        """(n, outputs), and the shape that the rows came in."""
        predictor = Predictor(self, interval)
        if _is_array(table):
            X, rows = _features(table, len(self.coef))
            values = predictor.of_features(X.toarray() if interval and hasattr(X, "toarray") else X)
        else:
            if isinstance(table, str | os.PathLike):
                opened = open_for_prediction(self, [table], reading)
            else:
                columns = None if self.by_position else [column.name for column in self.encoding.columns]
                opened = open_frame(table, reading, columns=columns)
            values = np.concatenate([np.empty((0, predictor.outputs)), *(x for _, x in predictor.blocks(opened))])
            rows = values.shape[:1]
        for note in predictor.notes():
            warn(note, JaxregWarning)
        return values, rows

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, for `jaxreg.load` and `jaxreg predict`.

        Args:
            path: The file to write. One that exists is replaced only once the new one is complete.

        Raises:
            OSError: If the file cannot be written.
        """
        saving.write(Path(path), msgspec.json.format(msgspec.json.encode(self)) + b"\n")


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model file. It holds only JSON, so opening it runs no code.

    Args:
        path: A file written by `jaxreg fit`, `jaxreg run`, `Fit.save` or `Model.save`, of any release so far.

    Returns:
        The `Model`, whose `predict` takes a file, a data frame or an array.

    Raises:
        ValueError: If the file is not a jaxreg model, is damaged, or is of a later version.
        OSError: If the file cannot be opened.
    """
    content = Path(path).read_bytes()
    try:
        declared = msgspec.json.decode(content, type=_Versioned)
        if declared.format == FORMAT and 1 <= declared.version <= VERSION:
            return msgspec.json.decode(content, type=Model)
    except msgspec.DecodeError as error:
        raise ValueError(f"{path} is not a jaxreg model file: {error}") from None
    readable = f"{FORMAT} 1 to {VERSION}"
    raise ValueError(f"{path} is version {declared.version} of {declared.format!r}; this jaxreg reads {readable}")


def _reading(
    separator: str | None = None,
    encoding: str | None = None,
    decimal: Decimal | None = None,
    dates: DateOrder | None = None,
    header: bool | None = None,
    missing_codes: Sequence[str | float] = (),
) -> Reading:
    if isinstance(missing_codes, str):
        raise TypeError(f"missing_codes must be a list, as in [{missing_codes!r}]")
    return Reading(separator, encoding, decimal, dates, header, tuple(missing_codes))


def _is_array(table: Any) -> bool:
    if isinstance(table, list | tuple):
        return not (table and isinstance(table[0], Mapping))
    return hasattr(table, "shape") and not (hasattr(table, "columns") or hasattr(table, "name"))


def _features(array: Any, p: int) -> tuple[Any, tuple[int, ...]]:
    from jaxreg.checks.frames import as_rows, require_finite  # these load JAX, which a table does without

    X, rows = as_rows(array, p)
    if X.shape[1] != p:
        raise ValueError(f"the array has {X.shape[1]} columns, but the model has {p} features")
    if rows != (0,):
        require_finite(X, "the array")
    return X if hasattr(X, "toarray") else np.asarray(X, float), rows
