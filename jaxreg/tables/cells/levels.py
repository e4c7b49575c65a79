"""The levels of a text column, and the signs that they are not what the user means."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from jaxreg.tables.cells.numerals import FEW_LEVELS
from jaxreg.tables.cells.text import SHORT_COLUMN, as_text, level_of
from jaxreg.tables.messages import option

_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")
_MONTH = r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\b"
_DATED = re.compile(rf"(?<!\d)(19|20)\d\d(?!\d)|{_MONTH}\W\d|\d\W{_MONTH}|^(q[1-4]\W|[1-4]q)\d\d$")
# More levels than this, if they differ mostly in their digits, are likelier to be numbers than categories.
_MANY_BANDS = 30  # that start with a digit, such as 20-24
_MANY_LABELS = 100  # that start with a letter, such as room 12


def levels_in(column: pl.Series, ignore_case: bool = False) -> tuple[list[str | None], np.ndarray]:
    """The level of each distinct text in a column, and (rows,) each cell's position in that list."""
    if len(column) <= SHORT_COLUMN:
        cells = as_text(column).to_list()
        position = {text: at for at, text in enumerate(dict.fromkeys(cells))}
        return _levels(position, ignore_case), np.fromiter(map(position.__getitem__, cells), int, len(cells))
    if column.dtype.is_integer() or column.dtype == pl.Enum:  # to write each row as text would take most of the time
        distinct = column.unique()
        levels, positions = levels_in(as_text(distinct), ignore_case)
        rows = column.to_physical().replace_strict(distinct.to_physical(), pl.Series(positions))
        return levels, rows.to_numpy()
    text = as_text(column).fill_null("")
    distinct = text.unique()
    return _levels(distinct, ignore_case), text.cast(pl.Enum(distinct)).to_physical().to_numpy()


def _levels(texts: Iterable[str | None], ignore_case: bool) -> list[str | None]:
    return [lower_case(level_of(text)) if ignore_case else level_of(text) for text in texts]


def in_order(levels: Iterable[str | None], declared: Sequence[str] = ()) -> list[str | None]:
    """In any declared order; or else as numbers if they all are, and otherwise as text. Missing comes last."""
    levels, position = list(levels), {level_of(text): at for at, text in reversed(list(enumerate(declared)))}
    are_numbers = all(_NUMBER.fullmatch(text) for text in levels if text)

    def key(text: str | None) -> tuple[Any, ...]:
        return text is None, position.get(text, len(declared)), float(text or 0) if are_numbers else 0, text

    return sorted(levels, key=key)


def lower_case(text: str | None) -> str | None:
    return text and text.lower()


def require_one_case(name: str, levels: Iterable[str | None]) -> None:
    """Refuse levels that differ only in letter case, since they may be one level or two."""
    spellings: dict[str, str] = {}
    for text in sorted(filter(None, levels)):
        if (other := spellings.setdefault(text.lower(), text)) != text:
            raise ValueError(
                f"column {name!r} has both {other!r} and {text!r}. Pass {option('ignore_case', [name])} if they are "
                f"one level, or {option('match_case', [name])} if they differ"
            )


def look_like_numbers(levels: Iterable[str | None]) -> bool:
    """Whether there are many levels, and they seem to be dates or numbers in a form that could not be read."""
    texts = [text.lower() for text in levels if text]
    dated = sum(bool(_DATED.search(text)) and len(re.findall(r"[^\W\d]+", text)) <= 3 for text in texts)
    if len(texts) > FEW_LEVELS and dated > 0.9 * len(texts):
        return True
    differ_in_digits = len({re.sub(r"\d", "", text) for text in texts}) < len(texts) / 4
    labelled = sum(text[0].isalpha() for text in texts) > len(texts) / 2
    return differ_in_digits and len(texts) > (_MANY_LABELS if labelled else _MANY_BANDS)
