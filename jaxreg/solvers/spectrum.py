"""Ridge at every λ from one factorisation: z(λ) = Σᵢ directionᵢ·coordinateᵢ / (valueᵢ + λ)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxreg.arrays import Array, fall_back, frozen, in_jax, namespace
from jaxreg.data.sample import Sample
from jaxreg.solvers.columns import Columns

# An eigendecomposition of the Gram matrix loses as many digits as its condition number has.
_MAX_CONDITION = {4: 1e3, 8: 1e5}


class Spectrum(NamedTuple):
    """r directions whose images under the weighted columns are orthogonal.

    A direction that the data does not determine is zero, and has the value 1.
    """

    values: Array  # (r,) squared length of each image
    shrinks: Array  # (r,) 1, or 0 for a direction among the unpenalised columns
    coordinates: Array  # (k, r) each target's product with each image
    directions: Array | None  # (r, p); on the host, wide data keeps `images` instead
    rank: Array
    blur: Array  # rounding leaves z(λ) a relative error of blur / (least + λ)**power
    least: Array
    power: Array
    images: Array | None = None  # (r, n), of unit length

    def error(self, lams: Array) -> Array:
        return self.blur / (self.least + lams) ** self.power


class RidgeFamily:
    """A sample's ridge solutions for every λ ≥ `least_lam`; at 0, the one of least norm."""

    def __init__(self, sample: Sample, least_lam: Array, by_svd: bool = False) -> None:
        self.sample = sample
        self.columns = Columns(sample) if sample.by_columns else None
        weights = frozen(sample.l2_weights)
        xp = namespace(weights)
        self._penalised = sample.varies & (weights > 0)
        self._stretch = self._penalised / xp.sqrt(xp.where(self._penalised, weights, 1))
        sparse = self.columns is not None and self.columns.sparse
        if sample.may_have_free_columns or by_svd:
            if sparse:
                raise ValueError(
                    "this closed form would make a wide sparse X dense: "
                    'use method="auto", and K folds rather than "loo" if some columns are unpenalised'
                )
            self.spectrum = self._by_svd()
            return
        quick = frozen(self._by_gram() if self.columns is None else self._by_kernel(self.columns))
        if in_jax(least_lam) and not in_jax(quick):
            least_lam = 0  # decide now, so that the rows are never handed to JAX
        limit = _MAX_CONDITION[quick.values.dtype.itemsize] * np.finfo(quick.values.dtype).eps
        poor = (quick.blur > limit * (quick.least + frozen(least_lam))) & (not sparse)
        if sparse:  # no SVD to fall back on, so what was cut off is taken for an exact dependence
            quick = quick._replace(least=quick.values.min())
        self.spectrum = fall_back(poor, self._by_svd, lambda: quick)

    def solve(self, lams: Array) -> Array:
        """z (L, k, p)."""
        spectrum = self.spectrum
        amounts = spectrum.coordinates / (spectrum.values + lams[:, None, None] * spectrum.shrinks)
        flat = amounts.reshape(-1, amounts.shape[-1])
        if spectrum.directions is not None:
            z = flat @ spectrum.directions
        else:
            z = self._from_images(flat / spectrum.values**0.5 @ spectrum.images)
        return z.reshape(*amounts.shape[:2], -1)

    def undetermined(self, lams: Array) -> Array:
        """For each λ, whether some unpenalised combination of columns is left to the choice of least norm."""
        spectrum, varies = self.spectrum, self.sample.varies
        among_free = 0
        if self.sample.may_have_free_columns and spectrum.directions is not None:
            among_free = ((spectrum.shrinks == 0) & (spectrum.directions != 0).any(axis=1)).sum()
        return ((lams == 0) & (spectrum.rank < varies.sum())) | (among_free < (varies & ~self._penalised).sum())

    def images(self, block_size: int) -> Iterator[tuple[Array, Array, Array]]:
        """For blocks of m rows: their share (m,) and, times √share, the unit images (m, r) and y (m, k)."""
        sample, spectrum, p = self.sample, self.spectrum, len(self._stretch)
        if spectrum.images is not None and self.columns is not None:
            share = self.columns.share
            yield share, spectrum.images.T, self.columns.y * frozen(share)[:, None] ** 0.5
            return
        assert sample.rows is not None and spectrum.directions is not None
        moments, xp = sample.moments, namespace(sample.rows.X)
        mapping = (spectrum.directions / sample.scale).T / spectrum.values**0.5
        for block in sample.rows.blocks(moments.origin, block_size):
            share = (xp.ones(len(block.y), block.y.dtype) if block.weights is None else block.weights) / moments.weight
            root = frozen(share)[:, None] ** 0.5
            images = block.X @ mapping
            images -= moments.offset[:p] @ mapping
            images *= root
            yield share, frozen(images), (block.y - moments.offset[p:]) * root

    def _by_gram(self) -> Spectrum:
        stretch, xp = self._stretch, namespace(self._stretch, self.sample.gram)
        matrix = frozen(self.sample.gram) * stretch * stretch[:, None]
        # A constant column gets a typical value, so that it does not pass for ill-conditioning.
        values, vectors = xp.linalg.eigh(matrix + xp.diag(~self._penalised * _typical(matrix)))
        values, kept, bounds = _trim(values)
        directions = vectors.T * stretch * kept[:, None]
        rank = (kept.sum() - (~self._penalised).sum()).astype(np.int32)
        return Spectrum(values, xp.ones_like(values), self.sample.target @ directions.T, directions, rank, *bounds)

    def _by_kernel(self, columns: Columns) -> Spectrum:
        kernel, y, level = dual_system(columns, self._stretch**2)
        xp = namespace(kernel)
        values, vectors = xp.linalg.eigh(kernel)
        values, kept, bounds = _trim(values)
        images = (vectors - level[:, None] * (level @ vectors)).T * kept[:, None] * (columns.share > 0)
        coordinates = y.T @ images.T * values**0.5
        rank = (kept.sum() - self.sample.settings.fit_intercept - (columns.share == 0).sum()).astype(np.int32)
        if not in_jax(kernel):
            return Spectrum(values, xp.ones_like(values), coordinates, None, rank, *bounds, images)
        directions = self._from_images(images / values[:, None] ** 0.5)
        return Spectrum(values, xp.ones_like(values), coordinates, directions, rank, *bounds)

    def _from_images(self, combinations: Array) -> Array:
        assert self.columns is not None
        z = self.columns.correlate(combinations * frozen(self.columns.share) ** 0.5)
        z *= self._stretch**2
        return z

    def _by_svd(self) -> Spectrum:
        sample, stretch = self.sample, self._stretch
        if self.columns is None:
            design, y, _ = sample.factor(householder=True)
        else:
            root = frozen(self.columns.share)[:, None] ** 0.5
            design, y = frozen((self.columns.take() * root * sample.varies, self.columns.y * root))
        xp = namespace(design, stretch)
        design, eps = xp.nan_to_num(design), np.finfo(design.dtype).eps

        def decompose(matrix: Array, to_columns: Array, taken: tuple[Array, Array] | None) -> tuple[Array, ...]:
            v, singular, ut = xp.linalg.svd(matrix.T, full_matrices=False)
            directions = v.T * to_columns
            if taken is not None:  # the unpenalised columns follow, to take back their part of the image
                directions = directions - (directions @ design.T @ taken[0].T) @ taken[1]
            kept = singular > xp.maximum(xp.linalg.norm(directions * sample.noise, axis=1), 4 * eps * singular[0])
            return xp.where(kept, singular, 1), kept, ut * kept[:, None], directions * kept[:, None]

        stretched = design * stretch
        if sample.may_have_free_columns:
            free = sample.varies & ~self._penalised
            first = decompose(design * free, free, None)
            singular, _, images, directions = first
            projected = stretched - images.T @ (images @ stretched)
            second = decompose(projected, stretch, (images, directions / singular[:, None]))
            singular, kept, images, directions = (xp.concatenate(pair) for pair in zip(first, second, strict=True))
            shrinks = xp.concatenate([0 * first[0], 0 * second[0] + 1])
        else:
            singular, kept, images, directions = decompose(stretched, stretch, None)
            shrinks = xp.ones_like(singular)
        # Columns in very different units blur the small ones, even where those are cut off.
        values = xp.where(kept & (shrinks > 0), singular**2, np.nan)
        least = xp.nanmin(xp.concatenate([values, xp.where(self._penalised, stretch**2, np.inf)]))
        bounds = eps * xp.sqrt(xp.nan_to_num(values).max()), least, xp.asarray(0.5, design.dtype)
        return Spectrum(
            singular**2, shrinks, y.T @ images.T * singular, directions, kept.sum().astype(np.int32), *bounds
        )


def dual_system(columns: Columns, weights: Array) -> tuple[Array, Array, Array]:
    """The n×n kernel and y (n, k), both times √share, and the unit vector (n,) that centring removes.

    That vector and any row of zero weight get a typical eigenvalue, since y has no part along them.
    """
    root = frozen(columns.share) ** 0.5
    kernel = frozen(columns.kernel(weights)) * root * root[:, None]
    xp, typical = namespace(kernel), _typical(kernel)
    level = root * columns.sample.settings.fit_intercept
    kernel += typical * level * level[:, None]
    if columns.sample.rows is not None and columns.sample.rows.weights is not None:
        kernel += xp.diag(typical * (root == 0))
    return kernel, frozen(columns.y) * root[:, None], level


def _typical(matrix: Array) -> Array:
    largest = matrix.diagonal().max()
    return largest + (largest == 0)


def _trim(values: Array) -> tuple[Array, Array, tuple[Array, Array, Array]]:
    """Ascending eigenvalues without those lost in rounding, which those are not, and the bounds on the error."""
    xp = namespace(values)
    blur = np.finfo(values.dtype).eps * values[-1]
    kept = values > 64 * blur
    return xp.where(kept, values, 1), kept, (blur, xp.maximum(values[0], 0), xp.ones_like(blur))
