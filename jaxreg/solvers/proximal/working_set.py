"""L1 fits on host columns: solve on the few that matter, then check all the others in one product."""

import numpy as np

from jaxreg.core.arrays import Array, aligned_zeros, take
from jaxreg.solvers.columns import Columns
from jaxreg.solvers.operators import Gram
from jaxreg.solvers.proximal.certificate import Objective
from jaxreg.solvers.proximal.continuation import PathSolution, Schedule
from jaxreg.solvers.proximal.dispatch import follow

_SMALLEST = 128
_STRIDE = 12  # points solved between two passes over X
_NEARLY = 0.85  # a column joins when it is expected to be pulled this share of its penalty


class DenseSet:
    """Chosen columns and their Gram matrix, which is updated in place."""

    def __init__(self, columns: Columns, capacity: int) -> None:
        self.columns, self.capacity, self.members = columns, capacity, np.zeros(0, int)
        self.operator = Gram(aligned_zeros((capacity, capacity)))
        self._root, self._vectors = np.sqrt(columns.share), np.zeros((capacity, len(columns.share)))

    def include(self, wanted: Array) -> None:
        """Add the `wanted` columns, in the places of unwanted ones once the buffers are full."""
        new, used = np.setdiff1d(wanted, self.members), len(self.members)
        if not len(new):
            return
        vacant = np.r_[used : self.capacity, np.flatnonzero(~np.isin(self.members, wanted))][: len(new)]
        used = max(used, vacant.max() + 1)
        self.members = np.resize(self.members, used)
        self.members[vacant] = new
        self._vectors[vacant] = fresh = self.columns.take(new).T * self._root
        products, gram = fresh @ self._vectors[:used].T, self.operator.matrix
        gram[vacant, :used], gram[:used, vacant] = products, products.T

    def weighted_fits(self, z: Array) -> Array:
        """(m, n) fitted values times each row's share, for z (m, members)."""
        return z @ self._vectors[: len(self.members)] * self._root


class SparseSet:
    """Chosen columns of a sparse X, which stay sparse."""

    def __init__(self, columns: Columns, capacity: int) -> None:
        self.columns, self.capacity, self._stored = columns, capacity, 0

    def include(self, wanted: Array) -> None:
        self.members = np.sort(wanted)
        self.operator = self.columns.sparse_operator(self.members, self.capacity, self._stored)
        self._stored = len(self.operator.values) - 1

    def weighted_fits(self, z: Array) -> Array:
        return self.columns.combine(z, self.members) * self.columns.share


def follow_by_working_set(
    columns: Columns, objective: Objective, schedule: Schedule, start: Array, method: str
) -> PathSolution | None:
    """As `follow`; None if the support grows so large that another route is quicker.

    A point is kept only if no column outside the set violates its KKT condition. The set's
    certificate is then the certificate of the whole problem.
    """
    n, p = len(columns.share), len(start)
    kind = SparseSet if columns.sparse else DenseSet
    # Each capacity compiles once, so start with one that is likely to serve the whole path.
    if columns.sparse:
        capacity, limit = n, p
    else:
        capacity, limit = (min(3 * n // 2, 1536), max(4 * n, 2048)) if p > n else (_SMALLEST, p // 3)
    chosen = kind(columns, _capacity(capacity, p))
    lams, count = schedule.lams, len(schedule.lams)
    trail = PathSolution(np.zeros((count, p)), np.zeros(count), np.zeros(count, bool), np.zeros(count, np.int32))
    free = columns.sample.varies & (objective.l1 == 0)
    per_lam = (columns.sample.varies & ~free) / np.where(objective.l1 > 0, objective.l1, 1)

    def pull(slopes: Array) -> Array:
        """The λ below which each zero coefficient would move."""
        return (slopes if objective.positive else abs(slopes)) * per_lam

    def solve(points: slice, z: Array) -> PathSolution:
        target, l1, l2, z = (
            np.r_[vector[chosen.members], np.zeros(chosen.capacity - len(chosen.members))]
            for vector in (objective.target, objective.l1, objective.l2, z)
        )
        budget = schedule.max_total - int(trail.n_iter.sum())
        part = Schedule(lams[points], schedule.tols[points], schedule.max_iter, budget)
        found = follow(chosen.operator, objective._replace(target=target, l1=l1, l2=l2), part, z, method=method)
        return found._replace(z=found.z[:, : len(chosen.members)])

    done, z, slope, trend, late = 0, start, objective.target, np.zeros(p), np.zeros(p, bool)
    while done < count:
        ahead = slice(done, min(done + _STRIDE, count))
        needed = np.flatnonzero((z != 0) | late | free)
        if len(needed) > limit:
            return None
        if len(needed) > chosen.capacity - min(16, p - chosen.capacity):
            chosen = kind(columns, _capacity(min(2 * len(needed), limit), p))
        last = lams[ahead.stop - 1]
        reach = pull(slope + trend * (last - lams[max(done - 1, 0)]))
        reach[needed] = 0
        room = min(chosen.capacity - len(needed), max(len(needed), chosen.capacity // 4, _SMALLEST // 2))
        chosen.include(np.r_[needed, _largest(reach, _NEARLY * last, room)])

        found = solve(ahead, z)
        if method == "auto" and not found.passed.all():  # more columns would not help
            good = int(found.passed.argmin())
            if not good:
                trail.z[done:, chosen.members], trail.gap[done:] = found.z[0], found.gap[0]
                trail.n_iter[done] = found.n_iter[0]
                break
            found, ahead = PathSolution(*take(found, slice(good))), slice(done, done + good)
        slopes = columns.correlate(-chosen.weighted_fits(found.z))
        slopes += objective.target
        pulls = pull(slopes)
        pulls[:, chosen.members] = 0
        kept = int(np.argmax(np.r_[pulls.max(axis=1) > lams[ahead], True]))
        if kept:
            points = slice(done, done + kept)
            trail.z[points, chosen.members] = found.z[:kept]
            trail.gap[points], trail.passed[points], trail.n_iter[points] = take(found[1:], slice(kept))
            if lams[done + kept - 1] < lams[max(done - 1, 0)]:
                trend = (slopes[kept - 1] - slope) / (lams[done + kept - 1] - lams[max(done - 1, 0)])
            done, z, slope, late = done + kept, trail.z[done + kept - 1], slopes[kept - 1], np.zeros(p, bool)
        if done < ahead.stop:
            # Strongly correlated columns violate together, and a few of them soak up the rest.
            excess = (pulls[kept:] - lams[done : ahead.stop, None]).max(axis=0)
            late[_largest(excess, 0, max(len(chosen.members) // 2, _SMALLEST // 2))] = True
    return trail


def _largest(scores: Array, threshold: float, most: int) -> Array:
    """The positions of up to `most` of the scores above the threshold, from the largest down."""
    above = np.flatnonzero(scores > threshold)
    return above[np.argsort(-scores[above])[:most]]


def _capacity(size: int, p: int) -> int:
    """The next of 128, 192, 256, 384, 512, 768, …, or p itself."""
    power = 2 ** max(int(size - 1).bit_length(), 7)
    return min(3 * power // 4 if _SMALLEST < size <= 3 * power // 4 else power, p)
