"""The kinds of measured row, each with its verdict against its target."""

import math

from msgspec import Struct

FLOOR_MARGIN = 1.25  # no target asks for less than this many times the quickest bare XᵀX
MET, MISSED = "met", "**missed**"


class Timing(Struct, omit_defaults=True):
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


class Comparison(Struct, tag=True, omit_defaults=True):
    ours: Timing
    peers: list[Timing]
    floor: float | None = None
    target: float | None = None  # a speed-up; without one, only the floor meets the target
    against: str | None = None  # the peer that the target names, where that is not simply the fastest

    @property
    def ranked(self) -> list[Timing]:
        return sorted(self.peers, key=lambda peer: (peer.seconds is None, peer.seconds or peer.cut_off or math.inf))

    @property
    def rival(self) -> Timing:
        return next((peer for peer in self.peers if peer.name == self.against), self.ranked[0])

    def ratio(self, peer: Timing | None = None) -> float | None:
        """The time of a peer, by default the fastest, over jaxreg's: a lower bound, if the peer was cut off."""
        peer = peer or self.ranked[0]
        theirs = peer.seconds or peer.cut_off
        return theirs / self.ours.seconds if theirs and self.ours.seconds else None

    @property
    def loses(self) -> bool:
        return (self.ratio() or 1) < 1

    @property
    def over_floor(self) -> float | None:
        return self.ours.seconds / self.floor if self.ours.seconds and self.floor else None

    @property
    def verdict(self) -> str:
        ratio = self.ratio(self.rival)
        if ratio and self.target and ratio >= self.target:
            return MET
        if self.over_floor and self.over_floor <= FLOOR_MARGIN:
            return f"{MET} (floor)"
        if self.target and (ratio is None or self.rival.cut_off):
            return "undecided"
        return MISSED

    def speed_up(self, peer: Timing | None = None) -> str:
        peer = peer or self.ranked[0]
        ratio = self.ratio(peer)
        return f"{'> ' if peer.cut_off else ''}{significant(ratio)}×" if ratio else "no peer"

    def cells(self) -> dict[str, str]:
        fastest, *others = self.ranked
        return {
            "Through": self.ours.name,
            "jaxreg": duration(self.ours.seconds),
            "First call": duration(self.ours.first_call),
            "Fastest peer": str(fastest),
            "Other peers": "; ".join(map(str, others)),
            "Over the floor": f"{significant(self.over_floor)}×" if self.over_floor else "",
            "Ratio": self.speed_up(self.rival) + ("" if self.rival is fastest else f" against {self.rival.name}"),
            "Target": f"{self.target:g}×" if self.target else "floor",
            "Verdict": self.verdict,
        }


class Bound(Struct, tag=True, omit_defaults=True):
    """A figure that should not be above its limit, if it has one."""

    quantity: str
    value: float
    limit: float | None
    unit: str
    note: str = ""

    @property
    def verdict(self) -> str:
        return MET if self.limit is None or self.value <= self.limit else MISSED

    def cells(self) -> dict[str, str]:
        return {
            "Quantity": self.quantity,
            "Measured": significant(self.value) + self.unit,
            "Limit": "" if self.limit is None else significant(self.limit) + self.unit,
            "Note": self.note,
            "Verdict": self.verdict,
        }


class Digits(Struct, tag=True):
    """The target is within half a digit of the ceiling."""

    digits: dict[str, float | None]  # None: that solver is not installed
    ceiling: float

    @property
    def verdict(self) -> str:
        return MET if (self.digits["jaxreg"] or 0) >= self.ceiling - 0.5 else MISSED

    def figures(self) -> dict[str, str]:
        shown = {name: "absent" if value is None else f"{value:.1f}" for name, value in self.digits.items()}
        return {**shown, "Ceiling": f"{self.ceiling:.1f}"}

    def cells(self) -> dict[str, str]:
        return {**self.figures(), "Verdict": self.verdict}


class Unmeasured(Struct, tag=True):
    verdict: str

    def cells(self) -> dict[str, str]:
        return {"Not measured": self.verdict}


Line = Comparison | Bound | Digits | Unmeasured


def significant(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{significant(seconds)} s" if seconds >= 0.9995 else f"{significant(1e3 * seconds)} ms"
