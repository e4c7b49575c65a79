"""Which rows belong to each problem: those of a group, or of a moving window.

Either way the rows are cut into blocks, and each problem has a *core*: a range of whole blocks. A window also has a
*tail*, its rows before the core, and a *head*, those after it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import jax
import numpy as np

from jaxreg.core.arrays import Array, in_jax, namespace, stop_gradient
from jaxreg.data.many.chunks import in_chunks
from jaxreg.data.many.sums import Series, Sums, Triangles, joined, over_ranges, picked, reduced

T = TypeVar("T")

_STATIC = {"static": True}
_LONGEST_BLOCK = 256  # of a group: in float32, XLA adds up a block's products term by term
_TILE_ROWS, _MOST_TILE_ROWS = 22, 48


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Groups:
    """Consecutive runs of rows. Each is all core."""

    blocks: Array  # (B, s) row numbers; n for none
    starts: Array  # (Q,) the first block of each core
    counts: Array  # (Q,) and how many it has
    bounds: Array  # (2, N) the first row of each problem, and the one after its last
    most: int = field(metadata=_STATIC)  # the largest count

    @classmethod
    def of_sizes(cls, sizes: np.ndarray, p: int) -> "Groups":
        n, ends = int(sizes.sum()), sizes.cumsum()
        length = min(math.ceil(n / len(sizes)), max(_LONGEST_BLOCK, 2 * p))
        counts = -(-sizes // length)
        starts, owner = counts.cumsum() - counts, np.repeat(np.arange(len(sizes)), counts)
        rows = ((ends - sizes)[owner] + length * (np.arange(len(owner)) - starts[owner]))[:, None] + np.arange(length)
        rows[rows >= ends[owner, None]] = n
        return cls(rows, starts, counts, np.stack([ends - sizes, ends]), int(counts.max()))

    def core_of(self, problems: Array) -> Array:
        return problems

    def map(self, function: Callable[[Sums, Array], T], series: Series) -> T:
        """`function` of the problems' sums and their numbers, stacked on the last axis."""
        cores = over_ranges(Sums, series, self.blocks, self.starts, self.counts, self.most)
        size = math.prod(cores.products.shape[:2])
        return in_chunks(lambda i: function(picked(cores, i), i), len(self.starts), size, in_jax(series))

    def completed(self, cores: Triangles, series: Series, problems: Array) -> Triangles:
        """The factors of these problems, from those of their cores."""
        return cores


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Windows(Groups):
    """The s windows that end in one block form a tile, and share a core. Each adds rows at its head and its tail."""

    window: int = field(metadata=_STATIC)

    @classmethod
    def of_length(cls, window: int | None, n: int, p: int) -> "Windows":
        expands = window is None or window >= n
        longest = min(max(_TILE_ROWS, p), _MOST_TILE_ROWS) * 3 // 2
        if window is None or expands:
            length = max(longest, _MOST_TILE_ROWS)  # with no tail, a longer tile costs less
            window = n + length
        else:  # at least half of the rows are in the core, and as few as may be in the tail
            longest = max(1, min(longest, window // 2))
            length = min(range(longest, longest // 2, -1), key=lambda length: window % length - length / 2)
        tiles, ends = np.arange(math.ceil(n / length)), np.arange(1, n + 1)
        counts = tiles if expands else np.minimum(tiles, window // length - 1)
        blocks = np.minimum(np.arange(len(tiles) * length), n).reshape(-1, length)
        bounds = np.stack([np.maximum(ends - window, 0), ends])
        return cls(blocks, tiles - counts, counts, bounds, int(counts[-1]), window)

    def core_of(self, problems: Array) -> Array:
        return problems // self.blocks.shape[1]

    def map(self, function: Callable[[Sums, Array], T], series: Series) -> T:
        xp, side, (tiles, length), n = namespace(series.left), len(series.left), self.blocks.shape, len(self.bounds[0])
        cores = over_ranges(Sums, series, self.blocks, self.starts, self.counts, self.most)
        offsets, band = self._edges()
        # One more term, for the core.
        offsets, band = np.append(offsets, np.int32(-n)), np.vstack([band.T, np.ones(length)])

        def by_window(terms: Array, of_core: Array) -> Array:
            """(…, T·s) sums from the terms (…, T, e + 1) of T tiles, and from those of their cores (…, T)."""
            if isinstance(terms, jax.Array):
                terms = xp.where(np.arange(len(band)) == len(band) - 1, of_core[..., None], terms)
            else:
                terms[..., -1] = of_core
            return (terms.reshape(-1, len(band)) @ band.astype(terms.dtype)).reshape(*terms.shape[:-2], -1)

        def of_tiles(index: Array) -> T:
            core, first = picked(cores, index), index[:, None] * length
            rows, weights = series.take(self._padded(first + offsets))
            # An empty core has no mean to offer, so the tile's first row stands in.
            head = stop_gradient(rows[..., -length - 1]) * (np.arange(len(rows)) > 0)[:, None]
            core = core.about(xp.where(core.weight > 0, core.origin, head))
            rows = rows - core.origin[..., None]
            weighted = rows * weights
            products = by_window(weighted[:side, None] * rows, core.products)
            squares = by_window(weighted[side:] * rows[side:], core.squares)
            windows = xp.minimum(first + np.arange(length), n - 1).ravel()
            return function(Sums(xp.repeat(core.origin, length, 1), products, squares), windows)

        # The band counts too: OpenBLAS would give a longer product threads of its own, which compete with ours.
        size = max(math.prod(cores.products.shape[:2]), len(offsets)) * length
        return jax.tree.map(lambda a: a[..., :n], in_chunks(of_tiles, tiles, size, in_jax(series), length))

    def completed(self, cores: Triangles, series: Series, problems: Array) -> Triangles:
        xp, (offsets, band), place = namespace(problems), self._edges(), problems % self.blocks.shape[1]
        rows = xp.where(xp.asarray(band)[place], (problems - place)[:, None] + offsets, -1)
        return joined(cores, reduced(Triangles, series, self._padded(rows)))

    def _edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The (e,) rows of a tile's tail and head, counted from its first; and (s, e) which each window holds."""
        length, n = self.blocks.shape[1], len(self.bounds[0])
        tail = np.arange(1 - self.window, -(self.window // length - 1) * length) if self.window < n else np.arange(0)
        offsets, last = np.concatenate([tail, np.arange(length)]).astype(np.int32), np.arange(length)[:, None]
        return offsets, (offsets <= last) & (offsets > last - self.window)

    def _padded(self, rows: Array) -> Array:
        return namespace(rows).where(rows < 0, len(self.bounds[0]), rows)
