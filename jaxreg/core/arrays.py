"""What lets one piece of code serve both concrete NumPy arrays and JAX tracers."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Array: TypeAlias = np.ndarray | jax.Array
Number: TypeAlias = Array | float  # a plain number may stand for an array
Flag: TypeAlias = Array | bool | np.bool_
Count: TypeAlias = Array | int | np.integer
Matrix: TypeAlias = Any  # an `Array`, or a SciPy sparse matrix, for which there are no types
T = TypeVar("T")

# A small fit asks about its arrays hundreds of times, and `isinstance` with JAX's classes is slow.
_PLAIN = frozenset({np.ndarray, np.float64, np.float32, np.int32, np.int64, np.bool_, float, int, bool, type(None)})
_all_plain = _PLAIN.issuperset


absolute = cast(Callable[[Array], Array], abs)  # mypy cannot follow `abs` through a union


def is_traced(*trees: Any) -> bool:
    return _holds(jax.core.Tracer, trees)


def in_jax(*trees: Any) -> bool:
    """Whether any leaf is a JAX array. Under a bare `grad`, `stop_gradient` gives one that is not traced."""
    return _holds(jax.Array, trees)


def _holds(kind: type, trees: Sequence[Any]) -> bool:
    if _all_plain(map(type, trees)) or _all_plain(map(type, leaves := jax.tree.leaves(trees))):
        return False
    return any(isinstance(leaf, kind) for leaf in leaves)


def namespace(*arrays: Any) -> Any:
    """`jax.numpy` if any argument is a JAX array, else `numpy`."""
    for array in arrays:
        if type(array) not in _PLAIN and isinstance(array, jax.Array):
            return jnp
    return np


def is_known_zero(value: Number) -> bool:
    """Whether a number is zero, if that can be told while tracing."""
    return not in_jax(value) and bool(value == 0)


def floating_type(X: Array, y: Any = None) -> np.dtype:
    """The type of the arithmetic and the results for a JAX array: at least float32, and no narrower than a JAX y."""
    dtype = jnp.promote_types(jnp.result_type(X, 0.0), np.float32)
    return jnp.promote_types(dtype, y.dtype) if isinstance(y, jax.Array) else dtype


def stop_gradient(tree: T) -> T:
    """Stop derivatives, and leave concrete arrays concrete."""
    if type(tree) in _PLAIN or not is_traced(tree):
        return tree
    return jax.tree.map(lambda a: lax.stop_gradient(a) if isinstance(a, jax.core.Tracer) else a, tree)


def select(condition: Flag, if_true: Any, if_false: Any) -> Any:
    """`where`, for a single condition."""
    if namespace(condition, if_true, if_false) is jnp:
        return jnp.where(condition, if_true, if_false)
    return if_true if condition else if_false


def stack(trees: Sequence[T]) -> T:
    return jax.tree.map(lambda *leaves: namespace(*leaves).stack(leaves), *trees)


def take(tree: T, index: Any) -> T:
    """Index the leading axis of every leaf; `index` may be traced."""
    return map_leaves(operator.itemgetter(index), jax.tree.map(jnp.asarray, tree) if in_jax(index) else tree)


def map_leaves(function: Callable[[Array], Array], tree: Any) -> Any:
    """`jax.tree.map`, which is slow enough to show in a small fit, with a short cut for a tuple of NumPy arrays."""
    if isinstance(tree, tuple) and all(type(leaf) is np.ndarray for leaf in tree):
        return getattr(tree, "_make", tuple)(map(function, tree))
    return jax.tree.map(function, tree)


def jvp_of_moving(function: Callable[[Any], T], primal: Any, tangent: Any) -> tuple[T, T]:
    """`jax.jvp` for a rule with `symbolic_zeros`: the leaves that stay still cost nothing."""
    leaves, structure = jax.tree.flatten(primal)
    changes = enumerate(jax.tree.leaves(tangent))
    moving = {i: change for i, change in changes if not isinstance(change, jax.custom_derivatives.SymbolicZero)}

    def of_moving(moved: dict[int, Array]) -> T:
        return function(jax.tree.unflatten(structure, [moved.get(i, leaf) for i, leaf in enumerate(leaves)]))

    return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))


def aligned_zeros(shape: tuple[int, ...], dtype: Any = float) -> np.ndarray:
    """A buffer that JAX can read in place; any other is copied on each call."""
    size = math.prod(shape)
    if size <= 4096:
        return np.zeros(shape, dtype)
    buffer = np.zeros(size + 16, dtype)
    start = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[start : start + size].reshape(shape)
