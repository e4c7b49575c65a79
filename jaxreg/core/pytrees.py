"""Make a result a pytree that orbax and `flax.serialization` can save."""

import dataclasses
from contextlib import suppress
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T", bound=type)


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
    # flax keeps a register of its own. It is optional, and one that is too old for this JAX fails in many ways.
    with suppress(Exception):
        from flax import serialization

        serialization.register_serialization_state(kind, _leaves_by_path, _with_leaves)
    return kind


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
