"""The training loop: `jax.grad`, any optax optimiser and a proximal step, compiled as one `while_loop`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from jaxreg.core.arrays import Array, Count, Flag
from jaxreg.core.control import fall_back
from jaxreg.core.execution import compiled
from jaxreg.prox import proximal, proximal_point, regularisers_like, searches_lines
from jaxreg.results import Params
from jaxreg.solvers.descent.objective import Examples, TrainingObjective, Verdict
from jaxreg.solvers.descent.optimizers import OptimizerSpec, StepSizes
from jaxreg.solvers.descent.shuffle import shuffled
from jaxreg.stored import stored

# As multiples of the objective at the start: where a run is stopped, and where one that has ended has diverged.
_STOP_ABOVE, _DIVERGED_ABOVE = 1e20, 1e3


@stored
class Progress(NamedTuple):
    """All that the next step depends on."""

    iterate: Params
    optimizer: Any  # optax's state; None to begin afresh
    steps: Count  # in this run and those that it resumes
    key: Array  # (2,) uint32; with the epoch's number it fixes the order of the rows


class Limits(NamedTuple):
    max_iter: Count
    stops_early: Flag
    gap_tol: Array
    error_tol: Any  # None until the precision is known


class Run(NamedTuple):
    progress: Progress
    point: Params
    verdict: Verdict
    diverged: Array
    n_iter: Array
    history: Array  # (capacity,) the objective after each step, padded with its last value


class _Carry(NamedTuple):
    progress: Progress
    verdict: Verdict
    running: Flag
    clock: Array  # the same in every lane of a `vmap`, so that what follows from it is not batched
    order: Array | None
    history: Array


@compiled("spec", "batch_size", "capacity")
def descend(
    objective: TrainingObjective,
    step_sizes: StepSizes,
    rate: Array | None,
    start: Progress,
    limits: Limits,
    spec: OptimizerSpec,
    batch_size: int | None,
    capacity: int,
) -> Run:
    """Take up to `limits.max_iter` ≤ `capacity` steps. Each pass judges the iterate, then moves it if need be."""
    optimizer = spec.build(rate, step_sizes)
    if not objective.is_smooth:
        # With noisy gradients the threshold is biased in proportion to its step, so that decays too.
        optimizer = proximal(
            optimizer, objective.preconditioned_l1(), step_sizes.schedule(), penalty=objective.regulariser.penalty
        )
    fresh = _in_precision(optimizer.init(start.iterate), step_sizes.most.dtype)
    start = _resume(start, fresh)
    null = objective.total(*_null_model(objective))

    def advance(carry: _Carry) -> _Carry:
        progress, clock = carry.progress, carry.clock
        order, batch, epoch_begins = _next_batch(objective.examples, batch_size, start.key, start.steps + clock, carry)
        smooth, grads = jax.value_and_grad(objective.preconditioned)(progress.iterate, batch)

        value, verdict = _assess(
            objective, step_sizes, limits, progress.iterate, batch, epoch_begins | (clock == limits.max_iter)
        )
        history = lax.dynamic_update_index_in_dim(carry.history, value, clock, 0)
        bounded = jnp.abs(value) <= _STOP_ABOVE * jnp.maximum(jnp.abs(history[0]), null)
        running = carry.running & bounded & (clock < limits.max_iter) & ~(limits.stops_early & verdict.passed)

        updates, state = optimizer.update(
            grads,
            progress.optimizer,
            progress.iterate,
            value=smooth,
            grad=grads,
            value_fn=lambda x: objective.preconditioned(x, batch),
        )
        moved = optax.apply_updates(progress.iterate, updates), optax.tree.cast_like(state, fresh)
        if searches_lines(fresh):  # at the solution L-BFGS divides rounding by rounding: begin it again
            moved = optax.tree.where(jnp.isfinite(optax.tree.norm(updates)), moved, (progress.iterate, fresh))
        progress = optax.tree.where(running, Progress(*moved, progress.steps + 1, progress.key), progress)
        return _Carry(
            progress, optax.tree.where(carry.running, verdict, carry.verdict), running, clock + 1, order, history
        )

    order = (
        None if batch_size is None or objective.examples is None else jnp.zeros(len(objective.examples.y), jnp.int32)
    )
    first = _Carry(start, _unjudged(null), True, jnp.int32(0), order, jnp.zeros(capacity + 1, null.dtype))
    # One predicate for all lanes: with one each, `vmap` would copy the whole history at every step.
    end = lax.while_loop(lambda carry: fall_back(carry.running, lambda: True, lambda: False), advance, first)

    n_iter = jnp.subtract(end.progress.steps, start.steps)
    history = end.history[jnp.minimum(jnp.arange(1, capacity + 1), n_iter)]
    diverged = ~(jnp.abs(history[-1]) <= _DIVERGED_ABOVE * jnp.maximum(jnp.abs(end.history[0]), null)) | jnp.isinf(
        history[-1]
    )
    progress = end.progress._replace(optimizer=jax.tree.map(_as_plain, end.progress.optimizer))
    return Run(progress, _answer(objective, step_sizes, progress.iterate), end.verdict, diverged, n_iter, history)


def _answer(objective: TrainingObjective, step_sizes: StepSizes, iterate: Params) -> Params:
    """The point that an iterate stands for: with a penalty its proximal point, which has the exact zeros."""
    if not objective.is_smooth:
        regularisers = regularisers_like(iterate, objective.preconditioned_l1(), objective.regulariser.penalty)
        sparse = proximal_point(
            iterate, jax.grad(objective.preconditioned)(iterate), regularisers, step_sizes.full_step
        )
        iterate = optax.tree.where(objective.regulariser.l1.any(), sparse, iterate)
    return objective.preconditioner.point(iterate)


def _assess(
    objective: TrainingObjective,
    step_sizes: StepSizes,
    limits: Limits,
    iterate: Params,
    batch: Examples | None,
    due: Flag,
) -> tuple[Array, Verdict]:
    """The objective and the verdict. On minibatches a verdict is given only when it is `due`."""

    def thorough() -> tuple[Array, Verdict]:
        point = _answer(objective, step_sizes, iterate)
        smooth, gradient = objective.smooth_and_gradient(point)
        return objective.total(point, smooth), objective.judge(point, gradient, limits.gap_tol, limits.error_tol)

    if batch is None:
        return thorough()
    # A custom loss has no summary, and all the rows would cost an epoch: the batch's loss stands in.
    by_batch = objective.operator is None
    point = objective.preconditioner.point(iterate) if by_batch else _answer(objective, step_sizes, iterate)
    value = objective.total(point, objective.smooth(point, batch if by_batch else None))
    return value, fall_back(due, lambda: thorough()[1], lambda: _unjudged(value))


def _next_batch(
    examples: Examples | None, size: int | None, key: Array, step: Array, carry: _Carry
) -> tuple[Array | None, Examples | None, Flag]:
    """The epoch's order, this step's batch, and whether it is the first. Rows left over sit the epoch out."""
    if size is None or examples is None:
        return None, None, True
    n = len(examples.y)
    epoch, position = jnp.divmod(step, n // size)

    def shuffle() -> Array:
        epoch_key = jax.random.fold_in(jax.random.wrap_key_data(jnp.asarray(key), impl="threefry2x32"), epoch)
        return shuffled(epoch_key, n)

    order: Any = fall_back((position == 0) | (carry.clock == 0), shuffle, lambda: carry.order)
    return order, examples.batch(lax.dynamic_slice_in_dim(order, position * size, size)), position == 0


def _null_model(objective: TrainingObjective) -> tuple[Params, Array]:
    point = Params(0 * objective.xty, 0 * objective.y_sd)
    return point, jnp.maximum(
        jnp.abs(objective.smooth(point)), jnp.where(objective.variance > 0, objective.variance / 2, 1)
    )


def _unjudged(like: Array) -> Verdict:
    return Verdict(jnp.full((), jnp.inf, like.dtype), jnp.zeros((), bool))


def _resume(start: Progress, fresh: Any) -> Progress:
    """Keep the optimiser's state if it is one that this optimiser could have left."""
    if _layout(start.optimizer) != _layout(jax.tree.map(_as_plain, fresh)):
        return start._replace(optimizer=fresh, steps=jnp.int32(0))

    def restore(saved: Array, like: Array) -> Array:
        if _is_key(like):
            return jax.random.wrap_key_data(jnp.asarray(saved), impl=jax.random.key_impl(like))
        return jnp.asarray(saved, like.dtype)

    return start._replace(optimizer=jax.tree.map(restore, start.optimizer, fresh))


def _layout(state: Any) -> Any:
    return jax.tree.structure(state), [jnp.shape(leaf) for leaf in jax.tree.leaves(state)]


def _in_precision(state: Any, dtype: Any) -> Any:
    """Some optimisers start in JAX's default precision, whatever that of the parameters."""
    leaves = jax.tree.map(jnp.asarray, state)
    return jax.tree.map(lambda x: x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x, leaves)


def _is_key(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _as_plain(leaf: Array) -> Array:
    """NumPy cannot hold the typed random key that a noisy optimiser keeps."""
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf
