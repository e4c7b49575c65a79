"""Run by test_devices.py, on four simulated devices, which must be set up before JAX starts."""

import re

import jax
import numpy as np
from numpy.testing import assert_allclose
from problems import gaussian, some_weights

import jaxreg

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_enable_x64", True)
N = 4 * 997
X, y = gaussian(N, 6)
X[:, 1] = X[:, 0] + 1e-4 * X[:, 1]  # takes the QR route as well
w = some_weights(N) * (np.arange(N) >= 997)  # the first device holds no weight at all
FITS = [
    lambda X, y, w: jaxreg.ols(X, y, sample_weight=w).params,
    lambda X, y, w: jaxreg.lasso(X, y, 0.1, sample_weight=w).params,
    lambda X, y, w: jaxreg.cross_validate(X, y, 3, 0.0, 3, sample_weight=w).mean_error[:3],
]
slope = jax.jit(jax.grad(lambda y, X: jaxreg.ridge(X, y, 0.1).coef.sum()))

# One process for both kinds of axes, since their eager calls use the same programs.
for axis_type in jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit:
    mesh = jax.make_mesh((4,), ("rows",), (axis_type,))
    sharded = jax.device_put((X, y, w), jax.NamedSharding(mesh, jax.P("rows")))
    for fit in FITS:
        expected = np.hstack(fit(X, y, w))
        program = jax.jit(fit).lower(*sharded).compile()
        for found in fit(*sharded), fit(sharded[0], y, w), program(*sharded):
            assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(found))
            assert_allclose(np.hstack(jax.device_get(found)), expected, rtol=1e-8, atol=1e-10)
        traffic = re.findall(
            r"= (.*) (?:all-gather|all-reduce|all-to-all|collective-permute)[\w-]*\(", program.as_text()
        )
        assert traffic
        assert not any(re.search(rf"\b({N}|997)\b", shapes) for shapes in traffic), traffic

    streamed = jaxreg.ols(jaxreg.summarize([sharded]))
    assert_allclose(streamed.coef, FITS[0](X, y, w).coef, rtol=1e-8)
    assert_allclose(slope(sharded[1], sharded[0]), slope(y, X), atol=1e-12)
