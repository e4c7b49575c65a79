"""Share work between Python threads, each of which calls a single-threaded BLAS.

BLAS's own threads meet after every call, and spin while they wait. On short calls that gains little, and if other work
holds a core it can take thirty times as long. Threads that each take a long span of rows meet only once.
"""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T")

MOST_SIDE = 600  # beyond this, one product or factorisation is long enough for BLAS's own threads
MOST_UNSHARED = 500  # numbers in a result, up to which NumPy's `@` keeps the interpreter's lock
_LEAST_SHARED = 10_000  # numbers in X, below which BLAS keeps to one thread by itself
_MOST_WIDE = 2**23  # numbers in a wide X, beyond which a product with it is long too


class _Limit:
    """BLAS has one setting for the process, so of several fits at once the first lowers it and the last restores it."""

    lock = threading.Lock()
    holders = 0
    saved: Sequence[int] = ()


_this_thread = threading.local()


@functools.cache
def blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def one_blas_thread() -> Iterator[int]:
    """Gives the number of threads that the caller had allowed BLAS."""
    libraries = blas_libraries()
    with _Limit.lock:
        if not _Limit.holders:
            _Limit.saved = [library.num_threads for library in libraries]
            for library in libraries:
                library.set_num_threads(1)
        _Limit.holders += 1
    try:
        yield min(_Limit.saved, default=1)
    finally:
        with _Limit.lock:
            _Limit.holders -= 1
            if not _Limit.holders:
                for library, count in zip(libraries, _Limit.saved, strict=True):
                    library.set_num_threads(count)


def blas_threads_for(X: Any = None) -> AbstractContextManager[Any]:
    """For the length of a fit to X."""
    shape: Any = getattr(X, "shape", ())
    if len(shape) != 2 or isinstance(X, jax.core.Tracer):
        return nullcontext()
    n, p = shape
    makes_short_calls = p <= MOST_SIDE or (n <= MOST_SIDE and n * p <= _MOST_WIDE)
    return one_blas_thread() if makes_short_calls and n * p >= _LEAST_SHARED else nullcontext()


def dot(left: Any, right: Any) -> Any:
    """left @ right, for vectors and matrices. `np.dot` lets other threads run however small the result."""
    is_contiguous = type(left) is type(right) is np.ndarray and left.flags.forc and right.flags.forc
    return np.dot(left, right) if is_contiguous else left @ right  # `np.dot` would copy any other


def in_threads(function: Callable[[Any], T], parts: Sequence[Any], most: int) -> list[T]:
    """`function` of each part, on up to `most` threads, and on no more than the caller allows BLAS."""
    if min(most, len(parts)) < 2 or getattr(_this_thread, "is_busy", False):
        return list(map(function, parts))
    waiting, done = enumerate(parts), {}

    @np.errstate(all="ignore")  # a new thread does not inherit this from `precise`
    def work() -> None:
        _this_thread.is_busy = True
        try:
            for position, part in waiting:
                done[position] = function(part)
        finally:
            _this_thread.is_busy = False

    def help_out() -> None:
        with suppress(Exception):  # the part is done again below, so that its error reaches the caller
            work()

    helpers = []  # an executor would leave this thread idle, and refuses work once the main thread has ended
    with one_blas_thread() as allowed:
        with suppress(RuntimeError):  # no thread may be started, so this one does the rest
            for _ in range(min(most, allowed, len(parts)) - 1):
                (helper := threading.Thread(target=help_out)).start()
                helpers.append(helper)
        try:
            work()
        finally:
            for _ in waiting:  # after an error or Ctrl-C, leave the helpers nothing more to start
                pass
            for helper in helpers:
                helper.join()
        return [done[position] if position in done else function(part) for position, part in enumerate(parts)]
