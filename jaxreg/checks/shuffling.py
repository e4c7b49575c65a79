"""The random fold of each row, for `cross_validate` and the command line alike. Importing this does not load JAX."""

import functools

import numpy as np

DEFAULT_FOLDS, DEFAULT_SEED = 10, 0

# Up to this many rows, the folds depend on how many there are. Beyond it they do not, so a stream can be assigned to
# folds as soon as it has passed this length.
MAX_PERMUTED_ROWS = 100_000
_PERIOD = 100_000  # rows after which the folds of a long table repeat, rounded up to whole runs


def shuffled_folds(n: int, count: int, seed: int, rows: slice = slice(None)) -> np.ndarray:
    """The fold, from 0 to `count` − 1, of each of n rows. The sizes of the folds differ by at most 1.

    A short table gets one random permutation of all its rows. In a long one, each run of `count` consecutive rows
    gives one row to each fold, in random order.

    Args:
        n: The number of rows. If that is over `MAX_PERMUTED_ROWS`, any other such number gives the same folds.
        count: The number of folds.
        seed: Fixes the shuffle.
        rows: The consecutive rows whose folds are wanted, all below n.
    """
    start, stop, _ = rows.indices(n)
    if n <= MAX_PERMUTED_ROWS:
        return np.random.default_rng(seed).permutation(n)[rows] % count
    return np.resize(np.roll(_shuffled_runs(count, seed), -start), stop - start)


@functools.lru_cache(maxsize=1)  # a stream asks once for each block
def _shuffled_runs(count: int, seed: int) -> np.ndarray:
    runs = np.tile(np.arange(count), (-(-_PERIOD // count), 1))
    return np.random.default_rng(seed).permuted(runs, axis=1).ravel()
