"""The one place that decides how a call is solved, from its shape, storage, placement and tracing.

Each function returns a `Route`, sets the problem's sample to the reduction that the route reads, and logs the
route's name. What a solver does once it has seen the conditioning of the data is its own affair.
"""

import logging

from jaxreg.checks.labels import is_sparse
from jaxreg.checks.options import require_choice
from jaxreg.core.arrays import Array, Number, is_known_zero, is_traced
from jaxreg.core.execution import has_cpu
from jaxreg.fitting.problem import Problem
from jaxreg.penalties.blocks import BlockRegulariser
from jaxreg.penalties.regulariser import L1Regulariser, Regulariser
from jaxreg.solvers.options import MAX_ROBUST_SQUARE, MAX_SPARSE_SQUARE, Operand, RobustLoss, Route, Solver
from jaxreg.solvers.proximal.fixed_set import capacity_for
from jaxreg.solvers.robust.design import require_few_unknowns

CLOSED_FORM_METHODS = ("auto", "qr", "svd", "normal")
PROXIMAL_METHODS = ("auto", "cd", "fista")

_MANY_TARGETS, _NARROW = 3, 128  # from this k, and up to this p, targets are solved in groups
_FEW_COLUMNS = 512  # up to here, a Gram matrix is quicker than a working set even for wide data
_LARGEST_SET = 2048  # of fixed capacity: its Gram matrix is built anew for each pass over X
# From this many columns and this much work, the Gram matrix of tall rows costs more than the passes of a working set.
_MANY_COLUMNS, _MUCH_WORK = 250, 3e8

_log = logging.getLogger("jaxreg")


def is_ridge(regulariser: Regulariser, method: str, lam: Number = 1) -> bool:
    """Whether a closed form applies: the objective is known to be smooth, and no proximal solver was named."""
    require_choice(method, "method", PROXIMAL_METHODS)
    return method == "auto" and regulariser.bounds is None and (is_known_zero(lam) or is_known_zero(regulariser.l1))


def proximal_methods(regulariser: Regulariser) -> tuple[str, ...]:
    """A `method` for each solver that takes this penalty."""
    if isinstance(regulariser, BlockRegulariser):
        return ("auto",) if regulariser.couples_targets else ("auto", "fista")
    return ("cd", "fista") if _is_l1(regulariser) else ("fista",)


def for_closed_form(problem: Problem, lam: Number, method: str) -> Route:
    """Least squares or ridge at one λ."""
    require_choice(method, "method", CLOSED_FORM_METHODS)
    if method == "auto" and not is_known_zero(lam) and _is_too_sparse_to_square(problem):
        return _take(problem, "conjugate gradients", "columns", method)
    if not _is_wide(problem):
        return _take(problem, "qr" if method == "qr" else "svd" if method == "svd" else "cholesky", "gram", method)
    if method in ("qr", "svd") or problem.sample.may_have_free_columns:
        return _take(problem, "svd", "columns", method)
    # Concrete rows are factorised once, in float64, for whatever λ turns out to be. At λ = 0 a derivative may need it.
    by_spectrum = problem.traced and (method == "normal" or is_known_zero(lam) or not is_traced(problem.sample.rows))
    return _take(problem, "spectrum" if by_spectrum else "cholesky", "kernel", method)


def for_spectrum(problem: Problem) -> Route:
    """Ridge at any number of λ from one factorisation, which leave-one-out needs."""
    return _take(problem, "spectrum", "kernel" if _is_wide(problem) else "gram", "auto")


def for_grid(problem: Problem, regulariser: Regulariser, method: str) -> Route:
    """Any penalty along a grid of λ."""
    if not is_ridge(regulariser, method):
        return _proximal(problem, regulariser, method)
    if _is_too_sparse_to_square(problem):
        return _take(problem, "conjugate gradients", "columns", method)
    return for_spectrum(problem)


def for_one_lam(problem: Problem, regulariser: Regulariser, method: str, lam: Number) -> Route:
    """A penalty that is not smooth, at one λ. Tall rows are spared their Gram matrix if the answer looks sparse."""
    rows, (k, p) = problem.sample.rows, problem.shape
    large = rows and k == 1 and p >= _MANY_COLUMNS and len(rows.y) * p**2 >= _MUCH_WORK
    if large and rows and rows.on_host and not (problem.traced or _is_wide(problem) or is_sparse(rows.X)):
        problem.reduce(by_columns=True)
        sample = problem.sample
        if _is_l1(regulariser) and (abs(sample.xty[0]) > lam * regulariser.l1 * sample.l1_weights).sum() < p / 2:
            return _take(problem, _proximal_solver(problem, regulariser, method), "working set", method)
    return _proximal(problem, regulariser, method)


def for_bounds(problem: Problem, regulariser: Regulariser) -> Route:
    """Least squares or ridge within bounds, whose answer is seldom sparse."""
    return _proximal(problem, regulariser, "auto")


def for_training(problem: Problem, needs_rows: bool) -> Route:
    """`needs_rows` for minibatches, and for a loss that no summary can stand for."""
    rows, by_columns = problem.sample.rows, _has_no_gram(problem)
    if needs_rows and (rows is None or is_sparse(rows.X)):
        raise ValueError("loss and batch_size need the rows of a dense X, not a Summary or a sparse matrix")
    return _take(
        problem, "optax", "rows" if needs_rows else "columns" if by_columns else "gram", "optax", not by_columns
    )


def for_robust(problem: Problem, regulariser: Regulariser, loss: RobustLoss, lams: Array | int) -> Route:
    """Huber's loss or the pinball loss, at `lams`, or on an automatic grid of that length."""
    rows, p = problem.sample.rows, problem.shape[1]
    if rows is None:
        raise ValueError("Huber and quantile fits need the rows, which a Summary does not hold")
    if is_sparse(rows.X) and problem.traced:
        raise ValueError("a Huber or quantile fit to a sparse X cannot be traced: make X dense, or call it eagerly")
    operand: Operand = "rows"
    is_penalised = isinstance(lams, int) or is_traced(lams) or lams.all()
    if is_penalised and is_known_zero(regulariser.l1):
        can_be_dense = not is_sparse(rows.X) or len(rows.y) * p <= 4 * MAX_ROBUST_SQUARE**2
        if p > 2 * len(rows.y) and can_be_dense and not problem.sample.may_have_free_columns:
            operand = "kernel"
    elif is_penalised and rows.on_host and not problem.traced and (p > _MANY_COLUMNS or _is_wide(problem)):
        operand = "working set"
    require_few_unknowns({"rows": p, "kernel": len(rows.y)}.get(operand, 0))
    return _take(problem, "newton" if loss.q is None else "interior point", operand, "auto", operand == "rows")


def reduce_by_shorter_side(problem: Problem) -> None:
    """For diagnostics, which solve nothing themselves."""
    problem.reduce(by_columns=_is_wide(problem))


def _proximal(problem: Problem, regulariser: Regulariser, method: str) -> Route:
    solver = _proximal_solver(problem, regulariser, method)
    if solver == "admm":
        on_host = not problem.traced and (problem.sample.rows is None or problem.sample.rows.on_host)
        return _take(
            problem, solver, "gram" if not _has_no_gram(problem) else "working set" if on_host else "columns", method
        )
    return _take(
        problem, solver, _proximal_operand(problem, regulariser, solver), method if _is_l1(regulariser) else "fista"
    )


def _proximal_operand(problem: Problem, regulariser: Regulariser, solver: Solver) -> Operand:
    (k, p), rows = problem.shape, problem.sample.rows
    if rows is None or not _has_no_gram(problem):
        return "gram by target groups" if k >= _MANY_TARGETS and p <= _NARROW and not problem.traced else "gram"
    if p <= _FEW_COLUMNS:  # a step of FISTA costs p² on the Gram matrix, and 2np on the columns
        return "columns" if solver == "fista" and p > 2 * len(rows.y) else "gram of columns"
    if not problem.traced and rows.on_host:
        return "working set" if _is_l1(regulariser) else "columns"
    # Only a plain lasso is sure to need no more columns than it has rows.
    is_lasso = solver != "fista" and is_known_zero(regulariser.l2) and not problem.sample.may_have_free_columns
    fits = capacity_for(len(rows.y)) <= min(p / 4, _LARGEST_SET) and not is_sparse(rows.X)
    return "fixed working set" if is_lasso and fits else "columns"


def _proximal_solver(problem: Problem, regulariser: Regulariser, method: str) -> Solver:
    if method != "auto" and method not in proximal_methods(regulariser):
        reason = "is for the L1 norm alone" if method == "cd" else "takes one target at a time"
        raise ValueError(f'method="{method}" {reason}: use "auto" with this penalty')
    if method == "auto" and isinstance(regulariser, BlockRegulariser):
        return "admm"
    if method == "fista" or not _is_l1(regulariser):
        return "fista"
    rows = problem.sample.rows
    on_device = problem.traced or not has_cpu() or (rows is not None and _is_wide(problem) and not rows.on_host)
    return "cd or fista" if method == "auto" and on_device else "cd"


def _take(problem: Problem, solver: Solver, operand: Operand, method: str, with_gram: bool = False) -> Route:
    """`with_gram` keeps the p×p matrix beside an operand that is not itself one."""
    problem.reduce(by_columns=not (with_gram or operand in ("gram", "gram by target groups")))
    route = Route(solver, operand, method, problem.traced)
    _log.debug("%s", route)
    return route


def _is_l1(regulariser: Regulariser) -> bool:
    return isinstance(regulariser, L1Regulariser)


def _is_wide(problem: Problem) -> bool:
    return (rows := problem.sample.rows) is not None and problem.shape[1] > len(rows.y)


def _has_no_gram(problem: Problem) -> bool:
    """Whether an iterative solver is better off without a p×p matrix."""
    rows = problem.sample.rows
    return _is_wide(problem) or (rows is not None and problem.shape[1] > MAX_SPARSE_SQUARE and is_sparse(rows.X))


def _is_too_sparse_to_square(problem: Problem) -> bool:
    """Whether X is sparse, and its square is too large, or only a dense SVD could solve it."""
    if (rows := problem.sample.rows) is None or not is_sparse(rows.X):
        return False
    return min(rows.X.shape) > MAX_SPARSE_SQUARE or (_is_wide(problem) and problem.sample.may_have_free_columns)
