"""Run by test_devices.py, on four simulated devices, which must be set up before JAX starts."""

import re

import jax
import numpy as np
from jax.sharding import AxisType
from numpy.testing import assert_allclose
from problems import gaussian, some_weights

import jaxreg

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_enable_x64", True)
N = 4 * 997
X, y = gaussian(N, 6)
X[:, 1] = X[:, 0] + 1e-4 * X[:, 1]  # takes the QR route as well
w = some_weights(N) * (np.arange(N) >= 997)  # the first device holds no weight at all
FITS = {
    "ols": lambda X, y, w: jaxreg.ols(X, y, sample_weight=w).params,
    "lasso": lambda X, y, w: jaxreg.lasso(X, y, 0.1, sample_weight=w).params,
    "cv": lambda X, y, w: jaxreg.cross_validate(X, y, 3, 0.0, 3, sample_weight=w).mean_error[:3],
}
centred = X - X.mean(0)
SLOPE = centred @ np.linalg.solve(centred.T @ centred + N * 0.1 * np.diag(X.var(0)), np.ones(6))


def assert_same(found, name):
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(found))
    assert_allclose(np.hstack(jax.device_get(found)), np.hstack(FITS[name](X, y, w)), rtol=1e-8, atol=1e-10)


# An eager call makes explicit axes automatic, so it passes through both kinds.
for axis_type, eager, traced in [(AxisType.Auto, ["ols"], ["ols", "cv"]), (AxisType.Explicit, FITS, FITS)]:
    mesh = jax.make_mesh((4,), ("rows",), (axis_type,))
    sharded = jax.device_put((X, y, w), jax.NamedSharding(mesh, jax.P("rows")))
    for name in eager:
        assert_same(FITS[name](*sharded), name)
        assert_same(FITS[name](sharded[0], y, w), name)
    for name in traced:
        program = jax.jit(FITS[name]).lower(*sharded).compile()
        assert_same(program(*sharded), name)
        traffic = re.findall(
            r"= (.*) (?:all-gather|all-reduce|all-to-all|collective-permute)[\w-]*\(", program.as_text()
        )
        assert traffic
        assert not any(re.search(rf"\b({N}|997)\b", shapes) for shapes in traffic), traffic

    streamed = jaxreg.ols(jaxreg.summarize([sharded]))
    assert_allclose(streamed.coef, FITS["ols"](X, y, w).coef, rtol=1e-8)
    slope = jax.jit(jax.grad(lambda X, y: jaxreg.ridge(X, y, 0.1).coef.sum(), 1))
    assert_allclose(slope(*sharded[:2]), SLOPE, atol=1e-12)
