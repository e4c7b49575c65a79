"""Derivatives against central differences."""

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose


def assert_derivatives(function, *arguments, modes=("fwd", "rev"), step=1e-6):
    """As `jax.test_util.check_grads`, but with one program for the value and both modes: compiling is the cost."""
    rng = np.random.default_rng(0)
    arguments = [np.asarray(each, float) for each in arguments]
    directions = [rng.standard_normal(each.shape) for each in arguments]

    @jax.jit
    def program(*arguments):
        value, linear = jax.linearize(lambda *each: ravel_pytree(function(*each))[0], *arguments)
        weights = rng.standard_normal(value.shape)
        forward = linear(*directions) if "fwd" in modes else None
        reverse = jax.linear_transpose(linear, *arguments)(weights) if "rev" in modes else None
        return value, weights, forward, reverse

    _, weights, forward, reverse = jax.device_get(program(*arguments))
    above, below = (
        np.asarray(program(*(np.asarray(a + h * d) for a, d in zip(arguments, directions, strict=True)))[0])
        for h in (step, -step)
    )
    expected, tolerances = (above - below) / (2 * step), {"atol": 1e-5, "rtol": 1e-5, "equal_nan": False}
    if forward is not None:
        assert_allclose(forward, expected, **tolerances)
    if reverse is not None:
        assert_allclose(sum(map(np.vdot, reverse, directions)), weights @ expected, **tolerances)
