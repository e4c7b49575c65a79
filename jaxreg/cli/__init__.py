"""The `jaxreg` command."""

import gc
import sys

# Loading JAX and polars makes many objects and no garbage; collecting as often as usual costs a fifth of a small fit.
_OBJECTS_PER_COLLECTION = 1_000_000


def main() -> None:
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    from jaxreg.cli.cache import enable_compilation_cache
    from jaxreg.cli.commands import execute

    enable_compilation_cache()
    status = execute(sys.argv[1:])
    gc.freeze()  # or the interpreter would search all those objects for garbage as it exits
    sys.exit(status)
