"""Bounds on the eigenvalues of the Hessian: the largest sets the step, and the least bounds the error."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxreg.arrays import Array, frozen, namespace
from jaxreg.data.sample import Sample
from jaxreg.solvers.spectrum import RidgeFamily


class Curvature(NamedTuple):
    least: Array  # of G + diag(l2) scaled to a unit diagonal, leaving out directions in which it is flat
    most: Array  # of G alone
    flat: Array  # whether there are such directions, so that the minimiser is not unique
    rank: Array  # of G


def curvature_of(sample: Sample, l2_lam: Array, sparse: Array) -> Curvature:
    """For the L2 penalty `l2_lam`. With an L1 term (`sparse`) only `most` is needed, and only it is accurate."""
    l2_lam, l2 = frozen((l2_lam, l2_lam * sample.l2_weights))
    xp = namespace(l2, sparse)
    settings = sample.settings._replace(scales=None, penalty_factor=None)
    plain = replace(sample, settings=settings, measure=lambda: sample.centred)
    family = RidgeFamily(plain, xp.where(sparse, np.inf, xp.where(sample.varies, l2, np.inf).min()))
    values, rank = frozen((family.spectrum.values, family.spectrum.rank))
    lowest, most = xp.minimum(values.min(), 1), xp.maximum(values.max(), 1)

    penalised, singular = sample.varies & (l2 > 0), rank < sample.varies.sum()
    least = xp.where(sample.varies, (lowest + l2) / (1 + l2), 1).min()
    by_penalty = xp.where(penalised, l2 / (1 + l2), 1).min()
    if sample.may_have_free_columns:
        # Unpenalised columns have a least value of their own, and the rest can lean on them by at most `most`.
        family = RidgeFamily(sample, l2_lam)
        among_free = frozen(xp.where(family.spectrum.shrinks == 0, family.spectrum.values, 1).min())
        mixed = among_free * by_penalty / (among_free + by_penalty + most)
        by_penalty = xp.where((sample.varies & ~penalised).any(), mixed, by_penalty)
    least = xp.where(singular & penalised.any(), by_penalty, least)
    return Curvature(least, most, family.undetermined(l2_lam) & ~xp.asarray(sparse), rank)
