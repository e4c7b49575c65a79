"""Add a few rows at a time to a summary, at a small share of the cost of a merge.

A merge takes a QR, which costs p³ however few rows it adds. So rows wait in a backlog of fixed size, and are merged
when it is full. Fewer merges also round less, which over millions of float32 rows matters.
"""

from dataclasses import replace
from typing import NamedTuple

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

_LEAST_CAPACITY = 128


@stored
class Backlog(NamedTuple):
    X: Array  # (capacity, p)
    y: Array  # (capacity, k)
    weights: Array  # (capacity,) 0 beyond `length`
    length: Array

    @classmethod
    def empty(cls, p: int, k: int) -> "Backlog":
        capacity = max(p, _LEAST_CAPACITY)
        return cls(np.zeros((capacity, p)), np.zeros((capacity, k)), np.zeros(capacity), np.zeros((), np.int32))

    def cleared(self) -> "Backlog":
        return jax.tree.map(lambda array: namespace(array).zeros_like(array), self)

    def astype(self, dtype: np.dtype) -> "Backlog":
        return Backlog(self.X.astype(dtype), self.y.astype(dtype), self.weights.astype(dtype), self.length)


@precise
def settled(totals: Totals, backlog: Backlog) -> Totals:
    """The totals with the backlog's rows in them. Both may have leading axes."""
    if not is_traced(backlog) and not np.count_nonzero(backlog.weights):
        return totals
    if backlog.length.ndim:
        return jax.vmap(settled)(totals, backlog)
    if is_traced(totals, backlog):
        return _settled(totals, backlog)
    on_host = jax.tree.map(lambda array: np.asarray(array, float), (totals, backlog))
    return _settled(*on_host).astype(totals.dtype)


@fused
def _settled(totals: Totals, backlog: Backlog) -> Totals:
    return merged([totals, totals_of_rows(Rows(*backlog[:3]))]).recentred()


def with_rows(totals: Totals, backlog: Backlog | None, table: Table) -> tuple[Totals, Backlog | None, bool]:
    """Both with the table's rows, in their own type; and whether those rows were reduced in a narrower one."""
    rows, dtype, traced = table.rows, totals.dtype, in_jax(totals.moments.xy)
    if traced and not rows.on_host:
        table = replace(table, rows=(rows := jax.tree.map(lambda array: array.astype(dtype), rows)))
    if backlog is None or not _can_wait(table, len(backlog.weights), traced):
        added = totals_of(table)
        return merged([totals, added.astype(dtype)]).recentred(), backlog, added.dtype.itemsize < dtype.itemsize
    is_full = backlog.length + len(rows.y) > len(backlog.weights)
    # Settling early does no harm, so under `vmap` all the lanes do it when one must.
    totals, room = fall_back(is_full, lambda: (settled(totals, backlog), backlog.cleared()), lambda: (totals, backlog))
    weights = namespace(rows.X).ones(len(rows.y), dtype) if rows.weights is None else rows.weights
    if traced:
        new = rows.X, rows.y, jnp.where(table.valid, weights, np.nan)
        X, y, weights = (
            lax.dynamic_update_slice_in_dim(array, jnp.asarray(each), room.length, 0, allow_negative_indices=False)
            for array, each in zip(room[:3], new, strict=True)
        )
    else:
        X, y, weights = (_written(*pair, room.length) for pair in zip(room[:3], (rows.X, rows.y, weights), strict=True))
    return totals, Backlog(X, y, weights, namespace(X).asarray(room.length + len(rows.y), np.int32)), False


def _can_wait(table: Table, capacity: int, traced: bool) -> bool:
    """Not rows that would lose digits or leave their devices, nor those that `totals_of` is about to refuse."""
    rows = table.rows
    if 2 * len(rows.y) > capacity or is_sparse(rows.X) or rows.on_host == traced:
        return False
    if traced:
        return table.shift is None and table.y_shift is None and not row_axes(rows.X)
    return bool(np.isfinite(np.square(rows.X, dtype=float).sum() + np.vdot(rows.y, rows.y)))


def _written(array: Array, values: Array, start: Array) -> np.ndarray:
    array = np.array(array)
    array[start : start + len(values)] = values
    return array
