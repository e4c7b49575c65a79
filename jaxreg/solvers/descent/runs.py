"""A whole run of the loop: at once under a transform, and otherwise in slices, between which Python has its turn."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from jaxreg.core.arrays import Array, Count, Flag, absolute, aligned_zeros, namespace, take
from jaxreg.core.execution import compiled, on_device_of
from jaxreg.results import Params
from jaxreg.solvers.descent.loop import Block, Plan, Record, Task, build_optimizer, take_steps
from jaxreg.solvers.descent.objective import TrainingObjective
from jaxreg.solvers.descent.state import (
    Checkpoint,
    Progress,
    State,
    as_stored,
    blank_optimizer,
    first_state,
    fresh_optimizer,
    is_like,
    restored,
)

_DIVERGED_ABOVE = 1e3  # times `State.reference`, for a run that has ended
_SLICE_SECONDS = 0.3
_FIRST_SLICE_WORK = 10**8  # in numbers read: about as long, on one core
_MOST_STEPS, _MOST_PATH = 2**15, 2**17  # in the record of one slice: steps, and coefficients
_LARGE = 2**16  # numbers in an array that is worth aligning

# Given the state, how many turns to take next and on which of a loader's batches.
Source = Callable[[Task, State], tuple[int, Block | None]]
# Given the number of a slice's first step and its record, the step at which to stop, if any.
Observer = Callable[[int, Record], int | None]


class Run(NamedTuple):
    chosen: Checkpoint  # the last step, or with validation the best
    diverged: Array
    unfinished: Flag  # nothing but `max_iter` ended it
    n_iter: Count
    earlier_steps: Count  # of the runs that it resumes
    history: Record  # after each step; under a transform, padded with the last
    best_loss: Array | None = None


@compiled("plan")
def descend(task: Task, start: Progress, plan: Plan) -> Run:
    """Take up to `task.limits.max_iter` < `plan.capacity` steps."""
    optimizer = build_optimizer(task, plan.spec)
    fresh = fresh_optimizer(optimizer, start.iterate)
    if is_like(start.optimizer, as_stored(fresh)):
        start = start._replace(optimizer=restored(start.optimizer, fresh))
    else:
        start = start._replace(optimizer=fresh, steps=np.int32(0))
    state = first_state(start, _null_objective(task.objective), _shuffled_rows(task, plan), task.validation is not None)
    state, record = take_steps(task, plan, optimizer, fresh, state, None, None)
    n_iter = state.last.progress.steps - start.steps
    history = take(record, jnp.minimum(jnp.arange(1, plan.capacity), n_iter))
    return _ended(task, as_stored(state), n_iter, history, history.objective[-1])


def descend_in_slices(
    task: Task,
    start: Progress,
    plan: Plan,
    observe: Observer,
    source: Source | None,
    X: jax.Array | None,
    keep_path: bool,
) -> Run:
    """The same for concrete arrays, on the device of X if there is one. Every slice runs one compiled program.

    Unless `keep_path`, any points that the plan records are only for `observe`.
    """
    coef = start.iterate.coef
    blank = blank_optimizer(plan.spec, task.rate is not None, task.objective.is_smooth, coef.shape, coef.dtype)
    afresh = np.bool_(not is_like(start.optimizer, blank))
    optimizer, steps = (blank, 0) if afresh else (restored(start.optimizer, blank), start.steps)
    start = start._replace(optimizer=optimizer, steps=np.int32(int(steps)))
    state = first_state(start, np.zeros((), coef.dtype), _shuffled_rows(task, plan), task.validation is not None)
    source = source or _timed_slices(task, plan)
    # The data is put where the program reads it once, and not for each slice.
    task = jax.tree.map(_aligned, task) if X is None else on_device_of(X, lambda task: task)(task)
    run_slice = functools.partial(_slice if X is None else on_device_of(X, _slice), plan=plan)

    def advance(state: State, turns: int, block: Block | None) -> tuple[State, Record]:
        after, record = run_slice(task, state, afresh, np.int32(int(state.clock) + min(turns, plan.capacity)), block)
        if X is not None:
            after, record = jax.tree.map(np.asarray, (after, record))
        return after, jax.tree.map(lambda each: each[: after.clock - state.clock].copy(), record)

    records, stop = [], None
    while state.running:
        turns, block = source(task, state)
        after, record = advance(state, turns, block)
        if stop is None and (stop := observe(int(state.clock), record)) is not None:
            # The slice has gone further, so it is run again up to that step, which then becomes the last.
            after, record = advance(state, stop - int(state.clock), block)
            task = task._replace(limits=task.limits._replace(max_iter=np.int32(stop)))
        state = after
        records.append(record if keep_path else record._replace(point=None))
    record = records[0] if len(records) == 1 else jax.tree.map(lambda *parts: np.concatenate(parts), *records)
    run = _ended(task, state, state.clock - 1, take(record, np.s_[1:]), record.objective[-1])
    return run._replace(unfinished=bool(run.unfinished) and stop is None)


def slice_capacity(shape: tuple[int, int], keep_path: bool) -> int:
    """It does not depend on `max_iter`, so that a new one compiles nothing."""
    return min(max(_MOST_PATH // (shape[0] * shape[1]), 16), _MOST_STEPS // 8) if keep_path else _MOST_STEPS


@compiled("plan")
def _slice(task: Task, state: State, afresh: Flag, until: Count, block: Block | None, plan: Plan) -> Any:
    """The first slice differs from the others only in its values, so they all share this program."""
    optimizer, progress, is_first = build_optimizer(task, plan.spec), state.last.progress, state.clock == 0
    fresh = fresh_optimizer(optimizer, progress.iterate)
    saved = optax.tree.where(afresh & is_first, as_stored(fresh), progress.optimizer)
    last = state.last._replace(progress=progress._replace(optimizer=restored(saved, fresh)))
    reference = lax.cond(is_first, lambda: _null_objective(task.objective), lambda: state.reference)
    best = state.best and state.best._replace(checkpoint=restored(state.best.checkpoint, last))
    state = state._replace(last=last, best=best, reference=reference)
    return as_stored(take_steps(task, plan, optimizer, fresh, state, until, block))


def _ended(task: Task, state: State, n_iter: Count, history: Record, value: Array) -> Run:
    diverged = ~(absolute(value) <= _DIVERGED_ABOVE * state.reference) | namespace(value).isinf(value)
    unfinished, best = ~state.last.verdict.passed, state.best
    run = Run(state.last, diverged, unfinished, n_iter, state.last.progress.steps - n_iter, history)
    if best is None or task.validation is None:
        return run
    unfinished &= best.waited < task.validation.patience
    return run._replace(chosen=best.checkpoint, unfinished=unfinished, best_loss=best.loss)


def _null_objective(objective: TrainingObjective) -> Array:
    point = Params(0 * objective.xty, 0 * objective.y_sd)
    least = jnp.where(objective.variance > 0, objective.variance / 2, 1)
    return objective.total(point, jnp.maximum(jnp.abs(objective.smooth(point)), least))


def _shuffled_rows(task: Task, plan: Plan) -> int | None:
    return len(rows.y) if plan.batch_size and (rows := task.objective.examples) else None


def _timed_slices(task: Task, plan: Plan) -> Source:
    """The first slice's length follows from the size of a step, and each later one's from the speed of the last."""
    objective, (k, p) = task.objective, task.objective.xty.shape
    work = k * (20 * p + sum(each.size for each in objective.operator or ())) + 1000
    if objective.examples is not None:
        work += (plan.batch_size or len(objective.examples.y)) * k * (p + 20)
    if task.validation is not None and not plan.batch_size:
        work += k * sum(each.size for each in jax.tree.leaves(task.validation.rows))
    estimate, previous = _FIRST_SLICE_WORK // work, None

    def source(_: Task, state: State) -> tuple[int, None]:
        nonlocal previous
        turns, clock, now = estimate, int(state.clock), time.perf_counter()
        if previous is not None:
            per_second = (clock - previous[0]) / max(now - previous[1], 1e-6)
            # The floor keeps a cost that every slice pays from shrinking them to nothing.
            turns = max(int(_SLICE_SECONDS * per_second), estimate // 64)
        previous = clock, now
        return max(turns, 1), None

    return source


def _aligned(array: Array) -> Array:
    if not isinstance(array, np.ndarray) or array.size < _LARGE:
        return array
    if array.flags.c_contiguous and array.ctypes.data % 64 == 0:
        return array
    copy = aligned_zeros(array.shape, array.dtype)
    copy[...] = array
    return copy
