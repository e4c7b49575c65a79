"""What a new process costs: compile time, and the command line from start to finish."""

import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import jaxreg
from benchmarks.cases import Case, Settings, Shape
from benchmarks.data import draw
from benchmarks.groups.speed import SMALL
from benchmarks.isolation import in_new_process
from benchmarks.race import run_race
from benchmarks.report.lines import Bound, Comparison, duration
from benchmarks.works import commands

_BYTES_PER_CELL = 19.6  # a Gaussian float64 in full, and its comma


def compiles(settings: Settings) -> Iterator[Case]:
    for shape in SMALL, settings.shape(500, 10_000):
        yield Case("First lasso path in a new process", str(shape), partial(_compile_time, shape))


def command_line(settings: Settings) -> Iterator[Case]:
    large = Shape(max(round(settings.scale * 500e6 / _BYTES_PER_CELL / 21), 100), 20)
    yield Case("`jaxreg fit`, a small CSV", str(SMALL), partial(_fit_file, SMALL, 1))
    yield Case(f"`jaxreg fit`, a {500 * settings.scale:g} MB CSV", str(large), partial(_fit_file, large, 2))


def _compile_time(shape: Shape) -> list[Bound]:
    readings = [(_import_time(), *in_new_process(_first_and_warm, shape)) for _ in range(3)]
    import_jax, first, warm = map(statistics.median, zip(*readings, strict=True))
    note = f"first call {duration(first)}, warm {duration(warm)}, `import jax` {duration(import_jax)}"
    return [Bound("compile time over `import jax`", (first - warm) / import_jax, 1.5, "×", note)]


def _import_time() -> float:
    script = "import time; start = time.perf_counter(); import jax; print(time.perf_counter() - start)"
    return float(commands.python("-c", script))


def _first_and_warm(shape: Shape) -> tuple[float, float]:
    data = draw(shape)
    call, seconds = partial(jaxreg.path, data.X, data.y, data.lams), []
    for _ in range(3):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds[0], min(seconds[1:])


def _fit_file(shape: Shape, target: float) -> list[Comparison]:
    with TemporaryDirectory() as folder:
        return run_race(commands.ols(draw(shape), Path(folder), ("c", "pyarrow")), target)
