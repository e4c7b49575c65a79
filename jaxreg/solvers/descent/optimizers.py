"""The optimisers that `train` knows by name, and the steps that are safe for them."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax

from jaxreg.core.arrays import Array, Count, Number
from jaxreg.solvers.momentum import momentum, restarted
from jaxreg.stored import stored

NAMES = ("accelerated", "gd", "sgd", "momentum", "adam", "lbfgs")
SAFETY = 0.95  # of 1 / curvature
_MOMENTUM = 0.9
_ADAM_RATE = 0.1
_MOST_FADING = 35.0  # by then a step is lost in rounding


class StepSizes(NamedTuple):
    """Bounds on the curvature that the optimiser meets, from which its steps are chosen."""

    least: Array
    most: Array
    noise: Array  # what a minibatch may add to `most`; 0 for the full batch
    full_step: Array  # safe on all the rows, wherever the loss bends most
    fading: Number = 0.0  # the rate at which the steps shrink geometrically, for a loss whose slopes never do

    def fade(self, count: Count) -> Array:
        return jnp.exp(-jnp.minimum(self.fading * jnp.asarray(count, self.most.dtype), _MOST_FADING))

    def step(self, momentum: float = 0) -> Array:
        """The longest safe step. Momentum averages out curvature, but adds up noise."""
        return SAFETY / (self.most + self.noise / (1 - momentum))

    def decay(self, count: Array) -> Array:
        """`fade` for the full batch; with noise, 1/(least·t) or 1/√t. It ignores `max_iter`, so a run can resume."""
        count = count.astype(self.most.dtype)
        slowing = jnp.maximum(1 + count * self.least * self.step() / 2, jnp.sqrt(1 + count / 100))
        return jnp.where(self.noise > 0, 1 / slowing, self.fade(count))

    def schedule(self, momentum: float = 0) -> Callable[[Array], Array]:
        return lambda count: self.step(momentum) * self.decay(count)


class OptimizerSpec(NamedTuple):
    """What is hashed to find a compiled loop. A numeric learning rate is no part of it."""

    optimizer: Any  # a name, a factory or a built optax object
    schedule: Callable[[Array], Array] | None

    def build(self, rate: Array | None, step_sizes: Any) -> optax.GradientTransformationExtraArgs:
        optimizer, learning_rate = self.optimizer, self.schedule or rate
        if isinstance(optimizer, str):
            optimizer = _by_name(optimizer, learning_rate, step_sizes)
        elif callable(optimizer):
            optimizer = optimizer() if learning_rate is None else optimizer(learning_rate)
        if not isinstance(optimizer, optax.GradientTransformation):
            raise ValueError(f"the optimizer factory must return an optax optimiser, not {type(optimizer).__name__}")
        return optax.with_extra_args_support(optimizer)


def read_optimizer(optimizer: Any, learning_rate: Any, default: str) -> OptimizerSpec:
    """Check `train`'s two arguments against each other."""
    optimizer = default if optimizer is None else optimizer
    if isinstance(optimizer, optax.GradientTransformation):
        if learning_rate is not None:
            raise ValueError(
                "a built optimizer has its own learning_rate: drop it, or pass a factory such as optax.adam"
            )
    elif callable(optimizer):
        optimizer = {optax.sgd: "gd", optax.adam: "adam", optax.lbfgs: "lbfgs"}.get(optimizer, optimizer)
        if learning_rate is None and callable(optimizer):
            try:
                inspect.signature(optimizer).bind()
            except TypeError:
                raise ValueError("this optimizer factory needs a learning_rate") from None
    elif not isinstance(optimizer, str) or optimizer not in NAMES:
        raise ValueError(
            f"unknown optimizer {optimizer!r}: choose from {', '.join(map(repr, NAMES))}, "
            "or pass an optax factory or optimiser"
        )
    return OptimizerSpec(optimizer, learning_rate if callable(learning_rate) else None)


def _by_name(name: str, rate: Any, step_sizes: StepSizes) -> optax.GradientTransformation:
    if name == "lbfgs":
        return optax.lbfgs(rate)
    if name == "momentum":
        return optax.sgd(step_sizes.schedule(_MOMENTUM) if rate is None else rate, momentum=_MOMENTUM)
    if name == "adam" and rate is None:
        # As the gradients fade, Adam's step grows until it is unstable. This eps caps it at momentum's safe step.
        eps = _ADAM_RATE * (1 - _MOMENTUM) / step_sizes.step(_MOMENTUM)
        return optax.adam(lambda count: _ADAM_RATE * step_sizes.decay(count), b1=_MOMENTUM, eps=eps)
    if name == "adam":
        return optax.adam(rate)
    descent = optax.sgd(step_sizes.schedule() if rate is None else rate)
    return optax.chain(descent, accelerate()) if name == "accelerated" else descent


@stored
class AccelerationState(NamedTuple):
    lead: Any  # how far the parameters are ahead of the last plain step
    streak: Array  # steps since the last restart


def accelerate() -> optax.GradientTransformation:
    """FISTA's momentum, as an optax transformation of plain steps."""

    def init(params: Any) -> AccelerationState:
        return AccelerationState(optax.tree.zeros_like(params), jnp.zeros((), optax.tree.dtype(params)))

    def update(steps: Any, state: AccelerationState, params: Any = None) -> tuple[Any, AccelerationState]:
        velocity = optax.tree.add(state.lead, steps)
        streak = restarted(state.streak + 1, optax.tree.vdot(steps, velocity))
        lead = optax.tree.scale(momentum(streak), velocity)
        return optax.tree.add(steps, lead), AccelerationState(lead, streak)

    return optax.GradientTransformation(init, update)
