"""Every feature through each of its interfaces, on shapes and layouts drawn from a seed. No warm call should lose."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.cases import Case, Settings, Shape
from benchmarks.data import LAYOUTS, Data, draw, with_heavy_tails
from benchmarks.race import Race, run_race
from benchmarks.report.lines import Comparison
from benchmarks.works import (
    clustered,
    commands,
    formulas,
    linear,
    many,
    prediction,
    robust,
    smoothing,
    structured,
    training,
)
from benchmarks.works.interfaces import EAGER, JIT, Through

_PATIENCE = 4.0  # seconds
_STORAGE = "row-major", "column-major", "data frame"
_ONE_TARGET = *_STORAGE, "float32", "offsets"
_UNWEIGHTED = *_ONE_TARGET, "targets"
_ANY = *_UNWEIGHTED, "weights"


@dataclass(frozen=True)
class Feature:
    name: str
    race: Callable[[Data, Through], Race]
    entries: float  # of X, at the usual size
    columns: tuple[int, int]  # the fewest and the most, at ten times that size
    layouts: Sequence[str] = _STORAGE
    command: Callable[[Data, Path], Race] | None = None
    wide: bool = False  # whether some draws have more columns than rows
    float32_peers: bool = False  # if so, `jit` has a race of its own against them
    jit: bool = True
    targets: int = 1
    multiple: int = 1  # of which the number of columns is one
    draw: Callable[[Shape, int, int], Data] = draw


@dataclass(frozen=True)
class Problem:
    feature: Feature
    shape: Shape
    layout: str
    targets: int
    seed: int

    def __str__(self) -> str:
        layout = [] if self.layout in ("row-major", "targets") else [self.layout]
        return ", ".join([str(self.shape), *layout, *[f"{self.targets} targets"] * (self.targets > 1)])


def small(settings: Settings) -> Iterator[Case]:
    return _cases(settings, large=False)


def large(settings: Settings) -> Iterator[Case]:
    return _cases(settings, large=True)


def _cases(settings: Settings, large: bool) -> Iterator[Case]:
    for feature in _features(settings, np.random.default_rng([settings.seed, large]), large):
        # A stream for each feature, so that adding one does not change the others' shapes.
        rng = np.random.default_rng([settings.seed, large, zlib.crc32(feature.name.encode())])
        problem = _problem(feature, rng, settings.scale if large else None)
        for through in [EAGER, JIT] if feature.float32_peers else [(*EAGER, *JIT * feature.jit)]:
            yield Case(feature.name, str(problem), partial(_in_process, problem, through))
        if feature.command:
            yield Case(feature.name, str(problem), partial(_by_command, problem, feature.command))


def briefly(race: Race) -> list[Comparison]:
    return run_race(replace(race, floors=(), patience=_PATIENCE), 1) if race.ours else []


def _features(settings: Settings, rng: np.random.Generator, large: bool) -> list[Feature]:
    def pick(small: tuple[int, int], otherwise: tuple[int, int] | None = None) -> int:
        return _between(rng, *(otherwise or small) if large else small)

    q = float(rng.choice([0.1, 0.25, 0.5, 0.75, 0.9]))
    window, rows, size, tasks = pick((40, 90), (60, 2000)), pick((30, 60), (60, 1500)), pick((2, 8)), pick((3, 20))
    counts, levels = (pick((12, 40), (40, 20_000)), pick((20, 40)))[: pick((1, 2))], pick((3, 8), (4, 60))
    terms = str(rng.choice(["g", "g * x0"]))
    shared = partial(Feature, float32_peers=True)
    any_shape = partial(shared, wide=True)
    grouped = partial(structured.path, adelie_python=settings.adelie_python)
    with_outliers = partial(Feature, layouts=(*_STORAGE, "float32"), draw=lambda *given: with_heavy_tails(draw(*given)))
    splines = partial(shared, layouts=("row-major", "column-major", "float32"), draw=smoothing.draw)
    return [
        shared("OLS", linear.ols, 1.5e6, (8, 400), _ANY, commands.ols),
        any_shape("Ridge", linear.ridge, 1.5e6, (8, 600), _ANY, commands.ridge),
        any_shape("Lasso", linear.lasso, 1.5e6, (8, 600), _ANY, commands.lasso),
        any_shape("Elastic net", linear.elastic_net, 1.5e6, (8, 600), _ANY, commands.elastic_net),
        any_shape("Lasso path", linear.path, 1.5e6, (8, 600), _ANY),
        any_shape("Lasso 10-fold CV", linear.lasso_cv, 6e5, (8, 300), _ANY, commands.lasso_cv),
        shared("Relaxed lasso CV", linear.relaxed_cv, 3e5, (8, 150), _ONE_TARGET),
        any_shape("Ridge leave-one-out", linear.leave_one_out, 6e5, (8, 400), _UNWEIGHTED),
        shared("500 Adam steps", training.full_batch, 3e5, (8, 200), _ONE_TARGET),
        shared("Adam on minibatches", training.minibatches, 1e6, (8, 100), _ONE_TARGET),
        shared("`predict`", prediction.predict, 1.5e6, (8, 400), (*_STORAGE, "float32", "targets"), commands.predict),
        shared("Cubic polynomial", prediction.polynomial, 1e5, (1, 5), (*_STORAGE, "float32"), commands.polynomial),
        Feature("Regression table", linear.regression_table, 1e6, (5, 200), (*_STORAGE, "float32", "weights")),
        Feature(
            f"Errors in {' by '.join(f'{count:,}' for count in counts)} clusters",
            partial(clustered.errors, counts=counts),
            5e5,
            (3, 40),
            command=partial(commands.clusters, count=counts[0]),
        ),
        Feature(
            f"Formula with `{terms}`, {levels} levels",
            partial(formulas.table, levels=levels, terms=terms),
            1e5,
            (3, 12),
            ("row-major",),
            partial(commands.formula, levels=levels),
            jit=False,
        ),
        with_outliers("Huber", robust.huber, 3e5, (4, 100), command=commands.huber),
        with_outliers(
            f"Quantile {q}", partial(robust.quantile, q=q), 2e5, (4, 100), command=partial(commands.quantile, q=q)
        ),
        Feature(f"Rolling OLS, window {window}", partial(many.rolling, window=window), 1.5e5, (2, 16)),
        Feature(f"OLS by groups of {rows}", partial(many.by_group, size=rows), 4e5, (2, 16)),
        Feature(
            f"Group-lasso path, groups of {size}", partial(grouped, size=size), 3e5, (24, 600), wide=True, multiple=size
        ),
        Feature("Multi-task path", grouped, 6e4, (20, 200), wide=True, targets=tasks),
        Feature("Box bounds", partial(structured.bounded, limits=structured.BOX), 6e5, (5, 300)),
        Feature("Non-negative", partial(structured.bounded, limits=structured.NON_NEGATIVE), 6e5, (5, 300)),
        splines("P-spline ridge", partial(smoothing.fit, lams=smoothing.ONE_LAM), 5e5, (20, 400)),
        splines("P-spline path", partial(smoothing.fit, lams=smoothing.LAMS), 5e5, (20, 400)),
    ]


def _problem(feature: Feature, rng: np.random.Generator, scale: float | None) -> Problem:
    """Without a `scale` it is small: 200 to 5,000 rows of up to 40 columns, or 40 to 100 rows if it is wide."""
    (fewest, most), wide = feature.columns, feature.wide and rng.random() < 0.25
    if scale is None and wide:
        n, p = _between(rng, 40, 100), _between(rng, 150, 1000)
    elif scale is None:
        p = _between(rng, min(fewest, 6), min(most, 40, 2 * fewest + 24))
        n = _between(rng, max(200, 15 * p), 5000)
    else:
        entries = 10 * feature.entries * rng.uniform(0.8, 1.25) * scale
        if wide:  # a quarter of the entries, since a wide fit cannot reduce them in one pass
            n = _between(rng, 100, 500)
            p = max(round(entries / 4 / n), 2 * n)
        else:
            p = _between(rng, fewest, most)
            n = max(round(entries / p), 10 * p, 4000 if scale < 1 else 0)
    shape = Shape(n // 10 * 10, max(p // feature.multiple, 2 if feature.multiple > 1 else 1) * feature.multiple)
    layout = str(rng.choice(feature.layouts))
    targets = _between(rng, 2, 12) if layout == "targets" else feature.targets
    return Problem(feature, shape, layout, targets, int(rng.integers(2**31)))


def _between(rng: np.random.Generator, low: int, high: int) -> int:
    """Uniform in the logarithm."""
    return round(low * (high / low) ** rng.random())


@lru_cache(maxsize=1)
def _drawn(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    data = problem.feature.draw(problem.shape, problem.targets, problem.seed)
    return data.X, data.y


def _in_process(problem: Problem, through: Through) -> list[Comparison]:
    data = LAYOUTS.get(problem.layout, lambda data: data)(Data(*_drawn(problem)))
    return briefly(problem.feature.race(data.astype(np.float32) if through == JIT else data, through))


def _by_command(problem: Problem, command: Callable[[Data, Path], Race]) -> list[Comparison]:
    """A file has no layout. It holds the first target, and six decimals of each number."""
    X, y = _drawn(problem)
    with TemporaryDirectory() as folder:
        race = command(Data(X.round(6), y.reshape(len(y), -1)[:, 0].round(6)), Path(folder))
        return briefly(replace(race, rounds=1))
