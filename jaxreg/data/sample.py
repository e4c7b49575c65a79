"""A set of rows as the solvers see it: centred, and with every column scaled to unit sd."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxreg.arrays import Array, aligned_zeros, frozen, in_jax, is_traced, namespace
from jaxreg.data.factor import Factor, extend
from jaxreg.data.inputs import check_moments, require_square_fits
from jaxreg.data.moments import Moments
from jaxreg.data.reduction import factor_of, moments_of
from jaxreg.data.rows import Rows
from jaxreg.frames import Names

MAX_SPARSE_SQUARE = 3000  # past this side, a sparse X is quicker to iterate on than to square


class Settings(NamedTuple):
    """The options that define the objective, and what is known about the columns."""

    fit_intercept: bool
    scales: Array | None  # (p,) units in which coefficients are penalised; None for each column's sd
    penalty_factor: Array | None  # (p,)
    resolution: float  # eps of the dtype that X was rounded to
    names: Names


@dataclass(frozen=True, eq=False)
class Sample:
    """The one place where data is centred and scaled. Each property is computed on first use.

    Solvers find z = coef·scale, of shape (…, k, p), that minimises
    zᵀ·gram·z/2 − targetᵀz + lam·Σⱼ (l1_ratio·l1_weightsⱼ·|zⱼ| + (1 − l1_ratio)·l2_weightsⱼ·zⱼ²/2).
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

    def by_shorter_side(self) -> "Sample":
        """This sample as a closed form needs it: by columns only if it has more of them than rows."""
        if self.by_columns and self.rows is not None and self.rows.X.shape[1] <= self.rows.X.shape[0]:
            return Sample.of_rows(self.rows, self.settings)
        return self

    @cached_property
    def _checked(self) -> tuple[Moments, Array]:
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
    def valid(self) -> Array:
        """False if traced data is unusable; concrete data raises instead."""
        return self._checked[1]

    @cached_property
    def moments(self) -> Moments:
        """Moments about the means, or about zero without an intercept, in the user's units."""
        return self.centred if self.settings.fit_intercept else self.centred.uncentred()

    @cached_property
    def _columns(self) -> tuple[Array, Array, Array]:
        variance, size = frozen((self.moments.x_variance, abs(self.moments.x_mean)))
        xp = namespace(variance)
        sd, rounding = xp.sqrt(variance), 2 * self.settings.resolution * size
        varies = sd > rounding
        scale = xp.where(varies, sd, 1 + size)
        # Arithmetic blurs a column by a multiple of eps that does not grow with n; storing it, by eps·rms.
        return varies, scale, float(np.finfo(sd.dtype).eps) ** 0.83 + rounding / scale

    @property
    def varies(self) -> Array:
        """(p,) False for a constant column, whose coefficient is 0."""
        return self._columns[0]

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
        inverse = 1 / self.scale
        xx = self.moments.xx
        gram = xx * inverse if in_jax(xx) else np.multiply(xx, inverse, out=aligned_zeros(xx.shape, xx.dtype))
        gram *= inverse[:, None]
        return gram

    @property
    def target(self) -> Array:
        """(k, p): the mean product of each target with each scaled column."""
        return self.moments.xy.T / self.scale

    def factor(self, householder: bool = False) -> Factor:
        """The triangular factor of the scaled columns; `householder` insists on QR where there are rows."""
        centred = frozen(self.centred)
        factor = self._factors.get(householder) or self.factorise(centred, householder)
        if not in_jax(factor):  # a tracer must not outlive the branch that made it
            self._factors[householder] = factor
        if not self.settings.fit_intercept:
            factor = extend(factor, centred.x_mean[None], centred.y_mean[None])
        return frozen(factor._replace(r=factor.r * (self.varies / self.scale)))

    @cached_property
    def penalty_units(self) -> Array:
        """(p,) what a unit of z amounts to in the units that are penalised."""
        units, variance = self.settings.scales, self.moments.x_variance
        if units is None and not in_jax(variance):
            return self.varies.astype(variance.dtype)
        if units is None:  # the same, with the derivative of the sd
            units = self.varies * namespace(variance).where(self.varies, variance, 1) ** 0.5
        return units / self.scale

    @cached_property
    def l1_weights(self) -> Array:
        factor = self.settings.penalty_factor
        return self.penalty_units if factor is None else factor * self.penalty_units

    @property
    def l2_weights(self) -> Array:
        return self.l1_weights * self.penalty_units

    @property
    def may_have_free_columns(self) -> bool:
        """Whether a column may be unpenalised at a positive λ."""
        options = [each for each in (self.settings.penalty_factor, self.settings.scales) if each is not None]
        return in_jax(options) or any((each == 0).any() for each in options)

    def unscale(self, z: Array) -> tuple[Array, Array]:
        """`coef` (…, k, p) and `intercept` (…, k) in the user's units."""
        coef = z / self.scale
        return coef, self.moments.y_mean - coef @ self.moments.x_mean
