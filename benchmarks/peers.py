"""The peers that run in this process, each with its quickest options for centred, scaled data.

Optional packages are imported on use, so that a missing one is reported in its row.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from importlib import import_module
from typing import Any

import jax
import numpy as np
import optax
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import PredefinedSplit

from benchmarks.cases import Shape
from benchmarks.data import FOLDS, Data, draw
from benchmarks.race import Contender

_LOOSE = 1e-4
_UNLIMITED = 1_000_000  # iterations: only the tolerance or the clock stops a peer


def least_squares(data: Data) -> list[Contender]:
    model = linear_model.LinearRegression(fit_intercept=False)
    return [
        Contender("lstsq", lambda: np.linalg.lstsq(*_weighted(data), rcond=None)[0].T),
        Contender("scikit-learn", lambda: model.fit(*data.for_peers, sample_weight=data.weights).coef_),
    ]


def ridge(data: Data, lam: float) -> list[Contender]:
    total = len(data.y) if data.weights is None else data.weights.sum()
    model = linear_model.Ridge(alpha=total * lam, fit_intercept=False, copy_X=data.weights is not None)
    return [Contender("scikit-learn", lambda: model.fit(*data.for_peers, sample_weight=data.weights).coef_)]


def sklearn_lasso(data: Data, lam: float) -> Contender:
    def run(tol: float) -> np.ndarray:
        model = linear_model.Lasso(lam, tol=tol, fit_intercept=False, copy_X=False, max_iter=_UNLIMITED)
        return model.fit(*_weighted(data)).coef_

    return Contender("scikit-learn", run, tolerance=_LOOSE)


def sklearn_path(data: Data, lams: np.ndarray) -> Contender:
    """Handed the Gram matrix of tall data, and told not to check its input, it never copies X."""

    def run(tol: float) -> list[np.ndarray]:
        Z, y = _weighted(data)
        solve = partial(linear_model.lasso_path, alphas=lams, tol=tol, max_iter=_UNLIMITED, copy_X=False)
        if not data.tall:
            return [solve(Z, y, precompute=False, **_centring(Z))[1]]
        Z, targets = np.asarray(Z), np.ascontiguousarray(y.reshape(len(y), -1).T)
        solve = partial(solve, precompute=Z.T @ Z, check_input=False)
        # Given all the targets at once, it would solve the group lasso.
        return [solve(Z, target, Xy=products)[1] for target, products in zip(targets, targets @ Z, strict=True)]

    name = "scikit-learn (Gram)" if data.tall else "scikit-learn"
    return Contender(name, run, lambda paths: np.moveaxis(np.array(paths), -1, 0), _LOOSE)


def celer_path(data: Data, lams: np.ndarray) -> Contender:
    def run(tol: float) -> np.ndarray:
        Z, y = _weighted(data)
        options = {"alphas": lams, "tol": tol, "max_iter": 100, "prune": True, **_centring(Z)}
        return import_module("celer").celer_path(Z, y, "lasso", **options)[1].T

    return Contender("celer", run, tolerance=_LOOSE, setup=lambda: nullcontext(import_module("celer")))


def skglm_path(data: Data, lams: np.ndarray) -> Contender:
    return Contender("skglm", partial(_skglm, data, lams), tolerance=_LOOSE, setup=_compile_skglm)


def _skglm(data: Data, lams: np.ndarray, tol: float) -> np.ndarray:
    model = import_module("skglm").Lasso(tol=tol, fit_intercept=False, max_iter=200)
    return model.path(*_weighted(data), lams)[1].T


@cache
def _compile_skglm() -> nullcontext[Any]:
    """Numba compiles for many seconds, which are not counted."""
    tiny = draw(Shape(40, 60))
    return nullcontext(_skglm(tiny, tiny.lams, 1e-8))


def sklearn_lasso_cv(data: Data) -> Contender:
    """Its answer is the (L,) pooled held-out error."""
    Z, y = data.for_peers
    fold_shares = np.bincount(data.folds, data.shares)

    def run(tol: float) -> list[np.ndarray]:
        options = {"cv": PredefinedSplit(data.folds), "precompute": data.tall, "max_iter": _UNLIMITED}
        model = linear_model.LassoCV(alphas=data.lams, tol=tol, **options)
        return [model.fit(Z, each, sample_weight=data.weights).mse_path_ for each in y.reshape(len(y), -1).T]

    return Contender("LassoCV", run, lambda errors: np.mean(errors, axis=0) @ fold_shares, _LOOSE)


def ridge_cv(data: Data, lams: np.ndarray, leave_one_out: bool) -> list[Contender]:
    """Their answer is the least held-out error. Their alpha is λ times the number of training rows."""
    n = len(data.y)
    if leave_one_out:
        model = linear_model.RidgeCV(alphas=(n - 1) * lams)
        return [Contender("RidgeCV", lambda: -model.fit(*data.for_peers).best_score_)]
    options = {"alphas": (n - n / FOLDS) * lams, "cv": PredefinedSplit(data.folds), "fit_intercept": True}
    model = linear_model.RidgeCV(scoring="neg_mean_squared_error", **options)

    def himalaya() -> float:
        # SVD is its only solver. Without batches it holds a λ × p × n array: gigabytes.
        search = import_module("himalaya.ridge").RidgeCV(solver_params={"n_alphas_batch": 5}, **options)
        return -search.fit(*data.for_peers).cv_scores_[0]

    return [
        Contender("himalaya", himalaya, setup=lambda: nullcontext(import_module("himalaya.ridge"))),
        Contender("RidgeCV", lambda: -model.fit(*data.for_peers).best_score_),
    ]


def statsmodels_table(data: Data) -> Contender:
    """Its answer is the residual sd."""
    Z, y = data.for_peers
    design = np.column_stack([np.ones(len(y), y.dtype), Z])

    def run() -> tuple[Any, ...]:
        models = import_module("statsmodels.api")
        fit = (models.OLS(y, design) if data.weights is None else models.WLS(y, design, data.weights)).fit()
        return fit.scale**0.5, fit.pvalues, fit.conf_int()

    return Contender(
        "statsmodels", run, lambda table: table[0], setup=lambda: nullcontext(import_module("statsmodels.api"))
    )


def optax_scan(data: Data, learning_rate: float, steps: int) -> Contender:
    """Adam on the rows, in float64, compiled beforehand."""
    adam, (Z, y) = optax.adam(learning_rate), data.for_peers

    @jax.jit
    def descend(Z: jax.Array, y: jax.Array) -> jax.Array:
        def step(carry: Any, _: None) -> tuple[Any, jax.Array]:
            coef, state = carry
            loss, grad = jax.value_and_grad(lambda coef: optax.l2_loss(Z @ coef, y / y.std()).mean())(coef)
            updates, state = adam.update(grad, state)
            return (optax.apply_updates(coef, updates), state), loss

        start = jax.numpy.zeros(Z.shape[1])
        return jax.lax.scan(step, (start, adam.init(start)), length=steps)[0][0] * y.std()

    @contextmanager
    def compiled() -> Iterator[None]:
        with jax.enable_x64():
            descend.lower(Z, y).compile()
        yield

    def run() -> np.ndarray:
        with jax.enable_x64():
            return np.asarray(descend(Z, y))

    return Contender("optax scan", run, setup=compiled)


def _weighted(data: Data) -> tuple[Any, np.ndarray]:
    """Rows times √w, for the solvers that take no weights."""
    Z, y = data.for_peers
    if data.weights is None:
        return Z, y
    root = np.sqrt(data.weights / data.weights.mean())
    return Z * root[:, None], y * root


def _centring(Z: Any) -> dict[str, np.ndarray]:
    """The options that make a path solver centre sparse columns implicitly."""
    return {"X_offset": np.ravel(Z.mean(0)), "X_scale": np.ones(Z.shape[1])} if sparse.issparse(Z) else {}
