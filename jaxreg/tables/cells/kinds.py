"""Whether a column holds numbers, dates or text."""

import re
from itertools import compress
from typing import Literal

import numpy as np
import polars as pl

from jaxreg.tables.cells import dates, numerals
from jaxreg.tables.cells.text import SHORT_COLUMN, as_text, is_word, stripped
from jaxreg.tables.messages import option

Kind = Literal["number", "date", "text"]
SAMPLE_CELLS = 5000


def kinds_in(cells: pl.DataFrame) -> dict[str, Kind]:
    """What most cells of each column hold. A column whose cells are all missing is left out."""
    maybe_numbers = cells.select(pl.selectors.string() | pl.selectors.numeric())  # all at once: columns may be many
    values = maybe_numbers.cast(pl.Float64, strict=False).to_numpy()
    finite = dict(zip(maybe_numbers.columns, np.isfinite(values).sum(axis=0), strict=True))
    maybe_days = set(compress(finite, dates.start_with_a_year(values[:SAMPLE_CELLS])))

    def kind(column: pl.Series) -> Kind | None:
        if column.name in maybe_days and dates.are_dates(_sample(column), fraction=0.9):
            return "date"
        if 2 * finite.get(column.name, 0) > len(column) - column.null_count():
            return "number"
        if _is_short_and_only_words(column):
            return "text"
        if (text := _sample(column)).is_empty():
            return None
        if 2 * text.str.contains("[0-9]").sum() <= len(text):
            return "number" if column.dtype.is_numeric() else "text"
        if 2 * text.str.contains(numerals.ANY_NUMBER).sum() > len(text):
            return "number"
        return "date" if dates.are_dates(text) else "number" if numerals.are_amounts(text) else "text"

    return {column.name: found for column in cells if (found := kind(column))}


def _is_short_and_only_words(column: pl.Series) -> bool:
    if column.dtype != pl.String or len(column) > SHORT_COLUMN:
        return False
    distinct = set(filter(None, column.to_list()))
    return any(map(is_word, distinct)) and not re.search("[0-9]", "".join(distinct))


def _sample(column: pl.Series) -> pl.Series:
    """The first cells that have a value."""
    for cells in column.head(2 * SAMPLE_CELLS), column:
        text = stripped(as_text(cells, f"leave it out with {option('drop')}")).drop_nulls()
        if len(text) >= SAMPLE_CELLS or len(cells) == len(column):
            break
    return text.head(SAMPLE_CELLS)
