import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from jaxreg import Status, inference, summarize
from jaxreg.losses import Huber

N = 200
FIELDS = "stderr", "t", "conf_int", "r2", "adjusted_r2", "residual_sd", "f_statistic", "aic", "vif", "df_residual"


def problem(closeness=0.3):
    """Off centre and correlated, with uneven noise; in numbers that float32 holds."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, 3))
    X[:, 1] = X[:, 0] + closeness * X[:, 1]
    y = X @ [1, 0.5, 0] + rng.normal(size=N) * (1 + abs(X[:, 2])) + 20
    weights = rng.integers(0, 4, N)
    return [each.astype(np.float32).astype(float) for each in (X * [1, 10, 1e-3] + [5, 0, 1], y, weights)]


FIRM, YEAR = np.random.default_rng(1).integers(0, [[30], [15]], (2, N))


@functools.cache
def compiled(cov, **options):
    return jax.jit(lambda X, y, weights: inference(X, y, cov, sample_weight=weights, **options))


def assert_same(table, expected, fields=FIELDS, rtol=2e-4):
    for name in fields:
        assert_allclose(getattr(table, name), getattr(expected, name), rtol=rtol, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("cov", "options"),
    [("HC3", {}), ("newey-west", {"lags": 3})],
)
def test_float32_under_jit_agrees_with_the_eager_table(cov, options):
    X, y, weights = problem()
    X[np.argmin(weights)] = np.nan
    table, expected = compiled(cov, **options)(X, y, weights), inference(X, y, cov, sample_weight=weights, **options)
    assert table.status == Status.CONVERGED and table.stderr.dtype == np.float32
    assert_same(table, expected, (*FIELDS, "p_values", "f_p_value", "leverage", "cooks_distance"))
    assert_allclose(table.residuals, expected.residuals, atol=1e-4)
    assert_allclose(table.wald("x0 = x1, x2 = 0").statistic, expected.wald("x0 = x1, x2 = 0").statistic, rtol=1e-3)
    assert_allclose(table.predict_interval(X[-2:]), expected.predict_interval(X[-2:]), rtol=1e-4)
    assert str(table).splitlines()[0] == str(expected).splitlines()[0] and "Status CONVERGED" in str(table)


def test_each_lane_of_a_vmap_has_its_own_clusters_and_verdict():
    X, y, weights = problem()
    firms, weights = np.stack([FIRM, FIRM % 7, 0 * FIRM]), weights * (FIRM != 3)

    def table(X, firm):
        return inference(
            X, np.c_[y, -y], "cluster", clusters=[firm, YEAR], sample_weight=weights, weight_type="frequency"
        )

    tables = jax.jit(jax.vmap(table, (None, 0)))(X, firms)
    assert tables.status.tolist() == [Status.CONVERGED, Status.CONVERGED, Status.INVALID_INPUT]
    assert np.isnan(tables.stderr[2]).all() and "tables=(3,)" in repr(tables)
    for lane in range(2):
        assert_same(tables[lane], table(X, firms[lane]), (*FIELDS, "p_values", "n_clusters"), rtol=1e-3)
    with pytest.raises(ValueError, match=r"vmap has stacked \(3,\)"):
        tables.to_frame()


@pytest.mark.optimised
@pytest.mark.parametrize("closeness", [1e-2, 1e-3, 1e-4, 1e-5, 1e-6])
def test_nearly_dependent_columns_are_right_or_flagged(closeness):
    X, y, _ = problem(closeness)
    table = compiled("HC3")(X, y, np.ones(N))
    assert (table.status == Status.CONVERGED) == (closeness >= 1e-4)
    if closeness >= 1e-4:
        assert_allclose(table.stderr, sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC3").bse, rtol=3e-7 / closeness)


def test_the_verdict_on_data_that_gives_no_standard_errors():
    X, y, _ = problem()
    table, ones = compiled("HC3"), np.ones(N)
    constant = table(np.c_[X[:, :2], ones], y, ones)
    expected = inference(X[:, :2], y, "HC3")
    assert constant.status == Status.RANK_DEFICIENT
    assert_allclose(constant.stderr, [*expected.stderr, np.nan], rtol=1e-4)
    assert_same(constant, expected, ("f_statistic", "df_model", "aic"))
    with pytest.raises(ValueError, match="does not determine the restriction on 'x2'"):
        constant.wald("x2 = 0")
    for arguments, status in [
        ((X[:, [0, 1, 1]], y, ones), Status.RANK_DEFICIENT),
        ((X, y, ones * (np.arange(N) < 4)), Status.INVALID_INPUT),
        ((X, y, -ones), Status.INVALID_INPUT),
        ((X, np.r_[np.nan, y[1:]], ones), Status.INVALID_INPUT),
    ]:
        found = table(*arguments)
        assert found.status == status and np.isnan([*found.stderr, *found.p_values, found.r2, found.f_statistic]).all()
    # Float32 can resolve neither noise this small, nor how near to 1 this leverage is.
    assert table(X, X[:, 1] * np.pi + 1e-7 * y, ones).status == Status.NOT_CONVERGED
    assert table(np.c_[X[:, :2], np.r_[1e5, y[1:]]], y, ones).status == Status.NOT_CONVERGED


def test_a_constant_among_the_columns_centres_r_squared():
    X, y, _ = problem()
    table = jax.jit(functools.partial(inference, fit_intercept=False))
    for design, has_constant in [(X, False), (np.c_[X[:, 0], FIRM < 9, FIRM >= 9], True)]:
        assert table(design, y).has_own_constant == has_constant
        assert_same(table(design, y), inference(design, y, fit_intercept=False), rtol=1e-3)


def test_derivatives_agree_with_differences_of_the_eager_table():
    X, y, weights = problem()
    point, rng = (X, y, weights + 0.5), np.random.default_rng(2)
    steps = [rng.normal(size=each.shape) * each.std(axis=0) for each in point]

    def summary(X, y, weights):
        table = inference(X, y, "HC3", sample_weight=weights)
        return (table.stderr * np.array([1e-2, 1, 10, 1e-2])).sum() + table.p_values[3] + table.r2 + table.vif[0] / 9

    gradient = jax.device_get(jax.jit(jax.grad(summary, (0, 1, 2)))(*point))
    for at, step in enumerate(steps):
        ahead, behind = (summary(*point[:at], point[at] + h * step, *point[at + 1 :]) for h in (1e-5, -1e-5))
        assert_allclose((gradient[at] * step).sum(), (ahead - behind) / 2e-5, rtol=2e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: inference(X, y, loss=Huber(1.0)), "least squares alone"),
        (lambda X, y: inference(summarize([(X, y)])), "not a Summary"),
        (lambda X, y: inference(X, y, "newey-west", sample_weight=y), "pass lags"),
        (lambda X, y: inference(X, y, "cluster", clusters=y), "must hold integers"),
        (lambda X, y: inference(X[:2], y[:2]), "more observations than columns, but has 2 for 3"),
        (lambda X, y: inference(X, y).wald("x0 = 0"), "wald needs concrete data"),
    ],
)
def test_what_cannot_be_traced_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(call, *map(jnp.asarray, problem()[:2]))
