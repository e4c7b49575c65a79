"""Ridge and least squares at one λ with more columns than rows: by n×n matrices, or a thin SVD."""

import numpy as np

from jaxreg.core.arrays import Array, Number, namespace, select, stop_gradient
from jaxreg.core.linalg import WELL_CONDITIONED, add_diagonal, solve_factored, solve_positive
from jaxreg.core.rank import is_full_rank
from jaxreg.data.sample import Sample
from jaxreg.penalties.regulariser import RIDGE
from jaxreg.solvers import derivatives
from jaxreg.solvers.columns import Columns
from jaxreg.solvers.direct.spectrum import RidgeFamily, dual_system
from jaxreg.solvers.direct.tall import REFINABLE, ClosedForm
from jaxreg.solvers.options import Route


def solve_wide(sample: Sample, lam: Array, route: Route) -> ClosedForm:
    free, lams = sample.varies & (lam * sample.l2_weights == 0), namespace(lam).asarray(lam)[None]
    by_svd = route.solver == "svd"
    if route.solver == "cholesky":
        columns = Columns(sample)
        z, error = _by_dual_cholesky(columns, lam, at_any_cost=not route.escalates)
        if error < np.inf:
            rank = np.int32(int(sample.moments.count) - sample.settings.fit_intercept)
            return ClosedForm(sample.unscale(z), error, rank, free & (rank < free.sum()))
        by_svd = route.escalates and not columns.sparse  # eigenvalues would do no better than Cholesky
    family = RidgeFamily(sample, lam, by_svd)
    (z, error), undetermined = family.solve_with_error(stop_gradient(lams)), family.undetermined(lam)
    suspects = select(free.any(), free, sample.varies)  # with none free, the penalty is lost in rounding
    if route.traced:
        z = derivatives.attach(sample, RIDGE, z, lams, ~undetermined)
    return ClosedForm(sample.unscale(z[0]), error[0], family.spectrum.rank, suspects & undetermined)


def _by_dual_cholesky(columns: Columns, lam: Array, at_any_cost: bool) -> tuple[Array, Number]:
    """z (k, p) and its relative error, for host columns. The error is infinite where QR would do better."""
    sample, root = columns.sample, columns.row_weights**0.5
    weights = sample.varies / np.where(sample.varies, sample.l2_weights, 1)
    kernel, y, _ = dual_system(columns, weights)
    matrix = add_diagonal(kernel, np.full(len(y), lam))
    dual, triangle, amplification = solve_positive(matrix, y)
    as_it_is = amplification <= WELL_CONDITIONED or (at_any_cost and amplification < np.inf)
    noise = ((sample.noise**2 * weights).max() / matrix.diagonal().min()) ** 0.5
    if not as_it_is and (amplification > REFINABLE or not is_full_rank(amplification, noise)):
        return sample.xty, np.float64(np.inf)
    z, eps = columns.correlate(dual.T * root) * weights, np.finfo(dual.dtype).eps
    if as_it_is:
        return z, eps * amplification
    residual = y - (columns.combine(z) * root).T - lam * dual
    return z + columns.correlate(solve_factored(triangle, residual).T * root) * weights, eps * amplification**0.5
