"""From a caller's `penalty` to the regulariser that the solvers use."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.labels import Names
from jaxreg.core.arrays import Array, is_traced
from jaxreg.penalties.base import Penalty
from jaxreg.penalties.groups import Group, MultiTask
from jaxreg.penalties.l1 import L1
from jaxreg.penalties.regulariser import RIDGE, Regulariser


def read_regulariser(penalty: Any, l1: Any, l2: Any, dtype: Any, p: int, names: Names = None) -> Regulariser:
    """For p columns. The penalty's floating arrays are given the `dtype` of the problem."""
    if penalty is None or type(penalty) is L1:  # a subclass may have changed the norm
        return RIDGE.with_weights(l1, l2)
    if type(penalty) in (Group, MultiTask):
        return penalty.regulariser(l1, l2, p, names, dtype)
    if not isinstance(penalty, Penalty):
        raise ValueError(f"penalty must be an instance of jaxreg.penalties.Penalty, not {penalty!r}")
    if jax.tree_util.all_leaves([penalty]):
        raise ValueError(
            f"{type(penalty).__name__} is not a pytree: make it a dataclass under @jax.tree_util.register_dataclass"
        )

    def cast(leaf: Any) -> Array:
        leaf = leaf if is_traced(leaf) else np.asarray(leaf)
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf
        return leaf.astype(jax.dtypes.canonicalize_dtype(dtype) if is_traced(leaf) else dtype)

    return Regulariser(jax.tree.map(cast, penalty), l1, l2)
