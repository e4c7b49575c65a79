"""Columns of numbers and dates as floats, with an error that names any cell that cannot be read."""

import math
import re
from collections.abc import Sequence

import polars as pl

from jaxreg.tables.cells import dates, missing, numerals
from jaxreg.tables.cells.kinds import SAMPLE_CELLS, Kind
from jaxreg.tables.cells.text import as_text, stripped
from jaxreg.tables.messages import option
from jaxreg.tables.options import DateOrder, Decimal, Reading
from jaxreg.tables.sources.table import Block, Part


class CellReader:
    """Reads numbers and dates, and holds each file to the one way of writing them that it shows first.

    For prediction, `usual_dates` settles dates such as 01/02/2024 in a file that does not, and `units` has the unit
    of each column in training, or "".
    """

    def __init__(
        self,
        reading: Reading,
        missing_codes: dict[str, tuple[str, ...]],
        usual_dates: dict[str, DateOrder] | None = None,
        units: dict[str, str] | None = None,
    ) -> None:
        self.reading, self.missing_codes = reading, missing_codes
        self.usual_dates, self.units = dict(usual_dates or {}), dict(units or {})
        self.assumed_units: dict[str, str] = {}  # of columns that had a unit in training, and have none now
        self._predicting = units is not None
        self._decimal: dict[Part, Decimal] = {}
        self._dates: dict[tuple[Part, str], DateOrder] = {}

    def cleared(self, block: Block) -> Block:
        """The block without the cells that are spelled as a code for a missing value."""
        return block._replace(cells=missing.cleared(block.cells, self.missing_codes))

    def read(self, block: Block, kinds: dict[str, Kind]) -> pl.DataFrame:
        """Float columns, null or NaN where missing. A date is a count of days since 1970."""
        names = [name for name, kind in kinds.items() if kind == "number"]
        columns = dict(zip(names, self._numbers(block, names), strict=True))
        for name in (name for name, kind in kinds.items() if kind == "date"):
            columns[name] = self._date(block, name)
            if not self._predicting:
                _require_likely_years(block, columns[name])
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
            units = None
            if raw.dtype == pl.String and (decimal == "comma" or values.null_count() > raw.null_count()):
                text = stripped(raw)
                if self._predicting:  # a fit in Python takes a Boolean column for numbers
                    text = text.str.replace("(?i)^true$", "1").str.replace("(?i)^false$", "0")
                values = numerals.parse(text, decimal)
                if values.null_count() > text.null_count():
                    parts = numerals.split_units(text)
                    values, units = numerals.parse(parts["number"], decimal), parts["unit"]
                _require(block, raw, values.is_not_null() | text.is_null(), f"a number with a decimal {decimal}")
            values = missing.without(values, self.missing_codes.get(raw.name, ()))  # by value too: -999.00 is -999
            if not math.isfinite(total := values.sum()):
                _require(block, raw, ~values.is_infinite(), "a finite number")
            if units is not None or self.units.get(raw.name):
                self._require_one_unit(block, raw, values, units)
            elif total:
                self.units[raw.name] = ""
            columns[at] = values
        return columns

    def _require_one_unit(self, block: Block, raw: pl.Series, values: pl.Series, units: pl.Series | None) -> None:
        """Only zero, and a sum of money, may leave out the unit that the other cells have."""
        units = pl.repeat("", len(raw), eager=True) if units is None else units
        matters = (values.is_not_nan() & ((values != 0) | (units != ""))).fill_null(False)
        if (written := units.filter(matters)).is_empty():
            return
        unit = self.units.setdefault(raw.name, written.mode().sort()[-1])
        if pl.Series([unit]).str.contains(numerals.CURRENCY).item():
            matters &= units != ""
        elif unit and self._predicting and (written == "").all():
            self.assumed_units[raw.name] = unit
            return
        if (wrong := matters & (units != unit)).any():
            row = wrong.arg_true()[0]
            has, wanted = (f"the unit {each!r}" if each else "no unit" for each in (units[row], unit))
            others = "training had" if self._predicting else "other cells have"
            cause = f"{str(raw[row])[:60]!r} has {has}, but {others} {wanted}"
            raise UnreadableCell(f"{block.cell(row, raw.name)}: {cause}", raw.name)

    def _decimal_mark(self, block: Block, columns: list[pl.Series]) -> Decimal:
        if known := self.reading.decimal or self._decimal.get(block.part):
            return known
        if not columns:
            return "point"
        text = pl.concat(columns).drop_nulls()
        text = text.filter(text.str.contains_any([".", ","]))
        text = stripped(text.gather_every(1 + len(text) // SAMPLE_CELLS))
        point, comma = (text.str.contains(pattern) for pattern in numerals.NUMBER.values())
        money = first = pl.repeat(False, len(text), eager=True)
        if not (point | comma).all():
            parts = numerals.split_units(text)
            marked = parts["number"].str.contains("[.,]")
            point, comma = (marked & parts["number"].str.contains(pattern) for pattern in numerals.NUMBER.values())
            money, first = (parts[name].str.contains(numerals.CURRENCY) for name in ("unit", "prefix"))
        only_point, only_comma = (point & ~comma).sum(), (comma & ~point).sum()
        if only_point or only_comma:
            return self._decimal.setdefault(block.part, "comma" if only_comma > only_point else "point")
        either = (each.filter(point & comma) for each in (text, money, first))
        for value, is_money, sign_first in zip(*either, strict=True):
            self._decimal[block.part] = "point"
            # Both marks fit. Assume a point, except where 1.234 may mean 1234: between semicolons, or as money.
            # Likewise 1,234 is in doubt, unless a currency sign comes first, as in $1,234.
            if block.part.separator == ";" or (not sign_first if "," in value else is_money):
                column = next(column for column in columns if (stripped(column) == value).any())
                raise ValueError(
                    f"{block.cell((stripped(column) == value).arg_true()[0], column.name)}: the mark in "
                    f"{value!r} could be decimal or for thousands. "
                    f"Pass {option('decimal', 'point')} or {option('decimal', 'comma')}"
                )
        return "point"

    def _date(self, block: Block, name: str) -> pl.Series:
        if (days := dates.iso_days(raw := block.cells.get_column(name))) is not None:
            return days
        raw = as_text(raw)
        text = stripped(raw)
        order = self.reading.dates or self._dates.get((block.part, name))
        if order:
            days = dates.days(text, order)
        else:
            days, other = dates.days(text, "day-first"), dates.days(text, "month-first")
            if days.count() != other.count():
                order = "day-first" if days.count() > other.count() else "month-first"
            elif (differ := days != other).any() and not (order := self.usual_dates.get(name)):
                row = differ.arg_true()[0]
                raise ValueError(
                    f"{block.cell(row, name)}: {raw[row]!r} could have the day or the month first. "
                    f"Pass {option('dates', 'day-first')} or {option('dates', 'month-first')}"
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
        cause = f"{str(raw[row])[:60]!r} is not {wanted}, nor one of the {option('missing_codes')}"
        raise UnreadableCell(f"{block.cell(row, raw.name)}: {cause}", raw.name)


def _require_likely_years(block: Block, days: pl.Series) -> None:
    """Refuse placeholders such as 9999-12-31, and two-digit years that seem to have gone to the wrong century."""
    years = 1970 + days / 365.25
    if (late := years > 2050).any():
        raw = as_text(block.cells.get_column(days.name))
        _require(block, raw, years < 9000, "a real date")
        if (years < 2000).any() and (short := late & ~raw.str.contains("[0-9]{4}")).any():
            row = short.arg_true()[0]
            raise ValueError(
                f"{block.cell(row, raw.name)}: the century of {raw[row]!r} is in doubt; write years with four digits"
            )
