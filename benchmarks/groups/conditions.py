"""Fits under conditions that a quiet loop over one shape hides: busy cores, and shapes that keep changing."""

import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from timeit import timeit
from typing import Any

import jax
import numpy as np
from threadpoolctl import threadpool_limits

import jaxreg
from benchmarks.accuracy import small_gap
from benchmarks.cases import Case, Settings, Shape
from benchmarks.data import Data, draw
from benchmarks.isolation import in_new_process, resident_megabytes
from benchmarks.race import Inaccurate
from benchmarks.report.lines import Bound, duration

# It stops by itself if this process is killed, and so cannot stop it.
_BUSY_LOOP = "import os\nparent = os.getppid()\nprint(flush=True)\nwhile os.getppid() == parent: sum(range(100_000))"


def busy(settings: Settings) -> Iterator[Case]:
    for work, fit, shape in (
        ("OLS", jaxreg.ols, settings.shape(20_000, 500)),
        ("Lasso 10-fold CV", jaxreg.cross_validate, settings.shape(3000, 300)),
        ("Lasso path", jaxreg.path, settings.shape(400, 6000)),
    ):
        yield Case(f"{work}, every core busy", str(shape), partial(_beside_other_work, fit, shape))


def changing_shapes(settings: Settings) -> Iterator[Case]:
    count = max(round(300 * settings.scale), 3)
    yield Case(
        f"{count} lasso fits", "50 to 2,000 rows, 5 to 600 columns", partial(in_new_process, _many_shapes, count)
    )


def _beside_other_work(fit: Callable[..., Any], shape: Shape) -> list[Bound]:
    data = draw(shape)
    call = partial(fit, data.X, data.y)
    call()

    def seconds(threads: int | None) -> float:
        with threadpool_limits(threads, "blas"):
            return timeit(call, number=1)

    with _every_core_busy():
        usual, single = map(statistics.median, zip(*[(seconds(None), seconds(1)) for _ in range(3)], strict=True))
    note = f"{duration(usual)} against {duration(single)}"
    return [Bound("time over that with one BLAS thread", usual / single, 2, "×", note)]


@contextmanager
def _every_core_busy() -> Iterator[None]:
    with ExitStack() as running:
        for _ in range(os.cpu_count() or 1):
            loop = running.enter_context(subprocess.Popen([sys.executable, "-c", _BUSY_LOOP], stdout=subprocess.PIPE))
            running.callback(loop.kill)
            loop.stdout.readline()
        yield


def _many_shapes(count: int) -> list[Bound]:
    compiles: list[float] = []

    def note(event: str, seconds: float, **_: Any) -> None:
        if event.endswith("backend_compile_duration"):
            compiles.append(seconds)

    def fit(data: Data) -> None:
        lam = data.lams[:1] / 10
        if not small_gap(data, lam)(jaxreg.lasso(data.X, data.y, lam[0]).coef * data.scale) <= 1:
            raise Inaccurate(f"the lasso on {data.X.shape} is not optimal")

    jax.monitoring.register_event_duration_secs_listener(note)
    first, *others = np.random.default_rng(0).integers((50, 5), (2000, 600), (count, 2)).tolist()
    fit(draw(Shape(*first)))  # loads the compiler, whose own memory is not charged to the fits
    before = resident_megabytes()
    for shape in others:
        fit(draw(Shape(*shape)))
    return [
        Bound("compiles", len(compiles), 19, "", f"{duration(sum(compiles))} in all"),
        Bound("memory kept after the first", resident_megabytes() - before, None, " MB"),
    ]
