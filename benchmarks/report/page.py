"""The tables of docs/benchmarks.md, from the results for the oldest supported JAX.

A part of the page lies between `<!-- KIND GROUP... -->` and `<!-- end -->`. The text outside is left as it is.
"""

import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from benchmarks.report import results
from benchmarks.report.console import NOTICEABLE, header, table_row
from benchmarks.report.lines import Bound, Comparison, Digits, Line, Unmeasured, duration, significant
from benchmarks.report.results import Row, Run

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "benchmarks.md"
PART = re.compile(r"^(<!-- (?!end)(\w+)([\w -]*) -->\n).*?^(<!-- end -->)", re.DOTALL | re.MULTILINE)
_COLUMNS = {"function": "Function", "estimator": "Estimator", "jit": "`jit`", "command line": "Command line"}


def source() -> Path:
    return results.file_for(re.findall(r'"jax>=([\d.]+)"', (ROOT / "pyproject.toml").read_text("utf-8"))[0])


def write() -> None:
    PAGE.write_text(render(PAGE.read_text("utf-8"), results.load(source())), encoding="utf-8")


def render(text: str, runs: dict[str, Run]) -> str:
    def part(found: re.Match[str]) -> str:
        chosen = [runs[group] for group in found[3].split() or runs if group in runs]
        return f"{found[1]}{_KINDS[found[2]](chosen) if chosen else 'Not measured.'}\n{found[4]}"

    return PART.sub(part, text)


def _machine(runs: list[Run]) -> str:
    """Groups that ran on another machine than most, or with other versions, are named."""
    groups = defaultdict(list)
    for run in runs:
        versions = ", ".join(f"{name} {version}" for name, version in run.versions.items() if version != "absent")
        groups[f"{run.hardware}. {versions}."].append(f"`{run.group}`")
    usual, *others = sorted(groups, key=lambda text: -len(groups[text]))
    texts = [usual, *(f"For {', '.join(groups[text])}: {text}" for text in others)]
    return "\n\n".join(textwrap.fill(text, 120) for text in texts)


def _summary(runs: list[Run]) -> str:
    lines = [row.line for run in runs for row in run.rows if isinstance(row.line, Comparison)]
    longer = [line for line in lines if line.ours.seconds > NOTICEABLE]
    return (
        f"With `--seed {' and '.join(dict.fromkeys(str(run.seed) for run in runs))}`, "
        f"{sum(line.loses for line in lines)} of the {len(lines)} calls lose, "
        f"and {sum(line.loses for line in longer)} of the {len(longer)} that take over 1 ms."
    )


def _speed(runs: list[Run]) -> str:
    """A column for each interface. The peer is that of the row's first."""
    rows = []
    for (work, shape), lines in _by_problem(runs).items():
        raced = [line for line in lines if isinstance(line, Comparison)]
        if not raced and any(isinstance(line, Bound) for line in lines):
            continue
        problems = dict.fromkeys(line.verdict for line in lines if isinstance(line, Unmeasured))
        cells = {
            "Work": work,
            "Shape": shape,
            "Fastest peer": "; ".join([*(str(line.ranked[0]) for line in raced[:1]), *problems]),
        }
        for line in raced:
            cells[_COLUMNS[line.ours.name]] = f"{_warm(line)} ({duration(line.ours.first_call)})"
            if line.floor:
                cells.setdefault("XᵀX", duration(line.floor))
        rows.append(cells)
    return _table(rows, ["Work", "Shape", "Fastest peer", *_COLUMNS.values(), "XᵀX"])


def _grid(runs: list[Run]) -> str:
    """A row for each data set, and a column for each work."""
    rows: dict[str, dict[str, str]] = {}
    for row in _rows(runs):
        cell = _warm(row.line) if isinstance(row.line, Comparison) else row.line.verdict
        rows.setdefault(row.shape, {"Table": row.shape})[row.work] = cell
    return _table(list(rows.values()))


def _figures(runs: list[Run]) -> str:
    def text(line: Bound | Unmeasured) -> str:
        if isinstance(line, Unmeasured):
            return line.verdict
        return f"{line.quantity}: {significant(line.value)}{line.unit}" + (f" ({line.note})" if line.note else "")

    problems = _by_problem(runs).items()
    return _table(
        [
            {"Work": work, "Shape": shape, "Measured": "; ".join(map(text, lines))}
            for (work, shape), lines in problems
            if not any(isinstance(line, Comparison) for line in lines)
        ]
    )


def _digits(runs: list[Run]) -> str:
    return _table([{"Set": row.shape, **row.line.figures()} for row in _rows(runs) if isinstance(row.line, Digits)])


_KINDS: dict[str, Callable[[list[Run]], str]] = {
    "machine": _machine,
    "summary": _summary,
    "speed": _speed,
    "grid": _grid,
    "figures": _figures,
    "digits": _digits,
}


def _warm(line: Comparison) -> str:
    return f"{f'**{line.speed_up()}**' if line.loses else line.speed_up()} {duration(line.ours.seconds)}"


def _rows(runs: list[Run]) -> list[Row]:
    return [row for run in runs for row in run.rows]


def _by_problem(runs: list[Run]) -> dict[tuple[str, str], list[Line]]:
    lines = defaultdict(list)
    for row in _rows(runs):
        lines[row.work, row.shape].append(row.line)
    return lines


def _table(rows: list[dict[str, str]], order: Iterable[str] = ()) -> str:
    used = dict.fromkeys(name for row in rows for name in row)
    columns = [name for name in order or used if name in used]
    body = [table_row(row.get(name, "") for name in columns) for row in rows]
    return "\n".join([header(columns), *body]) if rows else "Not measured."
