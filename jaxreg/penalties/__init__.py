"""Penalties for `penalty=`: the L1 norm, and the base class for one of your own."""

from jaxreg.penalties.base import Penalty
from jaxreg.penalties.l1 import L1

__all__ = ["L1", "Penalty"]
