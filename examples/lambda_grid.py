"""A grid of λ under `vmap`. The rows are read once, whatever the size of the grid."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxreg

rng = np.random.default_rng(0)
X = rng.standard_normal((1060, 40))
y = X @ rng.normal(0, 0.3, 40) + 2 * rng.standard_normal(1060)
X_train, y_train, X_valid, y_valid = X[:60], y[:60], X[60:], y[60:]

lams = jnp.logspace(-3, 3, 25)
fits = jax.jit(jax.vmap(lambda lam: jaxreg.ridge(X_train, y_train, lam)))(lams)  # one Fit, with a leading axis
scores = np.asarray(fits.score(X_valid, y_valid))
best = scores.argmax()

print(f"validation R² is {scores[0]:.2f} at lam={lams[0]:.3g}, and {scores[best]:.2f} at lam={lams[best]:.3g}")
