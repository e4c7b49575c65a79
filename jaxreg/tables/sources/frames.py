"""Data frames of any library as polars columns, with the order of their categories."""

from collections.abc import Iterable, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from jaxreg.tables.sources.names import Header

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")  # what pandas finds among objects


class Frame:
    """A data frame, a series or a dict of columns. Only the columns that are asked for get converted."""

    def __init__(self, table: Any, source: str) -> None:
        if (arrow := nw.dependencies.get_pyarrow()) and isinstance(table, arrow.RecordBatch):
            table = arrow.table(table)  # narwhals takes Arrow's tables, but not their pieces
        if isinstance(table, list | tuple) and table and isinstance(table[0], Mapping):  # a dict for each row
            table = pl.DataFrame(table, strict=False, infer_schema_length=None)
        if not isinstance(table, Mapping):
            table = nw.from_native(table, pass_through=True, allow_series=True)
            if not isinstance(table, nw.DataFrame | nw.Series):
                raise ValueError(
                    f"{source} must be an eager data frame or a dict of columns, not {type(table).__name__}"
                )
            table = table.to_frame() if isinstance(table, nw.Series) else table
        labels = list(table if isinstance(table, Mapping) else table.columns)
        self._table = table if isinstance(table, Mapping) else table.to_native()
        self.header = Header(source, list(map(str, labels)))
        self._labels = dict(zip(self.header.names, labels, strict=True))

    def column(self, name: str) -> Any:
        """As its own library holds it."""
        return self._table[self._labels[self.header.find(name)]]

    def to_polars(self, names: Iterable[str]) -> pl.DataFrame:
        """Categories with a declared order become an `Enum`."""
        columns = [_converted(name, self.column(name)) for name in dict.fromkeys(map(self.header.find, names))]
        if other := next((each.name for each in columns if len(each) != len(columns[0])), None):
            raise ValueError(f"columns {columns[0].name!r} and {other!r} of {self.header.source} differ in length")
        return pl.DataFrame(columns)


def _converted(name: str, values: Any) -> pl.Series:
    if nw.dependencies.is_pandas_like_series(values):
        return _from_pandas(name, values.infer_objects() if values.dtype == object else values)
    if hasattr(values, "__dlpack__") and not isinstance(values, np.ndarray) and hasattr(values, "ndim"):  # as JAX's
        values = np.asarray(values)
    if isinstance(values, np.ndarray) and values.dtype == object:
        values = values.tolist()
    column = pl.Series(name, values, strict=False)
    if getattr(getattr(values, "type", None), "ordered", False):  # an Arrow dictionary
        levels = [str(level) for level in pl.Series(values.unique().dictionary).cast(pl.String)]
        return column.cast(pl.String).cast(pl.Enum(levels))
    return column


def _from_pandas(name: str, values: Any) -> pl.Series:
    """polars' own conversion needs pyarrow, forgets the order of categories, and refuses mixed objects."""
    if values.dtype.name == "category":
        levels = list(_converted(name, values.cat.categories.to_series()).cast(pl.String))
        return _coded(name, levels, values.cat.codes.to_numpy(), pl.Enum(list(dict.fromkeys(levels))))
    if values.dtype.kind in "iufb":
        if isinstance(values.dtype, np.dtype):
            return pl.Series(name, values.to_numpy())
        plain = values.to_numpy(getattr(values.dtype, "numpy_dtype", float), na_value=0)
        return pl.Series(name, plain).scatter(np.flatnonzero(values.isna()), None)
    if values.dtype.kind == "M" and not values.dtype.name.startswith(("date32", "date64")):
        times = pl.Series(name, (values.dt.tz_convert(None) if values.dt.tz else values).to_numpy("datetime64[us]"))
        return times.cast(pl.Date) if (times.dt.truncate("1d") == times).all() else times
    if values.dtype.kind == "m":
        return pl.Series(name, values.to_numpy("timedelta64[us]"))
    try:
        codes, distinct = values.factorize()
    except (TypeError, NotImplementedError):
        raise ValueError(f"column {name!r} holds lists or the like, not numbers, text or dates") from None
    column = _coded(name, list(map(str, distinct.tolist())), codes, pl.String())
    if distinct.inferred_type == "date":
        return column.str.slice(0, 10).str.to_date()
    return column.cast(pl.Float64) if distinct.inferred_type in _NUMBERS else column


def _coded(name: str, texts: list[str], codes: np.ndarray, dtype: pl.DataType) -> pl.Series:
    """A code of −1 is null."""
    return pl.Series(name, [None, *texts], dtype)[codes.astype(np.int64) + 1]
