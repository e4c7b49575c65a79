"""L1 fits on host columns: solve on the few that matter, then check all the others in one product."""

import itertools

import numpy as np

from jaxreg.core.arrays import Array, Number, aligned_zeros, take
from jaxreg.solvers.columns import Columns
from jaxreg.solvers.operators import Gram
from jaxreg.solvers.options import Route
from jaxreg.solvers.proximal import dispatch
from jaxreg.solvers.proximal.certificate import Objective
from jaxreg.solvers.proximal.continuation import APPROACH_TOL, PathSolution, Schedule, is_on_the_way

_SMALLEST = 128
_STRIDE = 12  # points solved between two passes over X
_NEARLY = 0.85  # a column joins when its correlation is expected to reach this share of its penalty


class DenseSet:
    """Chosen columns and their Gram matrix, which is updated in place."""

    def __init__(self, columns: Columns, capacity: int) -> None:
        self.columns, self.capacity, self.members = columns, capacity, np.zeros(0, int)
        self.operator = Gram(aligned_zeros((capacity, capacity)))
        self._root, self._vectors = np.sqrt(columns.row_weights), np.zeros((capacity, len(columns.row_weights)))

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
        """(m, n) fitted values times each row's weight, for z (m, members)."""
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
        return self.columns.combine(z, self.members) * self.columns.row_weights


def solve_path(columns: Columns, objective: Objective, schedule: Schedule, start: Array, route: Route) -> PathSolution:
    """As `dispatch.solve_path`. If the support outgrows what a set can hold with profit, all columns are taken.

    A point is kept only if no column outside the set violates its KKT condition. The set's
    certificate is then the certificate of the whole problem.
    """
    n, p = len(columns.row_weights), len(start)
    kind = SparseSet if columns.sparse else DenseSet
    # Each capacity compiles once, so start with one that is likely to serve the whole path.
    if columns.sparse:
        capacity, limit = n, p
    else:
        capacity, limit = (min(3 * n // 2, 1536), max(4 * n, 2048)) if p > n else (_SMALLEST, p // 3)
    chosen = kind(columns, _capacity(capacity, p))
    # The set is revised between the points of the approach too, so they are listed here.
    halvings = (float(schedule.top) * 0.5**i for i in itertools.count(1))
    approach = list(itertools.takewhile(lambda lam: is_on_the_way(lam, schedule.lams[0], schedule.top), halvings))
    lams, aims = np.r_[approach, schedule.lams], np.r_[np.full(len(approach), APPROACH_TOL), schedule.aims]
    count = len(lams)
    solved = PathSolution(np.zeros((count, p)), np.zeros(count), np.zeros(count, bool), np.zeros(count, np.int32))
    regulariser = objective.regulariser
    free = columns.sample.varies & (regulariser.l1 == 0)
    per_lam = (columns.sample.varies & ~free) / np.where(regulariser.l1 > 0, regulariser.l1, 1)

    def entry_lam(correlations: Array) -> Array:
        """The λ below which each zero coefficient would move."""
        return regulariser.admissible(correlations) * per_lam

    def of_set(vector: Array) -> Array:
        return np.r_[vector[chosen.members], np.zeros(chosen.capacity - len(chosen.members))]

    def solve(points: slice, z: Array) -> PathSolution:
        spent = int(solved.n_iter.sum()) if points.start <= len(approach) else 0
        part = Schedule(lams[points], aims[points], schedule.tol, 0, max(int(schedule.max_iter) - spent, 0))
        restricted = objective._replace(xty=of_set(objective.xty), regulariser=regulariser.map_columns(of_set))
        found = dispatch.solve_path(chosen.operator, restricted, part, of_set(z), route)
        return found._replace(z=found.z[:, : len(chosen.members)])

    trend: Array = np.zeros(p)  # of each correlation, for a unit of λ
    done, z, correlation, violators = 0, start, objective.xty, np.zeros(p, bool)
    while done < count:
        ahead = slice(done, min(done + _STRIDE, count))
        needed = np.flatnonzero((z != 0) | violators | free)
        if len(needed) > limit:
            whole = columns.operator if p > n or columns.sparse else columns.gram()
            return dispatch.solve_path(whole, objective, schedule, start, route)
        if len(needed) > chosen.capacity - min(16, p - chosen.capacity):
            chosen = kind(columns, _capacity(min(2 * len(needed), limit), p))
        last = lams[ahead.stop - 1]
        expected = entry_lam(correlation + trend * (last - lams[max(done - 1, 0)]))
        expected[needed] = 0
        room = min(chosen.capacity - len(needed), max(len(needed), chosen.capacity // 4, _SMALLEST // 2))
        chosen.include(np.r_[needed, _largest(expected, _NEARLY * last, room)])

        found = solve(ahead, z)
        if route.escalates and not found.passed.all():  # more columns would not help
            good = int(found.passed.argmin())
            if not good:
                solved.z[done:, chosen.members], solved.gap[done:] = found.z[0], found.gap[0]
                solved.n_iter[done] = found.n_iter[0]
                break
            found, ahead = PathSolution(*take(found, slice(good))), slice(done, done + good)
        correlations = columns.correlate(-chosen.weighted_fits(found.z))
        correlations += objective.xty
        entries = entry_lam(correlations)
        entries[:, chosen.members] = 0
        kept = int(np.argmax(np.r_[entries.max(axis=1) > lams[ahead], True]))
        if kept:
            points = slice(done, done + kept)
            solved.z[points, chosen.members] = found.z[:kept]
            solved.gap[points], solved.passed[points], solved.n_iter[points] = take(found[1:], slice(kept))
            if lams[done + kept - 1] < lams[max(done - 1, 0)]:
                trend = (correlations[kept - 1] - correlation) / (lams[done + kept - 1] - lams[max(done - 1, 0)])
            done, z, correlation, violators = (
                done + kept,
                solved.z[done + kept - 1],
                correlations[kept - 1],
                np.zeros(p, bool),
            )
        if done < ahead.stop:
            # Strongly correlated columns violate together, and a few of them soak up the rest.
            excess = (entries[kept:] - lams[done : ahead.stop, None]).max(axis=0)
            violators[_largest(excess, 0, max(len(chosen.members) // 2, _SMALLEST // 2))] = True
    solved.n_iter[len(approach)] = min(solved.n_iter[: len(approach) + 1].sum(), int(schedule.max_iter))
    return PathSolution(*(leaf[len(approach) :] for leaf in solved))


def _largest(scores: Array, threshold: Number, most: int) -> Array:
    """The positions of up to `most` of the scores above the threshold, from the largest down."""
    above = np.flatnonzero(scores > threshold)
    return above[np.argsort(-scores[above])[:most]]


def _capacity(size: int, p: int) -> int:
    """The next of 128, 192, 256, 384, 512, 768, …, or p itself."""
    power = 2 ** max(int(size - 1).bit_length(), 7)
    return min(3 * power // 4 if _SMALLEST < size <= 3 * power // 4 else power, p)
