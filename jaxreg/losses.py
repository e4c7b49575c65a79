"""The objective that every fit minimises, as pure functions for `jax.grad`, and the losses that it is built from.

The options and their defaults are those of the fits, so a loop over `ridge` ends at `jaxreg.ridge`'s answer.
On minibatches pass `standardize=X.std(0)` of all the rows, or each batch is scaled by its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.frames import as_matrix, as_numbers, as_targets
from jaxreg.checks.labels import Names, column_names, in_column_order, is_sparse, require_aligned
from jaxreg.checks.options import read_option, split_infinite
from jaxreg.checks.weights import clear_masked_rows
from jaxreg.core.arrays import Array, Flag, Matrix, Number, floating_type, in_jax, is_traced, namespace, select
from jaxreg.core.docstrings import documented
from jaxreg.core.execution import precise
from jaxreg.core.linalg import sd_from
from jaxreg.data.moments import measure
from jaxreg.data.rows import Rows
from jaxreg.penalties.base import Penalty
from jaxreg.penalties.reading import read_regulariser
from jaxreg.prediction import predict
from jaxreg.results import Fit, Params

T = TypeVar("T", bound=Callable[..., Any])

NORMAL_MEDIAN = 0.6744897501960817  # of |z|, for a standard normal z

__all__ = ["Huber", "Loss", "Quantile", "Squared", "elastic_net", "lasso", "mse", "ridge"]


class Loss(ABC):
    """A loss for each prediction, for `train(loss=…)`. Subclass it as a frozen dataclass, and write `value`."""

    @abstractmethod
    def value(self, predictions: Array, targets: Array) -> Array:
        """The loss of each prediction, in the shape of `predictions`."""

    def derivatives(self, predictions: Array, targets: Array) -> tuple[Array, Array]:
        """The first and the second derivative of `value` in each prediction."""
        first = jax.grad(lambda predictions: self.value(predictions, targets).sum())
        return jax.jvp(first, (predictions,), (jnp.ones_like(predictions),))

    def score(self, predictions: Array, targets: Array) -> Array:
        """What a held-out prediction counts for. The mean of these is the error that cross-validation reports."""
        return self.value(predictions, targets)


@dataclass(frozen=True)
class Squared(Loss):
    """(prediction − target)² / 2, the default. It alone can be minimised from a summary of the rows."""

    def value(self, predictions: Array, targets: Array) -> Array:
        return self.score(predictions, targets) / 2

    def score(self, predictions: Array, targets: Array) -> Array:
        return (predictions - targets) ** 2

    def from_products(self, z: Array, gram_z: Array, xty: Array, variance: Array) -> Array:
        """The mean loss of the coefficients z (…, p) on centred rows, from G·z, Xᵀy and the variance of y."""
        return (variance - (z * (2 * xty - gram_z)).sum(-1)) / 2

    def duality_gap(self, mean_loss: Array, shrink: Array) -> Array:
        """The loss's part of the gap, when the dual point is the residual times `shrink`."""
        return (1 - shrink) ** 2 * mean_loss


SQUARED = Squared()


class _OfResidual(Loss):
    """A loss of r = target − prediction that is slope·(r − softness·slope/2), with one parameter.

    `softness` is the second derivative near r = 0: 1 for Huber's loss, and 0 for the pinball loss.
    """

    softness: ClassVar[float]

    @abstractmethod
    def slope(self, residuals: Array) -> Array:
        """The derivative in the residual."""

    def value(self, predictions: Array, targets: Array) -> Array:
        slopes = self.slope(residuals := targets - predictions)
        return slopes * (residuals - self.softness * slopes / 2)

    def change(self, residuals: Array, moves: Array) -> Array:
        """What the loss gains if the predictions move this far. No outlier's loss has to cancel."""
        before, after = self.slope(residuals), self.slope(moved := residuals - moves)
        return (after - before) * (moved - self.softness * (after + before) / 2) - before * moves

    def _key(self) -> tuple[Any, ...]:
        """A loss selects a compiled loop, so it needs a hash, which a tracer lacks."""
        return type(self), *((id(each),) if is_traced(each) else each for each in vars(self).values())

    def __hash__(self) -> int:
        return hash(self._key())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _OfResidual) and self._key() == other._key()


@dataclass(frozen=True, eq=False)
class Huber(_OfResidual):
    """r²/2 for a residual r up to `delta` in size, and delta·(|r| − delta/2) beyond, so that outliers count less.

    `delta` is in the units of y. For a fit by `jaxreg.huber` it is `threshold * fit.scale`.

    >>> Huber(1.0).value(np.zeros(2), np.array([0.5, 3.0])).tolist()
    [0.125, 2.5]
    """

    delta: Any
    softness = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "delta", _parameter(self.delta, "delta", np.inf))

    def slope(self, residuals: Array) -> Array:
        return namespace(residuals, self.delta).clip(residuals, -self.delta, self.delta)


@dataclass(frozen=True, eq=False)
class Quantile(_OfResidual):
    """The pinball loss: q·r for a residual r = target − prediction above zero, and (q − 1)·r below.

    >>> Quantile(0.75).value(np.zeros(2), np.array([2.0, -2.0])).tolist()
    [1.5, 0.5]
    """

    q: Any = 0.5
    softness = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "q", _parameter(self.q, "q", 1))

    def slope(self, residuals: Array) -> Array:
        return namespace(residuals, self.q).where(residuals > 0, self.q, self.q - 1)


def read_open(value: Any, name: str, most: float) -> tuple[Array, Flag]:
    """Numbers strictly between 0 and `most`, and whether they all are. Concrete ones that are not raise."""
    if value is None:
        raise ValueError(f"{name} is required, and cannot be None")
    array = as_numbers(value, name)
    array = array if is_traced(array) else np.asarray(array, float)
    usable = (array > 0) & (array < most)
    if not is_traced(usable) and not usable.all():
        wanted = "positive and finite" if most == np.inf else f"strictly between 0 and {most:g}"
        raise ValueError(f"{name} must be {wanted}, but is {array[~usable].ravel()[0]}")
    return array, usable.all()


def _parameter(value: Any, name: str, most: float) -> Number:
    """A float, which can be hashed, unless it is traced."""
    array = read_open(value, name, most)[0]
    if array.ndim:
        raise ValueError(f"{name} must be one number, but has shape {array.shape}")
    return array if is_traced(array) else float(array)


@dataclass(frozen=True)
class _Function(Loss):
    function: Callable[[Array, Array], Array]

    def value(self, predictions: Array, targets: Array) -> Array:
        return self.function(predictions, targets)


def read_loss(loss: Any) -> Loss:
    """From a caller's `loss`: None, a `Loss`, or an elementwise function."""
    if loss is None:
        return SQUARED
    if not isinstance(loss, Loss) and (not callable(loss) or isinstance(loss, type)):
        raise ValueError(f"loss must be a function of (predictions, targets), such as optax.huber_loss, not {loss!r}")
    if type(loss).__hash__ is None:
        raise ValueError(f"loss selects a compiled loop, so it must be hashable: freeze {type(loss).__name__}")
    return loss if isinstance(loss, Loss) else _Function(loss)


def _documented(function: T) -> T:
    """`documented`, for functions that take a model and cannot take a `Summary`."""
    return documented(
        function,
        params="A `Params` or a `Fit`: `coef` (p,) and a scalar `intercept`, or (k, p) and (k,).",
        X="(n, p) columns: a NumPy or JAX array, a data frame or a SciPy sparse matrix.",
        y="(n,) target, or (n, k). The losses of k targets add up.",
        fit_intercept="If False, b is 0 whatever `params` holds.",
        options="Those of `elastic_net`.",
    )


@_documented
def mse(params: Params, X: Any, y: Any, *, fit_intercept: bool = True, sample_weight: Any = None) -> Array:
    """mean_w[(y − Xβ − b)²] / 2.

    Args:

    Returns:
        A scalar.

    Raises:
        ValueError: As `elastic_net` does.

    >>> float(mse(Params([1.0], 0.0), [[1.0], [2.0]], [1.0, 4.0]))
    1.0
    """
    return elastic_net(params, X, y, 0.0, fit_intercept=fit_intercept, sample_weight=sample_weight, standardize=False)


@_documented
def ridge(params: Params, X: Any, y: Any, lam: Any, **options: Any) -> Array:
    """mse + lam·Σ fⱼ·βⱼ² / 2.

    Args:

    Returns:
        A scalar.

    Raises:
        ValueError: As `elastic_net` does.

    >>> float(ridge(Params([3.0], 0.0), [[-1.0], [1.0]], [-3.0, 3.0], 0.5))
    2.25
    """
    return elastic_net(params, X, y, lam, 0.0, **options)


@_documented
def lasso(params: Params, X: Any, y: Any, lam: Any, **options: Any) -> Array:
    """mse + lam·Σ fⱼ·|βⱼ|. Its gradient never gives exact zeros: see `prox.proximal`.

    Args:

    Returns:
        A scalar.

    Raises:
        ValueError: As `elastic_net` does.

    >>> float(lasso(Params([3.0], 0.0), [[-1.0], [1.0]], [-3.0, 3.0], 0.5))
    1.5
    """
    return elastic_net(params, X, y, lam, 1.0, **options)


@_documented
@precise
def elastic_net(
    params: Params,
    X: Any,
    y: Any,
    lam: Any,
    l1_ratio: Any = 0.5,
    *,
    penalty: Penalty | None = None,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
    penalty_factor: Any = None,
) -> Array:
    """mse + lam·Σ fⱼ·(l1_ratio·|βⱼ| + (1 − l1_ratio)·βⱼ² / 2).

    Args:

    Returns:
        A scalar. It is NaN if a traced option or weight is unusable.

    Raises:
        ValueError: If shapes or labels do not match, or a concrete option is out of range.

    >>> float(elastic_net(Params([2.0], 0.0), [[-1.0], [1.0]], [-2.0, 2.0], 0.5))
    1.0
    """
    require_aligned(X=X, y=y, sample_weight=sample_weight)
    names = getattr(params, "feature_names", None) or column_names(X)
    X, y, model = _read_model(params, X, y, names, fit_intercept)
    (n, p), included = X.shape, None
    factor: Number = 1
    weights = None if sample_weight is None else _read(sample_weight, "sample_weight", (n,), X)
    X, y, weights = clear_masked_rows(X, y, weights)
    if penalty_factor is not None:
        factor, included = split_infinite(in_column_order(penalty_factor, names, "penalty_factor"))
        factor = _read(factor, "penalty_factor", (p,), X)
    lam, l1_ratio = _read(lam, "lam", (), X), _read(l1_ratio, "l1_ratio", (), X, most=1)
    if isinstance(standardize, bool | np.bool_):
        scales = _column_sd(X, weights, fit_intercept) if standardize else 1
    else:
        scales = _read(in_column_order(standardize, names, "standardize"), "standardize", (p,), X)
    regulariser = read_regulariser(penalty, l1_ratio, 1 - l1_ratio, X.dtype, p, names).scaled(factor, factor)

    coef = _like(model.coef, X)
    objective = _mean(SQUARED.value(predict(model, X), y), weights).sum() + lam * regulariser.value(coef * scales).sum()
    return objective if included is None else objective + select(((coef != 0) & ~included).any(), np.inf, 0.0)


def _mean(values: Array, weights: Array | None) -> Array:
    return values.mean(axis=0) if weights is None else weights @ values / weights.sum()


def _column_sd(X: Matrix, weights: Array | None, centred: bool) -> Array:
    """(p,) by the fits' own reduction, so that the two agree. Without an intercept it is the root mean square."""
    xp = namespace(X, weights)
    rows = Rows(X.tocsr() if is_sparse(X) else xp.asarray(X), xp.asarray(np.zeros((X.shape[0], 1), X.dtype)), weights)
    moments = measure(rows, diagonal=True)
    return sd_from((moments if centred else moments.uncentred()).x_variance)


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
