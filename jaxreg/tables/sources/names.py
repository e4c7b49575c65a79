"""Column names, as files spell them and as people type them."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence

from jaxreg.tables.messages import listed

ROW_NAMES = "(row names)"
MAX_COLUMNS = 50_000
_INDEX_NAMES = {"", "Unnamed: 0", "__index_level_0__", "__UNNAMED__0"}  # row labels, from R, pandas or a workbook


def normalised(text: str) -> str:
    """One spelling for texts that look alike: composed accents, single spaces, no padding."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").split())


class Header:
    """The columns of one table."""

    def __init__(self, source: str, names: Sequence[str]) -> None:
        if len(names) > MAX_COLUMNS:
            raise ValueError(f"{source} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}")
        self.source = source
        self.names: list[str] = []
        self._by_folded: dict[str, list[str]] = {}
        for position, name in enumerate(map(normalised, names)):
            if name in _INDEX_NAMES and (name or position == 0) and ROW_NAMES not in self.names:
                name = ROW_NAMES
            name = name or f"(column {position + 1})"
            alike = self._by_folded.setdefault(name.casefold(), [])
            if name.startswith("^") and name.endswith("$"):
                name += " "  # or polars would take it for a pattern
            if name in alike:
                raise ValueError(f"{source} has two columns named {name!r}; rename one")
            alike.append(name)
            self.names.append(name)

    def get(self, wanted: str) -> str | None:
        """The column that `wanted` means. Letter case counts only where it tells two columns apart."""
        wanted = normalised(wanted)
        alike = self._by_folded.get(wanted.casefold(), [])
        return wanted if wanted in alike else alike[0] if len(alike) == 1 else None

    def find(self, wanted: str) -> str:
        if (name := self.get(wanted)) is not None:
            return name
        nearest = difflib.get_close_matches(wanted.casefold(), self._by_folded, n=1)
        if nearest:
            hint = f"Did you mean {self._by_folded[nearest[0]][0]!r}?"
        else:
            hint = f"Its columns are {listed(map(repr, self.names), 20)}."
        raise ValueError(f"{self.source} has no column {wanted!r}. {hint}")

    def find_all(self, wanted: Iterable[str]) -> list[str]:
        """The columns in a list of names, each of which may be several joined by commas."""
        parts = (part for item in wanted for part in ([item] if self.get(item) else item.split(",")))
        return list(dict.fromkeys(map(self.find, parts)))
