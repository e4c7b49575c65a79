"""Solve every problem by the normal equations, then again by QR where they were too poor."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.core.arrays import Array, namespace, stop_gradient
from jaxreg.core.control import across_lanes, fall_back
from jaxreg.core.execution import fused
from jaxreg.core.linalg import MAX_ERROR
from jaxreg.data.many.chunks import in_chunks
from jaxreg.data.many.layouts import Groups
from jaxreg.data.many.sums import Series, Sums, Triangles, only_needed, over_ranges, picked
from jaxreg.solvers.many.cholesky import dot
from jaxreg.solvers.many.normal import by_normal_equations
from jaxreg.solvers.many.orthogonal import by_qr
from jaxreg.solvers.many.solutions import Ridge, Solutions, completed
from jaxreg.solvers.undefined import without_derivative
from jaxreg.status import Status

_QR_LANES = 8  # problems in each turn of the traced loop


@fused
def solve_all(series: Series, layout: Groups, counts: Array, ridge: Ridge) -> Solutions:
    """`counts` (N,) is each problem's rows of positive weight. Where it is 0, the solution is finite but arbitrary."""

    def quickly(sums: Sums, problems: Array) -> tuple[Solutions, Array]:
        solved, poor = by_normal_equations(sums, count := counts[problems], ridge)
        return completed(solved, count, ridge), poor & (count > 0)

    quick, poor = layout.map(quickly, series)
    fixed = stop_gradient((series, layout, counts, ridge, quick, poor))
    if namespace(poor) is np:
        return _by_qr_on_host(*fixed) if poor.any() else quick
    exact = fall_back(poor.any(), lambda: _by_qr_in_jax(*fixed), lambda: fixed[4])
    # The derivatives are those of the normal equations, as long as these have two digits left.
    sound = ~poor | ((quick.error <= MAX_ERROR) & (exact.status == Status.CONVERGED.value))

    def differentiable(value: Array, source: Array, unless: Array) -> Array:
        return without_derivative(_with_derivative_of(value, source), (series, ridge), unless)

    moving = {name: differentiable(getattr(exact, name), getattr(quick, name), sound) for name in ("coef", "intercept")}
    at_centre = dot(quick.coef.swapaxes(0, 1), exact.centre - quick.centre) + quick.prediction
    moving["prediction"] = differentiable(exact.prediction, at_centre, sound)
    if exact.stderr is not None and quick.stderr is not None:
        moving["stderr"] = differentiable(exact.stderr, quick.stderr, ~poor)
    return exact._replace(**moving)


@jax.custom_jvp
def _with_derivative_of(value: Array, source: Array) -> Array:
    return value


@_with_derivative_of.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return _with_derivative_of(*primals), tangents[1]


def _by_qr_on_host(
    series: Series, layout: Groups, counts: Array, ridge: Ridge, quick: Solutions, poor: Array
) -> Solutions:
    """The `quick` solutions, with the `poor` (N,) ones replaced."""
    problems = np.flatnonzero(poor)
    used, core_of = np.unique(layout.core_of(problems), return_inverse=True)
    blocks, starts, lengths = only_needed(layout.blocks, layout.starts[used], layout.counts[used])
    cores = over_ranges(Triangles, series, blocks, starts, lengths, int(lengths.max()))

    def carefully(i: Array) -> Solutions:
        factors = layout.completed(picked(cores, core_of[i]), series, problems[i])
        return completed(by_qr(factors, ridge), counts[problems[i]], ridge)

    exact = in_chunks(carefully, len(problems), len(cores.origin) * (len(cores.products) + blocks.shape[1]), False)

    def replaced(whole: Array, part: Array) -> Array:
        whole = np.require(whole, requirements="W")
        whole[..., problems] = part
        return whole

    return jax.tree.map(replaced, quick, exact)


def _by_qr_in_jax(
    series: Series, layout: Groups, counts: Array, ridge: Ridge, quick: Solutions, poor: Array
) -> Solutions:
    """As on the host, a few problems at a time, since their number cannot set a shape."""

    def of_cores() -> Triangles:
        return over_ranges(Triangles, series, layout.blocks, layout.starts, layout.counts, layout.most)

    def empty() -> Triangles:
        return jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), jax.eval_shape(of_cores))

    # The first windows are always too short, but have no core.
    cores = fall_back((poor & (layout.counts[layout.core_of(jnp.arange(len(poor)))] > 0)).any(), of_cores, empty)
    waiting = jnp.nonzero(poor, size=len(poor) + _QR_LANES, fill_value=len(poor))[0]

    def solve_next(turn: Array, solutions: Solutions) -> Solutions:
        problems = lax.dynamic_slice_in_dim(waiting, turn * _QR_LANES, _QR_LANES)
        real = jnp.minimum(problems, len(poor) - 1)
        factors = layout.completed(picked(cores, layout.core_of(real)), series, real)
        exact = completed(by_qr(factors, ridge), counts[real], ridge)
        return jax.tree.map(lambda whole, part: whole.at[..., problems].set(part, mode="drop"), solutions, exact)

    return lax.fori_loop(0, across_lanes(jnp.max, -(-poor.sum() // _QR_LANES)), solve_next, quick)
