"""What the estimators share: scikit-learn's protocol, around a function that returns a `Fit`."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxreg.checks.frames import NotNumbers, as_matrix, refuse_jax_sparse
from jaxreg.checks.labels import FeatureNames, Names, chosen, column_names, is_sparse
from jaxreg.core.arrays import Array
from jaxreg.data.streams import summarize
from jaxreg.data.summary import Summary
from jaxreg.results import Fit, score


def _takes_tables(fit: Callable[..., Any]) -> Callable[..., Any]:
    """As `tables.calls.takes_tables`, for a `fit` whose options are the estimator's parameters."""

    @functools.wraps(fit)
    def call(self: "Regressor", X: Any, y: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(X, str) and not any(isinstance(each, str) for each in (*args, *kwargs.values())):
            try:
                return fit(self, X, y, *args, **kwargs)
            except NotNumbers:
                pass
        from jaxreg.tables.calls.arguments import as_arrays

        _, *given = inspect.signature(fit).bind(self, X, y, *args, **kwargs).arguments.items()
        options = self._options()
        arguments = as_arrays(options | dict(given), ())
        # A copy takes the options that were spread over the features, since `fit` must not change the parameters.
        worker = copy.copy(self)
        for name in options:
            setattr(worker, name, arguments.pop(name))
        fit(worker, **arguments)
        if isinstance(names := column_names(arguments["X"]), FeatureNames):
            worker._keep_encoding(names, None if isinstance(X, str) else X)
        self.__dict__ = vars(worker) | options
        return self

    return call


# The dataclass writes the constructor that scikit-learn asks for: one that only stores its arguments.
@dataclass(eq=False, repr=False, kw_only=True)
class Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """After `fit`: `coef_`, `intercept_`, the whole `Fit` as `result_`, `n_features_in_` and `feature_names_in_`."""

    fit_intercept: bool = True

    _takes_sparse: ClassVar[bool] = True
    _least_rows: ClassVar[int] = 1

    def __init_subclass__(cls, **kwargs: Any) -> None:
        # A user's own `fit` gets the table as it was passed. Powers of indicators are of no use.
        if "fit" in vars(cls) and cls._takes_sparse and cls.__module__.startswith("jaxreg."):
            cls.fit = _takes_tables(cls.fit)
        super().__init_subclass__(**kwargs)

    def predict(self, X: Any) -> Array:
        """(n,) or (n, k) predictions for the rows of X (n, p). A data frame is matched by name."""
        check_is_fitted(self)
        return self._predict(as_matrix(self._read_like_fitted(X), self._names))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R² for X and y, with `sample_weight`, averaged over the targets. Data frames are matched by name."""
        check_is_fitted(self)
        if not isinstance(X := self._read_like_fitted(X), dict) and X.shape[0] < 2 and y is not None:
            return super().score(X, y, sample_weight)  # NaN, with scikit-learn's warning
        return float(score(self.result_, self._predict, X, y, sample_weight, self._names))

    def _predict(self, X: Any) -> Array:
        return dataclasses.replace(self.result_, coef=self.coef_, intercept=self.intercept_).predict(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        return tags

    def _options(self, *without: str) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self) if each.name not in without}

    def _read(self, X: Any, least_rows: int = 1) -> Any:
        """X itself if it is a table, since the functions check its values as they read them."""
        refuse_jax_sparse(X, "X")
        if isinstance(X, str):
            raise ValueError("only `fit` takes a formula, and not that of PolynomialRegression: use poly() instead")
        shape: tuple[int, ...] = getattr(X, "shape", ())
        if len(shape) == 2 and shape[0] >= least_rows and shape[1]:
            is_array = type(X) is np.ndarray or isinstance(X, jax.Array) or (is_sparse(X) and self._takes_sparse)
            is_array |= isinstance(X, np.ndarray) and column_names(X) is not None
            numeric = is_array and (X.dtype.kind in "iub" or jnp.issubdtype(X.dtype, jnp.floating))
            if numeric or hasattr(X, "columns"):
                return X
        if isinstance(X, np.ma.MaskedArray):  # scikit-learn would drop the mask
            X = np.ma.filled(X.astype(float), np.nan)
        return check_array(
            X,
            accept_sparse=self._takes_sparse,
            ensure_all_finite=False,
            ensure_min_samples=least_rows,
            estimator=self,
            input_name="X",
        )

    def _read_training(self, X: Any, y: Any) -> Any:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        return self._read(X, self._least_rows)

    def _read_like_fitted(self, X: Any) -> Any:
        if isinstance(self._names, FeatureNames):  # the encoding checks a table, and the fit an array
            return X if isinstance(X, dict) else self._read(X)
        X = self._read(X)
        given, names = self._names and column_names(X), chosen(self._names)
        if chosen(given) or (given and names and set(names) <= set(given)):
            return X
        return validate_data(self, X, reset=False, skip_check_array=True)

    def _keep_columns(self, X: Any, names: Names) -> None:
        """Called once the fit has succeeded, so that a failure leaves the estimator as it was."""
        validate_data(self, X, skip_check_array=True)
        self._names = names

    def _keep_encoding(self, names: FeatureNames, frame: Any) -> None:
        """scikit-learn's attributes describe the frame, or the columns that a formula reads."""
        columns = column_names(frame) or [column.name for column in names.encoding.columns]
        self.n_features_in_, self._names = len(columns), names
        if chosen(tuple(columns)):
            self.feature_names_in_ = np.array(columns, object)
        self.result_: Fit = dataclasses.replace(self.result_, feature_names=names)

    def _keep(self, fit: Fit) -> Self:
        self.result_, self.coef_, self.intercept_ = fit, fit.coef, fit.intercept
        for name in ("rank", "loss_history", "scale"):
            if (value := getattr(fit, name)) is None:
                self.__dict__.pop(f"{name}_", None)
            else:
                setattr(self, f"{name}_", value)
        if hasattr(self, "max_iter"):
            self.n_iter_ = int(fit.n_iter)
        return self


@dataclass(eq=False, repr=False, kw_only=True)
class SingleFit(Regressor):
    """An estimator whose parameters are the options of one function, which also takes a `Summary`."""

    standardize: Any = True

    _function: ClassVar[Callable[..., Fit]]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X (n, p) and y (n,) or (n, k), with `sample_weight` (n,), forgetting any earlier rows.

        X may be a data frame with text, categories or dates; or a formula, with the data frame as y.
        """
        X = self._read_training(X, y)
        fit = self._solve(X, y, sample_weight)
        self._keep_columns(X, fit.feature_names)
        self.__dict__.pop("summary_", None)
        return self._keep(fit)

    def _can_continue(self) -> bool:
        if hasattr(self, "result_") and not hasattr(self, "summary_"):
            raise AttributeError("fit keeps nothing of its rows to add to: use partial_fit from the first batch on")
        return True

    @available_if(lambda self: self._can_continue())
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add the rows X and y, with their `sample_weight`, to `summary_`, and solve for all rows so far.

        A batch that is refused changes nothing.
        """
        earlier: Summary | None = getattr(self, "summary_", None)
        X = self._read_training(X, y)
        try:
            summary = summarize([(self._read_like_fitted(X) if earlier else X, y, sample_weight)], start=earlier)
        except ValueError as error:
            raise ValueError(str(error).removeprefix("batch 0: ")) from None
        fit = self._solve(summary, None, None)
        if not earlier:
            self._keep_columns(X, fit.feature_names)
        self.summary_ = summary
        return self._keep(fit)

    def _solve(self, X: Any, y: Any, sample_weight: Any) -> Fit:
        return type(self)._function(X, y, sample_weight=sample_weight, **self._options())
