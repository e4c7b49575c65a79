import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from problems import gaussian, reference_ridge, some_weights

import jaxreg
from jaxreg import Params, losses

X, y = gaussian(40, 4)
PARAMS = Params(np.array([0.5, -2.0, 0.0, 1.0]), np.array(0.7))
FACTOR = np.array([1.0, 0.0, 2.0, 0.5])


def test_each_loss_is_its_formula():
    half_mse = np.mean((y - X @ PARAMS.coef - 0.7) ** 2) / 2
    beta = PARAMS.coef * X.std(axis=0)
    l1, l2 = abs(beta).sum(), (beta**2).sum() / 2
    assert losses.mse(PARAMS, X, y) == pytest.approx(half_mse, rel=1e-14)
    assert losses.ridge(PARAMS, X, y, 0.3) == pytest.approx(half_mse + 0.3 * l2, rel=1e-14)
    assert losses.lasso(PARAMS, X, y, 0.3) == pytest.approx(half_mse + 0.3 * l1, rel=1e-14)
    assert losses.elastic_net(PARAMS, X, y, 0.3) == pytest.approx(half_mse + 0.15 * (l1 + l2), rel=1e-14)
    unscaled = losses.lasso(PARAMS, X, y, 0.3, standardize=False, penalty_factor=FACTOR)
    assert unscaled == pytest.approx(half_mse + 0.3 * FACTOR @ abs(PARAMS.coef), rel=1e-14)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"standardize": False},
        {"fit_intercept": False},
        {"sample_weight": some_weights(40), "penalty_factor": FACTOR},
        {"standardize": np.array([1.0, 2.0, 3.0, 4.0])},
    ],
)
def test_the_gradient_is_zero_at_the_ridge_answer(options):
    unscaled = X * [1, 100, 0.01, 1]
    with jax.enable_x64():
        for answer in (
            Params(*reference_ridge(unscaled, y, 0.3, **options)),
            jaxreg.ridge(unscaled, y, 0.3, **options).params,
        ):
            gradient = jax.grad(losses.ridge)(answer, unscaled, y, 0.3, **options)
            np.testing.assert_allclose(np.r_[gradient.coef, gradient.intercept], 0, atol=1e-10)


def test_an_integer_weight_is_that_many_rows():
    counts = np.arange(40) % 5
    repeated = losses.elastic_net(PARAMS, X.repeat(counts, axis=0), y.repeat(counts), 0.3)
    assert losses.elastic_net(PARAMS, X, y, 0.3, sample_weight=counts) == pytest.approx(repeated, rel=1e-13)


def test_targets_add_up():
    both = Params(np.stack([PARAMS.coef, -PARAMS.coef]), np.array([0.7, 0.0]))
    apart = losses.lasso(PARAMS, X, y, 0.3) + losses.lasso(Params(-PARAMS.coef, 0.0), X, 2 * y, 0.3)
    assert losses.lasso(both, X, np.c_[y, 2 * y], 0.3) == pytest.approx(apart, rel=1e-14)


def test_a_zero_coefficient_and_a_constant_column_have_finite_unbiased_gradients():
    data = jnp.asarray(np.c_[X[:, :3], np.ones(40)])
    with_l1, in_X = jax.jit(jax.grad(losses.lasso, (0, 1)))(PARAMS, data, y, 0.3)
    residual = y - np.asarray(data) @ PARAMS.coef - 0.7
    assert with_l1.coef[2] == pytest.approx(-np.mean(X[:, 2] * residual), rel=1e-5)
    assert np.isfinite(in_X).all()


def test_x_decides_the_precision():
    assert losses.mse(PARAMS, X.astype(np.float32), y).dtype == np.float64
    with jax.enable_x64():
        assert losses.ridge(PARAMS, jnp.asarray(X, jnp.float32), y, np.float64(0.3)).dtype == np.float32


def test_a_fit_meets_a_data_frame_by_name():
    frame = pd.DataFrame(X, columns=list("abcd"))
    fit = jaxreg.ols(frame, y)
    assert losses.mse(fit, frame[list("badc")], y) == pytest.approx(losses.mse(fit.params, X, y), rel=1e-13)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: losses.mse(PARAMS, X, y[:, None]), r"shapes \(1, 4\) and \(1,\)"),
        (lambda: losses.mse(Params(PARAMS.coef[:, None], 0.0), X, y), r"not \(4, 1\)"),
        (lambda: losses.mse(Params(PARAMS.coef, np.zeros(40)), X, y), "intercept"),
        (lambda: losses.mse(PARAMS, X, y[:-1]), "y must be"),
        (lambda: losses.mse(PARAMS.coef, X, y), "must be a Params"),
        (lambda: losses.mse(PARAMS, X, y, sample_weight=np.ones((40, 1))), "sample_weight must have shape"),
        (lambda: losses.ridge(PARAMS, X, y, -1.0), "lam must be"),
        (lambda: losses.ridge(PARAMS, X, y, np.ones(4)), "lam must be one number"),
        (lambda: losses.elastic_net(PARAMS, X, y, 1.0, 2.0), "l1_ratio must be between 0 and 1"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_bad_traced_option_gives_nan():
    values = jax.vmap(lambda lam: losses.ridge(PARAMS, X, y, lam))(np.array([1.0, -1.0]))
    assert np.isnan(values).tolist() == [False, True]
