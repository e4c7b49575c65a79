"""Where a run of `train` starts, and the map between the user's parameters and the optimiser's."""

import numbers
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.checks.frames import as_numbers
from jaxreg.core.arrays import Array, is_traced
from jaxreg.core.execution import eagerly
from jaxreg.fitting.problem import Problem
from jaxreg.results import Params
from jaxreg.solvers.descent.objective import Preconditioner
from jaxreg.solvers.descent.state import Progress
from jaxreg.stored import stored


@stored
class TrainState(NamedTuple):
    """What `init=fit` needs to go on exactly."""

    progress: Progress
    anchor: Params  # the fit's coefficients as an iterate; with a penalty they are not `progress.iterate`


def read_start(problem: Problem, preconditioner: Preconditioner, init: Any, key: Any) -> Progress:
    """From zero, from the parameters of `init`, or from where the run that gave `init` stopped."""
    zero = Params(0 * preconditioner.coef_scale, 0 * preconditioner.bias_scale)
    start = Progress(zero, None, np.int32(0), np.zeros(2, np.uint32))
    if (coef := problem.start(init)) is not None:
        intercept = as_numbers(init.intercept, "init")
        problem.option(abs(intercept), "the size of init's intercept", problem.shape[: not problem.single_target])
        intercept = intercept.astype(coef.dtype) if is_traced(intercept) else np.asarray(intercept, coef.dtype)
        start = start._replace(iterate=as_iterate(problem, preconditioner, Params(coef, intercept)))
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
            return _bits(key)
        with eagerly():
            return np.asarray(_bits_of_seed(int(key)) if isinstance(key, numbers.Integral) else _bits(key))
    except (TypeError, ValueError):
        raise ValueError(f"key must be one JAX random key or a whole number, not {key!r}") from None


def _bits(key: Array) -> Array:
    return jax.random.bits(key, (2,), np.uint32)


@jax.jit  # one launch takes a tenth of the time of several
def _bits_of_seed(seed: int) -> Array:
    return _bits(jax.random.key(seed))


def x_mean(problem: Problem) -> Array:
    """(p,) of the user's X, before any shift was taken from it."""
    return problem.sample.moments.x_mean + (0 if problem.shift is None else problem.shift)


def as_iterate(problem: Problem, preconditioner: Preconditioner, params: Params) -> Params:
    coef, sample = params.coef.reshape(problem.shape), problem.sample
    bias = params.intercept.reshape(-1) + coef @ x_mean(problem) - sample.moments.y_mean
    if problem.y_shift is not None:
        bias = bias - problem.y_shift
    return preconditioner.iterate(Params(coef * sample.scale, bias))


def as_params(problem: Problem, points: Params) -> Params:
    """Points (m, k, p) and (m, k) in the user's units, and in the shape of y."""
    coef, y_shift = points.coef / problem.sample.scale, 0 if problem.y_shift is None else problem.y_shift
    intercept = problem.sample.moments.y_mean + y_shift + points.intercept - coef @ x_mean(problem)
    return Params(coef[:, 0], intercept[:, 0]) if problem.single_target else Params(coef, intercept)
