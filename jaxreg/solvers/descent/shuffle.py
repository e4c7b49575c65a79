"""A random order of the rows without a sort, which on a CPU would take longer than the epoch that it orders."""

import jax
import jax.numpy as jnp
from jax import lax

_SORTED_ROWS = 4096  # up to here, sorting is as quick


def shuffled(key: jax.Array, n: int) -> jax.Array:
    """(n,) a permutation of 0 … n − 1, by the swap-or-not shuffle.

    Each round pairs every position i with pivot − i (mod n), and a hash of the pair says whether the two swap. That
    is a permutation whatever the hash, and each round halves the chance that two rows have moved alike so far.
    """
    positions = jnp.arange(n, dtype=jnp.int32)
    if n <= _SORTED_ROWS:
        return jax.random.permutation(key, positions)

    def one_round(positions: jax.Array, bits: jax.Array) -> tuple[jax.Array, None]:
        partners = (bits[0] % n).astype(jnp.int32) - positions
        partners = jnp.where(partners < 0, partners + n, partners)
        hashed = (jnp.maximum(positions, partners).astype(jnp.uint32) ^ bits[1]) * (bits[2] | 1)
        hashed = (hashed ^ hashed >> 15) * (bits[3] | 1)
        return jnp.where(hashed >> 31 == 1, partners, positions), None

    return lax.scan(one_round, positions, jax.random.bits(key, (2 * n.bit_length() + 8, 4), jnp.uint32))[0]
