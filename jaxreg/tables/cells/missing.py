"""Codes such as -999 that the user has declared to stand for a missing value."""

import re
from collections.abc import Iterable, Sequence

import polars as pl

from jaxreg.tables.cells.text import has_text_form
from jaxreg.tables.options import Values
from jaxreg.tables.sources.names import Header


def by_column(items: Values, header: Header, columns: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """The values for each of `columns` that has any. An item is COL=VALUE, or a VALUE for every column."""
    pairs: list[tuple[str, str]] = []
    for column, _, values in (str(item).rpartition("=") for item in items):
        if re.fullmatch(r"-?\d+,\d+", values):
            raise ValueError(f"{values!r} could be one value or two; write a decimal point, or give them one by one")
        pairs += [(column and header.find(column), value.strip()) for value in values.split(",")]
    found = {
        name: tuple(value for column, value in pairs if column in ("", header.get(name))) for name in columns if pairs
    }
    return {name: values for name, values in found.items() if values}


def cleared(cells: pl.DataFrame, codes: dict[str, tuple[str, ...]]) -> pl.DataFrame:
    return pl.DataFrame([without(column, codes.get(column.name, ())) for column in cells]) if codes else cells


def without(column: pl.Series, codes: Sequence[str]) -> pl.Series:
    """The column with null in place of the codes."""
    if not codes or not has_text_form(column):
        return column
    cell = pl.first()
    if column.dtype == pl.Float64:
        is_code = cell.is_in(as_numbers(codes))
    else:
        is_code = cell.cast(pl.String).str.strip_chars().is_in([*codes, *(f"{code}.0" for code in codes)])
    return column.to_frame().select(pl.when(~is_code).then(cell)).to_series()


def as_numbers(texts: Sequence[str]) -> list[float]:
    """Those of the texts that are numbers."""
    return pl.Series(texts, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls().to_list()
