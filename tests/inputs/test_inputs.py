import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from problems import gaussian, reference_ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold

import jaxreg

FITS = {
    "ols": jaxreg.ols,
    "ridge": lambda X, y, **options: jaxreg.ridge(X, y, 0.1, **options),
    "lasso": lambda X, y, **options: jaxreg.lasso(X, y, 0.1, **options),
    "path": lambda X, y, **options: jaxreg.path(X, y, 3, **options),
    "cross_validate": lambda X, y, **options: jaxreg.cross_validate(X, y, 3, **options).fit,
}
X, y = gaussian(90, 10)
NAMES = list("abcdefghij")


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": changed(X, (5, 2), np.nan)}, "X contains NaN at row 5, column 2"),
        ({"X": changed(X, (5, 2), np.nan), "sample_weight": np.arange(90) != 4}, "X contains NaN at row 5"),
        ({"X": pd.DataFrame(changed(X, (0, 1), -np.inf), columns=NAMES)}, "infinity at row 0, column 'b'"),
        ({"X": jnp.asarray(changed(X, (5, 2), np.nan))}, "X contains NaN at row 5, column 2"),
        ({"X": np.ma.masked_array(X, changed(np.zeros(X.shape), (3, 4), 1))}, "NaN at row 3, column 4"),
        ({"y": pd.Series(["Leeds"] * len(X), name="town")}, "y must hold real numbers, not String"),
        ({"X": pd.DataFrame(X[:, :2], columns=["a", "a"])}, "more than one column named 'a'"),
        ({"X": X * changed(np.ones(10), 4, 1e200)}, "column 4 .* rescale"),
        ({"X": X * changed(np.ones(10), 4, 1e-200)}, "column 4 .* rescale"),
        ({"X": X + 0j}, "real numbers"),
        ({"X": X[..., None]}, "shape"),
        ({"X": X[:0], "y": y[:0]}, "empty"),
        ({"X": X[:, :0]}, "empty"),
        ({"y": changed(y, 7, np.inf)}, "y contains infinity at row 7"),
        ({"y": y[1:]}, "90 rows, but y has 89"),
        ({"y": None}, "y is missing"),
        ({"sample_weight": changed(np.ones(90), 8, -1)}, "sample_weight .* -1.0 at row 8"),
        ({"sample_weight": changed(np.ones(90), 8, np.nan)}, "sample_weight contains NaN at row 8"),
        ({"sample_weight": np.zeros(90)}, "sample_weight is zero"),
        ({"sample_weight": np.ones(3)}, "sample_weight must have shape"),
        ({"standardize": np.ones(3)}, "standardize must have shape"),
        ({"method": "magic"}, "unknown method 'magic'"),
    ],
)
def test_bad_input_is_named(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        FITS[name](**{"X": X, "y": y, **arguments})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxreg.ridge(X, y, -1.0), "lam must be finite and not negative"),
        (lambda: jaxreg.lasso(X, y, np.nan), "lam must be finite"),
        (lambda: jaxreg.lasso(X, y), "lam is required"),
        (lambda: jaxreg.ridge(X, y, [1, 2]), "lam must be one number"),
        (lambda: jaxreg.elastic_net(X, y, 1, 1.5), "l1_ratio must be between 0 and 1"),
        (lambda: jaxreg.lasso(X, y, 1, penalty_factor=-np.ones(10)), "penalty_factor"),
        (lambda: jaxreg.lasso(X, y, 1, max_iter=0), "max_iter"),
        (lambda: jaxreg.lasso(X, y, 1, positive=np.ones(10)), "positive must be True or False"),
        (lambda: jaxreg.cross_validate(X, y, folds=KFold(3)), r"split\(X\)"),
        (lambda: jaxreg.lasso(X, y, 1, init=jaxreg.Params(np.ones(3), 0)), "init"),
        (lambda: jaxreg.path(X, y, [1, -1]), "lams must be finite and not negative"),
        (lambda: jaxreg.path(X, y, 0.1), "lams must be a count or"),
        (lambda: jaxreg.path(X, y, 10**9), "limit"),
        (lambda: jaxreg.ridge(jaxreg.summarize([(X, y)]), 0.1), "by name"),
        (lambda: jaxreg.ols(np.broadcast_to(0.0, (30_000, 30_000)), np.zeros(30_000)), "limit is 25,000"),
        (lambda: jaxreg.cross_validate([jaxreg.summarize([(X, y)])] * 4, folds=2), "each of the 4 summaries"),
        (lambda: jaxreg.ols(X, y).score(X, y, sample_weight=-np.ones(90)), "negative"),
        (lambda: jaxreg.ols(X, y).predict(X[:, 1:]), "9 columns"),
        (lambda: jaxreg.ols(X, y).predict(changed(X, (2, 3), np.nan)), "NaN at row 2, column 3"),
    ],
)
def test_bad_options_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("shape", [(90, 10), (40, 150)])
@pytest.mark.filterwarnings("ignore::jaxreg.RankWarning")
def test_inputs_are_never_written_to(name, shape):
    arrays = *gaussian(*shape), np.linspace(1, 2, shape[0])
    for array in arrays:
        array.flags.writeable = False
    FITS[name](*arrays[:2], sample_weight=arrays[2])
    assert all((a == b).all() for a, b in zip(arrays, gaussian(*shape), strict=False))


@pytest.mark.parametrize(
    "form", [np.ndarray.tolist, np.asfortranarray, pd.DataFrame, pl.DataFrame, np.int16, np.float32, np.matrix]
)
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_host_input_is_computed_in_float64(form):
    whole = np.round(100 * X)
    fit = jaxreg.ridge(form(whole), y.tolist(), 0.1)
    assert type(fit.coef) is np.ndarray
    assert_allclose(fit.coef, reference_ridge(whole, y, 0.1)[0], rtol=1e-11)


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.optimised
def test_a_jax_array_gives_jax_results_of_at_least_float32(name, dtype):
    fit = FITS[name](jnp.asarray(X, dtype), y)
    assert isinstance(fit.coef, jax.Array)
    assert fit.coef.dtype == fit.predict(jnp.asarray(X, dtype)).dtype == jnp.float32


def test_one_dimensional_x_is_one_feature():
    fit = jaxreg.lasso(X[:, 0], y, 0.0)
    assert_allclose([fit.coef[0], fit.intercept], np.polyfit(X[:, 0], y, 1))
    assert fit.predict([1.0, 2.0]).shape == (2,)


@pytest.mark.parametrize("frame", [pd.DataFrame(X, columns=NAMES), pl.DataFrame(X, schema=NAMES)])
def test_frames_are_matched_by_name(frame):
    fit = jaxreg.ols(frame, y)
    assert fit.feature_names == tuple(NAMES)
    assert_allclose(fit.predict(frame[NAMES[::-1]]), X @ fit.coef + fit.intercept)
    with pytest.raises(ValueError, match="lacks column 'a'"):
        fit.predict(frame[NAMES[1:]])


def test_options_follow_the_names_of_a_frame():
    frame, factor = pd.DataFrame(X, columns=NAMES), np.arange(10.0)
    fit = jaxreg.ridge(frame, y, 0.1, penalty_factor=pd.Series(factor, NAMES)[::-1])
    assert_allclose(fit.coef, reference_ridge(X, y, 0.1, penalty_factor=factor)[0])
    with pytest.raises(ValueError, match="init was fitted on columns"):
        jaxreg.lasso(frame[NAMES[::-1]], y, 0.1, init=fit)


def test_results_score_print_pickle_and_cannot_change():
    Y, weights = np.c_[y, X[:, 0] ** 2], np.linspace(1, 2, 90)
    path = pickle.loads(pickle.dumps(jaxreg.path(X, Y, 4)))
    expected = [r2_score(Y, fit.predict(X), sample_weight=weights) for fit in path]
    assert_allclose(path.score(X, Y, sample_weight=weights), expected, atol=1e-14)
    assert "status=CONVERGED" in repr(path[1])
    with pytest.raises(dataclasses.FrozenInstanceError):
        path.coef = 0
