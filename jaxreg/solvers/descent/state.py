"""What the training loop carries from step to step, and the optimiser's state in a form that can be stored."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import Array, Count, Flag, namespace
from jaxreg.core.execution import eagerly
from jaxreg.prox import proximal
from jaxreg.results import Params
from jaxreg.solvers.descent.objective import Verdict
from jaxreg.solvers.descent.optimizers import OptimizerSpec, StepSizes
from jaxreg.stored import stored


@stored
class Progress(NamedTuple):
    """All that the next step depends on."""

    iterate: Params
    optimizer: Any  # optax's state; None to begin afresh
    steps: Count  # in this run and those that it resumes
    key: Array  # (2,) uint32; with the epoch's number it fixes the order of the rows


class Checkpoint(NamedTuple):
    """A step that could be returned."""

    progress: Progress
    point: Params  # that the iterate stands for
    verdict: Verdict


class Best(NamedTuple):
    """The step of least validation loss so far."""

    checkpoint: Checkpoint
    loss: Array
    objective: Array  # on the training rows
    latest: Array  # the validation loss at the last check
    waited: Count  # checks since the best that looked like overfitting


class State(NamedTuple):
    """While it is `running`, the point and the verdict are those of the step before `last.progress`."""

    last: Checkpoint
    best: Best | None
    running: Flag
    clock: Count  # the same in every lane of a `vmap`, so that what follows from it is not batched
    order: Array | None  # of the rows in this epoch
    reference: Array  # the size of the objective at the start, or of the null model's if that is more


def first_state(start: Progress, null: Array, rows: int | None, validates: bool) -> State:
    """`rows` is how many are shuffled. It is in NumPy arrays if `null` is."""
    xp = namespace(null)
    last = Checkpoint(start, start.iterate, unjudged(null))
    unknown = xp.full((), np.inf, null.dtype)
    best = Best(last, unknown, unknown, unknown, np.int32(0)) if validates else None
    return State(last, best, np.True_, np.int32(0), None if rows is None else xp.zeros(rows, np.int32), null)


def unjudged(like: Array) -> Verdict:
    return Verdict(namespace(like).full((), np.inf, like.dtype), namespace(like).zeros((), bool))


def fresh_optimizer(optimizer: Any, iterate: Params) -> Any:
    """Some optimisers start in JAX's default precision, whatever that of the parameters."""
    leaves, dtype = jax.tree.map(jnp.asarray, optimizer.init(iterate)), iterate.coef.dtype
    return jax.tree.map(lambda x: x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x, leaves)


@functools.lru_cache(maxsize=64)
def blank_optimizer(spec: OptimizerSpec, has_rate: bool, is_smooth: bool, shape: tuple[int, int], dtype: Any) -> Any:
    """Zeros in the shape of the optimiser's stored state, found without compiling."""

    def fresh(iterate: Params, one: Array) -> Any:
        optimizer = spec.build(one if has_rate else None, StepSizes(one, one, one, one))
        return as_stored(fresh_optimizer(optimizer if is_smooth else proximal(optimizer, one, one), iterate))

    with eagerly():
        shapes = jax.eval_shape(fresh, Params(np.zeros(shape, dtype), np.zeros(shape[0], dtype)), np.ones((), dtype))
    return jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), shapes)


def is_like(saved: Any, fresh: Any) -> bool:
    """Whether a stored state is one that the optimiser of the `fresh` one could have left."""

    def layout(state: Any) -> Any:
        return jax.tree.structure(state), [np.shape(leaf) for leaf in jax.tree.leaves(state)]

    return saved is not None and layout(saved) == layout(fresh)


def as_stored(tree: Any) -> Any:
    """NumPy cannot hold the typed random key that a noisy optimiser keeps."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, tree)


def restored(saved: Any, like: Any) -> Any:
    """The inverse of `as_stored`, in the types of `like`."""

    def restore(saved: Array, like: Array) -> Array:
        if _is_key(like):
            return jax.random.wrap_key_data(jnp.asarray(saved), impl=jax.random.key_impl(like))
        return namespace(like).asarray(saved, like.dtype)

    return jax.tree.map(restore, saved, like)


def _is_key(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
