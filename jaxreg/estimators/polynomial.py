"""Polynomial regression that is fitted on a well-conditioned form, and reported in raw powers."""

import functools
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from jaxreg.checks.frames import as_matrix, require_finite
from jaxreg.core.arrays import Array
from jaxreg.core.docstrings import documented
from jaxreg.core.execution import precise
from jaxreg.data.features import count_monomials, monomials, polynomial_features
from jaxreg.data.inputs import read_table
from jaxreg.estimators.base import Regressor
from jaxreg.fitting.l1 import elastic_net
from jaxreg.stored import stored


@stored
@documented
@dataclass(eq=False, repr=False)
class PolynomialRegression(Regressor):
    """Every monomial up to `degree`, by least squares, or by `jaxreg.elastic_net` if `lam` is positive.

    Columns are mapped to [−1, 1] before they are raised. `result_` is the fit in that form: it bears
    any penalty, and `predict` uses it. `coef_` and `intercept_` give the same polynomial in raw powers,
    in the order of `polynomial_features`; row i of `powers_` holds the exponents of term i.

    Args:
        degree: The highest total power.
        l1_ratio: The share of `lam` that goes to the L1 norm.

    >>> PolynomialRegression(2).fit([[1.0], [2.0], [3.0]], [0.0, 3.0, 10.0]).coef_.round(9).tolist()
    [-3.0, 2.0]
    """

    degree: int = 2
    _: KW_ONLY
    lam: float = 0.0
    l1_ratio: float = 0.0

    _takes_sparse = False

    @precise
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X (n, p) and y (n,) or (n, k), with `sample_weight` (n,)."""
        X = self._read_training(X, y)
        count_monomials(X.shape[1], self.degree)
        table = read_table(X, y, sample_weight)
        columns, weights = np.array(table.rows.X.T, float, order="C"), table.rows.weights
        low, high = columns.min(axis=1), columns.max(axis=1)
        if not np.isfinite(np.stack([low, high])).all():
            require_finite(columns.T, "X", table.names)
        if weights is not None and weights.any() and not weights.all():
            columns[:, weights == 0] = columns[:, [weights.argmax()]]  # whatever they hold, it must not overflow
            low, high = columns.min(axis=1), columns.max(axis=1)
        # Moving x would bring in the constant term that a fit without intercept must not have.
        centre = (low / 2 + high / 2) * bool(self.fit_intercept)
        radius = np.maximum(high - centre, centre - low)
        radius[radius == 0] = 1
        columns -= centre[:, None]
        columns /= radius[:, None]
        features = polynomial_features(columns.T, self.degree)
        del columns
        fit = elastic_net(features, y, sample_weight=sample_weight, **self._options("degree"))
        self._keep_columns(X, table.names)
        self._keep(fit)
        self._mapping = centre, radius, self.degree
        self.coef_, self.intercept_ = _in_raw_powers(fit.coef, fit.intercept, *self._mapping)
        return self

    @property
    def powers_(self) -> np.ndarray:
        """(terms, p)."""
        centre, _, degree = self._mapping
        return np.array([np.bincount(term, minlength=len(centre)) for term in monomials(len(centre), degree)])

    def _predict(self, X: Any) -> Array:
        centre, radius, degree = self._mapping
        return self.result_.predict(polynomial_features((np.asarray(as_matrix(X)) - centre) / radius, degree))


def _in_raw_powers(coef: Array, intercept: Array, centre: Array, radius: Array, degree: int) -> tuple[Array, Array]:
    """Rewrite a polynomial in (x − centre) / radius as one in x, by its Taylor series about −centre / radius."""
    source, result, column, power = _derivatives(len(centre), degree)
    step = (-centre / radius)[column] * power
    total = term = np.concatenate([np.asarray(intercept)[..., None], coef], axis=-1).T
    for order in range(1, degree + 1):
        term, previous = np.zeros_like(term), term
        np.add.at(term, result, (previous[source].T * step / order).T)
        total = total + term
    raw = total[1:].T * polynomial_features(1 / radius[None], degree)[0]
    return raw, total[0]


@functools.lru_cache(maxsize=4)
def _derivatives(p: int, degree: int) -> np.ndarray:
    """Rows i, d, j, a: monomial i, differentiated by column j, is a times monomial d. The constant is monomial 0."""
    position = {term: i for i, term in enumerate([(), *monomials(p, degree)])}
    entries = []
    for term, i in position.items():
        for j in set(term):
            first = term.index(j)
            entries.append((i, position[term[:first] + term[first + 1 :]], j, term.count(j)))
    return np.array(entries).T
