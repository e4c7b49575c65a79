"""The timing method: bring each contender to the same accuracy, then let them take turns."""

import math
import signal
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

from benchmarks.cases import Absent
from benchmarks.report.lines import Comparison, Timing

SLOW = 2.0  # seconds from which one reading is enough
LONG = 0.3  # seconds from which the reading taken on entry counts as a round
RUNG = 10**0.25  # a peer's tolerances are its loosest over the powers of this
RUNGS = 48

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
    overhead: float = 0.0  # seconds of a run that are not timed, and so do not count towards a cut-off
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
    floors: Sequence[Callable[[], Any]] = ()  # ways to do the least work that the fit needs
    patience: float = 8.0  # seconds allowed to a peer while none has finished, or more if the target needs them
    rounds: int = 3
    against: str | None = None  # as in `Comparison`


@dataclass
class _Entrant:
    timing: Timing
    contender: Contender
    tolerance: float | None = None


def run_race(race: Race, target: float | None) -> list[Comparison]:
    """A comparison for each of `race.ours`. `target` is as in `Comparison`."""
    with ExitStack() as running:
        ours = [_enter_ours(each, race.check) for each in race.ours]
        for each in ours[:-1]:  # the later first calls cleared what these had compiled
            if _is_quick(each):
                each.contender.run()
        slowest = max(each.timing.seconds or 0 for each in ours)
        limit = max(race.patience, 1.1 * max(target or 0, 2) * slowest)
        peers: list[_Entrant] = []
        for peer in race.peers:
            peers.append(_enter_peer(peer, race.check, limit, running))
            if seconds := peers[-1].timing.seconds:
                limit = min(limit, max(1.5 * seconds, 0.3))
        floor = [_enter_floor(race.floors)] if race.floors else []
        far_behind = max(LONG, min(2 * max(target or 0, 2) * slowest, limit))
        close = [each for each in peers if _is_quick(each) and each.timing.seconds < far_behind]
        _take_turns([*filter(_is_quick, ours), *floor, *close], race.rounds)
    peer_timings, floor_seconds = [each.timing for each in peers], floor[0].timing.seconds if floor else None
    return [Comparison(each.timing, peer_timings, floor_seconds, target, race.against) for each in ours]


def _is_quick(entrant: _Entrant) -> bool:
    return entrant.timing.seconds is not None and entrant.timing.seconds < SLOW


def _enter_ours(contender: Contender, check: Check) -> _Entrant:
    jax.clear_caches()
    _settle()
    first, result = _time(contender, None)
    if not (error := check(contender.read(result))) <= 1:
        raise Inaccurate(f"{contender.name} has {error:.3g} times the error allowed")
    _settle()
    return _Entrant(Timing(contender.name, _time(contender, None).seconds, first), contender)


def _enter_floor(ways: Sequence[Callable[[], Any]]) -> _Entrant:
    entrants = [_Entrant(Timing("floor"), Contender("floor", way)) for way in ways]
    _take_turns(entrants, 2)
    return min(entrants, key=lambda each: each.timing.seconds or 0)


def _enter_peer(peer: Contender, check: Check, limit: float, running: ExitStack) -> _Entrant:
    try:
        running.enter_context(peer.setup())
        if peer.tuned_on:
            _, tolerance = _tighten(*peer.tuned_on, limit)
            seconds, error = _attempt(peer, check, tolerance, limit)
            _require_accuracy(error)
        else:
            seconds, tolerance = _tighten(peer, check, limit)
    except (Absent, ModuleNotFoundError) as cause:
        return _Entrant(Timing(peer.name, note=f"absent ({cause})"), peer)
    except Inaccurate as cause:
        return _Entrant(Timing(peer.name, note=str(cause)), peer)
    except _CutOff:
        return _Entrant(Timing(peer.name, cut_off=limit), peer)
    return _Entrant(Timing(peer.name, seconds, tolerance=tolerance), peer, tolerance)


def _tighten(peer: Contender, check: Check, limit: float) -> tuple[float, float | None]:
    """The time and the tolerance of the loosest rung that is accurate enough.

    It leaps down by as much as the error has still to fall, and bisects if it may have leapt too far, until a
    looser rung could save no more than a tenth of the time.
    """
    failed, failed_seconds, rung, passed = -1, 0.0, 0, None
    while True:
        tolerance = peer.tolerance and peer.tolerance / RUNG**rung
        seconds, error = _attempt(peer, check, tolerance, limit)
        if error <= 1:
            passed = rung, seconds, tolerance
        else:
            failed, failed_seconds = rung, seconds
        if passed and (passed[0] == failed + 1 or failed_seconds >= 0.9 * passed[1]):
            return passed[1:]
        if passed:
            rung = rung - 1 if 1 / RUNG < error <= 1 else (failed + passed[0]) // 2
        elif tolerance is None or rung >= RUNGS or math.isnan(error):
            _require_accuracy(error)
        else:
            rung += math.ceil(peer.haste * math.log(min(error, 1000), RUNG))


def _attempt(peer: Contender, check: Check, tolerance: float | None, limit: float) -> tuple[float, float]:
    """The time and the error of one run."""
    _settle()
    with _cut_off_after(limit + peer.overhead):
        seconds, result = _time(peer, tolerance)
    return seconds, check(peer.read(result))


def _require_accuracy(error: float) -> None:
    if not error <= 1:
        raise Inaccurate(f"inaccurate ({error:.2g}× the error allowed)")


def _take_turns(entrants: Sequence[_Entrant], rounds: int) -> None:
    readings = [[seconds] if (seconds := each.timing.seconds or 0) > LONG else [] for each in entrants]
    for _ in range(rounds):
        for entrant, taken in zip(entrants, readings, strict=True):
            if len(taken) == rounds:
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
