"""First derivatives of each row's residual and leverage in X, the weights and the penalty's weights.

The spectrum is held fixed, so these come from the hat matrix H = U·A⁻¹·Uᵀ of the images U instead. With R = I − H,
a change Δ in U moves it by R·Δ·A⁻¹·Uᵀ and the transpose. R is split into its value at λ = 0 and what the penalty
adds, so nothing cancels where the leverage is close to 1.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxreg.core.arrays import Array, jvp_of_moving, stop_gradient
from jaxreg.core.execution import precise
from jaxreg.solvers.direct.blocks import Block, over_rows
from jaxreg.solvers.direct.spectrum import Spectrum


class Changes(NamedTuple):
    """Zeros that carry derivatives. There are q = r + 1 images, with that of the intercept's column."""

    l2: Array  # (p,) of the penalty's weights, or (p, p) of its Hessian
    within: Array | None = None  # (q, q) UᵀΔ
    against_residual: Array | None = None  # (q, k) Δᵀ·residual
    across: Array | None = None  # (m, q) R·Δ at λ = 0, for the rows at hand


def project(block: Block, l2_weights: Array, centred: bool) -> tuple[Block, Changes]:
    """Take the sums over all rows. If X may move, `block` holds them all, and its `change` becomes `across`."""
    l2 = l2_weights - stop_gradient(l2_weights)
    if block.change is None:
        return block, Changes(l2)
    images = block.with_constant(centred)
    within = over_rows(images, block.change)
    across = (block.change - images @ within) * (block.complement != 0)[:, None]
    return block._replace(change=across), Changes(l2, within, over_rows(block.change, stop_gradient(block.residual)))


def hat_change(
    changes: Changes, block: Block, spectrum: Spectrum, coordinates: Array, row_lams: Array, centred: bool
) -> tuple[Array, Array]:
    """Zeros, with the derivatives of the residuals (m, L, k) and of 1 − leverage (m, L) at `row_lams` (1 or m, L)."""
    fixed = stop_gradient((block.with_constant(centred), spectrum, coordinates, row_lams))
    return _zeros(changes._replace(across=block.change), *fixed)


@jax.custom_jvp
def _zeros(_: Changes, images: Array, spectrum: Spectrum, coordinates: Array, row_lams: Array) -> tuple[Array, Array]:
    zero = jnp.zeros_like(images[:, :1]) + jnp.zeros_like(row_lams)
    return zero[..., None] + jnp.zeros_like(coordinates[0]), zero


@functools.partial(_zeros.defjvp, symbolic_zeros=True)
def _(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    linear = precise(lambda changes: _first_order(changes, *primals[1:]))
    return _zeros(*primals), jvp_of_moving(linear, primals[0], tangents[0])[1]


def _first_order(
    changes: Changes, images: Array, spectrum: Spectrum, coordinates: Array, row_lams: Array
) -> tuple[Array, Array]:
    assert spectrum.directions is not None
    # The intercept's column is one more direction: unpenalised, and with no part of the centred y.
    values, penalised = jnp.append(spectrum.values, 1), jnp.append(spectrum.penalised, 0)
    directions, coordinates = (jnp.pad(each, [(0, 1), (0, 0)]) for each in (spectrum.directions, coordinates))
    penalty = row_lams[..., None] * penalised
    kept, shrunk = values / (values + penalty), penalty / (values + penalty)  # (1 or m, L, q): A⁻¹, and I − A⁻¹
    solved, directions = images[:, None] * kept, directions / values[:, None] ** 0.5

    influence = solved @ directions  # (m, L, p): of each row on z
    by_penalty = row_lams[..., None] * (influence * changes.l2 if changes.l2.ndim == 1 else influence @ changes.l2)
    moved, complement = (by_penalty @ directions.T) * kept, (by_penalty * influence).sum(-1)
    if changes.within is None or changes.across is None or changes.against_residual is None:
        return moved @ coordinates, complement
    through_r = changes.across[:, None] + (images[:, None] * shrunk) @ changes.within
    moved = moved - through_r * kept - (solved @ changes.within.T) * shrunk
    return moved @ coordinates - solved @ changes.against_residual, complement - 2 * (through_r * solved).sum(-1)
