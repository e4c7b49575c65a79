"""What depends on the process: a fork, and a console that is not UTF-8."""

import os
import subprocess
import sys

import pytest

DATA = """
import numpy as np, pandas as pd, jaxreg
X = np.random.default_rng(0).standard_normal((50, 3))
y = X.sum(1)
"""


def run(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", DATA + script], env=os.environ | environment, capture_output=True, timeout=120
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_after_a_fit_gets_an_error_instead_of_hanging():
    script = """
import multiprocessing

def attempt(name):
    try:
        return getattr(jaxreg, name)(X, y, 0.1).status.name
    except RuntimeError as error:
        return str(error)

for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(*pool.map(attempt, ["ridge", "lasso", "train"]), sep="\\n")
    jaxreg.lasso(X, y, 0.1)
"""
    lines = run(script).decode().splitlines()
    assert lines[:4] == ["CONVERGED"] * 4
    assert len(lines) == 6
    assert all("forked" in line and "spawn" in line for line in lines[4:])


def test_results_print_on_a_cp1252_console():
    script = """
X[:, 1] = X[:, 0] + 1e-6 * X[:, 1]
X = pd.DataFrame(X, columns=["a", "b", "価格"])
table, comparison = jaxreg.inference(X, y), jaxreg.compare(X, y, optimizers=[])
print(table, table.fit, table.collinearity, table.collinearity.describe(), comparison, comparison.explanation)
print(jaxreg.cross_validate(X, y, l1_ratio=0.0), jaxreg.summarize([(X, y)]))
"""
    text = run(script, PYTHONIOENCODING="cp1252").decode("cp1252")
    assert all(part in text for part in ("R²", "b ~ a", "coef[a] + coef[b]", "cond(X'X)", r"\u4fa1"))
