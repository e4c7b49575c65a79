"""The mean of each number and the counts of each level in the training rows, and the encoding that follows."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
import polars as pl
from msgspec.structs import replace

from jaxreg.tables.cells.levels import in_order, look_like_numbers, lower_case, require_one_case
from jaxreg.tables.cells.numerals import FEW_LEVELS
from jaxreg.tables.encoding import MAX_FEATURES, Category, Date, Encoding, Number
from jaxreg.tables.messages import how_to_get_fewer_features, listed, option
from jaxreg.tables.training.scanner import FIRST_COLUMN, KEY, MAX_LEVELS, WEIGHT, Scanner

_MAX_KEYS = 50_000  # distinct times or groups that are kept, to place the edges of the folds


class ColumnStatistics:
    """Weighted sums of the numbers and counts of the levels, over the raw blocks added so far."""

    def __init__(self, scanner: Scanner) -> None:
        self.scanner, self.n_rows = scanner, 0
        self._sums, self._present_weight, self._missing = np.zeros((3, len(scanner.numbers)))
        self._levels = {name: np.zeros((2, 0)) for name in scanner.codes}  # the rows and the weight of each code
        self.keys = np.zeros(0)  # the distinct keys that folds follow, sorted; a random sample if they are many

    @property
    def missing(self) -> dict[str, int]:
        """How many rows lack each number that some lack and some have."""
        partial = np.flatnonzero((self._missing > 0) & (self._present_weight > 0))
        return {self.scanner.numbers[at]: int(self._missing[at]) for at in partial}

    def add(self, raw: np.ndarray) -> None:
        weights, (values, codes) = raw[WEIGHT], np.split(raw[FIRST_COLUMN:], [len(self._sums)])
        sums = np.einsum("pn,n->p", values, weights)
        present_weight = np.full(len(values), weights.sum())
        for at in np.flatnonzero(np.isnan(sums)):
            present = ~np.isnan(values[at])
            sums[at], present_weight[at] = (values[at] * weights)[present].sum(), weights[present].sum()
            self._missing[at] += (~present).sum()
        self._sums += sums
        self._present_weight += present_weight
        for (name, before), code in zip(self._levels.items(), codes.astype(int), strict=True):
            size = len(self.scanner.codes[name])
            self._levels[name] = np.stack([np.bincount(code, None, size), np.bincount(code, weights, size)])
            self._levels[name][:, : before.shape[1]] += before
        self.n_rows += len(weights)
        if self.scanner.roles.order_by or self.scanner.roles.group:
            keys = np.union1d(self.keys, raw[KEY])
            # Choosing by a hash keeps the same keys whenever they are met, so the sample favours no part of the file.
            self.keys = np.sort(keys[np.argsort(pl.Series(keys).hash().to_numpy())[:_MAX_KEYS]])

    def left_out(self) -> dict[str, str]:
        """The columns that get no feature, and why."""
        numbers = zip(self.scanner.numbers, self._present_weight, strict=True)
        empty = {name: "no values" for name, weight in numbers if not weight}
        texts = {name: reason for name in self._levels if (reason := self._why_not_a_category(name))}
        return self.scanner.roles.left_out | empty | texts

    def encoding(self, intercept: bool = True) -> Encoding:
        """The features of every column that can have any."""
        left_out, target = self.left_out(), self.scanner.roles.target or "y"
        if not (names := [name for name in self.scanner.roles.features if name not in left_out]):
            reasons = listed(f"{name}: {reason}" for name, reason in left_out.items())
            raise ValueError(f"no column is left to predict {target!r} from" + (reasons and f" ({reasons})"))
        numbers, categories = self.columns(names)
        categories = list(map(self._with_common_reference, categories))
        try:
            return Encoding(numbers, categories, self.scanner.options.degree, intercept=intercept)
        except ValueError as error:  # too many features. A model file can raise this too, where the advice is no use
            raise ValueError(f"{error}. {how_to_get_fewer_features()}") from None

    def columns(self, names: Iterable[str]) -> tuple[list[Number | Date], list[Category]]:
        """What prediction must know of some columns."""
        scanner, names, missing = self.scanner, set(names), self.missing
        numbers: list[Number | Date] = []
        for name, total, weight in zip(scanner.numbers, self._sums, self._present_weight, strict=True):
            if name in names:
                fields = name, float(total / weight), name in missing
                codes = scanner.roles.missing_codes.get(name, ())
                if scanner.roles.features[name] == "date":
                    numbers.append(Date(*fields, scanner.reader.usual_dates.get(name), codes))
                else:
                    numbers.append(Number(*fields, scanner.reader.units.get(name, ""), scanner.ranges.get(name), codes))
        return numbers, [self._category(name) for name in self._levels if name in names]

    def _with_common_reference(self, category: Category) -> Category:
        """Against a rare reference, every other level would get a large and uncertain coefficient."""
        if self.scanner.roles.declared.get(category.name):
            return category
        first = next(at for at, share in enumerate(category.shares) if share >= 0.5 / len(category.shares))
        order = sorted(range(len(category.levels)), key=lambda at: at != first)
        return replace(category, levels=[category.levels[x] for x in order], shares=[category.shares[x] for x in order])

    def _category(self, name: str) -> Category:
        roles, (_, weights) = self.scanner.roles, self._levels[name]
        fraction = dict(zip(self.scanner.codes[name], (weights / weights.sum()).tolist(), strict=True))
        levels = in_order(filter(fraction.get, fraction), roles.declared.get(name, ()))
        if roles.asks and name not in roles.categorical and look_like_numbers(levels):
            raise ValueError(
                f"column {name!r} looks like dates or numbers in a form that cannot be read, such as {levels[0]!r}, "
                f"and would become {len(levels) - 1:,} indicators. Pass {option('categorical', [name])} if they are "
                f"labels, {option('numeric', [name])} if they are numbers with a unit, or write dates as 2024-01-31"
            )
        if roles.asks and name not in roles.letter_case:
            require_one_case(name, levels)
        # Where two levels differ only in their case, that of a new one cannot be ignored.
        one_case = len(set(map(lower_case, levels))) == len(levels)
        case, codes = roles.letter_case.get(name, "report" if one_case else "match"), roles.missing_codes.get(name, ())
        return Category(name, levels, [fraction[text] for text in levels], case, codes)

    def _why_not_a_category(self, name: str) -> str | None:
        rows, _ = self._levels[name]
        codes = {text: code for text, code in self.scanner.codes[name].items() if rows[code]}
        distinct = len(codes) - (None in codes)
        if len(codes) <= 1 and not self.scanner.overflowed(name):
            return "the same in every row" if distinct else "no values"
        if name in self.scanner.roles.categorical:
            if self.scanner.overflowed(name):
                raise ValueError(f"column {name!r} has more levels than the limit of {MAX_FEATURES:,} features")
            return None
        with_value = self.n_rows - (rows[codes[None]] if None in codes else 0)
        levels_repeat = distinct != self.n_rows and distinct <= max(with_value / 2, FEW_LEVELS)
        if levels_repeat and not self.scanner.overflowed(name):
            return None
        count = f"over {MAX_LEVELS:,}" if self.scanner.overflowed(name) else f"{distinct:,}"
        if self.scanner.roles.asks and look_like_numbers(islice(codes, MAX_LEVELS)):
            return (
                f"codes, or dates or numbers (see {option('numeric')}) in an unknown form, "
                f"with {count} different values"
            )
        return f"names or free text, with {count} different values"
