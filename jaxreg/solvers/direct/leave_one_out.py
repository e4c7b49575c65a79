"""Exact leave-one-out errors of ridge, for every λ, from the one factorisation of all rows."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import Array, is_traced, namespace, stop_gradient
from jaxreg.solvers.direct.leverage import Block, fitted_blocks, over_rows
from jaxreg.solvers.direct.spectrum import RidgeFamily

_BLOCK_ELEMENTS = 2**17


def leave_one_out(family: RidgeFamily, lams: Array, per_target: bool) -> tuple[Array, Array, Array]:
    """The weighted mean of the squared held-out errors, and of their squares: (L,), or (L, k) `per_target`.

    Then (L,) the relative error that rounding may have left in a row of leverage near 1.
    """
    sample, spectrum = family.sample, family.spectrum
    assert sample.rows is not None
    r, k = len(spectrum.values), len(spectrum.coordinates)
    width = len(lams) * (k if sample.rows.weights is None else max(k, r))
    first = second = error = 0
    for block in fitted_blocks(family, lams, max(_BLOCK_ELEMENTS // max(width, r), 16)):
        misfit, slack = _held_out(family, lams, block)
        share, squares = block.share, (misfit / slack[..., None]) ** 2
        if block.doubt is not None:  # at λ = 0 nothing is added to the slack, and its limit is what is wanted
            error = namespace(slack).fmax(error, stop_gradient((block.doubt[:, None] / slack).max(axis=0) * (lams > 0)))
        if not per_target:
            squares = squares[..., 0] if k == 1 else namespace(squares).einsum("mlk->ml", squares) / k
        first = first + squares.sum(0)
        second = second + over_rows(1 / namespace(share).where(share > 0, stop_gradient(share), 1), squares**2)
    if is_traced(sample.rows.X, sample.rows.weights):
        first = first + sum(map(_without_derivative, jax.tree.leaves((sample.rows.X, sample.rows.weights))))
    return first, second, error


def _held_out(family: RidgeFamily, lams: Array, block: Block) -> tuple[Array, Array]:
    """(m, L, k) the residual times √share, and (m, L) 1 − leverage. Their ratio is the held-out residual.

    Both are written as their value at λ = 0 plus what the penalty adds, so nothing cancels at a tiny λ.
    """
    sample, spectrum, xp = family.sample, family.spectrum, namespace(lams, block.images)
    _, others, images, slack, misfit, coordinates, _ = block
    squared, eps = images**2, np.finfo(images.dtype).eps
    if sample.may_have_free_columns:  # a row that unpenalised columns alone fit exactly has no formula
        slack = xp.where((slack == 0) & (squared @ spectrum.shrinks < eps**0.5 * others), np.nan, slack)

    # The loss is a mean, so against the other rows the penalty is lighter by this row's share.
    uniform = sample.rows is not None and sample.rows.weights is None
    lighter = (others.max(keepdims=True) if uniform else others)[:, None] * xp.maximum(lams, eps**3)
    if sample.may_have_free_columns:
        inverse = 1 / (spectrum.values + lighter[..., None] * spectrum.shrinks)  # (1 or m, L, r)
        shrunk = inverse * spectrum.shrinks
    else:
        inverse = shrunk = 1 / (spectrum.values + lighter[..., None])
    if uniform:
        moves = (shrunk[0].T[..., None] * coordinates[:, None]).reshape(len(coordinates), -1)
        extra_slack, extra_misfit = squared @ shrunk[0].T, (images @ moves).reshape(len(images), len(lams), -1)
    else:
        both = shrunk @ xp.concatenate([squared[..., None], images[..., None] * coordinates], axis=-1)
        extra_slack, extra_misfit = both[..., 0], both[..., 1:]
    if is_traced(sample.settings.penalty_factor, sample.settings.scales) and spectrum.directions is not None:
        change = sample.l2_weights - stop_gradient(sample.l2_weights)
        parts = stop_gradient((spectrum.directions * spectrum.values[:, None] ** 0.5, inverse, images, coordinates))
        more_slack, more_misfit = _penalty_change(change, *parts)
        extra_slack, extra_misfit = extra_slack + more_slack, extra_misfit + more_misfit
    extra_slack *= lighter
    extra_slack += slack[:, None]
    extra_misfit *= lighter[..., None]
    extra_misfit += misfit[:, None]
    return extra_misfit, extra_slack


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
