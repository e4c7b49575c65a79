"""From a table's columns to the features of a model. Fitting and prediction both go through here."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

import jaxreg
from jaxreg.stored import stored
from jaxreg.tables.formulas.steps import Levels, Value, columns_in
from jaxreg.tables.formulas.terms import Formula, OnUnseen
from jaxreg.tables.matrices import Indicators, Product, assemble
from jaxreg.tables.options import Count, DateOrder, LetterCase

MAX_FEATURES = 100_000


# Pickles hold these fields by position, so a new one goes last and has a default.
class Column(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, tag_field="kind"):
    name: str


class _Quantitative(Column, frozen=True):
    mean: float | None  # stands in for a missing value; None refuses one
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


class Feature(NamedTuple):
    name: str
    term: str  # which the indicators of one category share
    columns: list[str]  # that it is made from


@stored
class Encoding(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The features: those of a formula, or else monomials of the numbers and dates, missing flags and indicators."""

    numbers: list[Number | Date]
    categories: list[Category]
    degree: Count
    formula: Formula | None = None
    intercept: bool = True  # without one, and with no formula, the first category has a feature for its reference too

    def __hash__(self) -> int:
        """For JAX, which hashes the static fields of a fit."""
        return hash((len(self.numbers), len(self.categories)))

    def __post_init__(self) -> None:
        used = {x for each in self.formula.variables for x in columns_in(each.expression)} if self.formula else set()
        if absent := used - {column.name for column in self.columns}:
            raise ValueError(f"the formula uses {min(absent)!r}, which is not among the columns")
        if self.width > MAX_FEATURES:
            count = f"{self.width:,}" if self.width < 1e15 else "over 10^15"
            raise ValueError(f"the columns expand to {count} features; the limit is {MAX_FEATURES:,}")

    @property
    def columns(self) -> list[Number | Date | Category]:
        return [*self.numbers, *self.categories]

    @property
    def width(self) -> int:
        if self.formula:
            return self.formula.width
        flags = sum(column.flag_missing for column in self.numbers)
        return self._monomials + flags + sum(len(column.levels) - first for column, first in self._first_levels())

    def _first_levels(self) -> list[tuple[Category, int]]:
        """Each category, and the position of its first level that has a feature."""
        return [(column, int(self.intercept or at > 0)) for at, column in enumerate(self.categories)]

    @property
    def _monomials(self) -> int:
        return math.comb(len(self.numbers) + self.degree, self.degree) - 1

    def features(self) -> Iterator[Feature]:
        """In the order of the columns of `matrix`."""
        if self.formula:
            yield from map(Feature._make, self.formula.features())
            return
        names = [column.name for column in self.numbers]
        terms: list[tuple[int, ...]] = [(column,) for column in range(len(names))]
        if self.degree > 1 and names:
            from jaxreg.data.features import monomials  # loads JAX, which predicting does not otherwise need

            terms = monomials(len(names), self.degree)
        for term in terms:
            powers = Counter(names[column] for column in term)
            monomial = "*".join(name if k == 1 else f"{name}^{k}" for name, k in powers.items())
            yield Feature(monomial, monomial, list(powers))
        for number in self.numbers:
            if number.flag_missing:
                yield Feature(f"{number.name} (missing)", number.name, [number.name])
        for category, first in self._first_levels():
            for text in category.levels[first:]:
                yield Feature(
                    f"{category.name}={'(missing)' if text is None else text}", category.name, [category.name]
                )

    def terms(self) -> dict[str, list[int]]:
        """The positions of each term's features."""
        terms: dict[str, list[int]] = {}
        for position, feature in enumerate(self.features()):
            terms.setdefault(feature.term, []).append(position)
        return terms

    def matrix(self, raw: np.ndarray, may_be_sparse: bool = False, on_unseen: OnUnseen | None = None) -> Any:
        """(rows, width) features from `raw` (columns, rows): the numbers, then the categories' codes."""
        return assemble(self.products(raw, on_unseen), raw.shape[1], may_be_sparse)

    def products(self, raw: np.ndarray, on_unseen: OnUnseen | None = None) -> list[Product]:
        """The features as `matrices.assemble` takes them, with the indicators still as codes."""
        if self.formula:
            return self.formula.products(self._values(raw), on_unseen)
        values, missing = self._filled(raw)
        if self.degree > 1 and self.numbers:
            values = np.asarray(jaxreg.polynomial_features(values.T, degree=self.degree)).T
        if len(values) == self.width:
            return [[values]]
        products: list[Product] = [[values], [missing[[column.flag_missing for column in self.numbers]]]]
        for (category, first), codes in zip(self._first_levels(), raw[len(self.numbers) :], strict=True):
            products.append([Indicators(codes.astype(int), category.shares, first)])
        return products

    def _values(self, raw: np.ndarray) -> dict[str, Value]:
        """The columns by name, for a formula."""
        codes = zip(self.categories, raw[len(self.numbers) :].astype(int), strict=True)
        values = [*self._filled(raw)[0], *(Levels(each, category.levels) for category, each in codes)]
        return {column.name: each for column, each in zip(self.columns, values, strict=True)}

    def _filled(self, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers with their means in any gaps, and where those are."""
        missing = np.isnan(values := raw[: len(self.numbers)])
        if missing.any():
            values = np.where(missing, np.array([[column.mean] for column in self.numbers], float), values)
        return values, missing

    def design(self, table: Any) -> Any:
        """(n, width) the features of a data frame or a dict of columns. It warns of what it had to assume."""
        from jaxreg.tables.calls.reading import design_of  # which needs this module

        return design_of(self, table)

    def targets(self, table: Any) -> np.ndarray:
        """(n,) or (n, k) the left side of the formula, in a data frame."""
        from jaxreg.tables.calls.reading import read_targets

        return read_targets(self, table)
