"""Reduce rows where they live: host rows by NumPy, device rows on each device that holds some."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, PartitionSpec

from jaxreg.core.arrays import Array, is_traced, stop_gradient
from jaxreg.core.execution import eagerly
from jaxreg.data.factor import Factor, by_cholesky, by_householder, pool_factors
from jaxreg.data.moments import Moments, measure, pool
from jaxreg.data.rows import Rows

T = TypeVar("T")


def moments_of(rows: Rows, diagonal: bool = False) -> Moments:
    """NumPy arrays, unless the rows are traced."""
    return measure(rows, diagonal) if rows.on_host else _on_device(_device_moments, rows, diagonal)


def factor_of(rows: Rows, moments: Moments, householder: bool = False) -> Factor:
    """By Cholesky where that is known to be as accurate as QR, unless `householder` insists on QR."""
    if not householder and not is_traced(moments) and (factor := by_cholesky(rows, moments)):
        return factor
    return (
        by_householder(rows, moments) if rows.on_host else _on_device(_device_factor, *stop_gradient((rows, moments)))
    )


def row_axes(X: Array) -> tuple[str, ...]:
    """The mesh axes over which the rows of X are split; none if it is not sharded by rows."""
    if not isinstance(X, jax.Array):
        return ()
    sharding = jax.typeof(X).sharding
    mesh = sharding.mesh
    if sharding.spec and (explicit := sharding.spec[0]):
        return explicit if isinstance(explicit, tuple) else (explicit,)
    # The type does not record how automatic axes are used, so ask for the rows to be split over them.
    axes = tuple(name for name, kind in zip(mesh.axis_names, mesh.axis_types, strict=True) if kind == AxisType.Auto)
    return axes if len(X) % math.prod(mesh.shape[name] for name in axes) == 0 else ()


def _on_device(reduce: Callable[..., T], *arguments: Any) -> T:
    if is_traced(arguments):
        return reduce(*arguments)
    with eagerly(on_host=False):
        return jax.tree.map(np.asarray, reduce(*arguments))


@functools.partial(jax.jit, static_argnums=1)
def _device_moments(rows: Rows, diagonal: bool) -> Moments:
    if not row_axes(rows.X):
        return measure(rows, diagonal)
    return _across_shards(rows, lambda shard: measure(shard, diagonal), pool)


@jax.jit
def _device_factor(rows: Rows, moments: Moments) -> Factor:
    def reduce(shard: Rows) -> tuple[Moments, Factor]:
        local = measure(shard, diagonal=True)
        return local, by_householder(shard, local)

    if not row_axes(rows.X):
        # One lane at a time, or a `vmap` over weights would set aside a copy of X for each.
        return jax.custom_batching.sequential_vmap(by_householder)(rows, moments)
    return _across_shards(rows, reduce, lambda parts: pool_factors(*parts))


def _across_shards(rows: Rows, reduce: Callable[[Rows], Any], combine: Callable[[Any], T]) -> T:
    """Each device reduces its own rows; only the reductions travel."""
    axes, mesh = row_axes(rows.X), jax.typeof(rows.X).sharding.mesh
    by_rows = PartitionSpec(axes)
    if mesh.explicit_axes:
        rows = jax.reshard(jax.tree.map(jnp.asarray, rows), jax.NamedSharding(mesh, by_rows))

    def per_device(shard: Rows) -> T:
        return combine(lax.all_gather(reduce(shard), axes))

    return jax.shard_map(per_device, mesh=mesh, in_specs=by_rows, out_specs=PartitionSpec(), check_vma=False)(rows)
