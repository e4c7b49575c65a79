"""Peers that live in another process, and time themselves there: start-up and I/O are not counted.

A worker is given a folder of raw float64 files (Z by columns, y, lams, folds, size) and prints "ready". To each line
"WORK TOL", such as "path 1e-7", it answers with the seconds taken, having written the file `answer`.
"""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.cases import Absent
from benchmarks.data import Data
from benchmarks.race import Contender, Timed

WORKERS = Path(__file__).parent / "workers"


class Worker:
    def __init__(
        self, name: str, interpreter: str | None, script: str, data: Data, lams: np.ndarray, group_size: int = 1
    ) -> None:
        self.name, self.interpreter, self.script = name, interpreter, WORKERS / script
        self.arrays = {"Z": data.Z.T, "y": data.targets, "lams": lams, "folds": data.folds, "size": group_size}

    def contender(self, work: str) -> Contender:
        name = self.name if work == "path" else f"{work}.{self.name}"
        return Contender(name, partial(self._ask, work), tolerance=1e-7, haste=1.5, overhead=0.3, setup=self._started)

    @contextmanager
    def _started(self) -> Iterator[None]:
        if self.interpreter is None:
            raise Absent(f"no --{self.name}-python")
        with TemporaryDirectory() as folder:
            self.folder = Path(folder)
            for name, array in self.arrays.items():
                np.ascontiguousarray(array, float).tofile(self.folder / name)
            try:
                command = [self.interpreter, str(self.script), folder]
                self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            except FileNotFoundError:
                raise Absent(f"no {Path(self.interpreter).name}") from None
            with self.process:
                try:
                    if self._reply() != "ready":
                        raise Absent(f"{Path(self.interpreter).name} could not load it")
                    yield
                finally:
                    self.process.kill()

    def _ask(self, work: str, tolerance: float) -> Timed:
        try:
            print(work, tolerance, file=self.process.stdin, flush=True)
            reply = self._reply()
        except BaseException:  # cut off: left running, it would take a core from the others
            self.process.kill()
            raise
        if not reply:
            raise RuntimeError(f"{self.name} stopped without an answer")
        return Timed(float(reply), np.fromfile(self.folder / "answer"))

    def _reply(self) -> str:
        assert self.process.stdout
        return self.process.stdout.readline().strip()


def glmnet(data: Data, lams: np.ndarray) -> Worker:
    return Worker("glmnet", "Rscript", "glmnet.R", data, lams)


def adelie(data: Data, lams: np.ndarray, python: str | None) -> Worker:
    return Worker("adelie", python, "adelie_path.py", data, lams)
