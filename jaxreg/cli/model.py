"""A fitted model with its encoding: the model file, and predictions from a table."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

import jaxreg
from jaxreg.cli import files, missing
from jaxreg.cli.cells import CellReader, Kind
from jaxreg.cli.encoding import BATCH_CELLS, UNSEEN, Date, Encoding, Number, slices
from jaxreg.cli.headers import Known
from jaxreg.cli.levels import folded, levels_in
from jaxreg.cli.names import counted, listed
from jaxreg.cli.options import DateOrder, Decimal, ModelName, Reading
from jaxreg.cli.tables import Block, Table, open_files, open_frame, read_ahead

FORMAT = "jaxreg-model"
VERSION = 2  # adds only keys with defaults, which mean what version 1 did


class _Stamp(msgspec.Struct, frozen=True):
    format: str
    version: int


class Model(_Stamp, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What `jaxreg fit` saves. `coef` maps each feature's name to its coefficient."""

    model: ModelName
    target: str
    log_target: bool
    lam: float
    l1_ratio: float
    n_rows: int
    intercept: float
    coef: dict[str, float]
    encoding: Encoding
    columns: tuple[str, ...] = ()  # of the training table, in order
    header: bool = True  # whether it had one

    def __post_init__(self) -> None:
        if self.coef.keys() != {name for name, _ in self.encoding.features()}:
            raise ValueError("the coefficients do not match the encoding")

    def __repr__(self) -> str:
        return f"Model({self.model}, target={self.target!r}, features={len(self.coef)}, lam={self.lam:g})"

    def predict(
        self,
        table: Any,
        *,
        separator: str | None = None,
        encoding: str | None = None,
        decimal: Decimal | None = None,
        dates: DateOrder | None = None,
        header: bool | None = None,
        missing_codes: Sequence[str | float] = (),
    ) -> np.ndarray:
        """(rows,) predictions for a file, a glob, a data frame or a dict of columns, matched by name.

        Warns of what it had to assume, as for a level that training did not see.
        """
        if isinstance(missing_codes, str):
            raise TypeError(f"missing_codes must be a list, as in [{missing_codes!r}]")
        reading = Reading(separator, encoding, decimal, dates, header, tuple(missing_codes))
        is_path = isinstance(table, str | os.PathLike)
        predictor = Predictor(self)
        blocks = predictor.blocks(self.open_files([table], reading) if is_path else open_frame(table, reading))
        predictions = np.concatenate([np.empty(0), *(values for _, values in blocks)])
        for note in predictor.notes():
            warnings.warn(note, jaxreg.JaxregWarning, stacklevel=2)
        return predictions

    def open_files(self, patterns: Sequence[str | os.PathLike[str]], reading: Reading) -> Table:
        """The table to predict from. Columns with no header are named as those of training."""
        return open_files(patterns, reading, Known(self.columns, self.target, self.header))

    def save(self, path: str | os.PathLike[str]) -> None:
        files.write(Path(path), msgspec.json.format(msgspec.json.encode(self)) + b"\n")


def load(path: str | os.PathLike[str]) -> Model:
    """The model in a file that `jaxreg fit --out` wrote."""
    content = Path(path).read_bytes()
    try:
        stamp = msgspec.json.decode(content, type=_Stamp)
        if stamp.format == FORMAT and 1 <= stamp.version <= VERSION:
            return msgspec.json.decode(content, type=Model)
    except msgspec.DecodeError as error:
        raise ValueError(f"{path} is not a jaxreg model file: {error}") from None
    raise ValueError(f"{path} is version {stamp.version} of {stamp.format!r}; this jaxreg reads {FORMAT} 1 and 2")


class Predictor:
    """Predicts block by block, and keeps count of what it had to assume."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._coef = np.array([model.coef[name] for name, _ in model.encoding.features()])
        self._filled: Counter[str] = Counter()
        self._unseen: Counter[str] = Counter()
        self._unseen_example: dict[str, str | None] = {}
        self._assumed_units: dict[str, str] = {}
        self._recased: dict[str, str] = {}
        numbers = model.encoding.numbers
        self._ranges = {c.name: c.range for c in numbers if isinstance(c, Number) and c.range}
        self._check = missing.CodeCheck([c.name if c.name in self._ranges else None for c in numbers])
        ends = np.reshape([self._ranges.get(c.name, (0, 0)) for c in numbers], (-1, 2))
        self._check.add(np.linspace(ends[:, 0], ends[:, 1], 10, axis=1))  # for even one row to stand out against

    def blocks(self, table: Table, also: Sequence[str] = ()) -> Iterator[tuple[Block, np.ndarray]]:
        """Each block, with the columns in `also` among its cells, and its (rows,) predictions."""
        encoding = self.model.encoding
        kinds: dict[str, Kind] = {c.name: "date" if isinstance(c, Date) else "number" for c in encoding.numbers}
        orders = {c.name: c.order for c in encoding.numbers if isinstance(c, Date) and c.order}
        units = {c.name: c.unit for c in encoding.numbers if isinstance(c, Number)}
        given = missing.by_column(table.reading.missing_codes, table.header, (c.name for c in encoding.columns))
        codes = {c.name: each for c in encoding.columns if (each := c.missing_codes + given.get(c.name, ()))}
        reader = CellReader(table.reading, codes, orders, units)
        self._assumed_units = reader.assumed_units
        names = dict.fromkeys([*kinds, *(column.name for column in encoding.categories), *also])
        for block in read_ahead(table.blocks(list(names))):
            cleared = reader.cleared(block)
            raw = self._raw(cleared, reader.read(cleared, kinds))
            self._check.add(raw[: len(kinds)])
            parts = slices(raw.shape[1], 1 + BATCH_CELLS // len(self._coef))
            values = self.model.intercept + np.concatenate(
                [encoding.matrix(raw[:, part]) @ self._coef for part in parts]
            )
            yield block, np.exp(values) if self.model.log_target else values

    def notes(self) -> list[str]:
        notes = []
        if filled := +self._filled:
            where = listed(f"{name} ({counted(rows, 'row')})" for name, rows in filled.items())
            notes.append(f"Missing numbers, where training had none, got the training mean: {where}.")
        if self._assumed_units:
            where = listed(f"{name} ({unit})" for name, unit in self._assumed_units.items())
            notes.append(f"Numbers with no unit were taken to be in the unit of training: {where}.")
        if found := self._check.findings(lambda name, x: self._ranges[name][0] <= x <= self._ranges[name][1]):
            notes.append("{}. Pass --missing-codes {} if so.".format(*found))
        if self._recased:
            where = listed(f"{name} (such as {text!r})" for name, text in self._recased.items())
            notes.append(f"Levels in another letter case were read as those of training: {where}.")
        if self._unseen:
            examples = {name: "missing" if x is None else f"such as {x!r}" for name, x in self._unseen_example.items()}
            where = listed(f"{name} ({counted(rows, 'row')}, {examples[name]})" for name, rows in self._unseen.items())
            notes.append(f"Levels that training did not see count as the training average: {where}.")
        return notes

    def _raw(self, block: Block, measured: pl.DataFrame) -> np.ndarray:
        columns = [column.to_numpy() for column in measured]
        for number, values in zip(self.model.encoding.numbers, columns, strict=True):
            if not number.flag_missing:
                self._filled[number.name] += int(np.isnan(values).sum())
        for category in self.model.encoding.categories:
            known = {text: code for code, text in enumerate(category.levels)}
            levels, positions = levels_in(block.cells.get_column(category.name), category.letter_case == "ignore")
            if category.letter_case == "report":
                any_case = {folded(text): code for text, code in known.items()}
                for text in sorted(x for x in levels if x and x not in known and folded(x) in any_case):
                    known[text] = any_case[folded(text)]
                    self._recased.setdefault(category.name, text)
            codes = np.array([known.get(text, UNSEEN) for text in levels], dtype=float)[positions]
            if (unseen := codes == UNSEEN).any():
                self._unseen[category.name] += int(unseen.sum())
                self._unseen_example.setdefault(category.name, levels[positions[unseen.argmax()]])
            columns.append(codes)
        return np.stack(columns)
