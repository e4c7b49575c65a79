"""Set one sample up for descent: its `TrainingObjective`, and the `StepSizes` that are safe for it."""

import jax
import jax.numpy as jnp

from jaxreg.core.arrays import Array, is_known_zero, namespace, stop_gradient
from jaxreg.core.execution import compiled, off_explicit_mesh
from jaxreg.data.sample import Sample
from jaxreg.losses import SQUARED, Loss
from jaxreg.penalties.regulariser import Regulariser
from jaxreg.solvers.columns import Columns, operator_of
from jaxreg.solvers.descent.curvature import Curvature
from jaxreg.solvers.descent.objective import Examples, Preconditioner, TrainingObjective
from jaxreg.solvers.descent.optimizers import SAFETY, StepSizes


def set_up(
    sample: Sample,
    regulariser: Regulariser,
    lam: Array,
    curvature: Curvature,
    loss: Loss,
    batch_size: int | None,
    raw_mean: Array | None,
) -> tuple[TrainingObjective, StepSizes]:
    """`raw_mean` (p,) is the mean of X if the optimiser is to see the raw numbers. The objective keeps derivatives."""
    is_smooth, is_squared = is_known_zero(lam) or is_known_zero(regulariser.l1), loss == SQUARED
    regulariser = sample.weighted(regulariser.scaled(lam, lam))
    xty, variance, yy = sample.xty * sample.varies, sample.moments.yy, stop_gradient(sample.moments.yy)
    y_sd = namespace(yy).where(yy > 0, yy, 1) ** 0.5
    examples = _examples(sample, centred=is_squared) if batch_size or not is_squared else None
    largest = typical = y_sd**0  # curvatures of the loss
    if examples and not is_squared:
        largest, typical, variance = stop_gradient(_loss_curvature(stop_gradient(examples), y_sd, loss=loss))
        xty = 0 * stop_gradient(xty)
    scales = stop_gradient(_preconditioner(sample, regulariser.l2 / typical[:, None], y_sd, raw_mean))
    operator = operator_of(sample) if is_squared else None
    objective = TrainingObjective(
        scales, operator, examples, xty, variance, y_sd, regulariser, curvature.least, loss, is_smooth
    )

    # In the optimiser's coordinates each target's design is [(Z + column_mean)·stretch, 1].
    squared_stretch = scales.coef_scale**2 * scales.target_weight[:, None]

    def most(of_loss: Array) -> Array:
        centred = (squared_stretch * (of_loss[:, None] * curvature.most + stop_gradient(regulariser.l2))).max(axis=1)
        of_means = of_loss * (squared_stretch @ scales.column_mean**2)
        return (namespace(centred).maximum(centred, of_loss) ** 0.5 + of_means**0.5).max() ** 2

    # Just under 1 / curvature, where the forward-backward envelope would turn flat.
    full_step, least = SAFETY / most(largest), curvature.least * typical.min() * (raw_mean is None)
    if not (batch_size and (rows := stop_gradient(examples))):
        return objective, StepSizes(least, most(largest), 0 * least, full_step)
    # A decaying step copes with a sharp bend in the loss, and one short enough for it would get nowhere.
    lengths = typical * (1 + (rows.Z + scales.column_mean) ** 2 @ squared_stretch.T)
    noise = (rows.row_weights[:, None] * lengths).max() * len(rows.y) / batch_size
    return objective, StepSizes(least, most(typical), noise, full_step)


def _preconditioner(sample: Sample, l2: Array, y_sd: Array, raw_mean: Array | None) -> Preconditioner:
    """`l2` (k, p) is relative to the curvature of the loss."""
    ones, scale, has_bias = y_sd**0, sample.scale, sample.settings.fit_intercept
    if raw_mean is not None:
        coef_scale = ones[:, None] * scale * sample.varies
        return Preconditioner(coef_scale, ones * has_bias, raw_mean / scale, sample.moments.y_mean, ones)
    # The L2 penalty counts as extra rows, so that the Hessian has a unit diagonal at any λ and in any units.
    coef_scale = y_sd[:, None] * sample.varies / (1 + l2) ** 0.5
    return Preconditioner(coef_scale, y_sd * has_bias, 0 * scale, 0 * y_sd, y_sd**-2)


def _examples(sample: Sample, centred: bool) -> Examples:
    assert sample.rows is not None
    columns, y_mean = Columns(sample), sample.moments.y_mean
    y, centre = (columns.y, 0 * y_mean) if centred else (sample.rows.y, y_mean)
    return jax.tree.map(off_explicit_mesh, Examples(columns.take(), y, columns.row_weights, centre))


@compiled("loss")
def _loss_curvature(rows: Examples, y_sd: Array, loss: Loss) -> tuple[Array, Array, Array]:
    """For each target: the loss's largest curvature, its typical one, and what stands for the variance of y."""
    gradient, at_mean = loss.derivatives(jnp.zeros_like(rows.y) + rows.centre[None], rows.y)
    gradient_size = jnp.sqrt(rows.mean(gradient**2))
    # A loss made of straight lines shows no curvature; how much its gradient changes over the sd of y stands in.
    typical = jnp.fmax(gradient_size / y_sd, rows.mean(at_mean))
    typical = jnp.where(typical > 0, typical, 1)
    curvatures = jnp.stack([at_mean, *(loss.derivatives(at, rows.y)[1] for at in (rows.y, 0 * rows.y))])
    largest = jnp.where(jnp.isfinite(curvatures), curvatures, 0).max(axis=(0, 1))
    return jnp.maximum(largest, typical), typical, gradient_size * y_sd
