"""A jitted Adam loop of your own, on the public losses and `prox.proximal`, that ends at `lasso`'s answer."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxreg

rng = np.random.default_rng(0)
X = rng.standard_normal((200, 10)) * rng.uniform(0.5, 2, 10)
y = X[:, :3] @ [5, -3, 2] + 1 + 0.5 * rng.standard_normal(200)
lam, steps = 0.1, 1500

# The lasso penalises lam·sd·|β|. The proximal step stays below 1 / (the loss's largest curvature).
curvature = np.linalg.norm(np.c_[X, np.ones(len(X))], 2) ** 2 / len(X)
adam = optax.adam(optax.cosine_decay_schedule(0.1, steps))
optimizer = jaxreg.prox.proximal(adam, l1=lam * X.std(axis=0), step_size=0.95 / curvature)


@jax.jit
def step(params: jaxreg.Params, state: optax.OptState) -> tuple[jaxreg.Params, optax.OptState]:
    grads = jax.grad(jaxreg.losses.mse)(params, X, y)  # of the smooth part alone
    updates, state = optimizer.update(grads, state, params)
    return optax.apply_updates(params, updates), state


params = jaxreg.Params(coef=jnp.zeros(10), intercept=jnp.zeros(()))
state = optimizer.init(params)
for _ in range(steps):
    params, state = step(params, state)
solution = state.solution

print("own loop:", np.asarray(solution.coef).round(4))
print("lasso:   ", jaxreg.lasso(X, y, lam).coef.round(4))
print("objective:", jaxreg.losses.lasso(solution, X, y, lam))
