"""What importing the package and fitting do to a new process."""

import subprocess
import sys

SCRIPT = """
import sys, jax, numpy as np
before = dict(jax.config.values)

import jaxreg.prox
assert "optax" not in sys.modules

fit = jaxreg.ols([0.0, 1.0, 2.0], [1.0, 3.0, 5.0])
X = np.random.default_rng(0).standard_normal((20, 3))
jaxreg.ols(X, X[:, 0]), jaxreg.lasso(X, X[:, 0], 0.1)
assert {name: jax.config.values[name] for name in before} == before
assert not {"sklearn", "pandas", "matplotlib", "flax"} & set(sys.modules)

from flax import serialization
print(serialization.from_bytes(fit, serialization.to_bytes(fit)).coef.round(9))
"""


def test_no_global_setting_changes_nothing_heavy_loads_and_flax_can_be_imported_later():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).strip() == "[2.]"
