"""Estimators that choose λ by cross-validation."""

import functools
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.model_selection import LeaveOneOut
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from jaxreg.checks.l1_ratio import l1_ratio_in_units
from jaxreg.checks.labels import require_aligned
from jaxreg.checks.options import require_choice
from jaxreg.checks.shuffling import DEFAULT_FOLDS, DEFAULT_SEED
from jaxreg.core.docstrings import documented
from jaxreg.core.execution import precise
from jaxreg.estimators.base import Regressor
from jaxreg.fitting.problem import prepare
from jaxreg.fitting.validation import cross_validate
from jaxreg.penalties.base import Penalty
from jaxreg.solvers.options import DEFAULT_MAX_ITER, DEFAULT_TOL
from jaxreg.stored import stored

_MIXES = np.array([0.1, 0.5, 0.9, 1.0])  # the L1 share of the penalty, were y in units of its sd

_documented = functools.partial(
    documented,
    cv="A scikit-learn splitter, or anything that `cross_validate` takes as `folds`.",
    select='"min" for the λ of least error, or "1se" for the largest within one standard error of that.',
)


@dataclass(eq=False, repr=False)
class _Tuned(Regressor):
    """The parameters are the options of `cross_validate`, but for `cv` and `select`."""

    lams: Any = 100
    _: KW_ONLY
    cv: Any = DEFAULT_FOLDS
    seed: int = DEFAULT_SEED
    select: str = "min"
    per_target: bool = False
    standardize: Any = True
    penalty_factor: Any = None
    positive: bool = False
    bounds: Any = None

    _least_rows = 2

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose `lam_` for X, y and `sample_weight`, and fit all rows at it. `groups` goes to the splitter."""
        require_choice(self.select, "select", ("min", "1se"))
        X = self._read_training(X, y)
        if groups is not None:
            require_aligned(X=X, y=y, groups=groups)
        result = cross_validate(
            X,
            y,
            l1_ratio=self._l1_ratios(X, y, sample_weight),
            folds=self._folds(X, y, groups),
            sample_weight=sample_weight,
            **self._options("cv", "select", "l1_ratio"),
        )
        self._keep_columns(X, result.fit.feature_names)
        self.cv_result_, self.lams_, self.l1_ratio_ = result, result.lams, float(result.l1_ratio)
        self.lam_ = result.lam_min if self.select == "min" else result.lam_1se
        self._keep(result.fit if self.select == "min" else result.fit_1se)
        if hasattr(self, "max_iter"):  # each λ starts from the one before, so the whole path counts
            self.n_iter_ = int(result.path.n_iter.sum())
            self.gamma_ = 1.0 if result.gamma is None else float(result.gamma)
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """`fit` asks for `groups` as the splitter does, unless `set_fit_request` has said otherwise."""
        request = super().get_metadata_routing()
        if request.fit.requests.get("groups") is None:
            request.fit.add_request(
                param="groups", alias=get_routing_for_object(self.cv).split.requests.get("groups", False)
            )
        return request

    def _l1_ratios(self, X: Any, y: Any, sample_weight: Any) -> Any:
        raise NotImplementedError

    def _folds(self, X: Any, y: Any, groups: Any) -> Any:
        if hasattr(self.cv, "split") and not isinstance(self.cv, str | LeaveOneOut):
            return list(self.cv.split(X, y, groups))
        if groups is not None:  # ignoring them would leak each group into its own test
            raise ValueError("groups needs a splitter that uses them, such as cv=GroupKFold()")
        return "loo" if isinstance(self.cv, LeaveOneOut) else self.cv


@dataclass(eq=False, repr=False, kw_only=True)
class _TunedIterative(_Tuned):
    method: str = "auto"
    tol: float = DEFAULT_TOL
    max_iter: int = DEFAULT_MAX_ITER
    penalty: Penalty | None = None
    relax: Any = False


@stored
@_documented
@dataclass(eq=False, repr=False, kw_only=True)
class RidgeCV(_Tuned):
    """Ridge at the λ that `jaxreg.cross_validate` picks, by exact leave-one-out unless `cv` says otherwise.

    Args:

    After `fit` it has what `Ridge` has, and `lam_`, `lams_`, and the whole `CrossValidation` as `cv_result_`.

    >>> float(RidgeCV([0.0, 10.0]).fit([[0.0], [1.0], [2.0], [3.0]], [1.0, 3.0, 5.0, 7.0]).lam_)
    0.0
    """

    cv: Any = "loo"
    penalty_matrix: Any = None

    def _l1_ratios(self, X: Any, y: Any, sample_weight: Any) -> float:
        return 0.0


@stored
@_documented
class LassoCV(_TunedIterative):
    """The lasso at the λ that `jaxreg.cross_validate` picks, by 10 shuffled folds.

    Args:

    After `fit` it has what `RidgeCV` has, `n_iter_`, and `gamma_`, which is 1 without `relax`.
    """

    def _l1_ratios(self, X: Any, y: Any, sample_weight: Any) -> float:
        return 1.0


@stored
@_documented
@dataclass(eq=False, repr=False)
class ElasticNetCV(_TunedIterative):
    """As `LassoCV`, and also chooses `l1_ratio_`.

    Args:
        l1_ratio: A number or a list, which is used as given. None tries four values set relative to sd(y),
            so that the units of y do not decide the model.
    """

    l1_ratio: Any = None

    @precise
    def _l1_ratios(self, X: Any, y: Any, sample_weight: Any) -> Any:
        if self.l1_ratio is not None:
            return self.l1_ratio
        no_columns = np.zeros((X.shape[0], 1))  # so that y and the weights are checked as in any fit
        alone = prepare(no_columns, y, self.fit_intercept, sample_weight, standardize=True)
        sd = alone.sample.moments.yy.mean() ** 0.5 or 1.0
        return l1_ratio_in_units(_MIXES, float(sd))
