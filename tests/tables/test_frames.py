"""Frames with text, categories and dates fit as their indicators, made by hand, do."""

import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import jaxreg

RANDOM, N = np.random.default_rng(0), 90
DAYS = RANDOM.integers(19_000, 19_400, N)
FRAME = pd.DataFrame(
    {
        "town": RANDOM.choice(["York", "Bath", "Leeds"], N),
        "x": RANDOM.normal(size=N),
        "size": pd.Categorical(RANDOM.choice(["S", "M", "L"], N), ["XS", "S", "M", "L"], ordered=True),
        "day": pd.to_datetime(DAYS, unit="D"),
        "new": RANDOM.random(N) < 0.5,
    }
)
NAMES = ("x", "day", "town=Leeds", "town=York", "size=M", "size=L", "new=true")
X = np.c_[
    FRAME.x, DAYS, FRAME.town == "Leeds", FRAME.town == "York", FRAME["size"] == "M", FRAME["size"] == "L", FRAME.new
]
y = X @ [1, 0.01, 2, -1, 0.5, 1, 0] + RANDOM.normal(size=N)
FORMULA = "y ~ x + day + town + size + new"


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: frame,
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.astype({"town": object, "new": object}).assign(day=frame.day.dt.date),
        lambda frame: frame.assign(day=frame.day.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        lambda frame: pl.from_pandas(frame).with_columns(pl.col("size").cast(pl.String).cast(pl.Enum(["S", "M", "L"]))),
        pa.table,
        pa.RecordBatch.from_pandas,
    ],
)
def test_every_library_gives_the_same_features(form):
    fit = jaxreg.ols(form(FRAME), y)
    assert fit.feature_names == NAMES
    assert_allclose(fit.design(form(FRAME[::-1].reset_index(drop=True))), X[::-1])
    assert_allclose(fit.coef, np.linalg.lstsq(np.c_[X, np.ones(N)], y)[0][:-1], rtol=1e-8)


FITS = {
    "ridge": lambda *data: jaxreg.ridge(*data, 0.1),
    "lasso": lambda *data: jaxreg.lasso(*data, 0.1),
    "elastic_net": lambda *data: jaxreg.elastic_net(*data, 0.1),
    "huber": jaxreg.huber,
    "quantile": lambda *data: jaxreg.quantile(*data, [0.27, 0.53]),
    "path": lambda *data: jaxreg.path(*data, 4, 0.0),
    "path[i]": lambda *data: jaxreg.path(*data, 4, 0.0)[2],
    "cv": lambda *data: jaxreg.cross_validate(*data, [9.0, 0.1, 1e-4], 0.0).fit_1se,
    "train": lambda *data: jaxreg.train(*data, validation=data if not isinstance(data[0], str) else data[1]),
    "compare": lambda *data: jaxreg.compare(*data, optimizers=())["qr"].fit,
    "inference": lambda *data: jaxreg.inference(*data).fit,
    "Lasso": lambda *data: jaxreg.Lasso().fit(*data),
    "RidgeCV": lambda *data: jaxreg.RidgeCV([9.0, 0.01, 1e-6]).fit(*data),
    "HuberRegressor": lambda *data: jaxreg.HuberRegressor().fit(*data),
}


@pytest.mark.filterwarnings("ignore::jaxreg.GridWarning")
@pytest.mark.parametrize("name", FITS)
def test_every_fit_takes_a_frame_or_a_formula(name, tmp_path):
    expected, shuffled = FITS[name](X, y), FRAME.iloc[:, ::-1]
    for data in (FRAME, y), (FORMULA, FRAME.assign(y=y)):
        model = pickle.loads(pickle.dumps(FITS[name](*data)))
        assert_allclose(model.score(shuffled, y), expected.score(X, y), rtol=1e-6)
        getattr(model, "result_", model).save(tmp_path / "m.json")
        for each in model, jaxreg.load(tmp_path / "m.json"):
            assert_allclose(each.predict(shuffled[:2]), expected.predict(X[:2]), rtol=1e-6)
            assert_allclose(each.predict(X[:2]), expected.predict(X[:2]), rtol=1e-6)


def test_whole_numbers_sort_as_numbers_and_text_of_digits_is_a_category():
    codes = RANDOM.choice([100, 9, 10, -2], N)
    for column in pd.Series(codes).astype(str), pd.Series(codes).astype("category"), pl.Series(codes).cast(pl.String):
        frame = (pl if isinstance(column, pl.Series) else pd).DataFrame({"c": column})
        assert jaxreg.ols(frame, y).feature_names == ("c=9", "c=10", "c=100")


def test_a_few_numbers_beside_other_text_are_a_category_but_many_are_a_mistake():
    assert jaxreg.ols(pd.DataFrame({"rooms": ["1", "2", "3+"] * 30}), y).feature_names == ("rooms=2", "rooms=3+")
    with pytest.raises(ValueError, match=r"^X, row 89, column 'x': 'lots' is not a number. Convert the column"):
        jaxreg.ols(pd.DataFrame({"x": [*map(str, range(89)), "lots"]}), y)


def test_without_an_intercept_the_first_category_keeps_every_level():
    assert_allclose(jaxreg.ols(FRAME.town, y, fit_intercept=False).coef, pd.Series(y).groupby(FRAME.town).mean())


def test_what_is_assumed_is_reported():
    frame = FRAME[["x", "town"]].assign(x=FRAME.x.mask(FRAME.index < 4), name=[f"n{k}" for k in range(N)])
    with pytest.warns(jaxreg.JaxregWarning) as caught:
        fit = jaxreg.ols(frame.assign(when=FRAME.day.astype(str)), y)
    starts = ["left out name (names or free text", "filled the gaps in x ", "read the text in when as numbers or dates"]
    assert [str(each.message)[: len(start)] for each, start in zip(caught, starts, strict=True)] == starts
    assert {each.filename for each in caught} == {__file__}
    by_hand = np.c_[frame.x.fillna(frame.x.mean()), DAYS, frame.x.isna(), X[:, 2:4]]
    assert_allclose(fit.coef, jaxreg.ols(by_hand, y).coef)


def test_new_rows():
    fit = jaxreg.ols(FRAME, y)
    assert_allclose([fit.predict(FRAME.iloc[3]), fit.predict(dict(FRAME.iloc[3]))], fit.predict(X[[3, 3]]))
    assert fit.predict(FRAME[:0]).shape == (0,)
    with pytest.warns(jaxreg.JaxregWarning, match=r"did not see.*town \(1 row, such as 'Hull'\)"):
        assert_allclose(fit.design(FRAME[:1].assign(town="Hull"))[0, 2:4], X[:, 2:4].mean(axis=0))
    with pytest.raises(ValueError, match="no column 'town'"):
        fit.predict(FRAME.drop(columns="town"))


def test_rows_of_no_weight_have_no_part_in_the_encoding():
    weights = np.arange(N) % 3
    fit = jaxreg.ols(FRAME.assign(town=FRAME.town.where(weights > 0, "Aberdeen")), y, sample_weight=weights)
    assert_allclose(fit.coef, jaxreg.ols(X, y, sample_weight=weights).coef)


def test_rows_in_another_order_are_refused():
    with pytest.raises(ValueError, match="another order"):
        jaxreg.ols(FRAME, pd.Series(y)[::-1])
    with pytest.raises(ValueError, match="another order"):
        jaxreg.ols(FORMULA, FRAME.assign(y=y), sample_weight=FRAME.x.abs()[::-1])


def test_options_for_columns_spread_to_their_features():
    factors = {"town": 0, "x": 1, "size": 2, "day": 3, "new": 4}
    expected = jaxreg.ridge(X, y, 1.0, penalty_factor=[1, 3, 0, 0, 2, 2, 4]).coef
    for given in factors, pd.Series(factors)[::-1], list(factors.values()), [1, 3, 0, 0, 2, 2, 4]:
        assert_allclose(jaxreg.ridge(FRAME, y, 1.0, penalty_factor=given).coef, expected)
    model = jaxreg.Ridge(1.0, penalty_factor=factors)
    assert_allclose(model.fit(FORMULA, FRAME.assign(y=y)).coef_, expected)
    assert model.penalty_factor is factors
    with pytest.raises(ValueError, match="'twon' in penalty_factor"):
        jaxreg.ridge(FRAME, y, 1.0, penalty_factor={"twon": 0})
    with pytest.raises(ValueError, match="5 columns, which make 7 features"):
        jaxreg.ridge(FRAME, y, 1.0, penalty_factor=[1, 2])


def test_a_column_that_an_option_names_is_not_a_feature():
    for frame in FRAME, pd.DataFrame(X):
        table = jaxreg.inference(frame.assign(firm=np.arange(N) // 3), y, cov="cluster", clusters="firm")
        assert_allclose(table.stderr, jaxreg.inference(X, y, cov="cluster", clusters=np.arange(N) // 3).stderr)


def test_an_estimator_describes_the_frame_and_works_in_scikit_learn():
    model = jaxreg.Ridge().fit(FRAME, y)
    assert (model.n_features_in_, list(model.feature_names_in_)) == (5, list(FRAME))
    assert_allclose(cross_val_score(clone(model), FRAME, y, cv=2), cross_val_score(jaxreg.Ridge(), X, y, cv=2))
    assert model.fit(X, y).result_.encoding is None


def test_the_exported_functions_pickle_and_their_fits_pass_through_jax():
    assert pickle.loads(pickle.dumps(jaxreg.lasso)) is jaxreg.lasso
    through = jax.jit(lambda fit: fit)
    for rows in FRAME.assign(y=y), FRAME.assign(y=y)[:50]:  # the same names, with other encodings
        fit = jaxreg.ols("y ~ scale(x) + town", rows)
        assert_allclose(through(fit).predict(FRAME), fit.predict(FRAME), rtol=1e-5)


def test_a_group_penalty_takes_each_term_as_a_group():
    by_term, joined = [0, 1, 2, 2, 3, 3, 4], [0, 0, 1, 1, 1, 1, 2]
    by_name = {"x": "a", "day": "a", "town": "b", "size": "b"}
    for given, labels in (None, by_term), (by_name, joined), (["b", "a", "b", "a", "c"], joined):
        expected = jaxreg.lasso(X, y, 0.3, penalty=jaxreg.penalties.Group(labels)).coef
        assert_allclose(jaxreg.lasso(FRAME, y, 0.3, penalty=jaxreg.penalties.Group(given)).coef, expected, atol=1e-7)
    model = jaxreg.Lasso(0.3, penalty=jaxreg.penalties.Group(by_name)).fit(FORMULA, FRAME.assign(y=y))
    assert_allclose(model.coef_, expected, atol=1e-7)


def test_bounds_for_a_column_hold_for_its_features():
    upper = {"town": 0.5, "x": 9, "size": 0.1, "day": 9, "new": 9}
    expected = jaxreg.ols(X, y, bounds=(0, [9, 9, 0.5, 0.5, 0.1, 0.1, 9])).coef
    assert_allclose(jaxreg.ols(FRAME, y, bounds=(0, upper)).coef, expected, atol=1e-9)
    assert expected[2] == pytest.approx(0.5)
