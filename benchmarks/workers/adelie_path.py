"""adelie's side of the protocol in benchmarks/external.py. It needs NumPy 1, so it has an environment of its own."""

import sys
import time
from pathlib import Path
from typing import Any

import adelie
import numpy as np


def solve(Z: np.ndarray, y: np.ndarray, lams: np.ndarray, size: int, tol: float, by_gram: bool) -> Any:
    """The lasso for groups of `size` columns, or for several targets jointly."""
    (n, p), k = Z.shape, y.shape[1]
    options = {"lmda_path": lams, "tol": tol, "max_iters": 10**9, "early_exit": False, "progress_bar": False}
    if k > 1:  # its loss is a mean over the targets, and its penalty has a factor of √k
        options["lmda_path"] = lams / k**1.5
        return adelie.grpnet(Z, adelie.glm.multigaussian(y), intercept=False, adev_tol=1, **options).betas
    options["groups"] = np.arange(0, p, size)
    if by_gram and n > p:
        return adelie.solver.gaussian_cov((Z.T @ Z / n).T, Z.T @ y[:, 0] / n, rdev_tol=0, **options).betas
    return adelie.grpnet(Z, adelie.glm.gaussian(y[:, 0].copy()), intercept=False, adev_tol=1, **options).betas


def serve(folder: Path) -> None:
    y, lams, folds, size = (np.fromfile(folder / name) for name in ("y", "lams", "folds", "size"))
    Z, y = np.fromfile(folder / "Z").reshape(-1, len(folds)).T, y.reshape(len(folds), -1)
    print("ready", flush=True)
    for request in sys.stdin:
        work, tolerance = request.split()
        start = time.perf_counter()
        coef = solve(Z, y, lams, int(size[0]), float(tolerance), by_gram=work == "path")
        seconds = time.perf_counter() - start
        coef.toarray().reshape(len(lams), -1, y.shape[1]).swapaxes(1, 2).tofile(folder / "answer")
        time.sleep(0.1)  # lets the BLAS threads stop spinning before the next contender starts
        print(seconds, flush=True)


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
