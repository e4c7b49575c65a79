"""Where, and in what precision, JAX runs the library's code."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import in_jax, is_traced, namespace
from jaxreg.core.threads import blas_threads_for

P = ParamSpec("P")
T = TypeVar("T")

# LLVM's higher levels add up to half to the compile time of these loops, and nothing to their speed.
# JAX takes compiler options only on an outermost `jit`.
_QUICK_TO_COMPILE = {"xla_backend_optimization_level": 1}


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
            blas_threads_for(*args[:1]),
        ):
            return function(*args, **kwargs)

    return call


def _on_mesh_of(X: Any = None) -> AbstractContextManager[Any]:
    """With explicit sharding, arrays made along the way must be on the same mesh as a traced X."""
    if isinstance(X, jax.core.Tracer) and (mesh := jax.typeof(X).sharding.mesh).explicit_axes:
        return jax.sharding.use_abstract_mesh(mesh)
    return nullcontext()


def off_explicit_mesh(array: Any) -> Any:
    """The same shards with automatic axes, for an eager call that slices them or mixes them with arrays on no mesh."""
    if not in_jax(array) or is_traced(array) or not jax.typeof(array).sharding.mesh.explicit_axes:
        return array
    mesh, spec = array.sharding.mesh, array.sharding.spec
    automatic = mesh.update(axis_types=(jax.sharding.AxisType.Auto,) * len(mesh.axis_names))
    return jax.device_put(array, jax.NamedSharding(automatic, spec))


def whole_on_each_device(tree: T, like: Any) -> T:
    """Arrays that may be mixed freely, though `like` is sharded over explicit axes. Traced ones are gathered."""
    if is_traced(like) and (mesh := jax.typeof(like).sharding.mesh).explicit_axes:
        return jax.reshard(tree, jax.NamedSharding(mesh, jax.P()))
    return jax.tree.map(off_explicit_mesh, tree)


@contextmanager
def eagerly(on_host: bool = True) -> Iterator[None]:
    """Run JAX on concrete arrays now, with float64 available, even under a caller's transform.

    `ensure_compile_time_eval` would do, but it compiles every constant inside a kernel separately.
    """
    use_xla()
    place = jax.default_device("cpu") if on_host and _has_second_backend() else nullcontext()
    with jax.core.eval_context(), jax.enable_x64(True), place:
        yield


def on_device_of(X: jax.Array, function: Callable[..., T]) -> Callable[..., T]:
    """`function`, run now on a device that holds X, even if its arguments have all been reduced to the host."""

    def call(*arrays: Any, **statics: Any) -> T:
        with eagerly(on_host=False), jax.default_device(X.addressable_shards[0].device):
            return function(*jax.tree.map(jnp.asarray, arrays), **statics)

    return call


def unless_traced(*arrays: Any) -> AbstractContextManager[Any]:
    """Work on concrete device arrays now. Under a caller's `jit` they would be copied into the program."""
    return nullcontext() if is_traced(arrays) else jax.core.eval_context()


def is_compiling() -> bool:
    """Whether the caller is under `jit` or the like, where even a new array is a tracer."""
    return is_traced(jnp.zeros(()))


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
def has_cpu() -> bool:
    """Whether JAX may use the CPU, where work on NumPy arrays is done. `JAX_PLATFORMS=cuda` forbids it."""
    allowed = jax.config.values["jax_platforms"]
    return not allowed or "cpu" in allowed


@functools.cache
def _has_second_backend() -> bool:
    return jax.default_backend() != "cpu" and has_cpu()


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
                # The options would override a request for no optimisation at all.
                program = jitted if jax.config.read("jax_disable_most_optimizations") else outermost
                return jax.tree.map(np.asarray, program(*args, **kwargs))

        return call

    return decorate


def fused(function: Callable[P, T]) -> Callable[P, T]:
    """Plain Python for NumPy arrays, and `jax.jit` for JAX's: outside `jit`, each operation would compile by itself."""
    jitted = jax.jit(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return (jitted if in_jax(*args, *kwargs.values()) else function)(*args, **kwargs)

    return call
