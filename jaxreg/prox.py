"""The proximal operator of the L1 penalty, and the optax transformation that adds a penalty to any optimiser."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.core.arrays import Array, Number
from jaxreg.core.execution import precise
from jaxreg.penalties.base import Penalty
from jaxreg.penalties.l1 import soft_threshold
from jaxreg.penalties.reading import read_regulariser
from jaxreg.penalties.regulariser import Regulariser
from jaxreg.results import Params

if TYPE_CHECKING:  # optax is slow to import, and `soft_threshold` does not need it
    import optax

__all__ = ["ProximalState", "proximal", "soft_threshold"]


class ProximalState(NamedTuple):
    """The state of `proximal`. `solution` is the proximal point: the parameters to use, with exact zeros."""

    solution: Any
    inner: Any
    count: Array  # type: ignore[assignment]  # optax's name, though a tuple has a method of it


def proximal(
    optimizer: "optax.GradientTransformation",
    l1: Any,
    step_size: Number | Callable[[Array], Number],
    *,
    penalty: Penalty | None = None,
) -> "optax.GradientTransformationExtraArgs":
    """Make `optimizer` minimise f + Σ l1·|params|, given the gradients of the smooth part f alone.

    Thresholding after an Adam step solves another problem. Instead the optimiser is given the gradient
    mapping (x − prox(x − t∇f)) / t, which vanishes exactly at the solution.

    Args:
        optimizer: Any optax optimiser. For L-BFGS or a line search, pass f's `value` and `value_fn` to `update`
            as optax asks: the optimiser then sees the forward-backward envelope.
        l1: A pytree like the parameters, or one weight for every leaf. For `Params` that one weight, a number
            or (p,), is for `coef` alone.
        step_size: t, below 1 / (the largest curvature of f). With noisy gradients, give a decaying schedule.
        penalty: A norm P, to add P(l1·leaf) along the last axis of each leaf instead; for `Params`, of `coef`.

    Returns:
        An optax optimiser. Read the answer from `state.solution`: the parameters only approach its zeros.

    >>> import optax
    >>> optimizer, x = proximal(optax.sgd(1.0), l1=1.0, step_size=1.0), jnp.zeros(2)
    >>> _, state = optimizer.update(x - jnp.array([3.0, 0.5]), optimizer.init(x), x)
    >>> state.solution.tolist()
    [2.0, 0.0]
    """
    return with_regularisers(optimizer, lambda params: _regularisers_like(params, l1, penalty), step_size)


def with_regularisers(
    optimizer: "optax.GradientTransformation",
    regularisers_for: Callable[[Any], Any],
    step_size: Number | Callable[[Array], Number],
) -> "optax.GradientTransformationExtraArgs":
    """`proximal`, given what puts a `Regulariser` in the place of each leaf of the parameters."""
    import optax

    inner = optax.with_extra_args_support(optimizer)

    def init(params: Any) -> ProximalState:
        return ProximalState(params, inner.init(params), jnp.zeros((), jnp.int32))

    @precise
    def update(grads: Any, state: ProximalState, params: Any = None, **extra: Any) -> tuple[Any, ProximalState]:
        if params is None:
            raise ValueError("proximal needs the parameters: call update(grads, state, params)")
        regularisers = regularisers_for(params)
        t = step_size(state.count) if callable(step_size) else step_size
        solution = optax.tree.cast_like(proximal_point(params, grads, regularisers, t), params)
        if searches_lines(state.inner) and "value_fn" in extra:
            envelope = _envelope(extra["value_fn"], regularisers, t)
            value, direction = jax.value_and_grad(envelope)(params)
            extra |= {"value": value, "grad": direction, "value_fn": envelope}
        else:
            direction = jax.tree.map(lambda x, g, each: each.gradient_mapping(x, g, t), params, grads, regularisers)
        updates, inner_state = inner.update(optax.tree.cast_like(direction, grads), state.inner, params, **extra)
        return updates, ProximalState(solution, inner_state, optax.safe_increment(state.count))

    return optax.GradientTransformationExtraArgs(init, update)


def proximal_point(params: Any, grads: Any, regularisers: Any, step_size: Number) -> Any:
    """A gradient step, then the prox, for each leaf."""
    return jax.tree.map(lambda x, g, each: each.proximal_step(x, g, step_size), params, grads, regularisers)


def _regularisers_like(params: Any, l1: Any, penalty: Penalty | None) -> Any:
    """A `Regulariser` in the place of each leaf of `params`."""

    def for_leaf(x: Array, weight: Number, penalty: Penalty | None) -> Regulariser:
        weights = jnp.broadcast_to(jnp.asarray(weight, jnp.result_type(x)), jnp.shape(x))
        return read_regulariser(penalty, weights, 0, weights.dtype, jnp.atleast_1d(weights).shape[-1])

    if jax.tree.structure(l1) != jax.tree.structure(params):  # type: ignore[operator]
        l1 = Params(l1, np.zeros(())) if isinstance(params, Params) else jax.tree.broadcast(l1, params)
    if isinstance(params, Params):
        return Params(*map(for_leaf, params, l1, (penalty, None)))  # type: ignore[arg-type]
    return jax.tree.map(lambda x, weight: for_leaf(x, weight, penalty), params, l1)


def searches_lines(state: Any) -> bool:
    """Whether this is the state of an optimiser that needs its gradient to be that of a value."""
    import optax

    kinds = optax.ScaleByLBFGSState, optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState
    return any(isinstance(node, kinds) for node in jax.tree.leaves(state, lambda node: isinstance(node, kinds)))


def _envelope(smooth: Callable[[Any], Array], regularisers: Any, t: Number) -> Callable[[Any], Array]:
    """min over z of f(x) + ∇f(x)·(z − x) + ‖z − x‖² / 2t + penalty(z): smooth, with the minimisers of f + penalty."""

    def model(x: Array, g: Array, regulariser: Regulariser, z: Array) -> Array:
        return (g * (z - x) + (z - x) ** 2 / (2 * regulariser.steps(t)) + regulariser.terms(z)).sum()

    def envelope(params: Any) -> Array:
        value, grads = jax.value_and_grad(smooth)(params)
        best = lax.stop_gradient(proximal_point(params, grads, regularisers, t))
        gain = sum(jax.tree.leaves(jax.tree.map(model, params, grads, regularisers, best)))
        penalised = sum(jax.tree.leaves(jax.tree.map(lambda _, each: each.is_nonsmooth(), params, regularisers))) > 0
        return value + jnp.where(penalised, gain, 0).astype(value.dtype)

    return envelope
