"""Hand L1 problems to the compiled loop, in shapes and groups that spare compiles and calls."""

from typing import Any

import numpy as np

from jaxreg.core.arrays import Array, aligned_zeros, in_jax
from jaxreg.solvers.operators import Gram, Operator
from jaxreg.solvers.proximal.certificate import Objective
from jaxreg.solvers.proximal.continuation import (
    FOREVER,
    PathSolution,
    Schedule,
    as_trail,
    compiled_path,
    compiled_paths,
)

_GROUP = 8
_PADDED_SIZES = 32, 64, 128


def follow(operator: Operator, objective: Objective, schedule: Schedule, start: Array, method: str) -> PathSolution:
    """Solve at each λ, which multiplies the objective's `l1` and `l2`. `start` is (p,).

    "auto" gives up if descent stalls, and leaves the rest of the way to `active_set`.
    """
    on_host, length, p = not in_jax(*operator, *objective, *schedule, start), len(schedule.lams), len(start)
    arguments = _arguments(operator, objective, schedule, start, method, on_host)
    return as_trail(compiled_path(*arguments, method=_on_cpu(method) if on_host else method)[:length], p)


def follow_together(gram: Gram, objective: Objective, schedule: Schedule, starts: Array, method: str) -> PathSolution:
    """`follow` for host arrays, with a leading axis of k on `target`, `variance`, `starts` and the result.

    With few columns a call to XLA costs several times the solving, so each call takes a group of targets.
    """
    (k, p), length = starts.shape, len(schedule.lams)
    operator, padded, points, padded_starts, patience = _arguments(gram, objective, schedule, starts, method, True)
    table = np.empty((k, length, padded_starts.shape[1] + 3), starts.dtype)
    for first in range(0, k, _GROUP):
        group = np.arange(first, first + _GROUP)
        lengths, group = np.where(group < k, points.length, 0), np.minimum(group, k - 1)  # spare lanes do nothing
        these = padded._replace(target=padded.target[group], variance=padded.variance[group])
        arguments = operator, these, points._replace(length=lengths), padded_starts[group], patience
        table[first : first + _GROUP] = compiled_paths(*arguments, method=_on_cpu(method))[: k - first, :length]
    return as_trail(table, p)


def _on_cpu(method: str) -> str:
    return "cd" if method == "auto" else method


def _arguments(
    operator: Operator, objective: Objective, schedule: Schedule, start: Array, method: str, on_host: bool
) -> tuple[Any, ...]:
    """What `compiled_path` takes. On the host, sizes are padded so that most calls find their loop already compiled."""
    (lams, tols, max_iter, max_total, _), length, p = schedule, len(schedule.lams), start.shape[-1]
    # Give up on descent once it has cost about as much as a few dozen factorisations.
    # Without a Gram matrix the support may be too large to factorise, so descent gets longer.
    patience = max(300, p if isinstance(operator, Gram) else max_iter // 2) if method == "auto" else FOREVER
    if on_host:
        lams, tols = (_padded(each, length + -length % (128 if p <= 1024 else 16)) for each in (lams, tols))
    if on_host and isinstance(operator, Gram) and p < _PADDED_SIZES[-1]:
        size = next(size for size in _PADDED_SIZES if size >= p)
        target, l1, l2, start = (_padded(each, size) for each in (objective.target, objective.l1, objective.l2, start))
        matrix = aligned_zeros((size, size), start.dtype)
        matrix[:p, :p] = operator.matrix
        operator, objective = Gram(matrix), Objective(target, objective.variance, l1, l2, objective.positive, None)
    limits = np.int32(min(max_iter, FOREVER)), np.int32(min(max_total, FOREVER)), np.int32(length)
    return operator, objective, Schedule(lams, tols, *limits), start, np.int32(min(patience, FOREVER))


def _padded(array: Array, size: int) -> Array:
    room = np.zeros((*array.shape[:-1], size), array.dtype)
    room[..., : array.shape[-1]] = array
    return room
