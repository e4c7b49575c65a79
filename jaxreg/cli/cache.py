"""JAX's persistent compilation cache, in a folder that only this user can write to."""

import os
from pathlib import Path


def enable_compilation_cache() -> None:
    """Call before JAX is imported. JAX runs whatever the folder holds, so one that others can reach is not used."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    try:
        home = os.environ.get("XDG_CACHE_HOME", "")
        folder = (Path(home) if os.path.isabs(home) else Path.home() / ".cache") / "jaxreg"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.lstat()
    except (OSError, RuntimeError):  # a read-only or missing home only costs time
        return
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o077):
        return
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
