"""Formulas, and frames that hold more than numbers, as arguments of the public fits.

Calls with arrays pass through this file, so it loads nothing else until a table arrives.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from jaxreg.checks.frames import NotNumbers

FOR_EACH_ROW = ("sample_weight", "clusters", "groups")  # options for which the name of a column may stand

_MANUAL = """

A data frame may hold text, categories and dates. `X` may also be a formula such as "log(price) ~ area * town", with
the data frame as `y`. See docs/tables.md.

Args:
"""


def takes_tables(fit: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, as `jaxreg` exports it."""
    signature = inspect.signature(fit)
    by_row = [(at, name) for at, name in enumerate(signature.parameters) if name in FOR_EACH_ROW]

    @functools.wraps(fit)
    def call(*args: Any, **kwargs: Any) -> Any:
        needs_table = isinstance(args[0] if args else kwargs.get("X"), str)
        for at, name in by_row:
            needs_table |= are_names(args[at] if at < len(args) else kwargs.get(name))
        if not needs_table:
            try:
                return fit(*args, **kwargs)
            except NotNumbers:  # raised before any work, and quicker than a look at every column beforehand
                pass
        from jaxreg.tables.calls.arguments import as_arrays

        return fit(**as_arrays(signature.bind(*args, **kwargs).arguments, signature.parameters))

    call.__module__ = "jaxreg"  # where `pickle` must find it
    call.__doc__ = fit.__doc__ and fit.__doc__.replace("\n\nArgs:\n", _MANUAL, 1)
    return call


def are_names(option: Any) -> bool:
    """Whether an option names a column or two, and does not hold a value for each row."""
    if isinstance(option, list | tuple):
        return 0 < len(option) <= 2 and any(isinstance(each, str) for each in option)
    return isinstance(option, str)
