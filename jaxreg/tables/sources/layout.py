"""Where the table is in a text file: its separator, its header and its width."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from jaxreg.tables.messages import option

Record = tuple[int, list[str]]  # the line that a row ends on, and its fields

_SEPARATORS = ",;\t|"
NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")  # loosely, since the decimal mark is not yet known


class Layout(NamedTuple):
    separator: str
    names: list[str]
    header_line: int


def records(text: str, separator: str, lines_before: int = 0, *, strict: bool = True) -> Iterator[Record]:
    """The rows of a text that starts after `lines_before`. If `strict`, a stray quotation mark is an error."""
    lines: Iterator[str] = io.StringIO(text, newline=None)
    lines = map(str.strip, lines) if separator == " " else lines
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = lines_before
    try:
        for fields in reader:
            line = lines_before + reader.line_num
            yield line, fields
    except csv.Error as error:
        raise ValueError(f"line {line + 1} has a quotation mark out of place ({error})") from None


def find_layout(head: str, separator: str | None) -> Layout:
    """Read the layout from the first lines of a file, supposing that it has a header."""
    separator = {"tab": "\t", "\\t": "\t"}.get(separator or "", separator) or _sniff_separator(head)
    if len(separator.encode()) != 1:
        raise ValueError(f"the separator must be one plain character, or 'tab'; got {separator!r}")
    filled = [record for record in records(head, separator, strict=False) if _filled(record[1])]
    if not filled:
        raise ValueError("the file is empty")
    rows = [fields for _, fields in filled]
    at = _header_position(rows)
    return Layout(separator, _aligned(rows[at], rows[at + 1 :]), filled[at][0])


def without_header(head: str, separator: str) -> tuple[int, int]:
    """The width of a table with no header, and how many lines of titles are above it."""
    rows = list(records(head, separator, strict=False))
    width = _usual_width([fields for _, fields in rows if _filled(fields)])
    titles = takewhile(lambda row: len(row[1]) < 2 <= width, rows)
    return width, max((line for line, _ in titles), default=0)


def _sniff_separator(head: str) -> str:
    lines = [line.strip(" ") for line in head.split("\n") if line.strip()]
    # A mark that few lines hold is part of a title or of a text.
    candidates = [mark for mark in _SEPARATORS if 2 * sum(mark in line for line in lines) >= len(lines) > 0]
    if not candidates:
        return " " if len(lines) > 1 and all(" " in line for line in lines) else ","
    if len(candidates) == 1:
        return candidates[0]
    # Commas also occur within names and numbers, so they lose a tie.
    faults = {mark: (_short_rows("\n".join(lines), mark), mark == ",") for mark in candidates}
    if len(best := [mark for mark in candidates if faults[mark] == min(faults.values())]) > 1:
        raise ValueError(f"the separator could be any of {best}; say which with {option('separator')}")
    return best[0]


def _short_rows(text: str, separator: str) -> float:
    """How many rows fall short of the usual width, if this is the separator."""
    try:
        rows = [fields for _, fields in records(text, separator, strict=False)]
    except ValueError:  # the wrong mark can make a whole line one field, longer than `csv` allows
        return math.inf
    rows = rows[:-1] if len(rows) > 2 else rows  # the text may end inside a cell of several lines
    width = max(_usual_width(rows), 2)
    return sum(len(row) < width for row in rows)


def _filled(fields: list[str]) -> int:
    return sum(bool(field.strip()) for field in fields)


def _numbers(fields: list[str]) -> int:
    return sum(bool(NUMBER.fullmatch(field.strip())) for field in fields)


def _usual_width(rows: list[list[str]]) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width))


def _header_position(rows: list[list[str]]) -> int:
    """The first row that is not a title, a note or a row of group names."""
    width = _usual_width(rows)
    used = max(_filled(row) for row in rows if len(row) == width)
    first_full = next(at for at, row in enumerate(rows) if len(row) == width and _filled(row) == used)
    if not _numbers(rows[first_full]) and any(map(_numbers, rows[first_full + 1 : first_full + 3])):
        return first_full
    # The header has gaps or numbers in it, or the table is all text.
    for at, row in enumerate(rows):
        if _numbers(row) == len(row):
            return at if len(rows[0]) == 1 < width else 0  # at a header of numbers, or already among the data
        unnamed_index = not row[0].strip()
        if 2 * (_filled(row) + unnamed_index) > used:
            return at
    return 0


def _aligned(names: list[str], rows: list[list[str]]) -> list[str]:
    """One name for each field that the rows use."""
    while not names[-1].strip() and not any(_filled(row[len(names) - 1 : len(names)]) for row in rows):
        names = names[:-1]  # a separator at the end of each line
    if not rows or _usual_width(rows) != len(names) + 1 or not any(_filled(row[len(names) :]) for row in rows):
        return names
    # R leaves the row names out of the header. Any other short header would shift every name by one.
    labels = [row[0] for row in rows]
    if len(names) == 1 or len(set(labels)) < len(labels) or any(re.fullmatch(r"-?\d*\.\d+", x) for x in labels):
        raise ValueError(
            f"the header has {len(names)} names but the rows have {len(names) + 1} fields, and the first "
            f"field is not a row name. Add the missing name, or give the right {option('separator')}"
        )
    return ["", *names]
