"""An orthonormal basis of the fitted columns, in which every covariance is computed and kept."""

from dataclasses import dataclass

import jax
import numpy as np

from jaxreg.checks.labels import is_sparse
from jaxreg.core.arrays import Array, Number, namespace
from jaxreg.core.linalg import add_diagonal, cholesky, sd_from, solve_positive, solve_triangle
from jaxreg.core.rank import is_full_rank
from jaxreg.data.factor import Factor, triangularise
from jaxreg.data.rows import Rows
from jaxreg.data.sample import Sample
from jaxreg.solvers.direct.refinement import plain_sums
from jaxreg.statistics.dependencies import Collinearity
from jaxreg.stored import stored

_MOST_AMPLIFICATION, MOST_SPARSE_AMPLIFICATION = 1e5, 1e8
_MUCH_WORK = 1e8  # n·p², from which QR of the rows is most of the time


@stored
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Basis:
    """Coordinates u (q,) for a row, in which the weighted mean of u·uᵀ over the fitted rows is the identity.

    The fit's parameters in these coordinates have a well-conditioned covariance, whatever X is like.
    """

    origin: Array  # (p,) the mean of X is origin + offset
    offset: Array  # (p,)
    mapping: Array  # (p, q) from a centred row
    constant: Array  # (q,) the coordinates of the mean: (1, 0, …) with an intercept, else zero

    def of_rows(self, moved: Array) -> Array:
        """(m, q) for rows (m, p) from which `origin` has been taken."""
        coordinates = (self.mapping.T @ moved.T).T  # NumPy is slow along short rows, so they are stored by column
        coordinates += self.constant - self.offset @ self.mapping
        return coordinates

    def of_parameters(self) -> Array:
        """(p + 1, q): the intercept, which is the prediction at zero, then each coefficient."""
        return namespace(self.mapping).concatenate([self.of_rows(-self.origin[None]), self.mapping])

    def amplification(self, scale: Array) -> Array:
        """How much the coordinates magnify rounding in columns of this `scale` (p,): about the condition number."""
        return 1 + namespace(self.mapping).linalg.norm(self.mapping * scale[:, None])


def variance_along(directions: Array, covariance: Array) -> Array:
    """(k, m) for directions (m, q), given each target's covariance: (k, q, q), or (k,) times the identity.

    Rounding can make one a little negative, and two-way clustering more so.
    """
    xp = namespace(directions, covariance)
    if covariance.ndim == 1:
        return covariance[:, None] * xp.einsum("mq,mq->m", directions, directions)
    if xp is np:  # one target at a time, since there may be as many directions as rows
        return np.array([np.einsum("mq,mq->m", directions @ each, directions) for each in covariance])
    return (directions @ covariance * directions).sum(-1)


def standard_errors(directions: Array, covariance: Array, least: Array | None, unknown: Array) -> Array:
    """(k, m) along `directions` (m, q). NaN for the `unknown` (m,), and where the variance is under `least` (k,).

    Clusters have such a floor: a variance that is 0 or negative then says nothing of the noise.
    """
    xp, variance = namespace(directions, covariance), variance_along(directions, covariance)
    if least is not None:
        unknown = unknown | (variance <= variance_along(directions, least))
    return xp.where(unknown | xp.isnan(variance), np.nan, sd_from(variance))


def may_square(rows: Rows, amplification: Number) -> bool:
    """Whether to work from products of the columns, which costs the variances log₁₀(amplification) of 16 digits.

    That is only for large data on the host. More is allowed for a sparse X, whose QR takes a thousand times as long.
    """
    (n, p), most = rows.X.shape, MOST_SPARSE_AMPLIFICATION if is_sparse(rows.X) else _MOST_AMPLIFICATION
    return rows.on_host and n * p**2 >= _MUCH_WORK and bool(amplification <= most)


def factor_for(sample: Sample, z: Array, rank: int | None) -> Factor:
    """The factor of the scaled columns, whose `qty` is that of the fit z (k, p). `rank` is the solver's, if known."""
    rows, moments = sample.rows, sample.moments
    if rows is None or not may_square(rows, 1) or (r := _triangle_from_gram(sample, rows, rank)) is None:
        return Factor(*(np.asarray(part, float) for part in sample.factor()))
    qty = r @ z.T
    rss = moments.yy - (qty**2).sum(axis=0)
    if (rss < 1e-4 * moments.yy).any():  # too much has cancelled
        coef = z / sample.scale
        rss = plain_sums(rows, moments.origin, coef, moments.intercept(coef))[1] / moments.weight
    return Factor(r, qty, rss)


def _triangle_from_gram(sample: Sample, rows: Rows, rank: int | None) -> Array | None:
    """None unless it is accurate. The Gram matrix only suggests which columns are redundant; `rank` confirms it."""
    gram, kept = sample.gram, sample.varies
    if rank is not None and rank < kept.sum():
        kept = kept & (cholesky(add_diagonal(gram, 1e-12 + ~kept)).diagonal() > 1e-4)
    if not kept.any() or (rank is not None and rank != kept.sum()):
        return None
    _, triangle, amplification = solve_positive(gram[kept][:, kept], np.zeros((kept.sum(), 0)))
    if not may_square(rows, amplification) or not is_full_rank(amplification, sample.noise[kept].max()):
        return None
    r, tied = np.zeros_like(gram), sample.varies & ~kept
    places = np.flatnonzero(kept)[:, None]
    r[places, np.flatnonzero(kept)] = triangle
    r[places, np.flatnonzero(tied)] = solve_triangle(triangle, gram[kept][:, tied], transpose=True)
    return r


def orthonormalise(sample: Sample, factor: Factor, collinearity: Collinearity) -> tuple[Basis, Factor]:
    """The basis, and the factor without the columns that are sums of others.

    Whatever the data determines has the same variance with them as without.
    """
    moments, p, first = sample.moments, len(factor.r), int(sample.settings.fit_intercept)
    kept = np.delete(np.arange(p), np.array([relation.column for relation in collinearity.exact_relations], int))
    if len(kept) < p:
        reduced = triangularise(factor.r[:, kept], factor.qty)
        factor = reduced._replace(rss=reduced.rss + factor.rss)
    mapping = np.zeros((p, first + len(kept)))
    mapping[kept, first:] = solve_triangle(factor.r, np.eye(len(kept))) / sample.scale[kept, None]
    constant = (np.arange(mapping.shape[1]) < first).astype(float)
    return Basis(moments.origin.x, moments.offset.x, mapping, constant), factor
