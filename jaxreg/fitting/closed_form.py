"""Least squares and ridge in closed form."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.arrays import Array, fall_back, frozen, in_jax, namespace, precise
from jaxreg.data.inputs import require_choice
from jaxreg.data.sample import Sample
from jaxreg.fitting.problem import Problem, prepare
from jaxreg.frames import describe_columns, is_sparse
from jaxreg.linalg import WELL_CONDITIONED, add_diagonal, solve_factored, solve_positive
from jaxreg.results import Fit
from jaxreg.solvers import implicit, orthogonal
from jaxreg.solvers.columns import Columns
from jaxreg.solvers.operators import Gram
from jaxreg.solvers.orthogonal import Solved
from jaxreg.solvers.refinement import refine
from jaxreg.solvers.spectrum import RidgeFamily, dual_system
from jaxreg.status import ConvergenceWarning, RankWarning, Status, warn

METHODS = ("auto", "qr", "svd", "normal")
MAX_ERROR = 1e-2  # a closed form whose estimated relative error is above this has not converged
_REFINABLE = 1e10  # up to this amplification, refinement takes the normal equations to QR's accuracy
_SMALL = 20_000  # numbers in X and y up to which least squares is always refined exactly


@precise
def ols(
    X: Any,
    y: Any = None,
    *,
    method: str = "auto",
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
) -> Fit:
    """Minimise mean_w[(y − Xβ − b)²] / 2, for X (n, p) or a `Summary`, and y (n,) or (n, k).

    "auto" takes the quickest route that is at least as accurate as "qr". If the columns depend on
    each other, "auto" and "svd" warn and return the β of least norm, in the units that `standardize`
    sets; "qr" and "normal" raise. "normal" squares the condition number, and is there for comparison.

    >>> ols([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0]).coef.tolist()
    [2.0]
    """
    problem = prepare(X, y, fit_intercept=fit_intercept, sample_weight=sample_weight, standardize=standardize)
    return problem.deliver(closed_form(problem, problem.option(0.0, "lam"), method))


@precise
def ridge(
    X: Any,
    y: Any = None,
    lam: Any = None,
    *,
    method: str = "auto",
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
    penalty_factor: Any = None,
) -> Fit:
    """Minimise mean_w[(y − Xβ − b)²] / 2 + lam·Σ fⱼ·βⱼ² / 2. The methods are those of `ols`.

    >>> ridge([[-1.0], [1.0]], [-2.0, 2.0], 1.0).coef.round(12).tolist()
    [1.0]
    """
    problem = prepare(
        X,
        y,
        fit_intercept=fit_intercept,
        sample_weight=sample_weight,
        standardize=standardize,
        penalty_factor=penalty_factor,
    )
    return problem.deliver(closed_form(problem, problem.option(lam, "lam"), method))


class _Outcome(NamedTuple):
    params: tuple[Array, Array]
    error: Array
    rank: Array
    undetermined: Array  # (p,)


def closed_form(problem: Problem, lam: Array, method: str) -> Fit:
    require_choice(method, "method", METHODS)
    sample, unpenalised = problem.sample, not in_jax(lam) and lam == 0
    route = _wide if sample.by_columns else _tall
    params, error, rank, undetermined = route(sample, lam, method, problem.traced, unpenalised)
    xp = namespace(error, undetermined)
    status = xp.where(error <= MAX_ERROR, undetermined.any() * Status.RANK_DEFICIENT.value, Status.NOT_CONVERGED.value)
    if method in ("qr", "normal"):
        refused = (undetermined & sample.varies).any() | ~(error < np.inf)
        status = xp.where(refused, Status.SINGULAR.value, status)
    if not problem.traced and status:
        _report(sample, Status(int(status)), method, error, rank, undetermined)
    return problem.result(params, status, 0, error, rank=rank if unpenalised else None)


def _tall(sample: Sample, lam: Array, method: str, traced: bool, unpenalised: bool) -> _Outcome:
    l2, eps = lam * sample.l2_weights, float(np.finfo(sample.scale.dtype).eps)
    diagonal = frozen(l2) + ~sample.varies  # a constant column is given an equation of its own, z = 0
    rows = sample.rows if method == "auto" and not traced and sample.rows and sample.rows.on_host else None

    def by_factor() -> Solved:
        r, qty, _ = sample.factor(householder=method != "auto")
        return orthogonal.solve(
            r,
            qty,
            frozen(l2),
            frozen(sample.l2_weights),
            sample.noise,
            method="svd" if method == "svd" else "qr",
        )

    poor: Array = True
    if method in ("qr", "svd"):
        solved = by_factor()
    else:
        z, triangle, amplification = solve_positive(
            add_diagonal(frozen(sample.gram), diagonal), frozen(sample.target).T
        )
        quick = Solved(
            z.T, triangle, eps * amplification, sample.varies.sum(dtype=np.int32), ~sample.varies & (l2 == 0)
        )
        # The least singular value is about amplification^(−1/2); near the noise, rank is in doubt.
        doubtful = amplification * sample.noise.max() ** 2 > 0.01
        poor = (doubtful | (amplification > (_REFINABLE if rows else WELL_CONDITIONED))) & sample.valid

        def careful() -> Solved:
            solved = by_factor()
            if method == "normal":  # the factor is consulted only for the rank
                solved = solved._replace(z=quick.z, triangle=quick.triangle, error=quick.error)
            return jax.tree.map(lambda a, b: jnp.where(poor, a, b), solved, quick) if in_jax(poor) else solved

        if in_jax(poor) and not in_jax(sample.gram):
            # Only the penalty is traced: reduce the rows now, once, and not at all if no λ could need them.
            alone = solve_positive(add_diagonal(sample.gram, ~sample.varies), sample.target.T)[2]
            if alone <= WELL_CONDITIONED and alone * sample.noise.max() ** 2 <= 0.01:
                poor = False
        solved = fall_back(poor, careful, lambda: quick)

    z, error = solved.z * sample.varies, solved.error
    dependent = (solved.undetermined & sample.varies).any()
    if traced:
        # The triangle holds a constant column at zero; its derivative, where it has one, is by its penalty alone.
        penalty = jnp.where(frozen(l2) > 0, frozen(l2), 1)

        def solve(rhs: Array) -> Array:
            moving = solve_factored(solved.triangle, (rhs * sample.varies)[:, None])[:, 0]
            return jnp.where(sample.varies, moving, rhs / penalty)

        z = implicit.attach(sample, Gram(sample.gram), z, 0 * l2, l2, ~dependent, solve=solve)
    elif rows and solved.rank == sample.varies.sum() and error < MAX_ERROR:
        exact = unpenalised and (poor or rows.X.shape[0] * (len(l2) + len(z)) <= _SMALL)
        if exact or (not poor and error > eps * WELL_CONDITIONED):
            params = refine(sample, z, solved.triangle, l2, error, exact)
            return _Outcome(params, eps if exact else (eps * error) ** 0.5, solved.rank, solved.undetermined)
    return _Outcome(sample.unscale(z), error, solved.rank, solved.undetermined)


def _wide(sample: Sample, lam: Array, method: str, traced: bool, unpenalised: bool) -> _Outcome:
    """More columns than rows: work with n×n matrices."""
    assert sample.rows is not None
    free, lams = lam * sample.l2_weights == 0, namespace(lam).asarray(lam)[None]
    if is_sparse(sample.rows.X) and (sample.may_have_free_columns or method in ("qr", "svd")):
        raise ValueError(
            'a sparse X with more columns than rows takes only method="auto" or "normal", with every column penalised'
        )
    if method in ("auto", "normal") and not traced and not sample.may_have_free_columns:
        columns, weights = Columns(sample), sample.varies / np.where(sample.varies, sample.l2_weights, 1)
        kernel, y, _ = dual_system(columns, weights)
        dual, _, amplification = solve_positive(add_diagonal(kernel, np.full(len(y), lam)), y)
        if amplification <= WELL_CONDITIONED or (method == "normal" and amplification < np.inf):
            z = columns.correlate(dual.T * columns.share**0.5) * weights
            rank = np.int32(sample.moments.count - sample.settings.fit_intercept)
            return _Outcome(sample.unscale(z), amplification * np.finfo(z.dtype).eps, rank, free)
    family = RidgeFamily(sample, lam, by_svd=method in ("qr", "svd"))
    z, undetermined = family.solve(frozen(lams)), free & family.undetermined(lam)
    if traced:
        z = implicit.differentiable(sample, z, lams, 0, unique=~undetermined.any())
    return _Outcome(sample.unscale(z[0]), family.spectrum.error(frozen(lam)), family.spectrum.rank, undetermined)


def _report(sample: Sample, status: Status, method: str, error: Array, rank: Array, undetermined: Array) -> None:
    names, p = sample.settings.names, len(undetermined)
    dependent, constant = (np.flatnonzero(undetermined & mask).tolist() for mask in (sample.varies, ~sample.varies))
    causes = []
    if dependent and sample.by_columns:
        causes.append(f"there are more columns ({p}) than rows")
    elif dependent:
        partner = " or on the intercept" * sample.settings.fit_intercept
        causes.append(f"{describe_columns(dependent, names)} depend on each other{partner}")
    if status == Status.SINGULAR:
        cause = causes[0] if causes else "the normal equations are singular in this precision"
        raise ValueError(f'method="{method}" cannot solve this: {cause}. Use method="auto", or a ridge penalty')
    if constant:
        causes.append(f"{describe_columns(constant, names)} {'are' if constant[1:] else 'is'} constant")
    if causes:
        message = (
            f"X is rank-deficient (rank {rank} of {p}): {', and '.join(causes)}. Returning the solution of least norm"
        )
        warn(message, RankWarning)
    if status == Status.NOT_CONVERGED:
        advice = 'use method="auto"' if method == "normal" else "drop nearly dependent columns, or raise the penalty"
        warn(
            f"X is so ill-conditioned that the coefficients may be off by {error:.0e} of their size: {advice}",
            ConvergenceWarning,
        )
