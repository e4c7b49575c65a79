"""The estimator for gradient descent."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from jaxreg.core.docstrings import documented
from jaxreg.estimators.base import SingleFit
from jaxreg.fitting.descent.options import DEFAULT_MAX_ITER
from jaxreg.fitting.training import train
from jaxreg.penalties.base import Penalty
from jaxreg.results import Fit
from jaxreg.stored import stored


@stored
@documented
@dataclass(eq=False, repr=False)
class GDRegressor(SingleFit):
    """`jaxreg.train` as an estimator.

    Args:
        optimizer: As in `train`. To keep the estimator picklable, give a name or a factory such as `optax.adam`.
        seed: Shuffles the minibatches.
        tol: As in `train`: a number, "auto", or None to take `max_iter` steps.
        max_iter: The most steps to take.
        warm_start: Whether each `fit` resumes the one before.

    After `fit` it has what `Ridge` has, and `loss_history_` and `n_iter_`.
    """

    lam: float = 0.0
    l1_ratio: float = 0.0
    _: KW_ONLY
    penalty: Penalty | None = None
    penalty_factor: Any = None
    optimizer: Any = None
    learning_rate: Any = None
    loss: Any = None
    batch_size: int | None = None
    seed: int | None = None
    precondition: bool = True
    tol: Any = "auto"
    max_iter: int = DEFAULT_MAX_ITER
    warm_start: bool = False

    def _solve(self, X: Any, y: Any, sample_weight: Any) -> Fit:
        init = getattr(self, "result_", None) if self.warm_start else None
        return train(X, y, sample_weight=sample_weight, key=self.seed, init=init, **self._options("seed", "warm_start"))
