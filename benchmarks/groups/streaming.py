"""Least squares on a stream of batches, against the same fit in memory."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice

import jaxreg
from benchmarks.accuracy import distance
from benchmarks.cases import Case, Settings, Shape
from benchmarks.data import draw
from benchmarks.isolation import in_new_process, resident_megabytes
from benchmarks.report.lines import Bound, duration

_BATCHES = 1000
_DISTINCT = 10  # batches drawn beforehand and sent in turn, so that drawing numbers is not timed


def cases(settings: Settings) -> Iterator[Case]:
    batch = max(round(100_000 * settings.scale), 100)
    shape = f"{Shape(batch * _BATCHES, 20)} in {_BATCHES:,} batches"
    yield Case("Streamed OLS", shape, partial(in_new_process, _measure, batch))


def _measure(batch: int) -> list[Bound]:
    data = draw(Shape(batch * _DISTINCT, 20))
    batches = [(data.X[i : i + batch], data.y[i : i + batch]) for i in range(0, len(data.y), batch)]
    expected = jaxreg.ols(data.X, data.y).coef  # whole repeats of the rows leave the answer unchanged

    def stream(count: int) -> None:
        error = distance(jaxreg.ols(jaxreg.summarize(islice(cycle(batches), count))).coef, expected)
        if not error <= 1e-10:
            raise ValueError(f"the streamed fit differs from the fit in memory by {error:.2g}")

    in_memory = _median_seconds(lambda: jaxreg.ols(data.X, data.y), 7) / len(data.y)
    tenth = _median_seconds(partial(stream, _BATCHES // 10), 3)
    whole = _median_seconds(partial(stream, _BATCHES), 1)
    streamed = whole / (batch * _BATCHES)
    rates = f"{1e-6 / streamed:.1f}M rows/s streamed, {1e-6 / in_memory:.1f}M in memory"
    times = f"{duration(whole)} for all the rows, {duration(tenth)} for a tenth"
    return [
        Bound("time per row over that in memory", streamed / in_memory, 2, "×", rates),
        Bound("departure from linear time", 100 * abs(10 * tenth / whole - 1), 25, "%", times),
        Bound("peak memory of the whole process", resident_megabytes(peak=True), 1000, " MB", "with the batches drawn"),
    ]


def _median_seconds(call: Callable[[], object], repeats: int) -> float:
    readings = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        readings.append(time.perf_counter() - start)
    return statistics.median(readings)
