"""Options that were given for a table's columns or a formula's terms, spread over the features that those become."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from jaxreg.core.arrays import is_traced
from jaxreg.tables.encoding import Encoding
from jaxreg.tables.messages import counted, listed
from jaxreg.tables.sources.names import normalised


def options_by_feature(given: dict[str, Any], encoding: Encoding, columns: list[str] | None) -> dict[str, Any]:
    """`columns` are those of a frame, for values that go by position. None for a formula."""
    by_feature, options = _ByFeature(encoding, columns), {}
    for name in ("penalty_factor", "standardize"):
        if given.get(name) is not None:
            options[name] = by_feature(given[name], name)
    if isinstance(bounds := given.get("bounds"), tuple | list):
        options["bounds"] = tuple(by_feature(each, "bounds") for each in bounds)
    if hasattr(penalty := given.get("penalty"), "with_labels"):
        options["penalty"] = given["penalty"].with_labels(by_feature.groups(getattr(penalty, "labels", None)))
    return options


class _ByFeature:
    """Gives each feature the value of its column or its term."""

    def __init__(self, encoding: Encoding, columns: list[str] | None) -> None:
        self._features, self._columns = list(encoding.features()), columns
        self._terms = list(dict.fromkeys(feature.term for feature in self._features))

    def __call__(self, values: Any, what: str) -> Any:
        """A list for the features; or a dict if some have no value, for the fit to refuse or to fill in."""
        if nw.dependencies.is_pandas_like_series(values):
            values = dict(values.items()) if any(isinstance(x, str) for x in values.index) else values.to_numpy()
        if isinstance(values, Mapping):
            found = self._by_name(values, what)
            return list(found.values()) if len(found) == len(self._features) else found
        if values is None or isinstance(values, str) or not (isinstance(values, list | tuple) or np.ndim(values)):
            return values
        keys = self._columns or self._terms
        if len(values) == len(self._features) and (not self._columns or len(values) != len(keys)):
            return values
        if len(values) != len(keys):
            kind = counted(len(keys), "column" if self._columns else "term")
            raise ValueError(
                f"{what} has {counted(len(values), 'value')}, but there are {kind}, which make "
                f"{counted(len(self._features), 'feature')}. Give one for each of either, or a dict by name"
            )
        position = {key: at for at, key in enumerate(keys)}
        order = [position[feature.term] for feature in self._features]
        return values[np.array(order)] if is_traced(values) and hasattr(values, "shape") else [values[x] for x in order]

    def groups(self, labels: Any) -> list[int]:
        """A number for each feature's group. A term that has no label is a group of its own."""
        by_feature = {} if labels is None else self(labels, "the penalty's labels")
        by_name = (
            by_feature
            if isinstance(by_feature, dict)
            else dict(zip((x.name for x in self._features), by_feature, strict=True))
        )
        keys = [(True, by_name[x.name]) if x.name in by_name else (False, x.term) for x in self._features]
        numbers: dict[Any, int] = {}
        return [numbers.setdefault(key, len(numbers)) for key in keys]

    def _by_name(self, values: Mapping[Any, Any], what: str) -> dict[str, Any]:
        """A feature goes by its own name, or else its term's, or else that of the one column that it is made from."""
        given, found = {normalised(str(key)): value for key, value in values.items()}, {}
        known = set(self._columns or ())
        for feature in self._features:
            keys = [feature.name, feature.term, *feature.columns * (len(feature.columns) == 1)]
            known.update(keys, feature.columns)
            if (key := next((key for key in keys if key in given), None)) is not None:
                found[feature.name] = given[key]
        if len(found) < len(self._features) and (unknown := [key for key in given if key not in known]):
            terms = listed(map(repr, self._terms), 20)
            raise ValueError(f"{unknown[0]!r} in {what} is not a column, a term or a feature. The terms are {terms}")
        return found
