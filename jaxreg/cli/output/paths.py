"""Where a command may write."""

from collections.abc import Iterable
from pathlib import Path


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Refuse, before any long work, an output that cannot or must not be written."""
    inputs = list(inputs)
    taken = set()
    for path in filter(None, outputs):
        if path.is_dir():
            raise ValueError(f"{path} is a folder; give the name of a file")
        if not path.parent.is_dir():
            raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
        if path.exists() and any(map(path.samefile, inputs)):
            raise ValueError(f"{path} is an input, and would be overwritten; choose another name")
        if path.resolve() in taken:
            raise ValueError(f"{path} is named for two outputs")
        taken.add(path.resolve())
