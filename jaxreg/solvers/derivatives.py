"""Derivatives of a solution, from its optimality conditions and never from the steps that found it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxreg.core.arrays import Array, in_jax, jvp_of_moving, stop_gradient
from jaxreg.core.execution import precise
from jaxreg.core.linalg import MAX_ERROR, solve_factored, solve_on_support
from jaxreg.data.sample import Sample
from jaxreg.solvers.columns import Columns, operator_of
from jaxreg.solvers.conjugate import solve_or_nan
from jaxreg.solvers.operators import DenseColumns, Gram, Operator

Linear = Callable[[Array], Array]


class _Conditions(NamedTuple):
    """On its support, each solution satisfies (G + lam·l2)·z = target − lam·l1·sign(z)."""

    operator: Operator
    targets: Array  # (k, p)
    lams: Array  # (L,)
    l1: Array  # (p,)
    l2: Array  # (p,)


class _WideRidge(NamedTuple):
    operator: DenseColumns
    y: Array  # (n, k), centred
    lams: Array  # (L,)
    l2: Array  # (p,)


def differentiable(
    sample: Sample,
    z: Array,
    lams: Array,
    l1_ratio: Array,
    positive: bool = False,
    unique: Array = True,
    triangle: Array | None = None,
) -> Array:
    """The solutions z (L, k, p) at `lams` (L,), unchanged, with derivatives: NaN where not `unique` (L,).

    `triangle` is the factor of a single ridge problem, if it is at hand.
    """
    l1, l2 = l1_ratio * sample.l1_weights, (1 - l1_ratio) * sample.l2_weights
    known = stop_gradient((jnp.asarray(z), jnp.asarray(sample.varies), jnp.broadcast_to(unique, len(lams))))
    operator, is_ridge = operator_of(sample), not positive and not in_jax(l1_ratio) and l1_ratio == 0
    if is_ridge and isinstance(operator, DenseColumns) and len(operator.share) < len(l2):
        wide = jax.tree.map(jnp.asarray, _WideRidge(operator, Columns(sample).y, lams, l2))
        return _attached(_dual_step, (sample.settings.fit_intercept, sample.may_have_free_columns), wide, *known)
    conditions = jax.tree.map(jnp.asarray, _Conditions(operator, sample.target, lams, l1, l2))
    return _attached(_newton_step, (positive,), conditions, *known, stop_gradient(triangle))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _attached(step: Callable[..., Array], options: tuple[bool, ...], problem: Any, z: Array, *_: Array) -> Array:
    return z


@functools.partial(_attached.defjvp, symbolic_zeros=True)
def _(step: Callable[..., Array], options: tuple[bool, ...], primals: Any, tangents: Any) -> tuple[Array, Array]:
    return jvp_of_moving(lambda problem: step(*options, problem, *primals[1:]), primals[0], tangents[0])


@functools.partial(jax.jit, static_argnums=(0, 1))
@precise
def _dual_step(centred: bool, has_free: bool, ridge: _WideRidge, z: Array, varies: Array, unique: Array) -> Array:
    """z, with the derivatives of the n×n dual system.

    On wide data the residuals are as small as λ. The conditions in z would divide their rounding error by λ.
    """
    (columns, share), l2, n = ridge.operator, ridge.l2, len(ridge.y)
    # The dual needs a penalty on every column, so the n with the least keep their coefficients as unknowns.
    direct = jnp.where(varies, l2, jnp.inf).argsort()[: n if has_free else 0]
    in_kernel = (l2 > 0).at[direct].set(False)
    stretch = in_kernel / jnp.where(in_kernel, l2, 1)
    counts = varies[direct] | (l2[direct] > 0)
    border, corner = columns[direct] * counts[:, None], -jnp.diag(jnp.where(counts, l2[direct], 1))
    kernel = (columns.T * stretch) @ columns
    if centred:  # the duals add up to zero, so this changes only the direction that centring left singular
        kernel += lax.stop_gradient(jnp.median(kernel.diagonal()))
    rhs = jnp.concatenate([share[:, None] * ridge.y, jnp.zeros((len(direct), ridge.y.shape[1]), z.dtype)])

    def at_one_lam(at: tuple[Array, Array, Array]) -> Array:
        z, lam, unique = at
        lam = jnp.where(unique, lam, 1)  # a singular system would spoil the derivatives at every other λ
        rows = share[:, None] * jnp.concatenate([kernel, border.T], axis=1) + lam * jnp.eye(n, len(rhs), dtype=z.dtype)
        # Waiting for z keeps this factorisation from running beside the fit's own: see `fall_back`.
        system = jnp.concatenate([rows, jnp.concatenate([border, corner], axis=1)]) + 0 * z[0, 0]
        solved = jnp.linalg.solve(system, rhs).T
        again = (solved[:, :n] @ columns.T * stretch).at[:, direct].set(solved[:, n:])
        missed = lax.stop_gradient(jnp.linalg.norm((again - z) * varies))
        sound = unique & (missed <= MAX_ERROR * jnp.linalg.norm(z))
        change = jnp.where(jnp.isfinite(again), again - lax.stop_gradient(again), 0)
        return z + lax.custom_linear_solve(lambda x: x, change, lambda _, x: _or_nan(sound, x, x), symmetric=True)

    return lax.map(at_one_lam, (z, ridge.lams, unique))


def _or_nan(sound: Array, rhs: Array, solved: Array) -> Array:
    """Zero stays zero, so that a result which nobody differentiates spoils no other."""
    return jnp.where((rhs == 0).all(), 0, jnp.where(sound, solved, jnp.nan))


@functools.partial(jax.jit, static_argnums=0)
@precise
def _newton_step(
    positive: bool, conditions: _Conditions, z: Array, varies: Array, unique: Array, triangle: Array | None
) -> Array:
    """z plus a step of length zero. The conditions are linear in z, so its derivatives are exact to any order.

    `lax.custom_root` is right to first order only once a `scan` has been differentiated around it.
    """
    operator = conditions.operator

    def step(z: Array, target: Array, lam: Array, unique: Array) -> Array:
        l1, l2 = lam * conditions.l1, lam * conditions.l2
        support = (z != 0) | ((l1 == 0) & (not positive) & (varies | (l2 > 0)))

        def hessian(v: Array) -> Array:
            return jnp.where(support, operator.times(jnp.where(support, v, 0)) + l2 * v, v)

        def invert(hessian: Linear, rhs: Array) -> Array:
            if triangle is not None:  # it holds a constant column at zero, where only the penalty acts
                solved = solve_factored(triangle, (rhs * varies)[:, None])[:, 0]
                solved = jnp.where(varies, solved, rhs / jnp.where(l2 > 0, l2, 1))
            elif isinstance(operator, Gram):
                solved = solve_on_support(operator.matrix, l2, support, rhs)
            else:
                solved = solve_or_nan(hessian, 1 + l2 * support, rhs, len(operator.share))
            return _or_nan(unique, rhs, solved)

        residual = jnp.where(support, target - l1 * jnp.sign(z), 0) - hessian(z)
        return z + lax.custom_linear_solve(hessian, residual - lax.stop_gradient(residual), invert, symmetric=True)

    for_each_target = jax.vmap(step, (0, 0, None, None))
    return lax.map(lambda at: for_each_target(at[0], conditions.targets, *at[1:]), (z, conditions.lams, unique))
