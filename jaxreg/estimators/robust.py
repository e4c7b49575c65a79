"""Estimators on which outliers in y have bounded influence."""

from dataclasses import dataclass
from typing import Any

from jaxreg.core.docstrings import documented
from jaxreg.estimators.base import SingleFit
from jaxreg.fitting.robust import DEFAULT_THRESHOLD, huber, quantile
from jaxreg.losses import Quantile
from jaxreg.results import Fit
from jaxreg.solvers.options import DEFAULT_MAX_ITER, DEFAULT_TOL
from jaxreg.stored import stored


@dataclass(eq=False, repr=False, kw_only=True)
class _Robust(SingleFit):
    penalty_factor: Any = None
    tol: float = DEFAULT_TOL
    max_iter: int = DEFAULT_MAX_ITER

    def _can_continue(self) -> bool:
        raise AttributeError("no summary can stand for the rows of a Huber or quantile fit")


@stored
@documented
@dataclass(eq=False, repr=False)
class HuberRegressor(_Robust):
    """`jaxreg.huber` as an estimator.

    Args:

    After `fit` it has `coef_`, `intercept_`, the whole `Fit` as `result_`, `n_features_in_` and, from a data
    frame, `feature_names_in_`. It also has `scale_` and `n_iter_`.

    >>> HuberRegressor().fit([[0], [1], [2], [3], [4]], [0, 2, 50, 6, 8]).coef_.round(9).tolist()
    [2.0]
    """

    lam: float = 0.0
    l1_ratio: float = 0.0
    threshold: float = DEFAULT_THRESHOLD
    scale: Any = None

    _function = huber


@stored
@documented
@dataclass(eq=False, repr=False)
class QuantileRegressor(_Robust):
    """`jaxreg.quantile` as an estimator, for one q.

    Args:

    After `fit` it has `coef_`, `intercept_`, the whole `Fit` as `result_`, `n_features_in_` and, from a data
    frame, `feature_names_in_`. It also has `n_iter_`.

    >>> QuantileRegressor().fit([[0], [1], [2], [3], [4]], [0, 2, 50, 6, 8]).coef_.round(9).tolist()
    [2.0]
    """

    q: float = 0.5
    lam: float = 0.0
    l1_ratio: float = 1.0

    _function = quantile

    def _solve(self, X: Any, y: Any, sample_weight: Any) -> Fit:
        Quantile(self.q)  # refuses an array, whose axis `predict` has no place for
        return super()._solve(X, y, sample_weight)
