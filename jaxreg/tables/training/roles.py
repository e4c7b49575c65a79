"""Which column is the target, which are features, and which weigh or order the rows."""

from dataclasses import dataclass

import polars as pl

from jaxreg.tables.cells import missing
from jaxreg.tables.cells.kinds import Kind, kinds_in
from jaxreg.tables.messages import option
from jaxreg.tables.options import DataOptions, LetterCase
from jaxreg.tables.sources.names import ROW_NAMES
from jaxreg.tables.sources.table import Table


@dataclass(frozen=True)
class Roles:
    target: str | None
    weights: str | None
    order_by: str | None
    group: str | None
    features: dict[str, Kind]
    categorical: list[str]  # the features that the user called categories
    letter_case: dict[str, LetterCase]  # of the text columns for which the user settled it
    missing_codes: dict[str, tuple[str, ...]]
    quantitative: dict[str, Kind]  # every column that is read as a number or a date
    look_like_text: list[str]  # of the target, the weights and `order_by`, which must hold numbers or dates
    left_out: dict[str, str]  # the reason for each column that cannot be a feature
    dates: list[str]  # every column of dates, whether or not the model uses it
    declared: dict[str, list[str]]  # the columns whose type is a category, each with any order of its levels
    asks: bool  # whether to stop at doubts that only an option can settle, as at -999 or at Leeds and LEEDS


def assign_roles(table: Table, options: DataOptions, asks: bool = True) -> Roles:
    """From the options and the first rows. Raises ValueError if the options conflict, or name no column."""
    header = table.header
    target, weights, order_by, group = (
        None if name is None else header.find(name)
        for name in (options.target, options.weights, options.order_by, options.group)
    )
    chosen, dropped, categorical = map(header.find_all, (options.features, options.drop, options.categorical))
    numeric, ignored, matched = map(header.find_all, (options.numeric, options.ignore_case, options.match_case))
    if both := {*numeric} & {*categorical}:
        raise ValueError(f"{min(both)!r} cannot be both {option('numeric')} and {option('categorical')}")
    if both := {*ignored} & {*matched}:
        raise ValueError(f"{min(both)!r} cannot be in both {option('ignore_case')} and {option('match_case')}")
    letter_case: dict[str, LetterCase] = {name: "ignore" if name in ignored else "match" for name in ignored + matched}
    if order_by and group:
        raise ValueError(f"validation can follow {option('order_by')} or {option('group')}, not both")
    declared = {name: levels for name, levels in table.parts[0].declared.items() if name not in (target, *numeric)}
    categorical += declared
    if target and target in (*chosen, *categorical, weights):
        raise ValueError(f"{target!r} is the target, so it cannot also be a feature or the weights")

    left_out = {}
    if not chosen:
        reasons = {ROW_NAMES: "they only label the rows", group: "the groups, which are new in each held-out fold"}
        reasons |= dict.fromkeys(header.find_all(options.clusters), "they label the clusters")
        left_out = {
            name: reason
            for name, reason in reasons.items()
            if name in header.names and name not in (*header.find_all(options.categorical), *dropped)
        }
        chosen = [name for name in header.names if name not in (target, weights, *left_out)]
    unwanted = set(dropped)
    chosen = [name for name in chosen if name not in unwanted]

    categories = set(categorical)
    special = [name for name in (target, weights, order_by) if name]
    missing_codes = missing.by_column(options.missing_codes, header, header.names)
    settled: dict[str, Kind] = dict.fromkeys(numeric, "number")
    if not asks:  # otherwise a category is looked at too, so that dates are noticed
        settled |= dict.fromkeys(categorical, "text")
    kinds = _kinds(table, [name for name in dict.fromkeys(special + chosen) if name not in settled], missing_codes)
    kinds |= {name: settled[name] for name in special + chosen if name in settled}
    # A word in the target or the weights is reported, with its place, when the rows are read.
    quantitative: dict[str, Kind] = dict.fromkeys(special, "number")
    if order_by and kinds.get(order_by) == "date":
        quantitative[order_by] = "date"
    look_like_text = [name for name in special if kinds.get(name) == "text"]
    features: dict[str, Kind] = {}
    for name in chosen:
        if name not in kinds:
            left_out[name] = "no values"
        elif name in categories or kinds[name] == "text":
            features[name] = "text"
        else:
            features[name] = quantitative[name] = kinds[name]
    seen = {*special, *chosen}
    kinds |= _kinds_of_unused(table, [name for name in header.names if name not in seen])
    dates = [name for name, kind in kinds.items() if kind == "date"]
    return Roles(
        target,
        weights,
        order_by,
        group,
        features,
        categorical,
        letter_case,
        missing_codes,
        quantitative,
        look_like_text,
        left_out,
        dates,
        declared,
        asks,
    )


def _kinds_of_unused(table: Table, names: list[str]) -> dict[str, Kind]:
    """The kinds of unused columns, from the first rows. Other files may lack them, and any type may be among them."""
    if not names or not (block := next(Table(table.parts[:1], table.reading).blocks(names), None)):
        return {}
    return kinds_in(block.cells.select(pl.selectors.string() | pl.selectors.date() | pl.selectors.datetime()))


def _kinds(table: Table, names: list[str], missing_codes: dict[str, tuple[str, ...]]) -> dict[str, Kind]:
    """Each column's kind, from the first block in which it has values."""
    kinds: dict[str, Kind] = {}
    has_rows = False
    for block in table.blocks(names or table.header.names[:1]):
        if not names:
            return kinds
        has_rows = True
        cells = missing.cleared(block.cells, missing_codes)
        kinds |= kinds_in(pl.DataFrame([column for column in cells if column.name not in kinds]))
        if len(kinds) == len(names):
            break
    if not has_rows:
        raise ValueError(f"{table.name} has no rows below its header")
    return kinds
