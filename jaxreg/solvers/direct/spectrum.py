"""Ridge at every λ from one factorisation: z(λ) = Σᵢ directionᵢ·coordinateᵢ / (valueᵢ + λ)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxreg.core.arrays import Array, Count, Flag, Number, absolute, in_jax, namespace, stop_gradient
from jaxreg.core.control import fall_back
from jaxreg.core.linalg import sd_from
from jaxreg.core.rank import DECISIVE_PENALTY, is_exact, is_zero, rank_noise
from jaxreg.data.rows import Rows, RowVector
from jaxreg.data.sample import Sample
from jaxreg.solvers.columns import Columns, stretch_of
from jaxreg.solvers.conjugate import ridge_by_gradients

# A sparse X puts up with more, since its SVD makes it dense. Past this size it takes conjugate gradients instead.
_MAX_SPARSE_ERROR, _MAX_DENSE_ENTRIES = 1e-9, 2**23


def most_condition(dtype: np.dtype) -> float:
    """For a square that is not refined, which loses as many digits as its condition number has."""
    return 1e3 if dtype.itemsize == 4 else 1e5


class Spectrum(NamedTuple):
    """r directions whose images under the weighted columns are orthogonal.

    A direction that is known to be an exact dependence is zero, and has the value 1.
    """

    values: Array  # (r,) squared length of each image
    penalised: Array  # (r,) 1, or 0 for a direction among the unpenalised columns
    coordinates: Array  # (k, r) each target's product with each image
    directions: Array | None  # (r, p); on the host, wide data keeps `images` instead
    rank: Array
    rounding: Array  # rounding leaves z(λ) a relative error of rounding / (least + λ)**power
    least: Array
    power: Array
    free_error: Array  # and this much among the unpenalised columns
    dropped: Array  # the largest value that was dropped as rounding, but for exact dependences
    images: Array | None = None  # (r, n), of unit length

    def error(self, lams: Number) -> Array:
        return self.rounding / (self.least + lams) ** self.power + self.free_error


class RidgeFamily:
    """A sample's ridge solutions for every λ ≥ `least_lam`; at 0, the one of least norm."""

    def __init__(self, sample: Sample, least_lam: Number, by_svd: bool = False) -> None:
        self.sample, self.iterates = sample, False
        self.columns = Columns(sample, few_passes=True) if sample.by_columns else None
        weights = stop_gradient(sample.l2_weights)
        self._penalised = sample.varies & (weights > 0)
        self._stretch = stretch_of(weights, self._penalised)
        sparse = self.columns is not None and self.columns.sparse
        # A penalised column counts as exact, however it was stored.
        self._is_shrunk = False if in_jax(least_lam) and not in_jax(sample.scale) else stop_gradient(least_lam) > 0
        if sample.may_have_free_columns or by_svd:
            if sparse:
                raise ValueError(
                    "this closed form would make a wide sparse X dense: "
                    'use method="auto", and K folds rather than "loo" if some columns are unpenalised'
                )
            self.spectrum = self._by_svd()
            return
        quick = stop_gradient(self._by_gram() if self.columns is None else self._by_kernel(self.columns))
        if in_jax(least_lam) and not in_jax(quick):
            least_lam = 0  # decide now, so that the rows are never handed to JAX
        limit = most_condition(quick.values.dtype) * np.finfo(quick.values.dtype).eps
        poor: Flag = quick.rounding > (_MAX_SPARSE_ERROR if sparse else limit) * (
            quick.least + stop_gradient(least_lam)
        )
        if sparse and len(weights) * len(quick.values) > _MAX_DENSE_ENTRIES:
            self.iterates, poor = bool(poor), False
        self.spectrum = fall_back(poor, self._by_svd, lambda: quick)

    def error(self, lams: Array) -> Array:
        """(L,) the estimated relative error of `solve`."""
        return self.spectrum.error(lams)

    def solve_with_error(self, lams: Array) -> tuple[Array, Array]:
        """z (L, k, p), and its estimated relative error (L,)."""
        z, error = self.solve(lams), self.error(lams)
        if not self.iterates:
            return z, error
        iterated, residual, passed = ridge_by_gradients(self.sample, lams)
        xp, better = namespace(iterated), passed & (lams > 0)  # at 0 it would not be the solution of least norm
        return xp.where(better[:, None, None], iterated, z), xp.where(better, residual, error)

    def solve(self, lams: Array) -> Array:
        """z (L, k, p), at `lams` (L,), or (L, k) with one for each target."""
        spectrum = self.spectrum
        amounts = spectrum.coordinates / (spectrum.values + lams.reshape(len(lams), -1, 1) * spectrum.penalised)
        flat = amounts.reshape(-1, amounts.shape[-1])
        if spectrum.directions is not None:
            z = flat @ spectrum.directions
        else:
            assert spectrum.images is not None
            z = self._from_images(flat / spectrum.values**0.5 @ spectrum.images)
        return z.reshape(*amounts.shape[:2], -1)

    def undetermined(self, lams: Array) -> Array:
        """For each λ, whether some unpenalised combination of columns is left to the choice of least norm."""
        spectrum, varies = self.spectrum, self.sample.varies
        among_free: Count = 0
        if self.sample.may_have_free_columns and spectrum.directions is not None:
            among_free = ((spectrum.penalised == 0) & (spectrum.directions != 0).any(axis=1)).sum()
        undecided = (lams <= DECISIVE_PENALTY * spectrum.dropped) & (spectrum.rank < varies.sum())
        return undecided | (among_free < (varies & ~self._penalised).sum())

    def amplification(self) -> Number:
        """The factor by which `images` magnifies the squared rounding error of a row."""
        spectrum = self.spectrum
        return 0 if spectrum.directions is None else (spectrum.directions**2).sum(1) @ (1 / spectrum.values)

    def images(self, rows: Rows, block_size: int) -> Iterator[tuple[Array, Array, Array]]:
        """For blocks of m `rows`: their weights (m,) and, times √weight, the unit images (m, r) and y (m, k).

        Wide data must be given whole. Their derivatives hold the directions and the means fixed.
        """
        sample, spectrum = self.sample, self.spectrum
        if spectrum.images is not None and self.columns is not None:
            row_weights = self.columns.row_weights
            yield row_weights, spectrum.images.T, self.columns.y * row_weights[:, None] ** 0.5
            return
        assert spectrum.directions is not None
        moments, xp = sample.moments, namespace(rows.X)
        mapping, offset = (spectrum.directions / sample.scale).T / spectrum.values**0.5, stop_gradient(moments.offset)
        origin = moments.origin
        if not rows.on_host:  # or XLA centres X at once, and holds that copy while QR makes its own
            origin = RowVector(origin.x + 0 * stop_gradient(mapping[:, 0]), origin.y)
        for block in rows.blocks(origin, len(rows.y) if in_jax(mapping) else block_size):
            weights = xp.ones(len(block.y), block.y.dtype) if block.weights is None else block.weights
            row_weights = weights / moments.weight
            root = (sd_from(row_weights) if xp is not np else row_weights**0.5)[:, None]
            images = block.X @ mapping
            images -= offset.x @ mapping
            images *= root
            yield row_weights, images, (block.y - offset.y) * root

    def _by_gram(self) -> Spectrum:
        stretch, xp = self._stretch, namespace(self._stretch, self.sample.gram)
        matrix = stop_gradient(self.sample.gram) * stretch * stretch[:, None]
        # A constant column gets a typical value, so that it does not pass for ill-conditioning.
        values, vectors = xp.linalg.eigh(matrix + xp.diag(~self._penalised * _typical(matrix)))
        values, kept, bounds = _trim(values)
        directions = vectors.T * stretch
        rank = (kept.sum() - (~self._penalised).sum()).astype(np.int32)
        return Spectrum(values, xp.ones_like(values), self.sample.xty @ directions.T, directions, rank, *bounds)

    def _by_kernel(self, columns: Columns) -> Spectrum:
        kernel, y, constant = dual_system(columns, self._stretch)
        xp = namespace(kernel)
        values, vectors = xp.linalg.eigh(kernel)
        values, kept, bounds = _trim(values)
        images = (vectors - constant[:, None] * (constant @ vectors)).T * (columns.row_weights > 0)
        if columns.sparse and _are_dependences(columns, images[~kept]):  # repeated rows are common, and need no SVD
            values, images = np.where(kept, values, 1), images * kept[:, None]
            bounds = bounds[0], np.asarray(values.min()), *bounds[2:]
        coordinates = y.T @ images.T * values**0.5
        rank = (kept.sum() - self.sample.settings.fit_intercept - (columns.row_weights == 0).sum()).astype(np.int32)
        if not in_jax(kernel):
            return Spectrum(values, xp.ones_like(values), coordinates, None, rank, *bounds)._replace(images=images)
        directions = self._from_images(images / values[:, None] ** 0.5)
        return Spectrum(values, xp.ones_like(values), coordinates, directions, rank, *bounds)

    def _from_images(self, combinations: Array) -> Array:
        assert self.columns is not None
        return self.columns.from_dual(combinations, self._stretch)

    def _by_svd(self) -> Spectrum:
        sample, stretch = self.sample, self._stretch
        if self.columns is None:
            design, y, _ = sample.factor(householder=True)
        else:
            root = stop_gradient(self.columns.row_weights)[:, None] ** 0.5
            design, y = stop_gradient((self.columns.take() * root * sample.varies, self.columns.y * root))
        xp = namespace(design, stretch)
        design, eps = xp.nan_to_num(design), np.finfo(design.dtype).eps
        noise = rank_noise(sample.noise * ~(self._penalised & self._is_shrunk), design.dtype)

        def decompose(matrix: Array, to_columns: Array, taken: tuple[Array, Array] | None) -> tuple[Array, ...]:
            # With the longest columns first, an SVD keeps the digits of the short ones.
            order = (-to_columns.astype(design.dtype)).argsort()
            v, singular, ut = xp.linalg.svd(matrix.T[order], full_matrices=False)
            directions = v[order.argsort()].T * to_columns
            if taken is not None:  # the unpenalised columns follow, to take back their part of the image
                directions = directions - (directions @ design.T @ taken[0].T) @ taken[1]
            kept = ~is_zero(singular, directions, noise) & (singular > 4 * eps * singular[0])
            exact = (singular == 0) | is_exact(singular / xp.linalg.norm(directions, axis=1))
            dropped = singular * (~kept & ~exact)
            return xp.where(kept, singular, 1), kept, ut * kept[:, None], directions * kept[:, None], dropped

        stretched = design * stretch
        if sample.may_have_free_columns:
            free = sample.varies & ~self._penalised
            first = decompose(design * free, free, None)
            singular, kept, images, directions, _ = first
            free_error = 2 * eps / xp.where(kept, singular, np.inf).min()
            projected = stretched - images.T @ (images @ stretched)
            second = decompose(projected, stretch, (images, directions / singular[:, None]))
            singular, kept, images, directions, dropped = (
                xp.concatenate(pair) for pair in zip(first, second, strict=True)
            )
            penalised = xp.concatenate([0 * first[0], 0 * second[0] + 1])
        else:
            singular, kept, images, directions, dropped = decompose(stretched, stretch, None)
            penalised, free_error = xp.ones_like(singular), 0 * dropped[0]
        # Columns in very different units cost the small ones their digits, even where those are cut off.
        values = xp.where(kept & (penalised > 0), singular**2, np.nan)
        least = xp.nanmin(xp.concatenate([values, xp.where(self._penalised, stretch**2, np.inf)]))
        bounds: tuple[Array, ...] = eps * xp.sqrt(xp.nan_to_num(values).max()), least, xp.asarray(0.5, design.dtype)
        bounds += free_error, (dropped * penalised).max() ** 2
        return Spectrum(
            singular**2, penalised, y.T @ images.T * singular, directions, kept.sum().astype(np.int32), *bounds
        )


def dual_system(columns: Columns, stretch: Array) -> tuple[Array, Array, Array]:
    """The n×n kernel and y (n, k), both times √row_weights, and the unit vector (n,) that centring removes.

    That vector and any row of zero weight get a typical eigenvalue, since y has no part along them.
    """
    root = stop_gradient(columns.row_weights) ** 0.5
    kernel = stop_gradient(columns.kernel(stretch)) * root * root[:, None]
    xp, typical = namespace(kernel), _typical(kernel)
    constant = root * columns.sample.settings.fit_intercept
    kernel += typical * constant * constant[:, None]
    if columns.sample.rows is not None and columns.sample.rows.weights is not None:
        kernel += xp.diag(typical * (root == 0))
    return kernel, stop_gradient(columns.y) * root[:, None], constant


def _are_dependences(columns: Columns, images: Array) -> Flag:
    """Whether these combinations (m, n) of host rows are zero in every column. One random mixture stands for all."""
    mixture = np.random.default_rng(0).standard_normal(len(images)) @ images * columns.row_weights**0.5
    return not len(images) or absolute(columns.correlate(mixture[None]) * columns.sample.varies).max() < 1e-10


def _typical(matrix: Array) -> Array:
    largest = matrix.diagonal().max()
    return largest + (largest == 0)


def _trim(values: Array) -> tuple[Array, Array, tuple[Array, ...]]:
    """Ascending eigenvalues made positive, which of them stand clear of rounding, and the bounds on the error.

    The others stay in: next to a large eigenvalue, a direction that matters can look like rounding.
    """
    xp = namespace(values)
    rounding = np.finfo(values.dtype).eps * values[-1]
    kept = values > 64 * rounding
    return (
        xp.maximum(values, rounding),
        kept,
        (rounding, values[0] * kept[0], xp.ones_like(rounding), 0 * rounding, 0 * rounding),
    )
