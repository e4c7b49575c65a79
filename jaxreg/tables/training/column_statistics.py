"""The mean of each number and the counts of each level in the training rows, and the encoding that follows."""

from itertools import islice

import numpy as np
import polars as pl

from jaxreg.tables.cells.levels import look_like_numbers, require_one_case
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

    def encoding(self) -> Encoding:
        scanner, left_out, missing = self.scanner, self.left_out(), self.missing
        numbers: list[Number | Date] = []
        for name, total, weight in zip(scanner.numbers, self._sums, self._present_weight, strict=True):
            if name not in left_out:
                fields = name, float(total / weight), name in missing
                codes = scanner.roles.missing_codes.get(name, ())
                if scanner.roles.features[name] == "date":
                    numbers.append(Date(*fields, scanner.reader.usual_dates.get(name), codes))
                else:
                    numbers.append(Number(*fields, scanner.reader.units.get(name, ""), scanner.ranges.get(name), codes))
        categories = [self._category(name) for name in self._levels if name not in left_out]
        if not numbers and not categories:
            reasons = listed(f"{name}: {reason}" for name, reason in left_out.items())
            raise ValueError(
                f"no column is left to predict {scanner.roles.target!r} from" + (reasons and f" ({reasons})")
            )
        try:
            return Encoding(numbers, categories, scanner.options.degree)
        except ValueError as error:  # too many features. A model file can raise this too, where the advice is no use
            raise ValueError(f"{error}. {how_to_get_fewer_features()}") from None

    def _category(self, name: str) -> Category:
        roles, (_, weights) = self.scanner.roles, self._levels[name]
        fraction = dict(zip(self.scanner.codes[name], (weights / weights.sum()).tolist(), strict=True))
        levels = sorted(fraction, key=lambda text: (text is None, text))
        if name not in roles.categorical and look_like_numbers(levels):
            raise ValueError(
                f"column {name!r} looks like dates or numbers in a form that cannot be read, such as {levels[0]!r}, "
                f"and would become {len(levels) - 1:,} indicators. Pass {option('categorical', [name])} if they are "
                f"labels, {option('numeric', [name])} if they are numbers with a unit, or write dates as 2024-01-31"
            )
        if name not in roles.letter_case:
            require_one_case(name, levels)
        # Against a rare reference, every other level would get a large and uncertain coefficient.
        reference = next(text for text in levels if fraction[text] >= 0.5 / len(levels))
        levels.sort(key=lambda text: text != reference)
        case, codes = roles.letter_case.get(name, "report"), roles.missing_codes.get(name, ())
        return Category(name, levels, [fraction[text] for text in levels], case, codes)

    def _why_not_a_category(self, name: str) -> str | None:
        codes, (rows, _) = self.scanner.codes[name], self._levels[name]
        distinct = len(codes) - (None in codes)
        if len(codes) == 1:
            return "the same in every row" if distinct else "no values"
        if name in self.scanner.roles.categorical:
            if self.scanner.overflowed(name):
                raise ValueError(f"column {name!r} has more levels than the limit of {MAX_FEATURES:,} features")
            return None
        with_value = self.n_rows - (rows[codes[None]] if None in codes else 0)
        if distinct != self.n_rows and distinct <= max(with_value / 2, FEW_LEVELS) and len(codes) <= MAX_LEVELS:
            return None
        count = f"over {MAX_LEVELS:,}" if self.scanner.overflowed(name) else f"{distinct:,}"
        if look_like_numbers(islice(codes, MAX_LEVELS)):
            return (
                f"codes, or dates or numbers (see {option('numeric')}) in an unknown form, "
                f"with {count} different values"
            )
        return f"names or free text, with {count} different values"
