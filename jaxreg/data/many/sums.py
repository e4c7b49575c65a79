"""The two reductions of many sets of rows: sums of products, and their triangular factors.

Both are of the columns [1, X, y] less an origin, which is near each set's mean. They are linear in the weights, so
derivatives hold at a weight of 0. Sets are only ever joined, never taken from one another.
"""

from typing import NamedTuple, TypeVar

import numpy as np

from jaxreg.core.arrays import Array, in_jax, namespace, stop_gradient
from jaxreg.core.control import fold
from jaxreg.data.factor import triangularise
from jaxreg.data.many.chunks import in_chunks


class Series(NamedTuple):
    """Finite rows, transposed. One more row, of weight 0, pads the sets that are short."""

    left: Array  # (1 + p, n + 1): ones, then X
    y: Array  # (k, n + 1)
    weights: Array  # (n + 1,) at most 1

    def take(self, rows: Array) -> tuple[Array, Array]:
        """[1, X, y] (1 + p + k, …) and the weights (…) of these rows."""
        xp = namespace(self.left)
        left, y, weights = (xp.take(each, rows, axis=-1, mode="clip") for each in self)
        return xp.concatenate([left, y]), weights


class Sums(NamedTuple):
    origin: Array  # (1 + p + k, …), whose first entry is 0
    products: Array  # (1 + p, 1 + p + k, …) of [1, X] with [1, X, y]
    squares: Array  # (k, …) of y

    @property
    def weight(self) -> Array:
        return self.products[0, 0]

    @classmethod
    def of_rows(cls, origin: Array, rows: Array, weights: Array, side: int) -> "Sums":
        """From (1 + p + k, N, s) rows less the origin. `side` is 1 + p."""
        xp, weighted = namespace(rows), rows * weights
        products = xp.moveaxis(weighted[:side], 0, 1) @ xp.moveaxis(rows, 0, 2)
        return cls(origin, xp.moveaxis(products, 0, 2), xp.einsum("jns,jns->jn", weighted[side:], rows[side:]))

    def about(self, origin: Array) -> "Sums":
        step, side = self.origin - origin, len(self.products)
        products = self.products + self.products[:, :1] * step
        squares = self.squares + step[side:] * (self.products[0, side:] + products[0, side:])
        products += step[:side, None] * products[0]
        return Sums(origin, products, squares)

    def plus(self, other: "Sums") -> "Sums":
        """For two about the same origin."""
        return Sums(self.origin, self.products + other.products, self.squares + other.squares)


class Triangles(NamedTuple):
    origin: Array
    products: Array  # (1 + p, 1 + p + k, N): the triangle of [1, X], then Qᵀy
    squares: Array  # (k, N) the residual sum of squares

    @property
    def weight(self) -> Array:
        return self.products[0, 0] ** 2

    @classmethod
    def of_rows(cls, origin: Array, rows: Array, weights: Array, side: int) -> "Triangles":
        xp = namespace(rows)
        tall = xp.moveaxis(rows * xp.sqrt(weights), 0, 2)
        r, qty, rss = triangularise(tall[..., :side], tall[..., side:])
        return cls(origin, xp.moveaxis(xp.concatenate([r, qty], axis=2), 0, 2), rss.T)

    def about(self, origin: Array) -> "Triangles":
        return Triangles(origin, self.products + self.products[:, :1] * (self.origin - origin), self.squares)

    def plus(self, other: "Triangles") -> "Triangles":
        xp = namespace(self.products)
        rows = xp.moveaxis(xp.concatenate([self.products, other.products]), 0, 2)
        joined = Triangles.of_rows(self.origin, rows, xp.ones((), rows.dtype), len(self.products))
        return joined._replace(squares=joined.squares + self.squares + other.squares)


R = TypeVar("R", Sums, Triangles)


def reduced(kind: type[R], series: Series, blocks: Array) -> R:
    """Each of N blocks of rows (N, s), about its own mean."""
    xp, (rows, weights) = namespace(series.left), series.take(blocks)
    fixed, fixed_weights = stop_gradient((rows, weights))
    # The mean is taken about a row that counts, so that it is exact for a constant column.
    anchor = stop_gradient(series.take(xp.take_along_axis(blocks, fixed_weights.argmax(axis=1)[:, None], axis=1))[0])
    total = fixed_weights.sum(axis=1)
    mean = anchor[..., 0] + xp.einsum("jns,ns->jn", fixed - anchor, fixed_weights) / xp.where(total > 0, total, 1)
    origin = mean * (np.arange(len(mean)) > 0)[:, None]
    return kind.of_rows(origin, rows - origin[..., None], weights, len(series.left))


def joined(a: R, b: R) -> R:
    """The union of two sets, about its mean."""
    xp, (of_a, of_b) = namespace(a.origin), stop_gradient((a.weight, b.weight))
    heavy, light = xp.where(of_a >= of_b, a.origin, b.origin), xp.where(of_a >= of_b, b.origin, a.origin)
    origin = heavy + (light - heavy) * (xp.minimum(of_a, of_b) / xp.where(of_a + of_b > 0, of_a + of_b, 1))
    return a.about(origin).plus(b.about(origin))


def picked(sets: R, index: Array, unless: Array | None = None) -> R:
    """The sets at `index`; an empty one where `unless` holds."""
    xp = namespace(sets.origin)
    origin, products, squares = (xp.take(each, index, axis=-1, mode="clip") for each in sets)
    if unless is not None:
        products, squares = xp.where(unless, 0, products), xp.where(unless, 0, squares)
    return type(sets)(origin, products, squares)


def over_ranges(kind: type[R], series: Series, blocks: Array, starts: Array, counts: Array, most: int) -> R:
    """For each range, the union of up to `most` blocks from its start.

    Runs of 1, 2, 4, … blocks are built by doubling, and a range joins those that its count has as binary digits.
    So long ranges cost little more than short ones, and their sums are rounded as in a tree.
    """
    traced, side, width = in_jax(series), len(series.left), len(series.left) + len(series.y)
    size = width * max(blocks.shape[1], side)
    runs = in_chunks(lambda i: reduced(kind, series, blocks[i]), len(blocks), size, traced)

    def doubled(carry: tuple[R, R], length: Array) -> tuple[R, R]:
        shorter, total = carry

        def longer(i: Array) -> R:
            return joined(picked(shorter, i), picked(shorter, i + length // 2))

        def extended(i: Array) -> R:
            return joined(picked(total, i), picked(runs, starts[i] + counts[i] % length, counts[i] & length == 0))

        runs = in_chunks(longer, len(blocks), 2 * side * width, traced)
        if traced:
            return runs, in_chunks(extended, len(starts), 2 * side * width, traced)
        if len(growing := np.flatnonzero(counts & length)):  # NumPy can leave the other ranges alone
            grown = in_chunks(lambda i: extended(growing[i]), len(growing), 2 * side * width, traced)
            for whole, part in zip(total, grown, strict=True):
                whole[..., growing] = part  # type: ignore[index]
        return runs, total

    first = picked(runs, starts, counts & 1 == 0)
    return fold(doubled, (runs, first), 2 ** np.arange(1, most.bit_length(), dtype=np.int32))[1]


def only_needed(blocks: Array, starts: Array, counts: Array) -> tuple[Array, Array, Array]:
    """The same ranges of NumPy blocks, without the blocks that none of them holds."""
    edges = np.bincount(starts, minlength=len(blocks) + 1) - np.bincount(starts + counts, minlength=len(blocks) + 1)
    needed = edges.cumsum()[:-1] > 0
    needed[0] = True  # empty ranges still need a shape
    return blocks[needed], (needed.cumsum() - needed)[starts], counts
