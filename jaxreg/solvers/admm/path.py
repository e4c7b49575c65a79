"""Hand a grid of λ to the loop for host arrays, or to the compiled one."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import Array, in_jax, stop_gradient
from jaxreg.data.sample import Sample
from jaxreg.penalties.regulariser import Regulariser
from jaxreg.solvers.admm import fixed_set, working_set
from jaxreg.solvers.admm.steps import Lanes
from jaxreg.solvers.columns import operator_of
from jaxreg.solvers.proximal.certificate import Objective
from jaxreg.solvers.proximal.continuation import FOREVER, PathSolution, Schedule


def solve_path(sample: Sample, objective: Objective, schedule: Schedule, start: Array) -> PathSolution:
    """All targets at each λ, as arrays (L, k, …). `start` is (k, p)."""
    lanes = Lanes(objective, *schedule[:3], np.int32(min(int(schedule.max_iter), FOREVER)), sample.varies)
    is_even = _has_even_weights(sample, objective.regulariser)
    if not in_jax(lanes, start, schedule.top, sample.rows if sample.by_columns else None):
        return working_set.solve_path(sample, lanes, start, schedule.top, is_even)
    arrays = jax.tree.map(jnp.asarray, (stop_gradient(operator_of(sample)), lanes, start, schedule.top))
    return fixed_set.solve_path(*arrays, is_even=is_even)


def _has_even_weights(sample: Sample, regulariser: Regulariser) -> bool:
    """Whether the prox is known to have a closed form."""
    if regulariser.bounds is not None:
        return False
    if regulariser.couples_targets or (sample.settings.scales is None and sample.settings.penalty_factor is None):
        return True
    if in_jax(regulariser, sample.varies):
        return False
    sums, counted = regulariser.penalty.sums, 1.0 * sample.varies
    weights = np.stack([regulariser.l1, regulariser.l2]) * counted
    return np.allclose(weights * sums(counted), sums(weights) * counted, rtol=1e-13, atol=0)
