"""The figures of the last run of each group, in one file for each version of JAX."""

from pathlib import Path
from typing import Any

import msgspec

from benchmarks.report.lines import Line

FOLDER = Path(__file__).parents[1] / "results"


class Row(msgspec.Struct, array_like=True):
    work: str
    shape: str
    line: Line

    def cells(self) -> dict[str, str]:
        return {"Work": self.work, "Shape": self.shape, **self.line.cells()}


class Run(msgspec.Struct):
    """One group, measured from start to end."""

    group: str
    hardware: str
    versions: dict[str, str]
    seed: int
    seconds: float
    rows: list[Row]


def file_for(jax_version: str) -> Path:
    return FOLDER / f"jax-{jax_version}.json"


def load(file: Path) -> dict[str, Run]:
    return {run.group: run for run in msgspec.json.decode(file.read_bytes(), type=list[Run])} if file.exists() else {}


def merge(file: Path, run: Run) -> None:
    """Replace the run of this group. Each row gets a line of its own, so that a change reads well."""
    entries = []
    for each in (load(file) | {run.group: run}).values():
        rows = ",\n".join(map(_encoded, each.rows))
        entries.append(_encoded(msgspec.structs.replace(each, rows=[])).replace('"rows":[]', f'"rows":[\n{rows}]'))
    file.parent.mkdir(exist_ok=True)
    file.write_text("[" + ",\n".join(entries) + "]\n", encoding="utf-8")


def _encoded(value: msgspec.Struct) -> str:
    return msgspec.json.encode(_rounded(msgspec.to_builtins(value, enc_hook=float))).decode()


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_rounded, value))
    return float(f"{value:.4g}") if isinstance(value, float) else value
