"""Penalties that keep or drop coefficients in groups."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.labels import Names, chosen, in_column_order
from jaxreg.checks.options import read_option
from jaxreg.checks.splits import encode_labels
from jaxreg.core.arrays import is_traced
from jaxreg.penalties.base import Penalty
from jaxreg.penalties.blocks import BlockRegulariser, ColumnBlocks, MultiTaskRegulariser, TargetBlocks


class _BlockNorm(Penalty):
    """The methods of a `Penalty`, from the regulariser that the solvers use."""

    def _unweighted(self, beta: Any) -> BlockRegulariser:
        return self.regulariser(jnp.ones(jnp.shape(beta)[-1], jnp.result_type(beta, 0.0)), 0, jnp.shape(beta)[-1])

    def regulariser(self, l1: Any, l2: Any, p: int, names: Names = None, dtype: Any = float) -> BlockRegulariser:
        raise NotImplementedError

    def value(self, beta: jax.Array) -> jax.Array:
        return jnp.sum(self._unweighted(beta).terms(beta))

    def prox(self, beta: jax.Array, step: jax.Array) -> jax.Array:
        return jnp.asarray(self._unweighted(beta).prox(beta, step))

    def dual_norm(self, correlation: jax.Array) -> jax.Array:
        return jnp.max(self._unweighted(correlation).dual_terms(correlation))


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True)
class Group(_BlockNorm):
    """P(β) = (1 − l1_share)·Σ √|g|·‖β_g‖₂ + l1_share·‖β‖₁: the group lasso, or with a share the sparse-group lasso.

    Args:
        labels: A label for each column: numbers or text, in the columns' order, or by name in a dict or Series.
            Columns with the same label form a group, and need not be adjacent. Left out, each column of a frame or
            term of a formula is a group, with all the indicators or basis functions that it gives.
        l1_share: From 0 to 1. Above 0, a group that is kept may still have zeros.

    >>> import jaxreg
    >>> X, y = np.diag([2.0, 2.0, 2.0, 2.0]), [6.0, 8.0, 1.0, 1.0]
    >>> jaxreg.lasso(X, y, 2.5 / 2**0.5, penalty=Group([0, 0, 1, 1]), fit_intercept=False).coef.round(6).tolist()
    [1.5, 2.0, 0.0, 0.0]
    """

    labels: Any = None
    l1_share: Any = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "labels", _as_plain(self.labels))

    def with_labels(self, labels: Any) -> Self:
        return replace(self, labels=labels)

    def regulariser(self, l1: Any, l2: Any, p: int, names: Names = None, dtype: Any = float) -> BlockRegulariser:
        labels = names if self.labels is None else in_column_order(self.labels, names, "Group's labels")
        if labels is None:
            raise ValueError("Group needs labels, one for each column, unless X is a data frame or a formula")
        if len(labels) != p:
            raise ValueError(f"Group has {len(labels)} labels, but X has {p} columns: it needs one for each")
        groups, ids = encode_labels(np.array(labels, int if set(map(type, labels)) == {int} else object), "Group")
        root_size = np.sqrt(np.bincount(ids), dtype=dtype)[ids]
        share = read_option(self.l1_share, "l1_share", (), dtype, most=1)[0]
        is_sparse = is_traced(share) or bool(share)
        return BlockRegulariser(
            ColumnBlocks(ids.astype(np.int32), root_size, share if is_sparse else None, len(groups)), l1, l2
        )

    def tree_flatten(self) -> tuple[tuple[Any], tuple[bool, Any]]:
        by_name = isinstance(self.labels, dict)
        return (self.l1_share,), (by_name, tuple(self.labels.items()) if by_name else self.labels)

    @classmethod
    def tree_unflatten(cls, labels: tuple[bool, Any], leaves: tuple[Any]) -> Self:
        return cls(dict(labels[1]) if labels[0] else labels[1], *leaves)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MultiTask(_BlockNorm):
    """P(β) = Σⱼ ‖β[:, j]‖₂ for β of shape (k, p): each column is kept or dropped for all targets at once.

    The targets' losses add up, so a target in larger units counts for more.

    >>> import jaxreg
    >>> jaxreg.lasso([[-1.0], [1.0]], [[-3.0, -4.0], [3.0, 4.0]], 2.5, penalty=MultiTask()).coef.round(6).tolist()
    [[1.5], [2.0]]
    """

    def regulariser(self, l1: Any, l2: Any, p: int, names: Names = None, dtype: Any = float) -> BlockRegulariser:
        return MultiTaskRegulariser(TargetBlocks(), l1, l2)


def _as_plain(labels: Any) -> tuple[Any, ...] | dict[str, Any] | None:
    """Labels that can be compared and hashed, as the static part of a pytree must be."""
    if labels is None:
        return None
    if is_traced(labels):
        raise ValueError("Group's labels cannot be traced: make the Group outside the transform, and pass that in")
    if hasattr(labels, "items"):
        by_name = {str(name): label for name, label in labels.items()}
        if isinstance(labels, Mapping) or chosen(tuple(by_name)):
            return by_name
    array = np.asarray(labels, object if isinstance(labels, list | tuple) else None)
    if array.ndim != 1 or any(isinstance(each, list | tuple | np.ndarray) for each in array[:1]):
        raise ValueError("Group takes one label for each column, such as [0, 0, 1, 1], not sizes or lists of columns")
    return tuple(each.item() if isinstance(each, np.generic) else each for each in array.tolist())


Group.__module__ = MultiTask.__module__ = "jaxreg.penalties"  # the name that a pickled estimator stores
