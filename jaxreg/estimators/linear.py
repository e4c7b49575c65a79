"""Estimators for one fit at a given λ."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from jaxreg.estimators.base import SingleFit
from jaxreg.fitting.closed_form import ols, ridge
from jaxreg.fitting.grid import DEFAULT_MAX_ITER, DEFAULT_TOL
from jaxreg.fitting.l1 import elastic_net, lasso
from jaxreg.stored import stored


@stored
@dataclass(eq=False, repr=False, kw_only=True)
class LinearRegression(SingleFit):
    """Least squares: `jaxreg.ols`, with its options as parameters. Also sets `rank_`.

    >>> LinearRegression().fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0]).predict([[3.0]]).round(12).tolist()
    [7.0]
    """

    method: str = "auto"

    _function = ols


@dataclass(eq=False, repr=False)
class _Penalised(SingleFit):
    lam: float = 0.01
    _: KW_ONLY
    penalty_factor: Any = None
    method: str = "auto"


@dataclass(eq=False, repr=False, kw_only=True)
class _Iterative(_Penalised):
    tol: float = DEFAULT_TOL
    max_iter: int = DEFAULT_MAX_ITER
    positive: bool = False


@stored
class Ridge(_Penalised):
    """`jaxreg.ridge`, with its options as parameters. scikit-learn's `alpha` is n·lam, at `standardize=False`."""

    _function = ridge


@stored
class Lasso(_Iterative):
    """`jaxreg.lasso`, with its options as parameters. Also sets `n_iter_`."""

    _function = lasso


@stored
@dataclass(eq=False, repr=False)
class ElasticNet(_Iterative):
    """`jaxreg.elastic_net`, with its options as parameters. Also sets `n_iter_`."""

    l1_ratio: float = 0.5

    _function = elastic_net
