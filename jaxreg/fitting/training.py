"""Fit by gradient descent, with any optax optimiser."""

import functools
import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.frames import as_numbers
from jaxreg.checks.labels import is_sparse
from jaxreg.checks.options import require_count
from jaxreg.core.arrays import Array, is_known_zero, is_traced, namespace, stop_gradient
from jaxreg.core.docstrings import documented
from jaxreg.core.execution import eagerly, on_device_of, precise
from jaxreg.data.sample import Sample
from jaxreg.fitting import routes
from jaxreg.fitting.problem import Problem, prepare
from jaxreg.fitting.tracing import as_one_program
from jaxreg.losses import SQUARED, Loss, read_loss
from jaxreg.penalties.base import Penalty
from jaxreg.penalties.regulariser import Regulariser
from jaxreg.results import Fit, Params
from jaxreg.solvers import derivatives
from jaxreg.solvers.derivatives import call_without_gradient
from jaxreg.solvers.descent.curvature import Curvature, curvature_of
from jaxreg.solvers.descent.loop import Limits, Progress, Run, descend
from jaxreg.solvers.descent.objective import Preconditioner, TrainingObjective
from jaxreg.solvers.descent.optimizers import OptimizerSpec, read_optimizer
from jaxreg.solvers.descent.setup import set_up
from jaxreg.solvers.options import DEFAULT_TOL
from jaxreg.solvers.proximal.verification import is_in_doubt
from jaxreg.solvers.undefined import without_derivative
from jaxreg.status import ConvergenceWarning, DivergenceError, RankWarning, Status, warn
from jaxreg.stored import stored

DEFAULT_MAX_ITER = 10_000
_CAPACITIES = 2**15, 2**19, 2**24  # of the history in an eager call: few, so that a new max_iter seldom compiles
_FLOAT32_ERROR = 1e-4  # steps shorter than float32's spacing are lost, so 1e-6 is out of reach


@stored
class TrainState(NamedTuple):
    """What `init=fit` needs to go on exactly."""

    progress: Progress
    anchor: Params  # the fit's coefficients as an iterate; with a penalty they are not `progress.iterate`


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
    optimizer: Any = None,
    learning_rate: Any = None,
    loss: Loss | Callable[[Array, Array], Array] | None = None,
    batch_size: int | None = None,
    key: Any = None,
    init: Params | Fit | None = None,
    precondition: bool = True,
    tol: Any = "auto",
    max_iter: int = DEFAULT_MAX_ITER,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
    penalty_factor: Any = None,
) -> Fit:
    """Minimise `elastic_net`'s objective with `jax.grad` and optax, in one compiled loop.

    Args:
        key: A JAX random key or a whole number, which shuffles the minibatches.
        init: A `Params` to start from, or the `Fit` of an earlier run, which is then resumed exactly.
        tol: Training stops once the duality gap, or for a smooth objective the relative coefficient error, is within
            this. None takes `max_iter` steps and does not warn. "auto" is 1e-6, or None with minibatches.
        max_iter: The most steps to take.

    Returns:
        A `Fit`, with the objective after each step in `loss_history`, and the `state` that `init` resumes.

    Raises:
        DivergenceError: If the objective runs away.
        ValueError: For bad input, naming the cause. Under a JAX transform, `status` reports both instead.

    >>> train([[0.0], [10.0], [20.0]], [1.0, 31.0, 61.0]).coef.round(4).tolist()
    [3.0]
    """
    loss = read_loss(loss)
    is_squared = loss == SQUARED
    problem = prepare(X, y, fit_intercept, sample_weight, standardize, penalty_factor, is_squared and precondition)
    lam, regulariser = problem.option(lam, "lam"), read_for_training(problem, l1_ratio, penalty)
    batch_size = _read_batch_size(problem, batch_size)
    spec = read_optimizer(
        optimizer, learning_rate, _default_optimizer(learning_rate is not None, is_squared, batch_size)
    )
    rate = None if learning_rate is None or spec.schedule else problem.option(learning_rate, "learning_rate")
    limits = _read_limits(problem, tol, max_iter, batch_size)
    captured = _captured_tracers(spec, loss, rate is not None, problem.shape)
    problem.traced |= is_traced(captured, init, key)
    route = routes.for_training(problem, needs_rows=bool(batch_size) or not is_squared)

    sample, has_l1 = problem.sample, lam * regulariser.l1 > 0
    curvature = curvature_of(sample, lam * regulariser.l2, has_l1)
    raw_mean = None if precondition else _x_mean(problem)
    objective, step_sizes = set_up(sample, regulariser, lam, curvature, loss, batch_size, raw_mean)
    start = _read_start(problem, objective.preconditioner, init, key)
    inputs = _in_precision(problem, (objective, step_sizes, rate, start, limits))
    capacity = max_iter if route.traced else next(size for size in _CAPACITIES if size >= max_iter)
    statics: dict[str, Any] = {"spec": spec, "batch_size": batch_size, "capacity": capacity}
    loop = (
        descend if route.traced or sample.rows is None or sample.rows.on_host else on_device_of(sample.rows.X, descend)
    )
    solve = functools.partial(loop, *stop_gradient(inputs), **statics)
    run = call_without_gradient(solve) if captured else solve()

    xp = jnp if route.traced else np
    passed, z = run.verdict.passed, run.point.coef
    if not objective.is_smooth:
        passed = passed & ~(has_l1 & is_in_doubt(sample, regulariser, z[None], xp.asarray(lam)[None]).any())
    solved = xp.where(curvature.flat, Status.RANK_DEFICIENT.value, Status.CONVERGED.value)
    status = xp.where(run.diverged, Status.DIVERGED.value, xp.where(passed, solved, Status.NOT_CONVERGED.value))
    if curvature.family:
        z = xp.where(status == Status.RANK_DEFICIENT.value, curvature.least_norm(z), z).astype(z.dtype)
        run = run._replace(point=run.point._replace(coef=z))
    if route.traced:
        run = _with_derivatives(sample, inputs[0], run, regulariser, lam, status, (inputs, captured))
    else:
        run = jax.tree.map(np.asarray, run)
        run = run._replace(history=run.history[: run.n_iter].copy())
        _report(Status(int(status)), run, limits, curvature, step_sizes.step(), precondition)
    (coef, intercept), bias = sample.unscale(run.point.coef), run.point.intercept
    fit = problem.result(
        (coef, intercept + bias), status, run.n_iter, run.verdict.optimality, bias, loss_history=run.history
    )
    state = TrainState(run.progress, stop_gradient(_as_iterate(problem, objective.preconditioner, fit.params)))
    return problem.deliver(replace(fit, state=state))


def read_for_training(problem: Problem, l1_ratio: Any, penalty: Penalty | None) -> Regulariser:
    """`l1_ratio` is 0 by default here, which would ignore a `penalty` in silence."""
    regulariser = problem.regulariser(l1_ratio, penalty)
    if penalty is not None and is_known_zero(regulariser.l1):
        raise ValueError("penalty has no effect at l1_ratio=0, which is the default here: pass l1_ratio=1")
    return regulariser


def _default_optimizer(has_rate: bool, is_squared: bool, batch_size: int | None) -> str:
    if batch_size:  # restarts and line searches are misled by noise
        return "sgd" if has_rate else "momentum"
    return "accelerated" if is_squared or has_rate else "lbfgs"  # a line search needs no bound on the curvature


def _read_batch_size(problem: Problem, batch_size: Any) -> int | None:
    """None if a batch holds every row."""
    if batch_size is None:
        return None
    size, rows = require_count(batch_size, "batch_size"), problem.sample.rows
    return None if rows and not is_sparse(rows.X) and size >= len(rows.y) else size


def _read_limits(problem: Problem, tol: Any, max_iter: Any, batch_size: int | None) -> Limits:
    if require_count(max_iter, "max_iter") > _CAPACITIES[-1]:
        raise ValueError(f"max_iter is {max_iter:,}; the limit is {_CAPACITIES[-1]:,} a call, and init=fit goes on")
    automatic = isinstance(tol, str) and tol == "auto"
    stops_early = np.bool_(batch_size is None if automatic else tol is not None)
    gap_tol = problem.option(DEFAULT_TOL if automatic or tol is None else tol, "tol")
    return Limits(np.int32(max_iter), stops_early, gap_tol, None if automatic or tol is None else gap_tol)


@functools.lru_cache(maxsize=64)
def _captured_tracers(spec: OptimizerSpec, loss: Loss, has_rate: bool, shape: tuple[int, int]) -> list[Array]:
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


def _read_start(problem: Problem, preconditioner: Preconditioner, init: Any, key: Any) -> Progress:
    start = Progress(
        Params(0 * preconditioner.coef_scale, 0 * preconditioner.bias_scale), None, np.int32(0), np.zeros(2, np.uint32)
    )
    if (coef := problem.start(init)) is not None:
        intercept = as_numbers(init.intercept, "init")
        problem.option(abs(intercept), "the size of init's intercept", problem.shape[: not problem.single_target])
        intercept = intercept.astype(coef.dtype) if is_traced(intercept) else np.asarray(intercept, coef.dtype)
        start = start._replace(iterate=_as_iterate(problem, preconditioner, Params(coef, intercept)))
        if isinstance(state := getattr(init, "state", None), TrainState):
            state = state if is_traced(state) else jax.tree.map(np.asarray, state)
            # On the same problem the bracket is exactly zero; on another it carries the iterate over.
            iterate = jax.tree.map(
                lambda x, new, old: x + (new - old), state.progress.iterate, start.iterate, state.anchor
            )
            start = state.progress._replace(iterate=iterate)
    return start if key is None else start._replace(key=_read_key(key))


def _read_key(key: Any) -> Array:
    """(2,) uint32 from a JAX key of any kind, or a seed."""
    try:
        if is_traced(key):
            return jax.random.bits(key, (2,), np.uint32)
        with eagerly():
            return np.asarray(
                jax.random.bits(jax.random.key(int(key)) if isinstance(key, numbers.Integral) else key, (2,), np.uint32)
            )
    except (TypeError, ValueError):
        raise ValueError(f"key must be one JAX random key or a whole number, not {key!r}") from None


def _x_mean(problem: Problem) -> Array:
    return problem.sample.moments.x_mean + (0 if problem.shift is None else problem.shift)


def _as_iterate(problem: Problem, preconditioner: Preconditioner, params: Params) -> Params:
    coef, sample = params.coef.reshape(problem.shape), problem.sample
    bias = params.intercept.reshape(-1) + coef @ _x_mean(problem) - sample.moments.y_mean
    if problem.y_shift is not None:
        bias = bias - problem.y_shift
    return preconditioner.iterate(Params(coef * sample.scale, bias))


def _in_precision(problem: Problem, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """One floating type throughout, and the default tolerance that it allows."""
    dtype = jax.dtypes.canonicalize_dtype(problem.dtype) if problem.traced else problem.dtype
    *rest, limits = inputs
    if limits.error_tol is None:
        limits = limits._replace(error_tol=DEFAULT_TOL if dtype == np.float64 else _FLOAT32_ERROR)

    def cast(leaf: Array) -> Array:
        xp = jnp if problem.traced else namespace(leaf)
        return xp.asarray(leaf, dtype if jnp.issubdtype(jnp.result_type(leaf), jnp.floating) else None)

    return jax.tree.map(cast, (*rest, limits))


def _with_derivatives(
    sample: Sample,
    objective: TrainingObjective,
    run: Run,
    regulariser: Regulariser,
    lam: Array,
    status: Array,
    inputs: Any,
) -> Run:
    """The solution's derivatives, where there is one solution and it was reached. All others are NaN."""
    point, unique, lams = run.point, status == Status.CONVERGED.value, jnp.asarray(lam, run.point.coef.dtype)[None]
    if objective.loss == SQUARED:
        point = point._replace(coef=derivatives.attach(sample, regulariser, point.coef[None], lams, unique)[0])
    else:
        point = derivatives.at_fixed_point(objective.proximal_step, point, unique)
        point = derivatives.undefined_at_zero_weights(point, sample, regulariser, lams)
    return without_derivative(run, inputs)._replace(point=without_derivative(point, inputs, unless=unique))


def _report(status: Status, run: Run, limits: Limits, curvature: Curvature, step: Array, scaled: bool) -> None:
    unscaled = "" if scaled else "scale the columns and y (as precondition=True does), "
    if status == Status.DIVERGED:
        reached = f"the objective reached {run.history[-1]:.3g}" if run.n_iter else "the objective is not finite"
        raise DivergenceError(
            f"training diverged: {reached} after {run.n_iter} steps. To mend it, {unscaled}"
            f"lower learning_rate (gradient descent is safe here at {step:.2g}), or leave it out"
        )
    if status == Status.NOT_CONVERGED and limits.stops_early:
        advice = f'{unscaled}raise max_iter, decay the learning rate, or try optimizer="lbfgs"'
        if run.verdict.passed:  # but rounding leaves that in doubt
            advice = "X is too ill-conditioned for descent at so small a penalty, so use `elastic_net`"
        verdict = f"training did not converge in {run.n_iter} steps (optimality {run.verdict.optimality:.1e})"
        warn(f"{verdict}: {advice}", ConvergenceWarning)
    if status == Status.RANK_DEFICIENT:
        warn(
            f"X is rank-deficient (rank {curvature.rank} of {run.point.coef.shape[1]}): `ols` names the columns. "
            "Returning the solution of least norm",
            RankWarning,
        )
