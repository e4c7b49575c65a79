"""A table whose columns are all held before its encoding is settled: one with a formula, or a data frame."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace as with_options

from jaxreg.tables.encoding import Encoding
from jaxreg.tables.formulas.steps import Levels, Value, columns_in
from jaxreg.tables.matrices import MAX_CELLS
from jaxreg.tables.messages import counted, listed, option
from jaxreg.tables.options import DataOptions
from jaxreg.tables.sources.names import ROW_NAMES, Header
from jaxreg.tables.sources.table import Table
from jaxreg.tables.training.column_statistics import ColumnStatistics
from jaxreg.tables.training.roles import Roles, assign_roles
from jaxreg.tables.training.scanner import FIRST_COLUMN, TARGET, WEIGHT, ShowProgress
from jaxreg.tables.training.table import TrainingTable

if TYPE_CHECKING:
    from jaxreg.tables.formulas.parsing import ParsedFormula

GAP = "a gap in a column of the formula"


def read_formula(header: Header, options: DataOptions) -> "ParsedFormula":
    """Its `.` leaves out the row names, and the columns that other options take."""
    from jaxreg.tables.formulas.parsing import parse  # formulaic takes half a second to load

    others = filter(None, (options.weights, options.group))
    reserved = {ROW_NAMES, *map(header.find, others), *header.find_all([*options.drop, *options.clusters])}
    parsed = parse(options.formula or "", header, reserved)
    if both := set(parsed.feature_columns) & set(header.find_all(options.drop)):
        raise ValueError(f"{min(both)!r} is in both the formula and {option('drop')}")
    return parsed


def formula_roles(table: Table, options: DataOptions, parsed: "ParsedFormula", asks: bool = True) -> Roles:
    """Every column of the formula is read as a feature, its targets first."""
    columns = dict.fromkeys(parsed.target_columns + parsed.feature_columns)
    used = [*parsed.targets, *(parsed.variables[at] for at in {at for term in parsed.terms for at in term})]
    # A column that is only ever inside C() is read as text, so that 007 and 7A are levels as they stand.
    otherwise = {x for each in used if not (each.categorical and each.column) for x in columns_in(each.expression)}
    categorical = (*options.categorical, *(name for name in columns if name not in otherwise))
    numeric = tuple(name for name in table.header.find_all(options.numeric) if name in otherwise)
    changes = {"target": None, "features": tuple(columns), "drop": (), "categorical": categorical, "numeric": numeric}
    roles = assign_roles(table, with_options(options, **changes), asks)
    named = [name for name in parsed.named if roles.features.get(name) == "text"]
    return replace(roles, categorical=[*roles.categorical, *named])


class WholeTable(TrainingTable):
    """With a formula, rows with a gap are dropped, and splines and the like learn from the others.

    `weights` (n,) stand in for a column of them. A row whose weight is 0 is kept, but has no part in the encoding.
    `other_gaps` (n,) are those of columns that the fit uses outside the formula, such as its clusters.
    """

    def __init__(
        self,
        table: Table,
        options: DataOptions,
        roles: Roles,
        parsed: "ParsedFormula | None",
        progress: ShowProgress | None = None,
        weights: np.ndarray | None = None,
        intercept: bool = True,
        other_gaps: dict[str, np.ndarray] | None = None,
    ) -> None:
        super().__init__(table, options, progress, roles)
        self.parsed, self._weights = parsed and parsed._replace(intercept=parsed.intercept and intercept), weights
        self.intercept = self.parsed.intercept if self.parsed else intercept
        self.target = " + ".join(each.text for each in parsed.targets) if parsed else ""
        self._other_gaps = other_gaps or {}
        self.gaps: dict[str, int] = {}  # how many rows lack each column of the formula
        self._left_out: dict[str, str] = {}

    def first_pass(self) -> Iterator[np.ndarray]:
        """Read all the rows and settle the encoding. It yields no block, since none is given up."""
        raw, complete = self._read(), None
        self._count(raw)
        if self.parsed:
            complete = self._complete_rows(raw, self.parsed)
            if not complete.all():
                self._count(raw := raw.compress(complete, axis=1))
                self._leave_out_unusable(self.parsed)
        self.raw, self._kept = raw, [raw]
        self.complete = complete  # with a formula, which of the rows that were read are in `raw`
        self.encoding = self._with_formula(self.parsed) if self.parsed else self.statistics.encoding(self.intercept)
        yield from ()

    def read_targets(self) -> np.ndarray:
        """(targets, rows) in place of `first_pass`, for rows that are not for training. A gap gives NaN."""
        from jaxreg.tables.formulas import learning

        assert self.parsed is not None
        raw, names = self._read(), self.parsed.target_columns
        if empty := set(names) - self.roles.features.keys():
            raise ValueError(f"the target {min(empty)!r} has no values")
        targets = np.full((len(self.parsed.targets), raw.shape[1]), np.nan)
        complete = ~np.logical_or.reduce(list(map(_gaps, self._columns(raw, names).values())))
        targets[:, complete] = learning.targets_of(self.parsed, self._columns(raw[:, complete], names), False)
        return targets

    def left_out(self) -> dict[str, str]:
        return self._left_out if self.parsed else super().left_out()

    def used_rows(self) -> np.ndarray:
        used = super().used_rows()
        if self.complete is not None:
            used[used.copy()] = self.complete
        return used

    def _read(self) -> np.ndarray:
        blocks, cells = [np.empty((FIRST_COLUMN + len(self.roles.features), 0))], 0
        for block in self.scanner.blocks("Reading"):
            blocks.append(block)
            if (cells := cells + block.size) > MAX_CELLS:
                raise ValueError(f"the columns of {self.table.name} hold over {MAX_CELLS:,} cells, which is the limit")
        raw = blocks[1] if len(blocks) == 2 else np.concatenate(blocks, axis=1)
        if self._weights is not None:
            raw[WEIGHT] = self._weights
        return raw

    def _count(self, raw: np.ndarray) -> None:
        self.statistics = ColumnStatistics(self.scanner)
        self.statistics.add(_of_positive_weight(raw))
        self._require_rows()

    def _complete_rows(self, raw: np.ndarray, parsed: "ParsedFormula") -> np.ndarray:
        parsed = self._leave_out_unusable(parsed)
        gaps = {name: _gaps(values) for name, values in self._columns(raw, parsed.feature_columns).items()}
        gaps |= {name: _gaps(values) for name, values in self._columns(raw, parsed.target_columns).items()}
        gaps = self._other_gaps | gaps
        self.gaps = dict(sorted(((x, int(gap.sum())) for x, gap in gaps.items() if gap.any()), key=lambda x: -x[1]))
        complete = ~np.logical_or.reduce(list(gaps.values()))
        self.scanner.dropped[GAP] = int((~complete).sum())
        if complete.sum() < 2:
            raise ValueError(
                f"{counted(int(complete.sum()), 'row')} of {self.table.name} can be used, since the others have a gap "
                f"in a column of the formula: {self.describe_gaps()}"
            )
        return complete

    def describe_gaps(self) -> str:
        return listed(f"{name} ({counted(rows, 'row')})" for name, rows in self.gaps.items())

    def _leave_out_unusable(self, parsed: "ParsedFormula") -> "ParsedFormula":
        """Of the columns that `.` brought in. To name such a column is a mistake."""
        columns = {*parsed.target_columns, *parsed.feature_columns}
        unusable = {name: reason for name, reason in self.statistics.left_out().items() if name in columns}
        if named := sorted(parsed.named & unusable.keys()):
            raise ValueError(f"the formula cannot use column {named[0]!r}: {unusable[named[0]]}")
        self._left_out |= unusable
        self.parsed = parsed.without(unusable)
        if not self.parsed.terms:
            reasons = listed(f"{name}: {reason}" for name, reason in self._left_out.items())
            raise ValueError(f"the formula has no term to predict {self.target!r} from" + (reasons and f" ({reasons})"))
        return self.parsed

    def _columns(self, raw: np.ndarray, names: list[str]) -> dict[str, Value]:
        codes = self.scanner.codes
        rows = dict(zip([*self.scanner.numbers, *codes], raw[FIRST_COLUMN:], strict=True))
        return {x: Levels(rows[x].astype(int), list(codes[x])) if x in codes else rows[x] for x in names}

    def _with_formula(self, parsed: "ParsedFormula") -> Encoding:
        from jaxreg.tables.formulas import learning

        self.targets = learning.targets_of(parsed, self._columns(self.raw, parsed.target_columns), True)
        self.raw[TARGET] = self.targets[0]
        (numbers, categories), raw = self.statistics.columns(parsed.feature_columns), _of_positive_weight(self.raw)
        values = self._columns(raw, parsed.feature_columns)
        for category in categories:
            position = {level: at for at, level in enumerate(category.levels)}
            codes, levels = values[category.name]
            values[category.name] = Levels(np.array([position.get(x, 0) for x in levels])[codes], category.levels)
        formula = learning.learn(parsed, values, raw[WEIGHT], self.scanner.dropped[GAP])
        return Encoding(numbers, categories, 1, formula)


def _of_positive_weight(raw: np.ndarray) -> np.ndarray:
    return raw if raw[WEIGHT].all() else raw.compress(raw[WEIGHT] > 0, axis=1)


def _gaps(values: Value) -> np.ndarray:
    if isinstance(values, Levels):
        return np.array([name is None for name in values.names])[values.codes]
    return np.isnan(values)
