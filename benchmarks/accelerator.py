"""Check and time the jitted fits on JAX's default device, whatever that is. The exit status is 1 if a check fails."""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxreg
from benchmarks import machine
from benchmarks.accuracy import distance, duality_gap, ridge_solution
from benchmarks.cases import Settings
from benchmarks.data import Data, draw
from benchmarks.report.console import Table
from benchmarks.report.lines import duration

TESTS = Path(__file__).parents[1] / "tests" / "transforms" / "test_transforms.py"
ALLOWED = {
    "float32": {"coefficients": 1e-3, "duality gap": 1e-4},
    "float64": {"coefficients": 1e-9, "duality gap": 1e-6},
}

Work = tuple[Callable[..., Any], str, Callable[[np.ndarray], float]]  # the fit, what is checked, and its error


def works(data: Data) -> dict[str, Work]:
    """The references are computed by NumPy in float64."""
    lam = data.lams[0] / 10
    path_gap = partial(duality_gap, data, data.lams)

    def near(lam: float) -> Callable[[np.ndarray], float]:
        return partial(distance, reference=ridge_solution(data, lam))

    return {
        "OLS": (lambda X, y: jaxreg.ols(X, y), "coefficients", near(0)),
        "Ridge": (lambda X, y: jaxreg.ridge(X, y, 0.1), "coefficients", near(0.1)),
        "Lasso": (lambda X, y: jaxreg.lasso(X, y, lam), "duality gap", partial(duality_gap, data, np.array([lam]))),
        "Lasso path": (lambda X, y: jaxreg.path(X, y, data.lams), "duality gap", path_gap),
        "Lasso 10-fold CV": (lambda X, y: jaxreg.cross_validate(X, y, data.lams).path, "duality gap", path_gap),
    }


def measure(data: Data, work: Work, dtype: str) -> dict[str, str]:
    function, quantity, error_of = work
    with jax.enable_x64(dtype == "float64"):
        X, y = jax.block_until_ready(jax.device_put((data.X.astype(dtype), data.y.astype(dtype))))
        jitted, seconds = jax.jit(function), []
        for _ in range(6):
            start = time.perf_counter()
            fit = jax.block_until_ready(jitted(X, y))
            seconds.append(time.perf_counter() - start)
        fit = jax.device_get(fit)
    error, allowed = error_of(fit.coef * data.scale), ALLOWED[dtype][quantity]
    passed = error <= allowed and fit.converged.all() and fit.coef.dtype == dtype
    return {
        "Warm": duration(statistics.median(seconds[1:])),
        "First call": duration(seconds[0]),
        "Error": f"{error:.1e} in {quantity}" + ("" if fit.converged.all() else ", not converged"),
        "Allowed": f"{allowed:g}",
        "Check": "passed" if passed else "**failed**",
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="share of each problem's entries (default 1)")
    parser.add_argument("--no-tests", action="store_true", help=f"leave out {TESTS.name}")
    options = parser.parse_args()
    settings, failed = Settings(options.scale, Path(), None), False

    # The tests go first, while this process has not yet claimed the device's memory.
    if options.no_tests or not TESTS.exists():
        tests = "not run" if options.no_tests else "absent"
    else:
        failed = subprocess.run([sys.executable, "-m", "pytest", "-q", TESTS], stdout=sys.stderr).returncode != 0
        tests = "**failed**" if failed else "passed"
    print(f"# Jitted fits on {jax.default_backend()}\n\n{machine.hardware()}; jax {jax.__version__}.")
    print(f"The data is on the device before the clock starts. {TESTS.name}: {tests}.")

    table = Table()
    for shape in settings.shape(200_000, 100), settings.shape(20_000, 500):
        data = draw(shape)
        for name, work in works(data).items():
            for dtype in ALLOWED:
                try:
                    cells = measure(data, work, dtype)
                except Exception as cause:
                    cells = {"Error": f"{type(cause).__name__}: {cause}", "Check": "**failed**"}
                table.add({"Work": name, "Shape": str(shape), "Precision": dtype, **cells})
                failed |= cells["Check"] != "passed"
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
