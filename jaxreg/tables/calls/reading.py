"""A data frame as a training table. Its types are trusted, where the cells of a file have to be judged."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl

from jaxreg.checks.frames import as_numbers
from jaxreg.checks.labels import labelled
from jaxreg.checks.weights import read_weights
from jaxreg.core.arrays import is_traced
from jaxreg.status import JaxregWarning, warn
from jaxreg.tables.cells.kinds import SAMPLE_CELLS
from jaxreg.tables.cells.numerals import ANY_NUMBER, FEW_LEVELS
from jaxreg.tables.cells.text import stripped
from jaxreg.tables.encoding import Encoding
from jaxreg.tables.messages import counted, listed, options_spelled
from jaxreg.tables.new_rows import NewRows
from jaxreg.tables.options import DataOptions
from jaxreg.tables.sources.frames import Frame
from jaxreg.tables.sources.table import Table
from jaxreg.tables.sources.typed import TypedTable
from jaxreg.tables.training.roles import assign_roles
from jaxreg.tables.training.whole import WholeTable, formula_roles, read_formula

_WHOLE_NUMBER = r"^-?[0-9]+$"


def read_frame(frame: Frame, formula: str | None, reserved: list[str], weights: Any, intercept: bool) -> WholeTable:
    """Learn the encoding, and warn of what was left out or assumed. Other options have taken the `reserved` columns."""
    options = DataOptions(formula=formula, clusters=tuple(reserved))
    parsed = None if formula is None else read_formula(frame.header, options)
    names = parsed.target_columns + parsed.feature_columns if parsed else frame.header.names
    cells = frame.to_polars(name for name in names if parsed or name not in reserved)
    if not cells.height:
        raise ValueError(f"{frame.header.source} has no rows")
    weights = None if weights is None or is_traced(weights) else _read_weights(weights, cells.height)
    gaps = {
        x.name: (x.fill_nan(None) if x.dtype.is_float() else x).is_null().to_numpy() for x in frame.to_polars(reserved)
    }
    with _without_options():
        table, options = _as_typed(cells, frame.header.source)
        roles = (
            formula_roles(table, options, parsed, asks=False) if parsed else assign_roles(table, options, asks=False)
        )
        training = WholeTable(table, options, roles, parsed, None, weights, intercept, gaps)
        list(training.first_pass())
    for note in _notes(training, cells.schema):
        warn(note, JaxregWarning)
    return training


def design_of(encoding: Encoding, table: Any) -> Any:
    """The design matrix of new rows, with a warning for each thing that had to be assumed."""
    rows = NewRows(encoding)
    with _without_options():
        cells = Frame(table, "X").to_polars(column.name for column in encoding.columns)
        opened = Table([TypedTable("X", cells, first_row=0)], DataOptions())
        raw = np.concatenate([np.empty((len(encoding.columns), 0)), *(raw for _, raw in rows.blocks(opened))], axis=1)
        X = encoding.matrix(raw, may_be_sparse=True, on_unseen=rows.count_unseen)
    for note in rows.notes():
        warn(note, JaxregWarning)
    return X


def read_targets(encoding: Encoding, table: Any) -> np.ndarray:
    """The left side of the formula, in new rows."""
    from jaxreg.tables.formulas.parsing import parse

    assert encoding.formula is not None
    frame = Frame(table, "the data frame")
    parsed = parse(encoding.formula.text, frame.header, only_targets=True)
    with _without_options():
        opened, options = _as_typed(frame.to_polars(parsed.target_columns), frame.header.source)
        roles = formula_roles(opened, options, parsed, asks=False)
        targets = WholeTable(opened, options, roles, parsed).read_targets()
    return targets[0] if len(targets) == 1 else labelled(targets.T, tuple(encoding.formula.targets))


def _read_weights(weights: Any, n: int) -> np.ndarray:
    """A gap counts as 0 here. The fit refuses it, unless its row is dropped."""
    weights = np.asarray(as_numbers(weights, "sample_weight"), float)
    if not (weights := read_weights(np.where(np.isnan(weights), 0, weights), n)[0]).any():
        raise ValueError("sample_weight is zero for every row")
    return weights


def _as_typed(cells: pl.DataFrame, source: str) -> tuple[Table, DataOptions]:
    numeric = tuple(column.name for column in cells if column.dtype.is_numeric())
    options = DataOptions(target=None, numeric=numeric, categorical=tuple(x.name for x in cells if _are_labels(x)))
    return Table([TypedTable(source, cells, first_row=0)], options), options


def _are_labels(column: pl.Series) -> bool:
    """Whether text is meant as categories, though a file's cells like it would be taken for numbers.

    No reader of files leaves a column of whole numbers as text, so the user has made it so. And a few numbers beside
    something else, as in 1, 2 and 3+, cannot be read as numbers.
    """
    if column.dtype != pl.String or not (first := set(column.head(SAMPLE_CELLS).to_list()) - {None}):
        return False
    if all(re.match(_WHOLE_NUMBER, text) for text in first) and column.str.contains(_WHOLE_NUMBER).all():
        return True
    if len(first) > FEW_LEVELS or not any(re.fullmatch(r"-?[0-9.]+", text) for text in first):
        return False
    return not stripped(pl.Series(list(first))).str.contains(ANY_NUMBER).all()


@contextmanager
def _without_options() -> Iterator[None]:
    """The readers' errors end by suggesting options of the command line, which a fit in Python does not have."""
    try:
        with options_spelled(lambda name, value: "\0"):
            yield
    except ValueError as error:
        advice = ". Convert the column to numbers, dates or categories, or leave it out"
        raise ValueError(re.sub(r"[,.;] [^,.;\0]*\0.*", advice, str(error))) from None


def _notes(training: WholeTable, schema: pl.Schema) -> Iterator[str]:
    encoding = training.encoding
    if encoding.formula and (dropped := encoding.formula.dropped_rows):
        rows = counted(dropped + training.raw.shape[1], "row")
        yield f"dropped {dropped:,} of {rows} for a gap in {training.describe_gaps()}"
    if left_out := training.left_out():
        reasons = listed(f"{name} ({reason})" for name, reason in left_out.items())
        yield f"left out {reasons}. To keep a column of text, make it categorical, or name it in a formula"
    if filled := [column.name for column in encoding.numbers if column.flag_missing]:
        yield f"filled the gaps in {listed(filled)} with the mean, and added an indicator of them"
    if converted := [column.name for column in encoding.numbers if schema.get(column.name) == pl.String]:
        yield f"read the text in {listed(converted)} as numbers or dates. For indicators, make a column categorical"
