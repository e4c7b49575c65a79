"""Predict about a point near the training rows: in float32, the intercept of offset columns is too coarse."""

import functools
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.labels import is_sparse
from jaxreg.core.arrays import Array, absolute, floating_type, is_traced, jvp_of_moving, namespace, stop_gradient
from jaxreg.core.control import across_lanes, sharing_work
from jaxreg.core.execution import precise
from jaxreg.stored import stored

_BLOCK = 2**17  # numbers of X
_LONG = 2**20  # numbers of X, beyond which a copy does not stay in the cache


@stored
@dataclass(frozen=True, eq=False)
class Centre:
    """A point near the training rows, and the model's prediction there.

    `coef` and `intercept` define the model. This only adds digits, and is ignored where it contradicts them.
    """

    x: Array  # (…, p)
    prediction: Array  # in the shape of the intercept
    source: tuple[Array, ...] = field(default=(), repr=False)  # the traced `coef` and `intercept` that it came with

    def came_with(self, coef: Array, intercept: Array) -> bool:
        return bool(self.source) and self.source[0] is coef and self.source[1] is intercept


jax.tree_util.register_dataclass(Centre, ["x", "prediction"], [], drop_fields=["source"])


def exact_in_float32(point: Array) -> Array:
    """The nearest point that does not move when JAX rounds it; zero where float32 overflows."""
    if point.dtype == np.float32 or is_traced(point):
        return point
    rounded = np.asarray(point).astype(np.float32)
    rounded[np.isinf(rounded)] = 0
    return rounded.astype(point.dtype)


def offset_of(X: Array) -> Array:
    """(p,) each column's least entry in size but for zeros. Taking it off loses nothing, whatever other rows hold."""
    xp = namespace(X)
    least = xp.where(absolute(X) > 0, absolute(X), np.inf).min(axis=0)
    return xp.where(least < np.inf, xp.where((least == X).any(axis=0), least, -least), 0)


def predict(model: Any, X: Array) -> Array:
    """(n, …) X·coef + intercept, for a `Params`, `Fit` or `Path`: in float64 on the host, else in X's precision."""
    if isinstance(X, jax.Array):
        return _predict_in_jax(model, X)
    is_concrete, at_origin = not is_traced(model.coef, model.intercept), model.intercept
    if _centre_of(model) is not None and not (is_concrete and model.coef.dtype == np.float64):
        origin: Array = np.zeros(X.shape[1])  # float64 can hold the exact intercept
        if not is_concrete and not is_sparse(X):
            X = X - (origin := exact_in_float32(offset_of(X.astype(float, copy=False))))
        at_origin = predict_at(model, origin)
    if not is_concrete:
        return _affine(X, jnp.asarray(model.coef), jnp.asarray(at_origin))
    coef, at_origin, size = np.asarray(model.coef, float), np.asarray(at_origin, float), 1 + _BLOCK // X.shape[1]
    if X.dtype == np.float64 or is_sparse(X) or len(X) <= size or at_origin.size > size:
        return _affine(X, coef, at_origin)
    # NumPy would first convert all of X, which takes twice as long as converting blocks that stay in the cache.
    return np.concatenate([_affine(X[at : at + size], coef, at_origin) for at in range(0, len(X), size)])


def _affine(X: Array, coef: Array, intercept: Array) -> Array:
    return (X @ coef.reshape(-1, X.shape[1]).T).reshape(X.shape[0], *intercept.shape) + intercept


def _predict_in_jax(model: Any, X: jax.Array) -> Array:
    dtype, origin, at_origin = floating_type(X, model.coef), None, model.intercept
    if (centre := _centre_of(model)) is not None:  # one origin for all the fits, so that X is not copied for each
        points = stop_gradient(centre.x) if is_traced(centre.x) else np.asarray(centre.x)
        origin = across_lanes(_least_in_size, _least_in_size(points.reshape(-1, X.shape[1])), X)
        at_origin = predict_at(model, origin)
    return _affine_about(X, origin, model.coef, at_origin, dtype)


@functools.partial(jax.jit, static_argnums=4)
def _affine_about(X: Array, origin: Array | None, coef: Array, at_origin: Array, dtype: Any) -> Array:
    """One program: outside `jit`, launching its steps one by one takes a millisecond."""
    coef, at_origin = jnp.asarray(coef, dtype), jnp.asarray(at_origin, dtype)
    if origin is None:
        return _affine(X, coef, at_origin)
    moved = X.astype(dtype) - origin.astype(dtype)
    if coef.ndim == 1 and X.size > _LONG:
        return _product_of_one(moved, coef) + at_origin
    return _affine(moved, coef, at_origin)


@jax.custom_jvp
def _product_of_one(moved: Array, coef: Array) -> Array:
    """moved @ coef. XLA writes `moved` out for a matrix product but not for a sum, which is 2 to 7 times as quick."""
    return sharing_work(lambda X, coef: (X * coef).sum(1), lambda X, coefs: coefs @ X.T, moved, coef)


@functools.partial(_product_of_one.defjvp, symbolic_zeros=True)
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return jvp_of_moving(precise(lambda pair: pair[0] @ pair[1]), primals, tangents)


def predict_at(model: Any, point: Array) -> Array:
    """The prediction for one row (p,), in the shape of the intercept."""
    if (centre := _centre_of(model)) is None:
        return model.coef @ point + model.intercept
    arrays, eps = (model.coef, model.intercept, centre.x, centre.prediction, point), np.finfo(model.coef.dtype).eps
    if not is_traced(arrays):
        coef, intercept, x, prediction, point = (np.asarray(each, float) for each in arrays)
        return _about_centre(coef, intercept, x, prediction, point, eps, True)
    is_source = centre.came_with(model.coef, model.intercept)
    return _about_centre_in_jax(*arrays, max(eps, np.finfo(jnp.result_type(model.coef)).eps), is_source)


def _about_centre(
    coef: Array, intercept: Array, x: Array, prediction: Array, point: Array, eps: float, is_source: bool
) -> Array:
    x = stop_gradient(x).reshape(*x.shape[:-1], *(1,) * (coef.ndim - x.ndim), -1)
    plain = (coef * x).sum(-1) + intercept
    agrees = absolute(prediction - plain) <= 8 * eps * (absolute(coef * x).sum(-1) + absolute(intercept))
    at_origin = namespace(agrees).where(agrees, prediction, plain)
    if not is_source:  # the caller may have changed the parameters, so the derivative must be theirs
        at_origin = stop_gradient(at_origin) + (plain - stop_gradient(plain))
    return at_origin + (coef * (point - x)).sum(-1)


_about_centre_in_jax = jax.jit(_about_centre, static_argnums=6)


def _centre_of(model: Any) -> Centre | None:
    """None also if the parameters were replaced by others of another shape or type."""
    centre, coef = getattr(model, "centre", None), model.coef
    if centre is None or getattr(coef, "dtype", None) not in (np.float32, np.float64):
        return None
    return centre if coef.shape == (*np.shape(centre.prediction), centre.x.shape[-1]) else None


def _least_in_size(points: Array, axis: int = 0) -> Array:
    """For each column, the entry nearest to zero: no fit is worse off about that point than about zero."""
    if len(points) == 1:
        return points[0]
    xp = namespace(points)
    nearest = xp.where(xp.isnan(points), np.inf, abs(points)).argmin(axis, keepdims=True)
    return xp.nan_to_num(xp.take_along_axis(points, nearest, axis)[0])
