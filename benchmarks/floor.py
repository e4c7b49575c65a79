"""Ways to compute a bare XᵀX. The quickest is the floor under any fit that has to form that matrix."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from threadpoolctl import ThreadpoolController

# The threads call `np.dot`, since `@` holds the interpreter's lock while it makes a small result.
_BLOCK_ROWS = 2048
_TILE_PRODUCTS = 900_000  # below a million multiplications, OpenBLAS on AVX-512 has a quicker kernel


def ways(X: np.ndarray) -> list[Callable[[], np.ndarray]]:
    """One call; and on threads with single-threaded BLAS, large parts, blocks that fit the cache, and tiles."""
    p, found = X.shape[1], [lambda: X.T @ X]
    if len(X) >= 2 * _BLOCK_ROWS:
        on_threads = partial(_on_threads, ThreadpoolController(), X)
        found += [partial(on_threads, lambda part: np.dot(part.T, part)), partial(on_threads, _by_blocks)]
        if 1 < p <= 256:
            found.append(partial(on_threads, _by_tiles))
    return found


def _on_threads(blas: ThreadpoolController, X: np.ndarray, gram: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    cores = os.cpu_count() or 1
    with blas.limit(limits=1, user_api="blas"), ThreadPoolExecutor(cores) as pool:
        return sum(pool.map(gram, np.array_split(X, 4 * cores)))  # several each, since cores differ in speed


def _by_blocks(X: np.ndarray) -> np.ndarray:
    return sum(np.dot(block.T, block) for block in np.array_split(X, -(-len(X) // _BLOCK_ROWS)))


def _by_tiles(X: np.ndarray) -> np.ndarray:
    """Two products of unlike operands give the upper triangle. One square product would take the slower kernel."""
    n, p = X.shape
    half = p // 2
    rows = min(_TILE_PRODUCTS // (half * p), 256)
    tiles, rest = X[: n - n % rows].reshape(-1, rows, p), X[n - n % rows :]
    gram = rest.T @ rest
    for stack in np.array_split(tiles, len(tiles) // 16 + 1):
        gram[:half] += (stack[..., :half].mT @ stack).sum(0)
        gram[half:, half - 1 :] += (stack[..., half:].mT @ stack[..., half - 1 :]).sum(0)
    return np.triu(gram) + np.triu(gram, 1).T
