"""Read batches of rows into a `Summary`."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from jaxreg.checks.labels import Names
from jaxreg.core.arrays import is_traced
from jaxreg.core.execution import precise
from jaxreg.data.inputs import unpacked
from jaxreg.data.summary import Summary, read_batch
from jaxreg.data.totals import totals_of


@precise
def summarize(
    batches: Iterable[Sequence[Any]],
    *,
    feature_names: Sequence[str] | None = None,
    start: Summary | None = None,
) -> Summary:
    """Read batches of `(X, y)` or `(X, y, weights)` once, in memory that does not grow with the rows.

    Args:
        batches: Any iterable of them. Data frames, as X or as y, are matched by name to the first batch.
        feature_names: Names for the columns of batches that have none.
        start: A `Summary` to add the batches to.

    Returns:
        A `Summary`, which stands for `X, y` in any fit that does not need the rows.

    Raises:
        ValueError: For a bad batch, with its position. The error's `summary` attribute holds the batches before it:
            pass that as `start` to go on.

    >>> summarize([([0.0, 1.0], [1.0, 3.0]), ([2.0], [5.0])]).n_rows
    3
    """
    total = start and start.settled()
    names = tuple(feature_names) if feature_names is not None else None
    for position, batch in enumerate(batches):
        try:
            total = _add_batch(total, batch, total.feature_names if total else names)
        except ValueError as cause:
            error = ValueError(f"batch {position}: {cause}")
            error.summary = total and total.updatable()  # type: ignore[attr-defined]
            raise error from None
    if total is None:
        raise ValueError("batches is empty: there are no rows to summarize")
    return total.updatable()


def _add_batch(total: Summary | None, batch: Sequence[Any], names: Names) -> Summary | None:
    parts = unpacked(batch, "each batch must be (X, y) or (X, y, weights); for a single one, pass [(X, y)]")
    if (table := read_batch(parts, total, names)) is None:
        return total
    totals = totals_of(table)
    widened = not is_traced(totals) and totals.dtype == np.float32
    if not is_traced(totals):  # merges are made in float64, whatever a device reduced its rows in
        totals = jax.tree.map(lambda array: np.asarray(array, float), totals)
    described = table.names, table.single_target, table.resolution
    summary = Summary(totals.moments, totals.factor, *described, totals.log_weights, table.target_names, widened)
    return total.merge(summary) if total else summary
