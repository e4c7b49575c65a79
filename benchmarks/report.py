"""Measured rows, their verdicts, and the Markdown that shows them."""

from dataclasses import dataclass

FLOOR_MARGIN = 1.3  # no target asks for less than this many times one bare XᵀX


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

    def cells(self) -> dict[str, str]:
        peers = sorted(self.peers, key=lambda peer: peer.seconds or peer.cut_off or float("inf"))
        rival = next((peer for peer in peers if peer.name == self.against), peers[0])
        ours, best = self.ours.seconds, rival.seconds or rival.cut_off
        if ours is None or best is None:
            ratio, verdict = "", "no peer"
        else:
            ratio = f"{'> ' if rival.cut_off else ''}{significant(best / ours)}×"
            ratio += "" if rival is peers[0] else f" against {rival.name}"
            if best / ours >= self.target:
                verdict = "met"
            elif self.floor and ours <= FLOOR_MARGIN * self.floor:
                verdict = "met (floor)"
            else:
                verdict = "undecided" if rival.cut_off else "**missed**"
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
