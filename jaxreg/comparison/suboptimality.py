"""How far several fits of one problem are from the best of them."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxreg.comparison.table import SolverResult
from jaxreg.core.arrays import Array
from jaxreg.data.sample import Sample
from jaxreg.losses import SQUARED
from jaxreg.penalties.regulariser import Regulariser
from jaxreg.results import Fit


class ScaledParams(NamedTuple):
    z: Array  # (k, p)
    bias: Array  # (k,) the mean prediction, less the mean of y


class Suboptimality:
    """Measures fits by their differences, so that an excess far below the objective's rounding is still seen."""

    def __init__(self, sample: Sample, regulariser: Regulariser) -> None:
        self.sample, self.regulariser = sample, regulariser
        if sample.by_columns and (rows := sample.rows):
            weights = np.ones(len(rows.y)) if rows.weights is None else rows.weights
            self.r, self.root_weights = None, np.sqrt(weights / weights.sum())[:, None]
            self.y, self.rss = (rows.y - sample.moments.y_mean) * self.root_weights, 0.0
        else:
            self.r, self.y, rss = sample.factor()
            self.rss = float(rss.sum())

    def image(self, z: Array) -> Array:
        """The centred predictions, in coordinates whose squares add up to the weighted mean square."""
        if self.r is not None:
            return self.r @ z.T
        assert self.sample.rows is not None
        coef = (z / self.sample.scale).T
        return (self.sample.rows.X @ coef - self.sample.moments.x_mean @ coef) * self.root_weights

    def model(self, fit: Fit) -> ScaledParams:
        z = np.atleast_2d(np.asarray(fit.coef, float)) * self.sample.scale
        return ScaledParams(z, np.asarray(fit.intercept, float) - self.sample.unscale(z)[1])

    def mean_loss(self, model: ScaledParams) -> float:
        return float(SQUARED.value(self.image(model.z), self.y).sum() + (self.rss + model.bias @ model.bias) / 2)

    def change_in_loss(self, start: ScaledParams, end: ScaledParams) -> float:
        change, middle = self.image(end.z - start.z), self.image((end.z + start.z) / 2)
        return float((change * (middle - self.y)).sum() + (end.bias**2 - start.bias**2).sum() / 2)

    def difference(self, start: ScaledParams, end: ScaledParams) -> float:
        """The objective at `end`, less that at `start`."""
        terms, l2 = self.regulariser.terms, self.regulariser.l2
        penalty = terms(end.z) - terms(start.z) + l2 * (end.z - start.z) * (end.z + start.z) / 2
        return self.change_in_loss(start, end) + float(penalty.sum())

    def on_plane(self, fit: Fit, directions: Array, grid: Array) -> np.ndarray:
        """The objective above that of a fit to one target, at the points `grid` (m, m, 2) away from it.

        Each of the two `directions` holds a change in z, and then one in the bias.
        """
        (start, bias), value = self.model(fit), self.regulariser.value
        residual = np.append(self.image(start) - self.y, bias)
        images = np.vstack([self.image(directions[:, :-1]), directions[:, -1]])
        loss = ((grid @ (images.T @ images) / 2 + residual @ images) * grid).sum(axis=-1)
        penalty = np.array([value(start + row[:, None] @ directions[:, :-1]) for row in grid]) - value(start)
        return loss + penalty[..., 0]

    def measure(self, rows: list[SolverResult]) -> tuple[list[SolverResult], SolverResult]:
        """The rows with their distances from the best, and that row: the first that ties with the lowest."""
        models = {i: self.model(row.fit) for i, row in enumerate(rows) if row.fit}
        variance = self.sample.moments.yy.sum()
        differences = {i: self.difference(models[0], each) for i, each in models.items()}
        tie = min(differences.values()) + np.finfo(float).eps * variance
        winner = next(i for i, difference in differences.items() if difference <= tie)
        best = models[winner]
        lowest = self.mean_loss(best) + float(self.regulariser.value(best.z).sum())

        measured = list(rows)
        for i, model in models.items():
            excess, change = max(self.difference(best, model), 0.0), model.z - best.z
            squares = (self.image(change) ** 2).sum() + ((model.bias - best.bias) ** 2).sum()
            measured[i] = dataclasses.replace(
                rows[i],
                objective=lowest + excess,
                excess=excess,
                coef_distance=float(np.linalg.norm(change) / (np.linalg.norm(best.z) or variance**0.5 or 1)),
                prediction_distance=float((squares / (variance or 1)) ** 0.5),
            )
        return measured, measured[winner]
