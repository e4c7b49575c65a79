"""What the fits return: immutable pytrees."""

import dataclasses
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.checks.frames import as_matrix, as_rows, as_targets, require_finite
from jaxreg.checks.labels import Names, is_sparse, require_aligned, wrapped
from jaxreg.checks.weights import clear_masked_rows, read_weights
from jaxreg.core.arrays import Array, in_jax, is_traced, namespace, take
from jaxreg.core.console import encodable
from jaxreg.core.execution import fused, precise
from jaxreg.core.pytrees import checkpointable
from jaxreg.prediction import Centre, predict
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
    centre: Centre | None = None
    feature_names: Names = field(default=None, metadata={"static": True})
    target_names: Names = field(default=None, metadata={"static": True})
    encoding: Any = field(default=None, metadata={"static": True})

    def __post_init__(self) -> None:
        # It comes with the names. As a field it also keeps `jit` from confusing fits whose names alone are equal.
        object.__setattr__(self, "encoding", getattr(self.feature_names, "encoding", None))

    @property
    def dropped_rows(self) -> int:
        """How many rows a formula left out, for a gap in a column that it uses."""
        return self.encoding.formula.dropped_rows if self.encoding and self.encoding.formula else 0

    @property
    def converged(self) -> Array:
        """Whether the optimality measure passed."""
        return self.status <= Status.RANK_DEFICIENT.value

    @property
    def params(self) -> Params:
        return Params(self.coef, self.intercept)

    def design(self, X: Any) -> Array:
        """The (n, p) matrix that `predict` multiplies by `coef`: SciPy's CSR if it is large and mostly indicators.

        Args:
            X: Rows, as for `predict`. Any leading axes are joined into one.

        Returns:
            X itself for an array of the features, and otherwise the columns that were picked or encoded.

        Raises:
            ValueError: If X has other columns than those fitted.
        """
        return self._rows(X)[0]

    def _rows(self, X: Any) -> tuple[Array, tuple[int, ...]]:
        X, rows = as_rows(X, self.coef.shape[-1], self.feature_names)
        if X.shape[1] != self.coef.shape[-1]:
            raise ValueError(f"X has {X.shape[1]} columns, but the model was fitted on {self.coef.shape[-1]}")
        return X, rows

    @precise
    def predict(self, X: Any) -> Array:
        """X·coef + intercept.

        Args:
            X: (…, p) rows, or one row as (p,). For a model of one column, (n,) is n rows. A data frame is matched
                by name, and encoded as that of training was. An array holds the features, as `design` gives them.

        Returns:
            (…,) or (…, k), after any leading λ or `vmap` axes. For a formula, on the scale of its left side.

        Raises:
            ValueError: If X has other columns than those fitted, or holds NaN or infinity.

        Warns:
            JaxregWarning: With an `encoding`, for a new level or a gap, which get the average of training.

        >>> import jaxreg
        >>> jaxreg.ols([0.0, 1.0], [1.0, 3.0]).predict([2.0, 3.0]).round(9).tolist()
        [5.0, 7.0]
        """
        X, rows = self._rows(X)
        if is_sparse(X) and is_traced(self.coef):
            raise ValueError("predicting from a sparse X is not possible under a JAX transform")
        xp, leading = namespace(values := predict(self, X)), np.ndim(self.status)
        if not is_traced(values) and not _all_finite(values):
            require_finite(X, "X", self.feature_names)
        values = xp.moveaxis(values, 0, leading) if leading else values
        if len(rows) != 1:
            values = values.reshape(values.shape[:leading] + rows + values.shape[leading + 1 :])[()]
        return values

    @precise
    def score(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> Array:
        """R², averaged over the targets. A constant target scores 1 if it is met exactly, else 0.

        Args:
            X: (n, p) rows, as for `predict`.
            y: (n,) or (n, k) targets. For a formula, None takes its left side from the data frame X.
            sample_weight: (n,) weight of each row.

        Returns:
            A scalar, or one for each λ or `vmap` lane.

        Raises:
            ValueError: As `predict` does, and if y or the weights do not match the rows or are not finite.

        >>> import jaxreg
        >>> float(jaxreg.ols([0.0, 1.0], [0.0, 1.0]).score([0.0, 2.0], [0.0, 4.0]).round(9))
        0.5
        """
        return score(self, self.predict, X, y, sample_weight, self.feature_names)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the coefficients and any encoding as JSON, for `jaxreg.load` and the command `jaxreg predict`.

        Args:
            path: The file to write. One that exists is replaced only once the new one is complete.

        Raises:
            ValueError: Under a JAX transform, or for a single fit whose coefficients are not finite.
            OSError: If the file cannot be written.
        """
        from jaxreg.tables.calls.exporting import as_model

        as_model(self).save(path)

    def __len__(self) -> int:
        if not np.ndim(self.status):
            raise TypeError("this is a single fit: only a path or a batch of fits has a length and can be indexed")
        return len(self.status)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> "Fit":
        parts = index if isinstance(index, tuple) else (index,)
        if len(parts) > np.ndim(self.status) or any(each is ... for each in parts):
            raise IndexError(f"only the leading axes of fits can be indexed, and here they are {np.shape(self.status)}")
        if not is_traced(index):
            np.broadcast_to(0, self.status.shape)[index]  # raises for an index out of range, which JAX would clamp
        fit = take(self._as_fit(), index)
        fit = dataclasses.replace(fit, status=named(fit.status))
        return with_source(fit) if self.centre and self.centre.came_with(self.coef, self.intercept) else fit

    def __iter__(self) -> Iterator["Fit"]:
        return (self[i] for i in range(len(self)))

    def _as_fit(self) -> Any:
        return self


@checkpointable
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(_Solution):
    """One fitted model, in the user's units. Under `vmap` every array gains a leading axis, which `fits[i]` indexes.

    Attributes:
        coef: (p,), or (k, p) for k targets.
        intercept: A scalar, or (k,).
        status: The `Status` of the worst target. `converged` says whether it can be trusted.
        n_iter: The iterations taken; 0 for a closed form.
        optimality: With a penalty that is not smooth, or a Huber or quantile loss, the duality gap over the null
            model's loss. Otherwise an estimate of the relative error in the coefficients.
        rank: Of X without the intercept, from least squares; otherwise None.
        centre: A point near the training rows, from which `predict` works where that gains digits.
        feature_names: The columns of X, if it was a data frame; or the features that its encoding made of them.
        encoding: For a formula, or a frame with text, categories or dates: how a table becomes features.
        target_names: The columns of y, if it was a data frame of several.
        loss_history: From `train`: the objective after each step.
        validation_history: From `train` with `validation`: the loss on those rows as training went on.
        coef_history: From `train` with `keep_path`: the coefficients after each step.
        state: From `train`: what `init=fit` resumes.
        scale: From `huber`: the scale of the residuals, in the shape of the intercept.
    """

    loss_history: Array | None = None
    validation_history: Array | None = None
    coef_history: Array | None = None
    state: Any = None
    scale: Array | None = None

    def __repr__(self) -> str:
        return _describe(self, "coef", "intercept", "status", "n_iter", "optimality", "rank", "feature_names")


@checkpointable
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Path(_Solution):
    """A fit for each λ. `path[i]` is a `Fit`.

    Attributes:
        lams: (L,).
        coef, intercept, status, n_iter, optimality, centre: As in `Fit`, with a leading axis of L.
        feature_names, target_names, encoding: As in `Fit`.
        rank: None.
    """

    lams: Array

    def _as_fit(self) -> Fit:
        return Fit(**{each.name: getattr(self, each.name) for each in dataclasses.fields(_Solution)})

    def __repr__(self) -> str:
        return _describe(self, "lams", "coef", "status", "feature_names")


@checkpointable
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CrossValidation:
    """Held-out error along `lams`, and the fits on all rows at the λ that it picks.

    Attributes:
        lams: (L,) the grid.
        mean_error: (L,) the weighted squared error, or `loss`, over all held-out rows; (L, k) with `per_target`.
        std_error: Its standard error over the folds.
        lam_min: The λ of least error; (k,) with `per_target`.
        lam_1se: The largest λ whose error is within one standard error of the least.
        l1_ratio: The best of those given.
        path: The fits on all rows.
        fit: That at `lam_min`.
        fit_1se: That at `lam_1se`.
        gamma: With `relax=True`, the best mix of the penalised fit (1) and its unpenalised refit (0); otherwise None.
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
    gamma: Array | None = None

    def __repr__(self) -> str:
        return _describe(self, "lam_min", "lam_1se", "l1_ratio", "gamma", "lams", "mean_error", "fit")


@fused
def _all_finite(values: Array) -> Array:
    return namespace(values).isfinite(values).all()


@precise
def score(model: _Solution, predictor: Callable[[Array], Array], X: Any, y: Any, weights: Any, names: Names) -> Array:
    """R² of `predictor`, which takes the columns `names` and has the targets and the leading axes of `model`."""
    if y is None:
        if not (model.encoding and model.encoding.formula):
            raise ValueError("y is missing: only a fit to a formula can find its target in X")
        y = model.encoding.targets(X)
    X, y, weights = wrapped(X=X, y=y, sample_weight=weights)
    require_aligned(X=X, y=y, sample_weight=weights)
    X, y, leading = as_matrix(X, names), as_targets(y, model.target_names), np.shape(model.status)
    n, *targets = shape = (X.shape[0], *np.shape(model.intercept)[len(leading) :])
    if y.shape not in (shape, (*shape, 1)) and not (y.shape == (n,) and targets == [1]):
        raise ValueError(f"y has shape {y.shape}, but the predictions have shape {shape}")
    weights = None if weights is None else read_weights(weights, n)[0]
    if weights is not None and not is_traced(weights) and not weights.any():
        raise ValueError("sample_weight is zero for every row")
    X, y, weights = clear_masked_rows(X, y, weights)
    if not is_traced(y):
        require_finite(y, "y")
    predicted = predictor(X).reshape(*leading, n, -1)
    xp = namespace(y, predicted, weights)
    dtype = xp.result_type(predicted, y if in_jax(y) else 0.0)
    weights = None if weights is None else xp.asarray(weights, dtype)
    return _r_squared(xp.asarray(y.reshape(n, -1), dtype), xp.asarray(predicted, dtype), weights)


@fused
def _r_squared(y: Array, predicted: Array, weights: Array | None) -> Array:
    xp = namespace(y, predicted)
    error = xp.average((y - predicted) ** 2, axis=-2, weights=weights)
    counted = y if weights is None else xp.where(weights[:, None] > 0, y, -np.inf)
    moved = y - counted.max(axis=0)  # makes the variance of a constant exactly zero
    variance = xp.average((moved - xp.average(moved, axis=0, weights=weights)) ** 2, axis=0, weights=weights)
    return (1 - xp.where(variance > 0, error / xp.where(variance > 0, variance, 1), xp.sign(error))).mean(-1)


def named(status: Any) -> Any:
    """A single NumPy status as a `Status`, which prints by name."""
    return Status(int(status)) if isinstance(status, np.ndarray | np.generic) and status.ndim == 0 else status


def with_sources(result: Any) -> Any:
    """`with_source` for each fit and path in a result."""
    return jax.tree.map(with_source, result, is_leaf=lambda node: isinstance(node, _Solution))


def with_source(node: Any) -> Any:
    """Record in a traced solution that its centre has the derivatives of its own parameters."""
    if not isinstance(node, _Solution) or node.centre is None or not is_traced(node.coef):
        return node
    return dataclasses.replace(node, centre=dataclasses.replace(node.centre, source=(node.coef, node.intercept)))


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
    shown += [f"dropped_rows={dropped}"] if (dropped := getattr(result, "dropped_rows", 0)) else []
    return encodable(f"{type(result).__name__}({', '.join(shown)})")
