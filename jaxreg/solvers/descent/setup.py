"""Lay out one sample for descent: its `TrainingObjective`, and the `StepSizes` at which that is safe to cross."""

import jax
import jax.numpy as jnp

from jaxreg.core.arrays import Array, in_jax, is_traced, namespace, stop_gradient
from jaxreg.core.execution import compiled
from jaxreg.data.sample import Sample
from jaxreg.solvers.columns import Columns, operator_of
from jaxreg.solvers.descent.curvature import Curvature
from jaxreg.solvers.descent.objective import Examples, Loss, Preconditioner, TrainingObjective, loss_derivatives
from jaxreg.solvers.descent.optimizers import SAFETY, StepSizes


def set_up(
    sample: Sample,
    lam: Array,
    l1_ratio: Array,
    curvature: Curvature,
    loss: Loss | None,
    batch_size: int | None,
    raw_mean: Array | None,
) -> tuple[TrainingObjective, StepSizes]:
    """`raw_mean` (p,) is the mean of X if the optimiser is to see the raw numbers. The landscape keeps derivatives."""
    l1, l2 = lam * l1_ratio * sample.l1_weights, lam * (1 - l1_ratio) * sample.l2_weights
    smooth = any(not in_jax(factor) and factor == 0 for factor in (lam, l1_ratio))
    target, variance, yy = sample.target * sample.varies, sample.moments.yy, stop_gradient(sample.moments.yy)
    spread = namespace(yy).where(yy > 0, yy, 1) ** 0.5
    examples = _examples(sample, centred=loss is None) if loss or batch_size else None
    stiffest = typical = spread**0
    if loss and examples:
        stiffest, typical, variance = stop_gradient(_probe(stop_gradient(examples), spread, loss=loss))
        target = 0 * stop_gradient(target)
    frame = stop_gradient(_frame(sample, l2 / typical[:, None], spread, raw_mean))
    operator = None if loss else operator_of(sample)
    land = TrainingObjective(
        frame, operator, examples, target, variance, spread, None if smooth else l1, l2, curvature.least, loss
    )

    # In the optimiser's coordinates each target's design is [(Z + lean)·stretch, 1].
    squared_stretch = frame.unit**2 * frame.weight[:, None]

    def most(stiffness: Array) -> Array:
        centred = (squared_stretch * (stiffness[:, None] * curvature.most + stop_gradient(l2))).max(axis=1)
        leaning = stiffness * (squared_stretch @ frame.lean**2)
        return (namespace(centred).maximum(centred, stiffness) ** 0.5 + leaning**0.5).max() ** 2

    # Just under 1 / curvature, where the forward-backward envelope would turn flat.
    full_step, least = SAFETY / most(stiffest), curvature.least * typical.min() * (raw_mean is None)
    if not (batch_size and (rows := stop_gradient(examples))):
        return land, StepSizes(least, most(stiffest), 0 * least, full_step)
    # A decaying step copes with a sharp bend in the loss, and one short enough for it would get nowhere.
    lengths = typical * (1 + (rows.Z + frame.lean) ** 2 @ squared_stretch.T)
    noise = (rows.share[:, None] * lengths).max() * len(rows.y) / batch_size
    return land, StepSizes(least, most(typical), noise, full_step)


def _frame(sample: Sample, l2: Array, spread: Array, raw_mean: Array | None) -> Preconditioner:
    """`l2` (k, p) is relative to the curvature of the loss."""
    ones, scale, has_level = spread**0, sample.scale, sample.settings.fit_intercept
    if raw_mean is not None:
        unit = ones[:, None] * scale * sample.varies
        return Preconditioner(unit, ones * has_level, raw_mean / scale, sample.moments.y_mean, ones)
    # The L2 penalty counts as extra rows, so that the Hessian has a unit diagonal at any λ and in any units.
    unit = spread[:, None] * sample.varies / (1 + l2) ** 0.5
    return Preconditioner(unit, spread * has_level, 0 * scale, 0 * spread, spread**-2)


def _examples(sample: Sample, centred: bool) -> Examples:
    assert sample.rows is not None
    columns, y_mean = Columns(sample), sample.moments.y_mean
    y, centre = (columns.y, 0 * y_mean) if centred else (sample.rows.y, y_mean)
    return jax.tree.map(_off_explicit_mesh, Examples(columns.take(), y, columns.share, centre))


def _off_explicit_mesh(array: Array) -> Array:
    """The same shards with automatic axes: in an eager call, the loop's other arrays are on no mesh."""
    if not in_jax(array) or is_traced(array) or not jax.typeof(array).sharding.mesh.explicit_axes:
        return array
    mesh, spec = array.sharding.mesh, array.sharding.spec
    automatic = mesh.update(axis_types=(jax.sharding.AxisType.Auto,) * len(mesh.axis_names))
    return jax.device_put(array, jax.NamedSharding(automatic, spec))


@compiled("loss")
def _probe(rows: Examples, spread: Array, loss: Loss) -> tuple[Array, Array, Array]:
    """For each target: the loss's largest curvature, its typical one, and what stands for the variance of y."""
    slope, at_mean = loss_derivatives(loss, jnp.zeros_like(rows.y) + rows.centre[None], rows.y)
    steepness = jnp.sqrt(rows.mean(slope**2))
    # A loss made of straight lines shows no curvature; how much its slope turns over the spread of y stands in.
    typical = jnp.fmax(steepness / spread, rows.mean(at_mean))
    typical = jnp.where(typical > 0, typical, 1)
    bends = jnp.stack([at_mean, *(loss_derivatives(loss, at, rows.y)[1] for at in (rows.y, 0 * rows.y))])
    stiffest = jnp.where(jnp.isfinite(bends), bends, 0).max(axis=(0, 1))
    return jnp.maximum(stiffest, typical), typical, steepness * spread
