"""L1 fits on host columns: solve on the few that matter, then check all the others in one product."""

import numpy as np

from jaxreg.arrays import Array, aligned_zeros, stack, take
from jaxreg.solvers.certificate import Objective
from jaxreg.solvers.columns import Columns
from jaxreg.solvers.continuation import Schedule, Trail, follow
from jaxreg.solvers.operators import Gram

_SMALLEST = 128
_STRIDE = 12  # points solved between two passes over X
_NEARLY = 0.85  # a column joins when it is expected to be pulled this share of its penalty


class WorkingSet:
    """Chosen columns and their Gram matrix, in buffers whose few sizes each compile once."""

    def __init__(self, columns: Columns, capacity: int) -> None:
        self.columns, self.root = columns, np.sqrt(columns.share)
        self.members = np.zeros(0, int)
        self.vectors, self.gram = np.zeros((capacity, len(self.root))), aligned_zeros((capacity, capacity))

    def include(self, wanted: Array) -> None:
        """Add the `wanted` columns, in the places of unwanted ones once the buffers are full."""
        new, used = np.setdiff1d(wanted, self.members), len(self.members)
        if not len(new):
            return
        vacant = np.r_[used : len(self.gram), np.flatnonzero(~np.isin(self.members, wanted))][: len(new)]
        used = max(used, vacant.max() + 1)
        self.members = np.resize(self.members, used)
        self.members[vacant] = new
        fresh = self.columns.take(new).T * self.root
        self.vectors[vacant] = fresh
        products = fresh @ self.vectors[:used].T
        self.gram[vacant, :used], self.gram[:used, vacant] = products, products.T

    def restrict(self, vector: Array) -> Array:
        return np.r_[vector[self.members], np.zeros(len(self.gram) - len(self.members))]


def follow_by_working_set(
    columns: Columns, objective: Objective, schedule: Schedule, start: Array, method: str
) -> Trail | None:
    """As `follow`; None if the support grows so large that another route is quicker.

    A point is kept only if no column outside the set violates its KKT condition. The set's
    certificate is then the certificate of the whole problem.
    """
    n, p = len(columns.share), len(start)
    limit = max(4 * n, 2048) if p > n else p // 3
    # One size that serves the whole path compiles once.
    chosen = WorkingSet(columns, _capacity(min(3 * n // 2, 1536) if p > n else _SMALLEST, p))
    lams, done, spent = schedule.lams[: schedule.length], 0, 0
    z, slope, trend, late = start, objective.target, np.zeros(p), np.zeros(p, bool)
    with np.errstate(divide="ignore"):
        per_lam = np.where(columns.sample.varies, 1 / objective.l1, 0)
    pieces: list[Trail] = []
    solutions = np.zeros((len(lams), p))

    def pull(slopes: Array) -> Array:
        """The λ below which each zero coefficient would move."""
        return (slopes if objective.positive else abs(slopes)) * per_lam

    while done < len(lams):
        ahead = slice(done, done + _STRIDE)
        last = lams[ahead][-1]
        reach = np.fmin(pull(slope + trend * (last - lams[max(done - 1, 0)])), np.inf * (per_lam > 0))
        needed = (z != 0) | late | (per_lam == np.inf)
        if needed.sum() > limit:
            return None
        if needed.sum() > len(chosen.gram) - min(16, p - len(chosen.gram)):
            chosen = WorkingSet(columns, _capacity(min(2 * needed.sum(), limit), p))
        likely = np.flatnonzero((reach > _NEARLY * last) & ~needed)
        room = min(len(chosen.gram) - needed.sum(), max(needed.sum(), _SMALLEST // 2))
        chosen.include(np.r_[np.flatnonzero(needed), likely[np.argsort(-reach[likely])[:room]]])

        target, l1, l2 = map(chosen.restrict, (objective.target, objective.l1, objective.l2))
        part = Schedule.padded(lams[ahead], schedule.tols[ahead], schedule.max_iter, schedule.max_total - spent)
        restricted = objective._replace(target=target, l1=l1, l2=l2)
        trail = follow(Gram(chosen.gram), restricted, part, chosen.restrict(z), method=method)
        trail, used = take(trail, slice(part.length)), len(chosen.members)
        slopes = columns.correlate(trail.z[:, :used] @ chosen.vectors[:used] * -chosen.root)
        slopes += objective.target

        excess = pull(slopes) / lams[ahead, None]
        excess[:, chosen.members] = 0
        missed = excess > 1
        kept = int(np.argmax(np.r_[missed.any(axis=1), True]))
        # Strongly correlated columns violate together, and a few of them soak up the rest.
        worst = np.where(missed, excess, 0).max(axis=0)
        late = late & (kept == 0)
        late[np.argsort(-worst)[: min((worst > 0).sum(), max(used // 2, _SMALLEST // 2))]] = True
        if kept:
            solutions[done : done + kept, chosen.members] = trail.z[:kept, :used]
            pieces.extend(take(trail._replace(z=None), i) for i in range(kept))
            done, spent = done + kept, spent + int(trail.n_iter[:kept].sum())
            z, slope = solutions[done - 1], slopes[kept - 1]
            step = lams[done - 1] - lams[done - kept]
            trend = (slope - slopes[0]) / step if step else trend
    return stack(pieces)._replace(z=solutions)


def _capacity(size: int, p: int) -> int:
    """The next of 128, 192, 256, 384, 512, 768, …, or p itself."""
    power = 2 ** max(int(size - 1).bit_length(), 7)
    return min(3 * power // 4 if _SMALLEST < size <= 3 * power // 4 else power, p)
