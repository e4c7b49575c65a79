"""What `rolling` and `by_group` return."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from jaxreg.checks.frames import as_matrix, require_finite
from jaxreg.checks.labels import is_sparse, require_aligned
from jaxreg.checks.splits import as_labels, encode_labels
from jaxreg.core.arrays import Array, in_jax, is_traced, namespace
from jaxreg.core.execution import precise
from jaxreg.core.pytrees import checkpointable
from jaxreg.results import Fit
from jaxreg.stored import stored


@stored
@checkpointable
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fits(Fit):
    """A `Fit` whose arrays have a leading axis of N windows or groups, each with its own `status`.

    Attributes:
        n_rows: (N,) the rows of positive weight in each.
        stderr: For least squares, the classical standard errors of `coef`, as `inference` gives them. They are NaN
            where the rows do not determine a coefficient, or leave no degree of freedom.
        intercept_stderr: Likewise. None without an intercept.
        groups: From `by_group`: the label of each fit.
    """

    n_rows: Array
    stderr: Array | None = None
    intercept_stderr: Array | None = None
    groups: tuple[Any, ...] | None = field(default=None, metadata={"static": True})

    def __getitem__(self, index: Any) -> "Fits":
        fits: Any = super().__getitem__(index)
        if self.groups is None or (self.status.ndim > 1 and not isinstance(index, tuple)):
            return fits  # the groups are on the last of the leading axes
        if self.status.ndim > 1 or is_traced(index) or np.ndim(fits.status) != 1:
            return replace(fits, groups=None)
        return replace(fits, groups=tuple(self.groups[i] for i in np.arange(len(self))[index]))

    @precise
    def predict_each(self, X: Any, groups: Any = None) -> Array:
        """Predict each row from its own fit, where `predict` takes every row with every fit.

        Args:
            X: (n, p) rows. A data frame is matched by name.
            groups: (n,) the label of each row's fit. Without it, row i goes with fit i.

        Returns:
            (n,) or (n, k).

        Raises:
            ValueError: For a label that has no fit, a number of rows other than that of the fits, or a bad X.

        >>> import jaxreg
        >>> fits = jaxreg.by_group([0.0, 0.0, 1.0, 1.0], [0.0, 0.0, 3.0, 2.0], ["b", "a", "b", "a"])
        >>> fits.predict_each([2.0, 2.0], ["a", "b"]).round(9).tolist()
        [4.0, 6.0]
        """
        require_aligned(X=X, groups=groups)
        X, fits = as_matrix(X, self.feature_names), self if groups is None else self._of_rows(groups)
        X = X.toarray() if is_sparse(X) else X
        if X.shape != (*np.shape(fits.status), fits.coef.shape[-1]):
            raise ValueError(f"X has shape {X.shape}, but needs {(*np.shape(fits.status), fits.coef.shape[-1])}")
        if not is_traced(X):
            require_finite(X, "X", self.feature_names)
        if in_jax(X) or is_traced(fits.coef):
            return jax.vmap(lambda fit, row: fit.predict(row[None])[0])(fits, X)
        xp, coef = namespace(X), np.asarray(fits.coef, float)
        origin, at_origin = (fits.centre.x, fits.centre.prediction) if fits.centre else (0, fits.intercept)
        return xp.einsum("n...p,np->n...", coef, X - np.asarray(origin, float)) + np.asarray(at_origin)

    def _of_rows(self, groups: Any) -> "Fits":
        if self.groups is None:
            raise ValueError("these fits are not those of groups, so they take no labels")
        names, codes = read_groups(groups)
        position = {label: j for j, label in enumerate(self.groups)}
        if unknown := [label for label in names if label not in position]:
            raise ValueError(f"groups has the label {unknown[0]!r}, for which there is no fit")
        return replace(self, groups=None)[np.array([position[label] for label in names], int)[codes]]


def read_groups(groups: Any) -> tuple[tuple[Any, ...], np.ndarray]:
    """The distinct labels in sorted order, and (n,) the position among them of each row's."""
    if isinstance(groups, jax.core.Tracer):
        raise ValueError("groups set the shapes of the computation, so they cannot be traced: close over them")
    labels = as_labels(groups)
    if labels.ndim != 1:
        raise ValueError(f"groups must hold one label for each row, but has shape {labels.shape}")
    names, codes = encode_labels(labels, "groups")
    return tuple(names if names.dtype.kind in "mM" else names.tolist()), codes
