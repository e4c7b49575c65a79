"""What a user can ask for. Flags and config files both fill these types."""

from typing import Annotated, Literal

import msgspec

Decimal = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first"]
Missing = Literal["mean", "drop"]
ModelName = Literal["ols", "ridge", "lasso", "elastic-net"]
NonNegative = Annotated[float, msgspec.Meta(ge=0)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Count = Annotated[int, msgspec.Meta(ge=1)]


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A group of settings in which an unknown key is an error."""


class Reading(Options, frozen=True):
    """How a file is written. None means that the file itself must show it."""

    separator: str | None = None
    encoding: str | None = None
    decimal: Decimal | None = None
    dates: DateOrder | None = None


class DataOptions(Reading, frozen=True):
    """Which columns to use, and for what."""

    target: str = "y"
    features: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    weights: str | None = None
    log_target: bool = False
    degree: Count = 1
    missing: Missing = "mean"
    order_by: str | None = None
    group: str | None = None
