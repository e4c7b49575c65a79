"""Rows that `train` takes as `(X, y)` or `(X, y, weights)`: a loader's batches, and the validation set."""

import numbers
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxreg.checks.frames import require_finite
from jaxreg.checks.labels import Names, is_sparse
from jaxreg.checks.options import require_count
from jaxreg.core.arrays import is_traced, namespace, stop_gradient
from jaxreg.data.inputs import Table, has_no_rows, read_table, require_square_fits, unpacked
from jaxreg.data.rows import Rows
from jaxreg.data.streams import summarize
from jaxreg.data.summary import Summary
from jaxreg.fitting.descent.options import MOST_STEPS
from jaxreg.fitting.problem import Problem
from jaxreg.solvers.descent.loop import Validation
from jaxreg.solvers.descent.setup import scaled_like


def is_loader(X: Any, y: Any) -> bool:
    """Whether X is batches, and not rows. A function, or a `lam` in the place of y, is a slip that `Loader` names."""
    if not (y is None or isinstance(y, numbers.Real)) or hasattr(X, "shape") or isinstance(X, str | bytes | dict):
        return False
    if isinstance(X, list | tuple) and X:
        first = X[0][0] if isinstance(X[0], list | tuple) and X[0] else X[0]
        return not isinstance(first, numbers.Real)
    return isinstance(X, Iterable) or callable(X)


class Loader:
    """Checks each pass over the user's batches. The first makes `summary`, and the others must be like it."""

    summary: Summary
    count: int  # of the batches
    largest: int  # the rows in the longest of them
    filler: Rows  # one real row

    def __init__(self, batches: Iterable[Any], **unwanted: Any) -> None:
        if not isinstance(batches, Iterable):
            raise ValueError("a function is not a loader: pass a list, or an object whose __iter__ calls the function")
        if isinstance(batches, Iterator):
            raise ValueError(
                f"a {type(batches).__name__} can be read only once, and train needs a loader that it can read again: "
                "a list, or an object whose __iter__ starts afresh. For the squared loss, summarize(batches) will do"
            )
        for name, value in unwanted.items():
            if value is not None:
                raise ValueError(
                    f"{name} cannot go with a loader, whose batches hold y and the weights and set the batch size: "
                    "pass the other arguments by name, as in lam=0.1"
                )
        self._batches, self._passes, self._counts = batches, 0, (0, 0)
        self._first: Table | None = None
        self._resolution, self.largest = 0.0, 0
        summary = self._summarized()
        assert self._first is not None
        self.count, described = self._counts[0], self._first
        self.summary = replace(
            summary,
            feature_names=described.names,
            target_names=described.target_names,
            single_target=described.single_target,
            resolution=self._resolution,
        )

    def read(self) -> Iterator[Rows]:
        """One pass, as dense float64 copies, without the rows of no weight. Fewer or more rows are an error."""
        self._passes += 1
        count, total, number = 0, 0, self._passes
        for count, batch in enumerate(self._batches, 1):
            if number > 1 and count > self._counts[0]:
                raise ValueError(f"the loader gave {self._counts[0]} batches at first, but more on pass {number}")
            try:
                n, rows = self._checked(batch)
            except ValueError as error:
                raise ValueError(f"batch {count - 1}{f' of pass {number}' * (number > 1)}: {error}") from None
            total += n
            yield rows
        if number == 1:
            self._counts = count, total
        elif (count, total) != self._counts:
            raise ValueError(
                "the loader gave {} batches and {} rows at first, but {} and {} on pass {}: ".format(
                    *self._counts, count, total, number
                )
                + "each call of its __iter__ must start afresh, and give all the rows"
            )

    def _summarized(self) -> Summary:
        """Merging costs p³, so small batches are gathered first."""
        held: list[Rows] = []
        summary, size = None, 0

        def merged() -> Summary:
            rows = jax.tree.map(lambda *parts: np.concatenate(parts), *held)
            try:
                return summarize([(rows.X, rows.y, None if (rows.weights == 1).all() else rows.weights)], start=summary)
            except ValueError as error:
                raise ValueError(f"in the loader, {str(error).removeprefix('batch 0: ')}") from None

        for rows in self.read():
            if not len(rows.y):
                continue
            if not self.largest:
                self.filler = rows.take([0])
            held.append(rows)
            size, self.largest = size + len(rows.y), max(self.largest, len(rows.y))
            if size >= rows.block_size:
                summary, held, size = merged(), [], 0
        if (summary := merged() if held else summary) is None:
            cause = "its weights are all zero" if self._counts[1] else "it is empty"
            raise ValueError(f"the loader has no rows to train on: {cause}")
        return summary

    def _checked(self, batch: Any) -> tuple[int, Rows]:
        """How many rows it has, and those that count."""
        X, y, weights = unpacked(batch, "each batch must be (X, y) or (X, y, weights); for one, pass [(X, y)]")
        if has_no_rows(X, y):
            return 0, self.filler.take(slice(0)) if self.largest else Rows(np.zeros((0, 0)), np.zeros((0, 0)), None)
        if is_traced(X, y, weights):
            raise ValueError("a loader's batches cannot be traced by a JAX transform")
        if (first := self._first) is None:
            table = self._first = _read_rows((X, y, weights), None, None, None)
            require_square_fits(table.rows.X.shape[1])
        else:
            shape = first.rows.y.shape[1], first.rows.X.shape[1]
            table = _read_rows((X, y, weights), first.names, first.target_names, shape)
        self._resolution, rows = max(self._resolution, table.resolution), table.rows
        n, X = len(rows.y), rows.X.toarray() if is_sparse(rows.X) else rows.X
        weights = np.ones(n) if rows.weights is None else rows.weights
        copy = Rows(np.array(X, float), np.array(rows.y, float), np.array(weights, float))  # a loader may reuse arrays
        return n, copy if rows.weights is None else copy.take(np.flatnonzero(weights))


def read_validation(problem: Problem, validation: Any, is_squared: bool) -> Table:
    """Checked like X and y. It may make the problem a traced one."""
    parts = unpacked(validation, "validation must be (X, y) or (X, y, weights)")
    try:
        names = problem.sample.settings.names, problem.target_names
        table = _read_rows(parts, *names, problem.shape, may_shift=(True, is_squared))
        if (weights := table.rows.weights) is not None and not is_traced(weights) and not weights.any():
            raise ValueError("the weight of every row is zero")
    except ValueError as error:
        raise ValueError(f"validation: {error}") from None
    problem.traced |= is_traced(table.rows)
    return table


def as_validation(problem: Problem, table: Table, patience: Any, is_squared: bool, has_init: bool) -> Validation:
    """The rows in the solver's coordinates. Traced ones that are unusable make the problem invalid."""
    rows = jax.tree.map(lambda each: each if is_traced(each) or is_sparse(each) else np.asarray(each), table.rows)
    weights = np.ones(len(rows.y)) if rows.weights is None else rows.weights
    pairs = (problem.shift, table.shift), (problem.y_shift, table.y_shift)
    x_shift, y_shift = ((0 if ours is None else ours) - (0 if theirs is None else theirs) for ours, theirs in pairs)
    rows = replace(rows, weights=weights / weights.sum())
    examples = scaled_like(problem.sample, rows, is_squared, (x_shift, y_shift))
    if is_traced(table.rows):
        sums = stop_gradient([each.sum() for each in (0 * examples.Z, 0 * examples.y, examples.row_weights)])
        problem.valid = problem.valid & table.valid & namespace(*sums).isfinite(sum(sums))
    patience = MOST_STEPS + 1 if patience is None else min(require_count(patience, "patience"), MOST_STEPS + 1)
    return Validation(examples, np.int32(patience), np.bool_(has_init))


def _read_rows(
    parts: tuple[Any, Any, Any],
    names: Names,
    targets: Names,
    shape: tuple[int, int] | None,
    may_shift: tuple[bool, bool] = (False, False),
) -> Table:
    """`shape` is the (k, p) that they must have."""
    table = read_table(*parts, names, targets, may_shift)
    X, y = table.rows.X, table.rows.y
    if shape not in (None, found := (y.shape[1], X.shape[1])):
        message = "it has {1} columns and {0} targets, where {3} and {2} were expected"
        raise ValueError(message.format(*found, *shape))  # type: ignore[misc]
    for array, name, labels in (X, "X", table.names), (y[:, 0] if table.single_target else y, "y", table.target_names):
        if not is_traced(array):
            require_finite(array, name, labels)
    return table
