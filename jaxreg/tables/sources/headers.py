"""Whether the first row of a text file names the columns, and what to call them if it does not."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxreg.tables.messages import counted
from jaxreg.tables.sources.layout import NUMBER
from jaxreg.tables.sources.names import normalised

_GAPS = {"", "na", "n/a", "nan", "null", "?"}
_LONG_RUN = 8  # a row of data seldom has this many numbers in order


class TrainingHeader(NamedTuple):
    """What a model knows of the table that it was fitted to."""

    columns: Sequence[str]
    target: str
    header: bool

    def has_header(self, first_row: Sequence[str]) -> bool | None:
        """Whether a new file has a header, as far as training can tell. None leaves it to the file's own rows."""
        if not self.columns or {x.casefold() for x in self.columns} & {normalised(x).casefold() for x in first_row}:
            return True
        return None if self.header else False


def positional_names(width: int, training: TrainingHeader | None) -> list[str]:
    if training is None:
        return [f"column{position + 1}" for position in range(width)]
    if not training.columns:
        raise ValueError("this model needs a header, since it does not record the order of the columns")
    if width not in (len(training.columns), len(training.columns) - (training.target in training.columns)):
        raise ValueError(
            f"with no header it must have the {counted(len(training.columns), 'column')} of training, in order, "
            f"with or without the target; it has {width:,}"
        )
    return [name for name in training.columns if name != training.target or width == len(training.columns)]


def is_like_the_rest(first: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first row has digits in the same pattern as the rows below, in each column where they have one."""
    alike = False
    for top, *below in zip(first, *rows, strict=False):
        shapes = [_shape(cell) for cell in below if cell.strip().lower() not in _GAPS]
        usual = max(set(shapes), key=shapes.count, default="")
        if "0" in usual and 2 * shapes.count(usual) > len(shapes) and top.strip().lower() not in _GAPS:
            if _shape(top) not in shapes:
                return False
            alike = True
    return alike


def could_be_names(first: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether the numbers in the first row run in order, as years, wavelengths or positions do."""
    tops, unlike = [], 0
    for top, *below in zip(first, *rows, strict=False):
        values = [value for value in map(_value, below) if value is not None]
        if (number := _value(top)) is None:
            if top.strip() and top in below:
                return False
        elif values:
            tops.append(number)
            among_fractions = top.strip().isdigit() and not any(value.is_integer() for value in values)
            far = len(values) > 2 and abs(number - values[0]) > 3 * (max(values) - min(values))
            unlike += among_fractions or far
    years = len(tops) > 1 and all(1900 <= top <= 2100 and top.is_integer() for top in tops)
    positions = len(tops) > 1 and tops == list(range(len(tops)))
    in_order = bool((np.diff(tops) > 0).all() or (np.diff(tops) < 0).all())
    return in_order and (years or positions or len(tops) >= _LONG_RUN or unlike == len(tops) > 0)


def _shape(cell: str) -> str:
    return NUMBER.sub("0", cell.strip())


def _value(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".")) if NUMBER.fullmatch(cell.strip()) else None
    except ValueError:
        return None
