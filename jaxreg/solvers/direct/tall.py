"""Ridge and least squares at one λ: the quickest route that the conditioning allows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import Array, in_jax, namespace, select, stop_gradient
from jaxreg.core.control import fall_back
from jaxreg.core.linalg import MAX_ERROR, WELL_CONDITIONED, add_diagonal, solve_factored, solve_positive
from jaxreg.data.sample import Sample
from jaxreg.solvers import derivatives
from jaxreg.solvers.columns import Columns
from jaxreg.solvers.direct import orthogonal, redundant
from jaxreg.solvers.direct.orthogonal import Solved
from jaxreg.solvers.direct.refinement import refine
from jaxreg.solvers.direct.spectrum import RidgeFamily, dual_system

_REFINABLE = 1e10  # up to this amplification, refinement takes the normal equations to QR's accuracy
_SMALL = 20_000  # numbers in X and y up to which least squares is refined for the sake of its smallest terms
_TERM_ERROR = 1e-13


class ClosedForm(NamedTuple):
    params: tuple[Array, Array]  # coef (k, p) and intercept (k,), in the user's units
    error: Array  # estimate of the relative error in the coefficients
    rank: Array
    dependent: Array  # (p,) in a dependence that no penalty resolves


def solve_tall(sample: Sample, lam: Array, method: str, traced: bool) -> ClosedForm:
    l2, eps = stop_gradient(lam * sample.l2_weights), float(np.finfo(sample.scale.dtype).eps)
    rows = sample.rows if method == "auto" and not traced and sample.rows and sample.rows.on_host else None

    def by_factor() -> Solved:
        r, qty, _ = sample.factor(householder=method != "auto")
        return orthogonal.solve(r, qty, l2, stop_gradient(sample.l2_weights), sample.noise, method)

    def careful() -> Solved:
        solved = (redundant.solve(sample) if rows and lam == 0 else None) or by_factor()
        if method == "normal":  # the factor is consulted only for the rank
            solved = solved._replace(z=quick.z, triangle=quick.triangle, error=quick.error)
        return jax.tree.map(lambda a, b: jnp.where(poor, a, b), solved, quick) if in_jax(poor) else solved

    if method in ("qr", "svd"):
        solved, poor = by_factor(), True
    else:
        quick, poor = _by_cholesky(sample, l2, _REFINABLE if rows else WELL_CONDITIONED)
        # If only the penalty is traced and no λ could need the factor, the rows are not read again.
        if in_jax(poor) and not in_jax(sample.gram) and not _by_cholesky(sample, 0 * sample.scale, WELL_CONDITIONED)[1]:
            poor = False
        solved = fall_back(poor, careful, lambda: quick)

    z, error, dependent = solved.z * sample.varies, solved.error, solved.dependent & sample.varies
    if traced:
        lams, unique = jnp.asarray(lam)[None], ~dependent.any()
        z = derivatives.differentiable(sample, z[None], lams, 0, unique=unique, triangle=solved.triangle)[0]
    elif rows and solved.rank == np.count_nonzero(sample.varies) and error < MAX_ERROR:
        small = len(rows.y) * (len(l2) + len(z)) <= _SMALL
        exact = lam == 0 and (poor or (small and not _every_term_is_accurate(sample, z, error)))
        if exact or (not poor and error > eps * WELL_CONDITIONED):
            params = refine(sample, z, solved.triangle, l2, error, exact)
            qr_error = error if poor else (eps * error) ** 0.5
            return ClosedForm(params, eps + qr_error**2 * 2**11 if exact else qr_error, solved.rank, dependent)
    return ClosedForm(sample.unscale(z), error, solved.rank, dependent)


def _every_term_is_accurate(sample: Sample, z: Array, error: Array) -> bool:
    """Whether the error, which is relative to the largest coefficient, spares the others and the intercept."""
    size, means = abs(z), sample.moments.x_mean / sample.scale
    blur = error / _TERM_ERROR * size.max(axis=1)
    if np.count_nonzero((size < blur[:, None]) & sample.varies):
        return False
    return not np.count_nonzero(abs(sample.moments.y_mean - z @ means) < blur * (means @ means) ** 0.5)


def _by_cholesky(sample: Sample, l2: Array, most_amplification: float) -> tuple[Solved, Array]:
    """The normal equations' answer, and whether it is too poor to use."""
    varies = sample.varies
    matrix = add_diagonal(
        stop_gradient(sample.gram), l2 + ~varies
    )  # a constant column gets an equation of its own, z = 0
    z, triangle, amplification = solve_positive(matrix, stop_gradient(sample.target).T)
    # The least singular value is about amplification^(−1/2); near the noise, the rank is in doubt.
    poor = (amplification > most_amplification) | (amplification * sample.noise.max() ** 2 > 0.01)
    error = float(np.finfo(z.dtype).eps) * amplification
    return Solved(z.T, triangle, error, varies.sum(dtype=np.int32), varies & False), poor & sample.valid


def solve_wide(sample: Sample, lam: Array, method: str, traced: bool) -> ClosedForm:
    """More columns than rows: work with n×n matrices."""
    free, lams = sample.varies & (lam * sample.l2_weights == 0), namespace(lam).asarray(lam)[None]
    by_svd = method in ("qr", "svd")
    if not by_svd and not traced and not sample.may_have_free_columns:
        columns = Columns(sample)
        if solved := _by_dual_cholesky(columns, lam, at_any_cost=method == "normal"):
            rank = np.int32(sample.moments.count - sample.settings.fit_intercept)
            return ClosedForm(sample.unscale(solved[0]), solved[1], rank, free & (rank < free.sum()))
        by_svd = method == "auto" and not columns.sparse  # eigenvalues would do no better than Cholesky
    family = RidgeFamily(sample, lam, by_svd)
    (z, error), undetermined = family.solve_with_error(stop_gradient(lams)), family.undetermined(lam)
    suspects = select(free.any(), free, sample.varies)  # with none free, the penalty is lost in rounding
    if traced:
        z = derivatives.differentiable(sample, z, lams, 0, unique=~undetermined)
    return ClosedForm(sample.unscale(z[0]), error[0], family.spectrum.rank, suspects & undetermined)


def _by_dual_cholesky(columns: Columns, lam: Array, at_any_cost: bool) -> tuple[Array, Array] | None:
    """z (k, p) and its relative error, for host columns; None where that would be less accurate than QR."""
    sample, root = columns.sample, columns.share**0.5
    weights = sample.varies / np.where(sample.varies, sample.l2_weights, 1)
    kernel, y, _ = dual_system(columns, weights)
    matrix = add_diagonal(kernel, np.full(len(y), lam))
    dual, triangle, amplification = solve_positive(matrix, y)
    as_it_is = amplification <= WELL_CONDITIONED or (at_any_cost and amplification < np.inf)
    rank_in_doubt = amplification * (sample.noise**2 * weights).max() > 0.01 * matrix.diagonal().min()
    if not as_it_is and (amplification > _REFINABLE or rank_in_doubt):
        return None
    z, eps = columns.correlate(dual.T * root) * weights, np.finfo(dual.dtype).eps
    if as_it_is:
        return z, eps * amplification
    residual = y - (columns.combine(z) * root).T - lam * dual
    return z + columns.correlate(solve_factored(triangle, residual).T * root) * weights, eps * amplification**0.5
