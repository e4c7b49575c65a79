"""Text that `print` can write, also where the console is not UTF-8."""

import sys
from typing import Any

_IN_ASCII = {"β": "coef", "≈": "~", "ᵀ": "'", "²": "^2", "·": "*"}


def with_plain_symbols(text: str, stream: Any = None) -> str:
    """The text, with ASCII in place of each of our symbols that the stream lacks: by default, standard output."""
    return text.translate({ord(sign): plain for sign, plain in _IN_ASCII.items() if _escaped(sign, stream) != sign})


def encodable(text: str, stream: Any = None) -> str:
    """The same, with an escape for any other character that it lacks, as in a column's name."""
    return _escaped(with_plain_symbols(text, stream), stream)


def _escaped(text: str, stream: Any) -> str:
    encoding = getattr(stream or sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
