"""Read the options of `train` that choose the optimiser, the batches and when to stop."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.labels import is_sparse
from jaxreg.checks.options import require_count
from jaxreg.core.arrays import Array, is_known_zero, is_traced, namespace
from jaxreg.fitting.problem import Problem
from jaxreg.losses import SQUARED, Loss, Quantile
from jaxreg.penalties.base import Penalty
from jaxreg.penalties.regulariser import Regulariser
from jaxreg.results import Params
from jaxreg.solvers.descent.loop import Limits, Task
from jaxreg.solvers.descent.optimizers import OptimizerSpec
from jaxreg.solvers.descent.state import Progress
from jaxreg.solvers.options import DEFAULT_TOL

DEFAULT_MAX_ITER = 10_000
MOST_STEPS = 2**24
_FLOAT32_ERROR = 1e-4  # steps shorter than float32's spacing are lost, so 1e-6 is out of reach


def read_for_training(
    problem: Problem, l1_ratio: Any, penalty: Penalty | None, positive: Any, bounds: Any
) -> Regulariser:
    """`l1_ratio` is 0 by default here, which would ignore a `penalty` in silence."""
    regulariser = problem.regulariser(l1_ratio, penalty, positive, bounds)
    if penalty is not None and is_known_zero(regulariser.l1):
        raise ValueError("penalty has no effect at l1_ratio=0, which is the default here: pass l1_ratio=1")
    return regulariser


def default_optimizer(has_rate: bool, loss: Loss, by_batches: bool) -> str:
    if by_batches:  # restarts and line searches are misled by noise
        return "sgd" if has_rate else "momentum"
    # A line search needs no bound on the curvature, but stalls at a corner.
    return "accelerated" if loss == SQUARED or isinstance(loss, Quantile) or has_rate else "lbfgs"


def read_batch_size(problem: Problem, batch_size: Any) -> int | None:
    """None if a batch holds every row."""
    if batch_size is None:
        return None
    size, rows = require_count(batch_size, "batch_size"), problem.sample.rows
    return None if rows and not is_sparse(rows.X) and size >= len(rows.y) else size


def read_limits(problem: Problem, tol: Any, max_iter: Any, by_batches: bool) -> Limits:
    if require_count(max_iter, "max_iter") > MOST_STEPS:
        raise ValueError(f"max_iter is {max_iter:,}; the limit is {MOST_STEPS:,} a call, and init=fit goes on")
    automatic = isinstance(tol, str) and tol == "auto"
    stops_early = np.bool_(not by_batches if automatic else tol is not None)
    gap_tol = problem.option(DEFAULT_TOL if automatic or tol is None else tol, "tol")
    return Limits(np.int32(max_iter), stops_early, gap_tol, None if automatic or tol is None else gap_tol)


@functools.lru_cache(maxsize=64)
def captured_tracers(spec: OptimizerSpec, loss: Loss, has_rate: bool, shape: tuple[int, int]) -> list[Array]:
    """The tracers that the caller's functions close over, as in `vmap(lambda r: train(…, optimizer=optax.sgd(r)))`."""

    def use(iterate: Params, rate: Array) -> Any:
        errors = jnp.zeros((2, shape[0]))
        if jnp.shape(losses := loss.value(errors, errors)) != errors.shape:
            raise ValueError(f"loss must be elementwise, but gave shape {jnp.shape(losses)} for {errors.shape}")
        if isinstance(spec.optimizer, str):
            return losses, spec.schedule and spec.schedule(jnp.int32(0))
        optimizer = spec.build(rate if has_rate else None, None)
        extra = {"value": rate, "grad": iterate, "value_fn": lambda iterate: iterate.coef.sum()}
        return losses, optimizer.update(iterate, optimizer.init(iterate), iterate, **extra)

    if isinstance(spec.optimizer, str) and not spec.schedule and loss == SQUARED:
        return []
    return [
        each
        for each in jax.make_jaxpr(use)(Params(np.zeros(shape), np.zeros(shape[0])), np.zeros(())).consts
        if is_traced(each)
    ]


def in_precision(problem: Problem, task: Task, start: Progress) -> tuple[Task, Progress]:
    """One floating type throughout, and the default tolerance that it allows."""
    dtype = jax.dtypes.canonicalize_dtype(problem.dtype) if problem.traced else problem.dtype
    if task.limits.error_tol is None:
        error_tol = DEFAULT_TOL if dtype == np.float64 else _FLOAT32_ERROR
        task = task._replace(limits=task.limits._replace(error_tol=error_tol))

    def cast(leaf: Array) -> Array:
        if isinstance(leaf, np.ndarray | np.generic) and not problem.traced:  # JAX is slow to tell its type
            return np.asarray(leaf, dtype if leaf.dtype.kind == "f" else None)
        xp = jnp if problem.traced else namespace(leaf)
        return xp.asarray(leaf, dtype if jnp.issubdtype(jnp.result_type(leaf), jnp.floating) else None)

    return jax.tree.map(cast, (task, start))
