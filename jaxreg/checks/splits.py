"""Which rows each split of a cross-validation trains on, and which it holds out."""

import numbers
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxreg.checks.options import require_count
from jaxreg.checks.shuffling import shuffled_folds
from jaxreg.core.arrays import Array, is_traced, namespace, take


class Splits(NamedTuple):
    """Rows fall into K parts that no split divides."""

    labels: np.ndarray  # (n,) each row's part
    parts: int
    uses: np.ndarray | None = None  # (S, 2, K) copies of each part in training and test; None holds out each in turn

    @property
    def length(self) -> int:
        return self.parts if self.uses is None else len(self.uses)

    def split(self, index: Any, dtype: Any) -> tuple[Array, Array]:
        """Copies (K,) of each part in the training set and in the test set; `index` may be traced."""
        if self.uses is not None:
            train, test = take(self.uses, index).astype(dtype)
            return train, test
        test = (namespace(index).arange(self.parts) == index).astype(dtype)
        return 1 - test, test


def read_folds(folds: Any, n: int, seed: int) -> Splits:
    """From a count, "loo", a label for each row, or (train, test) pairs of row numbers."""
    if isinstance(folds, str):
        if folds != "loo":
            raise ValueError(
                f'unknown folds {folds!r}: give a count, a label for each row, (train, test) pairs or "loo"'
            )
        folds = np.arange(n)
    if isinstance(folds, numbers.Number):
        count = require_count(folds, "folds", least=2)
        if count > n:
            raise ValueError(f"folds={count} is more than the {n} rows")
        return Splits(shuffled_folds(n, count, require_count(seed, "seed", least=0)), count)
    if hasattr(folds, "get_n_splits"):
        raise ValueError("folds takes a splitter's pairs, not the splitter: pass splitter.split(X)")
    if isinstance(folds, Iterator):
        folds = list(folds)
    if is_traced(folds[:1] if isinstance(folds, list | tuple) else folds):
        raise ValueError("folds set the shapes of the computation, so they cannot be traced: close over them")
    if isinstance(folds, list | tuple) and folds and isinstance(folds[0], list | tuple):
        return _from_pairs(folds, n)
    return _from_labels(np.asarray(folds), n)


def as_labels(given: Any) -> np.ndarray:
    """A list keeps its objects, since NumPy would turn the numbers of a mixed one into text."""
    return np.asarray(given, object if isinstance(given, list | tuple) else None)


def encode_labels(labels: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in sorted order, and (n,) the position among them of each row's."""
    if labels.dtype.kind == "i" and len(labels) and int(labels.max()) - int(labels.min()) < len(labels):
        steps = labels.astype(int, copy=False) - labels.min()  # counting is ten times as quick as sorting
        is_used = np.bincount(steps) > 0
        return np.flatnonzero(is_used) + labels.min(), (is_used.cumsum() - 1)[steps]
    try:
        if labels.dtype.kind in "OU":  # sorting every row's text takes ten times as long as hashing it
            rows = labels.tolist()
            position = {label: j for j, label in enumerate(sorted(set(rows)))}
            names, codes = np.fromiter(position, object), np.fromiter(map(position.__getitem__, rows), int, len(rows))
        else:
            names, codes = np.unique(labels, return_inverse=True)
        missing = (names != names) | np.equal(names, None)  # type: ignore[call-overload]
    except TypeError:
        raise ValueError(f"{name} has labels that are missing or of mixed types") from None
    if missing.any():
        raise ValueError(f"{name} has a missing label at row {np.argmax(missing[codes])}")
    return names, codes


def _from_labels(labels: np.ndarray, n: int) -> Splits:
    if labels.shape != (n,):
        raise ValueError(f"folds must be a count, (train, test) pairs, or {n} labels, but has shape {labels.shape}")
    names, labels = encode_labels(labels, "folds")
    if len(names) < 2:
        raise ValueError("folds must have at least 2 different labels")
    return Splits(labels, len(names))


def _from_pairs(pairs: Any, n: int) -> Splits:
    labels, sets = np.zeros(n, int), []
    for position, pair in enumerate(pairs):
        if len(pair) != 2:
            raise ValueError(f"folds[{position}] must be a (train, test) pair")
        train, test = (_copies(rows, n, f"folds[{position}]") for rows in pair)
        if (both := np.flatnonzero(train * test)).size:
            raise ValueError(f"folds[{position}] has row {both[0]} in both its training and its test set")
        for copies in (train, test):  # divide each part by how often this set uses its rows
            codes = labels * (copies.max() + 1) + copies
            labels = (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
            sets.append(copies.astype(np.min_scalar_type(copies.max())))
    _, examples = np.unique(labels, return_index=True)  # the rows of a part are all used alike
    return Splits(labels, len(examples), np.stack([copies[examples] for copies in sets]).reshape(len(pairs), 2, -1))


def _copies(rows: Any, n: int, name: str) -> np.ndarray:
    rows = np.asarray(rows)
    if rows.dtype == bool and rows.shape == (n,):
        rows = np.flatnonzero(rows)
    if not rows.size:
        raise ValueError(f"{name} has an empty training or test set")
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= n:
        raise ValueError(f"{name} must hold row numbers from 0 to {n - 1}")
    return np.bincount(rows.astype(int), minlength=n)
