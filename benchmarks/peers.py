"""The peers that run in this process, each with its quickest options for centred, scaled data.

Optional packages are imported on use, so that a missing one is reported in its row.
"""

from contextlib import nullcontext
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import PredefinedSplit

from benchmarks.cases import Shape
from benchmarks.data import FOLDS, Data, draw
from benchmarks.race import Contender

_GAMMAS = np.linspace(0, 1, 5)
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


def sklearn_lasso(data: Data, lam: float, l1_ratio: float = 1) -> Contender:
    def run(tol: float) -> np.ndarray:
        options = {"tol": tol, "fit_intercept": False, "copy_X": False, "max_iter": _UNLIMITED}
        return linear_model.ElasticNet(lam, l1_ratio=l1_ratio, **options).fit(*_weighted(data)).coef_

    return Contender("scikit-learn", run, tolerance=_LOOSE)


def sklearn_path(data: Data, lams: np.ndarray, l1_ratio: float = 1) -> Contender:
    """Handed the Gram matrix of tall data, and told not to check its input, it never copies X."""

    def run(tol: float) -> list[np.ndarray]:
        Z, y = _weighted(data)
        solve = partial(
            linear_model.enet_path, l1_ratio=l1_ratio, alphas=lams, tol=tol, max_iter=_UNLIMITED, copy_X=False
        )
        # Given all the targets at once, it would solve the group lasso.
        targets = np.ascontiguousarray(y.reshape(len(y), -1).T)
        if not data.tall:
            return [solve(Z, target, precompute=False, **_centring(Z))[1] for target in targets]
        Z = np.asarray(Z)
        solve = partial(solve, precompute=Z.T @ Z, check_input=False)
        return [solve(Z, target, Xy=products)[1] for target, products in zip(targets, targets @ Z, strict=True)]

    name = "scikit-learn (Gram)" if data.tall else "scikit-learn"
    return Contender(name, run, _by_lam, _LOOSE)


def celer_path(data: Data, lams: np.ndarray) -> Contender:
    def run(tol: float) -> list[np.ndarray]:
        Z, y = _weighted(data)
        options = {"alphas": lams.astype(y.dtype), "tol": tol, "max_iter": 100, "prune": True, **_centring(Z)}
        solve = partial(import_module("celer").celer_path, pb="lasso", **options)
        return [solve(Z, target)[1] for target in np.ascontiguousarray(y.reshape(len(y), -1).T)]

    return Contender("celer", run, _by_lam, _LOOSE, setup=lambda: nullcontext(import_module("celer")))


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


def relaxed_cv(data: Data) -> Contender:
    """By hand: a lasso path for each fold, and a refit for each set of columns. Its answer is the least error."""
    Z, y = map(np.asarray, data.for_peers)

    def run(tol: float) -> float:
        errors = np.zeros((len(_GAMMAS), len(data.lams)))
        for held in data.folds == np.arange(FOLDS)[:, None]:
            A, b = Z[~held], y[~held]
            A, b, A_held, b_held = A - A.mean(0), b - b.mean(), Z[held] - A.mean(0), y[held] - b.mean()
            gram, products, refits = A.T @ A, b @ A, {}
            options = {"alphas": data.lams, "tol": tol, "max_iter": _UNLIMITED, "check_input": False, "copy_X": False}
            coef = linear_model.lasso_path(A, b, precompute=gram, Xy=products, **options)[1].T
            refit = np.zeros_like(coef)
            for row, kept in zip(refit, coef != 0, strict=True):
                if kept.tobytes() not in refits:
                    refits[kept.tobytes()] = np.linalg.solve(gram[np.ix_(kept, kept)], products[kept])
                row[kept] = refits[kept.tobytes()]
            shrunk, full = b_held - coef @ A_held.T, b_held - refit @ A_held.T
            sums = [np.einsum("li,li->l", *pair) for pair in ((shrunk, shrunk), (shrunk, full), (full, full))]
            errors += np.c_[_GAMMAS**2, 2 * _GAMMAS * (1 - _GAMMAS), (1 - _GAMMAS) ** 2] @ sums
        return float(errors.min() / len(y))

    return Contender("scikit-learn, refitted", run, tolerance=_LOOSE)


def leave_one_out(data: Data, lams: np.ndarray, per_target: bool) -> Contender:
    """Its answer is the least held-out error. Its alpha is λ times the number of training rows."""
    model = linear_model.RidgeCV(alphas=(len(data.y) - 1) * lams, alpha_per_target=per_target)
    return Contender("RidgeCV", lambda: -model.fit(*data.for_peers).best_score_)


def himalaya(data: Data, lams: np.ndarray) -> Contender:
    """As `leave_one_out`, for ten folds. scikit-learn refits at each λ, and is slower."""
    options = {"alphas": len(data.y) * (1 - 1 / FOLDS) * lams, "cv": PredefinedSplit(data.folds), "fit_intercept": True}

    def run() -> float:
        # SVD is its only solver. Without batches it holds a λ × p × n array: gigabytes.
        search = import_module("himalaya.ridge").RidgeCV(solver_params={"n_alphas_batch": 5}, **options)
        return -search.fit(*data.for_peers).cv_scores_[0]

    return Contender("himalaya", run, setup=lambda: nullcontext(import_module("himalaya.ridge")))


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


def _by_lam(paths: list[np.ndarray]) -> np.ndarray:
    """(L, k, p) from a (p, L) path for each target."""
    return np.moveaxis(np.array(paths), -1, 0)


def _weighted(data: Data) -> tuple[Any, np.ndarray]:
    """Rows times √w, for the solvers that take no weights."""
    Z, y = data.for_peers
    if data.weights is None:
        return Z, y
    root = np.sqrt(data.weights / data.weights.mean()).astype(y.dtype)
    return Z * root[:, None], (y.T * root).T


def _centring(Z: Any) -> dict[str, np.ndarray]:
    """The options that make a path solver centre sparse columns implicitly."""
    return {"X_offset": np.ravel(Z.mean(0)), "X_scale": np.ones(Z.shape[1])} if sparse.issparse(Z) else {}
