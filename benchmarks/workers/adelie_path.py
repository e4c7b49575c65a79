"""adelie's side of the protocol in benchmarks/external.py. It needs NumPy 1, so it has an environment of its own."""

import sys
import time
from pathlib import Path
from typing import Any

import adelie
import numpy as np


def solve(Z: np.ndarray, y: np.ndarray, lams: np.ndarray, tol: float) -> Any:
    n, p = Z.shape
    options = {"lmda_path": lams, "tol": tol, "max_iters": 10**9, "early_exit": False, "progress_bar": False}
    if n > p:
        return adelie.solver.gaussian_cov((Z.T @ Z / n).T, Z.T @ y / n, rdev_tol=0, **options).betas
    return adelie.grpnet(Z, adelie.glm.gaussian(y), intercept=False, adev_tol=1, **options).betas


def serve(folder: Path) -> None:
    y, lams = np.fromfile(folder / "y"), np.fromfile(folder / "lams")
    Z = np.fromfile(folder / "Z").reshape(-1, len(y)).T
    print("ready", flush=True)
    for request in sys.stdin:
        start = time.perf_counter()
        coef = solve(Z, y, lams, float(request.split()[1]))
        seconds = time.perf_counter() - start
        coef.toarray().tofile(folder / "answer")
        time.sleep(0.1)  # lets the BLAS threads stop spinning before the next contender starts
        print(seconds, flush=True)


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
