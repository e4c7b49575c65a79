"""Places where a table could lose a label, a row's partner or an operand without an error."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg import JaxregWarning
from jaxreg.cli.commands import execute


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x, flag, firm = rng.normal(size=120), rng.random(120) < 0.5, rng.integers(6, size=120)
    return pd.DataFrame({"x": x, "flag": flag, "firm": firm, "y": x + firm + rng.normal(size=120)})


@pytest.mark.parametrize("kind", ["Int64", "category", "polars"])
def test_long_whole_labels_stay_apart_beside_a_gap(frame, kind):
    labels = [None, *(2**60 + frame.firm[1:]).tolist()]
    table = frame.assign(firm=pd.Series(labels, dtype="Int64").astype("Int64" if kind == "polars" else kind))
    table = pl.from_pandas(table) if kind == "polars" else table
    with pytest.warns(JaxregWarning, match="dropped 1 of"):
        fits = jaxreg.by_group("y ~ x", table, "firm")
    assert fits.groups == tuple(range(2**60, 2**60 + 6))
    assert_allclose(fits.coef[:, 0], [np.polyfit(rows.x, rows.y, 1)[0] for _, rows in frame[1:].groupby("firm")])
    with pytest.warns(JaxregWarning, match="dropped 1 of"):
        assert jaxreg.inference("y ~ x", table, "cluster", clusters="firm").n_clusters == (6,)


def test_a_dict_of_series_in_different_orders_is_refused(frame):
    with pytest.raises(ValueError, match=r"index of X\['y'\] has the labels of X\['x'\]'s index in another order"):
        jaxreg.ols("y ~ x", {"x": frame.x[::-1], "y": frame.y})
    with pytest.raises(ValueError, match="index of sample_weight has the labels"):
        jaxreg.ols("y ~ x", {"x": frame.x, "y": frame.y}, sample_weight=frame.firm[::-1])


def test_a_dict_may_hold_jax_arrays():
    fit = jaxreg.ols("y ~ x", {"x": jnp.arange(4.0), "y": jnp.array([1.0, 3.0, 5.0, 7.0])})
    assert_allclose([*fit.coef, fit.intercept], [2, 1])


def test_and_and_or_as_symbols_bind_less_than_a_comparison(frame):
    design = jaxreg.ols("y ~ I(x > 0 & flag) + I(firm == 1 | flag & x < -1)", frame).design(frame)
    expected = (frame.x > 0) & frame.flag, (frame.firm == 1) | (frame.flag & (frame.x < -1))
    assert design.T.tolist() == [each.astype(float).tolist() for each in expected]


def test_a_saved_model_gives_no_interval_where_the_clustered_variance_is_zero(frame, tmp_path):
    frame.to_csv(data := tmp_path / "firms.csv", index=False)
    model = tmp_path / "model.json"
    assert execute(["fit", str(data), "--formula", "y ~ C(firm)", "--clusters", "firm", "--out", str(model)]) == 0
    with pytest.warns(JaxregWarning, match="no interval for 120 rows"):
        assert np.isnan(jaxreg.load(model).predict_interval(frame, kind="mean")).all()


def test_a_gap_fails_a_comparison_with_text_and_the_warning_says_so(frame):
    fit = jaxreg.ols('y ~ I(g == "a")', frame.assign(g=np.where(frame.flag, "a", "b")))
    with pytest.warns(JaxregWarning, match="fail a comparison with text"):
        assert_allclose(fit.predict({"g": [None, "c", "b"]}), frame.y[~frame.flag].mean())
