"""Fit by gradient descent, with any optax optimiser."""

import functools
from collections.abc import Callable
from typing import Any

from jaxreg.checks.options import require_flag
from jaxreg.core.arrays import Array, is_traced, stop_gradient
from jaxreg.core.docstrings import documented
from jaxreg.core.execution import precise
from jaxreg.core.progress import progress as progress_bar
from jaxreg.fitting import routes
from jaxreg.fitting.descent import options
from jaxreg.fitting.descent.batches import Loader, as_validation, is_loader, read_validation
from jaxreg.fitting.descent.exact import optimum_of
from jaxreg.fitting.descent.start import read_start, x_mean
from jaxreg.fitting.descent.verdict import Training
from jaxreg.fitting.descent.watching import Callback, observer, require_path_fits
from jaxreg.fitting.problem import prepare
from jaxreg.fitting.tracing import as_one_program
from jaxreg.fitting.variants import penalty_matrix as matrices
from jaxreg.losses import SQUARED, Loss, read_loss
from jaxreg.penalties.base import Penalty
from jaxreg.results import Fit, Params
from jaxreg.solvers.derivatives import call_without_gradient
from jaxreg.solvers.descent.curvature import curvature_of
from jaxreg.solvers.descent.loop import Plan, Task
from jaxreg.solvers.descent.optimizers import read_optimizer
from jaxreg.solvers.descent.runs import descend, descend_in_slices, slice_capacity
from jaxreg.solvers.descent.setup import set_up
from jaxreg.solvers.descent.streaming import Stream
from jaxreg.stored import find

__getattr__ = functools.partial(find, ("TrainState",))  # pickles of 0.1.0 look for it here


@documented
@as_one_program
@precise
def train(
    X: Any,
    y: Any = None,
    lam: Any = 0.0,
    l1_ratio: Any = 0.0,
    *,
    penalty: Penalty | None = None,
    positive: bool = False,
    bounds: Any = None,
    optimizer: Any = None,
    learning_rate: Any = None,
    loss: Loss | Callable[[Array, Array], Array] | None = None,
    batch_size: int | None = None,
    key: Any = None,
    init: Params | Fit | None = None,
    precondition: bool = True,
    tol: Any = "auto",
    max_iter: int = options.DEFAULT_MAX_ITER,
    validation: tuple[Any, ...] | None = None,
    patience: int | None = 10,
    keep_path: bool = False,
    callback: Callback | None = None,
    progress: bool = False,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
    penalty_factor: Any = None,
    penalty_matrix: Any = None,
) -> Fit:
    """Minimise `elastic_net`'s objective with `jax.grad` and optax, in one compiled loop that Ctrl-C can stop.

    Args:
        X: (n, p) columns: a NumPy or JAX array, a data frame or a SciPy sparse matrix; (n,) is one column. A `Summary`
            stands for both X and y, and so does a loader: anything that yields `(X, y)` or `(X, y, weights)` afresh
            each time it is iterated. Each of its batches is one step, unless the loss is squared and neither
            `optimizer` nor `learning_rate` is given: then it is read once, and every step uses all the rows.
        key: A JAX random key or a whole number, which shuffles the minibatches.
        init: A `Params` to start from, or the `Fit` of an earlier run, which is resumed exactly at the step it holds.
        tol: Training stops once the duality gap, or for a smooth objective the relative coefficient error, is within
            this. None takes `max_iter` steps and does not warn. "auto" is 1e-6, or None with minibatches.
        max_iter: The most steps to take.
        validation: `(X, y)` or `(X, y, weights)`. Their mean loss is checked after each step, or each epoch of
            minibatches, and the best step is returned. That is `NOT_CONVERGED`, with no warning, unless it passes
            `tol` itself.
        patience: With `validation`, stop after this many checks since the best one. A check is not counted if it is
            lower than the one before, or if the optimiser has overshot. None never stops.
        keep_path: Whether to keep the coefficients of every step, up to 2**27 numbers in all.
        callback: Called as `callback(step, objective, params)` for each step, from 1. If it returns True, that step
            is the last. The calls come in bursts, after the steps are taken. It cannot run under a JAX transform.
        progress: Whether a long eager run shows a bar, if standard error is a terminal.

    Returns:
        A `Fit`, with the objective after each step in `loss_history`, and the `state` that `init` resumes.
        `validation` adds `validation_history`, and `keep_path` adds `coef_history`.

    Raises:
        DivergenceError: If the objective runs away. It holds the `loss_history`.
        ValueError: For bad input, naming the cause. Under a JAX transform, `status` reports both instead.

    >>> train([[0.0], [10.0], [20.0]], [1.0, 31.0, 61.0]).coef.round(4).tolist()
    [3.0]
    """
    loss, keep_path = read_loss(loss), require_flag(keep_path, "keep_path")
    if callback is not None and not callable(callback):
        raise ValueError(f"callback must be a function of (step, objective, params), not {callback!r}")
    with progress_bar("Training", show=require_flag(progress, "progress")) as show:
        is_squared, loader = loss == SQUARED, None
        if is_loader(X, y):
            loader = Loader(X, y=y, sample_weight=sample_weight, batch_size=batch_size)
            X = loader.summary
            if is_squared and optimizer is None and learning_rate is None:
                loader = None  # the summary leads to the exact solution, with no further pass
        problem = prepare(X, y, fit_intercept, sample_weight, standardize, penalty_factor, is_squared and precondition)
        lam = problem.option(lam, "lam")
        regulariser = options.read_for_training(problem, l1_ratio, penalty, positive, bounds)
        batch_size = options.read_batch_size(problem, batch_size)
        by_batches, has_rate = bool(batch_size or loader), learning_rate is not None
        others = {"loss": not is_squared, "batch_size": bool(batch_size), "an optimizer on a loader": bool(loader)}
        matrices.read(problem, penalty_matrix, l1_ratio, **others)
        lam = matrices.move_into_loss(problem, lam)
        spec = read_optimizer(optimizer, learning_rate, options.default_optimizer(has_rate, loss, by_batches))
        rate = problem.option(learning_rate, "learning_rate") if has_rate and not spec.schedule else None
        limits = options.read_limits(problem, tol, max_iter, by_batches)
        held_out = None if validation is None else read_validation(problem, validation, is_squared)
        captured = options.captured_tracers(spec, loss, rate is not None, problem.shape)
        problem.traced |= is_traced(captured, init, key)
        if problem.traced and (callback is not None or loader):
            what = "steps on a loader's batches" if loader else "a callback"
            instead = "pass X and y, or a Summary" if loader else "use keep_path=True, and read the histories"
            raise ValueError(f"{what} cannot run under a JAX transform such as jit or vmap: {instead}")
        if keep_path and (problem.traced or not (limits.stops_early or held_out or callback)):
            require_path_fits(max_iter, problem.shape)
        routes.for_training(problem, needs_rows=loader is None and (by_batches or not is_squared))

        sample, raw_mean = problem.sample, None if precondition else x_mean(problem)
        curvature = curvature_of(sample, lam * regulariser.l2, lam * regulariser.l1 > 0)
        stream = Stream(loader.read, loader.count, loader.largest, loader.filler, sample, loss) if loader else None
        loader_bounds = stream.loader_bounds(raw_mean) if stream else None
        optimum = optimum_of(problem, loss, regulariser, lam)
        objective, step_sizes = set_up(
            sample, regulariser, lam, curvature, loss, batch_size, raw_mean, loader_bounds, optimum, bool(captured)
        )
        checks = as_validation(problem, held_out, patience, is_squared, init is not None) if held_out else None
        start = read_start(problem, objective.preconditioner, init, key)
        task, start = options.in_precision(problem, Task(objective, step_sizes, rate, limits, checks), start)

        if problem.traced:
            plan = Plan(spec, batch_size, max_iter + 1, keep_path)
            solve = functools.partial(descend, *stop_gradient((task, start)), plan=plan)
            run = call_without_gradient(solve) if captured else solve()
        else:
            records_points = keep_path or callback is not None
            plan = Plan(spec, batch_size, slice_capacity(problem.shape, records_points), records_points)
            observe, rows = observer(problem, callback, keep_path, show, max_iter), sample.rows
            source = functools.partial(stream.next_block, capacity=plan.capacity) if stream else None
            device = None if rows is None or rows.on_host else rows.X
            run = descend_in_slices(task, start, plan, observe, source, device, keep_path)

    epoch = loader.count if loader else 1
    if sample.rows and batch_size:
        epoch = len(sample.rows.y) // batch_size
    training = Training(problem, task, regulariser, lam, curvature, precondition, epoch, loader is not None)
    return training.fit(run, (task, start, captured))
