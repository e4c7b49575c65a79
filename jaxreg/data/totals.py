"""The arrays of a `Summary`, and what can be done with them: make, merge, decay and cast."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.core.arrays import Array, is_traced, namespace, stack, stop_gradient
from jaxreg.data.factor import Factor, pool_factors
from jaxreg.data.inputs import Table, check_moments, require_square_fits
from jaxreg.data.moments import Moments, pool
from jaxreg.data.reduction import factor_of, moments_of
from jaxreg.data.rows import Rows, RowVector
from jaxreg.prediction import exact_in_float32


class Totals(NamedTuple):
    moments: Moments
    factor: Factor
    log_weights: Array | None  # Σ log w over the rows that count, for the likelihood; None in old pickles

    @property
    def dtype(self) -> np.dtype:
        return self.moments.xy.dtype

    def decayed(self, decay: Array) -> "Totals":
        """With every weight multiplied by `decay`. The rest is made of weighted means, which do not change."""
        moments, logs, kept = self.moments, self.log_weights, decay > 0
        if logs is not None:
            xp = namespace(decay)
            logs = kept * (logs + moments.count * xp.log(xp.where(kept, stop_gradient(decay), 1)))
        return Totals(replace(moments, weight=moments.weight * decay, count=moments.count * kept), self.factor, logs)

    def recentred(self) -> "Totals":
        """With the origin at the mean. As old rows are forgotten, the mean could end far from any fixed origin."""
        return self._about(stop_gradient(self.moments.origin + self.moments.offset))

    def astype(self, dtype: Any) -> "Totals":
        if dtype == self.dtype:
            return self
        moved = self._about(self.moments.origin.map(lambda each: each.astype(dtype)))
        return jax.tree.map(lambda array: array.astype(dtype), moved)

    def _about(self, origin: RowVector) -> "Totals":
        offset = self.moments.offset + (self.moments.origin - origin)
        return self._replace(moments=replace(self.moments, origin=origin, offset=offset))


def merged(parts: Sequence[Totals], include: Array | float = 1) -> Totals:
    """Of all the `parts`, or of those marked 1 in `include`."""
    moments, factors = stack([part[:2] for part in parts])
    logs: Any = [part.log_weights for part in parts]
    total = None if any(each is None for each in logs) else (stack(logs) * include).sum()
    return Totals(pool(moments, include), pool_factors(*stop_gradient((moments, factors)), include), total)


def totals_of_rows(rows: Rows, moments: Moments | None = None) -> Totals:
    moments, xp = moments or moments_of(rows), namespace(weights := stop_gradient(rows.weights))
    logs = 0.0 if weights is None else xp.log(xp.where(weights > 0, weights, 1)).sum()
    return Totals(moments, factor_of(rows, moments), namespace(moments.xy).asarray(logs, moments.xy.dtype))


def totals_of(table: Table) -> Totals:
    """Of checked rows, in the precision that they are reduced in."""
    require_square_fits(table.rows.X.shape[1])
    moments = moments_of(table.rows)
    check_moments(moments, table.rows, table.names)
    totals = totals_of_rows(table.rows, moments)
    moments = _shifted_back(moments, table)
    if is_traced(moments):
        moments = replace(moments, yy=namespace(moments.yy).where(table.valid, moments.yy, np.nan))
    return totals._replace(moments=moments)


def _shifted_back(moments: Moments, table: Table) -> Moments:
    """What was taken from the columns becomes their origin."""
    xp, dtype = namespace(moments.xy), moments.xy.dtype

    def moved(origin: Array, offset: Array, shift: Array | None) -> tuple[Array, Array]:
        if shift is not None:
            origin, offset = (rounded := exact_in_float32(shift)), origin + offset + (shift - rounded)
        return xp.asarray(origin, dtype), xp.asarray(offset, dtype)

    x, y = (
        moved(moments.origin.x, moments.offset.x, table.shift),
        moved(moments.origin.y, moments.offset.y, table.y_shift),
    )
    return replace(moments, origin=RowVector(x[0], y[0]), offset=RowVector(x[1], y[1]))
