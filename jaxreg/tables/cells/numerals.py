"""Numbers as people write them: with marks for decimals and thousands, a sign, and a unit."""

import polars as pl

from jaxreg.tables.options import Decimal

FEW_LEVELS = 10  # a column with no more distinct values than this can always be a category
_FEW_UNITS = 3

_SPACES = r" '’\u00a0\u202f"
_MARKS: dict[Decimal, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}  # decimal, thousands
_LAKHS = {"point": "|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3}", "comma": ""}  # as in 4,25,000
NUMBER = {
    style: rf"^[-+]?(([0-9]+|[1-9][0-9]{{0,2}}([{group}{_SPACES}][0-9]{{3}})+{_LAKHS[style]})"
    rf"([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?$"
    for style, (mark, group) in _MARKS.items()
}
ANY_NUMBER = "|".join(NUMBER.values())

_AMOUNT = (
    r"^(?<sign>[-+]?)\s*(?<prefix>\pL{0,3}\p{Sc}|\pL+\.?|)\s*(?<late_sign>[-+]?)"
    rf"(?<digits>[.,]?[0-9](?:[0-9.,]|[{_SPACES}][0-9])*(?:[eE][-+]?[0-9]+)?)(?<space>\s*)"
    r"""(?<suffix>(?:/ ?)?[\pL\p{Sc}%‰°℃"″](?:[\pL\p{Sc}°²³./ ]|/100)*[23]?|)$"""
)
_CURRENCY_CODES = "USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|Rs|Rp|kr|zł"
CURRENCY = rf"^(\pL{{0,3}}\p{{Sc}}|{_CURRENCY_CODES})$"
_MAYBE_AMOUNT = rf"^\PL|\p{{Sc}}|[A-Z]{{3}}|{_CURRENCY_CODES}"  # only a currency may put letters before the number
# Other letters beside a number may be a label, as in Q1 or 2B, so the rest of the column must show what they are.
_MEASURE = r"^([%‰°℃].*|[kKM]|bn|[kcm]?[mgl]|[kKMGT]B|mi|ft|in|lb|oz|h|min)$"


def parse(text: pl.Series, decimal: Decimal) -> pl.Series:
    """Null where a cell is not a plain number."""
    mark, group = _MARKS[decimal]
    cell = pl.first()
    plain = cell.str.replace_all(f"[{group}{_SPACES}]", "").str.replace(mark, ".", literal=True)
    number = pl.when(cell.str.contains(NUMBER[decimal])).then(plain.cast(pl.Float64, strict=False))
    return text.to_frame().select(number).to_series()


def split_units(text: pl.Series) -> pl.DataFrame:
    """Each cell's `number` and `unit` as text, or null; also its `prefix`, and any `space` after the number."""
    # Accountants write a negative as (5) or 5-.
    signed = text.str.replace(r"^([^0-9(]*)\((.*)\)|^(.*[0-9])-$", "-${1}${2}${3}")
    parts = signed.str.extract_groups(_AMOUNT).struct.unnest()
    prefix = pl.col("prefix").str.strip_chars_end(".")
    suffix = pl.col("suffix").str.strip_chars_end(".").str.replace(r"(\pL\p{Ll})s$", "${1}")  # 1 year, 2 years
    number = pl.concat_str("sign", "late_sign", "digits").alias("number")
    return parts.select(number, prefix, "space", unit=(prefix + " " + suffix).str.strip_chars())


def are_amounts(text: pl.Series) -> bool:
    """Whether most cells are numbers with a unit, rather than labels. The units may yet differ."""
    if 2 * text.str.contains(_MAYBE_AMOUNT).sum() <= len(text):
        return False
    parts = split_units(text).filter(pl.col("number").str.contains(ANY_NUMBER))
    unit, prefix = pl.col("unit"), pl.col("prefix")
    money = unit.str.contains(CURRENCY) | prefix.str.contains(CURRENCY)
    money |= prefix.str.contains("^[A-Z]{3}$") & pl.col("number").str.contains(r"[.,][0-9]{2}").any()
    measure = (prefix == "") & (unit.str.contains(_MEASURE) | (unit == ""))
    if 2 * parts.filter(money | measure).height > len(text):
        return True
    parts = parts.filter(prefix == "")
    values = parts.filter(unit != "").unique()
    units = set(values["unit"])
    if 2 * parts.height <= len(text) or len(units) > _FEW_UNITS or {"A", "B"} <= units:  # 12A and 12B are labels
        return False
    # A few values with letters run on, such as 3G and 4G, are labels. So are 1 Poor and 2 Fair, with a word each.
    spaced = parts.height == len(text) and (values["space"] != "").all()
    return values.height > (len(units) if spaced else FEW_LEVELS)
