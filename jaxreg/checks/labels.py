"""The labels of data frames: matching columns by name, and refusing rows that are in different orders."""

import functools
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxreg.stored import stored

Names = tuple[str, ...] | None

_UNLABELLED = (np.ndarray, type(None), float, int, list, tuple, str, np.generic, jax.Array)


@stored
class FeatureNames(tuple[str, ...]):
    """The names of the features that a table became. With their `encoding`, they can make the same of another."""

    encoding: Any  # a `tables.encoding.Encoding`

    def __new__(cls, names: Sequence[str], encoding: Any = None) -> "FeatureNames":
        named = super().__new__(cls, names)
        named.encoding = encoding
        return named


class _LabelledArray(np.ndarray):
    feature_names: Names = None


def labelled(matrix: Any, names: Names) -> Any:
    """A NumPy or a new SciPy matrix, with names for its columns as a data frame has. No view or copy keeps them."""
    matrix = matrix if is_sparse(matrix) else matrix.view(_LabelledArray)
    matrix.feature_names = names
    return matrix


def is_sparse(X: Any) -> bool:
    if type(X) is np.ndarray:
        return False
    sparse = sys.modules.get("scipy.sparse")  # whoever made a sparse matrix has imported it
    return sparse is not None and sparse.issparse(X)


def as_frame(value: Any, name: str) -> Any:
    """A data frame or series of any library, as narwhals sees it. None for anything else."""
    if isinstance(value, _UNLABELLED) or is_sparse(value):
        return None
    import narwhals.stable.v2 as nw

    if isinstance(value, nw.DataFrame | nw.Series):
        return value
    if hasattr(type(value), "__arrow_c_array__"):  # narwhals takes Arrow's tables, but not their pieces
        import polars

        value = polars.from_arrow(value)
    try:
        frame = nw.from_native(value, pass_through=True, allow_series=True)
    except nw.exceptions.DuplicateError:
        _require_distinct(
            value.columns if nw.dependencies.is_pandas_like_dataframe(value) else value.schema.names, name
        )
        raise
    if isinstance(frame, nw.LazyFrame):
        raise ValueError(f"{name} is a lazy frame: collect it first")
    return frame if isinstance(frame, nw.DataFrame | nw.Series) else None


def wrapped(**arguments: Any) -> list[Any]:
    """Each argument, through `as_frame` where that applies. It is slow, so a fit does it once."""
    return [value if (frame := as_frame(value, name)) is None else frame for name, value in arguments.items()]


def column_names(X: Any, name: str = "X") -> Names:
    """The names of a data frame's columns, or that of a series. None for an array."""
    if (frame := as_frame(X, name)) is None:
        return getattr(X, "feature_names", None) if type(X) is _LabelledArray or is_sparse(X) else None
    if len(frame.shape) == 1:  # a row of a pandas frame is a series too, named by its number
        return (frame.name,) if frame.name and isinstance(frame.name, str) else None
    return _require_distinct(frame.columns, name)


def target_names(y: Any) -> Names:
    """Only several targets can be in the wrong order, so one has no name."""
    names = column_names(y, "y")
    return names if names and len(names) > 1 else None


def _require_distinct(labels: Sequence[Any], name: str) -> tuple[str, ...]:
    names = tuple(map(str, labels))
    if len(set(names)) < len(names):
        raise ValueError(f"{name} has more than one column named {Counter(names).most_common(1)[0][0]!r}")
    return names


@functools.lru_cache(maxsize=8)
def chosen(names: Names) -> Names:
    """The names if somebody chose them: None for pandas' default 0, 1, 2, …"""
    return names if names and any(name != str(j) for j, name in enumerate(names)) else None


def positions_of(names: Names, given: Names, what: str) -> list[int] | None:
    """Where each of `names` is among the `given` labels of `what`. None if they go by position."""
    if not names or not given or given == names or not (chosen(given) or chosen(names)):
        return None
    position = {label: j for j, label in enumerate(given)}
    if not (missing := [j for j, name in enumerate(names) if name not in position]):
        return [position[name] for name in names]
    if not chosen(given) or (not chosen(names) and len(missing) == len(names)):
        return None  # one side has only pandas' default labels
    unknown = sorted(position[label] for label in position.keys() - set(names))
    instead = f", and has {describe_columns(unknown, given)}" if unknown else ""
    raise ValueError(f"{what} lacks {describe_columns(missing, names)}{instead}")


def require_same_order(names: Names, given: Names, message: str) -> None:
    """For what cannot be reordered. `message` has a place for each set of names."""
    if names and given and names != given and (set(names) & set(given) or (chosen(names) and chosen(given))):
        raise ValueError(message.format(names, given))


def in_column_order(values: Any, names: Names, what: str) -> Any:
    """One value for each column. Those in a pandas Series or a dict are picked by their labels."""
    if isinstance(values, Mapping):
        if not names:
            raise ValueError(f"{what} is a dict, but the columns of X have no names")
        labels, values = list(values), list(values.values())
    elif not names or (labels := _index(values, what)) is None:
        return values
    positions = positions_of(names, _require_distinct(labels, what), what)
    return values if positions is None else [list(values)[j] for j in positions]


def require_aligned(**arguments: Any) -> None:
    """Refuse pandas objects that have the same row labels in different orders: they could be meant either way."""
    indexed = [(name, index) for name, value in arguments.items() if (index := _index(value, name)) is not None]
    for at, (name, index) in enumerate(indexed):
        for other_name, other in indexed[:at]:
            if len(index) == len(other) and not index.equals(other) and _same_labels(index, other):
                raise ValueError(
                    f"the index of {name} has the labels of {other_name}'s index in another order. Pass "
                    f"{name}.loc[{other_name}.index] to match rows by label, or {name}.to_numpy() to go by position"
                )


def _same_labels(index: Any, other: Any) -> bool:
    return bool(index.isin(other).all() and other.isin(index).all())


def _index(value: Any, name: str) -> Any:
    if (frame := as_frame(value, name)) is None:
        return None
    import narwhals.stable.v2 as nw

    return nw.maybe_get_index(frame)


def describe_columns(columns: Sequence[int], names: Names, most: int = 12) -> str:
    """For messages: "column 3", or "columns 'a', 'b'"."""
    names = chosen(names)
    labels = [repr(names[j]) if names else str(j) for j in columns[:most]]
    rest = f" and {len(columns) - most} more" if len(columns) > most else ""
    return f"column{'s' * (len(columns) > 1)} {', '.join(labels)}{rest}"
