"""New rows, read as those of training were, with notes on what had to be assumed."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from jaxreg.tables.cells import missing
from jaxreg.tables.cells.kinds import Kind
from jaxreg.tables.cells.levels import levels_in, lower_case
from jaxreg.tables.cells.reader import CellReader
from jaxreg.tables.cells.undeclared_codes import CodeCheck
from jaxreg.tables.encoding import Date, Encoding, Number
from jaxreg.tables.formulas.steps import Step
from jaxreg.tables.matrices import UNSEEN
from jaxreg.tables.messages import counted, listed, option
from jaxreg.tables.sources.table import Block, Table


class NewRows:
    """Reads the columns of an encoding, block by block, and keeps count of what it had to assume."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self._filled: Counter[str] = Counter()
        self._unseen: Counter[str] = Counter()
        self._unseen_example: dict[str, str | None] = {}
        self._assumed_units: dict[str, str] = {}
        self._recased: dict[str, str] = {}
        numbers = encoding.numbers
        self._ranges = {c.name: c.range for c in numbers if isinstance(c, Number) and c.range}
        self._check = CodeCheck([c.name if c.name in self._ranges else None for c in numbers])
        ends = np.reshape([self._ranges.get(c.name, (0, 0)) for c in numbers], (-1, 2))
        # The check needs ordinary values to compare a code with, which a table of one row lacks: use training's.
        self._check.add(np.linspace(ends[:, 0], ends[:, 1], 10, axis=1))

    def blocks(self, table: Table, also: Sequence[str] = ()) -> Iterator[tuple[Block, np.ndarray]]:
        """Each block, with the columns in `also` among its cells, and the `raw` that `Encoding.matrix` takes."""
        encoding = self.encoding
        kinds: dict[str, Kind] = {c.name: "date" if isinstance(c, Date) else "number" for c in encoding.numbers}
        orders = {c.name: c.order for c in encoding.numbers if isinstance(c, Date) and c.order}
        units = {c.name: c.unit for c in encoding.numbers if isinstance(c, Number)}
        given = missing.by_column(table.reading.missing_codes, table.header, (c.name for c in encoding.columns))
        codes = {c.name: each for c in encoding.columns if (each := c.missing_codes + given.get(c.name, ()))}
        reader = CellReader(table.reading, codes, orders, units)
        self._assumed_units = reader.assumed_units
        names = dict.fromkeys([*kinds, *(column.name for column in encoding.categories), *also])
        for block in table.ahead(table.blocks(list(names))):
            cleared = reader.cleared(block)
            raw = self._raw(cleared, reader.read(cleared, kinds))
            self._check.add(raw[: len(kinds)])
            yield block, raw

    def count_unseen(self, name: str, rows: int, example: str | None) -> None:
        self._unseen[name] += rows
        self._unseen_example.setdefault(name, example)

    def notes(self) -> list[str]:
        notes = []
        if filled := +self._filled:
            where = listed(f"{name} ({counted(rows, 'row')})" for name, rows in filled.items())
            notes.append(f"Missing numbers, where training had none, got the training mean: {where}.")
        if self._assumed_units:
            where = listed(f"{name} ({unit})" for name, unit in self._assumed_units.items())
            notes.append(f"Numbers with no unit were taken to be in the unit of training: {where}.")
        if found := self._check.findings(lambda name, x: self._ranges[name][0] <= x <= self._ranges[name][1]):
            sentence, codes = found
            notes.append(f"{sentence}. Pass {option('missing_codes', codes)} if so.")
        if self._recased:
            where = listed(f"{name} (such as {text!r})" for name, text in self._recased.items())
            notes.append(f"Levels in another letter case were read as those of training: {where}.")
        if self._unseen:
            examples = {name: "missing" if x is None else f"such as {x!r}" for name, x in self._unseen_example.items()}
            where = listed(f"{name} ({counted(rows, 'row')}, {examples[name]})" for name, rows in self._unseen.items())
            but = ", and fail a comparison with text" if self._compares_text() else ""
            notes.append(f"Levels that training did not see count as the training average{but}: {where}.")
        return notes

    def _compares_text(self) -> bool:
        variables = self.encoding.formula.variables if self.encoding.formula else []
        return any(isinstance(x, Step) and x.function == "in" for each in variables for x in each.expression)

    def _raw(self, block: Block, quantitative: pl.DataFrame) -> np.ndarray:
        columns = [column.to_numpy() for column in quantitative]
        for number, values in zip(self.encoding.numbers, columns, strict=True):
            if number.mean is None and (gaps := np.isnan(values)).any():
                raise ValueError(
                    f"{block.cell(int(gaps.argmax()), number.name)}: this model needs a number in every row"
                )
            if not number.flag_missing:
                self._filled[number.name] += int(np.isnan(values).sum())
        for category in self.encoding.categories:
            known = {text: code for code, text in enumerate(category.levels)}
            levels, positions = levels_in(block.cells.get_column(category.name), category.letter_case == "ignore")
            if category.letter_case == "report":
                any_case = {lower_case(text): code for text, code in known.items()}
                for text in sorted(x for x in levels if x and x not in known and lower_case(x) in any_case):
                    known[text] = any_case[lower_case(text)]
                    self._recased.setdefault(category.name, text)
            codes = np.array([known.get(text, UNSEEN) for text in levels], dtype=float)[positions]
            if (unseen := codes == UNSEEN).any():
                self.count_unseen(category.name, int(unseen.sum()), levels[positions[unseen.argmax()]])
            columns.append(codes)
        return np.stack(columns)
