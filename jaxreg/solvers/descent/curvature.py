"""Bounds on the eigenvalues of the Hessian: the largest sets the step, and the least bounds the error."""

from copy import copy
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.labels import is_sparse
from jaxreg.core.arrays import Array, Flag, in_jax, namespace, stop_gradient
from jaxreg.data.sample import Sample
from jaxreg.solvers.columns import Columns
from jaxreg.solvers.direct.spectrum import RidgeFamily
from jaxreg.solvers.options import MAX_SPARSE_SQUARE


class Curvature(NamedTuple):
    least: Array  # of G + diag(l2) scaled to a unit diagonal, leaving out directions in which it is flat
    most: Array  # of G alone
    flat: Flag  # whether there are such directions, so that the minimiser is not unique
    rank: Array | None  # of G
    family: RidgeFamily | None  # in the penalty's metric; None if it is known not to be `flat`, or has bounds

    def least_norm(self, z: Array) -> Array:
        """z (k, p) without its part along the flat directions, which changes no prediction on these rows."""
        assert self.family is not None
        family, spectrum, sample = copy(self.family), self.family.spectrum, self.family.sample
        if family.columns:
            row_weights, fitted = family.columns.row_weights, _fitted(family.columns, z)
            if spectrum.directions is None and spectrum.images is not None:
                family.spectrum = spectrum._replace(
                    coordinates=fitted * row_weights**0.5 @ spectrum.images.T * spectrum.values**0.5
                )
                return family.solve(np.zeros(1))[0]
            product = family.columns.correlate(fitted * row_weights)
        else:
            product = z @ sample.gram
        assert spectrum.directions is not None
        return stop_gradient(product @ spectrum.directions.T / spectrum.values @ spectrum.directions)


def curvature_of(sample: Sample, l2_lam: Array, has_l1: Array) -> Curvature:
    """For the L2 penalty `l2_lam`. With an L1 term only `most` is needed, and only it is accurate."""
    l2_lam, l2 = stop_gradient((l2_lam, l2_lam * sample.l2_weights))
    xp = namespace(l2, has_l1)
    large = sample.rows is not None and min(sample.rows.X.shape) > MAX_SPARSE_SQUARE
    if sample.by_columns and sample.rows and is_sparse(sample.rows.X) and (large or sample.may_have_free_columns):
        # The spectrum is out of reach, so only the penalty vouches for the least value.
        least = xp.where(sample.varies, l2 / (1 + l2), 1).min()
        return Curvature(least, _largest_eigenvalue(Columns(sample)), np.False_, None, None)
    settings = sample.settings._replace(scales=None, penalty_factor=None)
    plain = replace(sample, settings=settings, measure=lambda: sample.centred)
    family = RidgeFamily(plain, xp.where(has_l1, np.inf, xp.where(sample.varies, l2, np.inf).min()))
    values, rank = stop_gradient((family.spectrum.values, xp.maximum(family.spectrum.rank, 0)))
    lowest, most = xp.minimum(values.min(), 1), xp.maximum(values.max(), 1)

    penalised, singular = sample.varies & (l2 > 0), rank < sample.varies.sum()
    least = xp.where(sample.varies, (lowest + l2) / (1 + l2), 1).min()
    by_penalty = xp.where(penalised, l2 / (1 + l2), 1).min()
    if sample.may_have_free_columns:
        # Unpenalised columns have a least value of their own, and their product with the rest is at most `most`.
        family = RidgeFamily(sample, l2_lam)
        among_free = stop_gradient(xp.where(family.spectrum.penalised == 0, family.spectrum.values, 1).min())
        mixed = among_free * by_penalty / (among_free + by_penalty + most)
        by_penalty = xp.where((sample.varies & ~penalised).any(), mixed, by_penalty)
    least = xp.where(singular & penalised.any(), by_penalty, least)
    flat = singular & family.undetermined(l2_lam) & ~xp.asarray(has_l1)
    if sample.settings.bounds is not None or any(not in_jax(each) and not each for each in (singular, flat)):
        return Curvature(least, most, flat, rank, None)
    if family.sample is plain and any(
        each is not None for each in (sample.settings.scales, sample.settings.penalty_factor)
    ):
        family = RidgeFamily(sample, l2_lam)
    return Curvature(least, most, flat, rank, family)


def _fitted(columns: Columns, z: Array) -> Array:
    """(k, n): z times the scaled columns."""
    if not in_jax(z):
        return columns.combine(z, np.arange(z.shape[1]))
    combine = jax.linear_transpose(columns.operator.correlate, jnp.asarray(columns.row_weights, z.dtype))
    return jax.vmap(combine)(z)[0]


def _largest_eigenvalue(columns: Columns) -> Array:
    """Of G, by Lanczos, rounded up by its tolerance."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    p, tol = len(columns.scale), 1e-2

    def times(z: Array) -> Array:  # G + I, since Lanczos breaks down on a zero matrix
        return z + columns.correlate(columns.combine(z[None], np.arange(p)) * columns.row_weights)[0]

    start = np.random.default_rng(0).standard_normal(p)
    return eigsh(LinearOperator((p, p), times, dtype=float), 1, v0=start, tol=tol)[0][0] * (1 + tol) - 1
