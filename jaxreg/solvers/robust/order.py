"""Order statistics in linear time. XLA's sort is slower than all the rest of a fit, so JAX arrays are bisected."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.core.arrays import Array, Number, in_jax

_FEW = 2000  # weighted values that are quicker to sort than to bracket


def quantiles(values: Array, weights: Array, q: Number) -> tuple[Array, Array]:
    """The least and the greatest `q`-quantile of `values` (n,).

    They differ if the weights split exactly there, as for the median of an even count.
    """
    if in_jax(values, weights, q):
        return _by_bisection(jnp.asarray(values), jnp.asarray(weights), q)
    values, weights, n = np.asarray(values), np.asarray(weights), len(values)
    if weights[0] == weights[-1] and weights.min() == weights.max():
        low, high = (min(max(int(np.ceil(n * q * by)) - 1, 0), n - 1) for by in (1 - 1e-14, 1 + 1e-14))
        ordered = np.partition(values, low)
        return ordered[low], ordered[low] if low == high else ordered[high:].min()
    target_weights = q * weights.sum() * np.array([1 - 1e-12, 1 + 1e-12])
    if n > _FEW:  # sort only those that a sample of the values shows to be near
        order = np.argsort(sample := values[:: n // _FEW])
        ranks = np.cumsum(weights[:: n // _FEW][order])
        ends = sample[order[np.searchsorted(ranks, np.clip([q - 0.04, q + 0.04], 0, 1) * ranks[-1])]]
        near, below = np.flatnonzero((values >= ends[0]) & (values <= ends[1])), weights @ (values < ends[0])
        if below < target_weights[0] and target_weights[1] < below + weights[near].sum():
            values, weights, target_weights = values[near], weights[near], target_weights - below
    order = np.argsort(values)
    ranks = np.cumsum(weights[order])
    return tuple(values[order[np.searchsorted(ranks, np.minimum(target_weights, ranks[-1]))]])


def _by_bisection(values: Array, weights: Array, q: Number) -> tuple[Array, Array]:
    """Floats are in the order of their bits, once those of negative numbers are flipped. Each pass settles one bit."""
    bits = 8 * values.dtype.itemsize
    integer = np.dtype(f"int{bits}")

    def in_order(keys: Array) -> Array:  # its own inverse
        return jnp.where(keys < 0, keys ^ np.iinfo(integer).max, keys)

    keys = in_order(lax.bitcast_convert_type(values, integer))
    weights = weights / weights.max()  # equal weights then add up exactly
    total = weights.sum()
    slack = jnp.minimum(4 * jnp.finfo(values.dtype).eps * q * total, 0.25)
    target_weight = q * total

    def settle(bit: Array, key: Array) -> Array:
        trial = key ^ (jnp.ones_like(key) << (bits - 1 - bit).astype(integer))
        return jnp.where(jnp.where(keys < trial, weights, 0).sum() < target_weight - slack, trial, key)

    key = lax.fori_loop(0, bits, settle, jnp.asarray(np.iinfo(integer).min, integer))
    low = lax.bitcast_convert_type(in_order(key), values.dtype)
    above = jnp.where((values > low) & (weights > 0), values, jnp.inf).min()
    splits = (jnp.where(values <= low, weights, 0).sum() <= target_weight + slack) & (above < jnp.inf)
    return low, jnp.where(splits, above, low)


def smallest(values: Array, count: int) -> Array:
    """(count,) the positions of the least `values` (n,), in any order."""
    if in_jax(values):
        return lax.top_k(-values.astype(np.float32), count)[1]  # XLA is quick at this only in float32
    return np.argpartition(values, count - 1)[:count]


def rough_quantile(values: Array, weights: Array, q: Number) -> Array:
    """One of `values` (n,) that is near that quantile. Of many NumPy values, only some are read."""
    if not in_jax(values, weights, q) and len(values) > 2 * _FEW:
        some = np.random.default_rng(0).integers(len(values), size=_FEW)
        if np.count_nonzero(weights[some]) * min(q, 1 - q) / 20 > 1:
            values, weights = values[some], weights[some]
    return quantiles(values, weights, q)[0]
