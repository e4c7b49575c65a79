"""One call of jaxreg, as a contender for each of its interfaces."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks.data import Data
from benchmarks.race import Contender

Through = Sequence[str]
FUNCTION, JIT, EAGER = ("function",), ("jit",), ("function", "estimator")


def contenders(
    data: Data,
    through: Through,
    function: Callable[..., Any],
    estimator: Callable[[], Any] | None = None,
    read: Callable[[Any], Any] | None = None,
) -> list[Contender]:
    """Those of `through` that this work has. By default the answer is the coefficients of the standardised columns."""
    options = {} if data.weights is None else {"sample_weight": data.weights}

    def standardised(result: Any) -> np.ndarray:
        return np.asarray(result.coef_ if hasattr(result, "coef_") else result.coef) * data.scale

    calls: dict[str, Callable[[], Any]] = {"function": partial(function, data.X, data.y, **options)}
    if estimator and "estimator" in through:
        calls["estimator"] = partial(estimator().fit, data.X, data.y, **options)
    if "jit" in through:
        calls["jit"] = jitted(function, np.asarray(data.X), data.y, **options)
    return [Contender(name, calls[name], read or standardised) for name in through if name in calls]


def jitted(function: Callable[..., Any], *arguments: Any, **options: Any) -> Callable[[], Any]:
    """The call under `jit`, with its arguments on the device beforehand, and so in float32."""
    compiled, (arguments, options) = jax.jit(function), jax.device_put((arguments, options))
    return lambda: jax.block_until_ready(compiled(*arguments, **options))
