"""1,000 bootstrap fits as mapped weights: a row drawn three times has weight 3, so no resample is ever copied."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxreg

rng = np.random.default_rng(0)
X = rng.standard_normal((2000, 3))
y = X @ [1.0, -2.0, 0.0] + (1 + abs(X[:, 0])) * rng.standard_normal(2000)  # noisier where x₀ is large


def refit(key: jax.Array) -> jax.Array:
    counts = jnp.bincount(jax.random.randint(key, (len(X),), 0, len(X)), length=len(X))
    return jaxreg.ols(X, y, sample_weight=counts).coef


@jax.jit
def bootstrap(keys: jax.Array) -> jax.Array:
    # `vmap` over 50 fits at a time: memory is that of 50, however many there are.
    return jax.lax.map(refit, keys, batch_size=50)


coefs = np.asarray(bootstrap(jax.random.split(jax.random.key(0), 1000)))

print("coefficients:   ", jaxreg.ols(X, y).coef.round(3))
print("standard errors:", coefs.std(axis=0).round(3))
print("95% intervals:  ", np.percentile(coefs, [2.5, 97.5], axis=0).T.round(3).tolist())
