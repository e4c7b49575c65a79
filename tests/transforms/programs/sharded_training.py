"""Run by test_train_transforms.py, on four simulated devices, which must be set up before JAX starts."""

import jax
import numpy as np
import optax

import jaxreg

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)
X, y = rng.standard_normal((64, 3)), 3 * rng.standard_normal(64)
sharded = jax.device_put((X, y), jax.NamedSharding(jax.make_mesh((4,), ("rows",)), jax.P("rows")))


def fit(X, y):
    return jaxreg.train(X, y, 0.1, loss=optax.huber_loss, batch_size=8, max_iter=20).coef


for found in fit(*sharded), jax.jit(fit)(*sharded):
    np.testing.assert_allclose(found, fit(X, y), rtol=1e-10)
