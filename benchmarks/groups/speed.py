"""The shapes that jaxreg has speed targets for."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from benchmarks.cases import Case, Settings, Shape
from benchmarks.data import Data, draw_sparse, gaussian
from benchmarks.race import Race, run_race
from benchmarks.works import linear, training

SMALL = Shape(442, 10)


def path_shapes(settings: Settings) -> dict[str, Shape]:
    return {
        "tall": settings.shape(100_000, 100),
        "correlated": settings.shape(5000, 300, 0.95),
        "dense answer": settings.shape(5000, 1000),
        "wide": settings.shape(500, 10_000),
    }


def fits(settings: Settings) -> Iterator[Case]:
    shapes = settings.shape(1_000_000, 20), settings.shape(200_000, 100), settings.shape(20_000, 1000)
    for shape, target in zip(shapes, (5, 8, 3), strict=True):
        yield _case("OLS", shape, linear.ols, target)
    for shape in shapes:
        yield _case("One ridge fit", shape, linear.ridge, 2)
    for shape in shapes:
        yield _case("One lasso fit, sparse answer", shape, partial(linear.lasso, all_peers=settings), 2)
    yield _case("500 Adam steps, full batch", settings.shape(100_000, 100), training.full_batch, 50)


def paths(settings: Settings) -> Iterator[Case]:
    for kind, shape in path_shapes(settings).items():
        yield _case(f"Lasso path, {kind}", shape, partial(linear.path, all_peers=settings), 3 if kind == "wide" else 2)


def lasso_cv(settings: Settings) -> Iterator[Case]:
    for kind, shape in path_shapes(settings).items():
        target = 10 if kind == "tall" else 2
        yield _case(f"Lasso 10-fold CV, {kind}", shape, partial(linear.lasso_cv, all_peers=settings), target)


def ridge_loo(settings: Settings) -> Iterator[Case]:
    shapes = path_shapes(settings)
    for kind, target in ("tall", 20), ("dense answer", 20), ("wide", 2):
        yield _case("Ridge leave-one-out, 100 λ", shapes[kind], linear.leave_one_out, target)


def ridge_folds(settings: Settings) -> Iterator[Case]:
    """A group of its own, because both peers take minutes."""
    yield _case("Ridge 10-fold, 100 λ", settings.shape(5000, 1000), linear.ridge_folds, 50)


def small(settings: Settings) -> Iterator[Case]:
    yield _case("Small OLS", SMALL, lambda data: replace(linear.ols(data), against="scikit-learn"), 2)
    yield _case("Small lasso path", SMALL, partial(linear.path, all_peers=settings), 2)


def sparse_path(settings: Settings) -> Iterator[Case]:
    shape = settings.shape(20_000, 200_000)
    yield Case(
        "Sparse lasso path",
        f"{shape}, {10 / shape.n:.2%} stored",
        lambda: run_race(replace(linear.path(draw_sparse(shape)), patience=45), 2),
    )


def _case(work: str, shape: Shape, race: Callable[[Data], Race], target: float) -> Case:
    return Case(work, str(shape), lambda: run_race(race(gaussian(shape)), target))
