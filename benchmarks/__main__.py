"""Time jaxreg beside its peers at equal accuracy, and print Markdown tables.

The exit status is 1 if a row raised or jaxreg failed an accuracy check. A missed target is only reported.
"""

import argparse
import dataclasses
import json
import os
import sys
import time
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import machine
from benchmarks.cases import Absent, Case, Line, Settings
from benchmarks.groups import blind, features, memory, nist, real, speed, startup, streaming, traced, transforms
from benchmarks.report import FLOOR_MARGIN, Comparison, Table, Unmeasured

GROUPS = {
    "fits": speed.fits,
    "paths": speed.paths,
    "lasso-cv": speed.lasso_cv,
    "ridge-loo": speed.ridge_loo,
    "small": speed.small,
    "transforms": transforms.cases,
    "traced": traced.warm,
    "traced-first-call": traced.first_calls,
    "traced-memory": traced.memory,
    "compile": startup.compiles,
    "command-line": startup.command_line,
    "memory": memory.cases,
    "streaming": streaming.cases,
    "sparse": speed.sparse_path,
    "nist": nist.cases,
    "ridge-folds": speed.ridge_folds,
    "many": features.many_fits,
    "robust": features.robust_fits,
    "tables": features.tables,
    "smoothing": features.splines,
    "structured": features.structured_fits,
    "real": real.cases,
    "blind": blind.cases,
}

METHOD = f"""\
Times are medians of alternating calls; a call of 2 s or more is read once, and "> t" marks a peer that was cut off.
The first call follows `jax.clear_caches()`. jaxreg gets the raw data; peers get it centred and scaled, untimed,
and glmnet and adelie get it column-major too.
Lasso peers are tightened until their worst duality gap is at most 1e-6 of the null loss (1e-4 in float32).
Ratio is the fastest peer's time over jaxreg's. Floor is one `X.T @ X`: {FLOOR_MARGIN}× the floor meets any target."""


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", action="extend", metavar="TEXT", help=f"part of a row's name, or: {', '.join(GROUPS)}")
    add("--scale", type=float, default=1.0, metavar="FRACTION", help="share of each problem's entries (default 1)")
    add("--seed", type=int, default=0, help="draws the shapes and layouts of the blind group (default 0)")
    add("--json", type=Path, metavar="FILE", help="also write the figures, with each peer's tolerance")
    add("--data", type=Path, default=Path("../shared/data"), metavar="DIR", help="real tables (default %(default)s)")
    add("--adelie-python", default=os.environ.get("ADELIE_PYTHON"), metavar="EXE", help="default $ADELIE_PYTHON")
    options = parser.parse_args()
    if not options.scale > 0:
        parser.error("--scale must be positive")
    return options


def is_selected(group: str, case: Case, only: Sequence[str] | None) -> bool:
    title = f"{case.work} {case.shape}".lower()
    return not only or any(text == group if text in GROUPS else text.lower() in title for text in only)


def measure(case: Case) -> tuple[Sequence[Line], bool]:
    """The case's rows, and whether it failed."""
    try:
        with warnings.catch_warnings(action="ignore"):  # the benchmark judges convergence for itself
            return case.measure(), False
    except Absent as cause:
        return [Unmeasured(f"skipped: {cause}")], False
    except Exception as cause:
        traceback.print_exc()
        return [Unmeasured(f"**failed**: {type(cause).__name__}: {cause}".splitlines()[0])], True


def main() -> int:
    options, start = parse_options(), time.perf_counter()
    settings = Settings(options.scale, options.data, options.adelie_python, options.seed)
    chosen = {
        name: [c for c in group(settings) if is_selected(name, c, options.only)] for name, group in GROUPS.items()
    }
    if not any(chosen.values()):
        sys.exit(f"no row matches {options.only}; the groups are {', '.join(GROUPS)}")

    hardware, versions = machine.hardware(), machine.versions(settings)
    print(f"# Benchmarks\n\n{hardware}.\n{', '.join(map(' '.join, versions.items()))}.\n\n{METHOD}")
    if settings.scale != 1:
        print(f"\n**Scaled to {settings.scale:g}: the targets are set for full size.**")
    rows: list[dict[str, Any]] = []
    record, failures = {"hardware": hardware, "versions": versions, "scale": settings.scale, "rows": rows}, 0
    losses = []
    for group in filter(chosen.get, chosen):
        print(f"\n## {group}", flush=True)
        table = Table()
        for case in chosen[group]:
            lines, failed = measure(case)
            failures += failed
            for line in lines:
                cells = {"Work": case.work, "Shape": case.shape, **line.cells()}
                table.add(cells)
                if isinstance(line, Comparison) and (line.ratio or 1) < 1 and (line.ours.seconds or 0) > 1e-3:
                    losses.append((line.ratio, cells))
                rows.append({"group": group, "cells": cells, **dataclasses.asdict(line)})  # type: ignore[call-overload]
            if options.json:  # after every case, so that an interrupted run keeps its figures
                options.json.write_text(json.dumps(record, indent=1, default=float))
    print("\n## Calls over 1 ms that lose, worst first")
    table = Table()
    for _, cells in sorted(losses, key=lambda loss: loss[0] or 0):
        table.add({name: cells[name] for name in ("Ratio", "Work", "Shape", "Through", "jaxreg", "Fastest peer")})
    missed = sum(row["cells"].get("Verdict") == "**missed**" for row in rows)
    print(f"\n{len(rows)} rows in {time.perf_counter() - start:.0f} s: {missed} missed, {failures} failed.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
