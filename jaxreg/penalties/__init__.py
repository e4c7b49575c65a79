"""Penalties for `penalty=`: the L1 norm, groups of columns or of targets, and the base class for one of your own."""

from jaxreg.penalties.base import Penalty
from jaxreg.penalties.groups import Group, MultiTask
from jaxreg.penalties.l1 import L1

__all__ = ["L1", "Group", "MultiTask", "Penalty"]
