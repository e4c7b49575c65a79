"""Ridge and least squares at one λ on tall data: Cholesky, then refinement or QR as the conditioning demands."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import Array, Count, Flag, Number, absolute, in_jax, stop_gradient
from jaxreg.core.control import fall_back
from jaxreg.core.linalg import MAX_ERROR, WELL_CONDITIONED, add_diagonal, solve_positive
from jaxreg.core.rank import is_full_rank
from jaxreg.data.sample import Sample
from jaxreg.penalties.regulariser import RIDGE
from jaxreg.solvers import derivatives
from jaxreg.solvers.direct import orthogonal, redundant
from jaxreg.solvers.direct.orthogonal import Solved
from jaxreg.solvers.direct.refinement import refine
from jaxreg.solvers.options import Route

REFINABLE = 1e10  # up to this amplification, refinement takes the normal equations to QR's accuracy
_SMALL = 20_000  # numbers in X and y up to which least squares is refined for the sake of its smallest terms
_TERM_ERROR = 1e-13


class ClosedForm(NamedTuple):
    params: tuple[Array, Array]  # coef (k, p) and intercept (k,), in the user's units
    error: Number  # estimate of the relative error in the coefficients
    rank: Count
    dependent: Array  # (p,) in a dependence that no penalty resolves


def solve_tall(sample: Sample, lam: Array, route: Route) -> ClosedForm:
    l2, eps = stop_gradient(lam * sample.l2_weights), float(np.finfo(sample.scale.dtype).eps)
    rows = sample.rows if route.escalates and not route.traced and sample.rows and sample.rows.on_host else None

    def by_factor() -> Solved:
        r, qty, _ = sample.factor(householder=not route.escalates)
        return orthogonal.solve(r, qty, l2, stop_gradient(sample.l2_weights), sample.noise, route)

    def careful() -> Solved:
        solved = (redundant.solve(sample) if rows and lam == 0 else None) or by_factor()
        if not route.escalates:  # the factor is consulted only for the rank
            solved = solved._replace(z=quick.z, triangle=quick.triangle, error=quick.error)
        return jax.tree.map(lambda a, b: jnp.where(poor, a, b), solved, quick) if in_jax(poor) else solved

    poor: Flag
    if route.solver != "cholesky":
        solved, poor = by_factor(), True
    else:
        quick, poor = _by_cholesky(sample, l2, REFINABLE if rows else WELL_CONDITIONED)
        # If only the penalty is traced and no λ could need the factor, the rows are not read again.
        if in_jax(poor) and not in_jax(sample.gram) and not _by_cholesky(sample, 0 * sample.scale, WELL_CONDITIONED)[1]:
            poor = False
        solved = fall_back(poor, careful, lambda: quick)

    z, error, dependent = solved.z * sample.varies, solved.error, solved.dependent & sample.varies
    if route.traced:
        lams, unique = jnp.asarray(lam)[None], ~dependent.any()
        z = derivatives.attach(sample, RIDGE, z[None], lams, unique, solved.triangle)[0]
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
    size, means = absolute(z), sample.moments.x_mean / sample.scale
    smallest = error / _TERM_ERROR * size.max(axis=1)
    if np.count_nonzero((size < smallest[:, None]) & sample.varies):
        return False
    return not np.count_nonzero(abs(sample.moments.y_mean - z @ means) < smallest * (means @ means) ** 0.5)


def _by_cholesky(sample: Sample, l2: Array, most_amplification: float) -> tuple[Solved, Array]:
    """The normal equations' answer, and whether it is too poor to use."""
    varies = sample.varies
    matrix = add_diagonal(
        stop_gradient(sample.gram), l2 + ~varies
    )  # a constant column gets an equation of its own, z = 0
    z, triangle, amplification = solve_positive(matrix, stop_gradient(sample.xty).T)
    poor = (amplification > most_amplification) | ~is_full_rank(amplification, sample.noise.max())
    error = float(np.finfo(z.dtype).eps) * amplification
    return Solved(z.T, triangle, error, varies.sum(dtype=np.int32), varies & False), poor & sample.valid
