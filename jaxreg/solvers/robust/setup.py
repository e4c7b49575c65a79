"""The rows of a sample, in the units that the solvers work in."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import Array, absolute, namespace, stop_gradient
from jaxreg.core.control import each
from jaxreg.core.execution import fused, whole_on_each_device
from jaxreg.core.rank import rank_noise
from jaxreg.data.rows import RowVector
from jaxreg.data.sample import Sample
from jaxreg.penalties.regulariser import Regulariser
from jaxreg.solvers.robust.design import Design
from jaxreg.solvers.robust.in_place import Unscaled
from jaxreg.solvers.robust.order import rough_quantile

_SMALL = 2**15  # entries of X up to which a scaled copy is quicker than reading it in place


class Scaled(NamedTuple):
    """The user's y is centre + unit·y. Neither has a derivative, since they are only a change of variables."""

    design: Design
    y: Array  # (k, n)
    unit: Array  # (k,)
    l1: Array  # (m,) for each unit of λ
    l2: Array  # (m,)
    used: Array  # (m,) False for a column that is zero
    noise: Array  # (m,)


def scaled(sample: Sample, regulariser: Regulariser, on_host: bool, has_gram: bool) -> tuple[Scaled, Array]:
    """With the centre (k,) of y. The arrays are JAX's unless the fit is to run `on_host`."""
    rows, moments, has_intercept = sample.rows, sample.moments, sample.settings.fit_intercept
    assert rows is not None
    if rows.on_host and rows.weights is not None and not rows.weights.all():
        rows = rows.take(np.flatnonzero(rows.weights))
    if not rows.on_host:  # no row can be picked from another device
        rows = whole_on_each_device(rows, rows.X)
    n, dtype, weighted = len(rows.y), rows.y.dtype, sample.weighted(regulariser)
    xp = namespace(rows.X)
    # XLA would fold constant weights while it compiles, which takes seconds for a million rows.
    weights = 1 / n + 0 * stop_gradient(rows.y[:, 0]) if rows.weights is None else rows.weights / rows.weights.sum()
    weights = xp.asarray(weights)
    y, centre, unit = _scaled_targets(xp.asarray(rows.y).T, weights, xp.asarray(has_intercept))
    used = _with_first(has_intercept, sample.varies)
    scale = _with_first(1, 1 / sample.scale) * used
    X = next(rows.blocks(RowVector(moments.origin.x, 0 * centre), n)).X

    gram = None
    if has_gram and not sample.by_columns:
        gram = namespace(sample.gram).pad(stop_gradient(sample.gram), (1, 0))
        gram = (gram + np.diag(np.arange(len(gram)) == 0)) * (used & used[:, None])
    if on_host:
        design: Design = Unscaled(X.T, weights, gram, mean=moments.offset.x, scale=scale)
        design = design.explicit() if has_gram and X.size <= _SMALL else design
    else:
        columns = xp.pad(((X - moments.offset.x) * scale[1:]).T, ((1, 0), (0, 0)), constant_values=int(has_intercept))
        design = Design(columns, weights, gram)
    if has_gram and gram is None:
        design = replace(design, gram=stop_gradient(design.weighted_gram(weights)))
    working = dtype if on_host else jax.dtypes.canonicalize_dtype(dtype)
    noise = rank_noise(_with_first(0, sample.noise), working)
    data = Scaled(design, y, unit, _with_first(0, weighted.l1), _with_first(0, weighted.l2), used, noise)
    return data if on_host else jax.tree.map(jnp.asarray, data), centre


def in_row_space(data: Scaled) -> tuple[Scaled, Callable[[Array], Array]]:
    """Ridge's solution is a combination of the rows. So wide data becomes n columns, with a map back to θ."""
    xp, weights, columns = namespace(data.y), data.design.weights, data.design.take(slice(None))
    ridge_scale = data.used[1:] / xp.where(data.used[1:], data.l2[1:], 1) ** 0.5
    basis, triangle = xp.linalg.qr(columns[1:] * ridge_scale[:, None] * (weights > 0))
    sizes = (triangle**2 @ weights) ** 0.5
    used = sizes > data.noise[0] * sizes.max()
    inverse = used / xp.where(used, sizes, 1)
    design = Design(xp.concatenate([columns[:1], triangle * inverse[:, None]]), weights)
    design, l2 = replace(design, gram=design.weighted_gram(weights)), _with_first(0, inverse**2)
    noise = xp.full_like(l2, data.noise[0])
    reduced = Scaled(design, data.y, data.unit, 0 * l2, l2, xp.concatenate([data.used[:1], used]), noise)
    return reduced, lambda theta: xp.concatenate([theta[:1], ridge_scale * (basis @ (theta[1:] * inverse))])


def _with_first(first: Any, rest: Array) -> Array:
    return namespace(rest).concatenate([np.full(1, first, rest.dtype), rest])


@fused
def _scaled_targets(y: Array, weights: Array, has_intercept: Array) -> tuple[Array, Array, Array]:
    """By medians, so that no outlier costs the other rows their digits."""
    xp, (fixed, weights) = namespace(y), stop_gradient((y, weights))

    def of_target(index: Any) -> tuple[Array, Array]:
        centre = rough_quantile(fixed[index], weights, 0.5) * has_intercept
        distances = absolute(fixed[index] - centre)
        counted = weights * (distances > 0)
        return centre, xp.where(counted.any(), rough_quantile(distances, counted, 0.5), 1)

    centre, unit = each(of_target, len(y), xp is jnp)
    return (xp.asarray(y, order="C" if xp is np else "K") - centre[:, None]) / unit[:, None], centre, unit
