"""A constraint of your own: blend forecasts with weights that are not negative and add up to 1."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxreg

rng = np.random.default_rng(0)
truth = rng.standard_normal(300)
errors = rng.standard_normal((300, 5)) * [0.3, 0.5, 0.8, 0.3, 2.0]
errors[:, 3] += 2 * errors[:, 0]  # repeats the first forecaster's mistakes, so least squares would subtract it
forecasts = truth[:, None] + errors


@jax.jit
def blend(X: jax.Array, y: jax.Array) -> jax.Array:
    def loss(weights: jax.Array) -> jax.Array:
        return jaxreg.losses.mse(jaxreg.Params(weights, 0.0), X, y, fit_intercept=False)

    step_size = len(X) / jnp.linalg.norm(X, 2) ** 2  # 1 over the largest curvature

    def step(_: int, weights: jax.Array) -> jax.Array:
        return optax.projections.projection_simplex(weights - step_size * jax.grad(loss)(weights))

    return jax.lax.fori_loop(0, 1000, step, jnp.full(X.shape[1], 1 / X.shape[1]))


weights = blend(forecasts, truth)
print("on the simplex:", np.asarray(weights).round(3))
print("least squares: ", jaxreg.ols(forecasts, truth, fit_intercept=False).coef.round(3))
