"""Exact leave-one-out errors of ridge, for every λ, from the one factorisation of all rows."""

import functools
from typing import Any

import jax
import numpy as np

from jaxreg.core.arrays import Array, Flag, in_jax, is_traced, namespace, stop_gradient
from jaxreg.data.reduction import row_axes
from jaxreg.solvers.direct import hat_derivatives
from jaxreg.solvers.direct.blocks import Block, over_rows, reduce_chunks
from jaxreg.solvers.direct.hat_derivatives import Changes
from jaxreg.solvers.direct.leverage import over_fitted_blocks
from jaxreg.solvers.direct.spectrum import RidgeFamily
from jaxreg.solvers.undefined import first_order_only, without_derivative

_BLOCK_ELEMENTS, _CHUNK_ELEMENTS = 2**18, 2**22  # of the largest array made for some rows: in NumPy; in JAX
_FEW_TARGETS, _LEAST_ROWS = 3, 384

_Totals = tuple[Any, Any, Any]


def leave_one_out(family: RidgeFamily, lams: Array, per_target: bool) -> tuple[Array, Array, Array]:
    """The weighted mean of the squared held-out errors, and of their squares: (L,), or (L, k) `per_target`.

    Then (L,) the relative error that rounding may have left in a row of leverage near 1.
    """
    sample, spectrum, rows = family.sample, family.spectrum, family.sample.rows
    assert rows is not None
    (k, r), n, is_concrete = spectrum.coordinates.shape, len(rows.y), not in_jax(lams, spectrum.values)
    groups = [lams]
    if (
        is_concrete
    ):  # with many targets, a block takes a few λ at a time, so that it has enough rows for a quick product
        width = k if rows.weights is None else max(k, r)
        size, chunks = max(_BLOCK_ELEMENTS // max(len(lams) * width, r), _LEAST_ROWS if k > _FEW_TARGETS else 16), 1
        groups = list(np.array_split(np.asarray(lams), min(len(lams), 1 + size * len(lams) * width // _BLOCK_ELEMENTS)))
    else:  # a derivative takes L·p numbers for a row even without weights; sharded rows are in chunks already
        most = max(_CHUNK_ELEMENTS, n * r // 8) // (len(lams) * max(k, len(sample.scale)))
        size, chunks = n, 1 if row_axes(rows.X) else -(-n // max(most, 1))
    l2, matrix = sample.l2_weights, sample.settings.penalty_matrix
    if matrix is not None and is_traced(rows, matrix):
        l2 = (matrix / sample.scale).T @ (matrix / sample.scale)

    def add(totals: list[_Totals], block: Block, coordinates: Array) -> list[_Totals]:
        changes = None
        if is_traced(rows, l2):  # there is then only one block
            block, changes = hat_derivatives.project(block, l2, sample.settings.fit_intercept)
        of_groups = (functools.partial(_totals, family, group, per_target, coordinates, changes) for group in groups)
        parts = [reduce_chunks(each, block, min(chunks, len(block.numbers)), _combined) for each in of_groups]
        if changes is not None:
            return [(*_where_smooth(family, lams, parts[0][:2], (block.complement == 0).any()), parts[0][2])]
        return list(map(_combined, totals, parts))

    spans = over_fitted_blocks(
        family, lams, size, chunks, add, [(0, 0, np.zeros(len(each), lams.dtype)) for each in groups]
    )
    by_group = [functools.reduce(_combined, each) for each in zip(*spans, strict=True)]
    return by_group[0] if len(groups) == 1 else jax.tree.map(lambda *parts: np.concatenate(parts), *by_group)


def _combined(total: _Totals, part: _Totals) -> _Totals:
    return total[0] + part[0], total[1] + part[1], namespace(total[2], part[2]).fmax(total[2], part[2])


def _where_smooth(family: RidgeFamily, lams: Array, sums: tuple[Array, Array], interpolates: Flag) -> Any:
    """Make NaN the derivatives that `hat_derivatives` does not give, and those that do not exist."""
    rows, settings = family.sample.rows, family.sample.settings
    assert rows is not None
    held_fixed = rows.X, rows.weights, settings.scales, settings.penalty_factor, settings.penalty_matrix
    jumps = family.undetermined(lams) | (interpolates & (lams == 0))  # the least change in X would change the rank
    sums = tuple(without_derivative(each.T, held_fixed, unless=~jumps).T for each in sums)  # type: ignore[assignment]
    if rows.weights is not None:  # rows enter through the roots of their weights
        sums = without_derivative(sums, namespace(rows.weights).where(rows.weights == 0, rows.weights, 0))
    return first_order_only(sums, held_fixed, (rows.y, lams))


def _totals(
    family: RidgeFamily, lams: Array, per_target: bool, coordinates: Array, changes: Changes | None, block: Block
) -> _Totals:
    squares, complement = _held_out(family, lams, block, coordinates, changes)
    xp, k = namespace(complement), squares.shape[-1]
    error: Any = 0
    # In place, so that a NumPy block stays in the cache.
    squares /= complement[..., None]
    squares **= 2
    if block.uncertainty is not None:  # at λ = 0 nothing is added to 1 − leverage, and its limit is what is wanted
        error = stop_gradient((block.uncertainty[:, None] / complement).max(axis=0) * (lams > 0))
    if not per_target:
        squares = squares[..., 0] if k == 1 else xp.einsum("mlk->ml", squares) / k
    weights = namespace(block.row_weights).where(block.row_weights > 0, block.row_weights, 1)
    total = squares.sum(0)
    squares **= 2
    return total, over_rows(1 / weights, squares), error


def _held_out(
    family: RidgeFamily, lams: Array, block: Block, coordinates: Array, changes: Changes | None
) -> tuple[Array, Array]:
    """(m, L, k) the residual times √row_weights, and (m, L) 1 − leverage. Their ratio is the held-out residual.

    Both are written as their value at λ = 0 plus what the penalty adds, so nothing cancels at a tiny λ.
    """
    sample, spectrum, xp = family.sample, family.spectrum, namespace(lams, block.images)
    others, images, complement, residual = block[2:6]
    squared, eps = images**2, np.finfo(images.dtype).eps
    if sample.may_have_free_columns:  # a row that unpenalised columns alone fit exactly has no formula
        complement = xp.where(
            (complement == 0) & (squared @ spectrum.penalised < eps**0.5 * others), np.nan, complement
        )

    # The loss is a mean, so against the other rows the penalty is lighter by this row's weight.
    uniform = sample.rows is not None and sample.rows.weights is None
    row_lams = (others.min(keepdims=True) if uniform else others)[:, None] * xp.maximum(lams, eps**3)
    if sample.may_have_free_columns:
        shrunk = spectrum.penalised / (spectrum.values + row_lams[..., None] * spectrum.penalised)  # (1 or m, L, r)
    else:
        shrunk = 1 / (spectrum.values + row_lams[..., None])
    if uniform:
        shrunk = shrunk * row_lams[..., None]
        moves = (shrunk[0].T[..., None] * coordinates[:, None]).reshape(len(coordinates), -1)
        extra_complement, extra_residual = squared @ shrunk[0].T, (images @ moves).reshape(len(images), len(lams), -1)
    elif coordinates.shape[1] > _FEW_TARGETS:  # one product for all the rows and λ
        extra_complement = (shrunk @ squared[..., None])[..., 0]
        scaled = (shrunk * images[:, None]).reshape(-1, len(coordinates))
        extra_residual = (scaled @ coordinates).reshape(len(images), len(lams), -1)
    else:
        both = shrunk @ xp.concatenate([squared[..., None], images[..., None] * coordinates], axis=-1)
        extra_complement, extra_residual = both[..., 0], both[..., 1:]
    if not uniform:
        extra_complement *= row_lams
        extra_residual *= row_lams[..., None]
    extra_complement += complement[:, None]
    extra_residual += residual[:, None]
    if changes is None:
        return extra_residual, extra_complement
    zeros = hat_derivatives.hat_change(changes, block, spectrum, coordinates, row_lams, sample.settings.fit_intercept)
    return extra_residual + zeros[0], extra_complement + zeros[1]
