"""Fits under jit, vmap and scan give what the eager call gives."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from lowering import lowered_for_tpu
from numpy.testing import assert_allclose
from problems import gaussian, some_weights

import jaxreg
from jaxreg import Status

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.GridWarning", "error:Explicitly requested dtype")
SHAPES = {"tall": (90, 10), "wide": (20, 50)}
GRID = np.array([1.0, 10.0, 0.1])


def _cv(X, y, w, lam, ratio, folds=3):
    cv = jaxreg.cross_validate(X, y, lam * GRID.astype(lam.dtype), ratio, folds, sample_weight=w, tol=1e-12)
    return cv.fit, cv.mean_error, cv.std_error, cv.lam_1se


FITS = {
    "ols": lambda X, y, w, lam, ratio: (jaxreg.ols(X, y, sample_weight=w),),
    "ridge": lambda X, y, w, lam, ratio: (jaxreg.ridge(X, y, lam, sample_weight=w),),
    "elastic_net": lambda X, y, w, lam, ratio: (jaxreg.elastic_net(X, y, lam, ratio, sample_weight=w),),
    "fista": lambda X, y, w, lam, ratio: (jaxreg.lasso(X, y, lam, sample_weight=w, method="fista"),),
    "path": lambda X, y, w, lam, ratio: (jaxreg.path(X, y, 4, ratio, sample_weight=w, tol=1e-12),),
    "cv": _cv,
    "ridge_cv": lambda X, y, w, lam, ratio: _cv(X, y, w, lam, 0.0),
    "loo": lambda X, y, w, lam, ratio: _cv(X, y, w, lam, 0.0, "loo"),
}


def arguments(shape="tall", dtype=np.float64):
    X, y = gaussian(*SHAPES[shape])
    return [np.asarray(a, dtype) for a in (X, y, some_weights(len(y)), 0.1, 0.7)]


def assert_same(found, expected, dtype, lane=...):
    tolerance = 1e-8 if dtype == np.float64 else 2e-3
    assert found[0].coef.dtype == found[0].intercept.dtype == dtype
    assert (np.asarray(found[0].status)[lane] == expected[0].status).all()
    for a, b in zip((*found[0].params, *found[1:]), (*expected[0].params, *expected[1:]), strict=True):
        assert_allclose(np.asarray(a)[lane], b, atol=tolerance * abs(b).max())


@pytest.mark.filterwarnings("ignore::jaxreg.RankWarning")
@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        *((name, "tall", np.float32) for name in ("ols", "ridge", "elastic_net", "cv", "loo")),
        *((name, "wide", np.float64) for name in ("ols", "ridge", "fista", "path", "ridge_cv")),
    ],
)
def test_vmap_over_everything_and_a_bad_problem_fails_alone(name, shape, dtype):
    good = arguments(shape, dtype)
    batch = [np.stack([a] * 4) for a in good]
    batch[0][1, 5, 2], batch[2][2, 4] = np.nan, -1
    batch[1][3] *= 2
    with jax.enable_x64(True), jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        found = jax.jit(jax.vmap(FITS[name]))(*batch)
    assert_same(found, FITS[name](*good), dtype, lane=0)
    assert_same(found, FITS[name](*(a[3] for a in batch)), dtype, lane=3)
    assert (np.asarray(found[0].status)[1:3] == Status.INVALID_INPUT).all()
    assert all(np.isnan(np.asarray(a)[1:3]).all() for a in (*found[0].params, *found[1:]))


@pytest.mark.parametrize(
    ("name", "shape", "jitted"),
    [
        ("ridge", "tall", False),
        ("ridge", "wide", True),
        ("elastic_net", "wide", False),
        ("cv", "wide", True),
        ("ridge_cv", "tall", False),
        ("ridge_cv", "wide", True),
        ("loo", "tall", False),
        ("loo", "wide", True),
    ],
)
def test_vmap_over_lam_with_numpy_data_closed_over(name, shape, jitted):
    X, y, w, lam, ratio = arguments(shape)
    X[:, 0] += 1.7e9  # lost in float32, unless the rows are reduced in float64 first

    def slopes_only(fit, *rest):
        return jaxreg.Fit(**vars(fit) | {"intercept": fit.intercept * 0}), *rest

    over_lams = jax.vmap(lambda lam: slopes_only(*FITS[name](X, y, w, lam, ratio)))
    found = jax.device_get((jax.jit(over_lams) if jitted else over_lams)(jnp.array([lam, -1])))
    assert_same(found, slopes_only(*FITS[name](X, y, w, lam, ratio)), np.float32, lane=0)
    assert found[0].status[1] == Status.INVALID_INPUT


def test_scan_over_targets_with_numpy_x_closed_over():
    X, y, *_ = arguments()
    X[:, 0] += 1.7e9
    _, fits = jax.lax.scan(lambda carry, y: (carry, jaxreg.ridge(X, y, 0.1)), None, jnp.stack([y, -y]))
    expected = jaxreg.ridge(X, -y, 0.1)
    assert_allclose(fits.coef[1], expected.coef, atol=1e-5)
    assert_allclose(fits.intercept[1], expected.intercept, rtol=1e-4)
    assert fits.predict(jnp.asarray(X)).shape == (2, 90)


@pytest.mark.parametrize("fit", [jaxreg.ridge, jaxreg.train])
def test_traced_weights_with_a_numpy_y_far_from_zero(fit):
    X, y, w, *_ = arguments()
    found, expected = jax.jit(lambda w: fit(X, y + 1.7e9, 0.1, sample_weight=w))(w), fit(X, y, 0.1, sample_weight=w)
    assert_allclose(found.coef, expected.coef, atol=1e-3)
    assert_allclose(found.intercept, 1.7e9, rtol=1e-7)


def test_concrete_data_under_jit_is_fitted_eagerly_in_float64():
    X, y, *_ = arguments()
    seen = []

    @jax.jit
    def program(x):
        seen.extend([jaxreg.lasso(X, y, 0.1).coef, jaxreg.ols(X, y, method="qr").coef])
        return x

    program(1.0)
    assert all(type(coef) is np.ndarray and coef.dtype == np.float64 for coef in seen)
    assert (seen[0] == jaxreg.lasso(X, y, 0.1).coef).all()


def test_options_and_summaries_may_be_traced():
    X, y, *_ = arguments()
    factor, ratios = np.r_[0, np.linspace(1, 2, 9)], np.array([0.0, 1.0])

    def fit(summary, factor, ratio):
        return (jaxreg.path(summary, lams=4, l1_ratio=ratio, penalty_factor=factor, tol=1e-12),)

    summary = jaxreg.summarize([(X, y)])
    with jax.enable_x64(True):
        found = jax.jit(jax.vmap(fit, (None, None, 0)))(summary, factor, ratios)
    for lane, ratio in enumerate(ratios):
        assert_same(found, fit(summary, factor, ratio), np.float64, lane)


@pytest.mark.timeout(120)
@pytest.mark.parametrize(("method", "status"), [("auto", Status.RANK_DEFICIENT), ("qr", Status.SINGULAR)])
def test_one_singular_problem_among_ten_thousand(method, status):
    X = np.random.default_rng(0).standard_normal((10_000, 20, 4), np.float32)
    X[7, :, 1] = X[7, :, 0]
    fits = jax.device_get(jax.jit(jax.vmap(lambda X: jaxreg.ols(X, X @ jnp.arange(1.0, 5), method=method)))(X))
    assert np.flatnonzero(fits.status).tolist() == [7]
    assert fits.status[7] == status
    assert_allclose(fits.coef[7], [1.5, 1.5, 3, 4] if method == "auto" else np.nan, rtol=1e-4)
    assert_allclose(np.delete(fits.coef, 7, 0), np.tile([1, 2, 3, 4], (9999, 1)), rtol=1e-4)


@pytest.mark.parametrize("convert", [np.asarray, jax.device_put])
def test_new_values_and_a_new_n_compile_nothing(convert, caplog):
    def fit_all(n, lam):
        X, y = (convert(a) for a in gaussian(n, 10, seed=n))
        jaxreg.ols(X, y), jaxreg.ridge(X, y, lam, method="svd"), jaxreg.lasso(X, y, lam)
        jaxreg.path(X, y), jaxreg.cross_validate(X, y, l1_ratio=lam)

    fit_all(90, 0.1)
    with jax.log_compiles():
        fit_all(131, 0.2)
        assert not caplog.records
        jax.jit(lambda x: x)(1.0)
        assert caplog.records


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *((name, "tall") for name in ("ols", "ridge", "path", "cv", "loo")),
        *((name, "wide") for name in ("ols", "ridge", "elastic_net", "fista", "ridge_cv")),
    ],
)
def test_lowers_for_accelerators_without_callbacks_at_the_highest_precision(name, shape):
    def value_and_gradient(X, y, w, lam, ratio):
        return jax.value_and_grad(lambda y, lam: FITS[name](X, y, w, lam, ratio)[0].coef.sum(), (0, 1))(y, lam)

    exported = jax.export.export(jax.jit(value_and_gradient), platforms=["cuda", "tpu"])
    text = exported(*arguments(shape, np.float32)).mlir_module()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)
    assert not re.search(r"custom_call @\w*callback|stablehlo\.(send|recv)", text)
    assert "xf64" not in text


@pytest.mark.parametrize(("name", "shape"), [("ridge", "wide"), ("cv", "tall"), ("loo", "tall")])
def test_the_algorithms_of_a_tpu_give_the_same_answer(name, shape):
    given = arguments(shape, np.float32)
    expected = FITS[name](*given)
    leaves = lowered_for_tpu(lambda *given: jax.tree.leaves(FITS[name](*given)))(*given)
    assert_same(jax.tree.unflatten(jax.tree.structure(expected), leaves), expected, np.float32)


def test_an_eager_summary_and_an_eager_fit_can_start_a_scan():
    X, y = (jnp.asarray(each) for each in gaussian(90, 4))
    batches = X[30:].reshape(2, 30, 4), y[30:].reshape(2, 30)

    def step(carry, batch):
        summary = jaxreg.summarize([batch], start=carry[0])
        return (summary, jaxreg.lasso(summary, lam=0.1, init=carry[1])), None

    start = jaxreg.summarize([(X[:30], y[:30])])
    (_, fit), _ = jax.lax.scan(step, (start, jaxreg.lasso(start, lam=0.1)), batches)
    assert_allclose(fit.coef, jaxreg.lasso(X, y, 0.1).coef, atol=1e-4)
