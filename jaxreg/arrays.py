"""What lets one piece of code serve both concrete NumPy arrays and JAX tracers."""

import functools
import math
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Array = Any  # NumPy's or JAX's
P = ParamSpec("P")
T = TypeVar("T")

# LLVM's higher levels add up to half to the compile time of these loops, and nothing to their speed.
# JAX takes compiler options only on an outermost `jit`.
_QUICK_TO_COMPILE = {"xla_backend_optimization_level": 1}

# A small fit asks about its arrays hundreds of times, and `isinstance` with JAX's classes is slow.
_PLAIN = frozenset({np.ndarray, np.float64, np.float32, np.int32, np.int64, np.bool_, float, int, bool, type(None)})
_all_plain = _PLAIN.issuperset


def is_traced(*trees: Any) -> bool:
    return _holds(jax.core.Tracer, trees)


def in_jax(*trees: Any) -> bool:
    """Whether any leaf is a JAX array. Under a bare `grad`, what is `frozen` is one without being traced."""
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


def floating_type(X: jax.Array, y: Any = None) -> np.dtype:
    """The type of the arithmetic and the results for a JAX array: at least float32, and no narrower than a JAX y."""
    dtype = jnp.promote_types(jnp.result_type(X, 0.0), np.float32)
    return jnp.promote_types(dtype, y.dtype) if isinstance(y, jax.Array) else dtype


def frozen(tree: T) -> T:
    """Stop derivatives, and leave concrete arrays concrete."""
    if type(tree) in _PLAIN or not is_traced(tree):
        return tree
    return jax.tree.map(lambda a: lax.stop_gradient(a) if isinstance(a, jax.core.Tracer) else a, tree)


def select(condition: Array, if_true: Any, if_false: Any) -> Any:
    """`where`, for a single condition."""
    if namespace(condition, if_true, if_false) is jnp:
        return jnp.where(condition, if_true, if_false)
    return if_true if condition else if_false


def stack(trees: Sequence[T]) -> T:
    return jax.tree.map(lambda *leaves: namespace(*leaves).stack(leaves), *trees)


def take(tree: T, index: Any) -> T:
    """Index the leading axis of every leaf; `index` may be traced."""
    return _map(operator.itemgetter(index), jax.tree.map(jnp.asarray, tree) if in_jax(index) else tree)


def _map(function: Callable[[Array], Array], tree: Any) -> Any:
    """`jax.tree.map`, which is slow enough to show in a small fit, with a short cut for a tuple of NumPy arrays."""
    if isinstance(tree, tuple) and all(type(leaf) is np.ndarray for leaf in tree):
        return getattr(tree, "_make", tuple)(map(function, tree))
    return jax.tree.map(function, tree)


def each(function: Callable[[Any], T], count: int, traced: bool) -> T:
    """Stack `function(0) … function(count − 1)`; under `jit` it is compiled once."""
    if count == 1:
        return _map(lambda leaf: namespace(leaf).asarray(leaf)[None], function(0))
    if traced and is_traced(indices := jnp.arange(count)):
        return lax.map(function, indices)
    return stack([function(i) for i in range(count)])


def while_loop(goes_on: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
    """`lax.while_loop`, which is a Python loop for NumPy arrays."""
    if in_jax(state):
        return lax.while_loop(goes_on, step, state)
    while goes_on(state):
        state = step(state)
    return state


def scan(step: Callable[[Any, Any], tuple[Any, T]], carry: Any, inputs: Any) -> T:
    """The stacked outputs of `lax.scan`, which is a Python loop for NumPy arrays."""
    if in_jax(carry, inputs):
        return lax.scan(step, carry, inputs)[1]
    outputs = []
    for index in range(len(jax.tree.leaves(inputs)[0])):
        carry, output = step(carry, take(inputs, index))
        outputs.append(output)
    return stack(outputs)


def fall_back(needed: Array, careful: Callable[[], T], quick: Callable[[], T]) -> T:
    """`careful()` if `needed`, else `quick()`.

    Under `vmap` the whole batch takes one branch. A `cond` for each lane would run both, and
    independent batched factorisations can deadlock XLA's CPU thread pool.
    """
    # Outside `jit` the answer for the batch is known, and a `cond` would compile again on every call.
    if is_traced(needed) and is_traced(needed := across_lanes(jnp.any, needed)):
        return lax.cond(needed, careful, quick)
    return careful() if needed else quick()


def across_lanes(reduce: Callable[..., Array], value: Array, data: Array = None) -> Array:
    """One value for all the lanes of each `vmap` that does not map `data`: `reduce(values, axis=0)`."""
    return _lane_reducer(reduce)(value, frozen(data)) if is_traced(value) else value


@functools.cache
def _lane_reducer(reduce: Callable[..., Array]) -> Callable[[Array, Array], Array]:
    @jax.custom_batching.custom_vmap
    def reducer(value: Array, data: Array) -> Array:
        return value

    @reducer.def_vmap
    def _(axis_size: int, batched: Any, value: Array, data: Array) -> tuple[Array, bool]:
        if batched[1]:
            return reducer(value, data), batched[0]
        return reducer(reduce(value, axis=0), data), False

    return reducer


def jvp_of_moving(function: Callable[[Any], T], primal: Any, tangent: Any) -> tuple[T, T]:
    """`jax.jvp` for a rule with `symbolic_zeros`: the leaves that stay still cost nothing."""
    leaves, structure = jax.tree.flatten(primal)
    changes = enumerate(jax.tree.leaves(tangent))
    moving = {i: change for i, change in changes if not isinstance(change, jax.custom_derivatives.SymbolicZero)}

    def of_moving(moved: dict[int, Array]) -> T:
        return function(jax.tree.unflatten(structure, [moved.get(i, leaf) for i, leaf in enumerate(leaves)]))

    return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))


def precise(function: Callable[P, T]) -> Callable[P, T]:
    """Ask for the highest precision in every product: float32 means TF32 on a GPU, bfloat16 on a TPU."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if args and namespace(args[0]) is jnp:
            use_xla()
        with (
            jax.default_matmul_precision("highest"),
            jax.numpy_dtype_promotion("standard"),  # a caller's strict rules are for the caller's own code
            jax.numpy_rank_promotion("allow"),
            np.errstate(all="ignore"),  # overflow and NaN are found in the results, and reported by name
            _on_mesh_of(*args[:1]),
        ):
            return function(*args, **kwargs)

    return call


def _on_mesh_of(X: Any = None) -> AbstractContextManager[Any]:
    """With explicit sharding, arrays made along the way must be on the same mesh as a traced X."""
    if isinstance(X, jax.core.Tracer) and (mesh := jax.typeof(X).sharding.mesh).explicit_axes:
        return jax.sharding.use_abstract_mesh(mesh)
    return nullcontext()


@contextmanager
def eagerly(on_host: bool = True) -> Iterator[None]:
    """Run JAX on concrete arrays now, with float64 available, even under a caller's transform.

    `ensure_compile_time_eval` would do, but it compiles every constant inside a kernel separately.
    """
    use_xla()
    place = jax.default_device("cpu") if on_host and _has_second_backend() else nullcontext()
    with jax.core.eval_context(), jax.enable_x64(True), place:
        yield


def use_xla() -> None:
    """Refuse in a forked child if the parent had started XLA's threads: the child would wait on them for ever."""
    if _process_that_started_xla() != os.getpid():
        raise RuntimeError(
            "this process was forked after its parent had used JAX, which cannot run in it. Start workers "
            'with multiprocessing.get_context("spawn") or "forkserver", or with joblib'
        )


@functools.cache
def _process_that_started_xla() -> int:
    return os.getpid()


@functools.cache
def _has_second_backend() -> bool:
    allowed = jax.config.values["jax_platforms"]
    return jax.default_backend() != "cpu" and (not allowed or "cpu" in allowed)


def compiled(*static: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`jax.jit` with these static names, which runs `eagerly` and returns NumPy when given only NumPy."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        jitted = jax.jit(function, static_argnames=static)
        outermost = jax.jit(function, static_argnames=static, compiler_options=_QUICK_TO_COMPILE)

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            if in_jax(args, kwargs):
                use_xla()
                return jitted(*args, **kwargs)
            with eagerly():
                return jax.tree.map(np.asarray, outermost(*args, **kwargs))

        return call

    return decorate


def fused(function: Callable[P, T]) -> Callable[P, T]:
    """Plain Python for NumPy arrays, and `jax.jit` for JAX's: outside `jit`, each operation would compile by itself."""
    jitted = jax.jit(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return (jitted if in_jax(*args, *kwargs.values()) else function)(*args, **kwargs)

    return call


def aligned_zeros(shape: tuple[int, ...], dtype: Any = float) -> np.ndarray:
    """A buffer that JAX can read in place; any other is copied on each call."""
    size = math.prod(shape)
    if size <= 4096:
        return np.zeros(shape, dtype)
    buffer = np.zeros(size + 16, dtype)
    start = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[start : start + size].reshape(shape)
