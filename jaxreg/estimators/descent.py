"""The estimator for gradient descent."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split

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
        seed: Shuffles the minibatches, and picks the validation rows.
        tol: As in `train`: a number, "auto", or None to take `max_iter` steps.
        max_iter: The most steps to take.
        validation_fraction: The share of the rows to hold out, to stop early and keep the best step. None uses them
            all to train, and is what `partial_fit` needs.
        patience: As in `train`.
        warm_start: Whether each `fit` resumes the one before.

    After `fit` it has what `Ridge` has, and `loss_history_` and `n_iter_`.

    >>> GDRegressor().fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0]).coef_.round(4).tolist()
    [2.0]
    """

    lam: float = 0.0
    l1_ratio: float = 0.0
    _: KW_ONLY
    penalty: Penalty | None = None
    positive: bool = False
    bounds: Any = None
    penalty_factor: Any = None
    penalty_matrix: Any = None
    optimizer: Any = None
    learning_rate: Any = None
    loss: Any = None
    batch_size: int | None = None
    seed: int | None = None
    precondition: bool = True
    tol: Any = "auto"
    max_iter: int = DEFAULT_MAX_ITER
    validation_fraction: float | None = None
    patience: int | None = 10
    warm_start: bool = False

    def _solve(self, X: Any, y: Any, sample_weight: Any) -> Fit:
        init = getattr(self, "result_", None) if self.warm_start else None
        options = self._options("seed", "warm_start", "validation_fraction")
        if self.validation_fraction is not None:
            (X, y, sample_weight), options["validation"] = self._split(X, y, sample_weight)
        return train(X, y, sample_weight=sample_weight, key=self.seed, init=init, **options)

    def _split(self, X: Any, y: Any, weights: Any) -> tuple[Any, Any]:
        """Rows to train on, and rows to validate on."""
        if y is None:
            raise ValueError("partial_fit keeps no rows to hold out, so it needs validation_fraction=None")
        if not (isinstance(share := self.validation_fraction, float) and 0 < share < 1):
            raise ValueError(f"validation_fraction must be between 0 and 1, or None, not {share!r}")
        weights = np.ones(len(y)) if weights is None else weights
        parts = train_test_split(X, y, weights, test_size=share, random_state=self.seed or 0)
        return parts[::2], parts[1::2]
