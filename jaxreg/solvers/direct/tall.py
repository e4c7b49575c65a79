"""Ridge and least squares at one λ on tall data: Cholesky, then refinement or QR as the conditioning demands."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import Array, Count, Flag, Number, absolute, in_jax, is_traced, stop_gradient
from jaxreg.core.control import fall_back, sharing_work
from jaxreg.core.linalg import MAX_ERROR, WELL_CONDITIONED, add_diagonal, solve_positive
from jaxreg.core.rank import is_full_rank
from jaxreg.data.rows import Rows
from jaxreg.data.sample import Sample
from jaxreg.penalties.regulariser import RIDGE
from jaxreg.solvers import derivatives
from jaxreg.solvers.direct import orthogonal, redundant
from jaxreg.solvers.direct.orthogonal import Solved
from jaxreg.solvers.direct.refinement import refine
from jaxreg.solvers.direct.spectrum import RidgeFamily
from jaxreg.solvers.options import Route

REFINABLE = 1e10  # up to this amplification, refinement takes the normal equations to QR's accuracy
_SMALL = 20_000  # numbers in X and y up to which least squares is refined for the sake of its smallest terms
_TERM_ERROR = 1e-13
_MANY_LAMS = 12  # about as many Cholesky factorisations as one eigendecomposition costs


class ClosedForm(NamedTuple):
    params: tuple[Array, Array]  # coef (k, p) and intercept (k,), in the user's units
    error: Number  # estimate of the relative error in the coefficients
    rank: Count
    dependent: Array  # (p,) in a dependence that no penalty resolves


def solve_tall(sample: Sample, lam: Array, route: Route) -> ClosedForm:
    rows = _rows_to_refine_on(sample, route)
    solved, poor = _solve_sharing_work(sample, stop_gradient(lam), route)
    z, error, dependent = solved.z * sample.varies, solved.error, solved.dependent & sample.varies
    if route.traced:
        lams, unique = jnp.asarray(lam)[None], ~dependent.any()
        z = derivatives.attach(sample, RIDGE, z[None], lams, unique, solved.triangle)[0]
    elif rows and solved.rank == np.count_nonzero(sample.varies) and error < MAX_ERROR:
        small, eps = len(rows.y) * sum(z.shape) <= _SMALL, float(np.finfo(z.dtype).eps)
        exact = lam == 0 and (poor or (small and not _every_term_is_accurate(sample, z, error)))
        if exact or (not poor and error > eps * WELL_CONDITIONED):
            params = refine(sample, z, solved.triangle, lam * sample.l2_weights, error, exact)
            qr_error = error if poor else (eps * error) ** 0.5
            return ClosedForm(params, eps + qr_error**2 * 2**11 if exact else qr_error, solved.rank, dependent)
    return ClosedForm(sample.unscale(z), error, solved.rank, dependent)


def _rows_to_refine_on(sample: Sample, route: Route) -> Rows | None:
    return sample.rows if route.escalates and not route.traced and sample.rows and sample.rows.on_host else None


def _solve_sharing_work(sample: Sample, lam: Array, route: Route) -> tuple[Solved, Flag]:
    """`_solve`. A `vmap` over λ takes one eigendecomposition instead, where a Cholesky for each lane would show."""
    if not is_traced(lam) or not route.escalates or sample.may_have_free_columns:
        return _solve(sample, lam, route)
    arrays, rebuilt = sample.detached()

    def single(arrays: Any, lam: Array) -> tuple[Solved, Flag]:
        return _solve(rebuilt(arrays), lam, route)

    def together(arrays: Any, lams: Array) -> tuple[Solved, Flag]:
        # With many lanes only a derivative reads these factorisations, and XLA drops them if there is none.
        apart, poor = jax.vmap(single, (None, 0))(arrays, lams)
        sample = rebuilt(arrays)
        if len(lams) < _MANY_LAMS or (sample.rows and 4 * len(lams) * len(sample.scale) < len(sample.rows.y)):
            return apart, poor
        family = RidgeFamily(sample, lams.min())
        (z, error), rank = family.solve_with_error(lams), jnp.broadcast_to(family.spectrum.rank, len(lams))
        return Solved(z, apart.triangle, error, rank, family.undetermined(lams)[:, None] & sample.varies), poor

    return sharing_work(single, together, arrays, lam)


def _solve(sample: Sample, lam: Array, route: Route) -> tuple[Solved, Flag]:
    """The solution, and whether Cholesky was too poor for it."""
    l2, rows = stop_gradient(lam * sample.l2_weights), _rows_to_refine_on(sample, route)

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
    return solved, poor


def _every_term_is_accurate(sample: Sample, z: Array, error: Array) -> bool:
    """Whether the error, which is relative to the largest coefficient, spares the others and the intercept."""
    size, means = absolute(z), sample.moments.x_mean / sample.scale
    smallest = error / _TERM_ERROR * size.max(axis=1)
    if np.count_nonzero((size < smallest[:, None]) & sample.varies):
        return False
    of_means = np.finfo(z.dtype).eps / _TERM_ERROR * sample.moments.yy**0.5  # they are rounded too
    return not np.count_nonzero(abs(sample.moments.y_mean - z @ means) < smallest * (means @ means) ** 0.5 + of_means)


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
