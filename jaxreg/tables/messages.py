"""The wording that errors and notes share, with options spelled as the user would write them."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

OptionValue = str | bool | list[str] | None  # None where a message only names the option
Spelling = Callable[[str, OptionValue], str]


def _as_keyword(name: str, value: OptionValue) -> str:
    if value is None:
        return f"`{name}`"
    return f"{name}={value if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)}"


_spelling: ContextVar[Spelling] = ContextVar("spelling", default=_as_keyword)


def option(name: str, value: OptionValue = None) -> str:
    """An option, for a message: the keyword argument, unless `options_spelled` says otherwise.

    >>> option("decimal", "comma")
    'decimal="comma"'
    """
    return _spelling.get()(name, value)


@contextmanager
def options_spelled(spelling: Spelling) -> Iterator[None]:
    """Within this context, `option` uses another spelling, such as the command line's."""
    token = _spelling.set(spelling)
    try:
        yield
    finally:
        _spelling.reset(token)


def listed(items: Iterable[str], limit: int = 8) -> str:
    """The first few items, for a message."""
    items = list(items)
    return ", ".join(items[:limit]) + (f" and {len(items) - limit:,} more" if len(items) > limit else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def how_to_get_fewer_features() -> str:
    return f"Lower {option('degree')}, or choose fewer columns with {option('features')} or {option('drop')}"
