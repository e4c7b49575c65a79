"""What a model file keeps of a regression table, to put bounds around its predictions."""

from typing import TYPE_CHECKING, Annotated

import msgspec
import numpy as np

from jaxreg.stored import stored
from jaxreg.tables.options import IntervalKind

if TYPE_CHECKING:
    from jaxreg.statistics.regression_table import Inference

MAX_FEATURES = 500  # the file grows with their square


@stored
class Uncertainty(msgspec.Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """The variance of the mean at a row x is ‖P·z‖² − ‖N·z‖², where z is 1 and then x − `centre`.

    A covariance matrix would lose the digits of nearly collinear columns, which these triangles keep.
    """

    centre: list[float]
    positive: list[list[float]]  # P, each row from its diagonal on
    negative: list[list[float]]  # N, likewise. Only clustered errors have one
    unseen: list[list[float]]  # directions in which training never varied; a product over 1 breaks that dependence
    residual_sd: float | None  # None for a robust fit, which assumes no distribution of the noise
    df: Annotated[float, msgspec.Meta(gt=0)]

    def __post_init__(self) -> None:
        p = len(self.centre)
        triangular = all(
            len(row) == p + 1 - at for each in (self.positive, self.negative) for at, row in enumerate(each)
        )
        if not triangular or any(len(direction) != p for direction in self.unseen):
            raise ValueError("the parts of `uncertainty` differ in size")

    def half_widths(self, X: np.ndarray, level: float, kind: IntervalKind) -> np.ndarray:
        """(n,) for the features X. NaN where the training rows do not determine the prediction."""
        from scipy.special import stdtrit

        if "arrays" not in vars(self):
            unseen = np.reshape(self.unseen, (len(self.unseen), len(self.centre)))
            vars(self)["arrays"] = self._filled(self.positive), self._filled(self.negative), unseen
        positive, negative, unseen = vars(self)["arrays"]
        z = np.column_stack([np.ones(len(X)), X - np.array(self.centre)])
        variance = ((z @ positive.T) ** 2).sum(axis=1) - ((z @ negative.T) ** 2).sum(axis=1)
        variance[(variance < 0) | (abs(z[:, 1:] @ unseen.T) > 1).any(axis=1)] = np.nan
        noise = (self.residual_sd or 0) ** 2 if kind == "observation" else 0
        return -stdtrit(self.df, (1 - level) / 2) * (variance + noise) ** 0.5

    def _filled(self, rows: list[list[float]]) -> np.ndarray:
        return np.reshape([[0.0] * at + row for at, row in enumerate(rows)], (len(rows), len(self.centre) + 1))


def uncertainty_of(table: "Inference | None") -> Uncertainty | None:
    """None without a table, or with too many features."""
    if table is None or len(table.vif) > MAX_FEATURES:
        return None
    basis, covariance = table._basis, np.asarray(table._basis_covariance)[0]
    if not np.isfinite(covariance).all():
        return None
    variances, axes = np.linalg.eigh(covariance if covariance.ndim else covariance * np.eye(len(basis.constant)))
    rounding = len(variances) * np.finfo(float).eps * abs(variances).max()
    if table._least_variance is not None:  # a clustered variance under this floor is unknown, so it is made negative
        variances, rounding = variances - np.asarray(table._least_variance)[0], 0
    centre = basis.origin + basis.offset
    at_centre = basis.of_rows((centre - basis.origin)[None])
    root = (np.concatenate([at_centre, basis.mapping]) @ axes * abs(variances) ** 0.5).T

    def triangle(chosen: np.ndarray) -> list[list[float]]:
        return [row[at:].tolist() for at, row in enumerate(np.linalg.qr(root[chosen], "r"))] if chosen.any() else []

    parts = triangle(variances > 0), triangle(variances < -rounding), np.asarray(table._unseen).T.tolist()
    noise = float(table.residual_sd) if table.loss is None else None
    return Uncertainty(centre.tolist(), *parts, noise, float(table.df_inference))
