"""The shapes that least squares, ridge, the lasso and `train` have speed targets for."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.cases import Case, Settings, Shape
from benchmarks.data import Data, draw_factors, draw_sparse, gaussian
from benchmarks.race import Race, run_race
from benchmarks.works import linear, training

SMALL = Shape(442, 10)

_FORMS: dict[str, Callable[[Shape], Data]] = {
    "": gaussian,
    "off-centre": lambda shape: Data(gaussian(shape).X + 100, gaussian(shape).y),
    "factors": lambda shape: draw_factors(shape).astype(float),
    "float32, 500 targets": partial(draw_factors, targets=500),
    "sparse": draw_sparse,
}


def fits(settings: Settings) -> Iterator[Case]:
    for n, p in (700_000, 30), (150_000, 130), (41_000, 190):
        yield _case("OLS", settings.shape(n, p), linear.ols, None, "off-centre")
    lasso = partial(linear.lasso, all_peers=settings)
    for shape, target in (settings.shape(200_000, 100), 8), (settings.shape(20_000, 1000), 3):
        yield _case("OLS", shape, linear.ols, target)
        yield _case("Ridge", shape, linear.ridge, 2)
        yield _case("Lasso", shape, lasso, 2)
    yield _case("500 Adam steps", settings.shape(80_000, 120), training.full_batch, 120)


def paths(settings: Settings) -> Iterator[Case]:
    path = partial(linear.path, all_peers=settings)
    for n, p in (80_000, 120), (4000, 900):
        yield _case("Lasso path", settings.shape(n, p), path, 2, "factors")
    yield _case("Lasso path", settings.shape(5000, 300, 0.95), path, 2)
    yield _case("Lasso path", settings.shape(5000, 1000), path, 2)
    yield _case("Lasso path", settings.shape(500, 10_000), path, 3)
    yield _case("Lasso path", settings.shape(20_000, 200_000), linear.path, 2, "sparse")


def lasso_cv(settings: Settings) -> Iterator[Case]:
    race = partial(linear.lasso_cv, all_peers=settings)
    yield _case("Lasso 10-fold CV", settings.shape(80_000, 120), race, 20, "factors")
    for n, p in (5000, 1000), (500, 10_000):
        yield _case("Lasso 10-fold CV", settings.shape(n, p), race, 2)


def ridge_cv(settings: Settings) -> Iterator[Case]:
    for n, p, target in (80_000, 120, 45), (5000, 1000, 20), (500, 10_000, 2):
        yield _case("Ridge leave-one-out", settings.shape(n, p), linear.leave_one_out, target)
    probe = partial(linear.leave_one_out, lams=np.geomspace(1e2, 1e-3, 20), per_target=True)
    yield _case("Ridge leave-one-out, 20 λ for each", settings.shape(8000, 512), probe, 2, "float32, 500 targets")
    yield _case("Ridge 10-fold CV", settings.shape(2500, 500), linear.ridge_folds, 50)


def small(settings: Settings) -> Iterator[Case]:
    for work, race in ("OLS", linear.ols), ("Lasso", linear.lasso):
        yield _case(work, SMALL, lambda data, race=race: replace(race(data), against="scikit-learn"), 2)
    yield _case("Lasso path", SMALL, partial(linear.path, all_peers=settings), 2)


def _case(work: str, shape: Shape, race: Callable[[Data], Race], target: float | None, form: str = "") -> Case:
    return Case(work, f"{shape}, {form}" if form else str(shape), lambda: run_race(race(_FORMS[form](shape)), target))
