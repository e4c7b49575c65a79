"""Time jaxreg beside its peers at equal accuracy, and print Markdown tables.

The exit status is 1 if a row raised or jaxreg failed an accuracy check. A missed target is only reported.
"""

import argparse
import os
import sys
import time
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path

from benchmarks import machine
from benchmarks.cases import Absent, Case, Settings
from benchmarks.groups import (
    blind,
    conditions,
    features,
    memory,
    nist,
    real,
    speed,
    startup,
    streaming,
    traced,
    transforms,
)
from benchmarks.race import Inaccurate
from benchmarks.report import console, page, results
from benchmarks.report.lines import Line, Unmeasured
from benchmarks.report.results import Row, Run

GROUPS = {
    "traced-calls": traced.warm,
    "traced-float64": transforms.cases,
    "traced-first-call": traced.first_calls,
    "traced-memory": traced.memory,
    "blind-large": blind.large,
    "blind-small": blind.small,
    "real": real.cases,
    "fits": speed.fits,
    "paths": speed.paths,
    "lasso-cv": speed.lasso_cv,
    "ridge-cv": speed.ridge_cv,
    "small": speed.small,
    "command-line": startup.command_line,
    "robust": features.robust_fits,
    "structured": features.structured_fits,
    "smoothing": features.splines,
    "many": features.many_fits,
    "tables": features.tables,
    "compile": startup.compiles,
    "changing-shapes": conditions.changing_shapes,
    "busy": conditions.busy,
    "memory": memory.cases,
    "growth": features.growth,
    "streaming": streaming.cases,
    "nist": nist.cases,
}
FAILED = "**failed**"


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add, action = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    groups = f"blind, traced, or any of: {', '.join(GROUPS)}. Other text keeps the rows that contain it"
    add("--only", nargs="+", action="extend", default=[], metavar="TEXT", help=groups)
    add("--seed", type=int, default=0, help="draws the shapes and layouts of the blind groups (default 0)")
    add("--scale", type=float, default=1.0, metavar="FRACTION", help="share of each problem's entries (default 1)")
    add("--data", type=Path, default=Path("../shared/data"), metavar="DIR", help="real tables (default %(default)s)")
    add("--adelie-python", default=os.environ.get("ADELIE_PYTHON"), metavar="EXE", help="default $ADELIE_PYTHON")
    action("--write", action="store_true", help="keep each group's figures in benchmarks/results, and render the page")
    action("--render", action="store_true", help="run nothing: write the kept figures into docs/benchmarks.md")
    action("--missed", action="store_true", help="run nothing: list the kept figures that miss their targets")
    options = parser.parse_args(arguments)
    if not options.scale > 0 or options.seed < 0:
        parser.error("--scale must be positive, and --seed 0 or more")
    if options.write and (options.scale != 1 or not all(map(groups_named, options.only))):
        parser.error("--write keeps whole groups at full size: leave out --scale, and give --only nothing but groups")
    return options


def groups_named(text: str) -> list[str]:
    return [group for group in GROUPS if text == group or (text in ("blind", "traced") and group.startswith(text))]


def select(only: Sequence[str], settings: Settings) -> dict[str, list[Case]]:
    groups = [group for text in only for group in groups_named(text)] or GROUPS
    texts = [text.lower() for text in only if not groups_named(text)] or [""]
    chosen = {
        group: [c for c in GROUPS[group](settings) if any(text in f"{c.work} {c.shape}".lower() for text in texts)]
        for group in groups
    }
    return {group: cases for group, cases in chosen.items() if cases}


def measure(case: Case) -> Sequence[Line]:
    try:
        with warnings.catch_warnings(action="ignore"):  # the benchmark judges convergence for itself
            return case.measure()
    except Absent as cause:
        return [Unmeasured(f"skipped: {cause}")]
    except Exception as cause:
        traceback.print_exc()
        return [Unmeasured(f"{FAILED}: {cause if isinstance(cause, Inaccurate) else type(cause).__name__}")]


def run(options: argparse.Namespace) -> int:
    settings = Settings(options.scale, options.data, options.adelie_python, options.seed)
    if not (chosen := select(options.only, settings)):
        sys.exit(f"no row matches {options.only}; the groups are {', '.join(GROUPS)}")
    hardware, versions = machine.hardware(), machine.versions(settings)
    print(f"# Benchmarks\n\n{hardware}.\n{', '.join(map(' '.join, versions.items()))}.")
    print("The method is in docs/benchmarks.md. Ratio is the peer's time over jaxreg's.")
    if settings.scale != 1:
        print(f"\n**Scaled to {settings.scale:g}: the targets are set for full size.**")
    runs = []
    for group, cases in chosen.items():
        print(f"\n## {group}", flush=True)
        table, rows, start = console.Table(), [], time.perf_counter()
        for case in cases:
            for line in measure(case):
                rows.append(Row(case.work, case.shape, line))
                table.add(rows[-1].cells())
        runs.append(Run(group, hardware, versions, settings.seed, time.perf_counter() - start, rows))
        print(f"\n{times(runs[-1:])}")
        if options.write:  # after every group, so that an interrupted run keeps its figures
            results.merge(results.file_for(versions["jax"]), runs[-1])
            page.write()
    rows = [row for each in runs for row in each.rows]
    failures = sum(row.line.verdict.startswith(FAILED) for row in rows)
    print(f"\n{len(rows)} rows in {sum(each.seconds for each in runs):.0f} s; {failures} failed.")
    console.show("Calls over 1 ms that lose, worst first", console.losses(rows))
    return int(failures > 0)


def times(runs: Sequence[Run]) -> str:
    return ", ".join(f"{each.group} took {each.seconds:.0f} s" for each in runs) + "."


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse_options(arguments)
    if options.render:
        page.write()
    elif options.missed:
        for file in sorted(results.FOLDER.glob("*.json")):
            runs = list(results.load(file).values())
            console.show(f"Missed with {file.stem}", console.missed(row for each in runs for row in each.rows))
            print(f"\n{times(runs)}")
    else:
        return run(options)
    return 0


if __name__ == "__main__":
    sys.exit(main())
