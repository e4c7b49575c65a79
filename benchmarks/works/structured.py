"""Group and multi-task paths, beside adelie, celer and scikit-learn; and bounds, beside SciPy."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from scipy import optimize
from sklearn import linear_model

import jaxreg
from benchmarks.accuracy import block_norms, distance, duality_gap, residual_sums
from benchmarks.data import GRID, Data
from benchmarks.external import Worker
from benchmarks.race import Contender, Inaccurate, Race
from benchmarks.works.interfaces import Through, contenders
from jaxreg.penalties import Group, MultiTask

BOX, NON_NEGATIVE = (-0.3, 0.5), (0.0, np.inf)
_LOOSE = 1e-3
_ALLOWED = 1e-6  # excess of the objective, over the null loss. A duality gap as small takes the peers far longer


def path(data: Data, through: Through, adelie_python: str | None, size: int = 1) -> Race:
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

    def by_sklearn(tol: float) -> np.ndarray:
        return np.moveaxis(linear_model.lasso_path(Z, y, alphas=lams, tol=tol, max_iter=10**6)[1], -1, 0)

    def adelie(name: str, work: str) -> Contender:
        worker = Worker("adelie", adelie_python, "adelie_path.py", data, lams, group_size=size)
        return replace(worker.contender(work), name=name, tolerance=1e-6, haste=1)

    # adelie has two solvers for one target, and the shape does not tell which is quicker.
    peers = [
        *([adelie("adelie (Gram)", "path")] if data.tall and k == 1 else []),
        adelie("adelie", "rows"),
        *([Contender("scikit-learn", by_sklearn, tolerance=_LOOSE)] if k > 1 else []),
        Contender("celer", by_celer, tolerance=_LOOSE, setup=lambda: nullcontext(import_module("celer"))),
    ]

    def objectives(coef: np.ndarray) -> np.ndarray:
        coef = np.asarray(coef, float).reshape(GRID, k, p)
        return residual_sums(data, coef)[0].sum(1) / 2 + lams * size**0.5 * block_norms(coef, size).sum(1)

    fit = partial(jaxreg.path, lams=lams, penalty=penalty)
    best = fit(data.X, data.y, tol=1e-9).coef * data.scale
    if not duality_gap(data, lams, best, size, jointly=True) < 1e-8:
        raise Inaccurate("the reference path is not optimal")
    least, allowed = objectives(best), _ALLOWED * (data.targets**2).sum() / (2 * n)
    return Race(contenders(data, through, fit), peers, lambda coef: (objectives(coef) - least).max() / allowed)


def bounded(data: Data, through: Through, limits: tuple[float, float]) -> Race:
    Z, y = data.Z, data.targets[:, 0]
    scaled = limits[0] * data.scale, limits[1] * data.scale
    peers = [Contender("SciPy bvls", lambda: optimize.lsq_linear(Z, y, scaled, "bvls").x)]
    if limits == NON_NEGATIVE:
        peers.insert(0, Contender("SciPy nnls", lambda: optimize.nnls(Z, y)[0]))
    reference = optimize.lsq_linear(Z, y, scaled, "bvls", tol=1e-14).x

    def read(result: Any) -> np.ndarray:
        coef = np.asarray(getattr(result, "result_", result).coef)
        return coef * data.scale.astype(coef.dtype)

    ours = contenders(
        data, through, partial(jaxreg.ols, bounds=limits), lambda: jaxreg.LinearRegression(bounds=limits), read
    )
    return Race(ours, peers, lambda coef: distance(coef, reference) / (1e-3 if coef.dtype == np.float32 else 1e-8))
