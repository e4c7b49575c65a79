"""A set of rows as the solvers see it: centred, and with every column scaled to unit sd."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.labels import Names
from jaxreg.core.arrays import Array, Flag, Number, absolute, aligned_zeros, in_jax, is_traced, namespace, stop_gradient
from jaxreg.core.execution import fused
from jaxreg.core.linalg import sd_from
from jaxreg.core.rank import arithmetic_noise
from jaxreg.data.factor import Factor, extend
from jaxreg.data.inputs import check_moments, require_square_fits
from jaxreg.data.moments import Moments, least_variance
from jaxreg.data.reduction import factor_of, moments_of
from jaxreg.data.rows import Rows, RowVector
from jaxreg.penalties.bounds import Bounds
from jaxreg.penalties.regulariser import Regulariser


class Settings(NamedTuple):
    """The options that define the objective, and what is known about the columns."""

    fit_intercept: bool
    scales: Array | None  # (p,) units in which coefficients are penalised; None for each column's sd
    penalty_factor: Array | None  # (p,)
    resolution: float  # eps of the dtype that X was rounded to
    names: Names
    included: Array | None = None  # (p,) False where an infinite `penalty_factor` leaves the column out
    penalty_matrix: Array | None = None  # (m, p) D, if the penalty is ‖D·coef‖²/2
    bounds: Bounds | None = None  # in the user's units


@dataclass(frozen=True, eq=False)
class Sample:
    """The one place where data is centred and scaled. Each property is computed on first use.

    Solvers find z = coef·scale, of shape (…, k, p), that minimises
    zᵀ·gram·z/2 − xtyᵀz + lam·(l1_ratio·P(l1_weights·z) + (1 − l1_ratio)·Σ l2_weights·z²/2).
    Arrays are NumPy unless they depend on a tracer.
    """

    settings: Settings
    measure: Callable[[], Moments]
    factorise: Callable[[Moments, bool], Factor]
    rows: Rows | None = None
    by_columns: bool = False  # no p×p matrix is built, so `gram` and `factor` are not available
    _factors: dict[bool, Factor] = field(default_factory=dict, init=False)

    @classmethod
    def of_rows(cls, rows: Rows, settings: Settings, by_columns: bool = False) -> "Sample":
        def measure() -> Moments:
            if not by_columns:
                require_square_fits(rows.X.shape[1])
            return moments_of(rows, diagonal=by_columns)

        return cls(settings, measure, lambda moments, qr: factor_of(rows, moments, qr), rows, by_columns)

    def detached(self) -> tuple[Any, Callable[[Any], "Sample"]]:
        """Its tracers, without derivatives, and what makes the sample again from them, as a batching rule needs."""
        names = "scales", "penalty_factor", "included", "bounds"
        options = {name: getattr(self.settings, name) for name in names}
        if not in_jax(self.rows, self.centred, options):
            return None, lambda _: self

        def rebuilt(arrays: Any) -> Sample:
            rows, moments, factor, options = arrays
            settings = self.settings._replace(**options)
            return Sample(settings, lambda: moments, lambda *a: factor or factor_of(rows, *a), rows, self.by_columns)

        factor = None if self.rows else self.factorise(self.centred, False)
        return stop_gradient((self.rows, self.centred, factor, options)), rebuilt

    def of_target(self, index: Any) -> "Sample":
        """For one of the targets, sharing the reductions of X. `index` may be traced if the sample is in JAX."""

        def of_y(array: Array) -> Array:
            return namespace(index, array).take(array, namespace(index).asarray([index]), axis=-1)

        def factorise(_: Moments, householder: bool) -> Factor:
            factor = self._centred_factor(householder)
            return Factor(factor.r, of_y(factor.qty), of_y(factor.rss))

        whole = self.centred
        origin, offset = (RowVector(each.x, of_y(each.y)) for each in (whole.origin, whole.offset))
        moments = replace(whole, origin=origin, offset=offset, xy=of_y(whole.xy), yy=of_y(whole.yy))
        rows = self.rows and replace(self.rows, y=of_y(self.rows.y))
        shared = {} if self.by_columns else {"gram": self.gram}
        return self._derived(moments, factorise, rows, _columns=self._columns, **shared)

    def moved_to_jax(self) -> "Sample":
        """With the same z, in JAX's arrays and precision. Host rows lose their offsets first, and must be dense."""
        whole = self.centred
        if in_jax(whole):
            return self
        origin = whole.origin.map(lambda each: each * self.settings.fit_intercept)
        rows = next(self.rows.blocks(origin, len(self.rows.y))) if self.rows and self.by_columns else None
        moved = replace(whole, origin=whole.origin - origin), rows, self._columns
        moments, rows, columns = jax.tree.map(jnp.asarray, moved)
        return self._derived(
            moments, lambda _, qr: jax.tree.map(jnp.asarray, self._centred_factor(qr)), rows, _columns=columns
        )

    def with_penalty_rows(self, lam: Number) -> "Sample":
        """The sample whose squared loss is this one's plus lam·‖D·coef‖²/2: D's rows are observations of zero."""
        whole, matrix = self.centred, self.settings.penalty_matrix
        assert matrix is not None

        def factorise(_: Moments, householder: bool) -> Factor:
            zeros = np.zeros((len(matrix), len(whole.yy)), matrix.dtype)
            return extend(self._centred_factor(householder), stop_gradient(matrix * lam**0.5), zeros)

        moments = replace(whole, xx=whole.xx + lam * (matrix.T @ matrix))
        if in_jax(moments):
            moments = jax.tree.map(jnp.asarray, moments)
        return Sample(self.settings._replace(penalty_matrix=None), lambda: moments, factorise)

    def _derived(self, moments: Moments, factorise: Any, rows: Rows | None, **known: Any) -> "Sample":
        sample = Sample(self.settings, lambda: moments, factorise, rows, self.by_columns)
        vars(sample).update(known, _checked=(moments, self.valid))
        return sample

    @cached_property
    def _checked(self) -> tuple[Moments, Flag]:
        moments = self.measure()
        valid = check_moments(moments, self.rows, self.settings.names) & (moments.weight > 0)
        if not is_traced(valid) and not valid:
            raise ValueError("sample_weight is zero for every row that the model is to be fitted on")
        return moments, valid

    @property
    def centred(self) -> Moments:
        """Moments about the means, in the user's units."""
        return self._checked[0]

    @property
    def valid(self) -> Flag:
        """False if traced data is unusable; concrete data raises instead."""
        return self._checked[1]

    @cached_property
    def moments(self) -> Moments:
        """Moments about the means, or about zero without an intercept, in the user's units."""
        return self.centred if self.settings.fit_intercept else self.centred.uncentred()

    @cached_property
    def weight_of_others(self) -> Number:
        """1, or if one row has most of the weight, the fraction that it leaves: summed, so that it keeps its digits."""
        if self.rows is None or (weights := stop_gradient(self.rows.weights)) is None:
            return 1.0
        total = stop_gradient(self.centred.weight)
        return (weights * (2 * weights <= total)).sum() / total

    @cached_property
    def _columns(self) -> tuple[Array, Array, Array]:
        variance, size = stop_gradient((self.moments.x_variance, absolute(self.moments.x_mean)))
        resolution: Number = self.settings.resolution
        if self.rows is not None and self.rows.weights is not None:  # the mean takes up the rounding of a dominant row
            resolution = resolution * self.weight_of_others**0.5
        return column_scales(variance, size, resolution)

    @property
    def varies(self) -> Array:
        """(p,) False for a column that is constant or left out, whose coefficient is 0."""
        return self._columns[0] if self.settings.included is None else self._columns[0] & self.settings.included

    @property
    def constant(self) -> Array:
        """(p,) the columns that are not left out, and are constant up to rounding."""
        return self.without_excluded(~self._columns[0])

    @cached_property
    def lost_in_rounding(self) -> Array:
        """(p,) the `constant` columns whose values do differ, and that the penalty would not hide anyway."""
        if not in_jax(constant := self.constant) and not np.count_nonzero(constant):
            return constant
        return _still_differ(constant, *stop_gradient((self.moments, self.settings.scales)), self.settings.resolution)

    def without_excluded(self, values: Array) -> Array:
        """`values` (…, p), with zeros for the columns that are left out."""
        return values if self.settings.included is None else values * self.settings.included

    @property
    def scale(self) -> Array:
        """(p,) the sd of each column that varies. It is only a change of variables, so has no derivative."""
        return self._columns[1]

    @property
    def noise(self) -> Array:
        """(p,) how far rounding may have moved each scaled column: the cutoff for rank."""
        return self._columns[2]

    @cached_property
    def gram(self) -> Array:
        """(p, p) with a unit diagonal, but for constant columns."""
        inverse = self.without_excluded(1 / self.scale)
        xx = self.moments.xx
        gram = xx * inverse if in_jax(xx, inverse) else np.multiply(xx, inverse, out=aligned_zeros(xx.shape, xx.dtype))
        gram *= inverse[:, None]
        return gram

    @cached_property
    def xty(self) -> Array:
        """(k, p): the mean product of each target with each scaled column."""
        return self.without_excluded(self.moments.xy.T / self.scale)

    def factor(self, householder: bool = False) -> Factor:
        """The triangular factor of the scaled columns; `householder` insists on QR where there are rows."""
        centred, factor = stop_gradient(self.centred), self._centred_factor(householder)
        if not self.settings.fit_intercept:
            factor = extend(factor, centred.x_mean[None], centred.y_mean[None])
        return stop_gradient(factor._replace(r=factor.r * (self.varies / self.scale)))

    def _centred_factor(self, householder: bool) -> Factor:
        factor = self._factors.get(householder) or self.factorise(stop_gradient(self.centred), householder)
        if not in_jax(factor):  # a tracer must not outlive the branch that made it
            self._factors[householder] = factor
        return factor

    @cached_property
    def penalty_units(self) -> Array:
        """(p,) what a unit of z amounts to in the units that are penalised."""
        units, variance = self.settings.scales, self.moments.x_variance
        if units is None and not in_jax(variance):
            return self.without_excluded(self._columns[0].astype(variance.dtype))
        if units is None:  # the same, with the derivative of the sd
            units = sd_from(variance * self.varies)
        return self.without_excluded(units / self.scale)

    @cached_property
    def l1_weights(self) -> Array:
        factor = self.settings.penalty_factor
        return self.penalty_units if factor is None else factor * self.penalty_units

    @property
    def l2_weights(self) -> Array:
        return self.l1_weights * self.penalty_units

    def weighted(self, regulariser: Regulariser) -> Regulariser:
        """A call's regulariser, with the weight of each of these columns. It has yet to be scaled by λ."""
        weighted = regulariser.scaled(self.l1_weights, self.l2_weights)
        return weighted if weighted.bounds is None else weighted.with_bounds(self._bounds)

    @property
    def _bounds(self) -> Bounds | None:
        return self.settings.bounds and self.settings.bounds.scaled(self.scale, self.varies)

    @property
    def null_variance(self) -> Array:
        """(k,) the unit of a duality gap: the variance of y, and that of the terms which bounds keep from zero."""
        bounds = self._bounds
        return self.moments.yy if bounds is None else self.moments.yy + (bounds.clip(0 * self.scale) ** 2).sum()

    @property
    def may_have_free_columns(self) -> bool:
        """Whether a column, or with a penalty matrix a combination of them, may be unpenalised at a positive λ."""
        if self.settings.penalty_matrix is not None:
            return True
        options = [each for each in (self.settings.penalty_factor, self.settings.scales) if each is not None]
        return in_jax(options) or any((each == 0).any() for each in options)

    def unscale(self, z: Array) -> tuple[Array, Array]:
        """`coef` (…, k, p) and `intercept` (…, k) in the user's units."""
        coef = z / self.scale if self.settings.bounds is None else self.settings.bounds.snapped(z / self.scale)
        return coef, self.moments.y_mean - coef @ self.moments.x_mean


def column_scales(variance: Array, size: Array, resolution: Number) -> tuple[Array, Array, Array]:
    """`varies`, `scale` and `noise`, as a `Sample` has them, of columns whose means have this `size`."""
    xp = namespace(variance)
    sd, rounding = xp.sqrt(variance), 2 * resolution * size
    varies = sd > xp.maximum(rounding, least_variance(sd.dtype) ** 0.5)
    scale = xp.where(varies, sd, 1 + size)
    # Storing a column moves it by eps·rms, on top of what arithmetic does.
    return varies, scale, arithmetic_noise(sd.dtype) + rounding / scale


@fused
def _still_differ(constant: Array, moments: Moments, units: Array | None, eps: float) -> Array:
    sd = absolute(moments.x_variance) ** 0.5
    differs = (sd > 1e-5 * eps * absolute(moments.x_mean)) | moments.x_too_small()
    return constant & differs & (True if units is None else sd >= eps**0.75 * units)
