"""What a JAX user would write instead of calling jaxreg. Each takes raw columns, and returns their coefficients."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax


def ridge(X: Array, y: Array, lam: Array) -> tuple[Array, Array]:
    """Standardise, and solve on the shorter side. Returns coef (…, p) and the intercept."""
    (n, p), (Z, scale), centred = X.shape, _standardised(X), y - y.mean(0)
    if p <= n:
        z = jax.scipy.linalg.solve(Z.T @ Z / n + lam * jnp.eye(p), Z.T @ centred / n, assume_a="pos")
    else:
        z = Z.T @ jax.scipy.linalg.solve(Z @ Z.T + n * lam * jnp.eye(n), centred, assume_a="pos")
    return z.T / scale, y.mean(0) - z.T / scale @ X.mean(0)


def lasso(X: Array, y: Array, lam: Array, steps: int = 300) -> Array:
    """FISTA for a fixed number of steps, on the Gram matrix unless X is wide."""
    (n, p), (Z, scale) = X.shape, _standardised(X)
    square, xty = Z.T @ Z / n if p <= n else Z @ Z.T / n, Z.T @ (y - y.mean()) / n
    step_size = 1 / jnp.linalg.eigvalsh(square)[-1]

    def step(carry: tuple[Array, Array], count: Array) -> tuple[tuple[Array, Array], None]:
        z, ahead = carry
        moved = ahead + step_size * (xty - (square @ ahead if p <= n else Z.T @ (Z @ ahead) / n))
        new = jnp.sign(moved) * jnp.maximum(jnp.abs(moved) - step_size * lam, 0)
        return (new, new + count / (count + 3) * (new - z)), None

    return lax.scan(step, (0 * xty, 0 * xty), jnp.arange(steps, dtype=X.dtype))[0][0] / scale


def adam(X: Array, y: Array, learning_rate: float, steps: int, batch_size: int | None = None) -> Array:
    """A plain optax loop. Minibatches are shuffled anew for each epoch, so `steps` must be whole epochs."""
    optimizer, (Z, scale), target = optax.adam(learning_rate), _standardised(X), (y - y.mean()) / y.std()

    def step(carry: Any, rows: Any) -> tuple[Any, Array]:
        z, state = carry
        batch = (Z, target) if rows is None else (Z[rows], target[rows])
        loss, gradient = jax.value_and_grad(lambda z: optax.l2_loss(batch[0] @ z, batch[1]).mean())(z)
        updates, state = optimizer.update(gradient, state)
        return (optax.apply_updates(z, updates), state), loss

    batches, start = None, jnp.zeros(X.shape[1])
    if batch_size:
        in_epoch = len(y) // batch_size
        keys = jax.random.split(jax.random.key(0), steps // in_epoch)
        orders = lax.map(lambda key: jax.random.permutation(key, len(y))[: in_epoch * batch_size], keys)
        batches = orders.reshape(steps, batch_size)
    return lax.scan(step, (start, optimizer.init(start)), batches, steps)[0][0] * y.std() / scale


def _standardised(X: Array) -> tuple[Array, Array]:
    return (X - X.mean(0)) / X.std(0), X.std(0)
