"""What the fits return: immutable pytrees."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.arrays import Array, fused, is_traced, namespace, precise, take
from jaxreg.frames import Names, as_matrix, as_numbers, is_sparse, read_weights, require_finite
from jaxreg.status import Status


class Params(NamedTuple):
    """A linear model: `coef` (p,) and a scalar `intercept`, or (k, p) and (k,) for k targets."""

    coef: Array
    intercept: Array


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Solution:
    coef: Array
    intercept: Array
    status: Array
    n_iter: Array
    optimality: Array
    rank: Array | None = None
    feature_names: Names = field(default=None, metadata={"static": True})

    @property
    def converged(self) -> Array:
        """Whether the optimality measure passed."""
        return self.status <= Status.RANK_DEFICIENT.value

    @property
    def params(self) -> Params:
        return Params(self.coef, self.intercept)

    @precise
    def predict(self, X: Any) -> Array:
        """(n,) or (n, k) predictions, after any leading λ or `vmap` axes. A data frame is matched by name."""
        X = as_matrix(X, self.feature_names)
        p = self.coef.shape[-1]
        if X.shape[1] != p:
            hint = ": give one row as shape (1, p)" if X.shape == (p, 1) else ""
            raise ValueError(f"X has {X.shape[1]} columns, but the model was fitted on {p}{hint}")
        xp = jnp if isinstance(X, jax.Array) or is_traced(self.coef) else np
        if xp is jnp and is_sparse(X):
            raise ValueError("predicting from a sparse X is not possible under a JAX transform")
        dtype = jnp.result_type(X, 0.0) if isinstance(X, jax.Array) else float
        coef, intercept = (xp.asarray(a, dtype) for a in self.params)
        values = (X @ coef.reshape(-1, p).T).reshape(X.shape[0], *intercept.shape) + intercept
        if not is_traced(values) and not xp.isfinite(values).all():
            require_finite(X, "X", self.feature_names)
        return xp.moveaxis(values, 0, np.ndim(self.status))

    @precise
    def score(self, X: Any, y: Any, *, sample_weight: Any = None) -> Array:
        """R², averaged over the targets. A constant target scores 1 if it is met exactly, else 0."""
        predicted = self.predict(X)
        xp, rows_axis = namespace(predicted, y, sample_weight), np.ndim(self.status)
        shape = predicted.shape[rows_axis:]
        y = as_numbers(y, "y")
        if y.shape != shape and y.shape != (*shape, 1):
            raise ValueError(f"y has shape {y.shape}, but the predictions have shape {shape}")
        if not is_traced(y):
            require_finite(y, "y")
        y = xp.asarray(y, predicted.dtype).reshape(shape[0], -1)
        weights = None
        if sample_weight is not None:
            weights = xp.asarray(read_weights(sample_weight, shape[0])[0], predicted.dtype)
            if not is_traced(weights) and not weights.any():
                raise ValueError("sample_weight is zero for every row")
        return _r_squared(y, predicted.reshape(*predicted.shape[:rows_axis], *y.shape), weights)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(_Solution):
    """One fitted model, in the user's units.

    `optimality` is the duality gap over the null model's loss with L1, and an estimate of the
    relative coefficient error without. `rank` comes from least squares; `loss_history` and `state`
    from `train`. With k targets, `status`, `n_iter` and `optimality` are those of the worst.
    """

    loss_history: Array | None = None
    state: Any = None

    def __repr__(self) -> str:
        return _describe(self, "coef", "intercept", "status", "n_iter", "optimality", "rank", "feature_names")


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Path(_Solution):
    """A fit for each of `lams`, along the leading axis. `path[i]` is a `Fit`."""

    lams: Array

    def __len__(self) -> int:
        return len(self.lams)

    def __getitem__(self, index: Any) -> Fit:
        if isinstance(index, int) and not -len(self) <= index < len(self):  # JAX would clamp it
            raise IndexError(f"index {index} is out of range for a path of {len(self)} fits")
        fit = Fit(**{each.name: getattr(self, each.name) for each in dataclasses.fields(_Solution)})
        return with_named_status(take(fit, index))

    def __iter__(self) -> Iterator[Fit]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return _describe(self, "lams", "coef", "status", "feature_names")


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CrossValidation:
    """Held-out error along `lams`, and the fits on all rows at the λ that it picks.

    `mean_error` and `std_error` are (L,); with `per_target` they are (L, k) and the two λ are (k,).
    `lam_1se` is the largest λ whose error is within one standard error of the least.
    """

    lams: Array
    mean_error: Array
    std_error: Array
    lam_min: Array
    lam_1se: Array
    l1_ratio: Array
    path: Path
    fit: Fit
    fit_1se: Fit

    def __repr__(self) -> str:
        return _describe(self, "lam_min", "lam_1se", "l1_ratio", "lams", "mean_error", "fit")


@fused
def _r_squared(y: Array, predicted: Array, weights: Array | None) -> Array:
    """For y (n, k) and predictions (…, n, k)."""
    xp = namespace(y, predicted)
    error = xp.average((y - predicted) ** 2, axis=-2, weights=weights)
    moved = y - y.max(axis=0)  # makes the variance of a constant exactly zero
    variance = xp.average((moved - xp.average(moved, axis=0, weights=weights)) ** 2, axis=0, weights=weights)
    return (1 - xp.where(variance > 0, error / xp.where(variance > 0, variance, 1), xp.sign(error))).mean(-1)


def with_named_status(fit: Fit) -> Fit:
    """Give a single NumPy fit's status as a `Status`, which prints by name."""
    if isinstance(fit.status, np.ndarray | np.generic) and fit.status.ndim == 0:
        return Fit(**dict(vars(fit), status=Status(int(fit.status))))  # type: ignore[arg-type]
    return fit


def _describe(result: Any, *fields: str) -> str:
    def show(name: str, value: Any) -> str:
        if isinstance(value, tuple) and len(value) > 12:
            return f"({len(value)} names)"
        if not isinstance(value, np.ndarray | np.generic | jax.Array | Status) or is_traced(value):
            return repr(value)
        array = np.asarray(value)
        if name == "status" and array.dtype.kind == "i":
            return "|".join(Status(code).name for code in np.unique(array))
        if array.ndim > 1 and array.size > 24:
            return f"(array of shape {array.shape})"
        return np.array2string(array, precision=5, threshold=12, edgeitems=3, max_line_width=200)

    shown = [f"{name}={show(name, value)}" for name in fields if (value := getattr(result, name)) is not None]
    return f"{type(result).__name__}({', '.join(shown)})"
