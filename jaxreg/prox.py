"""The proximal operator of the L1 penalty, and the optax transformation built on it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxreg.core.arrays import Array
from jaxreg.core.execution import precise
from jaxreg.results import Params

if TYPE_CHECKING:  # the L1 solvers import this file, and need no optax
    import optax


def soft_threshold(x: Array, threshold: Array, *, positive: Array = False) -> Array:
    """sign(x)·max(|x| − threshold, 0), the minimiser of (z − x)²/2 + threshold·|z|; over z ≥ 0 if `positive`.

    >>> soft_threshold(jnp.array([-3.0, 0.5, 2.0]), 1.0).tolist()
    [-2.0, 0.0, 1.0]
    """
    return x - jnp.clip(x, jnp.where(positive, -jnp.inf, -threshold), threshold)


def proximal_point(params: Any, grads: Any, l1: Any, step_size: Array) -> Any:
    """A gradient step, then the soft threshold. The first three are pytrees of one structure."""
    return jax.tree.map(lambda x, g, weight: soft_threshold(x - step_size * g, step_size * weight), params, grads, l1)


class ProximalState(NamedTuple):
    solution: Any  # the proximal point: the parameters to use, with exact zeros
    inner: Any
    count: Array


def proximal(
    optimizer: "optax.GradientTransformation", l1: Any, step_size: Array | Callable[[Array], Array]
) -> "optax.GradientTransformationExtraArgs":
    """Make `optimizer` minimise f + Σ l1·|params|, given the gradients of the smooth part f alone.

    Thresholding after an Adam step solves another problem. Instead the optimiser is given the gradient
    mapping (x − prox(x − t∇f)) / t, which vanishes exactly at the solution. Read the answer from
    `state.solution`: the parameters themselves only approach its zeros.

    `l1` is a pytree like the parameters, or one weight for every leaf; for `Params` that one weight, a
    number or (p,), is for `coef` alone. `step_size` is t, below 1 / (the largest curvature of f); with
    noisy gradients, give a decaying schedule. For L-BFGS or a line search, pass f's `value` and `value_fn`
    to `update` as optax asks: the optimiser then sees the forward-backward envelope.

    >>> import optax
    >>> optimizer, x = proximal(optax.sgd(1.0), l1=1.0, step_size=1.0), jnp.zeros(2)
    >>> _, state = optimizer.update(x - jnp.array([3.0, 0.5]), optimizer.init(x), x)
    >>> state.solution.tolist()
    [2.0, 0.0]
    """
    import optax

    inner = optax.with_extra_args_support(optimizer)

    def init(params: Any) -> ProximalState:
        return ProximalState(params, inner.init(params), jnp.zeros((), jnp.int32))

    @precise
    def update(grads: Any, state: ProximalState, params: Any = None, **extra: Any) -> tuple[Any, ProximalState]:
        if params is None:
            raise ValueError("proximal needs the parameters: call update(grads, state, params)")
        weights, t = _weights_like(params, l1), step_size(state.count) if callable(step_size) else step_size
        solution = optax.tree.cast_like(proximal_point(params, grads, weights, t), params)
        if searches_lines(state.inner) and "value_fn" in extra:
            envelope = _envelope(extra["value_fn"], weights, t)
            value, direction = jax.value_and_grad(envelope)(params)
            extra |= {"value": value, "grad": direction, "value_fn": envelope}
        else:
            # The gradient mapping, in a form without the cancellation in x − prox(…).
            direction = jax.tree.map(lambda x, g, w: g + jnp.clip(x / t - g, -w, w), params, grads, weights)
        updates, inner_state = inner.update(optax.tree.cast_like(direction, grads), state.inner, params, **extra)
        return updates, ProximalState(solution, inner_state, optax.safe_increment(state.count))

    return optax.GradientTransformationExtraArgs(init, update)


def searches_lines(state: Any) -> bool:
    """Whether this is the state of an optimiser that needs its gradient to be that of a value."""
    import optax

    kinds = optax.ScaleByLBFGSState, optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState
    return any(isinstance(node, kinds) for node in jax.tree.leaves(state, lambda node: isinstance(node, kinds)))


def _weights_like(params: Any, l1: Any) -> Any:
    if jax.tree.structure(l1) != jax.tree.structure(params):  # type: ignore[operator]
        l1 = Params(l1, 0.0) if isinstance(params, Params) else jax.tree.broadcast(l1, params)
    return jax.tree.map(
        lambda x, weight: jnp.broadcast_to(jnp.asarray(weight, jnp.result_type(x)), jnp.shape(x)), params, l1
    )


def _envelope(smooth: Callable[[Any], Array], l1: Any, t: Array) -> Callable[[Any], Array]:
    """min over z of f(x) + ∇f(x)·(z − x) + ‖z − x‖² / 2t + Σ l1·|z|: smooth, with the minimisers of f + Σ l1·|x|."""

    def model(x: Array, g: Array, weight: Array, z: Array) -> Array:
        return (g * (z - x) + (z - x) ** 2 / (2 * t) + weight * jnp.abs(z)).sum()

    def envelope(params: Any) -> Array:
        value, grads = jax.value_and_grad(smooth)(params)
        best = lax.stop_gradient(proximal_point(params, grads, l1, t))
        gain = sum(jax.tree.leaves(jax.tree.map(model, params, grads, l1, best)))
        penalised = sum(weight.sum() for weight in jax.tree.leaves(l1)) > 0
        return value + jnp.where(penalised, gain, 0).astype(value.dtype)

    return envelope
