"""From a table's columns to the features of a model. Fitting and prediction both go through here."""

import math
from collections import Counter
from collections.abc import Iterator

import msgspec
import numpy as np

import jaxreg
from jaxreg.stored import stored
from jaxreg.tables.options import Count, DateOrder, LetterCase

MAX_FEATURES = 100_000
BATCH_CELLS = 1 << 20
UNSEEN = -1  # the code of a level that training did not see


# Pickles hold these fields by position, so a new one goes last and has a default.
class Column(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, tag_field="kind"):
    name: str


class _Quantitative(Column, frozen=True):
    mean: float  # stands in for a missing value
    flag_missing: bool  # whether a 0/1 feature marks the rows where it was missing


@stored
class Number(_Quantitative, frozen=True, tag="number"):
    unit: str = ""
    range: tuple[float, float] | None = None  # in training, to notice codes such as -999 in new rows
    missing_codes: tuple[str, ...] = ()


@stored
class Date(_Quantitative, frozen=True, tag="date"):
    order: DateOrder | None  # as the training file wrote its dates
    missing_codes: tuple[str, ...] = ()


@stored
class Category(Column, frozen=True, tag="category"):
    levels: list[str | None]  # the first is the reference, and has no feature; None is "missing"
    shares: list[float]  # each level's fraction of the training weight
    letter_case: LetterCase = "match"
    missing_codes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len(self.levels) != len(self.shares) or not self.levels:
            raise ValueError(f"{self.name!r} needs one share for each level")


@stored
class Encoding(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The features, in order: monomials of the numbers and dates, their missing flags, then indicators."""

    numbers: list[Number | Date]
    categories: list[Category]
    degree: Count

    def __post_init__(self) -> None:
        if self.width > MAX_FEATURES:
            count = f"{self.width:,}" if self.width < 1e15 else "over 10^15"
            raise ValueError(f"the columns expand to {count} features; the limit is {MAX_FEATURES:,}")

    @property
    def columns(self) -> list[Number | Date | Category]:
        return [*self.numbers, *self.categories]

    @property
    def width(self) -> int:
        flags = sum(column.flag_missing for column in self.numbers)
        return self._monomials + flags + sum(len(column.levels) - 1 for column in self.categories)

    @property
    def _monomials(self) -> int:
        return math.comb(len(self.numbers) + self.degree, self.degree) - 1

    def features(self) -> Iterator[tuple[str, list[str]]]:
        """Each feature's name, and the columns that it is made from."""
        names = [column.name for column in self.numbers]
        terms: list[tuple[int, ...]] = [(column,) for column in range(len(names))]
        if self.degree > 1 and names:
            from jaxreg.data.features import monomials  # loads JAX, which predicting does not otherwise need

            terms = monomials(len(names), self.degree)
        for term in terms:
            powers = Counter(names[column] for column in term)
            yield "*".join(name if k == 1 else f"{name}^{k}" for name, k in powers.items()), list(powers)
        for number in self.numbers:
            if number.flag_missing:
                yield f"{number.name} (missing)", [number.name]
        for category in self.categories:
            for text in category.levels[1:]:
                yield f"{category.name}={'(missing)' if text is None else text}", [category.name]

    def matrix(self, raw: np.ndarray) -> np.ndarray:
        """(rows, width) features from `raw` (columns, rows): the numbers, then the categories' codes."""
        values, codes = raw[: len(self.numbers)], raw[len(self.numbers) :]
        missing = np.isnan(values)
        if missing.any():
            values = np.where(missing, np.array([[column.mean] for column in self.numbers]), values)
        if self.degree > 1 and self.numbers:
            values = np.asarray(jaxreg.polynomial_features(values.T, degree=self.degree)).T
        if len(values) == self.width:
            return values.T
        parts = [values, missing[[column.flag_missing for column in self.numbers]]]
        for category, code in zip(self.categories, codes, strict=True):
            indicators = code == np.arange(1, len(category.levels))[:, None]
            unseen = code == UNSEEN
            parts.append(np.where(unseen, np.array(category.shares)[1:, None], indicators))
        return np.concatenate(parts).T


def slices(rows: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, rows, size))
