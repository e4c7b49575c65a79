"""Peak memory, each row in a new process."""

import tracemalloc
from collections.abc import Iterator
from functools import partial
from typing import Any

import jaxreg
from benchmarks.cases import Case, Settings, Shape
from benchmarks.data import FOLDS, draw, draw_sparse
from benchmarks.isolation import in_new_process, resident_megabytes
from benchmarks.report.lines import Bound

_TALL: dict[str, tuple[str, dict[str, Any]]] = {
    "OLS": ("ols", {}),
    "Lasso 10-fold CV": ("cross_validate", {"folds": FOLDS}),
    "Ridge leave-one-out": ("cross_validate", {"l1_ratio": 0.0, "folds": "loo"}),
}
_SQUARES_PER_FOLD = 8  # the constant that we allow in O(folds · p²)


def cases(settings: Settings) -> Iterator[Case]:
    tall, wide, sparse = settings.shape(200_000, 100), settings.shape(200, 100_000), settings.shape(20_000, 200_000)
    for work, (name, options) in _TALL.items():
        squares = _SQUARES_PER_FOLD * (FOLDS if options.get("folds") == FOLDS else 1)
        limit = _megabytes(tall) / 4 + squares * _megabytes(Shape(tall.p, tall.p + 1))
        yield Case(work, str(tall), partial(in_new_process, _beyond_input, tall, name, options, limit))
    limit = 2 * _megabytes(wide)  # three times X, with X itself
    yield Case("Lasso path", str(wide), partial(in_new_process, _beyond_input, wide, "path", {}, limit))
    yield Case("Sparse lasso path", str(sparse), partial(in_new_process, _sparse_peak, sparse))


def _beyond_input(shape: Shape, name: str, options: dict[str, Any], limit: float) -> list[Bound]:
    """The larger of two readings: tracemalloc misses JAX's buffers, and resident memory misses reused pages."""
    data, fit = draw(shape), partial(getattr(jaxreg, name), **options)
    # A twentieth of the problem first, so that the compiler's own memory is not charged to the fit.
    rows, columns = (shape.n // 20, shape.p) if data.tall else (shape.n, shape.p // 20)
    fit(data.X[:rows, :columns].copy(), data.y[:rows])
    before = resident_megabytes()
    fit(data.X, data.y)
    resident = resident_megabytes(peak=True) - before
    tracemalloc.start()
    fit(data.X, data.y)
    traced = tracemalloc.get_traced_memory()[1] / 1e6
    note = f"X is {_megabytes(shape):.0f} MB"
    return [Bound("peak memory beyond the input", max(resident, traced), limit, " MB", note)]


def _sparse_peak(shape: Shape) -> list[Bound]:
    data = draw_sparse(shape)
    jaxreg.path(data.X, data.y)
    return [
        Bound("peak memory of the whole process", resident_megabytes(peak=True), 2000, " MB", f"{data.X.nnz:,} stored")
    ]


def _megabytes(shape: Shape) -> float:
    return 8 * shape.n * shape.p / 1e6
