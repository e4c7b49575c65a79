"""The training rows: parsed once, kept in a temporary file, and replayed as features."""

import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np
import polars as pl

from jaxreg.cli.cells import CellReader, UnreadableCell
from jaxreg.cli.encoding import MAX_FEATURES, Category, Date, Encoding, Number, levels_in
from jaxreg.cli.names import counted, listed
from jaxreg.cli.options import DataOptions
from jaxreg.cli.progress import progress
from jaxreg.cli.roles import assign_roles
from jaxreg.cli.tables import Block, Table
from jaxreg.cli.totals import TotalsCheck

MAX_LEVELS = 1000
_FEW_LEVELS = 10

# A raw block is (3 + columns, rows): these three, then the numbers, then the categories' codes.
TARGET, WEIGHT, KEY, FIRST_COLUMN = range(4)


class Rows(NamedTuple):
    X: np.ndarray  # (rows, features)
    y: np.ndarray
    weights: np.ndarray | None


class _Levels:
    """The levels of one text column, in the order met, until there are too many for a category."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.codes: dict[str | None, int] = {}
        self.weights = np.zeros(0)
        self.rows_with_value = 0

    @property
    def overflowed(self) -> bool:
        return len(self.codes) > self.limit

    def encode(self, column: pl.Series, weights: np.ndarray) -> np.ndarray | int:
        if self.overflowed:
            return 0
        levels, positions = levels_in(column)
        codes = np.array([self.codes.setdefault(text, len(self.codes)) for text in levels])[positions]
        self.weights = np.pad(self.weights, (0, len(self.codes) - len(self.weights)))
        self.weights += np.bincount(codes, weights, len(self.codes))
        self.rows_with_value += int((codes != self.codes.get(None, -1)).sum())
        return codes


@contextmanager
def read_training(table: Table, options: DataOptions) -> Iterator["Training"]:
    with tempfile.TemporaryFile() as spool:
        yield Training(table, options, spool)


class Training:
    """Reads a table and learns its encoding.

    The encoding needs every row (for the means and the levels), and parsing is the slow part, so the parsed
    rows wait in `spool` instead of being parsed again.
    """

    def __init__(self, table: Table, options: DataOptions, spool: IO[bytes]) -> None:
        self.table, self.options, self._spool = table, options, spool
        self.roles = roles = assign_roles(table, options)
        self.left_out = dict(roles.left_out)
        self.dropped: Counter[str] = Counter()  # rows, by what they had
        self._numbers = [name for name, kind in roles.features.items() if kind != "text"]
        self._levels = {
            name: _Levels(MAX_FEATURES if name in roles.categorical else MAX_LEVELS)
            for name, kind in roles.features.items()
            if kind == "text"
        }
        self._reader = CellReader(options)
        self._block_rows: list[int] = []
        self._sums, self._present_weight, self._missing = np.zeros((3, len(self._numbers)))
        self._scan()
        self.n_rows = sum(self._block_rows)
        if self.n_rows < 2:
            dropped = "".join(f"; {count:,} had {reason}" for reason, count in (+self.dropped).items())
            raise ValueError(
                f"{table.name} has {counted(self.n_rows, 'usable row')}, too few to fit{dropped}"
            )
        self.missing = {name: int(n) for name, n in zip(self._numbers, self._missing, strict=True) if n}
        self.encoding = self._learn_encoding()
        self.names = [name for name, _ in self.encoding.features()]
        for name, count in Counter(self.names).items():
            if count > 1:
                raise ValueError(f"two features would be named {name!r}; rename the column or the level")

    def raw_blocks(self) -> Iterator[np.ndarray]:
        """The rows in order, as raw blocks of the columns that the encoding uses."""
        names = [*self._numbers, *self._levels]
        position = {name: FIRST_COLUMN + at for at, name in enumerate(names)}
        columns: list[Number | Category] = [*self.encoding.numbers, *self.encoding.categories]
        used = [TARGET, WEIGHT, KEY, *(position[column.name] for column in columns)]
        final_codes = {}
        for category in self.encoding.categories:
            code = {text: at for at, text in enumerate(category.levels)}
            final_codes[position[category.name]] = np.array(
                [code[x] for x in self._levels[category.name].codes]
            )
        self._spool.seek(0)
        for rows in self._block_rows:
            raw = np.empty((FIRST_COLUMN + len(names), rows))
            self._spool.readinto(raw)  # type: ignore[attr-defined]
            for at, codes in final_codes.items():
                raw[at] = codes[raw[at].astype(int)]
            yield raw if len(used) == len(raw) else raw[used]

    def encode(self, raw: np.ndarray) -> Rows:
        return Rows(
            self.encoding.matrix(raw[FIRST_COLUMN:]), raw[TARGET], raw[WEIGHT] if self.roles.weights else None
        )

    def sample(self, size: int) -> Rows:
        """About `size` rows from all over the table, or all of them."""
        random = np.random.default_rng(0)
        blocks = [raw[:, random.random(raw.shape[1]) * self.n_rows < size] for raw in self.raw_blocks()]
        return self.encode(np.concatenate(blocks, axis=1))

    def _scan(self) -> None:
        roles = self.roles
        names = dict.fromkeys([*roles.measured, *self._levels, *filter(None, [roles.group])])
        totals = TotalsCheck(roles.target)
        with progress("Reading") as advance:
            for block in self.table.blocks(list(names)):
                try:
                    measured = self._reader.read(block, roles.measured)
                except UnreadableCell as error:
                    if error.column in (roles.target, roles.weights, roles.order_by):
                        raise
                    advice = "Correct the cell, or name the column in --categorical or --drop"
                    raise ValueError(f"{error}. {advice}") from None
                totals.add(block, measured)
                raw = self._raw(block, measured)
                if raw.size:
                    self._tally(raw[FIRST_COLUMN:][: len(self._numbers)], raw[WEIGHT])
                    self._spool.write(raw.data)
                    self._block_rows.append(raw.shape[1])
                advance(block.progress)
        totals.check()

    def _raw(self, block: Block, measured: pl.DataFrame) -> np.ndarray:
        """The raw block of the rows that can be used."""
        roles, cells = self.roles, block.cells
        raw = np.empty((FIRST_COLUMN + len(roles.features), cells.height))
        raw[WEIGHT], raw[KEY] = 1, 0
        places = {TARGET: roles.target, WEIGHT: roles.weights, KEY: roles.order_by}
        for at, name in (*places.items(), *enumerate(self._numbers, FIRST_COLUMN)):
            if name:
                raw[at] = measured.get_column(name).to_numpy()
        if roles.group:
            levels, positions = levels_in(cells.get_column(roles.group))
            raw[KEY] = np.array([zlib.crc32(repr(text).encode()) for text in levels])[positions]

        reasons = {"no target": np.isnan(raw[TARGET]), "a weight of zero": raw[WEIGHT] == 0}
        if self.options.missing == "drop":
            reasons["a missing number"] = np.isnan(raw[FIRST_COLUMN:][: len(self._numbers)]).any(axis=0)
        keep = np.ones(cells.height, dtype=bool)
        for reason, unusable in reasons.items():
            self.dropped[reason] += int((keep & unusable).sum())
            keep &= ~unusable
        for at, bad, rule in (
            (WEIGHT, ~(raw[WEIGHT] >= 0), "a weight cannot be missing or negative"),
            (KEY, np.isnan(raw[KEY]), "--order-by needs a value in every row"),
            (TARGET, (raw[TARGET] <= 0) & self.options.log_target, "--log-target needs a target above zero"),
        ):
            if (bad & keep).any():
                raise ValueError(f"{block.cell(int(np.argmax(bad & keep)), str(places[at]))}: {rule}")

        if not keep.all():
            raw, cells = raw.compress(keep, axis=1), cells.filter(keep)
        if self.options.log_target:
            raw[TARGET] = np.log(raw[TARGET])
        if keep.any():
            for at, (name, found) in enumerate(self._levels.items(), FIRST_COLUMN + len(self._numbers)):
                raw[at] = found.encode(cells.get_column(name), raw[WEIGHT])
        return raw

    def _tally(self, values: np.ndarray, weights: np.ndarray) -> None:
        sums = np.einsum("pn,n->p", values, weights)
        present_weight = np.full(len(values), weights.sum())
        for at in np.flatnonzero(np.isnan(sums)):
            present = ~np.isnan(values[at])
            sums[at], present_weight[at] = values[at, present] @ weights[present], weights[present].sum()
            self._missing[at] += (~present).sum()
        self._sums += sums
        self._present_weight += present_weight

    def _learn_encoding(self) -> Encoding:
        numbers: list[Number | Date] = []
        for name, total, weight in zip(self._numbers, self._sums, self._present_weight, strict=True):
            if weight == 0:
                self.left_out[name] = "no values"
                del self.missing[name]
                continue
            fields = name, float(total / weight), name in self.missing
            is_date = self.roles.features[name] == "date"
            numbers.append(Date(*fields, self._reader.usual_dates.get(name)) if is_date else Number(*fields))
        categories = []
        for name, found in self._levels.items():
            if reason := self._why_not_a_category(name, found):
                self.left_out[name] = reason
                continue
            levels = sorted(found.codes, key=lambda text: (text is None, text))
            shares = found.weights[[found.codes[text] for text in levels]] / found.weights.sum()
            categories.append(Category(name, levels, shares.tolist()))
        if not numbers and not categories:
            reasons = listed(f"{name}: {reason}" for name, reason in self.left_out.items())
            raise ValueError(
                f"no column is left to predict {self.roles.target!r} from" + (reasons and f" ({reasons})")
            )
        return Encoding(numbers, categories, self.options.degree)

    def _why_not_a_category(self, name: str, found: _Levels) -> str | None:
        distinct = len(found.codes) - (None in found.codes)
        if len(found.codes) == 1:
            return "the same in every row" if distinct else "no values"
        if name in self.roles.categorical:
            if found.overflowed:
                raise ValueError(
                    f"column {name!r} has more levels than the limit of {MAX_FEATURES:,} features"
                )
            return None
        if found.overflowed:
            return f"names or free text, with over {MAX_LEVELS:,} different values"
        if distinct == self.n_rows or distinct > max(found.rows_with_value / 2, _FEW_LEVELS):
            return f"names or free text, with {distinct:,} different values"
        return None
