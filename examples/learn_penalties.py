"""One ridge penalty for each feature, learnt by gradient descent on the validation loss."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxreg

rng = np.random.default_rng(0)
X = rng.standard_normal((1550, 30))
y = X[:, :3] @ [3.0, -2.0, 2.0] + rng.standard_normal(1550)  # 27 of the features are noise
training, validation, test = ((X[rows], y[rows]) for rows in (slice(50), slice(50, 550), slice(550, None)))


def fit(log_penalties: jax.Array) -> jaxreg.Fit:
    return jaxreg.ridge(*training, 1.0, penalty_factor=jnp.exp(log_penalties))


def validation_loss(log_penalties: jax.Array) -> jax.Array:
    return jaxreg.losses.mse(fit(log_penalties), *validation)


optimizer = optax.adam(0.2)


@jax.jit
def step(log_penalties: jax.Array, state: optax.OptState) -> tuple[jax.Array, optax.OptState]:
    updates, state = optimizer.update(jax.grad(validation_loss)(log_penalties), state)
    return optax.apply_updates(log_penalties, updates), state


log_penalties = jnp.full(30, -3.0)
state = optimizer.init(log_penalties)
for _ in range(200):
    log_penalties, state = step(log_penalties, state)

penalties = np.exp(log_penalties)
learnt_loss = jaxreg.losses.mse(fit(log_penalties), *test)
single_loss = min(jaxreg.losses.mse(jaxreg.ridge(*training, lam), *test) for lam in np.logspace(-4, 1, 30))

print(f"median penalty: {np.median(penalties[:3]):.2g} on real features, {np.median(penalties[3:]):.2g} on noise")
print(f"test loss: {learnt_loss:.3f}, against {single_loss:.3f} for the best single penalty")
