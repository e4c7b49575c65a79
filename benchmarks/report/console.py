"""Tables for the terminal, with every peer, target and verdict."""

from collections.abc import Iterable

from benchmarks.report.lines import MET, Comparison
from benchmarks.report.results import Row

NOTICEABLE = 1e-3  # seconds: a quicker call may lose


class Table:
    """Prints rows as they come, with a new header whenever the columns change."""

    def __init__(self) -> None:
        self.columns: list[str] = []

    def add(self, cells: dict[str, str]) -> None:
        if list(cells) != self.columns:
            self.columns = list(cells)
            print(f"\n{header(self.columns)}")
        print(table_row(cells.values()), flush=True)


def header(columns: list[str]) -> str:
    return f"{table_row(columns)}\n{'|---' * len(columns)}|"


def table_row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"


def losses(rows: Iterable[Row]) -> list[Row]:
    """The noticeable calls that are slower than a peer, worst first."""
    found = [row for row in rows if isinstance(row.line, Comparison) and row.line.loses and not _is_excused(row)]
    return sorted(found, key=lambda row: row.line.ratio())


def missed(rows: Iterable[Row]) -> list[Row]:
    """Every row that is not known to meet its target. Comparisons come first, the furthest from it first."""

    def share_of_target(row: Row) -> tuple[int, float]:
        line = row.line
        if not isinstance(line, Comparison):
            return 1, 0
        return 0, (line.ratio(line.rival) or 0) / line.target if line.target else 1 / (line.over_floor or 1)

    found = [row for row in rows if not row.line.verdict.startswith(MET) and not _is_excused(row)]
    return sorted(found, key=share_of_target)


def show(title: str, rows: list[Row]) -> None:
    print(f"\n## {title}: {len(rows)}")
    table = Table()
    for row in rows:
        table.add({name: cell for name, cell in row.cells().items() if name not in ("First call", "Other peers")})


def _is_excused(row: Row) -> bool:
    return isinstance(row.line, Comparison) and (row.line.target or 0) <= 1 and row.line.ours.seconds <= NOTICEABLE
