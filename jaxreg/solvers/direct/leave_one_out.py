"""Exact leave-one-out errors of ridge, for every λ, from the one factorisation of all rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import Array, is_traced, namespace, stop_gradient
from jaxreg.solvers.derivatives import without_derivative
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
    first: Any = 0
    second = error = first
    for block in fitted_blocks(family, lams, max(_BLOCK_ELEMENTS // max(width, r), 16)):
        residual, complement = _held_out(family, lams, block)
        row_weights, squares = block.row_weights, (residual / complement[..., None]) ** 2
        if block.uncertainty is not None:  # at λ = 0 nothing is added to 1 − leverage, and its limit is what is wanted
            error = namespace(complement).fmax(
                error, stop_gradient((block.uncertainty[:, None] / complement).max(axis=0) * (lams > 0))
            )
        if not per_target:
            squares = squares[..., 0] if k == 1 else namespace(squares).einsum("mlk->ml", squares) / k
        first = first + squares.sum(0)
        second = second + over_rows(
            1 / namespace(row_weights).where(row_weights > 0, stop_gradient(row_weights), 1), squares**2
        )
    # The factorisation is held fixed, so a derivative in X or the weights would be wrong.
    first = without_derivative(first, (sample.rows.X, sample.rows.weights))
    return first, second, error


def _held_out(family: RidgeFamily, lams: Array, block: Block) -> tuple[Array, Array]:
    """(m, L, k) the residual times √row_weights, and (m, L) 1 − leverage. Their ratio is the held-out residual.

    Both are written as their value at λ = 0 plus what the penalty adds, so nothing cancels at a tiny λ.
    """
    sample, spectrum, xp = family.sample, family.spectrum, namespace(lams, block.images)
    _, others, images, complement, residual, coordinates, _ = block
    squared, eps = images**2, np.finfo(images.dtype).eps
    if sample.may_have_free_columns:  # a row that unpenalised columns alone fit exactly has no formula
        complement = xp.where(
            (complement == 0) & (squared @ spectrum.penalised < eps**0.5 * others), np.nan, complement
        )

    # The loss is a mean, so against the other rows the penalty is lighter by this row's weight.
    uniform = sample.rows is not None and sample.rows.weights is None
    row_lams = (others.max(keepdims=True) if uniform else others)[:, None] * xp.maximum(lams, eps**3)
    if sample.may_have_free_columns:
        inverse = 1 / (spectrum.values + row_lams[..., None] * spectrum.penalised)  # (1 or m, L, r)
        shrunk = inverse * spectrum.penalised
    else:
        inverse = shrunk = 1 / (spectrum.values + row_lams[..., None])
    if uniform:
        moves = (shrunk[0].T[..., None] * coordinates[:, None]).reshape(len(coordinates), -1)
        extra_complement, extra_residual = squared @ shrunk[0].T, (images @ moves).reshape(len(images), len(lams), -1)
    else:
        both = shrunk @ xp.concatenate([squared[..., None], images[..., None] * coordinates], axis=-1)
        extra_complement, extra_residual = both[..., 0], both[..., 1:]
    if is_traced(sample.settings.penalty_factor, sample.settings.scales) and spectrum.directions is not None:
        change = sample.l2_weights - stop_gradient(sample.l2_weights)
        parts = stop_gradient((spectrum.directions * spectrum.values[:, None] ** 0.5, inverse, images, coordinates))
        more_complement, more_residual = _penalty_change(change, *parts)
        extra_complement, extra_residual = extra_complement + more_complement, extra_residual + more_residual
    extra_complement *= row_lams
    extra_complement += complement[:, None]
    extra_residual *= row_lams[..., None]
    extra_residual += residual[:, None]
    return extra_residual, extra_complement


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
        residual = ((influence * tangents[0]) @ directions.T * inverse) @ coordinates
        return _penalty_change(*primals), (influence**2 @ tangents[0], residual)
