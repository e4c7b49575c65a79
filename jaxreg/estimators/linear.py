"""Estimators for one fit at a given λ."""

import functools
from dataclasses import KW_ONLY, dataclass
from typing import Any

from jaxreg.core.docstrings import CLOSED_FORM_METHOD, documented
from jaxreg.estimators.base import SingleFit
from jaxreg.fitting.closed_form import ols, ridge
from jaxreg.fitting.l1 import elastic_net, lasso
from jaxreg.penalties.base import Penalty
from jaxreg.solvers.options import DEFAULT_MAX_ITER, DEFAULT_TOL
from jaxreg.stored import stored


@stored
@functools.partial(documented, method=CLOSED_FORM_METHOD)
@dataclass(eq=False, repr=False, kw_only=True)
class LinearRegression(SingleFit):
    """Least squares: `jaxreg.ols` as an estimator.

    Args:

    After `fit` it has `coef_`, `intercept_`, the whole `Fit` as `result_`, `n_features_in_` and, from a data
    frame, `feature_names_in_`. It also has `rank_`.

    >>> LinearRegression().fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0]).predict([[3.0]]).round(12).tolist()
    [7.0]
    """

    method: str = "auto"
    positive: bool = False
    bounds: Any = None

    _function = ols


@dataclass(eq=False, repr=False)
class _Penalised(SingleFit):
    lam: float = 0.01
    _: KW_ONLY
    penalty_factor: Any = None
    method: str = "auto"
    positive: bool = False
    bounds: Any = None


@dataclass(eq=False, repr=False, kw_only=True)
class _Iterative(_Penalised):
    tol: float = DEFAULT_TOL
    max_iter: int = DEFAULT_MAX_ITER
    penalty: Penalty | None = None


@stored
@functools.partial(documented, method=CLOSED_FORM_METHOD)
@dataclass(eq=False, repr=False, kw_only=True)
class Ridge(_Penalised):
    """`jaxreg.ridge` as an estimator. scikit-learn's `alpha` is n·lam, at `standardize=False`.

    Args:

    After `fit` it has `coef_`, `intercept_`, the whole `Fit` as `result_`, `n_features_in_` and, from a data
    frame, `feature_names_in_`.

    >>> Ridge(1.0).fit([[-1.0], [1.0]], [-2.0, 2.0]).coef_.round(9).tolist()
    [1.0]
    """

    penalty_matrix: Any = None

    _function = ridge


@stored
@documented
class Lasso(_Iterative):
    """`jaxreg.lasso` as an estimator.

    Args:

    After `fit` it has `coef_`, `intercept_`, the whole `Fit` as `result_`, `n_features_in_` and, from a data
    frame, `feature_names_in_`. It also has `n_iter_`.

    >>> Lasso(0.5).fit([[-1.0], [1.0]], [-2.0, 2.0]).coef_.round(9).tolist()
    [1.5]
    """

    _function = lasso


@stored
@documented
@dataclass(eq=False, repr=False)
class ElasticNet(_Iterative):
    """`jaxreg.elastic_net` as an estimator.

    Args:

    After `fit` it has `coef_`, `intercept_`, the whole `Fit` as `result_`, `n_features_in_` and, from a data
    frame, `feature_names_in_`. It also has `n_iter_`.

    >>> ElasticNet(1.0, 0.5).fit([[-1.0], [1.0]], [-2.0, 2.0]).coef_.round(6).tolist()
    [1.0]
    """

    l1_ratio: float = 0.5

    _function = elastic_net
