"""Measurements that need a new process: peak memory and cold starts."""

import multiprocessing
import re
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.cases import Absent

Result = TypeVar("Result")


def in_new_process(function: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), warnings.simplefilter, ("ignore",)) as pool:
        return pool.submit(function, *arguments).result()


def resident_megabytes(peak: bool = False) -> float:
    """This process's resident memory. `getrusage` would not do: a child starts with its parent's peak."""
    status = Path("/proc/self/status")
    found = re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status.read_text()) if status.exists() else None
    if not found:
        raise Absent("resident memory is read from /proc, which only Linux has")
    return int(found[1]) * 1024 / 1e6
