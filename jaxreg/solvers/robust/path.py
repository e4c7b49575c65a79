"""Every target along a grid of λ or of q, with derivatives."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import Array, Number, in_jax, is_known_zero, namespace, stop_gradient
from jaxreg.core.control import each, scan
from jaxreg.core.execution import precise
from jaxreg.data.sample import Sample
from jaxreg.penalties.regulariser import Regulariser
from jaxreg.solvers.options import RobustLoss, Route, SolverOptions
from jaxreg.solvers.robust import derivatives, point
from jaxreg.solvers.robust.objective import Objective
from jaxreg.solvers.robust.setup import Scaled, in_row_space, scaled
from jaxreg.status import Status


class Points(NamedTuple):
    """Each has the leading axes (L, k)."""

    theta: Array  # (…, m) in the units of y: the prediction at the mean of X, then z
    delta: Array
    status: Array
    n_iter: Array
    gap: Array
    unit: Array  # the typical size of y
    correlation: Array  # (…, m) of the columns with the slopes of the loss, if that was asked for


class _Plan(NamedTuple):
    operand: str
    has_l1: bool
    max_iter: int
    with_correlation: bool


def solve_grid(
    sample: Sample,
    regulariser: Regulariser,
    lams: Array,
    route: Route,
    options: SolverOptions,
    with_correlation: bool = False,
) -> Points:
    """The solutions for `options.loss` at `lams` (L,), in that order. An infinite λ holds what it penalises at zero."""
    assert sample.rows is not None
    on_host = sample.rows.on_host and not route.traced
    data, centre = scaled(sample, regulariser, on_host, route.operand == "rows")
    has_l1 = not is_known_zero(regulariser.l1) and (in_jax(lams) or bool(lams.any()))
    plan = _Plan(route.operand, has_l1, options.max_iter, with_correlation)
    if on_host:
        points = _solve(plan, data, options.loss, lams, options.tol)
    else:
        arrays = jax.tree.map(lambda a: jnp.asarray(a, data.y.dtype), (options.loss, lams, options.tol))
        if sample.rows.on_host:  # XLA would fold these constants while it compiles, for seconds
            data = jax.lax.optimization_barrier(data)
        points = _compiled(plan, data, *arrays)
        points = points if route.traced else jax.tree.map(np.asarray, points)
    first = np.arange(points.theta.shape[-1]) == 0
    return points._replace(theta=points.theta + namespace(points.theta).asarray(centre)[:, None] * first)


def _solve(plan: _Plan, data: Scaled, loss: Any, lams: Array, tol: Number) -> Points:
    xp, k = namespace(data.y), len(data.y)
    reduced, restore = in_row_space(stop_gradient(data)) if plan.operand == "kernel" else (data, lambda theta: theta)
    solve: Any = point.solve_by_working_set if plan.operand == "working set" else point.solve
    qs = None if loss.q is None else xp.broadcast_to(loss.q, lams.shape)
    follows = loss.q is None or loss.q.ndim == 0  # a fit at one of several q is what it would be alone

    def for_target(index: Any) -> Points:
        unit = data.unit[index]
        delta = None if loss.delta is None else xp.broadcast_to(loss.delta, (k,))[index]

        def at(carry: tuple[Array, Any], inputs: tuple[Array, Array | None]) -> tuple[Any, Points]:
            where = index, inputs[0], RobustLoss(inputs[1], delta), plan.has_l1
            task = point.Task(_objective(reduced, *where), loss.ratio, reduced.noise, tol, plan.max_iter)
            design, task = stop_gradient((reduced.design, task))
            found = solve(design, task, *carry)
            if plan.operand == "kernel":  # a traced λ may be 0, where the other columns would give other solutions
                found = found._replace(status=xp.maximum(found.status, (inputs[0] == 0) * Status.RANK_DEFICIENT.value))
            theta, threshold = restore(found.theta), found.delta
            if xp is jnp:
                support = derivatives.support_of(design, task.objective, found)
                theta, threshold = derivatives.attach(
                    data.design, _objective(data, *where), loss.ratio, theta, threshold, support
                )
            correlation = xp.zeros(0, theta.dtype)
            if plan.with_correlation:
                correlation = stop_gradient(data.design.correlate(design.weights * found.duals))
                correlation = correlation * (unit if loss.q is None else 1)
            result = Points(theta * unit, threshold * unit, found.status, found.n_iter, found.gap, unit, correlation)
            return (found.theta, xp.isfinite(found.theta).all() & follows), result

        first = xp.zeros(len(reduced.used), data.y.dtype), xp.asarray(False)
        if len(lams) == 1:  # known to be cold, which spares a branch
            return each(lambda _: at((first[0], np.False_), (lams[0], None if qs is None else qs[0]))[1], 1, False)
        return scan(at, first, (lams, qs))

    return jax.tree.map(lambda array: array.swapaxes(0, 1), each(for_target, k, xp is jnp))


_compiled = functools.partial(jax.jit, static_argnums=0)(precise(_solve))


def _objective(data: Scaled, index: Any, lam: Array, loss: RobustLoss, has_l1: bool) -> Objective:
    """Huber's loss goes as the square of the unit of y, like the L2 term; the pinball loss goes like the L1 term."""
    xp, unit = namespace(data.y), data.unit[index]
    if loss.q is not None:
        lower, upper, l1, l2 = loss.q - 1, loss.q, lam, lam * unit
    else:
        upper = xp.ones_like(unit) if loss.delta is None else loss.delta / unit
        lower, l1, l2 = -upper, lam / unit, lam
    # A penalty this large holds any coefficient at zero, and a larger one would overflow.
    most = np.finfo(data.y.dtype).max ** 0.4
    l1, l2 = (xp.minimum(xp.minimum(lam, most**2) * each, most) for lam, each in ((l1, data.l1), (l2, data.l2)))
    softness, l2 = float(loss.q is None), xp.where(data.used, l2, 1)
    return Objective(data.y[index], lower, upper, softness, l1 * data.used if has_l1 else None, l2)
