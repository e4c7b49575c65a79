"""A ridge head inside a small network, trained end to end: the hidden layer learns through the exact solve."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxreg

Layer = dict[str, jax.Array]

rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, (900, 4))
y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2 + 0.05 * rng.standard_normal(900)
support, query, test = ((X[rows], y[rows]) for rows in (slice(300), slice(300, 600), slice(600, None)))


def features(layer: Layer, X: np.ndarray) -> jax.Array:
    return jnp.tanh(X @ layer["weights"] + layer["bias"])


@jax.jit
def loss(layer: Layer, X: np.ndarray, y: np.ndarray) -> jax.Array:
    """Fit the head on the support rows, and judge it on these."""
    # Learnt features already share a scale. Standardising would blow up a unit that is nearly dead on the support
    # rows, as ReLU units often are, and its huge coefficient would ruin any other row on which it fires.
    head = jaxreg.ridge(features(layer, support[0]), support[1], jnp.exp(layer["log_lam"]), standardize=False)
    return jaxreg.losses.mse(head, features(layer, X), y)


optimizer = optax.adam(0.03)


@jax.jit
def step(layer: Layer, state: optax.OptState) -> tuple[Layer, optax.OptState]:
    updates, state = optimizer.update(jax.grad(loss)(layer, *query), state)
    return optax.apply_updates(layer, updates), state


layer = {"weights": rng.normal(0, 0.5, (4, 16)), "bias": rng.normal(0, 0.5, 16), "log_lam": np.log(0.01)}
layer = jax.tree.map(jnp.asarray, layer)
loss_before, state = loss(layer, *test), optimizer.init(layer)
for _ in range(300):
    layer, state = step(layer, state)
loss_after = loss(layer, *test)

print(f"test loss: {loss_before:.4f} with random features, {loss_after:.4f} with learnt ones")
