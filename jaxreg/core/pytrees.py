"""Make a result a pytree that orbax and `flax.serialization` can save."""

import dataclasses
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T", bound=type)

_FLAX = "flax.serialization"


def checkpointable(kind: T) -> T:
    """As `jax.tree_util.register_dataclass`, but a NumPy scalar, which orbax refuses, flattens to an array."""
    fields = dataclasses.fields(kind)
    static = [each.name for each in fields if each.metadata.get("static")]
    dynamic = [each.name for each in fields if each.name not in static]
    keys = [jax.tree_util.GetAttrKey(name) for name in dynamic]

    def flatten(result: Any) -> tuple[list[Any], tuple[Any, ...]]:
        children = [getattr(result, name) for name in dynamic]
        children = [np.asarray(each) if isinstance(each, np.generic) else each for each in children]
        return children, tuple(getattr(result, name) for name in static)

    def flatten_with_keys(result: Any) -> tuple[list[Any], tuple[Any, ...]]:
        children, constants = flatten(result)
        return list(zip(keys, children, strict=True)), constants

    def unflatten(constants: tuple[Any, ...], children: Any) -> Any:
        return kind(**dict(zip(dynamic + static, (*children, *constants), strict=True)))

    jax.tree_util.register_pytree_with_keys(kind, flatten_with_keys, unflatten, flatten)
    _for_flax.add(kind)
    return kind


class _FlaxRegistration:
    """flax keeps a register of its own, which this fills once the user imports flax.

    To import it here would make JAX compile every function in the process again: flax adds to the key of JAX's cache.
    """

    def __init__(self) -> None:
        self._waiting: list[type] = []

    def add(self, kind: type) -> None:
        self._waiting.append(kind)
        if module := sys.modules.get(_FLAX):
            self._register(module)
        elif self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        """As a finder on `sys.meta_path`: the usual spec, with a loader that registers after it has run."""
        if name != _FLAX or (spec := PathFinder.find_spec(name, path)) is None:
            return None
        loader: Any = spec.loader
        run = loader.exec_module

        def run_and_register(module: Any) -> None:
            run(module)
            self._register(module)

        loader.exec_module = run_and_register
        return spec

    def _register(self, module: Any) -> None:
        while self._waiting:
            module.register_serialization_state(self._waiting.pop(), _leaves_by_path, _with_leaves)


_for_flax = _FlaxRegistration()


def _leaves_by_path(result: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        if isinstance(leaf, jax.Array)
        else np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(result)
    }


def _with_leaves(target: Any, state: dict[str, Any]) -> Any:
    paths = list(_leaves_by_path(target))
    if different := sorted(state.keys() ^ set(paths)):
        raise ValueError(f"only one of the checkpoint and its target {type(target).__name__} has {different}")
    return jax.tree.unflatten(jax.tree.structure(target), [state[path] for path in paths])
