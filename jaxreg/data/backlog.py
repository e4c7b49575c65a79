"""Add a few rows at a time to a summary, quickly and without drift.

A merge takes a QR, which costs p³ however few rows it adds. So rows wait in a buffer, and are merged when it is full.
Each merge also rounds the totals, which in float32 shows after some thousands. So buffers go into a subtotal first, and
N of them round each of the two levels about √N times.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.checks.labels import is_sparse
from jaxreg.core.arrays import Array, in_jax, is_traced, namespace, stop_gradient
from jaxreg.core.control import fall_back
from jaxreg.core.execution import fused, precise
from jaxreg.data.factor import from_moments
from jaxreg.data.inputs import Table
from jaxreg.data.reduction import row_axes
from jaxreg.data.rows import Rows
from jaxreg.data.totals import Totals, merged, totals_of, totals_of_rows
from jaxreg.stored import stored

_LEAST_CAPACITY = 32


@stored
class Backlog(NamedTuple):
    X: Array  # (capacity, p)
    y: Array  # (capacity, k)
    weights: Array  # (capacity,) 0 beyond `length`
    length: Array
    subtotal: tuple[Any, ...]  # the fields of a `Totals`

    @classmethod
    def empty(cls, like: Totals) -> "Backlog":
        (p, k), capacity = like.moments.xy.shape, max(2 * len(like.moments.xy), _LEAST_CAPACITY)
        X, y, weights = (np.zeros(shape, like.dtype) for shape in ((capacity, p), (capacity, k), capacity))
        subtotal = jax.tree.map(lambda each: np.zeros(np.shape(each), like.dtype), tuple(like))
        return cls(X, y, weights, np.zeros((), np.int32), subtotal)

    def is_known_empty(self) -> bool:
        weights = self.weights, self.subtotal[0].weight
        return not is_traced(*weights) and not any(map(np.count_nonzero, weights))

    def decayed(self, decay: Array) -> "Backlog":
        return self._replace(weights=self.weights * decay, subtotal=tuple(Totals(*self.subtotal).decayed(decay)))

    def astype(self, dtype: Any) -> "Backlog":
        X, y, weights = (each.astype(dtype) for each in self[:3])
        return Backlog(X, y, weights, self.length, tuple(Totals(*self.subtotal).astype(dtype)))


@precise
def settled(totals: Totals, backlog: Backlog) -> Totals:
    """The totals with the backlog in them. Both may have leading axes."""
    if backlog.is_known_empty():
        return totals
    if backlog.length.ndim:
        return jax.vmap(settled)(totals, backlog)
    if is_traced(totals, backlog):
        is_empty = (backlog.length == 0) & (backlog.subtotal[0].weight == 0)
        return fall_back(~is_empty, lambda: _settled(totals, backlog), lambda: totals)
    return _settled(*jax.tree.map(lambda array: np.asarray(array, float), (totals, backlog))).astype(totals.dtype)


@fused
def _settled(totals: Totals, backlog: Backlog) -> Totals:
    return merged([totals, Totals(*backlog.subtotal), totals_of_rows(Rows(*backlog[:3]))]).recentred()


def with_rows(totals: Totals, backlog: Backlog, table: Table) -> tuple[Totals, Backlog]:
    """Both with the table's rows, in their own type."""
    rows, dtype, traced = table.rows, totals.dtype, in_jax(totals.moments.xy)
    if traced and not rows.on_host:
        table = replace(table, rows=(rows := jax.tree.map(lambda array: array.astype(dtype), rows)))
    if not _can_wait(table, len(backlog.weights), traced):
        totals, subtotal = _merged_in(totals, backlog.subtotal, lambda: totals_of(table).astype(dtype))
        return totals, backlog._replace(subtotal=subtotal)

    def flushed() -> tuple[Totals, Any, Array]:
        return *_merged_in(totals, backlog.subtotal, lambda: totals_of_rows(Rows(*backlog[:3]))), 0 * backlog.length

    # Flushing early does no harm, so under `vmap` all the lanes do it when one must. The old rows stay in the buffer
    # with no weight: to pass it through the branch would copy it at every step.
    is_full, xp = backlog.length + len(rows.y) > len(backlog.weights), namespace(backlog.X)
    new, subtotal, start = fall_back(is_full, flushed, lambda: (totals, backlog.subtotal, backlog.length))
    weights = xp.ones(len(rows.y), dtype) if rows.weights is None else rows.weights
    weights = jnp.where(table.valid, weights, np.nan) if traced else weights
    pairs = (backlog.X, rows.X), (backlog.y, rows.y), (backlog.weights * (start > 0), weights)
    X, y, weights = (_written(*pair, start) for pair in pairs)
    return new, Backlog(X, y, weights, xp.asarray(start + len(rows.y), np.int32), subtotal)


def _merged_in(totals: Totals, subtotal: Any, reduce: Callable[[], Totals]) -> tuple[Totals, Any]:
    """New rows join the subtotal. In the same merge, that joins the totals if it has grown to their square root."""
    parts, xp = [totals, Totals(*subtotal), reduce()], namespace(totals.moments.xy)
    whole, part, new = (each.moments.count for each in parts)
    is_due = (part + new) ** 2 >= xp.maximum(new, 1) * whole
    include = xp.asarray([is_due, True, True], totals.dtype)
    joined = merged(parts, include).recentred()
    if is_traced(joined):  # the QRs above are then dead code, and run only if Cholesky will not do
        quick, _, is_conditioned, has_rss = from_moments(stop_gradient(joined.moments))
        poor = ~jnp.logical_and(is_conditioned, has_rss)
        factor = fall_back(poor, lambda: merged([*parts[:2], reduce()], include).factor, lambda: quick)
        # This is always true. It makes the writes below wait for that branch, or XLA would copy what both touch.
        joined, is_due = joined._replace(factor=factor), is_due & (factor.rss[0] != -np.inf)
    totals = jax.tree.map(lambda joined, old: xp.where(is_due, joined, old), joined, totals)
    return totals, jax.tree.map(lambda each: xp.where(is_due, 0, each), tuple(joined))


def _can_wait(table: Table, capacity: int, traced: bool) -> bool:
    """Not rows that would lose digits or leave their devices, nor those that `totals_of` is about to refuse."""
    rows = table.rows
    if 2 * len(rows.y) > capacity or is_sparse(rows.X) or rows.on_host == traced:
        return False
    if traced:
        return table.shift is None and table.y_shift is None and not row_axes(rows.X)
    return bool(np.isfinite(np.square(rows.X, dtype=float).sum() + np.vdot(rows.y, rows.y)))


def _written(array: Array, values: Array, start: Array) -> Array:
    if in_jax(array):
        return lax.dynamic_update_slice_in_dim(array, values, start, 0, allow_negative_indices=False)
    array = np.array(array)
    array[start : start + len(values)] = values
    return array
