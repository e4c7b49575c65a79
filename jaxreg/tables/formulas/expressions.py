"""From the text of one variable, such as `log(x + 1)` or `C(town, "Leeds")`, to its steps.

Python's parser reads the text, and nothing runs it: a node that is not on the lists here is an error.
"""

import ast
import difflib
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxreg.tables.cells.text import level_of
from jaxreg.tables.formulas.steps import ELEMENTWISE, STATEFUL, Expression, Step, require_well_formed

_FUNCTIONS = sorted([*ELEMENTWISE, *STATEFUL, "C", "I", "Q"], key=str.lower)
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.USub: "negative",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
    ast.Invert: "not",
}
# These bind as they do in R. Python would read `x > 0 & flag` as `x > (0 & flag)`.
_RESPELLED = {"^": "**", "&": " and ", "|": " or "}
_KEYWORDS = ("and", "or", "not", "in", "True", "False")
_PIECE = re.compile(
    r"""(?P<literal>"[^"]*"|'[^']*'|\d[\d.]*(?:[eE][-+]?\d+)?)|`(?P<quoted>[^`]*)`|(?P<name>[^\W\d][\w.]*)|[&|^#]"""
)


class Declared(NamedTuple):
    """A variable as the formula gives it, before any row is read."""

    text: str
    expression: Expression
    categorical: bool = False  # whether it is inside C()
    reference: str | None = None

    @property
    def column(self) -> str | None:
        """Its column, if that is all that it is."""
        return self.expression[0] if len(self.expression) == 1 and isinstance(self.expression[0], str) else None


def read_variable(text: str, find_column: Callable[[str], str]) -> Declared:
    """`find_column` gives the table's spelling of a name, or raises."""
    try:
        return _Reader(find_column).read(text)
    except (SyntaxError, RecursionError, MemoryError, OverflowError):
        raise ValueError(f"cannot read {text[:80]} in the formula") from None
    except ValueError as error:
        raise ValueError(f"in {text[:80]}: {error}") from None


class _Reader:
    def __init__(self, find_column: Callable[[str], str]) -> None:
        self._find_column = find_column
        self._names: dict[str, str] = {}

    def read(self, text: str) -> Declared:
        node = ast.parse(_PIECE.sub(self._as_python, text), mode="eval").body
        categorical, reference = isinstance(node, ast.Call) and self._function(node) == "C", None
        if isinstance(node, ast.Call) and categorical:
            if not node.args:
                raise ValueError("C needs a column")
            reference = self._reference(node.args[1:], node.keywords)
            node = node.args[0]
        require_well_formed(expression := self._steps(node))
        return Declared(text, expression, categorical, reference)

    def _as_python(self, piece: re.Match[str]) -> str:
        """A column may be called `class` or `Sepal.Length`, so every name gets a stand-in that Python accepts."""
        if piece["literal"] or piece["name"] in _KEYWORDS:
            return piece[0]
        if piece[0] == "#":  # it would hide the rest as a comment
            raise SyntaxError
        if piece[0] in _RESPELLED:
            return _RESPELLED[piece[0]]
        self._names[stand_in := f"name{len(self._names)}"] = piece["name"] or piece["quoted"]
        return f"{stand_in} "

    def _name(self, identifier: str | None) -> str:
        if identifier not in self._names:
            raise SyntaxError
        return self._names[identifier]

    def _function(self, call: ast.Call) -> str:
        return self._name(getattr(call.func, "id", None)).removeprefix("np.")

    def _steps(self, node: ast.expr) -> Expression:
        match node:
            case ast.Name(name):
                return [self._find_column(self._name(name))]
            case ast.Constant(int() | float() as number) if math.isfinite(number):
                return [float(number)]
            case ast.Call():
                return self._call(node)
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as op], [ast.Constant(str(level))]):
                return self._among(left, [level], isinstance(op, ast.NotEq))
            case ast.Compare(left, [ast.In() | ast.NotIn() as op], [ast.List([_, *_]) as levels]):
                return self._among(left, _constant(levels), isinstance(op, ast.NotIn))
            case (
                ast.BinOp(left, op, right) | ast.Compare(left, [op], [right])  # type: ignore[misc]
            ) if type(op) in _OPERATORS:
                return [*self._steps(left), *self._steps(right), Step(_OPERATORS[type(op)])]
            case ast.BoolOp(joint, operands):
                steps = [step for operand in operands for step in self._steps(operand)]
                return steps + [Step(_OPERATORS[type(joint)])] * (len(operands) - 1)
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return [*self._steps(operand), Step(_OPERATORS[type(sign)])]
        raise ValueError("a formula takes only columns, numbers, arithmetic, single comparisons and its own functions")

    def _among(self, node: ast.expr, levels: list[Any], negated: bool) -> Expression:
        return [*self._steps(node), Step("in", {"levels": list(map(_level, levels))}), *[Step("not")] * negated]

    def _call(self, call: ast.Call) -> Expression:
        function, arguments = self._function(call), call.args
        if function not in _FUNCTIONS:
            nearest = difflib.get_close_matches(function, _FUNCTIONS, n=1)
            hint = f"Did you mean {nearest[0]!r}?" if nearest else f"The functions are {', '.join(_FUNCTIONS)}."
            raise ValueError(f"unknown function {function!r}. {hint}")
        if function == "C":
            raise ValueError("C cannot be inside another function")
        if function in STATEFUL:
            names = STATEFUL[function].__struct_fields__
            given = [*zip(names, arguments[1:], strict=False), *((self._name(x.arg), x.value) for x in call.keywords)]
            if not 0 < len(arguments) <= 1 + len(names) or len(dict(given)) < len(given):
                raise ValueError(f"the arguments of {function} are {', '.join(['x', *names])}, each at most once")
            return [*self._steps(arguments[0]), Step(function, {name: _constant(value) for name, value in given})]
        arity = ELEMENTWISE[function].nin if function in ELEMENTWISE else 1
        if len(arguments) != arity or call.keywords:
            raise ValueError(f"{function} takes {'one argument' if arity == 1 else 'two arguments'}")
        if function == "Q":
            return [self._find_column(str(_constant(arguments[0])))]
        steps = [step for argument in arguments for step in self._steps(argument)]
        return steps if function == "I" else [*steps, Step(function)]

    def _reference(self, arguments: list[ast.expr], keywords: list[ast.keyword]) -> str | None:
        """From "a" or reference="a", bare or inside patsy's Treatment() or formulaic's contr.treatment()."""
        named = [each.value for each in keywords if self._name(each.arg) in ("reference", "ref", "base")]
        match [*arguments, *named] if len(named) == len(keywords) else None:
            case []:
                return None
            case [ast.Call() as call] if self._function(call) in ("Treatment", "contr.treatment"):
                return self._reference(call.args, call.keywords)
            case [ast.Constant() | ast.UnaryOp() as level]:
                return _level(_constant(level))
        raise ValueError('C takes a column and, if you like, its reference level, as in C(town, reference="Leeds")')


def _constant(node: ast.expr) -> Any:
    match node:
        case ast.Constant(str() | int() as value):
            return value
        case ast.Constant(float(number)) if math.isfinite(number):
            return number
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) as size):
            return -_constant(size)
        case ast.List(items) | ast.Tuple(items):
            return list(map(_constant, items))
    raise ValueError("an option must be a number, a list, or text in quotes")


def _level(value: Any) -> str:
    if (level := level_of(str(value))) is None:
        raise ValueError(f"{value!r} stands for a missing value, so it is not a level")
    return level
