"""Dates as people and programs write them, read as days since 1970."""

import numpy as np
import polars as pl

from jaxreg.tables.options import DateOrder

_DATE = (
    r"^(?<day>[\w./, -]+?)"
    r"(?:,?[ T](?<h>[01]?[0-9]|2[0-3]):(?<m>[0-5][0-9])(?::(?<s>[0-6][0-9](?:\.[0-9]+)?)?)?"
    r" ?(?<half>[AaPp][Mm])? ?(?:Z|UTC|(?<zone_h>[-+][0-9]{2}):?(?<zone_m>[0-9]{2})?)?)?$"
)
# Trying every format is slow, and most labels with digits, such as "room 12", do not even start as a date can.
_START = r"(?i)^\W*([0-9]|q|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)"
_SHORT_MONTH = r"^(\pL{3,9})[-/]([0-9]{2})$"  # Jan-14, as spreadsheets write January 2014
_PERIODS = {"q-1": "jan", "q-2": "apr", "q-3": "jul", "q-4": "oct", "-m-": "-"}  # 2014Q1 and 2014M01
_ISO_FORMATS = ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.fZ")
_PLAIN_DAYS = ("%Y-%m-%d", "%d-%B-%Y", "%B-%d-%Y", "%d-%B-%y", "%Y-%m", "%B-%Y", "%Y-%B", "%m-%Y", "%B/%y")
_DAY_FORMATS: dict[DateOrder, tuple[str, ...]] = {
    "day-first": (*_PLAIN_DAYS, "%d-%m-%Y", "%d-%m-%y"),
    "month-first": (*_PLAIN_DAYS, "%m-%d-%Y", "%m-%d-%y"),
}


def are_dates(text: pl.Series, fraction: float = 0.5) -> bool:
    """Whether more than `fraction` of the cells are dates."""
    if (text.str.contains("[0-9]{2}") & text.str.contains(_START)).sum() <= fraction * len(text):
        return False
    month, year = text.str.extract_groups(_SHORT_MONTH).struct.unnest().drop_nulls()
    if year.n_unique() > 2 * month.n_unique() and year.is_between(pl.lit("01"), pl.lit("31")).all():
        return False  # these may be days with no year
    return any(days(text, order).count() > fraction * len(text) for order in _DAY_FORMATS)


def start_with_a_year(values: np.ndarray) -> np.ndarray:
    """(columns,) whether most of `values` (rows, columns) have the size of 202401, 20240131 or 20240131235959."""
    in_range = sum(((values > 1900 * scale) & (values < 2100 * scale)).sum(axis=0) for scale in (1e2, 1e4, 1e10))
    return 2 * in_range > np.isfinite(values).sum(axis=0)


def iso_days(column: pl.Series) -> pl.Series | None:
    """The quick way to `days`, for typed dates and for the forms that programs write; otherwise None."""
    if column.dtype == pl.String:
        first = column.drop_nulls().head(1)
        forms = (form for form in _ISO_FORMATS if first.str.to_datetime(form, strict=False).count())
        times = (column.str.to_datetime(form, strict=False) for form in forms)
        column = next((time for time in times if time.count() == column.count()), column)
    if column.dtype not in (pl.Date, pl.Datetime) or (column.dt.year() < 1000).any():
        return None
    return column.dt.epoch("us") / 86400e6


def days(text: pl.Series, order: DateOrder) -> pl.Series:
    """Days since 1970 in UTC, null where a cell is not a date."""
    timed = text.str.replace(r"^([0-9]{8})[T ]?([0-9]{2})([0-9]{2})", "${1}T${2}:${3}:")
    parts = timed.str.extract_groups(_DATE).struct.unnest()
    written = pl.col("day")
    if order == "month-first":  # nobody writes 12.31.2024
        written = pl.when(~written.str.contains(r"^\d\d?\.\d\d?\.")).then(written)
    parts = parts.with_columns(_dashed(written))
    date = pl.Series(dtype=pl.Date).extend_constant(None, len(text))
    for form in _DAY_FORMATS[order]:
        if date.count() < parts["day"].count():
            day, first = ("", "") if "%d" in form else (" %d", " 1")  # polars reads few forms that lack a day
            found = (parts["day"] + first).str.to_date(form + day, strict=False)
            date = date.fill_null(found.scatter((found.dt.year() < 1000).arg_true(), None))  # %Y takes "24" too

    hour, minute, second, zone_hour, zone_minute = (
        pl.col(part).cast(pl.Float64).fill_null(0) for part in ("h", "m", "s", "zone_h", "zone_m")
    )
    half = pl.col("half").str.to_lowercase()
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "pm").cast(pl.Int8))
    zone_minute = pl.when(pl.col("zone_h").str.starts_with("-")).then(-zone_minute).otherwise(zone_minute)
    seconds = (hour - zone_hour) * 3600 + (minute - zone_minute) * 60 + second
    return (date.cast(pl.Float64) + parts.select(seconds).to_series() / 86400).alias(text.name)


def _dashed(day: pl.Expr) -> pl.Expr:
    """A day with no weekday and with dashes between its parts, so that a few formats cover every spelling."""
    dashed = (
        day.str.to_lowercase()
        .str.replace(r"^([0-9]{4})([0-9]{2})([0-9]{2})?(\.0)?$", "${1}-${2}-${3}")
        .str.strip_suffix("-")
        .str.replace_all(r"([0-9])(\pL)", "${1}-${2}")
        .str.replace_all(r"(\pL)([0-9])", "${1}-${2}")
        .str.replace_all(r"[-./, ]+", "-")
        .str.replace(r"^(mon|tue|wed|thu|fri|sat|sun)\pL*-", "")
        .str.replace_many(_PERIODS)
    )
    return pl.when(day.str.contains(_SHORT_MONTH)).then(day.str.replace("-", "/")).otherwise(dashed)
