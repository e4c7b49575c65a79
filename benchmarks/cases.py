"""What a run is made of: its settings, and cases that are measured only when asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.report.lines import Line


class Absent(Exception):
    """A peer or a data set is not on this machine."""


class Case(NamedTuple):
    work: str
    shape: str
    measure: Callable[[], Sequence[Line]]


class Shape(NamedTuple):
    n: int
    p: int
    rho: float = 0.5

    def __str__(self) -> str:
        return f"{self.n:,}×{self.p:,}" + (f", ρ = {self.rho}" if self.rho != 0.5 else "")


@dataclass(frozen=True)
class Settings:
    scale: float
    data: Path
    adelie_python: str | None
    seed: int = 0

    def shape(self, n: int, p: int, rho: float = 0.5) -> Shape:
        """About `scale` of the entries. Both sides shrink alike, so that tall stays tall; ten folds stay equal."""
        side = self.scale**0.5
        return Shape(max(round(n * side / 10) * 10, 40), max(round(p * side), min(p, 20)), rho)

    def file(self, name: str) -> Path:
        if not (self.data / name).is_file():
            raise Absent(f"no {name}; give its folder with --data")
        return self.data / name
