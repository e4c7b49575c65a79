"""A formula as training left it: its variables with their levels and knots, and the columns of each term."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import msgspec
import numpy as np

from jaxreg.stored import stored
from jaxreg.tables.cells.text import level_of
from jaxreg.tables.formulas.steps import MAX_ORDER, Expression, Levels, Value, columns_in, evaluate, require_well_formed
from jaxreg.tables.matrices import UNSEEN, Indicators, Part, Product
from jaxreg.tables.options import Count

OnUnseen = Callable[[str, int, str | None], None]  # gets a variable's name, a count of rows and one of their levels


@contextmanager
def errors_in(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"in {name[:80]}: {error}") from None


def as_levels(value: Value) -> Levels:
    """Numbers become levels, in increasing order."""
    if isinstance(value, Levels):
        return value
    if value.ndim > 1:
        raise ValueError("several columns cannot be one category")
    distinct, codes = np.unique(value + 0.0, return_inverse=True)
    return Levels(codes, [level_of(repr(number)) for number in distinct.tolist()])


@stored
class Variable(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A number, a basis of `width` columns, or a category."""

    name: str
    expression: Expression
    width: Count = 1
    levels: list[str] = []  # the first is the reference
    shares: list[float] = []  # each level's fraction of the training weight

    def __post_init__(self) -> None:
        require_well_formed(self.expression)
        if len(self.levels) != len(self.shares) or len(self.levels) == 1:
            raise ValueError(f"{self.name!r} needs two levels or more, and one share for each")

    def count(self, full: bool) -> int:
        return len(self.levels) - (not full) if self.levels else self.width

    def labels(self, full: bool) -> list[str]:
        if self.levels:
            return [f"{self.name}={level}" for level in self.levels[not full :]]
        return [self.name] if self.width == 1 else [f"{self.name}[{k + 1}]" for k in range(self.width)]

    def values(self, columns: Mapping[str, Value], on_unseen: OnUnseen | None) -> np.ndarray:
        """(width, rows) numbers, or (rows,) codes."""
        with errors_in(self.name):
            value = evaluate(self.expression, columns)
            if not self.levels:
                if isinstance(value, Levels) or len(value := np.atleast_2d(value)) != self.width:
                    raise ValueError("it does not give the columns that it gave in training")
                return value
            found, known = as_levels(value), {level: code for code, level in enumerate(self.levels)}
        codes = np.array([*(known.get(name or "", UNSEEN) for name in found.names), UNSEEN])[found.codes]
        if on_unseen and (new := (codes == UNSEEN) & (found.codes != UNSEEN)).any():
            on_unseen(self.name, int(new.sum()), found.names[found.codes[new.argmax()]])
        return codes


@stored
class Term(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Products of variables. Each is given by its position, and whether its reference level has a column too."""

    name: str
    products: list[list[tuple[int, bool]]]


@stored
class Formula(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    text: str
    targets: list[str]
    variables: list[Variable]
    terms: list[Term]
    dropped_rows: int  # of the training table, for a gap in a column that it uses

    def __post_init__(self) -> None:
        products = [product for term in self.terms for product in term.products]
        if not products or not all(
            0 < len(x) <= MAX_ORDER and all(0 <= at < len(self.variables) for at, _ in x) for x in products
        ):
            raise ValueError("the terms do not match the variables")

    @property
    def width(self) -> int:
        products = (product for term in self.terms for product in term.products)
        return sum(math.prod(self.variables[at].count(full) for at, full in product) for product in products)

    def features(self) -> Iterator[tuple[str, str, list[str]]]:
        """Each feature's name, its term, and the columns that it is made from."""
        for term in self.terms:
            for product in term.products:
                columns = list(dict.fromkeys(x for at, _ in product for x in columns_in(self.variables[at].expression)))
                for labels in itertools.product(*(self.variables[at].labels(full) for at, full in reversed(product))):
                    yield ":".join(reversed(labels)), term.name, columns

    def products(self, columns: Mapping[str, Value], on_unseen: OnUnseen | None = None) -> list[Product]:
        values = [variable.values(columns, on_unseen) for variable in self.variables]

        def part(at: int, full: bool) -> Part:
            shares = self.variables[at].shares
            return Indicators(values[at], shares, int(not full)) if shares else values[at]

        return [[part(*each) for each in product] for term in self.terms for product in term.products]
