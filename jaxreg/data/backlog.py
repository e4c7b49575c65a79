"""Add a few rows at a time to a summary, quickly and without drift.

A merge takes a QR, which costs p³ however few rows it adds. So rows wait in a buffer, and are merged when it is full.
Each merge also rounds the totals, which in float32 shows after some thousands. So buffers go into a subtotal first, and
N of them round each of the two levels about √N times.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.checks.labels import is_sparse
from jaxreg.core.arrays import Array, in_jax, is_traced, namespace
from jaxreg.core.control import fall_back
from jaxreg.core.execution import fused, precise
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
        (p, k), capacity = like.moments.xy.shape, max(len(like.moments.xy), _LEAST_CAPACITY)
        buffers = (np.zeros(shape, like.dtype) for shape in ((capacity, p), (capacity, k), capacity))
        subtotal = jax.tree.map(lambda each: np.zeros(np.shape(each), like.dtype), tuple(like))
        return cls(*buffers, np.zeros((), np.int32), subtotal)  # type: ignore[call-arg]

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
        return _settled(totals, backlog)
    return _settled(*jax.tree.map(lambda array: np.asarray(array, float), (totals, backlog))).astype(totals.dtype)


@fused
def _settled(totals: Totals, backlog: Backlog) -> Totals:
    return merged([totals, Totals(*backlog.subtotal), totals_of_rows(Rows(*backlog[:3]))]).recentred()


def with_rows(totals: Totals, backlog: Backlog, table: Table) -> tuple[Totals, Backlog, bool]:
    """Both with the table's rows, in their own type; and whether those rows were reduced in a narrower one."""
    rows, dtype, traced = table.rows, totals.dtype, in_jax(totals.moments.xy)
    if traced and not rows.on_host:
        table = replace(table, rows=(rows := jax.tree.map(lambda array: array.astype(dtype), rows)))
    if not _can_wait(table, len(backlog.weights), traced):
        added = totals_of(table)
        return *_with_totals(totals, backlog, added.astype(dtype)), added.dtype.itemsize < dtype.itemsize

    def flushed() -> tuple[Totals, Backlog]:
        X, y, weights, length = (namespace(each).zeros_like(each) for each in backlog[:4])
        return _with_totals(
            totals, Backlog(X, y, weights, length, backlog.subtotal), totals_of_rows(Rows(*backlog[:3]))
        )

    # Flushing early does no harm, so under `vmap` all the lanes do it when one must.
    new, room = fall_back(backlog.length + len(rows.y) > len(backlog.weights), flushed, lambda: (totals, backlog))
    xp = namespace(room.X)
    weights = xp.ones(len(rows.y), dtype) if rows.weights is None else rows.weights
    values = rows.X, rows.y, jnp.where(table.valid, weights, np.nan) if traced else weights
    X, y, weights = (_written(array, each, room.length) for array, each in zip(room[:3], values, strict=True))
    return new, Backlog(X, y, weights, xp.asarray(room.length + len(rows.y), np.int32), room.subtotal), False


def _with_totals(totals: Totals, backlog: Backlog, added: Totals) -> tuple[Totals, Backlog]:
    """`added` joins the subtotal. In the same merge, that joins the totals if it has grown to their square root."""
    parts, xp = [totals, Totals(*backlog.subtotal), added], namespace(totals.moments.xy)
    whole, part, new = (each.moments.count for each in parts)
    is_due = (part + new) ** 2 >= xp.maximum(new, 1) * whole
    joined = merged(parts, xp.asarray([is_due, True, True], totals.dtype)).recentred()
    totals = jax.tree.map(lambda joined, old: xp.where(is_due, joined, old), joined, totals)
    return totals, backlog._replace(subtotal=jax.tree.map(lambda each: xp.where(is_due, 0, each), tuple(joined)))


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
