"""Products of long, narrow NumPy matrices, at about twice the speed of one call to BLAS.

BLAS gives such a product one thread, and spends much of it on repacking the operands. Tiles this
small are multiplied where they lie, and several threads can work on them at once.
"""

import functools

import numpy as np

from jaxreg.core.threads import blas_libraries

TILE_ROWS = 256
_TILE_COLUMNS = 12
_IN_PLACE_KERNELS = ("SkylakeX", "Cooperlake", "SapphireRapids")  # OpenBLAS's names for its AVX-512 code


@functools.cache
def most_columns() -> int:
    """The widest matrix for which tiles beat one call: none with OpenBLAS's AVX2 code, which repacks them too."""
    if not any(getattr(library, "architecture", None) in _IN_PLACE_KERNELS for library in blas_libraries()):
        return 0
    # The Xeons before Ice Lake run the same code, but gain from it only on a few columns.
    extensions = np.show_config("dicts")["SIMD Extensions"]
    return 24 if "AVX512_ICL" in extensions.get("not found", ()) else 128


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """leftᵀ·right, for (n, a) and (n, b)."""
    whole = len(left) - len(left) % TILE_ROWS
    total = (_tiled(left[:whole]).mT @ _tiled(right[:whole])).sum(0)
    return total if whole == len(left) else total + left[whole:].T @ right[whole:]


def lower_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """(p, p) whose lower triangle is that of leftᵀ·right, at half the cost."""
    p = left.shape[1]
    lower, width = np.zeros((p, p)), min(_TILE_COLUMNS, (p + 1) // 2)
    for start in range(0, p, width):
        # NumPy would send a square tile times itself to the routine that repacks, so the first is wider.
        strip, reach = slice(start, start + width), slice(start + width + (start == 0))
        lower[strip, reach] = product(left[:, strip], right[:, reach])
    return lower


def mirrored(lower: np.ndarray) -> np.ndarray:
    return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)


def _tiled(matrix: np.ndarray) -> np.ndarray:
    return matrix.reshape(-1, TILE_ROWS, matrix.shape[1])
