import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from problems import gaussian
from sklearn.linear_model import Lasso

from jaxreg import Params, losses, prox


def test_soft_threshold_minimises_its_objective():
    x, grid = np.linspace(-3, 3, 13), np.linspace(-4, 4, 801)[:, None]
    cost = (grid - x) ** 2 / 2 + 1.2 * abs(grid)
    np.testing.assert_allclose(prox.soft_threshold(x, 1.2), grid[cost.argmin(axis=0), 0], atol=1e-6)
    best_positive = grid[np.where(grid >= 0, cost, np.inf).argmin(axis=0), 0]
    np.testing.assert_allclose(prox.soft_threshold(x, 1.2, positive=True), best_positive, atol=1e-6)


@pytest.mark.parametrize(
    ("optimizer", "steps"),
    [(optax.adam(optax.cosine_decay_schedule(0.1, 1500)), 1500), (optax.lbfgs(), 30)],
    ids=["adam", "lbfgs"],
)
def test_a_loop_with_proximal_ends_at_the_lasso(optimizer, steps):
    X, y = gaussian(100, 10)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    expected = Lasso(alpha=0.2, tol=1e-14, max_iter=10**5).fit(X, y)
    optimizer = prox.proximal(optimizer, 0.2, 0.95 * len(X) / np.linalg.norm(X, 2) ** 2)

    def smooth(params):
        return losses.mse(params, X, y)

    def step(_, carry):
        params, state = carry
        value, grads = jax.value_and_grad(smooth)(params)
        updates, state = optimizer.update(grads, state, params, value=value, grad=grads, value_fn=smooth)
        return optax.apply_updates(params, updates), state

    with jax.enable_x64():
        start = Params(jnp.zeros(10), jnp.zeros(()))
        solution = jax.tree.map(
            np.asarray, jax.lax.fori_loop(0, steps, step, (start, optimizer.init(start)))[1].solution
        )
    np.testing.assert_allclose(solution.coef, expected.coef_, atol=1e-6)
    np.testing.assert_array_equal(solution.coef == 0, expected.coef_ == 0)
    assert (expected.coef_ == 0).any()
    assert solution.intercept == pytest.approx(expected.intercept_, abs=1e-6)


def test_with_sgd_at_the_same_step_it_is_ista_on_any_pytree():
    params = {"w": jnp.array([1.0, -0.1]), "b": jnp.array([0.05, 2.0])}
    grads = {"w": jnp.array([1.0, 0.2]), "b": jnp.zeros(2)}
    for l1, b in ({"w": 1.0, "b": 0.0}, [0.05, 2.0]), (1.0, [0.0, 1.5]):
        optimizer = prox.proximal(optax.sgd(0.5), l1, 0.5)
        updates, state = optimizer.update(grads, optimizer.init(params), params)
        for moved in optax.apply_updates(params, updates), state.solution:
            np.testing.assert_allclose(np.r_[moved["w"], moved["b"]], [0, 0, *b], atol=1e-7)


def test_update_needs_the_parameters():
    optimizer = prox.proximal(optax.sgd(0.5), 1.0, 0.5)
    with pytest.raises(ValueError, match="needs the parameters"):
        optimizer.update(jnp.ones(2), optimizer.init(jnp.ones(2)))
