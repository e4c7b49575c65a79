"""Wald's test, in its F form, of restrictions that may be redundant, or that the data may not determine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxreg.core.arrays import Array, Number, namespace, stop_gradient
from jaxreg.core.linalg import solve_triangle
from jaxreg.statistics import formatting
from jaxreg.statistics.dependencies import Collinearity
from jaxreg.stored import stored

SINGULAR = (
    "the covariance is not positive definite along the restrictions, as happens with fewer clusters than restrictions, "
    "with an indicator for each cluster, or with rows of leverage 1"
)
_REDUNDANT = 1e-10  # what is left of a unit row of R, after its part along the others
_DETERMINED = 1e-5  # the multipliers of a dependence are printed to six digits, so a user may copy no more


def negligible(dtype: Any) -> float:
    """A variance below this share of another is lost in the rounding of a covariance of this type."""
    return float(np.finfo(dtype).eps) ** 0.75


def squared_distance(effects: Array, covariance: Array, least: Number, tolerance: float) -> Array:
    """(k,) of the effects (k, r) from zero, in standard errors. The covariance is (k, r, r), or (k,) times I.

    It is NaN where some direction has a variance under `least` (k,), or under `tolerance` times the largest. Few
    clusters, two-way clusters and rows of leverage 1 can each leave a robust covariance so.
    """
    if covariance.ndim == 1:
        return (effects**2).sum(axis=1) / covariance
    xp, identity = namespace(effects, covariance), np.eye(effects.shape[1], dtype=covariance.dtype)
    finite = xp.isfinite(covariance).all((1, 2))
    values = xp.linalg.eigvalsh(xp.where(finite[:, None, None], stop_gradient(covariance), identity))
    sound = finite & (values > xp.maximum(tolerance * values[:, -1:], xp.reshape(least, (-1, 1)))).all(axis=1)
    solved = xp.linalg.solve(xp.where(sound[:, None, None], covariance, identity), effects[..., None])[..., 0]
    return xp.where(sound, (effects * solved).sum(axis=1), np.nan)


@stored
@dataclass(frozen=True, eq=False, repr=False)
class WaldTest:
    """The test of some linear restrictions. With k targets, `statistic` and `p_value` are (k,).

    Attributes:
        statistic: F: Wald's χ² over the number of restrictions. For one restriction it is t².
        p_value: From F on `df_numerator` and `df_denominator` degrees of freedom.
        df_numerator: The restrictions, not counting any that follow from the others.
        df_denominator: The table's `df_inference`.
    """

    statistic: Any
    p_value: Any
    df_numerator: int
    df_denominator: float

    def __repr__(self) -> str:
        each = zip(np.ravel(self.statistic), np.ravel(self.p_value), strict=True)
        return "\n".join(formatting.f_test(self.df_numerator, self.df_denominator, *test) for test in each)


class Estimates(NamedTuple):
    """What a test needs to know of a table with m terms and k targets, in float64 on the host."""

    values: Array  # (k, m)
    directions: Array  # (m, q) each term in the basis
    covariance: Array  # in the basis: (k, q, q), or (k,) times the identity
    least_variance: Number  # (k,)
    tolerance: float
    null: Array  # (m, ·) changes of the estimates that change no fitted value
    most: float  # restrictions that the clusters allow

    def test(self, matrix: Array, values: Array, names: Sequence[str]) -> tuple[Array, int]:
        """F (k,) for a user's restrictions, and how many are independent. Raises ValueError if there is no test."""
        if not np.isfinite(np.asarray(self.covariance)).all():
            raise ValueError("this table has no standard errors: see its status")
        if (undetermined := self.undetermined(matrix)).any():
            involved = np.flatnonzero(matrix[undetermined].any(axis=0) & self.null.any(axis=1))
            terms = formatting.listed([names[j] for j in involved.tolist()])
            raise ValueError(f"the data does not determine the restriction on {terms}: see the table's collinearity")
        matrix, values = _in_echelon_form(*independent(matrix, values), np.linalg.norm(self.directions, axis=1))
        if len(matrix) > self.most:
            raise ValueError(
                f"{self.most + 1} clusters allow a joint test of {self.most} restrictions, not {len(matrix)}"
            )
        if np.isnan(statistic := np.asarray(self.f_statistic(matrix, values))).any():
            raise ValueError(f"these restrictions cannot be tested: {SINGULAR}")
        return statistic, len(matrix)

    def f_statistic(self, matrix: Array, values: Number) -> Array:
        """(k,) for r independent restrictions (r, m) that the data determines. NaN if their covariance is singular."""
        if not 0 < len(matrix) <= self.most:
            return np.full(len(self.values), np.nan)
        # Restated along orthonormal directions, the restrictions do not square the condition number of X.
        directions, triangle = np.linalg.qr((matrix @ self.directions).T)
        effects = solve_triangle(triangle, (self.values @ matrix.T - values).T, transpose=True).T
        covariance = self.covariance if self.covariance.ndim == 1 else directions.T @ self.covariance @ directions
        return squared_distance(effects, covariance, self.least_variance, self.tolerance) / len(matrix)

    def undetermined(self, matrix: Array) -> Array:
        """(r,) the restrictions whose left-hand side differs between fits that are equally good."""
        return (np.abs(matrix @ self.null) > _DETERMINED * (np.abs(matrix) @ np.abs(self.null))).any(axis=1)

    def determined_part(self, terms: list[int]) -> Array:
        """(r, m) a basis of those combinations of the `terms` that the data determines."""
        from scipy.linalg import null_space

        null, units = self.null[terms], np.ones(len(terms))
        within = np.eye(len(terms))
        if null.any():
            units = np.where(null.any(axis=1), np.abs(null).max(axis=1), 1)
            null = null[:, null.any(axis=0)] / units[:, None]
            within = null_space((null / np.linalg.norm(null, axis=0)).T, _DETERMINED).T
        matrix = np.zeros((len(within), len(self.null)))
        matrix[:, terms] = within / units
        return matrix


def null_directions(collinearity: Collinearity, p: int) -> Array:
    """(p + 1, ·) for the intercept, then each coefficient. A constant column counts as left out."""
    relations = collinearity.exact_relations
    null = np.zeros((p + 1, len(relations)))
    for direction, (column, terms, constant, _) in zip(null.T, relations, strict=True):
        direction[1:][[column, *terms]] = [-1, *terms.values()]
        direction[0] = constant if terms else 0
    return null


def _in_echelon_form(matrix: Array, values: Array, sizes: Array) -> tuple[Array, Array]:
    """The same restrictions, solved for the terms of largest `sizes` (m,), which would swamp the others in a sum."""
    from scipy.linalg import qr

    pivots = qr(matrix / np.abs(matrix).max(axis=1, keepdims=True) * sizes, mode="r", pivoting=True)[1][: len(matrix)]
    solved = np.linalg.solve(matrix[:, pivots], np.column_stack([matrix, values]))
    solved[:, pivots] = np.eye(len(matrix))
    return solved[:, :-1], solved[:, -1]


def independent(matrix: Array, values: Array) -> tuple[Array, Array]:
    """The restrictions without those that the others imply. Raises ValueError if they contradict each other."""
    from scipy.linalg import qr

    # Neither the units of a term nor the scale of an equation should decide the rank.
    scaled = matrix[:, matrix.any(axis=0)]
    scaled = scaled / np.abs(scaled).max(axis=0)
    sizes = np.where(scaled.any(axis=1), np.abs(scaled).max(axis=1), 1)
    triangle, order = qr(scaled.T / sizes, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(triangle.diagonal()) > _REDUNDANT)
    kept, rest = order[:rank], order[rank:]
    sides = values / sizes
    multipliers = solve_triangle(triangle[:rank, :rank], triangle[:rank, rank:])
    multipliers *= np.abs(multipliers) > _REDUNDANT
    if (np.abs(sides[kept] @ multipliers - sides[rest]) > 1e-8 * (np.abs(sides[kept]) @ np.abs(multipliers))).any():
        raise ValueError("the restrictions contradict each other")
    return matrix[kept], values[kept]
