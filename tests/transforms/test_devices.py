import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from problems import assert_optimal, reference_ridge

import jaxreg

TESTS = Path(__file__).parents[1]


def run(script):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(TESTS)}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_four_devices_give_the_same_answer_and_gather_no_rows():
    run(TESTS / "transforms" / "programs" / "sharded.py")


def test_an_eager_call_leaves_the_rows_on_their_devices():
    run(TESTS / "transforms" / "programs" / "rows_stay_on_device.py")


def test_two_processes():
    script = TESTS.parent / "examples" / "several_processes.py"
    found = json.loads(next(line for line in run(script).splitlines() if line.startswith("{")))
    local_rows = runpy.run_path(script)["local_rows"]
    X, y = map(np.concatenate, zip(local_rows(0), local_rows(1), strict=True))
    assert_allclose(found["ols"], reference_ridge(X, y, 0)[0], atol=1e-12)
    coef = np.array(found["lasso"])
    assert_optimal(X, y, jaxreg.Params(coef, y.mean() - X.mean(0) @ coef), 0.05)
