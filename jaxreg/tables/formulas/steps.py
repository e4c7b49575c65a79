"""The fixed list of functions that a formula may use, and the stack machine that applies them to columns."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np

from jaxreg.stored import stored
from jaxreg.tables.messages import listed
from jaxreg.tables.options import Options

MAX_STEPS = 200
MAX_ORDER = 8  # variables in one interaction
_MAX_KNOTS = 100

ELEMENTWISE: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for name in ("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "sin", "cos", "tan", "floor", "ceil")
} | {"minimum": np.minimum, "maximum": np.maximum}
_ARITHMETIC: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.mod,
    "**": np.power,
    "negative": np.negative,
}
_CONDITIONS: dict[str, np.ufunc] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
}
_UFUNCS = ELEMENTWISE | _ARITHMETIC | _CONDITIONS
_TRUTH = ("false", "true")

_Df = Annotated[int, msgspec.Meta(ge=1, le=_MAX_KNOTS)]
_Knots = Annotated[list[float], msgspec.Meta(max_length=_MAX_KNOTS)]
_Learned = float | Annotated[list[float], msgspec.Meta(max_length=2 * _MAX_KNOTS)] | None


# The options of each function that has any, in the order in which they can be given by position.
class _Poly(Options, frozen=True):
    degree: Annotated[int, msgspec.Meta(ge=1, le=20)] = 1
    raw: bool = False


class _BSpline(Options, frozen=True):
    df: _Df | None = None
    knots: _Knots | None = None
    degree: Annotated[int, msgspec.Meta(ge=0, le=10)] = 3
    lower_bound: float | None = None
    upper_bound: float | None = None


class _CubicSpline(Options, frozen=True):
    df: _Df | None = None
    knots: _Knots | None = None
    lower_bound: float | None = None
    upper_bound: float | None = None
    constraints: Literal["center"] | None = None


class _Among(Options, frozen=True):
    levels: list[str]


BASES: dict[str, type[Options]] = {"poly": _Poly, "bs": _BSpline, "cr": _CubicSpline, "cc": _CubicSpline}
STATEFUL: dict[str, type[Options]] = {"center": Options, "scale": Options} | BASES
_OPTIONS: dict[str, type[Options]] = dict.fromkeys(_UFUNCS, Options) | STATEFUL | {"in": _Among}


@stored
class Step(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A function of the values on top of the stack."""

    function: str
    options: dict[str, Any] = {}
    state: dict[str, _Learned] = {}  # from the training rows, such as a spline's knots

    def __post_init__(self) -> None:
        if self.function not in _OPTIONS:
            raise ValueError(f"unknown function {self.function!r}")
        try:
            msgspec.convert(self.options, _OPTIONS[self.function])
        except msgspec.ValidationError as error:
            reason, _, name = str(error).replace("`", "").partition(" - at $.")
            raise ValueError(f"{name or 'an option'} of {self.function} is wrong: {reason.lower()}") from None

    @property
    def arity(self) -> int:
        return _UFUNCS[self.function].nin if self.function in _UFUNCS else 1


Expression = list[Step | str | float]  # in postfix order; a string names a column


class Levels(NamedTuple):
    """The values of a category."""

    codes: np.ndarray  # (rows,) positions in `names`; −1 for a level that is not among them
    names: Sequence[str | None]


Value = np.ndarray | Levels  # numbers are (rows,), or (columns, rows) from a basis


def columns_in(expression: Expression) -> list[str]:
    return list(dict.fromkeys(step for step in expression if isinstance(step, str)))


def require_well_formed(expression: Expression) -> None:
    depth, complete = 0, True
    for position, step in enumerate(expression, 1):
        depth += 1 - step.arity if isinstance(step, Step) else 1
        complete &= depth > 0
        if isinstance(step, Step) and step.function in BASES and position < len(expression):
            raise ValueError(f"{step.function} gives several columns, so it cannot be inside another function")
    if len(expression) > MAX_STEPS:
        raise ValueError(f"it has over {MAX_STEPS} parts, which is the limit")
    if not complete or depth != 1:
        raise ValueError("its functions do not have the right numbers of arguments")
    if not columns_in(expression):
        raise ValueError("it uses no column")


@np.errstate(all="ignore")
def evaluate(expression: Expression, columns: Mapping[str, Value], learn: bool = False) -> Value:
    """The value in each row. With `learn`, each step that needs a state takes it from these rows."""
    stack: list[Any] = []
    for step in expression:
        if not isinstance(step, Step):
            stack.append(columns[step] if isinstance(step, str) else np.float64(step))
            continue
        arguments, stack = stack[-step.arity :], stack[: -step.arity]
        if step.function == "in":
            stack.append(_among(arguments[0], step.options["levels"], learn))
            continue
        arguments = list(map(as_numbers, arguments))
        value = _UFUNCS[step.function](*arguments) if step.function in _UFUNCS else _stateful(step, arguments[0], learn)
        if not (finite := np.isfinite(value)).all():
            row = np.argmin(np.atleast_2d(finite).all(axis=0))
            numbers = (x for x in columns_in(expression) if not isinstance(columns[x], Levels))
            values = (f"{x} = {columns[x][row]:g}" for x in numbers)
            raise ValueError(f"it is not a finite number where {listed(values)}")
        stack.append(Levels(value.astype(int), _TRUTH) if step.function in _CONDITIONS else value)
    return stack[0]


def as_numbers(value: Value) -> np.ndarray:
    """True counts as 1, and false as 0."""
    if not isinstance(value, Levels):
        return value
    if words := [name for name in value.names if name not in (*_TRUTH, None)]:
        raise ValueError(f"it needs numbers, but has text such as {words[0]!r}")
    return np.array([*(float(name == "true") if name else np.nan for name in value.names), np.nan])[value.codes]


def _among(value: Value, levels: list[str], learn: bool) -> Levels:
    if not isinstance(value, Levels):
        raise ValueError(f"it compares numbers or dates with the text {levels[0]!r}")
    if learn and (unknown := [level for level in levels if level not in value.names]):
        raise ValueError(f"no row has the level {unknown[0]!r}. The levels are {listed(map(repr, value.names))}")
    return Levels(np.array([*(name in levels for name in value.names), False], int)[value.codes], _TRUTH)


def _stateful(step: Step, x: np.ndarray, learn: bool) -> np.ndarray:
    """formulaic's function of that name. With `learn`, what it takes from x is written into `step.state`."""
    from formulaic.transforms import TRANSFORMS

    options: dict[str, Any] = step.options | ({"extrapolation": "extend"} if step.function == "bs" else {})
    if learn and step.function == "poly" and len(np.unique(x)) <= options.get("degree", 1):
        raise ValueError("the degree must be less than the number of different values")
    if knots := options.get("knots"):  # formulaic's bs takes them on trust
        options["knots"] = knots = sorted(knots)
        low = options.get("lower_bound", x.min(initial=np.inf))
        high = options.get("upper_bound", x.max(initial=-np.inf))
        if learn and not low <= knots[0] <= knots[-1] <= high:
            raise ValueError(f"the knots must lie between the bounds, {low:g} and {high:g}")
    if not learn and not step.state and not options.get("raw"):
        raise ValueError(f"{step.function} has lost what it learned in training")
    state: dict[str, Any] = dict(step.state)
    if state.get("constraints") is not None:
        state["constraints"] = np.atleast_2d(state["constraints"])
    try:
        value = TRANSFORMS[step.function](x, **options, _state=state)
    except (TypeError, LookupError) as error:
        raise ValueError(f"the state of {step.function} is damaged: {error}") from None
    if learn:
        step.state.update({name: _plain(learned) for name, learned in state.items()})
    return np.stack(list(value.values())) if isinstance(value, dict) else np.asarray(value).T


def _plain(learned: Any) -> Any:
    """A number or a flat list, for JSON. formulaic keeps some lists as dicts by position."""
    if learned is None:
        return None
    array = np.asarray([learned[k] for k in range(len(learned))] if isinstance(learned, dict) else learned, float)
    return (array.ravel() if array.ndim else array).tolist()
