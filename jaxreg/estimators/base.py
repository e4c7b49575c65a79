"""What the estimators share: scikit-learn's protocol, around a function that returns a `Fit`."""

import dataclasses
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

from jaxreg.checks.frames import as_matrix, refuse_jax_sparse
from jaxreg.checks.labels import Names, chosen, column_names, is_sparse
from jaxreg.core.arrays import Array
from jaxreg.data.streams import summarize
from jaxreg.data.summary import Summary
from jaxreg.results import Fit, score


# The dataclass writes the constructor that scikit-learn asks for: one that only stores its arguments.
@dataclass(eq=False, repr=False, kw_only=True)
class Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """After `fit`: `coef_`, `intercept_`, the whole `Fit` as `result_`, `n_features_in_` and `feature_names_in_`."""

    fit_intercept: bool = True

    _takes_sparse: ClassVar[bool] = True
    _least_rows: ClassVar[int] = 1

    def predict(self, X: Any) -> Array:
        """(n,) or (n, k) predictions for the rows of X (n, p). A data frame is matched by name."""
        check_is_fitted(self)
        return self._predict(as_matrix(self._read_like_fitted(X), self._names))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² for X and y, with `sample_weight`, averaged over the targets. Data frames are matched by name."""
        check_is_fitted(self)
        if (X := self._read_like_fitted(X)).shape[0] < 2:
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
        shape: tuple[int, ...] = getattr(X, "shape", ())
        if len(shape) == 2 and shape[0] >= least_rows and shape[1]:
            is_array = type(X) is np.ndarray or isinstance(X, jax.Array) or (is_sparse(X) and self._takes_sparse)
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
        X = self._read(X)
        given, names = self._names and column_names(X), chosen(self._names)
        if chosen(given) or (given and names and set(names) <= set(given)):
            return X
        return validate_data(self, X, reset=False, skip_check_array=True)

    def _keep_columns(self, X: Any, names: Names) -> None:
        """Called once the fit has succeeded, so that a failure leaves the estimator as it was."""
        validate_data(self, X, skip_check_array=True)
        self._names = names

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
        """Fit to X (n, p) and y (n,) or (n, k), with `sample_weight` (n,), forgetting any earlier rows."""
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
