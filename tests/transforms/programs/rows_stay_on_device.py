"""Run by test_devices.py. Rows on two simulated devices stand for those on a GPU: NumPy cannot read them in place."""

import jax
import numpy as np
from numpy.testing import assert_allclose
from problems import gaussian

import jaxreg

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", True)
mesh = jax.make_mesh((2,), ("rows",))
array_type, sizes = type(jax.numpy.zeros(1)), []
to_numpy = array_type.__array__


def recorded(array, *args, **kwargs):
    sizes.append(array.size)
    return to_numpy(array, *args, **kwargs)


array_type.__array__ = recorded

for shape, fit in [
    ((20, 600), lambda X, y: jaxreg.ridge(X, y, 0.1).coef),
    ((20, 600), lambda X, y: jaxreg.lasso(X, y, 0.1, tol=1e-12).coef),
    ((400, 6), lambda X, y: jaxreg.train(X, y, 0.1, tol=1e-12).coef),
    ((400, 6), lambda X, y: jaxreg.inference(X, y, cov="HC3").stderr),
    ((400, 6), lambda X, y: jaxreg.inference(X, y, cov="newey-west").stderr),
]:
    X, y = gaussian(*shape)
    sizes.clear()
    found = fit(*jax.device_put((X, y), jax.NamedSharding(mesh, jax.P("rows"))))
    assert sizes and max(sizes) < X.size / 2, sizes
    assert_allclose(np.asarray(found), fit(X, y), atol=1e-7)
