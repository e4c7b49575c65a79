"""Predictions as CSV."""

import itertools
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import polars as pl

from jaxreg.core.progress import progress
from jaxreg.tables import saving
from jaxreg.tables.cells.text import as_text
from jaxreg.tables.model import Model
from jaxreg.tables.predictor import Interval, Predictor
from jaxreg.tables.sources.table import Table

COLUMN = "prediction"


def write_predictions(
    model: Model, table: Table, out: Path | None, keep: Sequence[str] = (), interval: Interval | None = None
) -> list[str]:
    """Write one row for each row of `table`, to `out` or to stdout. Returns notes on what was assumed."""
    keep = table.header.find_all(keep)
    predictor, new = Predictor(model, interval), [COLUMN, "lower", "upper"] if interval else _output_names(model)
    if both := set(keep) & set(new):
        raise ValueError(f"cannot keep a column named {min(both)!r} beside the new one")
    names = _escape_formulas(pl.Series([*keep, *new]))
    header = names.to_frame().transpose().write_csv(include_header=False).encode()
    with (
        saving.replacing(out) if out else nullcontext(sys.stdout.buffer) as file,
        progress("Predicting", show=bool(out) or not sys.stdout.isatty()) as advance,
    ):
        for block, values in predictor.blocks(table, also=keep):
            kept = [_escape_formulas(as_text(block.cells.get_column(name))) for name in keep]
            predicted = pl.DataFrame(values, orient="row").fill_nan(None)
            rows = pl.DataFrame([*(x.alias(f"kept {x.name}") for x in kept), *predicted]).write_csv(
                include_header=False
            )
            file.write(header + rows.encode())
            header = b""  # held back until here, so that a bad table writes nothing
            advance(block.progress)
        file.write(header)
        file.flush()
    return predictor.notes()


def _output_names(model: Model) -> list[str]:
    """Several fits or targets each get a column."""
    axes = [model.fit_labels] if model.fit_labels else [tuple(map(str, range(size))) for size in model.fits]
    return ["_".join([COLUMN, *labels]) for labels in itertools.product(*axes, *filter(None, [model.targets]))]


def _escape_formulas(text: pl.Series) -> pl.Series:
    """A leading apostrophe stops a spreadsheet from running a cell as a formula."""
    cell = pl.first()
    is_formula = cell.str.contains(r"^\s*[-=+@]") & ~cell.str.contains(r"^\s*[-+][0-9.,]*([eE][-+]?[0-9]+)?$")
    return text.to_frame().select(pl.when(is_formula).then("'" + cell).otherwise(cell).alias(text.name)).to_series()
