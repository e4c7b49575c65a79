"""The training loop: `jax.grad`, any optax optimiser and a proximal step, compiled as one `while_loop`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from jaxreg.core.arrays import Array, Count, Flag, take
from jaxreg.core.control import across_lanes, fall_back
from jaxreg.prox import proximal_point, searches_lines, with_regularisers
from jaxreg.results import Params
from jaxreg.solvers.descent.objective import Examples, TrainingObjective, Verdict
from jaxreg.solvers.descent.optimizers import OptimizerSpec, StepSizes
from jaxreg.solvers.descent.shuffle import shuffled
from jaxreg.solvers.descent.state import Best, Checkpoint, Progress, State, unjudged

_STOP_ABOVE = 1e20  # times `State.reference`


class Limits(NamedTuple):
    max_iter: Count
    stops_early: Flag
    gap_tol: Array
    error_tol: Any  # None until the precision is known


class Validation(NamedTuple):
    rows: Examples
    patience: Count
    counts_start: Flag  # whether the point before the first step may be the best


class Task(NamedTuple):
    """The arrays that stay the same from step to step."""

    objective: TrainingObjective
    step_sizes: StepSizes
    rate: Array | None
    limits: Limits
    validation: Validation | None


class Plan(NamedTuple):
    """What selects a compiled loop."""

    spec: OptimizerSpec
    batch_size: int | None
    capacity: int  # of the `Record`
    keep_path: bool


class Assessment(NamedTuple):
    value: Array
    point: Params
    verdict: Verdict


class Block(NamedTuple):
    """A loader's batches for the next few steps."""

    batches: Examples  # with a leading axis
    begins_epoch: Flag
    assessment: Assessment  # of the first step, on all the rows
    is_assessed: Flag  # if not, that is a placeholder


class Record(NamedTuple):
    """What is kept of each step, along a leading axis. Step 0 is the start."""

    objective: Array
    validation: Array | None  # NaN where it was not checked
    point: Params | None


def build_optimizer(task: Task, spec: OptimizerSpec) -> optax.GradientTransformationExtraArgs:
    objective, optimizer = task.objective, spec.build(task.rate, task.step_sizes)
    if objective.is_smooth:
        return optimizer
    # With noisy gradients the threshold is biased in proportion to its step, so that decays too.
    return with_regularisers(optimizer, lambda _: objective.preconditioned_regularisers(), task.step_sizes.schedule())


def take_steps(
    task: Task, plan: Plan, optimizer: Any, fresh: Any, first: State, until: Count | None, block: Block | None
) -> tuple[State, Record]:
    """Go on until the run ends, or its clock is at `until`. Each turn judges the iterate, then moves it if need be."""
    objective, limits, validation = task.objective, task.limits, task.validation
    key, earlier_steps = first.last.progress.key, first.last.progress.steps - first.clock

    def advance(carry: tuple[State, Record]) -> tuple[State, Record]:
        (state, record), clock = carry, carry[0].clock
        progress, turn = state.last.progress, clock - first.clock
        if block is None:
            order, batch, due = _next_batch(objective.examples, plan.batch_size, key, earlier_steps + clock, state)
        else:
            order, batch, due = None, take(block.batches, turn), block.begins_epoch & (turn == 0)
        smooth, grads = jax.value_and_grad(objective.preconditioned)(progress.iterate, batch)

        due = due | (clock == limits.max_iter) | (validation is not None and clock == 0)
        value, point, verdict = _assess(task, progress, batch, due, block, turn)
        reference = jnp.where(clock == 0, jnp.maximum(jnp.abs(value), state.reference), state.reference)
        bounded = jnp.abs(value) <= _STOP_ABOVE * reference
        running = state.running & bounded & (clock < limits.max_iter) & ~(limits.stops_early & verdict.passed)
        best, held_out = state.best, None
        if validation is not None and best is not None:
            due = state.running & (due | ~running)
            held_out = _validation_loss(objective, validation.rows, point, due)
            counts = due & ((clock > 0) | validation.counts_start | ~running)
            # On minibatches the objective is too noisy to say whether the optimiser has overshot.
            trained = value if batch is None else jnp.zeros_like(value)
            best = _keep_best(best, Checkpoint(progress, point, verdict), held_out, trained, counts)
            running &= best.waited < validation.patience
        entry = Record(value, held_out, point if plan.keep_path else None)
        record = jax.tree.map(lambda kept, new: lax.dynamic_update_index_in_dim(kept, new, turn, 0), record, entry)

        updates, optimizer_state = optimizer.update(
            grads,
            progress.optimizer,
            progress.iterate,
            value=smooth,
            grad=grads,
            value_fn=lambda x: objective.preconditioned(x, batch),
        )
        moved = optax.apply_updates(progress.iterate, updates), optax.tree.cast_like(optimizer_state, fresh)
        if searches_lines(fresh):  # at the solution L-BFGS divides rounding by rounding: begin it again
            moved = optax.tree.where(jnp.isfinite(optax.tree.norm(updates)), moved, (progress.iterate, fresh))
        progress = optax.tree.where(running, Progress(*moved, progress.steps + 1, progress.key), progress)
        last = Checkpoint(progress, point, verdict)
        if until is None:  # under `vmap`, a lane that has ended still takes its turns
            last = Checkpoint(progress, *optax.tree.where(state.running, last[1:], state.last[1:]))
        return State(last, best, running, clock + 1, order, reference), record

    def goes_on(carry: tuple[State, Record]) -> Flag:
        # One predicate for all lanes: with one each, `vmap` would copy the whole record at every step.
        state = carry[0]
        return across_lanes(jnp.any, state.running) if until is None else state.running & (state.clock < until)

    like = Record(first.reference, first.best and first.reference, first.last.point if plan.keep_path else None)
    empty = jax.tree.map(lambda each: jnp.zeros((plan.capacity, *each.shape), each.dtype), like)
    return lax.while_loop(goes_on, advance, (first, empty))


def point_of(task: Task, iterate: Params, grads: Params | None = None, steps: Count = 0) -> Params:
    """The point that an iterate stands for: with a penalty its proximal point, which has the exact zeros."""
    objective = task.objective
    if not objective.is_smooth:
        regularisers = objective.preconditioned_regularisers()
        grads = jax.grad(objective.preconditioned)(iterate) if grads is None else grads
        sparse = proximal_point(iterate, grads, regularisers, task.step_sizes.full_step * task.step_sizes.fade(steps))
        iterate = optax.tree.where(objective.regulariser.is_nonsmooth(), sparse, iterate)
    point, bounds = objective.preconditioner.point(iterate), objective.regulariser.bounds
    return point if bounds is None else point._replace(coef=bounds.snapped(point.coef))


def _assess(
    task: Task, progress: Progress, batch: Examples | None, due: Flag, block: Block | None, turn: Count
) -> Assessment:
    """On minibatches a verdict is given only when it is `due`."""
    objective, limits, iterate = task.objective, task.limits, progress.iterate

    def thorough() -> Assessment:
        point = point_of(task, iterate, steps=progress.steps)
        smooth, gradient = objective.smooth_and_gradient(point)
        verdict = objective.judge(point, gradient, limits.gap_tol, limits.error_tol)
        return Assessment(objective.total(point, smooth), point, verdict)

    if batch is None:
        return thorough()
    # A custom loss has no summary, and all the rows would cost an epoch: the batch's loss stands in.
    by_batch = objective.operator is None
    point = objective.preconditioner.point(iterate) if by_batch else point_of(task, iterate)
    value = objective.total(point, objective.smooth(point, batch if by_batch else None))
    quick = Assessment(value, point, unjudged(value))
    if by_batch and block is not None:
        return optax.tree.where(block.is_assessed & (turn == 0), block.assessment, quick)
    return fall_back(due, lambda: thorough()._replace(value=value), lambda: quick)


def _validation_loss(objective: TrainingObjective, rows: Examples, point: Params, due: Flag) -> Array:
    def mean_loss() -> Array:
        losses = objective.loss.value(rows.predict(point), rows.y)
        return rows.mean(jnp.where(rows.row_weights[:, None] > 0, losses, 0)).sum()

    return fall_back(due, mean_loss, lambda: jnp.full((), jnp.nan, point.coef.dtype))


def _keep_best(best: Best, here: Checkpoint, loss: Array, objective: Array, counts: Flag) -> Best:
    """Momentum overshoots and swings back, and to stop at the first swing can leave a loss many times the least.

    So no patience is spent while the validation loss is falling again, or the objective is above that of the best step.
    """
    overfits = ~(loss < best.latest) & (objective <= best.objective)
    waiting = best._replace(latest=loss, waited=best.waited + overfits)
    checked = optax.tree.where(loss < best.loss, Best(here, loss, objective, loss, 0 * best.waited), waiting)
    return optax.tree.where(counts, checked, best)


def _next_batch(
    examples: Examples | None, size: int | None, key: Array, step: Count, state: State
) -> tuple[Array | None, Examples | None, Flag]:
    """The epoch's order, this step's batch, and whether it is the first. Rows left over sit the epoch out."""
    if size is None or examples is None:
        return None, None, True
    n = len(examples.y)
    epoch, position = jnp.divmod(step, n // size)

    def shuffle() -> Array:
        epoch_key = jax.random.fold_in(jax.random.wrap_key_data(jnp.asarray(key), impl="threefry2x32"), epoch)
        return shuffled(epoch_key, n)

    order: Any = fall_back((position == 0) | (state.clock == 0), shuffle, lambda: state.order)
    return order, examples.batch(lax.dynamic_slice_in_dim(order, position * size, size)), position == 0
