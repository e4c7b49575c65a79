"""Exact leave-one-out errors of ridge, for every λ, from the one factorisation of all rows."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.arrays import Array, frozen, in_jax, is_traced, namespace
from jaxreg.solvers.spectrum import RidgeFamily

_BLOCK_ELEMENTS = 2**17


def leave_one_out(family: RidgeFamily, lams: Array, per_target: bool) -> tuple[Array, Array]:
    """The weighted mean of the squared held-out errors, and of their squares: (L,), or (L, k) `per_target`."""
    sample, spectrum = family.sample, family.spectrum
    assert sample.rows is not None
    r, k = len(spectrum.values), len(spectrum.coordinates)
    width = len(lams) * (k if sample.rows.weights is None else max(k, r))
    blocks = family.images(max(_BLOCK_ELEMENTS // max(width, r), 16))
    coordinates = (spectrum.coordinates / spectrum.values**0.5).T
    if is_traced(sample.rows.y):  # y enters linearly, so this carries its derivative
        blocks = iter(kept := list(blocks))
        coordinates = _over_rows(kept[0][1], kept[0][2])
    first = second = 0
    for share, images, y in blocks:
        squares = _held_out_residuals(family, lams, frozen(share), images, y, coordinates) ** 2
        if not per_target:
            squares = squares[..., 0] if k == 1 else namespace(squares).einsum("mlk->ml", squares) / k
        first = first + squares.sum(0)
        second = second + _over_rows(1 / namespace(share).where(share > 0, frozen(share), 1), squares**2)
    if is_traced(sample.rows.X, sample.rows.weights):
        first = first + sum(map(_without_derivative, jax.tree.leaves((sample.rows.X, sample.rows.weights))))
    return first, second


def _over_rows(left: Array, right: Array) -> Array:
    """Σᵢ leftᵢ ⊗ rightᵢ. Rows that are sharded explicitly must be told where their sum goes."""
    if not in_jax(left, right):
        return np.tensordot(left, right, (0, 0))
    mesh = jax.typeof(right).sharding.mesh
    return jnp.tensordot(
        left, right, (0, 0), out_sharding=jax.NamedSharding(mesh, jax.P()) if mesh.explicit_axes else None
    )


def _held_out_residuals(
    family: RidgeFamily, lams: Array, share: Array, images: Array, y: Array, coordinates: Array
) -> Array:
    """(m, L, k) residual / (1 − leverage), times √share.

    Both are written as their value at λ = 0 plus what the penalty adds, so nothing cancels at a tiny λ.
    """
    sample, spectrum, xp = family.sample, family.spectrum, namespace(lams, images)
    squared = images**2
    slack = 1 - squared.sum(1) - share * sample.settings.fit_intercept
    misfit = y - images @ coordinates
    eps = np.finfo(images.dtype).eps
    interpolated = slack < xp.minimum(64 * (eps + spectrum.error(0)), eps**0.5)
    slack, misfit = slack * ~interpolated, misfit * ~interpolated[:, None]
    if sample.may_have_free_columns:  # a row that unpenalised columns alone fit exactly has no formula
        slack = xp.where(interpolated & (squared @ spectrum.shrinks < eps**0.5), np.nan, slack)

    # The loss is a mean, so against the other rows the penalty is lighter by this row's share.
    uniform = sample.rows is not None and sample.rows.weights is None
    lighter = (1 - (share.max(keepdims=True) if uniform else share))[:, None] * xp.maximum(lams, eps**3)
    if sample.may_have_free_columns:
        inverse = 1 / (spectrum.values + lighter[..., None] * spectrum.shrinks)  # (1 or m, L, r)
        shrunk = inverse * spectrum.shrinks
    else:
        inverse = shrunk = 1 / (spectrum.values + lighter[..., None])
    if uniform:
        moves = (shrunk[0].T[..., None] * coordinates[:, None]).reshape(len(coordinates), -1)
        extra_slack, extra_misfit = squared @ shrunk[0].T, (images @ moves).reshape(len(y), len(lams), -1)
    else:
        both = shrunk @ xp.concatenate([squared[..., None], images[..., None] * coordinates], axis=-1)
        extra_slack, extra_misfit = both[..., 0], both[..., 1:]
    if is_traced(sample.settings.penalty_factor, sample.settings.scales) and spectrum.directions is not None:
        change = sample.l2_weights - frozen(sample.l2_weights)
        parts = frozen((spectrum.directions * spectrum.values[:, None] ** 0.5, inverse, images, coordinates))
        more_slack, more_misfit = _penalty_change(change, *parts)
        extra_slack, extra_misfit = extra_slack + more_slack, extra_misfit + more_misfit
    extra_slack *= lighter
    extra_slack += slack[:, None]
    extra_misfit *= lighter[..., None]
    extra_misfit += misfit[:, None]
    return extra_misfit / extra_slack[..., None]


@jax.custom_jvp
def _penalty_change(
    change: Array, directions: Array, inverse: Array, images: Array, coordinates: Array
) -> tuple[Array, Array]:
    """Zeros, whose derivative is what a `change` (p,) in the penalty weights adds for each unit of λ."""
    zero = jnp.zeros((len(images), inverse.shape[1]), change.dtype)
    return zero, zero[..., None] + jnp.zeros(coordinates.shape[1], change.dtype)


@_penalty_change.defjvp
def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    _, directions, inverse, images, coordinates = primals
    with jax.default_matmul_precision("highest"):
        influence = (images[:, None] * inverse) @ directions  # (m, L, p): of each row on z
        misfit = ((influence * tangents[0]) @ directions.T * inverse) @ coordinates
        return _penalty_change(*primals), (influence**2 @ tangents[0], misfit)


@jax.custom_jvp
def _without_derivative(data: Array) -> Array:
    """Zero, with a NaN derivative: the factorisation is held fixed, so one in X or the weights would be wrong."""
    return jnp.zeros((), data.dtype)


_without_derivative.defjvps(lambda tangent, *_: jnp.nan * tangent.sum())
