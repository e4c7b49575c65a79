"""`Fit.save`, for fits of every shape."""

import json

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(40, 3)), RANDOM.normal(size=(40, 2))
FRAME = pd.DataFrame(X, columns=["b", "a", "c d"]).assign(flag=X[:, 0] > X[:, 1])


def reloaded(fit, tmp_path):
    fit.save(tmp_path / "m.json")
    return jaxreg.load(tmp_path / "m.json")


@pytest.mark.filterwarnings("ignore::jaxreg.JaxregWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: jaxreg.ols(X, Y[:, 0]),
        lambda: jaxreg.ols(X, Y[:, :1]),
        lambda: jaxreg.path(X, Y, 3, 0.0),
        lambda: jaxreg.by_group(X, Y[:, 0], np.arange(40) % 2),
        lambda: jaxreg.rolling(X, Y, 10),
    ],
)
def test_a_fit_to_an_array_takes_columns_by_position(make, tmp_path):
    model = reloaded(fit := make(), tmp_path)
    for rows in X, X[0], X.reshape(4, 10, 3), FRAME.iloc[:, :3]:
        assert_allclose(model.predict(rows), fit.predict(rows), rtol=1e-12, strict=True)
    with pytest.raises(ValueError, match="3 columns by position"):
        model.predict(FRAME)


def test_a_fit_to_numbers_matches_names_and_refuses_gaps(tmp_path):
    model = reloaded(fit := jaxreg.ols(FRAME, Y[:, 0]), tmp_path)
    FRAME.iloc[:, ::-1].to_csv(tmp_path / "t.csv")
    assert_allclose(model.predict(tmp_path / "t.csv"), fit.predict(FRAME), rtol=1e-12)
    with pytest.raises(ValueError, match="row 2, column 'a': this model needs a number"):
        model.predict(FRAME.assign(a=FRAME.a.mask(FRAME.index == 1)))


def test_a_float32_fit_keeps_the_digits_of_its_centre(tmp_path):
    offset = jnp.asarray(X + 1e4, jnp.float32)
    fit = jaxreg.ols(offset, X @ [7.0, 3.0, 5.0])
    assert_allclose(reloaded(fit, tmp_path).predict(offset), fit.predict(offset), atol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"function": "log"', '"function": "eval"', "unknown function 'eval'"),
        ('"function": "log"', '"function": "minimum"', "numbers of arguments"),
        ('"df": 4', '"df": 4000000000', "df of bs"),
        ('"df": 4', '"_state": 4', "unknown field"),
        ('"expression": ["a"', '"expression": ["z"', "uses 'z'"),
        ("[[[0, false]]]", "[[[7, false]]]", "terms do not match"),
        ('"width": 4', '"width": 4000000000', "the limit is 100,000"),
    ],
)
def test_a_damaged_formula_is_refused(tmp_path, old, new, message):
    jaxreg.ols("b ~ log(a + 9) + bs(`c d`, df=4)", FRAME).save(path := tmp_path / "m.json")
    path.write_text(json.dumps(json.loads(path.read_text())).replace(old, new))
    with pytest.raises(ValueError, match=message):
        jaxreg.load(path)
