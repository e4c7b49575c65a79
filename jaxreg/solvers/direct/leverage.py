"""Each row's residual and leverage at λ = 0, with their digits intact where the leverage is close to 1."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import Array, in_jax, is_traced, namespace, stop_gradient
from jaxreg.core.control import fall_back
from jaxreg.solvers.direct.spectrum import RidgeFamily

_KEPT_ELEMENTS = 2**19


class Block(NamedTuple):
    """m rows. What scales with a row is multiplied by the root of its weight."""

    row_weights: Array  # (m,) of all the rows, they add up to 1
    others: Array  # (m,) 1 − row_weights
    images: Array  # (m, r) in the unit images of the spectrum
    complement: Array  # (m,) 1 − leverage; exactly 0 for a row that the fit passes through
    residual: Array  # (m, k)
    coordinates: Array  # (r, k) of y, the same in every block
    uncertainty: Array | None = None  # (m,) how large a complement that was taken for 0 may really be

    def map_rows(self, function: Callable[..., Array], *others: "Block") -> "Block":
        """Apply `function` to each array that has a place for each row, with those of the `others`."""
        blocks = (each._replace(coordinates=None) for each in (self, *others))  # type: ignore[arg-type]
        return jax.tree.map(function, *blocks)._replace(coordinates=self.coordinates)


def fitted_blocks(family: RidgeFamily, lams: Array, size: int) -> Iterator[Block]:
    """Every row once, in blocks of about `size` on the host, and in no particular order."""
    sample, spectrum = family.sample, family.spectrum
    eps = np.finfo(spectrum.values.dtype).eps
    error = eps + spectrum.error(0)
    saturated = spectrum.rank + sample.settings.fit_intercept >= stop_gradient(sample.moments.count)
    least_lam = 0 if in_jax(lams) and not in_jax(spectrum.values) else stop_gradient(lams).min()

    def is_inexact(block: Block) -> Array:
        """(m,) where the rounding error of 1 − leverage shows, in spite of what the penalty adds to it."""
        xp = namespace(block.complement, least_lam)
        limit = xp.minimum(error ** (1 / 3), 0.25) * (block.others if sample.settings.fit_intercept else 1)
        if xp is np and not np.count_nonzero(block.complement < limit):
            return np.zeros(len(block.complement), bool)
        row_lam = (block.others * least_lam)[:, None]
        added = (block.images**2 * row_lam * spectrum.penalised / (spectrum.values + row_lam)).sum(1)
        return (block.complement + added < limit) & ~saturated

    def recomputed(rows: Block, numbers: Array, blocks: Iterable[Block]) -> Block:
        rows, drift = _from_other_rows(rows, numbers, blocks, sample.settings.fit_intercept)
        rounding = eps**2 * (1 + family.amplification()) * (rows.others if sample.settings.fit_intercept else 1)
        exact = rows.complement < 64 * rounding + 8 * drift * (error + drift**0.5)
        uncertainty = abs(rows.complement) * exact
        return rows._replace(
            complement=rows.complement * ~exact, residual=rows.residual * ~exact[:, None], uncertainty=uncertainty
        )

    inexact, numbers, start = [], [], 0
    is_small = sample.rows is not None and len(sample.rows.y) * len(spectrum.values) <= _KEPT_ELEMENTS
    kept = list(_plain_blocks(family, size, saturated)) if is_small else None  # in case of a second pass
    for block in kept or _plain_blocks(family, size, saturated):
        chosen = is_inexact(block)
        if in_jax(chosen):  # the only block
            yield _recomputed_in_place(block, chosen, recomputed)
            continue
        if count := np.count_nonzero(chosen):
            inexact.append(_rows(block, chosen))
            numbers.append(start + np.flatnonzero(chosen))
        start += len(chosen)
        if count < len(chosen):
            yield _rows(block, ~chosen) if count else block
    if inexact:
        rows = inexact[0].map_rows(lambda *arrays: np.concatenate(arrays), *inexact[1:])
        rows = recomputed(rows, np.concatenate(numbers), kept or _plain_blocks(family, size, saturated))
        for first in range(0, len(rows.complement), size):
            yield _rows(rows, slice(first, first + size))


def _plain_blocks(family: RidgeFamily, size: int, saturated: Array) -> Iterator[Block]:
    """`saturated` says that there are as many parameters as rows, so the fit passes through them all."""
    sample, spectrum = family.sample, family.spectrum
    assert sample.rows is not None
    coordinates, rest = (spectrum.coordinates / spectrum.values**0.5).T, sample.weight_of_others
    for row_weights, images, y in family.images(size):
        xp, fixed = namespace(row_weights, images), stop_gradient(row_weights)
        if is_traced(y):  # y enters linearly, so this carries its derivative
            coordinates = over_rows(images, y)
        others = 1 - fixed if sample.rows.weights is None else xp.where(fixed > 0.5, rest, 1 - fixed)
        complement = (others if sample.settings.fit_intercept else 1) - xp.einsum("mr,mr->m", images, images)
        residual = y - images @ coordinates
        if in_jax(saturated) or saturated:
            counts = ~saturated | (fixed == 0)
            complement, residual = complement * counts, residual * counts[:, None]
        yield Block(row_weights, others, images, complement, residual, coordinates)


def _rows(block: Block, index: Array | slice) -> Block:
    return block.map_rows(lambda array: array[index])


def _from_other_rows(rows: Block, numbers: Array, blocks: Iterable[Block], centred: bool) -> tuple[Block, Array]:
    """These rows, with complement and residual as sums in which nothing cancels; and the square (m,) of their drift.

    The hat matrix H is a projection, so Hᵢᵢ·(1 − Hᵢᵢ) = Σ Hᵢⱼ², and Hᵢᵢ·residualᵢ = −Σ Hᵢⱼ·residualⱼ, over j ≠ i.
    It should also leave each row's image as it is. The drift is how far rounding makes it miss, and is taken out.
    """
    xp = namespace(rows.images)

    def with_constant(block: Block) -> Array:
        return xp.concatenate([block.images, centred * stop_gradient(block.row_weights)[:, None] ** 0.5], axis=1)

    projected: Any = 0
    own, squares, products, start = with_constant(rows), projected, projected, 0
    for block in blocks:
        hat = (images := with_constant(block)) @ own.T
        projected = projected + over_rows(hat, images)
        hat = hat * (np.arange(start, start := start + len(hat))[:, None] != numbers)
        squares, products = squares + (hat**2).sum(0), products + over_rows(hat, block.residual)
    leverage, drift = xp.maximum((own**2).sum(1), 0.5), projected - own
    drift = drift - own * ((own * drift).sum(1) / leverage)[:, None]  # a part along the row only scales Hᵢᵢ
    missed = (drift**2).sum(1)
    complement, residual = (squares - missed) / leverage, -products / leverage[:, None]
    return rows._replace(images=(own - drift)[:, :-1], complement=complement, residual=residual), missed


def _recomputed_in_place(block: Block, chosen: Array, recomputed: Callable[..., Block]) -> Block:
    """For JAX arrays. Rows are picked and put back by products, which work however the rows are sharded."""
    n, r = block.images.shape

    def careful() -> Block:
        # The leverages add up to at most r + 1, so only this many can be over 3/4.
        numbers = jnp.nonzero(_replicated(chosen), size=min(n, 4 * (r + 1) // 3), fill_value=-1)[0]
        picks = ((jnp.arange(n)[:, None] == numbers) & chosen[:, None]).astype(block.complement.dtype)
        rows = recomputed(block.map_rows(lambda array: over_rows(picks, array)), numbers, [block])
        return block._replace(
            images=jnp.where(chosen[:, None], picks @ rows.images, block.images),
            complement=jnp.where(chosen, picks @ rows.complement, block.complement),
            residual=jnp.where(chosen[:, None], picks @ rows.residual, block.residual),
            uncertainty=None if rows.uncertainty is None else picks @ rows.uncertainty,
        )

    return fall_back(chosen.any(), careful, lambda: block._replace(uncertainty=jnp.zeros_like(block.complement)))


def over_rows(left: Array, right: Array) -> Array:
    """Σᵢ leftᵢ ⊗ rightᵢ. Rows that are sharded explicitly must be told where their sum goes."""
    if not in_jax(left, right):
        return (left.T @ right.reshape(len(right), -1)).reshape(left.shape[1:] + right.shape[1:])
    return jnp.tensordot(left, right, (0, 0), out_sharding=_everywhere(right))


def _replicated(array: Array) -> Array:
    return array if (sharding := _everywhere(array)) is None else jax.reshard(array, sharding)


def _everywhere(like: Array) -> jax.NamedSharding | None:
    mesh = jax.typeof(like).sharding.mesh
    return jax.NamedSharding(mesh, jax.P()) if mesh.explicit_axes else None
