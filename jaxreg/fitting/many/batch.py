"""What `rolling` and `by_group` share: lay the rows out, solve ridge for each problem, and report on them all."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.labels import is_sparse
from jaxreg.core.arrays import Array, in_jax, is_known_zero, namespace, stop_gradient
from jaxreg.core.execution import fused, whole_on_each_device
from jaxreg.data.inputs import rounded
from jaxreg.data.many.layouts import Groups
from jaxreg.data.many.sums import Series
from jaxreg.data.rows import Rows
from jaxreg.fitting.many.fits import Fits
from jaxreg.fitting.problem import Problem
from jaxreg.prediction import Centre
from jaxreg.solvers.many.solutions import Ridge, Solutions
from jaxreg.solvers.many.solve import solve_all
from jaxreg.status import ConvergenceWarning, RankWarning, Status, warn

MAX_NUMBERS = 2**28  # in the blocks' sums of products: 2 GB in float64
DENSE_X = "(n, p) columns: a NumPy or JAX array, or a data frame; (n,) is one column."


class Batch(NamedTuple):
    series: Series
    layout: Groups
    counts: Array  # (N,) rows of positive weight; 0 if a traced row is unusable


def lay_out(problem: Problem, layout: Groups, order: np.ndarray | None = None) -> Batch:
    """The problem's rows, in `order`. Host rows that JAX is to solve are shifted and rounded, and `problem` told so."""
    rows, (k, p), settings = problem.sample.rows, problem.shape, problem.sample.settings
    assert rows is not None
    if (numbers := len(layout.blocks) * (1 + p) * (1 + p + k)) > MAX_NUMBERS:
        raise ValueError(f"these fits need {numbers:,} sums of products; the limit is {MAX_NUMBERS:,}: split the rows")
    X, y, weights = rows.X, rows.y, rows.weights
    if (rows.on_host and not _is_plainly_usable(rows)) or not (rows.on_host or problem.traced):
        problem.reduce(by_columns=True)
        problem.sample.valid  # noqa: B018  It raises if a row is not finite, and names it
    if rows.on_host and problem.traced:
        dtype = jnp.result_type(problem.floating or 0.0)
        (X, problem.shift), (y, problem.y_shift) = (rounded(each, dtype, settings.fit_intercept) for each in (X, y))
        X, weights = jnp.asarray(X), None if weights is None else (weights / weights.max()).astype(dtype)
    X, y, weights = whole_on_each_device((X, y, weights), X)
    series, counts = _transposed(X, y, weights, settings.included, order, layout.bounds)
    return Batch(series, layout, counts)


def _is_plainly_usable(rows: Rows) -> bool:
    """The full check calls BLAS, whose threads would then spin beside those that do the fitting."""
    squares = np.concatenate([np.einsum("ij,ij->j", each, each, dtype=float) for each in (rows.X, rows.y)])
    return bool(squares.min() > 1e-200 and squares.max() < np.inf and (rows.weights is None or rows.weights.any()))


def require_dense_rows(problem: Problem, name: str) -> int:
    """The number of rows. `name` is that of the public function, for the error."""
    if (rows := problem.sample.rows) is None or is_sparse(rows.X):
        raise ValueError(f"{name} needs the rows of a dense X, not a Summary or a sparse matrix")
    return len(rows.y)


@fused
def _transposed(
    X: Array, y: Array, weights: Array | None, included: Array | None, order: Array | None, bounds: Array
) -> tuple[Series, Array]:
    """The `Series`, and (N,) the rows of positive weight between each pair of `bounds`."""
    xp, n = namespace(X), len(X)
    weights = xp.ones(n, y.dtype) if weights is None else weights
    if order is not None:
        X, y, weights = (xp.take(each, order, axis=0) for each in (X, y, weights))
    X = X if included is None else X * included

    def within(flags: Array) -> Array:
        totals = xp.concatenate([xp.zeros(1, np.int32), flags.cumsum(dtype=np.int32)])
        return totals[bounds[1]] - totals[bounds[0]]

    if xp is np:
        left, targets, padded_weights = (
            np.zeros((1 + X.shape[1], n + 1)),
            np.zeros((y.shape[1], n + 1)),
            np.zeros(n + 1),
        )
        left[0], left[1:, :n], targets[:, :n], padded_weights[:n] = 1, X.T, y.T, weights / weights.max()
        return Series(left, targets, padded_weights), within(weights > 0)
    # An unusable row is cleared, so that it spoils neither the values nor the derivatives of problems without it.
    both, limit = jnp.concatenate([X, y], axis=1), np.finfo(y.dtype).max ** 0.5 / 4
    usable = (abs(both) < limit).all(axis=1) & (weights >= 0) & (weights < np.inf)
    both, weights = jnp.pad(jnp.where(usable, both.T, 0), [(0, 0), (0, 1)]), jnp.where(usable, weights, 0)
    series = Series(
        jnp.concatenate([jnp.ones((1, n + 1), y.dtype), both[: X.shape[1]]]),
        both[X.shape[1] :],
        jnp.pad(weights / stop_gradient(weights.max(initial=np.finfo(y.dtype).tiny)), (0, 1)),
    )
    return series, within(weights > 0) * (within(~usable) == 0)


def shared_options(problem: Problem, batch: Batch, lam: Array) -> Ridge:
    settings, p, dtype = problem.sample.settings, problem.shape[1], batch.series.left.dtype
    xp = namespace(batch.series.left)
    factor = np.ones(p) if settings.penalty_factor is None else settings.penalty_factor
    arrays, least_squares = (lam, factor, settings.scales, problem.shift), is_known_zero(lam)
    lam, factor, scales, shift = jax.tree.map(lambda each: xp.asarray(each, dtype), arrays)
    included = np.ones(p, bool) if settings.included is None else settings.included
    resolution = max(settings.resolution, float(np.finfo(dtype).eps))
    return Ridge(lam, factor, scales, included, shift, settings.fit_intercept, resolution, least_squares)


def ridge_fits(problem: Problem, batch: Batch, lam: Array) -> Fits:
    return as_fits(problem, batch, solve_all(*batch, shared_options(problem, batch, lam)), is_known_zero(lam))


def as_fits(problem: Problem, batch: Batch, solutions: Solutions, has_rank: bool, n_iter: Any = None) -> Fits:
    shifts = tuple(_split(each, batch.series.left.dtype) for each in (problem.shift, problem.y_shift))
    valid = (batch.counts > 0) & problem.valid
    coef, intercept, centre, prediction, stderr, error, rank, status = _unshifted(solutions, valid, *shifts)

    def like_y(array: Array) -> Array:
        return array[:, 0] if problem.single_target else array

    has_intercept = problem.sample.settings.fit_intercept
    return Fits(
        coef=like_y(coef),
        intercept=like_y(intercept),
        status=status,
        n_iter=namespace(status).zeros(len(status), np.int32) if n_iter is None else n_iter,
        optimality=error,
        rank=rank if has_rank else None,
        centre=Centre(centre, like_y(prediction)),
        feature_names=problem.sample.settings.names,
        target_names=problem.target_names,
        n_rows=batch.counts,
        stderr=None if stderr is None else like_y(stderr[..., 1:]),
        intercept_stderr=like_y(stderr[..., 0]) if stderr is not None and has_intercept else None,
    )


def _split(shift: Array | None, dtype: Any) -> tuple[Array, Array] | None:
    """As a column (…, 1) rounded to `dtype`, and the remainder."""
    if shift is None:
        return None
    return (nearest := shift.astype(dtype)[:, None]), (shift[:, None] - nearest).astype(dtype)


@fused
def _unshifted(solutions: Solutions, valid: Array, x_shift: Any, y_shift: Any) -> Solutions:
    """In the user's units, with the problems on the first axis, and NaN for those that are not `valid`."""
    xp, (coef, intercept, centre, prediction) = namespace(solutions.coef), solutions[:4]
    if x_shift is not None:
        moved = centre + x_shift[0]
        prediction = prediction + (coef * ((moved - x_shift[0]) - centre - x_shift[1])).sum(axis=1)
        intercept, centre = intercept - (coef * x_shift[0]).sum(axis=1), moved
    if y_shift is not None:
        intercept, prediction = (each + y_shift[1] + y_shift[0] for each in (intercept, prediction))
    valid = valid & xp.isfinite(intercept).all(axis=0)  # which it is not if a coefficient has overflowed
    numbers = coef, intercept, centre, prediction, solutions.stderr, solutions.error
    status, rank = solutions.status, solutions.rank
    if in_jax(valid) or not valid.all():
        numbers = jax.tree.map(lambda each: xp.where(valid, each, np.nan), numbers)
        status, rank = xp.where(valid, status, Status.INVALID_INPUT.value), rank * valid
    return jax.tree.map(lambda each: xp.moveaxis(each, -1, 0), Solutions(*numbers, rank, status))


def delivered(problem: Problem, fits: Fits, kind: str, name: Callable[[int], str], first: int = 0) -> Fits:
    """Warn once of each kind of failure in an eager call, from the problem numbered `first` on."""
    if not problem.traced:
        status = np.asarray(fits.status)
        for code, category, verdict in (
            (Status.RANK_DEFICIENT, RankWarning, "rank-deficient, with too few rows or constant or dependent columns"),
            (Status.NOT_CONVERGED, ConvergenceWarning, "not converged, or too ill-conditioned to trust"),
            (Status.INVALID_INPUT, RankWarning, "NaN, for lack of a row of positive weight"),
        ):
            if len(failed := first + np.flatnonzero(status[first:] == code)):
                count = f"{len(failed):,} of {len(status):,} {kind} {'are' if len(failed) > 1 else 'is'}"
                warn(f"{count} {verdict}. `status` says which; the first is {name(int(failed[0]))}", category)
    return problem.converted(fits)
