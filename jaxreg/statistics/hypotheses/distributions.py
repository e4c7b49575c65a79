"""Student's t and the F distribution, from SciPy, for concrete and traced arguments.

JAX has no quantile of t, and in float32 its incomplete beta function loses every digit by a million degrees of freedom.
So a traced call asks SciPy through a callback, which JAX drops from a program that does not use the answer.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import Array, is_traced, stop_gradient
from jaxreg.solvers.undefined import without_derivative


def critical_value(level: float, df: Any) -> Any:
    """The half-width, in standard errors, of a two-sided interval from Student's t on `df` degrees of freedom."""
    from scipy.special import stdtrit

    return without_derivative(_on_host(lambda df: -stdtrit(df, (1 - level) / 2), df), df)


def t_p_value(t: Array, df: Any) -> Array:
    """Two-sided."""
    from scipy.special import stdtr

    return f_p_value(t**2, 1, df) if is_traced(t, df) else 2 * stdtr(df, -np.abs(t))


def f_p_value(f: Array, restrictions: Any, df: Any) -> Array:
    """The upper tail. Its derivative in the degrees of freedom is not computed."""
    from scipy.special import fdtrc

    if not is_traced(f, restrictions, df):
        return fdtrc(restrictions, df, f)
    counts = jnp.asarray(restrictions, f.dtype), jnp.asarray(df, f.dtype)
    return without_derivative(_upper_tail(f, *stop_gradient(counts)), df)


@jax.custom_jvp
def _upper_tail(f: Array, restrictions: Array, df: Array) -> Array:
    from scipy.special import fdtrc

    return _on_host(fdtrc, restrictions, df, f)


@_upper_tail.defjvp
def _(primals: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]) -> tuple[Array, Array]:
    from scipy.special import betaln

    f, a, b = primals[0], primals[1] / 2, primals[2] / 2
    f = jnp.where(jnp.isfinite(f) & (f > 0), f, 1)  # a p-value that is NaN must not spoil the others' derivatives
    constant = _on_host(lambda a, b: a * np.log(a / b) - betaln(a, b), *stop_gradient((a, b)))
    density = jnp.exp(constant + (a - 1) * jnp.log(f) - (a + b) * jnp.log1p(a / b * f))
    return _upper_tail(*primals), -density * tangents[0]


def _on_host(function: Callable[..., Any], *arguments: Any) -> Any:
    """An elementwise function, evaluated in float64."""
    if not is_traced(arguments):
        return function(*(np.asarray(each, float) for each in arguments))
    arrays = jnp.broadcast_arrays(*stop_gradient(arguments))
    result = jax.ShapeDtypeStruct(arrays[0].shape, jnp.result_type(*arrays, 0.0))

    def call(*arrays: Any) -> Array:
        return np.asarray(_on_host(function, *arrays), result.dtype)

    return jax.pure_callback(call, result, *arrays, vmap_method="broadcast_all")
