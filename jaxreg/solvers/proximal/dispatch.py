"""Hand problems to the compiled loop, in shapes and groups that spare compiles and calls."""

import functools
from typing import Any

import numpy as np

from jaxreg.core.arrays import Array, aligned_zeros, in_jax, namespace
from jaxreg.core.execution import has_cpu
from jaxreg.penalties.regulariser import L1Regulariser
from jaxreg.solvers.operators import Gram, Operator
from jaxreg.solvers.options import Route
from jaxreg.solvers.proximal import fixed_set
from jaxreg.solvers.proximal.certificate import Objective
from jaxreg.solvers.proximal.continuation import (
    FOREVER,
    PathSolution,
    Schedule,
    compiled_path,
    compiled_paths,
    unpacked,
)

_GROUP = 8


def solve_path(
    operator: Operator, objective: Objective, schedule: Schedule, start: Array, route: Route
) -> PathSolution:
    """Solve at each λ, which scales the objective's regulariser. `start` is (p,).

    On a route that escalates, the solver gives up if it stalls, and leaves the rest of the way to `active_set`.
    """
    on_host = not (in_jax(operator) or (route.traced and in_jax(objective, schedule, start)))
    solver = "cd" if on_host and route.solver == "cd or fista" and has_cpu() else route.solver
    loop = fixed_set.compiled_path if route.operand == "fixed working set" else compiled_path
    table = loop(*_arguments(operator, objective, schedule, start, route, on_host), solver=solver)
    return unpacked(table[: len(schedule.lams)], len(start))


def solve_targets(gram: Gram, objective: Objective, schedule: Schedule, starts: Array, route: Route) -> PathSolution:
    """`solve_path` for host arrays, with a leading axis of k on `xty`, `variance`, `starts` and the result.

    With few columns a call to XLA costs several times the solving, so each call takes a group of targets.
    """
    (k, p), length = starts.shape, len(schedule.lams)
    operator, padded, points, padded_starts, stall_limit = _arguments(gram, objective, schedule, starts, route, True)
    table = np.empty((k, length, padded_starts.shape[1] + 3), starts.dtype)
    for first in range(0, k, _GROUP):
        group = np.arange(first, first + _GROUP)
        lengths, group = np.where(group < k, points.length, 0), np.minimum(group, k - 1)  # spare lanes do nothing
        these = padded._replace(xty=padded.xty[group], variance=padded.variance[group])
        arguments = operator, these, points._replace(length=lengths), padded_starts[group], stall_limit
        table[first : first + _GROUP] = compiled_paths(*arguments, solver=route.solver)[: k - first, :length]
    return unpacked(table, p)


def _arguments(
    operator: Operator, objective: Objective, schedule: Schedule, start: Array, route: Route, on_host: bool
) -> tuple[Any, ...]:
    """What `compiled_path` takes. On the host, sizes are padded so that most calls find their loop compiled."""
    lams, aims, max_iter = schedule.lams, schedule.aims, min(int(schedule.max_iter), FOREVER)
    length, p = len(lams), start.shape[-1]
    # Give up on descent once it has cost about as much as a few dozen factorisations.
    # Without a Gram matrix the support may be too large to factorise, so descent gets longer.
    stall_limit = max(300, p if isinstance(operator, Gram) else max_iter // 2) if route.escalates else FOREVER
    if on_host and route.solver == "cd":  # FISTA would solve the padding too
        lams, aims = (_padded(each, length + -length % (128 if p <= 1024 else 16)) for each in (lams, aims))
    regulariser = objective.regulariser  # only the L1 norm is sure to accept extra columns
    if (
        on_host
        and isinstance(operator, Gram)
        and isinstance(regulariser, L1Regulariser)
        and (size := _padded_size(p, length)) > p
    ):
        pad = functools.partial(_padded, size=size)
        matrix = aligned_zeros((size, size), start.dtype)
        matrix[:p, :p] = operator.matrix
        operator, objective = (
            Gram(matrix),
            Objective(pad(objective.xty), objective.variance, regulariser.map_columns(pad)),
        )
        start = pad(start)
    tol, top = (namespace(each).asarray(each, start.dtype) for each in (schedule.tol, schedule.top))
    schedule = Schedule(lams, aims, tol, top, np.int32(max_iter), np.int32(length))
    return operator, objective, schedule, start, np.int32(min(stall_limit, FOREVER))


def _padded_size(p: int, length: int) -> int:
    """One of few sizes. On a path of many columns the sweeps cost more than a compile, so the steps are smaller."""
    power = 2 ** max((p - 1).bit_length(), 5)
    if p <= 128 or p > 2048:
        return power if p <= 128 else p
    return p + -p % (power // (4 if length == 1 else 16))


def _padded(array: Array, size: int) -> Array:
    room = np.zeros((*array.shape[:-1], size), array.dtype)
    room[..., : array.shape[-1]] = array
    return room
