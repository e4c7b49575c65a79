"""Ridge and least squares at one λ with more columns than rows: by n×n matrices, or a thin SVD."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import (
    Array,
    Count,
    Flag,
    Number,
    is_traced,
    namespace,
    select,
    stop_gradient,
    take,
)
from jaxreg.core.control import fall_back, sharing_work
from jaxreg.core.linalg import WELL_CONDITIONED, add_diagonal, solve_factored, solve_positive
from jaxreg.core.rank import is_full_rank
from jaxreg.data.sample import Sample
from jaxreg.penalties.regulariser import RIDGE
from jaxreg.solvers import derivatives
from jaxreg.solvers.columns import Columns, stretch_of
from jaxreg.solvers.direct.spectrum import RidgeFamily, dual_system, most_condition
from jaxreg.solvers.direct.tall import REFINABLE, ClosedForm
from jaxreg.solvers.options import Route
from jaxreg.solvers.undefined import without_derivative


class _Solved(NamedTuple):
    z: Array  # (k, p)
    error: Number
    rank: Count
    undetermined: Flag


def solve_wide(sample: Sample, lam: Array, route: Route) -> ClosedForm:
    family = None
    if route.solver != "cholesky":
        family = RidgeFamily(sample, stop_gradient(lam), by_svd=route.solver == "svd")
        solved = _at_one_lam(family, stop_gradient(lam))
    elif not route.traced:
        solved = _by_cholesky(sample, lam, route)
    else:
        arrays, rebuilt = sample.detached()

        def single(arrays: Any, lam: Array) -> _Solved:
            return _by_cholesky(rebuilt(arrays), lam, route)

        def together(arrays: Any, lams: Array) -> _Solved:
            return _along_spectrum(RidgeFamily(rebuilt(arrays), lams.min()), lams)

        solved = sharing_work(single, together, arrays, stop_gradient(lam))
    z, free = solved.z, sample.varies & (lam * sample.l2_weights == 0)
    if route.traced:
        z = _with_derivatives(sample, solved, lam, family)
    suspects = select(free.any(), free, sample.varies)  # with none free, the penalty is lost in rounding
    return ClosedForm(sample.unscale(z), solved.error, solved.rank, suspects & solved.undetermined)


def _with_derivatives(sample: Sample, solved: _Solved, lam: Array, family: RidgeFamily | None) -> Array:
    """The solution of least norm is smooth while it passes through every row, and is always linear in y."""
    assert sample.rows is not None
    smooth = ~jnp.asarray(solved.undetermined)
    if not sample.may_have_free_columns:
        smooth |= solved.rank == len(sample.rows.y) - sample.settings.fit_intercept
    z = derivatives.attach(sample, RIDGE, solved.z[None], jnp.asarray(lam)[None], smooth)[0]
    if family is None or not is_traced(sample.rows):
        return z
    spectrum, change = family.spectrum, sample.xty - stop_gradient(sample.xty)
    assert spectrum.directions is not None
    values = spectrum.values + stop_gradient(lam) * spectrum.penalised
    in_y = solved.z + change @ spectrum.directions.T / values @ spectrum.directions
    others = lam, sample.rows.X, sample.rows.weights, sample.settings.scales, sample.settings.penalty_factor
    return jnp.where(smooth, z, without_derivative(in_y, others, unless=smooth))


def _at_one_lam(family: RidgeFamily, lam: Array) -> _Solved:
    return take(_along_spectrum(family, namespace(lam).asarray(lam)[None]), 0)


def _along_spectrum(family: RidgeFamily, lams: Array) -> _Solved:
    rank = namespace(family.spectrum.rank).full(len(lams), family.spectrum.rank)
    return _Solved(*family.solve_with_error(lams), rank, family.undetermined(lams))


def _by_cholesky(sample: Sample, lam: Array, route: Route) -> _Solved:
    """From the dual system, unless that would lose more digits than refinement, or a spectrum, could."""
    columns, xp = Columns(sample, few_passes=True), namespace(sample.scale)
    stretch = stretch_of(sample.l2_weights, sample.varies)
    kernel, y, _ = dual_system(columns, stretch)
    matrix = add_diagonal(kernel, xp.full(len(y), lam))
    dual, triangle, amplification = solve_positive(matrix, y)
    z, eps = columns.from_dual(dual.T, stretch), np.finfo(dual.dtype).eps
    rank = xp.asarray(sample.moments.count - sample.settings.fit_intercept).astype(np.int32)
    quick = _Solved(z, eps * amplification, rank, (lam == 0) & (rank < sample.varies.sum()))
    if xp is np and (amplification <= WELL_CONDITIONED or (not route.escalates and amplification < np.inf)):
        return quick

    noise = (sample.noise * stretch).max() / matrix.diagonal().min() ** 0.5
    poor = ~is_full_rank(amplification, noise) | (amplification > (REFINABLE if xp is np else most_condition(z.dtype)))
    if xp is np and not poor:
        residual = y - (columns.combine(z) * columns.row_weights**0.5).T - lam * dual
        z = z + columns.from_dual(solve_factored(triangle, residual).T, stretch)
        return quick._replace(z=z, error=eps * amplification**0.5)

    def careful() -> _Solved:
        # Eigenvalues would do no better than Cholesky, but a sparse X must not be made dense.
        solved = _at_one_lam(RidgeFamily(sample, lam, by_svd=route.escalates and not columns.sparse), lam)
        return jax.tree.map(lambda a, b: jnp.where(poor, a, b), solved, quick) if xp is jnp else solved

    return fall_back(poor & sample.valid, careful, lambda: quick)
