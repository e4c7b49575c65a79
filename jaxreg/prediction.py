"""Predict about a point near the training rows: in float32, the intercept of offset columns is too coarse."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.labels import is_sparse
from jaxreg.core.arrays import Array, absolute, floating_type, is_traced, namespace, stop_gradient
from jaxreg.core.control import across_lanes
from jaxreg.stored import stored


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
    """(n, …) X·coef + intercept, in X's precision and at least float32, for a `Params`, `Fit` or `Path`."""
    xp = jnp if isinstance(X, jax.Array) or is_traced(model.coef, model.intercept) else np
    dtype = floating_type(X, model.coef) if isinstance(X, jax.Array) else float
    centre, at_origin = _centre_of(model), model.intercept
    if centre is not None and not (xp is np and model.coef.dtype == np.float64):
        if xp is np or is_sparse(X):  # float64 can hold the exact intercept
            origin: Array = np.zeros(X.shape[1])
        elif isinstance(X, jax.Array):  # one origin for all the fits, so that X is not copied for each
            origin = _least_in_size(stop_gradient(centre.x).reshape(-1, X.shape[1]))
            origin = across_lanes(_least_in_size, origin, X)
            X = X.astype(dtype) - jnp.asarray(origin, dtype)
        else:
            X = X - (origin := exact_in_float32(offset_of(X.astype(float, copy=False))))
        at_origin = predict_at(model, origin)
    coef, at_origin = (
        xp.asarray(each, None if xp is jnp and dtype is float else dtype) for each in (model.coef, at_origin)
    )
    return (X @ coef.reshape(-1, X.shape[1]).T).reshape(X.shape[0], *at_origin.shape) + at_origin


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
