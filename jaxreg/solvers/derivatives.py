"""Derivatives of a solution, from its optimality conditions and never from the steps that found it.

Each rule returns the solution plus a Newton step of length zero, which has the solution's derivatives.
`lax.custom_root` would be right to first order only, once a `scan` had been differentiated around it.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxreg.core.arrays import Array, Flag, is_known_zero, is_traced, jvp_of_moving, stop_gradient, take
from jaxreg.core.execution import precise
from jaxreg.core.linalg import MAX_ERROR, gram_of, solve_factored, solve_on_support
from jaxreg.data.sample import Sample
from jaxreg.penalties.blocks import BlockRegulariser
from jaxreg.penalties.regulariser import L1Regulariser, Regulariser
from jaxreg.solvers.columns import Columns, operator_of, stretch_of
from jaxreg.solvers.conjugate import solve_general_or_nan, solve_or_nan
from jaxreg.solvers.operators import DenseColumns, Gram, Operator
from jaxreg.solvers.undefined import nan_derivative_unless, or_nan, without_derivative

T = TypeVar("T")
Linear = Callable[[Array], Array]

_MOST_DENSE = 1024  # unknowns up to which a Jacobian is formed


class _Conditions(NamedTuple):
    """Each solution minimises zᵀGz/2 − xtyᵀz + lam·regulariser(z)."""

    operator: Operator
    xty: Array  # (k, p)
    lams: Array  # (L,)
    regulariser: Regulariser


class _WideRidge(NamedTuple):
    centred: Array  # (n, p)
    scale: Array  # (p,) infinite for a column that is left out
    row_weights: Array  # (n,)
    y: Array  # (n, k), centred
    lams: Array  # (L,)
    l2: Array  # (p,)


def attach(
    sample: Sample,
    regulariser: Regulariser,
    z: Array,
    lams: Array,
    unique: Flag = True,
    triangle: Array | None = None,
) -> Array:
    """The solutions z (L, k, p) of squared loss at `lams` (L,), unchanged, with derivatives: NaN where not `unique`.

    `triangle` is the factor of a single ridge problem, if it is at hand.
    """
    operator, weighted = operator_of(sample), sample.weighted(regulariser)
    known = stop_gradient((jnp.asarray(z), jnp.asarray(sample.varies), jnp.broadcast_to(unique, len(lams))))
    is_ridge = regulariser.bounds is None and is_known_zero(regulariser.l1)
    if is_ridge and isinstance(operator, DenseColumns) and len(operator.row_weights) < len(sample.scale):
        columns, included = Columns(sample), sample.settings.included
        scale = sample.scale if included is None else jnp.where(included, sample.scale, jnp.inf)
        wide = jax.tree.map(
            jnp.asarray,
            _WideRidge(columns.centred(), scale, columns.row_weights, columns.y, lams, weighted.l2),
        )
        return _attached(_dual_step, (sample.settings.fit_intercept, sample.may_have_free_columns), wide, *known)
    conditions = jax.tree.map(jnp.asarray, _Conditions(operator, sample.xty, lams, weighted))
    if isinstance(regulariser, L1Regulariser):
        return _attached(_support_step, (), conditions, *known, stop_gradient(triangle))
    step = _block_step if isinstance(regulariser, BlockRegulariser) else _prox_step
    return undefined_at_zero_weights(_attached(step, (), conditions, *known), sample, regulariser, lams)


def undefined_at_zero_weights(solution: T, sample: Sample, regulariser: Regulariser, lams: Array) -> T:
    """A norm that couples columns has no derivative in a weight of 0, so that derivative is made NaN."""
    if isinstance(regulariser, L1Regulariser):
        return solution
    weights: tuple[Any, ...] = lams, regulariser.l1, sample.settings.penalty_factor, sample.settings.scales
    return without_derivative(solution, [jnp.where(each == 0, each, 0) for each in weights if is_traced(each)])


def at_fixed_point(step: Callable[[T], T], point: T, unique: Array) -> T:
    """A pytree with `point` = `step(point)`, unchanged, with the derivatives that this equation implies.

    `step` is a proximal gradient step. The Jacobian of the prox carries the support of the solution, its ties and
    the penalty's curvature, so this serves any penalty and any loss.
    """
    return at_root(lambda point: jax.tree.map(jnp.subtract, point, step(point)), point, unique)


def at_root(conditions: Callable[[T], T], point: T, unique: Array) -> T:
    """A pytree with `conditions(point)` = 0, unchanged, with the derivatives that this equation implies."""
    flat, unravel = ravel_pytree(point)

    def residual(flat: jax.Array) -> Array:
        return ravel_pytree(conditions(unravel(flat)))[0]

    solve, solve_transposed = (
        functools.partial(_solve_if, unique, each) for each in _jacobian_solvers(residual, flat, unique)
    )
    # The equation is not linear: one step has the first derivative, and a second has the next two.
    for _ in range(2):
        value, jacobian = jax.linearize(residual, flat)
        flat = flat - lax.custom_linear_solve(jacobian, value - lax.stop_gradient(value), solve, solve_transposed)
    return unravel(flat)


def _jacobian_solvers(
    function: Callable[[jax.Array], Array], at: Array, unique: Array
) -> tuple[Callable[[Linear, Array], Array], ...]:
    """Solves with the Jacobian and with its transpose. One LU compiles far faster than a GMRES for each."""
    if len(at) > _MOST_DENSE:
        return solve_general_or_nan, solve_general_or_nan
    jacobian = jax.linearize(function, at)[1]
    identity = jnp.eye(len(at), dtype=at.dtype)
    # Waiting for `unique` keeps this factorisation from running beside the one behind that: see `fall_back`.
    matrix = jnp.where(unique, lax.stop_gradient(lax.map(jacobian, identity, batch_size=16).T), identity)
    factor = jax.scipy.linalg.lu_factor(matrix)
    return tuple(lambda _, rhs, trans=trans: jax.scipy.linalg.lu_solve(factor, rhs, trans) for trans in (0, 1))


def _solve_if(unique: Array, solve: Callable[[Linear, Array], Array], matrix: Linear, rhs: Array) -> Array:
    return or_nan(unique, rhs, solve(matrix, rhs))


def call_without_gradient(function: Callable[[], T]) -> T:
    """`function()`, with derivatives stopped at the tracers that it closes over, so that no loop is differentiated."""
    converted, captured = jax.closure_convert(lambda: function())
    return converted(*stop_gradient(captured))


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
    row_weights, l2, n = ridge.row_weights, ridge.l2, len(ridge.y)
    # The dual needs a penalty on every column, so the n with the least keep their coefficients as unknowns.
    direct = jnp.where(varies, l2, jnp.inf).argsort()[: n if has_free else 0]
    in_kernel = jnp.asarray(l2 > 0).at[direct].set(False)
    stretch = stretch_of(l2, in_kernel if has_free else varies)
    counts = varies[direct] | (l2[direct] > 0)
    border, corner = (
        ridge.centred[:, direct].T * (counts / ridge.scale[direct])[:, None],
        -jnp.diag(jnp.where(counts, l2[direct], 1)),
    )
    kernel = gram_of(stretched := ridge.centred * (stretch / ridge.scale), 1)
    if centred:  # the duals add up to zero, so this changes only the direction that centring left singular
        kernel += lax.stop_gradient(jnp.median(kernel.diagonal()))
    rhs = jnp.concatenate([row_weights[:, None] * ridge.y, jnp.zeros((len(direct), ridge.y.shape[1]), z.dtype)])

    def at_one_lam(at: tuple[Array, Array, Array]) -> Array:
        z, lam, unique = at
        lam = jnp.where(unique, lam, 1)  # a singular system would spoil the derivatives at every other λ
        rows = row_weights[:, None] * jnp.concatenate([kernel, border.T], axis=1) + lam * jnp.eye(
            n, len(rhs), dtype=z.dtype
        )
        # Waiting for z keeps this factorisation from running beside the fit's own: see `fall_back`.
        system = jnp.concatenate([rows, jnp.concatenate([border, corner], axis=1)]) + 0 * z[0, 0]
        solved = jnp.linalg.solve(system, rhs).T
        again = (solved[:, :n] @ stretched * stretch).at[:, direct].set(solved[:, n:])
        missed = lax.stop_gradient(jnp.linalg.norm((again - z) * varies))
        sound = unique & (missed <= MAX_ERROR * jnp.linalg.norm(z))
        change = jnp.where(jnp.isfinite(again), again - lax.stop_gradient(again), 0)
        return z + nan_derivative_unless(sound, change)

    return _over_lams(at_one_lam, (z, ridge.lams, unique))


def _over_lams(function: Callable[[Any], Array], arrays: tuple[Array, ...]) -> Array:
    """`lax.map`, which for a single λ would only keep XLA from fusing the step with what is around it."""
    return lax.map(function, arrays) if len(arrays[0]) > 1 else function(take(arrays, 0))[None]


@jax.jit
@precise
def _prox_step(conditions: _Conditions, z: Array, varies: Array, unique: Array) -> Array:
    """For any penalty."""

    def for_target(z: Array, xty: Array, lam: Array, unique: Array) -> Array:
        regulariser = conditions.regulariser.scaled(lam, lam)

        def step(z: Array) -> Array:
            gradient = conditions.operator.times(z) + regulariser.l2 * z - xty
            moved = regulariser.proximal_step(z, gradient * varies, lax.stop_gradient(1 / (1 + regulariser.l2)))
            return jnp.where(varies, moved, 0)

        return at_fixed_point(step, z, unique)

    return _at_each_point(for_target, conditions, z, unique)


@jax.jit
@precise
def _block_step(conditions: _Conditions, z: Array, varies: Array, unique: Array) -> Array:
    """For norms of blocks: the gradient vanishes where the objective is smooth. It compiles faster than their prox."""
    times = jnp.vectorize(conditions.operator.times, signature="(p)->(p)")

    def for_target(z: Array, xty: Array, lam: Array, unique: Array) -> Array:
        regulariser = conditions.regulariser.scaled(lam, lam)
        assert isinstance(regulariser, BlockRegulariser)
        (lower, upper), held = regulariser.limits(), regulariser.clip(z)
        is_free = regulariser.is_smooth_at(z) & varies & (z > lower) & (z < upper)

        def residual(z: Array) -> Array:
            return jnp.where(is_free, times(z) + regulariser.l2 * z + regulariser.gradient(z) - xty, z - held)

        return at_root(residual, z, unique)

    return _at_each_point(for_target, conditions, z, unique)


def _at_each_point(for_target: Callable[..., Array], conditions: _Conditions, z: Array, unique: Array) -> Array:
    for_targets = for_target if conditions.regulariser.couples_targets else jax.vmap(for_target, (0, 0, None, None))
    return _over_lams(lambda at: for_targets(at[0], conditions.xty, *at[1:]), (z, conditions.lams, unique))


@jax.jit
@precise
def _support_step(conditions: _Conditions, z: Array, varies: Array, unique: Array, triangle: Array | None) -> Array:
    """For the L1 norm. On the support, (G + l2)·z = xty − l1·sign(z): linear, so one step is exact to any order."""
    operator, regulariser = conditions.operator, conditions.regulariser

    def for_target(z: Array, xty: Array, lam: Array, unique: Array) -> Array:
        l1, l2 = lam * regulariser.l1, lam * regulariser.l2
        (lower, upper), held = regulariser.limits(), regulariser.clip(z)  # on a bound, with that bound's derivative
        support = ((z != 0) | ((l1 == 0) & (varies | (l2 > 0)))) & (z > lower) & (z < upper)

        def hessian(v: Array) -> Array:
            return jnp.where(support, operator.times(jnp.where(support, v, 0)) + l2 * v, v)

        def invert(hessian: Linear, rhs: Array) -> Array:
            if triangle is not None:  # it holds a constant column at zero, where only the penalty acts
                solved = solve_factored(triangle, (rhs * varies)[:, None])[:, 0]
                solved = jnp.where(varies, solved, rhs / jnp.where(l2 > 0, l2, 1))
            elif isinstance(operator, Gram):
                solved = solve_on_support(operator.matrix, l2, support, rhs)
            else:
                solved = solve_or_nan(hessian, 1 + l2 * support, rhs, len(operator.row_weights))
            return or_nan(unique, rhs, solved) if triangle is None else solved

        # Of many solutions, the triangle picks that of least norm: linear in y, but not continuous in X.
        product = hessian(z) if triangle is None else nan_derivative_unless(unique, hessian(z))
        if regulariser.bounds is None:
            residual = jnp.where(support, xty - l1 * jnp.sign(z), 0) - product
        else:
            held = jnp.where(support, 0, held)
            residual = jnp.where(support, xty - l1 * jnp.sign(z) - operator.times(held), held) - product
        return z + lax.custom_linear_solve(hessian, residual - lax.stop_gradient(residual), invert, symmetric=True)

    return _at_each_point(for_target, conditions, z, unique)
