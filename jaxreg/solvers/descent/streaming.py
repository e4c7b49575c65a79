"""Descent on a loader's batches. A few are in memory at a time, padded to one shape so that little is compiled."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import Array, aligned_zeros
from jaxreg.core.execution import compiled
from jaxreg.data.rows import Rows
from jaxreg.data.sample import Sample
from jaxreg.losses import SQUARED, Loss
from jaxreg.results import Params
from jaxreg.solvers.descent.loop import Assessment, Block, Task, point_of
from jaxreg.solvers.descent.objective import Examples, TrainingObjective
from jaxreg.solvers.descent.setup import LoaderBounds, LossSums, loss_sums, scaled_like
from jaxreg.solvers.descent.state import State, unjudged

_BLOCK_ELEMENTS, _MOST_BATCHES = 2**17, 128  # in a block
_POWER_STEPS = 6


class Stream:
    """`read` gives one pass: `count` batches of float64 rows with positive weights, the largest of `size` rows."""

    def __init__(
        self, read: Callable[[], Iterator[Rows]], count: int, size: int, filler: Rows, sample: Sample, loss: Loss
    ) -> None:
        self.count, self._size, self._read, self._sample, self._loss = count, size, read, sample, loss
        self._length = min(max(_BLOCK_ELEMENTS // (size * (filler.X.size + filler.y.size)), 1), count, _MOST_BATCHES)
        # A real row pads the batches, since a loss may be undefined on zeros.
        self._filler = self._scaled(filler)._replace(row_weights=np.zeros(1))
        self._pass: Iterator[Rows] | None = None

    def loader_bounds(self, raw_mean: Array | None) -> LoaderBounds:
        """One pass, for the step sizes. A batch may be unlike the whole, as in sorted data, so each is measured."""
        sample, sums, row, batch = self._sample, None, 0.0, 0.0
        for block, count in self._blocks():
            design = block.Z[:count] if raw_mean is None else block.Z[:count] * sample.scale + raw_mean
            design = np.concatenate([design * sample.varies, np.ones_like(design[..., :1])], axis=-1)
            design *= block.row_weights[:count, :, None] ** 0.5
            lengths = np.vecdot(design, design)
            row, batch = max(row, lengths.max()), max(batch, _largest_curvature(design, lengths.argmax(axis=1)))
            if self._loss != SQUARED:
                new = loss_sums(_as_rows(block, self.count), loss=self._loss)
                sums = new if sums is None else LossSums.merged(sums, new)
        return LoaderBounds(self._filler, sums, row, batch)

    def next_block(self, task: Task, state: State, capacity: int) -> tuple[int, Block]:
        """Blocks end with the epoch, so that a pass for the verdict never begins inside another."""
        progress, left = state.last.progress, int(task.limits.max_iter - state.clock)
        position = int(progress.steps) % self.count
        if position == 0 or not left:
            self._pass = None
        judged = not left or (position == 0 and bool(task.limits.stops_early))
        validated = task.validation is not None and (position == 0 or state.clock == 0)
        is_assessed = self._loss != SQUARED and (judged or validated)  # the squared loss has its summary
        placeholder = Assessment(state.reference, state.last.point, unjudged(state.reference))
        assessment = self._assess(task, progress.iterate) if is_assessed else placeholder

        turns, batches = min(self._length, self.count - position, left, capacity), []
        if turns:
            self._pass = self._pass or itertools.islice(self._read(), position, None)
            batches = list(itertools.islice(self._pass, turns))
            if position + turns == self.count:
                next(self._pass, None)  # lets the reader see that the pass ends where it should
        return max(turns, 1), Block(self._padded(batches), np.bool_(position == 0), assessment, np.bool_(is_assessed))

    def _assess(self, task: Task, iterate: Params) -> Assessment:
        """On all the rows: one pass, or two if the point is a proximal one."""
        point = task.objective.preconditioner.point(iterate)
        if not task.objective.is_smooth:
            point = _proximal_point(task._replace(validation=None), iterate, self._means(task.objective, point)[1])
        return _judged(task._replace(validation=None), point, *self._means(task.objective, point))

    def _means(self, objective: TrainingObjective, point: Params) -> Any:
        total = None
        for block, count in self._blocks():
            means = _on_rows(objective, point, _as_rows(block, count))
            total = total or jax.tree.map(np.zeros_like, means)
            total = jax.tree.map(lambda total, mean, share=count / self.count: total + share * mean, total, means)
        return total

    def _blocks(self) -> Iterator[tuple[Examples, int]]:
        reader = self._read()
        while batches := list(itertools.islice(reader, self._length)):
            yield self._padded(batches), len(batches)

    def _scaled(self, rows: Rows) -> Examples:
        """Weighted so that the mean of the batches' losses is the loss on all rows: a short batch counts for less."""
        assert rows.weights is not None
        weights = rows.weights * (self.count / self._sample.moments.weight)
        return scaled_like(self._sample, Rows(rows.X, rows.y, weights), centred=self._loss == SQUARED)

    def _padded(self, batches: list[Rows]) -> Examples:
        while any(len(rows.y) > self._size for rows in batches):
            self._size *= 2
        arrays = [aligned_zeros((self._length, self._size, *each.shape[1:])) for each in self._filler[:3]]
        for at in range(self._length):
            rows = self._scaled(batches[at]) if at < len(batches) else self._filler
            for array, values, filler in zip(arrays, rows, self._filler, strict=False):
                array[at, : len(values)], array[at, len(values) :] = values, filler
        return Examples(*arrays, np.tile(self._filler.centre, (self._length, 1)))  # type: ignore[call-arg]


def _as_rows(block: Examples, count: int) -> Examples:
    """The batches as one set of rows, with their weights divided by `count`."""
    Z, y, weights = (each.reshape(-1, *each.shape[2:]) for each in block[:3])
    return Examples(Z, y, weights / count, block.centre[0])


def _largest_curvature(design: np.ndarray, longest: np.ndarray) -> float:
    """The largest eigenvalue of AᵀA for any A in `design` (m, rows, p), by power iteration from its `longest` row."""
    vectors = design[np.arange(len(design)), longest, :, None]
    for _ in range(_POWER_STEPS):
        vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.finfo(float).tiny)
        vectors = design.mT @ (design @ vectors)
    return float(np.linalg.norm(vectors, axis=1).max())


@compiled()
def _on_rows(objective: TrainingObjective, point: Params, rows: Examples) -> tuple[Array, Params, Array]:
    return *objective.smooth_and_gradient(point, rows), objective.mean_curvature(point, rows)


@compiled()
def _proximal_point(task: Task, iterate: Params, gradient: Params) -> Params:
    """`gradient` is in the point, and is carried back to the iterate."""
    scales = task.objective.preconditioner
    weighted = Params(gradient.coef * scales.target_weight[:, None], gradient.intercept * scales.target_weight)
    return point_of(task, iterate, jax.vjp(scales.point, iterate)[1](weighted)[0])


@compiled()
def _judged(task: Task, point: Params, smooth: Array, gradient: Params, curvature: Array) -> Assessment:
    objective, limits = task.objective, task.limits
    verdict = objective.judge(point, gradient, limits.gap_tol, limits.error_tol, jnp.asarray(curvature))
    return Assessment(objective.total(point, smooth), point, verdict)
