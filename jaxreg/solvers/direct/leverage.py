"""Each row's residual and leverage at λ = 0, with their digits intact where the leverage is close to 1."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import Array, in_jax, is_traced, namespace, stop_gradient, take
from jaxreg.core.control import fall_back
from jaxreg.core.linalg import sd_from
from jaxreg.data.rows import Rows
from jaxreg.solvers.direct.blocks import Block, added, over_rows, reduce_chunks, replicated
from jaxreg.solvers.direct.spectrum import RidgeFamily

T = TypeVar("T")
RowSum = Callable[[Callable[[Block], Any]], Any]  # adds up a function of blocks, over all the rows

_KEPT_ELEMENTS = 2**18


def over_fitted_blocks(
    family: RidgeFamily, lams: Array, size: int, chunks: int, add: Callable[[T, Block, Array], T], zero: T
) -> list[T]:
    """Totals that between them hold every row once. `add` takes a total, a block and the coordinates (r, k) of y.

    NumPy blocks have up to `size` rows. There is only one JAX block, whose length `chunks` divides.
    """
    sample, spectrum = family.sample, family.spectrum
    eps = np.finfo(spectrum.values.dtype).eps
    error, centred = eps + spectrum.error(0), sample.settings.fit_intercept
    least_lam = 0 if in_jax(lams) and not in_jax(spectrum.values) else stop_gradient(lams).min()
    saturated = spectrum.rank + centred >= stop_gradient(sample.moments.count)

    def is_inexact(block: Block) -> Array:
        """(m,) where the rounding error of 1 − leverage shows, in spite of what the penalty adds to it."""
        xp = namespace(block.complement, least_lam)
        limit = xp.minimum(error ** (1 / 3), 0.25) * (block.others if centred else 1)
        if xp is np and not np.count_nonzero(block.complement < limit):
            return np.zeros(len(block.complement), bool)
        row_lam = (block.others * least_lam)[:, None]
        by_penalty = (block.images**2 * row_lam * spectrum.penalised / (spectrum.values + row_lam)).sum(1)
        return (block.complement + by_penalty < limit) & ~saturated

    def recomputed(rows: Block, sum_of: RowSum) -> Block:
        rows, drift = _from_other_rows(rows, sum_of, centred)
        rounding = eps**2 * (1 + family.amplification()) * (stop_gradient(rows.others) if centred else 1)
        exact = rows.complement < 64 * rounding + 8 * drift * (error + drift**0.5)
        uncertainty = abs(rows.complement) * exact
        return rows._replace(
            complement=rows.complement * ~exact, residual=rows.residual * ~exact[:, None], uncertainty=uncertainty
        )

    def of_span(span: Rows, start: int) -> tuple[T, list[Block], Array]:
        total, inexact = zero, []
        for block, coordinates in kept or _plain_blocks(family, span, start, size, saturated):
            if in_jax(block.images):
                block = block.padded(chunks)
                plain = block._replace(change=None)
                block = _recomputed_in_place(plain, is_inexact(plain), recomputed, chunks)._replace(change=block.change)
            elif np.count_nonzero(chosen := is_inexact(block)):
                inexact.append(take(block, chosen))
                block = take(block, ~chosen)
            total = add(total, block, coordinates) if len(block.numbers) else total
        return total, inexact, coordinates

    whole = sample.rows
    assert whole is not None
    is_small = len(whole.y) * max(len(spectrum.values), whole.y.shape[1]) <= _KEPT_ELEMENTS
    kept = list(_plain_blocks(family, whole, 0, size, saturated)) if is_small else None  # in case of a second pass
    in_one_span = is_small or family.columns or in_jax(lams, spectrum)
    spans = [of_span(whole, 0)] if in_one_span else whole.in_spans(of_span)
    totals, coordinates = [span[0] for span in spans], spans[0][2]
    if inexact := [block for span in spans for block in span[1]]:
        blocks = (block for block, _ in kept or _plain_blocks(family, whole, 0, size, saturated))
        rows = jax.tree.map(lambda *arrays: np.concatenate(arrays), *inexact)
        rows = recomputed(rows, lambda function: functools.reduce(added, map(function, blocks)))
        for first in range(0, len(rows.complement), size):
            totals[0] = add(totals[0], take(rows, slice(first, first + size)), coordinates)
    return totals


def _plain_blocks(
    family: RidgeFamily, rows: Rows, start: int, size: int, saturated: Array
) -> Iterator[tuple[Block, Array]]:
    """`saturated` says that there are as many parameters as rows, so the fit passes through them all."""
    sample, spectrum = family.sample, family.spectrum
    coordinates, rest = (spectrum.coordinates / spectrum.values**0.5).T, sample.weight_of_others
    centred = sample.settings.fit_intercept
    for row_weights, images, y in family.images(rows, size):
        xp, fixed, change = namespace(row_weights, images), stop_gradient(row_weights), None
        others = 1 - fixed if rows.weights is None else xp.where(fixed > 0.5, rest, 1 - fixed)
        if is_traced(rows):
            constant = centred * sd_from(row_weights)
            change = jnp.concatenate([images, constant[:, None]], axis=1)
            change, images, constant = change - stop_gradient(change), *stop_gradient((images, constant))
            # y enters linearly, so these two products carry its derivative.
            y = y - constant[:, None] * over_rows(constant, y)
            coordinates = over_rows(images, y)
        complement = (others if centred else 1) - xp.einsum("mr,mr->m", images, images)
        residual = y - images @ coordinates
        if in_jax(saturated) or saturated:
            counts = ~saturated | (fixed == 0)
            complement, residual = complement * counts, residual * counts[:, None]
        if is_traced(row_weights):
            others = others + (fixed - row_weights)
        numbers = xp.arange(start, start := start + len(y))
        yield Block(numbers, row_weights, others, images, complement, residual, None, change), coordinates


def _from_other_rows(rows: Block, sum_of: RowSum, centred: bool) -> tuple[Block, Array]:
    """These rows, with complement and residual as sums in which nothing cancels; and the square (m,) of their drift.

    The hat matrix H is a projection, so Hᵢᵢ·(1 − Hᵢᵢ) = Σ Hᵢⱼ², and Hᵢᵢ·residualᵢ = −Σ Hᵢⱼ·residualⱼ, over j ≠ i.
    It should also leave each row's image as it is. The drift is how far rounding makes it miss, and is taken out.
    """
    xp, own = namespace(rows.images), rows.with_constant(centred)

    def with_hat(block: Block) -> tuple[Array, Array, Array]:
        hat = (images := block.with_constant(centred)) @ own.T
        apart = hat * (block.numbers[:, None] != rows.numbers)
        return over_rows(hat, images), (apart**2).sum(0), over_rows(apart, block.residual)

    projected, squares, products = sum_of(with_hat)
    leverage, drift = xp.maximum((own**2).sum(1), 0.5), projected - own
    drift = drift - own * ((own * drift).sum(1) / leverage)[:, None]  # a part along the row only scales Hᵢᵢ
    missed = (drift**2).sum(1)
    complement, residual = (squares - missed) / leverage, -products / leverage[:, None]
    return rows._replace(images=(own - drift)[:, :-1], complement=complement, residual=residual), missed


def _recomputed_in_place(block: Block, chosen: Array, recomputed: Callable[..., Block], chunks: int) -> Block:
    """For JAX arrays, however their rows are sharded."""
    n, r = block.images.shape

    def sum_of(function: Callable[[Block], Any]) -> Any:
        return reduce_chunks(function, block, chunks)

    def careful() -> Block:
        # The leverages add up to at most r + 1, so only this many can be over 3/4.
        numbers = jnp.nonzero(replicated(chosen), size=min(n, 4 * (r + 1) // 3), fill_value=-2)[0]

        def picked(chunk: Block) -> Block:
            ones = jnp.ones_like(chunk.others)[:, None]  # sharded as the rows are
            picks = (chunk.numbers[:, None] == numbers) * ones
            return jax.tree.map(lambda array: over_rows(picks, array), chunk._replace(numbers=chunk.others))

        rows = recomputed(sum_of(picked)._replace(numbers=numbers), sum_of)
        place = jnp.cumsum(replicated(chosen)) - 1

        def put(new: Any, old: Array | float) -> Array:
            return jnp.where(chosen.reshape(-1, *[1] * (new.ndim - 1)), new[place], old)

        return block._replace(
            images=put(rows.images, block.images),
            complement=put(rows.complement, block.complement),
            residual=put(rows.residual, block.residual),
            uncertainty=put(rows.uncertainty, 0),
        )

    return fall_back(chosen.any(), careful, lambda: block._replace(uncertainty=jnp.zeros_like(block.complement)))
