"""A fitted model with its encoding, and the JSON file that holds it."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from jaxreg.status import JaxregWarning
from jaxreg.stored import stored
from jaxreg.tables import saving
from jaxreg.tables.encoding import Encoding
from jaxreg.tables.options import DateOrder, Decimal, ModelName, Reading
from jaxreg.tables.predictor import Predictor, open_for_prediction
from jaxreg.tables.sources.opening import open_frame

FORMAT = "jaxreg-model"
VERSION = 2  # every key that version 1 lacks has a default, so one class reads both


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
        version: The version of the file format, 1 or 2.
        model: "ols", "ridge", "lasso", "elastic-net", "huber" or "quantile".
        target: The name of the column that it predicts.
        log_target: Whether it was fitted to the logarithm of the target. `predict` undoes that.
        lam: The strength of the penalty, on standardised features; 0 for least squares.
        l1_ratio: The fraction of `lam` that went to the L1 norm.
        n_rows: The number of rows that it was fitted to.
        intercept: The linear predictor where every feature is 0.
        coef: The coefficient of each feature, by name, in the units of the data.
        encoding: The columns that it needs, with their means, units and levels in training.
        columns: The columns of the training table, in order. Empty in version 1.
        header: Whether the training table had a header.
        q: The quantile that it predicts; None for any other model.
    """

    # Pickles hold these fields by position, so a new one goes last and has a default.
    model: ModelName
    target: str
    log_target: bool
    lam: float
    l1_ratio: float
    n_rows: int
    intercept: float
    coef: dict[str, float]
    encoding: Encoding
    columns: tuple[str, ...] = ()
    header: bool = True
    q: float | None = None

    def __post_init__(self) -> None:
        if self.coef.keys() != {name for name, _ in self.encoding.features()}:
            raise ValueError("the coefficients do not match the encoding")

    def __repr__(self) -> str:
        return f"Model({self.model}, target={self.target!r}, features={len(self.coef)}, lam={self.lam:g})"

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
            table: The path of a text or Parquet file, a glob of them, a pandas or polars data frame, or a dict of
                columns. Columns are matched by name, and those that the model does not use are ignored.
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

        Raises:
            ValueError: If no file matches, a column is absent, a cell cannot be read, or the table leaves doubt.
            TypeError: If `missing_codes` is a string and not a list.
            OSError: If a file cannot be opened.

        Warns:
            JaxregWarning: For each thing that it had to assume, such as the training mean for a missing number or the
                training average for a new level, and for a value that looks like a code for a missing one.
        """
        if isinstance(missing_codes, str):
            raise TypeError(f"missing_codes must be a list, as in [{missing_codes!r}]")
        reading = Reading(separator, encoding, decimal, dates, header, tuple(missing_codes))
        is_path = isinstance(table, str | os.PathLike)
        predictor = Predictor(self)
        blocks = predictor.blocks(
            open_for_prediction(self, [table], reading) if is_path else open_frame(table, reading)
        )
        predictions = np.concatenate([np.empty(0), *(values for _, values in blocks)])
        for note in predictor.notes():
            warnings.warn(note, JaxregWarning, stacklevel=2)
        return predictions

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
        path: A file written by `jaxreg fit`, `jaxreg run` or `Model.save`, in this release or an earlier one.

    Returns:
        The `Model`, whose `predict` takes a file or a data frame.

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
    raise ValueError(f"{path} is version {declared.version} of {declared.format!r}; this jaxreg reads {FORMAT} 1 and 2")
