"""Ridge with a penalty matrix, beside `solve(XᵀX + lam·DᵀD)` at each λ in NumPy and in JAX."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.interpolate import BSpline

import jaxreg
from benchmarks.accuracy import distance
from benchmarks.cases import Shape
from benchmarks.data import GRID, Data
from benchmarks.race import Contender, Race, warmed
from benchmarks.works.interfaces import Through, jitted

# Small enough for the normal equations in float32.
ONE_LAM, LAMS = np.array([0.01]), np.geomspace(0.1, 1e-5, GRID)


def draw(shape: Shape, _: int = 1, seed: int = 0) -> Data:
    """A noisy sine, on cubic B-splines."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 1, shape.n)
    X = BSpline.design_matrix(x, (np.arange(shape.p + 4) - 3) / (shape.p - 3), 3).toarray()
    return Data(X, np.sin(8 * x) + 0.3 * rng.standard_normal(shape.n))


def fit(data: Data, through: Through, lams: np.ndarray) -> Race:
    """Second differences. `jit` must be asked for alone, since it has a peer of its own."""
    (n, p), X, y = data.X.shape, data.X, data.y
    D, ends = np.diff(np.eye(p, dtype=X.dtype), 2, axis=0), [0, -1]
    R = np.linalg.qr(np.c_[X, y].astype(float), "r")
    stacked = [np.r_[R, np.c_[(n * lam) ** 0.5 * D, np.zeros(len(D))]] for lam in lams[ends]]
    expected = np.array([np.linalg.lstsq(each[:, :-1], each[:, -1])[0] for each in stacked])

    def by_jaxreg(X: Any, y: Any, D: Any) -> Any:
        if len(lams) == 1:
            return jaxreg.ridge(X, y, lams[0], penalty_matrix=D, fit_intercept=False).coef[None]
        return jaxreg.path(X, y, lams, penalty_matrix=D, fit_intercept=False).coef

    def by_numpy() -> Any:
        gram, xty, penalty = X.T @ X / n, X.T @ y / n, D.T @ D
        return [np.linalg.solve(gram + lam * penalty, xty) for lam in lams.tolist()]

    def by_jax(X: Any, y: Any, D: Any) -> Any:
        gram, xty, penalty = X.T @ X / n, X.T @ y / n, D.T @ D
        return jax.lax.map(lambda lam: jnp.linalg.solve(gram + lam * penalty, xty), lams)

    if "jit" in through:
        ours, peer = [Contender("jit", jitted(by_jaxreg, X, y, D))], warmed("JAX by hand", jitted(by_jax, X, y, D))
    else:
        ours, peer = [Contender("function", partial(by_jaxreg, X, y, D))], Contender("NumPy by hand", by_numpy)
    if "estimator" in through and len(lams) == 1:
        model = jaxreg.Ridge(lam=lams[0], penalty_matrix=D, fit_intercept=False)
        ours.append(Contender("estimator", lambda: model.fit(X, y).coef_[None]))
    allowed = 1e-3 if data.single_precision or "jit" in through else 1e-8
    return Race(ours, [peer], lambda coef: distance(np.asarray(coef)[ends], expected) / allowed)
