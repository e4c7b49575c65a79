"""Ridge with a penalty matrix, beside `solve(XᵀX + lam·DᵀD)` at each λ in NumPy and in JAX."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.interpolate import BSpline

import jaxreg
from benchmarks.accuracy import distance
from benchmarks.cases import Case, Settings, Shape
from benchmarks.data import GRID
from benchmarks.race import Contender, Race, run_race, warmed
from benchmarks.report import Comparison

_SHAPES = (5_000, 200), (300, 25), (2_000, 500), (120, 300)
_ALLOWED = {False: 1e-8, True: 1e-3}  # in float64; in float32


def cases(settings: Settings) -> Iterator[Case]:
    for n, p in _SHAPES:
        shape = settings.shape(n, p)
        for work, lams in ("ridge", np.array([0.01])), ("path", np.geomspace(0.1, 1e-5, GRID)):
            yield Case(f"P-spline {work}", str(shape), partial(_race, shape, lams, False))
            yield Case(f"P-spline {work}, jit", str(shape), partial(_race, shape, lams, True))


def _race(shape: Shape, lams: np.ndarray, jitted: bool) -> list[Comparison]:
    """Second differences on cubic B-splines, at values of λ small enough for the normal equations in float32."""
    n, p, _ = shape
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, n)
    X = BSpline.design_matrix(x, (np.arange(p + 4) - 3) / (p - 3), 3).toarray()
    y, D = np.sin(8 * x) + 0.3 * rng.standard_normal(n), np.diff(np.eye(p), 2, axis=0)
    ends, target = [0, -1], np.r_[y, np.zeros(len(D))]
    expected = np.array([np.linalg.lstsq(np.r_[X, (n * lam) ** 0.5 * D], target)[0] for lam in lams[ends]])

    def by_jaxreg(X: Any, y: Any, D: Any) -> Any:
        if len(lams) == 1:
            return jaxreg.ridge(X, y, lams[0], penalty_matrix=D, fit_intercept=False).coef[None]
        return jaxreg.path(X, y, lams, penalty_matrix=D, fit_intercept=False).coef

    def by_numpy(X: Any, y: Any, D: Any) -> Any:
        gram, xty, penalty = X.T @ X / n, X.T @ y / n, D.T @ D
        return [np.linalg.solve(gram + lam * penalty, xty) for lam in lams]

    def by_jax(X: Any, y: Any, D: Any) -> Any:
        gram, xty, penalty = X.T @ X / n, X.T @ y / n, D.T @ D
        return jax.lax.map(lambda lam: jnp.linalg.solve(gram + lam * penalty, xty), lams)

    if jitted:
        arrays, compiled, plain = jax.device_put((X, y, D)), jax.jit(by_jaxreg), jax.jit(by_jax)
        ours = Contender("jit, float32", lambda: np.asarray(compiled(*arrays)))
        peer = warmed("JAX by hand", lambda: np.asarray(plain(*arrays)))
    else:
        ours, peer = Contender("function", partial(by_jaxreg, X, y, D)), warmed("NumPy", partial(by_numpy, X, y, D))
    race = Race([ours], [peer], lambda coef: distance(np.asarray(coef)[ends], expected) / _ALLOWED[jitted], rounds=3)
    return run_race(race, target=1 if len(lams) == 1 else 2)
