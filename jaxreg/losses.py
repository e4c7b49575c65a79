"""The objective that every fit minimises, as pure functions for `jax.grad`.

`params` is a `Params` (or a `Fit`), X is (n, p) and y is (n,) or (n, k); the losses of k targets add
up. The options and their defaults are those of the fits, so a loop over `ridge` ends at `jaxreg.ridge`'s
answer. On minibatches pass `standardize=X.std(0)` of all the rows, or each batch is scaled by its own.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxreg.checks.frames import as_matrix, as_numbers, as_targets
from jaxreg.checks.labels import Names, column_names, in_column_order, require_aligned
from jaxreg.checks.options import read_option, split_infinite
from jaxreg.checks.weights import clear_masked_rows
from jaxreg.core.arrays import Array, floating_type, in_jax, is_traced, namespace, select
from jaxreg.core.execution import precise
from jaxreg.prediction import predict
from jaxreg.results import Fit, Params


def mse(params: Params, X: Any, y: Any, *, fit_intercept: bool = True, sample_weight: Any = None) -> Array:
    """mean_w[(y − Xβ − b)²] / 2. Without `fit_intercept`, b is 0 whatever `params` holds.

    >>> float(mse(Params([1.0], 0.0), [[1.0], [2.0]], [1.0, 4.0]))
    1.0
    """
    return elastic_net(params, X, y, 0.0, fit_intercept=fit_intercept, sample_weight=sample_weight, standardize=False)


def ridge(params: Params, X: Any, y: Any, lam: Any, **options: Any) -> Array:
    """mse + lam·Σ fⱼ·βⱼ² / 2, with the options of `elastic_net`."""
    return elastic_net(params, X, y, lam, 0.0, **options)


def lasso(params: Params, X: Any, y: Any, lam: Any, **options: Any) -> Array:
    """mse + lam·Σ fⱼ·|βⱼ|, with the options of `elastic_net`. Its gradient never gives zeros: see `prox.proximal`."""
    return elastic_net(params, X, y, lam, 1.0, **options)


@precise
def elastic_net(
    params: Params,
    X: Any,
    y: Any,
    lam: Any,
    l1_ratio: Any = 0.5,
    *,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
    penalty_factor: Any = None,
) -> Array:
    """mse + lam·Σ fⱼ·(l1_ratio·|βⱼ| + (1 − l1_ratio)·βⱼ² / 2), with βⱼ in the units that `standardize` sets.

    >>> float(elastic_net(Params([2.0], 0.0), [[-1.0], [1.0]], [-2.0, 2.0], 0.5))
    1.0
    """
    require_aligned(X=X, y=y, sample_weight=sample_weight)
    names = getattr(params, "feature_names", None) or column_names(X)
    X, y, model = _read_model(params, X, y, names, fit_intercept)
    (n, p), factor, included = X.shape, 1, None
    weights = None if sample_weight is None else _read(sample_weight, "sample_weight", (n,), X)
    X, y, weights = clear_masked_rows(X, y, weights)
    if penalty_factor is not None:
        factor, included = split_infinite(in_column_order(penalty_factor, names, "penalty_factor"))
        factor = _read(factor, "penalty_factor", (p,), X)
    lam, l1_ratio = _read(lam, "lam", (), X), _read(l1_ratio, "l1_ratio", (), X, most=1)
    if isinstance(standardize, bool | np.bool_):
        scales = _spread(X, weights, fit_intercept) if standardize else 1
    else:
        scales = _read(in_column_order(standardize, names, "standardize"), "standardize", (p,), X)

    residual = y - predict(model, X)
    coef = _like(model.coef, X)
    beta = coef * scales
    size = namespace(beta).sign(beta) * beta  # |β|, with slope 0 at 0 where `abs` has 1
    penalty = factor * (l1_ratio * size + (1 - l1_ratio) * beta**2 / 2)
    loss = _mean(residual**2, weights).sum() / 2 + lam * penalty.sum()
    return loss if included is None else loss + select(((coef != 0) & ~included).any(), np.inf, 0.0)


def _mean(values: Array, weights: Array | None) -> Array:
    return values.mean(axis=0) if weights is None else weights @ values / weights.sum()


def _spread(X: Array, weights: Array | None, centred: bool) -> Array:
    """(p,) each column's sd, or its root mean square."""
    variance = _mean((X - _mean(X, weights) if centred else X) ** 2, weights)
    # The slope of √ is infinite at a constant column.
    return (variance > 0) * namespace(variance).where(variance > 0, variance, 1) ** 0.5


def _read_model(params: Params, X: Any, y: Any, names: Names, fit_intercept: bool) -> tuple[Array, Array, Any]:
    """X and y in one precision, and the model, with shapes that cannot broadcast into a wrong number."""
    if not (hasattr(params, "coef") and hasattr(params, "intercept")):
        raise ValueError(f"params must be a Params or a Fit, not {type(params).__name__}")
    X, y = as_matrix(X, getattr(params, "feature_names", None)), as_targets(y, getattr(params, "target_names", None))
    coef = as_numbers(in_column_order(params.coef, names, "coef") if y.ndim == 1 else params.coef, "coef")
    intercept = as_numbers(params.intercept, "intercept")
    if y.ndim not in (1, 2) or len(y) != X.shape[0] or not y.size:
        raise ValueError(f"X has shape {X.shape}, so y must be (rows,) or (rows, targets) and not empty: {y.shape}")
    if (coef.shape, intercept.shape) != (expected := ((*y.shape[1:], X.shape[1]), y.shape[1:])):
        raise ValueError(
            f"X {X.shape} and y {y.shape} need coef and intercept of shapes {expected[0]} and {expected[1]}, "
            f"not {coef.shape} and {intercept.shape}"
        )
    X = X.astype(floating_type(X, y)) if in_jax(X) else X.astype(float, copy=False)
    model = params if isinstance(params, Fit) and fit_intercept else Params(coef, intercept * bool(fit_intercept))
    return X, _like(y, X), model


def _read(value: Any, name: str, shape: tuple[int, ...], X: Array, most: float = np.inf) -> Array:
    array, usable = read_option(value, name, shape, float, most)
    return _like(as_numbers(value, name) if usable is True else jnp.where(usable, array, jnp.nan), X)


def _like(array: Array, X: Array) -> Array:
    if in_jax(X):
        return jnp.asarray(array, X.dtype)
    return array if is_traced(array) else np.asarray(array, float)
