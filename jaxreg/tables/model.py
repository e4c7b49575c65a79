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
VERSION = 2  # adds only keys with defaults, which mean what version 1 did


class _Stamp(msgspec.Struct, frozen=True):
    format: str
    version: int


@stored
class Model(_Stamp, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What `jaxreg fit` saves. `coef` maps each feature's name to its coefficient."""

    model: ModelName
    target: str
    log_target: bool
    lam: float
    l1_ratio: float
    n_rows: int
    intercept: float
    coef: dict[str, float]
    encoding: Encoding
    columns: tuple[str, ...] = ()  # of the training table, in order
    header: bool = True  # whether it had one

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
        """(rows,) predictions for a file, a glob, a data frame or a dict of columns, matched by name.

        Warns of what it had to assume, as for a level that training did not see.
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
        saving.write(Path(path), msgspec.json.format(msgspec.json.encode(self)) + b"\n")


def load(path: str | os.PathLike[str]) -> Model:
    """The model in a file that `jaxreg fit --out` wrote."""
    content = Path(path).read_bytes()
    try:
        stamp = msgspec.json.decode(content, type=_Stamp)
        if stamp.format == FORMAT and 1 <= stamp.version <= VERSION:
            return msgspec.json.decode(content, type=Model)
    except msgspec.DecodeError as error:
        raise ValueError(f"{path} is not a jaxreg model file: {error}") from None
    raise ValueError(f"{path} is version {stamp.version} of {stamp.format!r}; this jaxreg reads {FORMAT} 1 and 2")
