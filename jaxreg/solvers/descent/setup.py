"""Set one sample up for descent: its `TrainingObjective`, and the `StepSizes` that are safe for it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.labels import is_sparse
from jaxreg.core.arrays import Array, Number, in_jax, is_known_zero, is_traced, namespace, stop_gradient
from jaxreg.core.execution import compiled, off_explicit_mesh
from jaxreg.data.rows import Rows
from jaxreg.data.sample import Sample
from jaxreg.losses import SQUARED, Loss, Quantile
from jaxreg.penalties.regulariser import Regulariser
from jaxreg.solvers.columns import Columns, operator_of
from jaxreg.solvers.descent.curvature import Curvature
from jaxreg.solvers.descent.objective import Examples, Optimum, Preconditioner, SparseScaled, TrainingObjective
from jaxreg.solvers.descent.optimizers import SAFETY, StepSizes

_FADING = 0.002  # steps that shrink at this rate settle into the corner of the pinball loss within 10,000


class LossSums(NamedTuple):
    """For each target, over some rows, at the mean of y."""

    squared_gradient: Array  # weighted sum
    curvature: Array  # weighted sum
    largest_curvature: Array  # there, at an exact fit, or at zero

    def merged(self, other: "LossSums") -> "LossSums":
        return LossSums(self[0] + other[0], self[1] + other[1], np.maximum(self[2], other[2]))


class LoaderBounds(NamedTuple):
    """What `set_up` would learn from the rows, from a pass over a loader."""

    filler: Examples  # one row of no weight, which stands in the place of them all
    sums: LossSums | None  # None for the squared loss
    row_curvature: float  # the most that one row gives its batch, if the loss has a curvature of 1
    batch_curvature: float  # the most that any batch has


def set_up(
    sample: Sample,
    regulariser: Regulariser,
    lam: Array,
    curvature: Curvature,
    loss: Loss,
    batch_size: int | None,
    raw_mean: Array | None,
    loader_bounds: LoaderBounds | None = None,
    optimum: Optimum | None = None,
    holds_tracers: bool = False,
) -> tuple[TrainingObjective, StepSizes]:
    """`raw_mean` (p,) is the mean of X if the optimiser is to see the raw numbers. The objective keeps derivatives."""
    is_smooth = regulariser.bounds is None and (is_known_zero(lam) or is_known_zero(regulariser.l1))
    is_squared = loss == SQUARED
    regulariser = sample.weighted(regulariser.scaled(lam, lam))
    xty, variance, yy = sample.xty * sample.varies, sample.moments.yy, stop_gradient(sample.moments.yy)
    if regulariser.couples_targets:  # their losses add up, so they must keep their relative sizes
        yy = 0 * yy + yy.mean()
    y_sd = namespace(yy).where(yy > 0, yy, 1) ** 0.5
    examples = loader_bounds and loader_bounds.filler
    if loader_bounds is None and (batch_size or not is_squared):
        examples = _examples(sample, centred=is_squared)
    largest = typical = y_sd**0  # curvatures of the loss
    if examples and not is_squared:
        # NumPy rows would be summed outside the caller's transform, where the tracers in a loss cannot go.
        fixed = stop_gradient(jax.tree.map(jnp.asarray, examples) if holds_tracers else examples)
        sums = loader_bounds.sums if loader_bounds and loader_bounds.sums else loss_sums(fixed, loss=loss)
        largest, typical, variance = stop_gradient(_loss_curvature(sums, y_sd))
        xty = 0 * stop_gradient(xty)
    scales = stop_gradient(_preconditioner(sample, regulariser.l2 / typical[:, None], y_sd, raw_mean))
    operator = operator_of(sample) if is_squared else None
    objective = TrainingObjective(
        scales, operator, examples, xty, variance, y_sd, regulariser, curvature.least, loss, is_smooth, optimum
    )

    # In the optimiser's coordinates each target's design is [(Z + column_mean)·√squared_scale, 1].
    squared_scale = scales.coef_scale**2 * scales.target_weight[:, None]

    def most(of_loss: Array) -> Array:
        centred = (squared_scale * (of_loss[:, None] * curvature.most + stop_gradient(regulariser.l2))).max(axis=1)
        of_means = of_loss * (squared_scale @ scales.column_mean**2)
        return (namespace(centred).maximum(centred, of_loss) ** 0.5 + of_means**0.5).max() ** 2

    # Just under 1 / curvature, where the forward-backward envelope would turn flat.
    full_step, least = SAFETY / most(largest), curvature.least * typical.min() * (raw_mean is None)
    if loader_bounds:
        noise = max(
            typical.max() * loader_bounds.row_curvature, typical.max() * loader_bounds.batch_curvature - most(typical)
        )
        return objective, StepSizes(least, most(typical), noise, full_step)
    if not (batch_size and (rows := stop_gradient(examples))):
        return objective, StepSizes(least, most(largest), 0 * least, full_step, _FADING * isinstance(loss, Quantile))
    # A decaying step copes with a sharp bend in the loss, and one short enough for it would get nowhere.
    seen = rows.Z if raw_mean is None else rows.Z + scales.column_mean
    if in_jax(seen, squared_scale) or len(squared_scale) > 1:
        lengths = typical * (1 + seen**2 @ squared_scale.T)
    else:  # spares a copy of X
        lengths = typical * (1 + np.einsum("ij,ij,kj->ik", seen, seen, squared_scale))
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
    return jax.tree.map(off_explicit_mesh, Examples(columns.whole(), y, columns.row_weights, centre))


def scaled_like(sample: Sample, rows: Rows, centred: bool, shifts: tuple[Number, Number] = (0, 0)) -> Examples:
    """Other rows, in the sample's coordinates, with their weights as they are. y is `centred` for the squared loss.

    `shifts` is how much more has already been taken from the sample's X and y than from these.
    """
    assert rows.weights is not None
    moments, scale = sample.moments, sample.scale
    origin = moments.origin.x + shifts[0]
    if is_sparse(rows.X):
        entries = rows.X.tocoo()
        mean = (origin + moments.offset.x) / scale
        Z: Array | SparseScaled = SparseScaled(entries.data / scale[entries.col], entries.row, entries.col, mean)
    else:
        Z = (rows.X - origin - moments.offset.x) / scale
    if not centred:
        return Examples(Z, rows.y, rows.weights, moments.y_mean)
    return Examples(Z, rows.y - (moments.origin.y + shifts[1]) - moments.offset.y, rows.weights, 0 * moments.y_mean)


@compiled("loss")
def loss_sums(rows: Examples, loss: Loss) -> LossSums:
    gradient, at_mean = loss.derivatives(jnp.zeros_like(rows.y) + rows.centre[None], rows.y)
    curvatures = jnp.stack([at_mean, *(loss.derivatives(at, rows.y)[1] for at in (rows.y, 0 * rows.y))])
    largest = jnp.where(jnp.isfinite(curvatures), curvatures, 0).max(axis=(0, 1))
    return LossSums(rows.mean(gradient**2), rows.mean(at_mean), largest)


def _loss_curvature(sums: LossSums, y_sd: Array) -> tuple[Array, Array, Array]:
    """For each target: the loss's largest curvature, its typical one, and what stands for the variance of y."""
    if not is_traced(sums, y_sd):
        sums, y_sd = jax.tree.map(np.asarray, (sums, y_sd))
    xp = namespace(*sums, y_sd)
    gradient_size = xp.sqrt(sums.squared_gradient)
    # A loss made of straight lines shows no curvature; how much its gradient changes over the sd of y stands in.
    typical = xp.fmax(gradient_size / y_sd, sums.curvature)
    typical = xp.where(typical > 0, typical, 1)
    return xp.maximum(sums.largest_curvature, typical), typical, gradient_size * y_sd
