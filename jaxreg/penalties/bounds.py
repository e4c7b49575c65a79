"""A lower and an upper bound for each coefficient."""

from typing import NamedTuple

import numpy as np

from jaxreg.core.arrays import Array, Number, absolute, in_jax, namespace


class Bounds(NamedTuple):
    """Each is (p,), and infinite where there is none."""

    lower: Array
    upper: Array

    def scaled(self, scale: Array, free: Array) -> "Bounds":
        """For coefficients times `scale`. Those that are not `free` are held at 0."""
        xp = namespace(*self, scale, free)
        return Bounds(*(xp.where(free, each * scale, 0) for each in self))

    def clip(self, z: Number) -> Array:
        xp = namespace(*self, z)
        # At a tie `clip` would share the derivative between z and the bound.
        return xp.where(z <= self.lower, self.lower, xp.where(z >= self.upper, self.upper, z))

    def snapped(self, z: Array) -> Array:
        """`clip`, which also puts back on its bound a coefficient that a change of units has rounded off it."""
        xp = namespace(*self, z)
        slack = 4 * np.finfo(z.dtype).eps * absolute(z)
        return xp.where(z - slack <= self.lower, self.lower, xp.where(z + slack >= self.upper, self.upper, z))

    def with_allowed_signs(self, z: Array) -> Array:
        """z, with zeros where the bounds rule out its sign."""
        return namespace(*self, z).where((z > 0) & (self.upper > 0) | (z < 0) & (self.lower < 0), z, 0)

    @property
    def may_exclude_zero(self) -> bool:
        return in_jax(self) or bool(self.clip(0).any())

    @property
    def are_signs(self) -> bool:
        """Whether they are known to restrict only signs. A norm's prox can then follow the projection."""
        return not in_jax(self) and all(np.isin(each, (-np.inf, 0, np.inf)).all() for each in map(np.asarray, self))
