"""How to read a table, and which of its columns to use. Keywords, flags and config files all fill these types."""

from typing import Annotated, Literal

import msgspec

Decimal = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first"]
LetterCase = Literal["match", "ignore", "report"]  # "report" ignores the case in prediction, with a note
Missing = Literal["mean", "drop"]
ModelName = Literal["ols", "ridge", "lasso", "elastic-net", "huber", "quantile"]
Count = Annotated[int, msgspec.Meta(ge=1)]
Values = tuple[str | int | float, ...]  # each is for every column, or is written COL=VALUE


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A group of settings in which an unknown key is an error."""


class Reading(Options, frozen=True):
    """How a file is written. None means that the file itself must show it."""

    separator: str | None = None
    encoding: str | None = None
    decimal: Decimal | None = None
    dates: DateOrder | None = None
    header: bool | None = None
    missing_codes: Values = ()


class DataOptions(Reading, frozen=True):
    """Which columns to use, and for what."""

    target: str = "y"
    features: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    ignore_case: tuple[str, ...] = ()
    match_case: tuple[str, ...] = ()
    real_values: Values = ()
    weights: str | None = None
    log_target: bool = False
    degree: Count = 1
    missing: Missing = "mean"
    order_by: str | None = None
    group: str | None = None
