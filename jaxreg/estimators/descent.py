"""The estimator for gradient descent."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from jaxreg.estimators.base import SingleFit
from jaxreg.fitting.training import DEFAULT_MAX_ITER, train
from jaxreg.results import Fit
from jaxreg.stored import stored


@stored
@dataclass(eq=False, repr=False)
class GDRegressor(SingleFit):
    """`jaxreg.train`, with its options as parameters. Also sets `loss_history_` and `n_iter_`.

    To keep it picklable, give `optimizer` as a name or a factory such as `optax.adam`, not a built object.
    `seed` shuffles the minibatches. With `warm_start`, each `fit` resumes the one before.
    """

    lam: float = 0.0
    l1_ratio: float = 0.0
    _: KW_ONLY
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
