"""Read linear restrictions, R·estimates = values, from text or from arrays; and the columns of each term."""

import ast
import difflib
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxreg.checks.frames import as_numbers

TermColumns = tuple[tuple[str, tuple[int, ...]], ...]

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_QUOTED = r"`[^`]*`|'[^']*'|\"[^\"]*\""


def read_restrictions(restrictions: Any, values: Any, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """R (r, m) and its right-hand side (r,), for the m terms with these `names`."""
    texts = [restrictions] if isinstance(restrictions, str) else restrictions
    if isinstance(texts, list | tuple) and all(isinstance(each, str) for each in texts):
        if values is not None:
            raise ValueError("values goes with a matrix: text has its own right-hand side, as in 'x = 1'")
        rows = np.array([row for text in texts for row in _parse(text, names)]).reshape(-1, len(names) + 1)
        matrix, values = rows[:, :-1], -rows[:, -1]
    else:
        matrix = np.atleast_2d(np.asarray(as_numbers(restrictions, "restrictions"), float))
        values = np.asarray(as_numbers(0.0 if values is None else values, "values"), float)
    if matrix.ndim != 2 or matrix.shape[1] != len(names):
        wanted = f"a column for each of the {len(names)} terms, starting with {names[0]!r}"
        raise ValueError(f"restrictions must have {wanted}, but has shape {matrix.shape}")
    if values.shape not in ((), (len(matrix),)):
        raise ValueError(f"values must be one number, or one for each of {len(matrix)} rows, not {values.shape}")
    if not (np.isfinite(matrix).all() and np.isfinite(values).all()):
        raise ValueError("the restrictions hold NaN or infinity")
    if not matrix.any():
        raise ValueError("the restrictions involve no term")
    return matrix, np.broadcast_to(values, len(matrix))


def read_terms(terms: Any, p: int) -> TermColumns | None:
    """Each name with the positions of its columns."""
    if terms is None:
        return None
    if not isinstance(terms, Mapping):
        raise ValueError(f"terms must be a dict from each name to its columns' positions, not {type(terms).__name__}")
    read = []
    for name, given in terms.items():
        columns = np.atleast_1d(np.arange(p)[given] if isinstance(given, slice) else given)
        is_whole = columns.ndim == 1 and len(columns) and columns.dtype.kind in "iu"
        if not is_whole or columns.min() < 0 or columns.max() >= p or len(set(columns)) < len(columns):
            raise ValueError(f"terms[{name!r}] must hold distinct column positions from 0 to {p - 1}, not {given!r}")
        read.append((str(name), tuple(columns.tolist())))
    return tuple(read)


def each_term(groups: TermColumns | None, names: Sequence[str], p: int) -> list[tuple[str, list[int]]]:
    """Each group, and each of the p columns that is in none, with its positions among the table's `names`."""
    first, grouped = len(names) - p, {j for _, columns in groups or () for j in columns}
    single = [(names[first + j], (j,)) for j in range(p) if j not in grouped]
    in_order = sorted([*(groups or ()), *single], key=lambda term: min(term[1]))
    return [(name, [first + j for j in columns]) for name, columns in in_order]


def _parse(text: str, names: Sequence[str]) -> list[np.ndarray]:
    """For each equation, (m + 1,) the multipliers of the terms and a constant, whose sum is to be zero.

    Names become placeholders, so that Python's parser sees only those, numbers and operators. Nothing is evaluated.
    """
    rows: list[np.ndarray] = []
    for equation in filter(str.strip, re.split("[,;\n]", _with_placeholders(text, names))):
        try:
            sides = [
                _linear(ast.parse(side.strip(), mode="eval").body, len(names)) for side in re.split("==?", equation)
            ]
        except (SyntaxError, RecursionError):
            raise ValueError(f"cannot read the restriction {text!r}: write it as in 'a + 2*b = 1, c = 0'") from None
        except ArithmeticError:
            raise ValueError(f"the restriction {text!r} is not linear in the terms, or divides by zero") from None
        rows += [left - right for left, right in itertools.pairwise(sides)] or sides
    return rows


def _with_placeholders(text: str, names: Sequence[str]) -> str:
    """A name needs no quotes, unless it reads as a number. Of two that fit, the longer is taken."""
    spellings = [*names, "Intercept"] if "intercept" in names else names
    bare = sorted((name for name in spellings if name.strip() and not re.fullmatch(f"-?{_NUMBER}", name)), key=len)
    known = "|".join(map(re.escape, reversed(bare))) or "(?!)"
    tokens = rf"(?P<name>(?:{known})(?![\w.:(\[]))|(?P<quoted>{_QUOTED})|(?P<number>{_NUMBER})|[-+*/(),;=\s]"

    def replacement(token: re.Match[str]) -> str:
        if token.lastgroup in (None, "number"):
            return f" {float(token[0])!r} " if token.lastgroup else token[0]
        name = token[0][1:-1] if token.lastgroup == "quoted" else token[0]
        name = "intercept" if name == "Intercept" and name not in names else name
        if names.count(name) > 1:
            raise ValueError(f"more than one term is named {name!r}: rename the column, or pass a matrix")
        if name not in names:
            closest = "".join(f". Did you mean {each!r}?" for each in difflib.get_close_matches(name, names, 1))
            raise ValueError(f"the restriction {text!r} has {name!r}, which is not a term of the table{closest}")
        return f" t{names.index(name)} "

    return re.sub(rf"{tokens}|(?P<unknown>[^-+*/,;=\s]+)", replacement, text)


def _linear(node: ast.expr, m: int) -> np.ndarray:
    """(m + 1,) the expression's multiplier of each term, then its constant."""
    match node:
        case ast.Name(id=placeholder) if placeholder.startswith("t"):
            return np.eye(1, m + 1, int(placeholder[1:]))[0]
        case ast.Constant(value=float(number)):
            return number * np.eye(1, m + 1, m)[0]
        case ast.UnaryOp(op=sign, operand=operand):
            return _linear(operand, m) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            total = np.zeros(m + 1)
            while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):  # too long to recurse on
                total += _linear(node.right, m) * (-1 if isinstance(node.op, ast.Sub) else 1)
                node = node.left
            return total + _linear(node, m)
        case ast.BinOp(op=operator):
            left, right = _linear(node.left, m), _linear(node.right, m)
            if isinstance(operator, ast.Mult) and not (left[:m].any() and right[:m].any()):
                return left * right[m] if left[:m].any() else left[m] * right
            if isinstance(operator, ast.Div) and right[m] and not right[:m].any():
                return left / right[m]
            raise ArithmeticError
    raise SyntaxError
