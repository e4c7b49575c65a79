"""Predictions as CSV."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import polars as pl

from jaxreg.core.progress import progress
from jaxreg.tables import saving
from jaxreg.tables.cells.text import as_text
from jaxreg.tables.model import Model
from jaxreg.tables.predictor import Predictor
from jaxreg.tables.sources.table import Table

COLUMN = "prediction"


def write_predictions(model: Model, table: Table, out: Path | None, keep: Sequence[str] = ()) -> list[str]:
    """Write one row for each row of `table`, to `out` or to stdout. Returns notes on what was assumed."""
    keep = table.header.find_all(keep)
    if COLUMN in keep:
        raise ValueError(f"cannot keep a column named {COLUMN!r} beside the new one")
    predictor = Predictor(model)
    names = _escape_formulas(pl.Series([*keep, COLUMN]))
    header = names.to_frame().transpose().write_csv(include_header=False).encode()
    with (
        saving.replacing(out) if out else nullcontext(sys.stdout.buffer) as file,
        progress("Predicting", show=bool(out) or not sys.stdout.isatty()) as advance,
    ):
        for block, values in predictor.blocks(table, also=keep):
            kept = [_escape_formulas(as_text(block.cells.get_column(name))) for name in keep]
            rows = pl.DataFrame([*kept, pl.Series(COLUMN, values)]).write_csv(include_header=False)
            file.write(header + rows.encode())
            header = b""  # held back until here, so that a bad table writes nothing
            advance(block.progress)
        file.write(header)
        file.flush()
    return predictor.notes()


def _escape_formulas(text: pl.Series) -> pl.Series:
    """A leading apostrophe stops a spreadsheet from running a cell as a formula."""
    cell = pl.first()
    is_formula = cell.str.contains(r"^\s*[-=+@]") & ~cell.str.contains(r"^\s*[-+][0-9.,]*([eE][-+]?[0-9]+)?$")
    return text.to_frame().select(pl.when(is_formula).then("'" + cell).otherwise(cell).alias(text.name)).to_series()
