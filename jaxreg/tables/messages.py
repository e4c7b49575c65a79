"""The wording that errors and notes share."""

from collections.abc import Iterable


def listed(items: Iterable[str], limit: int = 8) -> str:
    """The first few items, for a message."""
    items = list(items)
    return ", ".join(items[:limit]) + (f" and {len(items) - limit:,} more" if len(items) > limit else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
