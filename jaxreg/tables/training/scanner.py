"""One pass over a training table: the rows that can be used, as blocks of floats."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import polars as pl

from jaxreg.tables.cells.levels import levels_in, require_one_case
from jaxreg.tables.cells.missing import as_numbers, by_column
from jaxreg.tables.cells.reader import CellReader, UnreadableCell
from jaxreg.tables.cells.undeclared_codes import CodeCheck
from jaxreg.tables.encoding import MAX_FEATURES
from jaxreg.tables.messages import option
from jaxreg.tables.options import DataOptions
from jaxreg.tables.sources.table import Block, Table
from jaxreg.tables.training.roles import Roles
from jaxreg.tables.training.totals import TotalsCheck

MAX_LEVELS = 1000

# A raw block holds rows that are parsed but not yet encoded. It is (3 + columns, rows): the target, the weight, the
# key (the time or group by which rows are held out), the numbers and dates, then the code of each text column's level.
TARGET, WEIGHT, KEY, FIRST_COLUMN = range(4)


# Given the name of a task, a context whose value is called with the fraction done.
ShowProgress = Callable[[str], AbstractContextManager[Callable[[float], None]]]


class Scanner:
    """Reads a training table as raw blocks, as often as asked. A level keeps its code from one pass to the next."""

    def __init__(self, table: Table, options: DataOptions, roles: Roles, progress: ShowProgress | None = None) -> None:
        self._progress = progress or (lambda task: nullcontext(lambda fraction: None))
        self.table, self.options, self.roles = table, options, roles
        kinds = self.roles.features
        self.numbers = [name for name in kinds if kinds[name] != "text"]
        # For each text column, a code for each level, in the order met.
        self.codes: dict[str, dict[str | None, int]] = {name: {} for name in kinds if kinds[name] == "text"}
        self.dropped: Counter[str] = Counter()  # how many rows, by reason
        self.used: list[np.ndarray] = []  # for each block, which rows were not dropped; only if there are clusters
        self.reader = CellReader(options, self.roles.missing_codes)
        self.ranges: dict[str, tuple[float, float]] = {}  # of the numbers, once a pass is complete

    def overflowed(self, name: str) -> bool:
        """Whether a text column has too many levels to go on counting them."""
        return len(self.codes[name]) > (MAX_FEATURES if name in self.roles.categorical else MAX_LEVELS)

    def blocks(self, task: str) -> Iterator[np.ndarray]:
        """One pass over the table. `task` names it in the progress bar."""
        roles = self.roles
        totals = TotalsCheck(roles.target or next(iter(self.numbers), "")) if roles.asks else None
        texts = [*self.codes, *filter(None, [roles.group])]
        floats = [name for name, kind in roles.quantitative.items() if kind == "number" and name not in texts]
        blocks = self.table.blocks(
            list(dict.fromkeys([*roles.quantitative, *texts])),
            lambda part: floats if self.reader.has_decimal_point(part) else (),
        )
        real = by_column(self.options.real_values, self.table.header, roles.quantitative)
        names = (roles.target, roles.weights, roles.order_by, *self.numbers)
        check = CodeCheck([name if roles.quantitative.get(name or "") == "number" else None for name in names])
        self.dropped.clear()
        self.used.clear()
        with self._progress(task) as advance:
            for block in map(self.reader.cleared, self.table.ahead(blocks)):
                quantitative = self._quantitative(block)
                if totals and totals.target:
                    totals.add(block, quantitative)
                if (raw := self._raw(block, quantitative)).size:
                    if roles.asks and not self.ranges:
                        check.add(raw[: len(names)])
                    if self.options.log_target:
                        raw[TARGET] = np.log(raw[TARGET])
                    yield raw
                advance(block.progress)
        if not totals:
            return
        totals.check()
        if found := check.findings(lambda name, value: value in as_numbers(real.get(name, ()))):
            sentence, items = found
            raise ValueError(
                f"{sentence}. Pass {option('missing_codes', items)} if so, or else {option('real_values', items)}"
            )
        self.ranges = self.ranges or check.ranges()

    def _quantitative(self, block: Block) -> pl.DataFrame:
        roles = self.roles
        try:
            quantitative = self.reader.read(block, roles.quantitative)
        except UnreadableCell as error:
            if error.column in (roles.target, roles.weights, roles.order_by):
                raise
            raise ValueError(
                f"{error}. Correct the cell, or name the column in {option('categorical')} or {option('drop')}"
            ) from None
        for name in roles.look_like_text:
            if unit := self.reader.units.get(name):
                raise ValueError(
                    f"column {name!r} must hold numbers. If {unit!r} is a unit, name the column in {option('numeric')}"
                )
        return quantitative

    def _raw(self, block: Block, quantitative: pl.DataFrame) -> np.ndarray:
        """The raw block of the rows that can be used."""
        roles, cells = self.roles, block.cells
        raw = np.empty((FIRST_COLUMN + len(roles.features), cells.height))
        raw[TARGET], raw[WEIGHT], raw[KEY] = 0, 1, 0
        column_at = {TARGET: roles.target, WEIGHT: roles.weights, KEY: roles.order_by}
        for at, name in (*column_at.items(), *enumerate(self.numbers, FIRST_COLUMN)):
            if name:
                raw[at] = quantitative.get_column(name).to_numpy()
        if roles.group:
            levels, positions = self._levels(cells.get_column(roles.group))
            if roles.group not in roles.letter_case:
                require_one_case(roles.group, levels)
            # Groups are ordered by a hash of their name. An odd multiplier from the seed permutes those hashes.
            shuffle = 1 + 2 * zlib.crc32(bytes(str(self.options.seed), "ascii")) * bool(self.options.seed)
            raw[KEY] = np.array([zlib.crc32(repr(text).encode()) * shuffle % 2**32 for text in levels])[positions]

        reasons = {"no target": np.isnan(raw[TARGET]), "a weight of zero": raw[WEIGHT] == 0}
        if self.options.missing == "drop":
            reasons["a missing number"] = np.isnan(raw[FIRST_COLUMN:][: len(self.numbers)]).any(axis=0)
        keep = np.ones(cells.height, dtype=bool)
        for reason, unusable in reasons.items():
            self.dropped[reason] += int((keep & unusable).sum())
            keep &= ~unusable
        log_rule = f"{option('log_target')} needs a target above zero, or one of the {option('missing_codes')}"
        for at, bad, rule in (
            (WEIGHT, ~(raw[WEIGHT] >= 0), "a weight cannot be missing or negative"),
            (KEY, np.isnan(raw[KEY]), f"{option('order_by')} needs a value in every row"),
            (TARGET, (raw[TARGET] <= 0) & self.options.log_target, log_rule),
        ):
            if (bad & keep).any():
                raise ValueError(f"{block.cell(int(np.argmax(bad & keep)), str(column_at[at]))}: {rule}")

        if self.options.clusters:
            self.used.append(keep)
        if not keep.all():
            raw, cells = raw.compress(keep, axis=1), cells.filter(keep)
        if keep.any():
            for at, name in enumerate(self.codes, FIRST_COLUMN + len(self.numbers)):
                raw[at] = self._coded(cells.get_column(name))
        return raw

    def _coded(self, column: pl.Series) -> np.ndarray | int:
        if self.overflowed(column.name):
            return 0
        codes, (levels, positions) = self.codes[column.name], self._levels(column)
        return np.array([codes.setdefault(text, len(codes)) for text in levels])[positions]

    def _levels(self, column: pl.Series) -> tuple[list[str | None], np.ndarray]:
        return levels_in(column, self.roles.letter_case.get(column.name) == "ignore")
