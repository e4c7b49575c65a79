"""The size and the memory of traced programs, as the compiler sees them."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import pytest
from lowering import array_shapes, lowered
from problems import gaussian

import jaxreg

RIDGE, LASSO = partial(jaxreg.ridge, lam=0.1), partial(jaxreg.lasso, lam=0.1)


def operations(function):
    return len(
        re.findall(r"= \"?stablehlo\.(?!constant|broadcast_in_dim)", lowered(function, (442, 10), (442,)).as_text())
    )


@pytest.mark.parametrize(
    ("function", "most"),
    [(RIDGE, 480), (LASSO, 1220), (partial(jaxreg.train, optimizer="adam"), 820), (jaxreg.cross_validate, 1820)],
    ids=["ridge", "lasso", "train", "cross_validate"],
)
def test_the_number_of_operations(function, most):
    assert 0 < operations(function) <= most


def test_more_folds_add_no_operations():
    few, many = (operations(partial(jaxreg.cross_validate, folds=folds)) for folds in (3, 30))
    assert many <= few + 20


def bootstrap(fit):
    return jax.vmap(lambda X, y, weights: fit(X, y, sample_weight=weights).coef, (None, None, 0))


@pytest.mark.parametrize(
    ("function", "lanes"),
    [
        (bootstrap(jaxreg.ols), (100,)),
        (bootstrap(LASSO), (100,)),
        (lambda X, y, weights: jaxreg.cross_validate(X, y, 100, 0.0, "loo", sample_weight=weights).mean_error, ()),
    ],
    ids=["ols", "lasso", "loo"],
)
def test_temporary_memory_is_within_three_times_the_arguments(function, lanes):
    n = 1_000_000
    sizes = lowered(function, (n, 100), (n,), (*lanes, n)).compile().memory_analysis()
    assert sizes.temp_size_in_bytes <= 3 * sizes.argument_size_in_bytes


@pytest.mark.parametrize("fit", [jaxreg.ridge, jaxreg.lasso])
def test_vmap_over_lam_reads_the_rows_once(fit):
    shapes = array_shapes(lowered(jax.vmap(fit, (None, None, 0)), (997, 10), (997,), (31,)))
    assert any(997 in shape for shape in shapes)
    assert not any({997, 31} <= set(shape) for shape in shapes)


@pytest.mark.parametrize("fit", [RIDGE, LASSO], ids=["ridge", "lasso"])
def test_vmap_over_y_makes_no_copy_of_x_for_each_lane(fit):
    n, p, lanes = 100_000, 100, 50
    sizes = lowered(jax.vmap(fit, (None, 0)), (n, p), (lanes, n)).compile().memory_analysis()
    assert sizes.temp_size_in_bytes <= 3 * sizes.argument_size_in_bytes


@pytest.mark.parametrize("fit", [jaxreg.ridge, jaxreg.lasso, jaxreg.train])
def test_a_device_array_that_is_closed_over_stays_out_of_the_program(fit):
    X, y = map(jnp.asarray, gaussian(50_000, 10))
    assert not any(50_000 in shape for shape in array_shapes(lowered(lambda lam: fit(X, y, lam).coef, ())))


def test_a_bare_vmap_or_grad_compiles_the_fit_as_one_program(caplog):
    X, y = map(jnp.asarray, gaussian(61, 7))
    targets, cotangent = jnp.stack([y, -y]), jnp.ones(7)
    with jax.log_compiles():
        jax.vmap(lambda y: jaxreg.lasso(X, y, 0.1).coef)(targets)
        jax.vjp(lambda X: jaxreg.ridge(X, y, 0.1).coef, X)[1](cotangent)
    assert 0 < sum(record.message.startswith("Compiling") for record in caplog.records) <= 6
