"""A cell as text, and the spellings that always mean a missing value."""

import re

import polars as pl

from jaxreg.tables.sources.names import normalised

SHORT_COLUMN = 5000  # cells up to which Python is quicker than polars, each call of which takes 0.1 ms
_NO_TEXT = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "?"}
# Among numbers a few more spellings mean a gap. In a text column they are ordinary levels.
_NO_NUMBER = sorted({text.lower() for text in _NO_TEXT} | {"none", "nat", ".", "-"})


def has_text_form(column: pl.Series) -> bool:
    return not column.dtype.is_nested() and column.dtype not in (pl.Binary, pl.Object, pl.Duration)


def as_text(column: pl.Series, advice: str = "convert it to numbers or text") -> pl.Series:
    """The cells as strings. `advice` ends the error for a type that has no such form."""
    if not has_text_form(column):
        raise ValueError(f"column {column.name!r} has the type {column.dtype}; {advice}")
    return column.cast(pl.String)


def level_of(text: str | None) -> str | None:
    """The level of a category that a cell names, or None where it is missing."""
    if text is None or (text := normalised(text)) in _NO_TEXT:
        return None
    if text.lower() in ("true", "false"):
        return text.lower()
    return re.sub(r"^(-?\d+)\.0$", r"\1", text)  # a column of codes is saved as floats once one is missing


def is_word(text: str) -> bool:
    """Whether a cell starts with a letter, and is not a spelling of a missing number."""
    return text[:1].isalpha() and text.strip().lower() not in _NO_NUMBER


def stripped(text: pl.Series) -> pl.Series:
    """Cells without their padding, and null where they mark a missing value."""
    cell = pl.first().str.strip_chars().str.replace_many(["−", "–"], ["-", "-"])
    return text.to_frame().select(pl.when(~cell.str.to_lowercase().is_in(_NO_NUMBER)).then(cell)).to_series()
