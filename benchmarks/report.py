"""Measured rows, their verdicts, and the Markdown that shows them."""

import math
from dataclasses import dataclass

MISSED = "**missed**"
FLOOR_MARGIN = 1.25  # no target asks for less than this many times the quickest bare XᵀX


@dataclass
class Timing:
    """A contender that finished has `seconds`; one that did not has `cut_off`, or a `note` that says why."""

    name: str
    seconds: float | None = None
    first_call: float | None = None
    tolerance: float | None = None
    cut_off: float | None = None
    note: str = ""

    def __str__(self) -> str:
        outcome = f"> {duration(self.cut_off)}" if self.cut_off else self.note or duration(self.seconds)
        return f"{self.name} {outcome}"


@dataclass
class Comparison:
    ours: Timing
    peers: list[Timing]
    floor: float | None
    target: float
    against: str | None = None  # the peer that the target names, where that is not simply the fastest

    @property
    def ranked(self) -> list[Timing]:
        return sorted(self.peers, key=lambda peer: (peer.seconds is None, peer.seconds or peer.cut_off or math.inf))

    @property
    def rival(self) -> Timing:
        return next((peer for peer in self.peers if peer.name == self.against), self.ranked[0])

    @property
    def ratio(self) -> float | None:
        """The rival's time over jaxreg's: a lower bound, if the rival was cut off."""
        best = self.rival.seconds or self.rival.cut_off
        return best / self.ours.seconds if best and self.ours.seconds else None

    @property
    def verdict(self) -> str:
        if self.ratio is None:
            return "no peer"
        if self.ratio >= self.target:
            return "met"
        if self.floor and (self.ours.seconds or 0) <= FLOOR_MARGIN * self.floor:
            return "met (floor)"
        return "undecided" if self.rival.cut_off else MISSED

    def cells(self) -> dict[str, str]:
        peers, ours, verdict = self.ranked, self.ours.seconds, self.verdict
        ratio = f"{'> ' if self.rival.cut_off else ''}{significant(self.ratio)}×" if self.ratio else ""
        ratio += "" if self.rival is peers[0] else f" against {self.rival.name}"
        return {
            "Through": self.ours.name,
            "jaxreg": duration(ours),
            "First call": duration(self.ours.first_call),
            "Fastest peer": str(peers[0]),
            "Other peers": "; ".join(map(str, peers[1:])),
            "Floor": duration(self.floor),
            "Ratio": ratio,
            "Target": f"{self.target:g}×",
            "Verdict": verdict,
        }


@dataclass
class Bound:
    """A figure that should not be above its limit."""

    quantity: str
    value: float
    limit: float
    unit: str
    note: str = ""

    def cells(self) -> dict[str, str]:
        return {
            "Quantity": self.quantity,
            "Measured": significant(self.value) + self.unit,
            "Limit": significant(self.limit) + self.unit,
            "Note": self.note,
            "Verdict": "met" if self.value <= self.limit else "**missed**",
        }


@dataclass
class Unmeasured:
    reason: str

    def cells(self) -> dict[str, str]:
        return {"Not measured": self.reason}


class Table:
    """Prints rows as they come, with a new header whenever the columns change."""

    def __init__(self) -> None:
        self.columns: list[str] = []

    def add(self, cells: dict[str, str]) -> None:
        if list(cells) != self.columns:
            self.columns = list(cells)
            print(f"\n| {' | '.join(cells)} |\n{'|---' * len(cells)}|")
        escaped = (" ".join(cell.split()).replace("|", r"\|") for cell in cells.values())
        print(f"| {' | '.join(escaped)} |", flush=True)


def significant(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{significant(seconds)} s" if seconds >= 1 else f"{significant(1e3 * seconds)} ms"
