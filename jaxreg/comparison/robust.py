"""`Suboptimality` for Huber's loss and the pinball loss, which need the rows."""

import numpy as np

from jaxreg.comparison.suboptimality import ScaledParams, Suboptimality
from jaxreg.core.arrays import Array
from jaxreg.data.sample import Sample
from jaxreg.losses import Huber, Quantile
from jaxreg.penalties.regulariser import Regulariser


class RobustSuboptimality(Suboptimality):
    def __init__(self, sample: Sample, regulariser: Regulariser, loss: Huber | Quantile) -> None:
        super().__init__(sample, regulariser)
        assert sample.rows is not None
        self.rows, self.loss = sample.rows, loss

    def mean_loss(self, model: ScaledParams) -> float:
        residuals = self._residuals(model)
        return self._mean(self.loss.value(0 * residuals, residuals))

    def change_in_loss(self, start: ScaledParams, end: ScaledParams) -> float:
        moves = self._predictions(ScaledParams(end.z - start.z, end.bias - start.bias))
        return self._mean(self.loss.change(self._residuals(start), moves))

    def _residuals(self, model: ScaledParams) -> Array:
        return np.asarray(self.rows.y) - self.sample.moments.y_mean - self._predictions(model)

    def _predictions(self, model: ScaledParams) -> Array:
        """(n, k) less the mean of y."""
        moments, coef = self.sample.moments, model.z / self.sample.scale
        blocks = self.rows.fitted(moments.origin, coef, model.bias - coef @ moments.offset.x)
        return np.concatenate([fitted for _, fitted in blocks])

    def _mean(self, values: Array) -> float:
        return float(np.average(values, axis=0, weights=self.rows.weights).sum())
