"""Fit by gradient descent, with any optax optimiser."""

import functools
import numbers
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.frames import as_numbers
from jaxreg.checks.labels import is_sparse
from jaxreg.checks.options import require_count
from jaxreg.core.arrays import Array, is_traced, namespace, stop_gradient
from jaxreg.core.execution import eagerly, precise
from jaxreg.fitting.grid import DEFAULT_TOL
from jaxreg.fitting.problem import Problem, prepare
from jaxreg.results import Fit, Params
from jaxreg.solvers import derivatives
from jaxreg.solvers.descent.curvature import Curvature, curvature_of
from jaxreg.solvers.descent.loop import Limits, Progress, Run, descend
from jaxreg.solvers.descent.objective import Loss, Preconditioner, TrainingObjective
from jaxreg.solvers.descent.optimizers import OptimizerSpec, choose
from jaxreg.solvers.descent.setup import set_up
from jaxreg.solvers.proximal.verification import is_in_doubt
from jaxreg.solvers.sensitivity import at_minimum, call_without_gradient, without_derivative
from jaxreg.status import ConvergenceWarning, DivergenceError, RankWarning, Status, warn
from jaxreg.stored import stored

DEFAULT_MAX_ITER = 10_000
_CAPACITIES = 2**15, 2**19, 2**24  # of the history in an eager call: few, so that a new max_iter seldom compiles
_FLOAT32_ERROR = 1e-4  # steps shorter than float32's spacing are lost, so 1e-6 is out of reach


@stored
class TrainState(NamedTuple):
    """What `init=fit` needs to go on exactly."""

    progress: Progress
    anchor: Params  # the fit's coefficients as an iterate; with L1 they are not `progress.iterate`


@precise
def train(
    X: Any,
    y: Any = None,
    lam: Any = 0.0,
    l1_ratio: Any = 0.0,
    *,
    optimizer: Any = None,
    learning_rate: Any = None,
    loss: Loss | None = None,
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

    `optimizer` is "accelerated", "gd" (or "sgd"), "momentum", "adam" or "lbfgs"; a factory such as
    `optax.adam`; or a built optax object. `learning_rate` is a number or a schedule; without one a name
    takes a safe step. The optimiser sees centred, scaled X and y, or the raw numbers with
    `precondition=False`. `loss(predictions, targets)`, elementwise, replaces half the squared error.
    `batch_size` trains on minibatches, shuffled by `key`. `init=fit` resumes that run exactly.

    Training stops once the duality gap (with L1) or the relative coefficient error (without) is within
    `tol`, by default 1e-6. `tol=None`, the default with minibatches, takes `max_iter` steps and does not warn.

    >>> train([[0.0], [10.0], [20.0]], [1.0, 31.0, 61.0]).coef.round(4).tolist()
    [3.0]
    """
    problem = prepare(
        X,
        y,
        fit_intercept=fit_intercept,
        sample_weight=sample_weight,
        standardize=standardize,
        penalty_factor=penalty_factor,
        may_shift_y=loss is None and precondition,
    )
    lam, l1_ratio = problem.option(lam, "lam"), problem.option(l1_ratio, "l1_ratio", most=1)
    batch_size = _read_row_options(problem, loss, batch_size)
    recipe = choose(optimizer, learning_rate, _default_optimizer(learning_rate is not None, loss, batch_size))
    rate = None if learning_rate is None or recipe.schedule else problem.option(learning_rate, "learning_rate")
    limits = _read_limits(problem, tol, max_iter, batch_size)
    captured = _captured_tracers(recipe, loss, rate is not None, problem.shape)

    sample = problem.sample
    curvature = curvature_of(sample, lam * (1 - l1_ratio), lam * l1_ratio > 0)
    land, pace = set_up(sample, lam, l1_ratio, curvature, loss, batch_size, None if precondition else _x_mean(problem))
    start = _read_start(problem, land.frame, init, key)
    problem.traced |= is_traced(captured, start)
    inputs = _in_precision(problem, (land, pace, rate, start, limits))
    capacity = max_iter if problem.traced else next(size for size in _CAPACITIES if size >= max_iter)
    statics: dict[str, Any] = {"recipe": recipe, "batch_size": batch_size, "capacity": capacity}
    run = functools.partial(descend, *stop_gradient(inputs), **statics)
    outcome = call_without_gradient(run) if captured else run()

    xp = jnp if problem.traced else np
    solved = xp.where(curvature.flat, Status.RANK_DEFICIENT.value, Status.CONVERGED.value)
    passed = outcome.verdict.passed
    if land.l1 is not None:
        in_doubt = is_in_doubt(sample, outcome.point.coef[None], xp.asarray(lam)[None], l1_ratio)
        passed = passed & ~(in_doubt.any() & (lam * l1_ratio > 0))
    status = xp.where(passed, solved, Status.NOT_CONVERGED.value)
    status = xp.where(outcome.diverged, Status.DIVERGED.value, status)
    if curvature.family:
        z = outcome.point.coef
        z = xp.where(status == Status.RANK_DEFICIENT.value, curvature.least_norm(z), z).astype(z.dtype)
        outcome = outcome._replace(point=outcome.point._replace(coef=z))
    if problem.traced:
        outcome = _with_derivatives(problem, inputs[0], outcome, lam, l1_ratio, status, (inputs, captured))
    else:
        outcome = jax.tree.map(np.asarray, outcome)
        outcome = outcome._replace(history=outcome.history[: outcome.n_iter].copy())
        _report(Status(int(status)), outcome, limits, curvature, pace.step(), precondition)
    coef, intercept = sample.unscale(outcome.point.coef)
    level, optimality = outcome.point.intercept, outcome.verdict.optimality
    fit = problem.result(
        (coef, intercept + level), status, outcome.n_iter, optimality, level, loss_history=outcome.history
    )
    state = TrainState(outcome.progress, stop_gradient(_as_iterate(problem, land.frame, fit.params)))
    return problem.deliver(replace(fit, state=state))


def _default_optimizer(has_rate: bool, loss: Loss | None, batch_size: int | None) -> str:
    if batch_size:  # restarts and line searches are misled by noise
        return "sgd" if has_rate else "momentum"
    return "lbfgs" if loss and not has_rate else "accelerated"  # a line search needs no bound on the loss's curvature


def _read_row_options(problem: Problem, loss: Any, batch_size: Any) -> int | None:
    """The batch size, or None if a batch holds every row."""
    if loss is None and batch_size is None:
        return None
    if (rows := problem.sample.rows) is None or is_sparse(rows.X):
        raise ValueError("loss and batch_size need the rows of a dense X, not a Summary or a sparse matrix")
    if loss is not None and not callable(loss):
        raise ValueError(f"loss must be a function of (predictions, targets), such as optax.huber_loss, not {loss!r}")
    return None if batch_size is None or require_count(batch_size, "batch_size") >= len(rows.y) else int(batch_size)


def _read_limits(problem: Problem, tol: Any, max_iter: Any, batch_size: int | None) -> Limits:
    if require_count(max_iter, "max_iter") > _CAPACITIES[-1]:
        raise ValueError(f"max_iter is {max_iter:,}; the limit is {_CAPACITIES[-1]:,} a call, and init=fit goes on")
    automatic = isinstance(tol, str) and tol == "auto"
    stops_early = np.bool_(batch_size is None if automatic else tol is not None)
    gap_tol = problem.option(DEFAULT_TOL if automatic or tol is None else tol, "tol")
    return Limits(np.int32(max_iter), stops_early, gap_tol, None if automatic or tol is None else gap_tol)


@functools.lru_cache(maxsize=64)
def _captured_tracers(recipe: OptimizerSpec, loss: Loss | None, has_rate: bool, shape: tuple[int, int]) -> list[Array]:
    """The tracers that the caller's functions close over, as in `vmap(lambda r: train(…, optimizer=optax.sgd(r)))`."""

    def use(iterate: Params, rate: Array) -> Any:
        errors = jnp.zeros((2, shape[0]))
        if loss and jnp.shape(losses := loss(errors, errors)) != errors.shape:
            raise ValueError(f"loss must be elementwise, but gave shape {jnp.shape(losses)} for {errors.shape}")
        if isinstance(recipe.optimizer, str):
            return loss and loss(errors, errors), recipe.schedule and recipe.schedule(jnp.int32(0))
        optimizer = recipe.build(rate if has_rate else None, None)
        extra = {"value": rate, "grad": iterate, "value_fn": lambda iterate: iterate.coef.sum()}
        return loss and loss(errors, errors), optimizer.update(iterate, optimizer.init(iterate), iterate, **extra)

    if isinstance(recipe.optimizer, str) and not recipe.schedule and not loss:
        return []
    return [
        each
        for each in jax.make_jaxpr(use)(Params(np.zeros(shape), np.zeros(shape[0])), np.zeros(())).consts
        if is_traced(each)
    ]


def _read_start(problem: Problem, frame: Preconditioner, init: Any, key: Any) -> Progress:
    start = Progress(Params(0 * frame.unit, 0 * frame.level_unit), None, np.int32(0), np.zeros(2, np.uint32))
    if (coef := problem.start(init)) is not None:
        intercept = as_numbers(init.intercept, "init")
        problem.option(abs(intercept), "the size of init's intercept", problem.shape[: not problem.single_target])
        intercept = intercept.astype(coef.dtype) if is_traced(intercept) else np.asarray(intercept, coef.dtype)
        start = start._replace(iterate=_as_iterate(problem, frame, Params(coef, intercept)))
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


def _as_iterate(problem: Problem, frame: Preconditioner, params: Params) -> Params:
    coef, sample = params.coef.reshape(problem.shape), problem.sample
    level = params.intercept.reshape(-1) + coef @ _x_mean(problem) - sample.moments.y_mean
    if problem.y_shift is not None:
        level = level - problem.y_shift
    return frame.iterate(Params(coef * sample.scale, level))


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
    problem: Problem, land: TrainingObjective, outcome: Run, lam: Array, l1_ratio: Array, status: Array, inputs: Any
) -> Run:
    """The solution's derivatives, where there is one solution and it was reached. All others are NaN."""
    point, unique = outcome.point, status == Status.CONVERGED.value
    if land.loss:
        point = at_minimum(land, point, unique)
    else:
        lams = jnp.asarray(lam, point.coef.dtype)[None]
        point = point._replace(
            coef=derivatives.differentiable(problem.sample, point.coef[None], lams, l1_ratio, unique=unique)[0]
        )
    return without_derivative(outcome, inputs)._replace(point=without_derivative(point, inputs, unless=unique))


def _report(status: Status, outcome: Run, limits: Limits, curvature: Curvature, step: Array, scaled: bool) -> None:
    unscaled = "" if scaled else "scale the columns and y (as precondition=True does), "
    if status == Status.DIVERGED:
        reached = (
            f"the objective reached {outcome.history[-1]:.3g}" if outcome.n_iter else "the objective is not finite"
        )
        raise DivergenceError(
            f"training diverged: {reached} after {outcome.n_iter} steps. To mend it, {unscaled}"
            f"lower learning_rate (gradient descent is safe here at {step:.2g}), or leave it out"
        )
    if status == Status.NOT_CONVERGED and limits.stops_early:
        advice = f'{unscaled}raise max_iter, decay the learning rate, or try optimizer="lbfgs"'
        if outcome.verdict.passed:  # but rounding leaves that in doubt
            advice = "X is too ill-conditioned for descent at so small a penalty, so use `elastic_net`"
        verdict = f"training did not converge in {outcome.n_iter} steps (optimality {outcome.verdict.optimality:.1e})"
        warn(f"{verdict}: {advice}", ConvergenceWarning)
    if status == Status.RANK_DEFICIENT:
        warn(
            f"X is rank-deficient (rank {curvature.rank} of {outcome.point.coef.shape[1]}): `ols` names the columns. "
            "Returning the solution of least norm",
            RankWarning,
        )
