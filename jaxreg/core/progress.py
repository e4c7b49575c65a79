"""Progress of long work, on stderr and only at a terminal."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 0.7


@contextmanager
def progress(task: str, *, show: bool = True) -> Iterator[Callable[[float], None]]:
    """Gives a function that takes the fraction done. The bar pulses until that is first called."""
    if not (show and sys.stderr.isatty()):
        yield lambda fraction: None
        return

    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task_id = bar.add_task(task, total=None)
    timer = threading.Timer(QUIET_SECONDS, bar.start)
    timer.start()
    try:
        yield lambda fraction: bar.update(task_id, total=1, completed=fraction)
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
