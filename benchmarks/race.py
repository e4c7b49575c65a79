"""The timing method: bring each contender to the same accuracy, then let them take turns."""

import signal
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

from benchmarks.cases import Absent
from benchmarks.report import Comparison, Timing

SLOW = 2.0  # seconds from which one reading is enough
TIGHTENINGS = 12

Check = Callable[[Any], float]  # an answer's error over the error allowed: at most 1 passes


class Inaccurate(Exception):
    """An answer failed the benchmark's check."""


class _CutOff(BaseException):
    """Not an `Exception`, which scikit-learn's searches would catch and score."""


class Timed(NamedTuple):
    """A result from another process, with the time that it measured inside."""

    seconds: float
    result: Any


@dataclass(frozen=True)
class Contender:
    """Only `run` is timed. With a `tolerance`, the loosest to try, `run` takes one; otherwise nothing."""

    name: str
    run: Callable[..., Any]
    read: Callable[[Any], Any] = lambda result: result  # gives the answer in the form that the check takes
    tolerance: float | None = None
    haste: float = 1.0  # up to 2 where the gap falls only as the root of the tolerance
    setup: Callable[[], AbstractContextManager[Any]] = nullcontext
    tuned_on: tuple["Contender", Check] | None = None  # cheaper work that fixes the tolerance, as a path does for CV


def warmed(name: str, run: Callable[[], Any]) -> Contender:
    """A peer that runs once beforehand, so that its compile time is not counted."""
    return Contender(name, run, setup=lambda: nullcontext(run()))


@dataclass(frozen=True)
class Race:
    """List the peer likely to be fastest first: it sets how long the others may take."""

    ours: Sequence[Contender]
    peers: Sequence[Contender]
    check: Check
    floor: Callable[[], Any] | None = None
    patience: float = 240.0  # seconds allowed to a peer while none has finished
    rounds: int = 5
    against: str | None = None  # as in `Comparison`


@dataclass
class _Entrant:
    timing: Timing
    contender: Contender
    tolerance: float | None = None


def run_race(race: Race, target: float) -> list[Comparison]:
    """One comparison for each of `race.ours`, whose speed should be `target` times the fastest peer's."""
    with ExitStack() as running:
        ours = [_enter_ours(each, race.check) for each in race.ours]
        for each in race.ours[:-1]:  # the later first calls cleared what these had compiled
            each.run()
        peers: list[_Entrant] = []
        for peer in race.peers:
            best = min((each.timing.seconds for each in peers if each.timing.seconds), default=None)
            limit = race.patience if best is None else min(max(2 * best, 1), best + 5)
            peers.append(_enter_peer(peer, race.check, limit, running))
        floor = [_Entrant(Timing("floor", 0.0), Contender("floor", race.floor))] if race.floor else []
        _take_turns(ours + floor + [each for each in peers if (each.timing.seconds or SLOW) < SLOW], race.rounds)
    peer_timings, floor_seconds = [each.timing for each in peers], floor[0].timing.seconds if floor else None
    return [Comparison(each.timing, peer_timings, floor_seconds, target, race.against) for each in ours]


def _enter_ours(contender: Contender, check: Check) -> _Entrant:
    jax.clear_caches()
    _settle()
    first, result = _time(contender, None)
    if not (error := check(contender.read(result))) <= 1:
        raise Inaccurate(f"{contender.name} has {error:.3g} times the error allowed")
    return _Entrant(Timing(contender.name, first_call=first), contender)


def _enter_peer(peer: Contender, check: Check, limit: float, running: ExitStack) -> _Entrant:
    tolerance = peer.tolerance
    try:
        running.enter_context(peer.setup())
        if peer.tuned_on:
            _, tolerance = _tighten(*peer.tuned_on, tolerance, limit)
        seconds, tolerance = _tighten(peer, check, tolerance, limit, attempts=1 if peer.tuned_on else TIGHTENINGS)
    except (Absent, ModuleNotFoundError) as cause:
        return _Entrant(Timing(peer.name, note=f"absent ({cause})"), peer)
    except Inaccurate as cause:
        return _Entrant(Timing(peer.name, note=str(cause)), peer)
    except _CutOff:
        return _Entrant(Timing(peer.name, cut_off=limit), peer)
    return _Entrant(Timing(peer.name, seconds, tolerance=tolerance), peer, tolerance)


def _tighten(
    peer: Contender, check: Check, tolerance: float | None, limit: float, attempts: int = TIGHTENINGS
) -> tuple[float, float | None]:
    """The time and the tolerance of the first run that is accurate enough."""
    for _ in range(attempts):
        _settle()
        with _cut_off_after(limit):
            seconds, result = _time(peer, tolerance)
        if (error := check(peer.read(result))) <= 1:
            return seconds, tolerance
        if tolerance is None:
            break
        tolerance /= min(max(error, 2), 300) ** peer.haste  # by no more than the gap has still to fall
    raise Inaccurate(f"inaccurate ({error:.2g}× the error allowed)")


def _take_turns(entrants: Sequence[_Entrant], rounds: int) -> None:
    readings: list[list[float]] = [[] for _ in entrants]
    for turn in range(rounds):
        for entrant, taken in zip(entrants, readings, strict=True):
            if taken and (taken[0] >= SLOW or (turn >= 3 and sum(taken) >= SLOW)):
                continue
            _settle()
            burst: list[float] = []  # a short call is repeated, since the pause leaves the processor cold
            while sum(burst) < 0.02 and len(burst) < 25:
                burst.append(_time(entrant.contender, entrant.tolerance)[0])
            taken.append(statistics.median(burst))
    for entrant, taken in zip(entrants, readings, strict=True):
        entrant.timing.seconds = statistics.median(taken)


def _time(contender: Contender, tolerance: float | None) -> Timed:
    start = time.perf_counter()
    result = contender.run() if tolerance is None else contender.run(tolerance)
    return result if isinstance(result, Timed) else Timed(time.perf_counter() - start, result)


def _settle() -> None:
    """Wait until this process is idle: BLAS threads spin after a call, and would slow the next contender."""
    for _ in range(30):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


@contextmanager
def _cut_off_after(seconds: float) -> Iterator[None]:
    def stop(*_: object) -> None:
        raise _CutOff

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
