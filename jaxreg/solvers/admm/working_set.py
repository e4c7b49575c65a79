"""On the host: solve a few λ on the blocks that matter, then check all the others in one product."""

import numpy as np

from jaxreg.core.arrays import Array, Count, Number
from jaxreg.data.sample import Sample
from jaxreg.solvers.admm import steps
from jaxreg.solvers.admm.steps import Iterate, Lanes
from jaxreg.solvers.admm.systems import ByGram, ByKernel, ByProducts, System
from jaxreg.solvers.columns import Columns
from jaxreg.solvers.options import MAX_SPARSE_SQUARE
from jaxreg.solvers.proximal.continuation import PathSolution

_LANES = 10
_SMALL = 4000  # unknowns in all the lanes, below which NumPy's overhead outweighs the arithmetic
_NEARLY = 0.97  # a block joins when its correlation is expected to reach this share of its penalty


def solve_path(sample: Sample, whole: Lanes, start: Array, top: Number, is_even: bool) -> PathSolution:
    """A point is kept only if no block outside the set would leave zero. The set's certificate is then that of all."""
    data, xty, count, (k, p) = _Products(sample), whole.objective.xty, len(whole.lams), start.shape
    dtype = start.dtype
    solved = PathSolution(
        np.zeros((count, k, p), dtype), *(np.zeros((count, k), each) for each in (dtype, bool, np.int32))
    )
    stride = max(_LANES // min(k, 2), _SMALL // (k * p))

    # The latest solutions, on whichever set: of the points that are still to be settled, or else of the last.
    used = np.flatnonzero(whole.in_use(start))
    z, correlations = start[None], xty - data.times(start[None][..., used], used)
    solved_at: Array = np.array([top], dtype)
    rho: Array = np.ones(())
    trend: Array = np.zeros(p)  # of each entry, for a unit of λ
    entries, done, spent = whole.entry_lams(correlations), 0, 0
    chosen = whole.varies & (k * p * _LANES <= _SMALL)
    while done < count:
        ahead = slice(done, done + stride)
        lanes = whole._replace(lams=whole.lams[ahead], aims=whole.aims[ahead], max_iter=whole.max_iter - spent)
        latest = np.arange(len(lanes.lams)).clip(max=len(z) - 1)
        expected = entries[latest] + trend * np.minimum(lanes.lams - solved_at[latest], 0)[:, None]
        # While a point is being solved again the set only grows, or two blocks could take turns for ever.
        chosen = whole.in_use(z) | (chosen & (spent > 0 or k * p * _LANES <= _SMALL))
        chosen |= _largest(np.where(chosen, 0, (expected - _NEARLY * lanes.lams[:, None]).max(0)), chosen.sum())
        columns = np.flatnonzero(chosen) if chosen.any() else np.zeros(1, int)

        z, correlations = z[..., columns][latest], correlations[..., columns][latest]
        iterate = Iterate.continuing(z, correlations, rho, solved_at[latest], lanes.lams)
        found, growth = steps.solve(data.system(columns), lanes.of_columns(columns), iterate, is_even)
        z, rho = np.zeros((len(latest), k, p), dtype), rho * growth
        z[..., columns], correlations = found.z, xty - data.times(found.z, columns)
        before, entries = entries[-1], whole.entry_lams(correlations)
        violated = np.any(entries[:, ~chosen] > lanes.lams[:, None], axis=1, keepdims=True)
        solved.z[ahead], solved.gap[ahead] = z, np.where(violated, np.inf, found.gap)
        solved.passed[ahead], solved.n_iter[ahead] = found.passed & ~violated, found.n_iter + spent

        if lanes.lams[-1] < solved_at[-1]:
            trend = (entries[-1] - before) / (lanes.lams[-1] - solved_at[-1])
        spent += int(found.n_iter.max())
        kept = len(z) if spent >= whole.max_iter else int(np.r_[violated[:, 0], True].argmax())
        done, spent, rest = done + kept, spent * (kept == 0), slice(min(kept, len(z) - 1), None)
        z, correlations, entries, solved_at = z[rest], correlations[rest], entries[rest], lanes.lams[rest]
    return solved


def _largest(scores: Array, size: Count) -> Array:
    """(p,) the columns of positive score: at most about as many as double a set of this `size`."""
    most = max(int(size), 100)
    return scores > 0 if (scores > 0).sum() <= most else scores >= np.partition(scores, -most)[-most]


class _Products:
    """The Gram matrix of any of the columns, in the form that suits them."""

    def __init__(self, sample: Sample) -> None:
        self.sample, self.columns = sample, Columns(sample) if sample.by_columns else None

    def system(self, chosen: Array) -> System:
        if self.columns is None:
            return ByGram(self._rows_of_gram(chosen).take(chosen, 1))
        n = len(self.columns.row_weights)
        if self.columns.sparse and n * len(chosen) > MAX_SPARSE_SQUARE**2:
            return ByProducts(lambda z: self.times(z, chosen)[..., chosen])
        rows = self.columns.take(chosen) * self.columns.row_weights[:, None] ** 0.5
        return ByKernel(rows) if len(chosen) > n else ByGram(rows.T @ rows)

    def times(self, z: Array, chosen: Array) -> Array:
        """(L, k, p) for z (L, k, m) on the `chosen` columns."""
        flat = z.reshape(z.shape[0] * z.shape[1], -1)
        if self.columns is None:
            product = flat @ self._rows_of_gram(chosen)
        else:
            product = self.columns.correlate(self.columns.combine(flat, chosen) * self.columns.row_weights)
        return product.reshape(*z.shape[:2], -1)

    def _rows_of_gram(self, chosen: Array) -> Array:
        return self.sample.gram if len(chosen) == len(self.sample.gram) else self.sample.gram[chosen]
