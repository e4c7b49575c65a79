"""Group and multi-task paths, beside adelie, celer, skglm and scikit-learn; and bounds, beside SciPy."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import jax
import numpy as np
from scipy import optimize
from sklearn import linear_model

import jaxreg
from benchmarks.accuracy import block_norms, distance, duality_gap
from benchmarks.cases import Case, Settings, Shape
from benchmarks.data import GRID, Data, draw_factors
from benchmarks.external import Worker
from benchmarks.race import Contender, Inaccurate, Race, run_race
from benchmarks.report import Comparison
from jaxreg.penalties import Group, MultiTask

_LOOSE = 1e-3
_ALLOWED = 1e-6  # excess of the objective, over the null loss. A duality gap as small takes the peers far longer


def cases(settings: Settings) -> Iterator[Case]:
    paths = ((4000, 900, 5, 1, 3), (400, 12_000, 5, 1, 2), (5000, 200, 1, 10, 10), (300, 5000, 1, 10, 3))
    yield from _cases(settings, "", paths, ((100_000, 25, 4),))


def untuned(settings: Settings) -> Iterator[Case]:
    paths = (
        (300, 24, 4, 1, 1),
        (25_000, 320, 8, 1, 1),
        (150, 2400, 12, 1, 1),
        (900, 60, 1, 40, 1),
        (120, 900, 1, 3, 1),
    )
    yield from _cases(settings, "Untuned: ", paths, ((200, 8, 1), (6000, 400, 1), (600_000, 12, 1)))


def _cases(settings: Settings, prefix: str, paths: Any, bounded: Any) -> Iterator[Case]:
    for n, p, size, k, target in paths:
        shape = settings.shape(n, p)
        shape = shape._replace(p=shape.p // size * size)
        work = f"Group-lasso path, groups of {size}" if k == 1 else f"Multi-task path, {k} targets"
        yield Case(prefix + work, str(shape), partial(_measure, partial(_path, settings, size), shape, k, target))
    for n, p, target in bounded:
        shape = settings.shape(n, p)
        for work, limits in (("Box bounds", (-0.3, 0.5)), ("Non-negative", (0.0, np.inf))):
            yield Case(prefix + work, str(shape), partial(_measure, partial(_bounded, limits), shape, 1, target))


def _measure(work: Callable[[Data], Race], shape: Shape, targets: int, target: float) -> list[Comparison]:
    data = draw_factors(shape, targets)
    return run_race(replace(work(Data(data.X.astype(float), data.y.astype(float))), patience=30, rounds=3), target)


def _ours(data: Data, fit: Callable[..., Any]) -> list[Contender]:
    jitted, on_device = jax.jit(fit), jax.device_put((data.X, data.y))
    calls = {
        "function": partial(fit, data.X, data.y),
        "jit, float32": lambda: jax.block_until_ready(jitted(*on_device)),
    }
    return [
        Contender(name, call, lambda found: np.asarray(found.coef) * data.scale.astype(found.coef.dtype))
        for name, call in calls.items()
    ]


def _path(settings: Settings, size: int, data: Data) -> Race:
    (n, p), k = data.X.shape, data.targets.shape[1]
    top = block_norms((data.targets.T @ data.Z / n)[None], size).max() / size**0.5
    lams = top * np.geomspace(1, 1e-3 if data.tall else 1e-2, GRID)
    penalty = Group(np.arange(p) // size) if k == 1 else MultiTask()
    Z, y = np.asfortranarray(data.Z), data.for_peers[1]

    def by_celer(tol: float) -> np.ndarray:
        celer, options = import_module("celer"), {"tol": tol, "max_iter": 100, "prune": True}
        if k == 1:
            return celer.celer_path(Z, y, "grouplasso", alphas=lams * size**0.5, groups=size, **options)[1].T
        return np.moveaxis(import_module("celer.homotopy").mtl_path(Z, y, alphas=lams, **options)[1], -1, 0)

    def by_skglm(tol: float, lams: np.ndarray = lams) -> np.ndarray:
        skglm, options = import_module("skglm"), {"tol": tol, "fit_intercept": False, "warm_start": True}
        model = skglm.GroupLasso(size, **options) if k == 1 else skglm.MultiTaskLasso(**options)
        return np.array([model.set_params(alpha=lam * size**0.5).fit(Z, y).coef_.copy() for lam in lams])

    def by_sklearn(tol: float) -> np.ndarray:
        return np.moveaxis(linear_model.lasso_path(Z, y, alphas=lams, tol=tol, max_iter=10**6)[1], -1, 0)

    adelie = Worker("adelie", settings.adelie_python, "adelie_path.py", data, lams, group_size=size)
    peers = [
        replace(adelie.contender("path"), tolerance=1e-7, haste=1),
        *([Contender("scikit-learn", by_sklearn, tolerance=_LOOSE)] if k > 1 else []),
        Contender("celer", by_celer, tolerance=_LOOSE, setup=lambda: nullcontext(import_module("celer"))),
        Contender("skglm", by_skglm, tolerance=_LOOSE, setup=lambda: nullcontext(by_skglm(1e-2, lams[:2]))),
    ]

    def objectives(coef: np.ndarray) -> np.ndarray:
        coef = np.asarray(coef, float).reshape(GRID, k, p)
        residuals = data.targets.T - (coef.reshape(-1, p) @ Z.T).reshape(GRID, k, n)
        return (residuals**2).sum((1, 2)) / (2 * n) + lams * size**0.5 * block_norms(coef, size).sum(1)

    fit = partial(jaxreg.path, lams=lams, penalty=penalty)
    best = fit(data.X, data.y, tol=1e-9).coef * data.scale
    if not duality_gap(data, lams, best, size, jointly=True) < 1e-8:
        raise Inaccurate("the reference path is not optimal")
    least, allowed = objectives(best), _ALLOWED * (data.targets**2).sum() / (2 * n)
    return Race(_ours(data, fit), peers, lambda coef: (objectives(coef) - least).max() / allowed)


def _bounded(limits: tuple[float, float], data: Data) -> Race:
    Z, y = data.for_peers
    scaled = limits[0] * data.scale, limits[1] * data.scale
    peers = [Contender("SciPy bvls", lambda: optimize.lsq_linear(Z, y, scaled, "bvls").x)]
    if limits == (0, np.inf):
        peers.insert(0, Contender("SciPy nnls", lambda: optimize.nnls(Z, y)[0]))
    reference = optimize.lsq_linear(Z, y, scaled, "bvls", tol=1e-14).x
    ours = _ours(data, partial(jaxreg.ols, bounds=limits))
    return Race(ours, peers, lambda coef: distance(coef, reference) / (1e-3 if coef.dtype == np.float32 else 1e-8))
