"""The shapes that the robust, structured and repeated fits, and the regression tables, have speed targets for."""

import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from timeit import repeat

import numpy as np

import jaxreg
from benchmarks.cases import Case, Settings, Shape
from benchmarks.data import Data, draw, draw_factors, with_heavy_tails
from benchmarks.race import Race, run_race
from benchmarks.report.lines import Bound
from benchmarks.works import clustered, formulas, many, robust, smoothing, structured

_BOTH = "function", "jit"


def robust_fits(settings: Settings) -> Iterator[Case]:
    for shape, target in (settings.shape(100_000, 25), 5), (settings.shape(5000, 100), 3):
        yield _case("Median regression", shape, _with_outliers, partial(robust.quantile, q=0.5), target)
        yield _case("Huber", shape, _with_outliers, robust.huber, 8)


def growth(settings: Settings) -> Iterator[Case]:
    shape = settings.shape(100_000, 25)
    for fit in (jaxreg.quantile, jaxreg.huber):
        yield Case(f"`{fit.__name__}`, ten times the rows", str(shape), partial(_growth, fit, shape))


def structured_fits(settings: Settings) -> Iterator[Case]:
    for n, p, size, k, target in (
        (4000, 900, 5, 1, 3),
        (400, 12_000, 5, 1, 2),
        (5000, 200, 1, 10, 10),
        (300, 5000, 1, 10, 3),
    ):
        shape = settings.shape(n, p)
        shape = shape._replace(p=shape.p // size * size)
        work = f"Group-lasso path, groups of {size}" if k == 1 else f"Multi-task path, {k} targets"
        race = partial(structured.path, size=size, adelie_python=settings.adelie_python)
        yield _case(work, shape, partial(_factors, targets=k), race, target)
    for work, limits in ("Box bounds", structured.BOX), ("Non-negative", structured.NON_NEGATIVE):
        yield _case(work, settings.shape(100_000, 25), _factors, partial(structured.bounded, limits=limits), 4)


def many_fits(settings: Settings) -> Iterator[Case]:
    for n, p, window in (1_000_000, 5, 250), (90_000, 11, 1300), (400_000, 4, None), (20_000, 30, 500):
        shape = Shape(max(round(n * settings.scale), 2 * (window or 100)), p)
        yield _case(
            f"Rolling OLS, window {window or 'expanding'}", shape, draw, partial(many.rolling, window=window), 2
        )
    for n, p, size in (1_000_000, 5, 100), (240_000, 27, 900):
        shape = Shape(max(round(n * settings.scale / size), 2) * size, p)
        yield _case(f"OLS by groups of {size}", shape, draw, partial(many.by_group, size=size), 8)
    shape = Shape(max(round(10_000 * settings.scale), 500), 100)
    yield Case("`Summary.update`, row by row", str(shape), lambda: run_race(many.updates(draw(shape)), 1 / 5))


def tables(settings: Settings) -> Iterator[Case]:
    for n, p, count in (1_000_000, 5, 100_000), (230_000, 34, 47):
        shape = Shape(max(round(n * settings.scale), 1000), p)
        counts = (min(count, shape.n // 10),)
        yield _case(f"Errors in {counts[0]:,} clusters", shape, draw, partial(clustered.errors, counts=counts), 3)
    shape = Shape(max(round(1_000_000 * settings.scale), 1000), 5)
    yield _case("Formula with a factor of 50 levels", shape, draw, partial(formulas.table, levels=50, terms="g"), 8)


def splines(settings: Settings) -> Iterator[Case]:
    shape = settings.shape(5000, 200)
    for work, lams, target in ("P-spline ridge", smoothing.ONE_LAM, 1), ("P-spline path", smoothing.LAMS, 2):
        for through in _BOTH:
            race = partial(smoothing.fit, through=(through,), lams=lams)
            yield Case(work, str(shape), lambda race=race, target=target: run_race(race(smoothing.draw(shape)), target))


def _case(work: str, shape: Shape, data: Callable[[Shape], Data], race: Callable[..., Race], target: float) -> Case:
    return Case(work, str(shape), lambda: run_race(race(data(shape), _BOTH), target))


def _factors(shape: Shape, targets: int = 1) -> Data:
    return draw_factors(shape, targets).astype(float)


def _with_outliers(shape: Shape) -> Data:
    return with_heavy_tails(_factors(shape))


def _growth(fit: Callable[..., jaxreg.Fit], shape: Shape) -> list[Bound]:
    seconds, peaks = [], []
    for data in map(_with_outliers, (shape, shape._replace(n=10 * shape.n))):
        seconds.append(np.median(repeat(partial(fit, data.X, data.y), number=1, repeat=3)))
        tracemalloc.start()
        fit(data.X, data.y)
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    return [
        Bound("time", seconds[1] / seconds[0], 15, "×", f"{1e3 * seconds[0]:.0f} ms, then {1e3 * seconds[1]:.0f} ms"),
        Bound("memory beyond X", peaks[1] / peaks[0], 15, "×", f"{peaks[0]:.0f} MB, then {peaks[1]:.0f} MB"),
    ]
