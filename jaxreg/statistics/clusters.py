"""Clusters of rows whose noise is correlated: reading their labels, and summing the scores within them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.labels import as_frame, require_aligned
from jaxreg.checks.splits import as_labels, encode_labels
from jaxreg.core.arrays import Array, in_jax, is_traced, namespace


class Partition(NamedTuple):
    """One division of the rows into clusters."""

    codes: Array  # (n,) each row's cluster, below `size`
    size: int
    count: Any  # the clusters that have a row of positive weight; traced if the labels or the weights are

    def totals(self, matrix: Any, scores: Array, part: slice = slice(None)) -> Any:
        """(size, r) the sum within each cluster of the rows of `matrix` (m, r) times `scores` (m,).

        `part` says which m rows these are. A sparse matrix has sparse totals.
        """
        if in_jax(matrix):
            return jax.ops.segment_sum(matrix * scores[:, None].astype(matrix.dtype), self.codes[part], self.size)
        from scipy.sparse import csc_array

        return csc_array((scores, self.codes[part], np.arange(len(scores) + 1)), (self.size, len(scores))) @ matrix


class Clusters(NamedTuple):
    """One way of clustering, or two and their intersection."""

    ways: tuple[Partition, ...]
    both: Partition | None

    @property
    def counts(self) -> tuple[Any, ...]:
        return tuple(way.count for way in self.ways)

    def combine(self, meat: Callable[[Partition], Array], n: Any, df: Any) -> Array:
        """The covariance, from each partition's sum of the outer products of its totals.

        With two ways, the pairs of rows that share both clusters are counted twice, so they are taken off once.
        """

        def corrected(partition: Partition) -> Array:
            return meat(partition) * (partition.count / (partition.count - 1))

        total = sum(map(corrected, self.ways))
        return (total if self.both is None else total - corrected(self.both)) * ((n - 1) / df)


def read_clusters(clusters: Any, X: Any, y: Any, n: int, weights: Array | None) -> Clusters:
    """From one set of labels, or two. A row of weight 0 belongs to no cluster, whatever its label."""
    named = _each_way(clusters)
    ways = []
    for name, labels in named.items():
        require_aligned(X=X, y=y, **{name: labels})
        way = _partition(_checked(labels, name, n, weights), name, weights)
        if not is_traced(way.count) and way.count < 2:
            raise ValueError(f"{name} has a single cluster, but clustered standard errors need at least 2")
        ways.append(way)
    if len(ways) == 1:
        return Clusters(tuple(ways), None)
    first, second = ways
    if is_traced(first.codes, second.codes):
        pairs = jnp.stack([first.codes, second.codes], axis=1)  # a product of the codes could overflow 32 bits
    else:
        pairs = first.codes * second.size + second.codes
    return Clusters((first, second), _partition(pairs, "clusters", weights))


def is_list_of_ways(clusters: Any) -> bool:
    """Whether this is a list of sets of labels, and not one set."""
    return isinstance(clusters, list | tuple) and len(clusters) > 0 and np.ndim(clusters[0]) > 0


def _each_way(clusters: Any) -> dict[str, Any]:
    if clusters is None:
        raise ValueError("cov='cluster' needs clusters: a label for each row, or a list of two such")
    if isinstance(clusters, str):
        raise ValueError(f"clusters={clusters!r} names a column, which needs a formula and a frame: pass its labels")
    if len(getattr(clusters, "shape", ())) == 2:
        frame = as_frame(clusters, "clusters")
        ways = list(clusters.T if frame is None else frame.iter_columns())
    elif is_list_of_ways(clusters):
        ways = list(clusters)
    else:
        return {"clusters": clusters}
    if len(ways) not in (1, 2):
        raise ValueError(f"clusters can have one or two ways, but has {len(ways)}")
    return {f"clusters[{i}]": labels for i, labels in enumerate(ways)}


def _checked(given: Any, name: str, n: int, weights: Array | None) -> Array:
    """(n,) labels. A row of weight 0 takes that of a row which counts, so that it adds no cluster."""
    if isinstance(given, jax.core.Tracer):
        labels: Array = given
        if jnp.issubdtype(given.dtype, jnp.floating):
            raise ValueError(f"{name} is traced, so it must hold integers, not {given.dtype}")
    else:
        labels = as_labels(given)
    if labels.shape != (n,):
        raise ValueError(f"{name} must hold a label for each of the {n:,} rows, but has shape {labels.shape}")
    if weights is None or is_traced(weights, labels) or (used := np.asarray(weights) > 0).all():
        return labels
    return labels[np.where(used, np.arange(n), used.argmax())]


def _partition(labels: Array, name: str, weights: Array | None) -> Partition:
    if is_traced(labels):  # there may be as many clusters as rows
        codes, size = jnp.unique(labels, return_inverse=True, size=len(labels), axis=0)[1].ravel(), len(labels)
    else:
        names, codes = encode_labels(np.asarray(labels), name)
        size = len(names)
    if not is_traced(labels, weights):
        return Partition(codes, size, size)
    used = np.ones(len(codes), bool) if weights is None else weights > 0
    return Partition(codes, size, jnp.zeros(size, bool).at[codes].max(used).sum())


def degrees_of_freedom(counts: tuple[Any, ...]) -> Any:
    """Those of a clustered t: one less than the clusters, of the way that has fewer."""
    return namespace(*counts).minimum(counts[0], counts[-1]) - 1
