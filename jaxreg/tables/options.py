"""How to read a table, and which of its columns to use. Keywords, flags and config files all fill these types."""

from typing import Annotated, Literal

import msgspec

from jaxreg.checks.shuffling import DEFAULT_FOLDS, DEFAULT_SEED
from jaxreg.tables.messages import option

Decimal = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first"]
LetterCase = Literal["match", "ignore", "report"]  # "report" ignores the case in prediction, with a note
IntervalKind = Literal["observation", "mean"]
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

    target: str | None = "y"  # None where it is not a column of the table
    formula: str | None = None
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
    missing: Missing | None = None  # None: "drop" with a formula, and otherwise "mean"
    order_by: str | None = None
    group: str | None = None
    clusters: tuple[str, ...] = ()
    folds: Annotated[int, msgspec.Meta(ge=2, le=100)] = DEFAULT_FOLDS
    seed: Annotated[int, msgspec.Meta(ge=0)] = DEFAULT_SEED

    def __post_init__(self) -> None:
        in_formula = {
            "target": self.target not in ("y", None),
            "features": self.features and self.target,
            "degree": self.degree > 1,
            "log_target": self.log_target,
            "missing": self.missing == "mean",
        }
        if self.formula is not None and (name := next(filter(in_formula.get, in_formula), None)):
            raise ValueError(f"{option(name)} cannot go with {option('formula')}, which settles that itself")
