"""CSV and its relatives, read as blocks of text cells."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import numpy as np
import polars as pl

from jaxreg.tables.messages import counted, option
from jaxreg.tables.options import Reading
from jaxreg.tables.sources import headers
from jaxreg.tables.sources.headers import TrainingHeader
from jaxreg.tables.sources.layout import find_layout, records, without_header
from jaxreg.tables.sources.names import Header

BLOCK_BYTES = 8 << 20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_HEAD_BYTES, _BINARY_CHECK_BYTES = 1 << 20, 4096
_HEAD_LINES, _FEWEST_HEAD_LINES = 100, 10
_MAX_CELL_LINES = 1000
_ROWS_COMPARED = 30


class DelimitedFile:
    """A text table. A row of the wrong width is an error, never padded or cut."""

    unit = "line"

    def __init__(self, path: Path, reading: Reading, training: TrainingHeader | None = None) -> None:
        self.path, self.header_in_doubt = path, False
        self.declared: dict[str, list[str]] = {}  # the columns whose type is a category, each with any order of levels
        with self._open("latin-1") as (text, _):
            start = bytes(text.buffer.read(_HEAD_BYTES))
        self.encoding = reading.encoding or _guess_encoding(start)
        with self._open(self.encoding) as (text, _):
            _refuse_binary(start[:_BINARY_CHECK_BYTES].decode(self.encoding, "replace"), reading)
            lines = text.readlines(_HEAD_BYTES)
            lines += islice(text, max(_FEWEST_HEAD_LINES - len(lines), 0))
            head = "".join(lines[:_HEAD_LINES]).removeprefix("\ufeff")
            self.separator, names, self.header_line = find_layout(head, reading.separator)
            self.has_header = self._has_header(head, names, reading, training)
            if not self.has_header:
                width, self.header_line = without_header(head, self.separator)
                names = headers.positional_names(width, training)
            # Decoding and encoding again would take a quarter of the time of reading.
            line_ends = text.newlines if isinstance(text.newlines, tuple) else (text.newlines,)
            self._is_plain = self.encoding == "utf_8" and "\r" not in line_ends
        self.header = Header(str(path), names)
        self._schema = dict.fromkeys(self.header.names, pl.String)

    def read_blocks(self, floats: Callable[[], Collection[str]]) -> Iterator[tuple[pl.DataFrame, np.ndarray, float]]:
        """Cells, the line of each row, and the fraction of the file read so far.

        Cells are text, but the columns in `floats()` may come as numbers, which is quicker.
        """
        size = self.path.stat().st_size
        # Each column of a block has a fixed cost, so a wide table gets larger blocks.
        block_bytes = BLOCK_BYTES * (1 + len(self._schema) // 2000)
        with self._open(self.encoding) as (text, file):
            stream: Any = text.buffer if self._is_plain else text
            lines_before = len(list(islice(stream, self.header_line)))
            while block := _whole_rows(stream, block_bytes):
                if not lines_before:
                    block = block.removeprefix(codecs.BOM_UTF8)
                cells = None
                if names := floats():
                    cells = self._parse_regular(block, self._schema | dict.fromkeys(names, pl.Float64))
                    if cells is None:  # later blocks would likely fail too, so read them as text at once
                        floats = tuple
                cells = self._parse_regular(block, self._schema) if cells is None else cells
                if cells is None:
                    cells, lines = self._parse_row_by_row(block, lines_before)
                    lines_before += block.count(b"\n")
                else:
                    lines = lines_before + 1 + np.arange(cells.height)
                    lines_before += cells.height
                yield cells, lines, file.tell() / size

    def _has_header(self, head: str, names: list[str], reading: Reading, training: TrainingHeader | None) -> bool:
        if reading.header is not None:
            return reading.header
        if training and (settled := training.has_header(names)) is not None:
            return settled
        lines = islice(records(head, self.separator, strict=False), self.header_line + _ROWS_COMPARED)
        rows = [fields for line, fields in lines if line > self.header_line and len(fields) >= len(names)]
        self.header_in_doubt = headers.is_like_the_rest(names, rows)
        if self.header_in_doubt and not headers.could_be_names(names, rows):
            naming = "" if training else f" (the columns are then column1 to column{len(names)})"
            raise ValueError(
                f"the first row looks like data, not names. Pass {option('header', False)} if it is{naming}, "
                f"or else {option('header', True)}"
            )
        return True

    @contextmanager
    def _open(self, encoding: str) -> Iterator[tuple[io.TextIOWrapper, IO[bytes]]]:
        try:
            with self.path.open("rb") as file:
                content: Any = gzip.GzipFile(fileobj=file) if self.path.suffix.lower() == ".gz" else file
                yield io.TextIOWrapper(content, encoding=encoding), file
        except UnicodeError:
            example = "utf-8" if codecs.lookup(encoding).name == "cp1252" else "cp1252"
            raise ValueError(
                f"{self.path} is not {encoding} text; name its encoding, as in {option('encoding', example)}"
            ) from None
        except (ValueError, LookupError, EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{self.path}: {error}") from None

    def _parse_regular(self, block: bytes, schema: Mapping[str, Any]) -> pl.DataFrame | None:
        """The quick way, for a block with one full row on each line; otherwise None."""
        separator, quoted = self.separator.encode(), b'"' in block
        if separator == b" " or len(schema) == 1 or (quoted and separator + b' "' in block):
            return None
        try:
            cells = pl.read_csv(block, has_header=False, separator=self.separator, schema=schema)
        except pl.exceptions.PolarsError:
            return None
        if quoted and cells.height != block.count(b"\n") + (not block.endswith(b"\n")):
            return None
        if cells[:, -1].has_nulls():  # polars pads a short row, so count the separators
            separators = block.count(separator)
            if quoted:
                texts = (column for column in cells if column.dtype == pl.String)
                separators -= sum(int(text.str.count_matches(self.separator, literal=True).sum()) for text in texts)
            if separators != cells.height * (cells.width - 1):
                return None
        return cells

    def _parse_row_by_row(self, block: bytes, lines_before: int) -> tuple[pl.DataFrame, np.ndarray]:
        width = len(self._schema)
        rows, lines = [], []
        for line, fields in records(block.decode().rstrip("\r\n"), self.separator, lines_before):
            if len(fields) < width and not "".join(fields).strip():
                if width > 1:
                    continue
                fields = [""]  # with one column, a blank line is a missing value
            if len(fields) < width or "".join(fields[width:]).strip():
                raise ValueError(f"line {line} has {counted(len(fields), 'field')}, but the header has {width}")
            rows.append(fields[:width])
            lines.append(line)
        return pl.DataFrame(rows, schema=self._schema, orient="row"), np.array(lines, dtype=int)


def _guess_encoding(head: bytes) -> str:
    head = head[: head.rfind(b"\n")] if len(head) == _HEAD_BYTES else head
    # Every encoding that can decode the text is a match; the strictest of them is the likeliest.
    matches = charset_normalizer.from_bytes(head, cp_isolation=_ENCODINGS, threshold=10)
    return min((match.encoding for match in matches), key=_ENCODINGS.index, default="utf_8")


def _refuse_binary(text: str, reading: Reading) -> None:
    controls = [found for found in re.findall(r"[\x00-\x08]", text.rstrip("\0")) if found != reading.separator]
    if len(controls) > 1 + len(text) / 100:
        if "\0\n\0" in text and "\0\0" not in text:
            raise ValueError(
                f"this seems to be UTF-16 without a BOM; pass {option('encoding', 'utf-16-le')} or utf-16-be"
            )
        raise ValueError("this is a binary file, not text; save the table as CSV or Parquet")


def _whole_rows(stream: IO[Any], size: int) -> bytes:
    """About `size` bytes of UTF-8, from a text or a binary stream, ending at the end of a row."""

    def as_bytes(part: str | bytes) -> bytes:
        return part.encode() if isinstance(part, str) else part

    parts = [as_bytes(stream.read(size)), as_bytes(stream.readline())]
    quotes = sum(part.count(b'"') for part in parts if b'"' in part)
    while quotes % 2 and parts[-1] and len(parts) < _MAX_CELL_LINES:  # inside a cell of several lines
        parts.append(as_bytes(stream.readline()))
        quotes += parts[-1].count(b'"')
    return b"".join(parts)
