"""Lay out one sample for descent: its `Landscape`, and the `Pace` at which that is safe to cross."""

import jax.numpy as jnp
import numpy as np

from jaxreg.arrays import Array, compiled, frozen, in_jax, namespace
from jaxreg.data.sample import Sample
from jaxreg.solvers.columns import Columns, operator_of
from jaxreg.solvers.curvature import Curvature
from jaxreg.solvers.landscape import Examples, Frame, Landscape, Loss, derivatives
from jaxreg.solvers.optimizers import Pace


def lay_out(
    sample: Sample,
    lam: Array,
    l1_ratio: Array,
    curvature: Curvature,
    loss: Loss | None,
    batch_size: int | None,
    raw_mean: Array | None,
) -> tuple[Landscape, Pace]:
    """`raw_mean` (p,) is the mean of X if the optimiser is to see the raw numbers. The landscape keeps derivatives."""
    l1, l2 = lam * l1_ratio * sample.l1_weights, lam * (1 - l1_ratio) * sample.l2_weights
    smooth = any(not in_jax(factor) and factor == 0 for factor in (lam, l1_ratio))
    target, variance, yy = sample.target * sample.varies, sample.moments.yy, frozen(sample.moments.yy)
    spread = namespace(yy).where(yy > 0, yy, 1) ** 0.5
    frame = frozen(_frame(sample, l2, spread, raw_mean))
    examples = _examples(sample, centred=loss is None) if loss or batch_size else None
    stiffest: Array = 1
    if loss and examples:
        stiffest, variance = _probe(frozen(examples), spread, loss=loss)
        target = 0 * frozen(target)
    operator = None if loss else operator_of(sample)
    land = Landscape(
        frame, operator, examples, target, variance, spread, None if smooth else l1, l2, curvature.least, loss
    )

    # In the optimiser's coordinates the design is [(Z + lean)·stretch, 1].
    xp, stretch = namespace(stiffest, curvature.most, *frame), frame.unit[0] * frame.weight[0] ** 0.5
    centred = xp.maximum((stretch**2 * (stiffest * curvature.most + frozen(l2))).max(), stiffest)
    most = (centred**0.5 + (stiffest * frame.lean**2 @ stretch**2) ** 0.5) ** 2
    noise = 0 * most
    if batch_size and (rows := frozen(examples)):
        lengths = 1 + (rows.Z + frame.lean) ** 2 @ stretch**2
        noise = stiffest * (rows.share * lengths).max() * len(rows.y) / batch_size
    return land, Pace(curvature.least * (raw_mean is None), most, noise)


def _frame(sample: Sample, l2: Array, spread: Array, raw_mean: Array | None) -> Frame:
    ones, scale, has_level = spread**0, sample.scale, sample.settings.fit_intercept
    if raw_mean is not None:
        unit = ones[:, None] * scale * sample.varies
        return Frame(unit, ones * has_level, raw_mean / scale, sample.moments.y_mean, ones)
    # The L2 penalty counts as extra rows, so that the Hessian has a unit diagonal at any λ and in any units.
    unit = spread[:, None] * sample.varies / (1 + l2) ** 0.5
    return Frame(unit, spread * has_level, 0 * scale, 0 * spread, spread**-2)


def _examples(sample: Sample, centred: bool) -> Examples:
    assert sample.rows is not None
    columns, y_mean = Columns(sample), sample.moments.y_mean
    y, centre = (columns.y, 0 * y_mean) if centred else (sample.rows.y, y_mean)
    return Examples(columns.take(), y, columns.share, centre)


@compiled("loss")
def _probe(rows: Examples, spread: Array, loss: Loss) -> tuple[Array, Array]:
    """The largest curvature that the loss shows, and what stands for the variance (k,) of y in its units."""
    slope, at_mean = derivatives(loss, jnp.broadcast_to(rows.centre, rows.y.shape), rows.y)
    bends = jnp.stack([at_mean, derivatives(loss, rows.y, rows.y)[1], derivatives(loss, 0 * rows.y, rows.y)[1]])
    steepness = jnp.sqrt(rows.share @ slope**2)
    # A loss made of straight lines shows no curvature; how much its slope turns over the spread of y stands in.
    stiffest = jnp.maximum(jnp.max(bends, where=jnp.isfinite(bends), initial=0), (steepness / spread).max())
    return jnp.where(stiffest > 0, stiffest, np.ones((), spread.dtype)), steepness * spread
