"""Which rows are held out together: at random, by group, or in order."""

from dataclasses import dataclass

import numpy as np

from jaxreg.checks.shuffling import DEFAULT_SEED, shuffled_folds
from jaxreg.tables.training.scanner import KEY
from jaxreg.tables.training.table import TrainingTable


@dataclass(frozen=True)
class FoldPlan:
    """How rows are assigned to folds: by their key if there are `edges`, and otherwise at random."""

    count: int
    description: str
    ordered: bool = False  # whether a fold is predicted only from those before it
    edges: np.ndarray | None = None  # (count - 1,) the first key of each fold after the first
    seed: int = DEFAULT_SEED

    @property
    def splits(self) -> list[tuple[list[int], list[int]]]:
        """The folds to train on and the fold to test on, for each round."""
        if self.ordered:  # the early folds have too little before them to be a fair test
            return [(list(range(test)), [test]) for test in range(self.count // 2, self.count)]
        return [([fold for fold in range(self.count) if fold != test], [test]) for test in range(self.count)]

    def labels(self, raw: np.ndarray, first_row: int, n_rows: int) -> np.ndarray:
        """(rows,) the fold of each row in a raw block that starts at `first_row`, of a table of `n_rows`."""
        if self.edges is not None:
            return np.searchsorted(self.edges, raw[KEY], side="right").astype(np.uint8)
        rows = slice(first_row, first_row + raw.shape[1])
        return shuffled_folds(n_rows, self.count, self.seed, rows).astype(np.uint8)


def shuffled(count: int, seed: int) -> FoldPlan:
    return FoldPlan(count, f"{count} shuffled folds", seed=seed)


def plan_folds(training: TrainingTable) -> FoldPlan:
    order_by, group = training.roles.order_by, training.roles.group
    if not (order_by or group):
        return shuffled(min(training.options.folds, training.n_rows), training.options.seed)
    # Folds are cut between distinct keys, so one time or one group is never on both sides of a split.
    keys = training.statistics.keys
    if len(keys) < 2:
        raise ValueError(f"column {order_by or group!r} has only one value, so no rows can be held out by it")
    count = min(training.options.folds, len(keys))
    edges = keys[np.arange(1, count) * len(keys) // count]
    if group:
        return FoldPlan(count, f"{count} folds that keep each {group} together", edges=edges)
    tested = count - count // 2
    description = f"the last {tested} of {count} spans of {order_by}, each predicted from those before it"
    return FoldPlan(count, description, ordered=True, edges=edges)
