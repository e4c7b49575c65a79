"""What the text in a cell means: a number, a date, a category or nothing."""

import math
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl

from jaxreg.cli.names import tidy
from jaxreg.cli.options import DateOrder, Decimal, Reading
from jaxreg.cli.tables import Block, Part

Kind = Literal["number", "date", "text"]

_NO_TEXT = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "?"}
# These last can be categories, but not numbers.
_NO_NUMBER = sorted({text.lower() for text in _NO_TEXT} | {"none", "nat", ".", "-"})
_SAMPLE_CELLS = 5000

_SPACES = r" '’\u00a0\u202f"
_MARKS: dict[Decimal, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}  # decimal, thousands
_NUMBER = {
    style: rf"^[-+]?(([0-9]+|[1-9][0-9]{{0,2}}([{group}{_SPACES}][0-9]{{3}})+)"
    rf"([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?$"
    for style, (mark, group) in _MARKS.items()
}
# Numbers with a unit, and the negatives of accountants: a numeric column, though not one that can be read.
_AMOUNT = r"^(-?[$€£¥]\s?-?\d[\d.,]*|-?\d[\d.,]*(\s?[$€£¥%]|\s[\pL°]{1,4})|\(\d[\d.,]*\)|\d[\d.,]*-)$"

_DATE = (
    r"^(?<day>[\w./, -]+?)"
    r"(?:,?[ T](?<h>[01]?[0-9]|2[0-3]):(?<m>[0-5][0-9])(?::(?<s>[0-6][0-9](?:\.[0-9]+)?))?"
    r" ?(?<half>[AaPp][Mm])? ?(?:Z|UTC|(?<zone_h>[-+][0-9]{2}):?(?<zone_m>[0-9]{2})?)?)?$"
)
_DAY_SHAPE = r"^([0-9]{1,4}|\pL{3,9})[-./ ]([0-9]{1,4}|\pL{3,9})([-./, ]+[0-9]{1,4})?\b"
_ISO_FORMATS = ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.fZ")
_PLAIN_DAYS = ("%Y-%m-%d", "%d-%B-%Y", "%B-%d-%Y", "%d-%B-%y", "%Y-%m", "%B-%Y")
_DAY_FORMATS: dict[DateOrder, tuple[str, ...]] = {
    "day-first": (*_PLAIN_DAYS, "%d-%m-%Y", "%d-%m-%y"),
    "month-first": (*_PLAIN_DAYS, "%m-%d-%Y", "%m-%d-%y"),
}


def as_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object, pl.Duration):
        raise ValueError(f"column {column.name!r} has the type {column.dtype}; leave it out with --drop")
    return column.cast(pl.String)


def level(text: str | None) -> str | None:
    """The category that a cell names, or None where it is missing."""
    if text is None or (text := tidy(text)) in _NO_TEXT:
        return None
    if text.lower() in ("true", "false"):
        return text.lower()
    return re.sub(r"^(-?\d+)\.0$", r"\1", text)  # a column of codes is saved as floats once one is missing


def kinds_in(cells: pl.DataFrame) -> dict[str, Kind]:
    """What most cells of each column hold. A column whose cells are all missing is left out."""
    numbers = cells.select(pl.col(pl.String).cast(pl.Float64, strict=False))  # all at once: columns may be many
    finite = dict(zip(numbers.columns, np.isfinite(numbers.to_numpy()).sum(axis=0), strict=True))
    kinds = {
        column.name: "number" if 2 * finite.get(column.name, 0) > len(column) - column.null_count() else _kind(column)
        for column in cells
    }
    return {name: kind for name, kind in kinds.items() if kind}


def _kind(column: pl.Series) -> Kind | None:
    if column.dtype.is_numeric():
        return None if np.isnan(column.cast(pl.Float64).to_numpy()).all() else "number"
    text = _present(as_text(column)).drop_nulls().head(_SAMPLE_CELLS)
    if text.is_empty():
        return None
    if 2 * text.str.contains("|".join([*_NUMBER.values(), _AMOUNT])).sum() > len(text):
        return "number"
    if 2 * text.str.contains(_DAY_SHAPE).sum() > len(text) and any(
        2 * _days(text, order).count() > len(text) for order in _DAY_FORMATS
    ):
        return "date"
    return "text"


class CellReader:
    """Reads numbers and dates, and holds each file to the one way of writing them that it shows first.

    `usual_dates` settles dates such as 01/02/2024 in a file that does not.
    """

    def __init__(self, reading: Reading, usual_dates: dict[str, DateOrder] | None = None) -> None:
        self.reading = reading
        self.usual_dates = dict(usual_dates or {})
        self._decimal: dict[Part, Decimal] = {}
        self._dates: dict[tuple[Part, str], DateOrder] = {}

    def read(self, block: Block, kinds: dict[str, Kind]) -> pl.DataFrame:
        """Float columns, null or NaN where missing. A date is a count of days since 1970."""
        names = [name for name, kind in kinds.items() if kind == "number"]
        columns = dict(zip(names, self._numbers(block, names), strict=True))
        columns |= {name: self._date(block, name) for name, kind in kinds.items() if kind == "date"}
        return pl.DataFrame({name: columns[name] for name in kinds})

    def has_decimal_point(self, part: Part) -> bool:
        return (self.reading.decimal or self._decimal.get(part)) == "point"

    def _numbers(self, block: Block, names: Sequence[str]) -> list[pl.Series]:
        if not names:
            return []
        cells = [block.cells.get_column(name) for name in names]
        cells = [column if column.dtype.is_numeric() else as_text(column) for column in cells]
        decimal = self._decimal_mark(block, [column for column in cells if column.dtype == pl.String])
        columns = list(cells)
        if any(column.dtype != pl.Float64 for column in cells):
            columns = pl.DataFrame(cells).select(pl.all().cast(pl.Float64, strict=False)).get_columns()
        for at, (raw, values) in enumerate(zip(cells, columns, strict=True)):
            if raw.dtype == pl.String and (decimal == "comma" or values.null_count() > raw.null_count()):
                text = _present(raw)
                columns[at] = values = _number(text, decimal)
                _require(block, raw, values.is_not_null() | text.is_null(), f"a number with a decimal {decimal}")
            if not math.isfinite(values.sum()):
                _require(block, raw, ~values.is_infinite(), "a finite number")
        return columns

    def _decimal_mark(self, block: Block, columns: list[pl.Series]) -> Decimal:
        if known := self.reading.decimal or self._decimal.get(block.part):
            return known
        if not columns:
            return "point"
        text = pl.concat(columns).drop_nulls()
        text = text.filter(text.str.contains_any([".", ","]))
        text = _present(text.gather_every(1 + len(text) // _SAMPLE_CELLS))
        point, comma = (text.str.contains(_NUMBER[style]) for style in _MARKS)
        only_point, only_comma = (point & ~comma).sum(), (comma & ~point).sum()
        if only_point or only_comma:
            return self._decimal.setdefault(block.part, "comma" if only_comma > only_point else "point")
        for value in text.filter(point & comma):
            self._decimal[block.part] = "point"
            # Semicolons come from places where 1.234 is a whole number.
            if "," in value or block.part.separator == ";":
                column = next(column for column in columns if (_present(column) == value).any())
                raise ValueError(
                    f"{block.cell((_present(column) == value).arg_true()[0], column.name)}: the mark in "
                    f"{value!r} could be decimal or for thousands. Pass --decimal point or --decimal comma"
                )
        return "point"

    def _date(self, block: Block, name: str) -> pl.Series:
        if (days := _iso_days(raw := block.cells.get_column(name))) is not None:
            return days
        raw = as_text(raw)
        text = _present(raw)
        order = self.reading.dates or self._dates.get((block.part, name))
        if order:
            days = _days(text, order)
        else:
            days, other = _days(text, "day-first"), _days(text, "month-first")
            if days.count() != other.count():
                order = "day-first" if days.count() > other.count() else "month-first"
            elif (differ := days != other).any() and not (order := self.usual_dates.get(name)):
                row = differ.arg_true()[0]
                raise ValueError(
                    f"{block.cell(row, name)}: {raw[row]!r} could have the day or the month first. "
                    "Pass --dates day-first or --dates month-first"
                )
            days = other if order == "month-first" else days
        if order:
            self.usual_dates[name] = self._dates[block.part, name] = order
        _require(block, raw, days.is_not_null() | text.is_null(), f"a {order} date" if order else "a date")
        return days


class UnreadableCell(ValueError):
    """A cell that does not hold what the rest of its column holds."""

    def __init__(self, message: str, column: str) -> None:
        super().__init__(message)
        self.column = column


def _require(block: Block, raw: pl.Series, readable: pl.Series, wanted: str) -> None:
    if not readable.all():
        row = (~readable).arg_true()[0]
        if not re.search(r"\d[.,]\d", str(raw[row])):
            wanted = wanted.split(" with ")[0]
        raise UnreadableCell(f"{block.cell(row, raw.name)}: {str(raw[row])[:60]!r} is not {wanted}", raw.name)


def _present(text: pl.Series) -> pl.Series:
    """Cells without their padding, and null where they mark a missing value."""
    cell = pl.first().str.strip_chars().str.replace("−", "-", literal=True)
    return text.to_frame().select(pl.when(~cell.str.to_lowercase().is_in(_NO_NUMBER)).then(cell)).to_series()


def _number(text: pl.Series, decimal: Decimal) -> pl.Series:
    mark, group = _MARKS[decimal]
    cell = pl.first()
    plain = cell.str.replace_all(f"[{group}{_SPACES}]", "").str.replace(mark, ".", literal=True)
    number = pl.when(cell.str.contains(_NUMBER[decimal])).then(plain.cast(pl.Float64, strict=False))
    return text.to_frame().select(number).to_series()


def _iso_days(column: pl.Series) -> pl.Series | None:
    """The quick way to `_days`, for typed dates and for the forms that programs write; otherwise None."""
    if column.dtype == pl.String:
        first = column.drop_nulls().head(1)
        forms = (form for form in _ISO_FORMATS if first.str.to_datetime(form, strict=False).count())
        times = (column.str.to_datetime(form, strict=False) for form in forms)
        column = next((time for time in times if time.count() == column.count()), column)
    if column.dtype not in (pl.Date, pl.Datetime) or (column.dt.year() < 1000).any():
        return None
    return column.dt.epoch("us") / 86400e6


def _days(text: pl.Series, order: DateOrder) -> pl.Series:
    """Days since 1970 in UTC, null where a cell is not a date."""
    parts = text.str.extract_groups(_DATE).struct.unnest()
    written = pl.col("day")
    if order == "month-first":  # nobody writes 12.31.2024
        written = pl.when(~written.str.contains(r"^\d\d?\.\d\d?\.")).then(written)
    parts = parts.with_columns(written.str.replace_all(r"[-./, ]+", "-"))
    date = pl.Series(dtype=pl.Date).extend_constant(None, len(text))
    for form in _DAY_FORMATS[order]:
        if date.count() < parts["day"].count():
            found = parts["day"].str.to_date(form, strict=False)
            date = date.fill_null(found.scatter((found.dt.year() < 1000).arg_true(), None))  # %Y takes "24" too

    hour, minute, second, zone_hour, zone_minute = (
        pl.col(part).cast(pl.Float64).fill_null(0) for part in ("h", "m", "s", "zone_h", "zone_m")
    )
    half = pl.col("half").str.to_lowercase()
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "pm").cast(pl.Int8))
    zone_minute = pl.when(pl.col("zone_h").str.starts_with("-")).then(-zone_minute).otherwise(zone_minute)
    seconds = (hour - zone_hour) * 3600 + (minute - zone_minute) * 60 + second
    return (date.cast(pl.Float64) + parts.select(seconds).to_series() / 86400).alias(text.name)
