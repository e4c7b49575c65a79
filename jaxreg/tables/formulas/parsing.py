"""From the text of a formula to its targets and terms, by formulaic's grammar, with a limit on the work."""

import functools
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Operator, Token

from jaxreg.tables.formulas.expressions import Declared, read_variable
from jaxreg.tables.formulas.steps import MAX_ORDER, STATEFUL, Step, columns_in
from jaxreg.tables.sources.names import Header

MAX_LENGTH = 50_000
MAX_PRODUCTS = 100_000  # of two terms, in expanding one formula
_COPIES_PER_PRODUCT = 30  # of a term into a sum, which take as long as one product


class ParsedFormula(NamedTuple):
    text: str
    targets: list[Declared]
    variables: list[Declared]
    terms: list[tuple[int, ...]]  # positions in `variables`; main effects first, then pairs, and so on
    intercept: bool
    named: set[str]  # the columns that it names, as against those that only `.` brings in

    @property
    def target_columns(self) -> list[str]:
        return _columns(self.targets)

    @property
    def feature_columns(self) -> list[str]:
        return _columns([self.variables[at] for at in dict.fromkeys(at for term in self.terms for at in term)])

    def without(self, columns: Collection[str]) -> "ParsedFormula":
        """Less the terms that use any of some columns."""
        gone = {at for at, each in enumerate(self.variables) if any(x in columns for x in columns_in(each.expression))}
        return self._replace(terms=[term for term in self.terms if gone.isdisjoint(term)])


def parse(text: str, header: Header, reserved: Collection[str] = (), only_targets: bool = False) -> ParsedFormula:
    """`.` stands for every column that is not on the left side, nor among those `reserved` for another use."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"the formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
    variables = _Variables(header)
    try:
        pieces = list(variables.pieces(text))
        if pieces.count("~") != 1 or "~" in (pieces[0], pieces[-1]):
            raise FormulaicError("it needs a target, one ~ and then terms, as in 'y ~ x + z'")
        left = pieces[: pieces.index("~")]
        if set(left[1::2]) - {"+"} or not all(piece in variables.by_stand_in for piece in left[::2]):
            raise FormulaicError("its left side must be a target, or several joined by +. Put arithmetic inside I()")
        targets = [variables.by_stand_in[piece] for piece in dict.fromkeys(left[::2])]
        if only_targets:
            return ParsedFormula(text, targets, [], [], True, set(_columns(targets)))
        named, taken = set(_columns(list(variables.by_stand_in.values()))), {*_columns(targets), *reserved}
        rest = [variables.add(Declared(x, [x])) for x in header.names if x not in taken] if "." in pieces else []
        factors = _expanded(" ".join(pieces), tuple(rest))
    except (FormulaicError, TypeError) as error:
        cause = re.sub(r"\bv\d+\b", variables.text_of, str(error).partition("\n")[0])
        cause = cause.replace("insuffient", "too few") if isinstance(error, FormulaicError) else "a part of it is empty"
        raise ValueError(
            f"cannot read the formula {text[:200]!r}: {re.sub('`([^`]+)`', lambda name: repr(name[1]), cause)}"
        ) from None

    position = {stand_in: at for at, stand_in in enumerate(variables.by_stand_in)}
    if number := next((each for term in factors for each in term if each not in position), None):
        raise ValueError(f"the formula has the number {number} among its terms. Put arithmetic inside I()")
    terms = sorted((tuple(map(position.__getitem__, term)) for term in factors if term), key=len)
    if both := next((piece for piece in left[::2] if any(piece in term for term in factors)), None):
        raise ValueError(f"{variables.by_stand_in[both].text!r} is the target, so it cannot also be in a term")
    for target in targets:
        if target.categorical or any(isinstance(x, Step) and x.function in STATEFUL for x in target.expression):
            raise ValueError(f"{target.text} cannot be a target: use a column, arithmetic, or a function such as log")
    return ParsedFormula(text, targets, list(variables.by_stand_in.values()), terms, () in factors, named)


@functools.lru_cache(maxsize=16)  # this takes longer than a small fit, and a loop repeats its formula
def _expanded(formula: str, dot: tuple[str, ...]) -> tuple[tuple[str, ...], ...]:
    """The stand-ins in each term of the right side; none for the intercept. `dot` has those that `.` stands for."""
    parser = DefaultFormulaParser(operator_resolver=_BoundedOperators())
    found: Any = parser.get_terms(formula, context={"__formulaic_variables_available__": list(dot)})
    return tuple(tuple(factor.expr for factor in term.factors if factor.expr != "1") for term in found.rhs)


class _Variables:
    """Gives each variable a stand-in, so that formulaic's parser sees no text of the user's that it could run."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._stand_ins: dict[str, str] = {}
        self.by_stand_in: dict[str, Declared] = {}

    def add(self, variable: Declared) -> str:
        stand_in = self._stand_ins.setdefault(repr(variable[1:]), f"v{len(self._stand_ins)}")
        self.by_stand_in.setdefault(stand_in, variable)
        return stand_in

    def text_of(self, match: re.Match[str]) -> str:
        return self.by_stand_in[match[0]].text if match[0] in self.by_stand_in else match[0]

    def pieces(self, text: str) -> Iterator[str]:
        for token in tokenize(text):
            if token.kind is Token.Kind.NAME:
                yield self.add(Declared(name := self._header.find(token.token), [name]))
            elif token.kind is Token.Kind.PYTHON:
                yield self.add(read_variable(" ".join(token.token.split()), self._header.find))
            elif token.token == "in":
                yield "%in%"
            elif re.fullmatch(r"[-+*/:^~()]+|\.|\d{1,9}", token.token):
                yield from filter(None, re.split("(~)", token.token))
            else:
                raise FormulaicError(f"{token.token[:40]} has no meaning here. Put an unusual name in backticks")


class _BoundedOperators(DefaultOperatorResolver):
    """formulaic's operators, with a check before each: `(a + b + c)**99` alone would take it for ever."""

    _products = 0.0

    @property
    def operators(self) -> list[Operator]:
        originals = super().operators
        interact = self._bounded(next(each for each in originals if each.symbol == ":"))
        chosen = []
        for each in originals:
            if each.arity == 2 and not each.structural:
                to_terms = _power(interact) if each.symbol in ("**", "^") else self._bounded(each)
                form = {name: getattr(each, name) for name in ("arity", "precedence", "associativity")}
                each = Operator(each.symbol, **form, to_terms=to_terms)
            chosen.append(each)
        return chosen

    def _bounded(self, operator: Operator) -> Callable[[Any, Any], Any]:
        def to_terms(left: Any, right: Any) -> Any:
            is_sum = operator.symbol in ("+", "-")
            self._products += (len(left) + len(right)) / _COPIES_PER_PRODUCT if is_sum else len(left) * len(right)
            if self._products > MAX_PRODUCTS:
                raise ValueError(f"the formula expands to too many terms; the limit is {MAX_PRODUCTS:,} products")
            if operator.symbol in ("/", "in") and len(left if operator.symbol == "/" else right) > MAX_ORDER:
                raise _too_many_variables()
            terms = operator.to_terms(left, right)
            if not is_sum and any(term.degree > MAX_ORDER for term in terms):
                raise _too_many_variables()
            return terms

        return to_terms


def _power(interact: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def to_terms(base: Any, exponent: Any) -> Any:
        if not (order := " ".join(map(str, exponent))).isdigit():
            raise FormulaicError("the power of some terms must be a whole number, 1 or more")
        if len(base) == 1:  # it would quietly be that term itself
            raise FormulaicError(f"a power outside I() only crosses several terms. Write I(x**{order}) or poly(x, 2)")
        terms = base
        for _ in range(min(int(order), len(base)) - 1):
            terms = interact(terms, base)
        return terms

    return to_terms


def _too_many_variables() -> ValueError:
    return ValueError(f"the formula has an interaction of over {MAX_ORDER} variables, which is the limit")


def _columns(variables: list[Declared]) -> list[str]:
    return list(dict.fromkeys(name for each in variables for name in columns_in(each.expression)))
