"""Each file in pickles/ was written by the release that names it, with what that release computed."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg


@pytest.fixture(params=sorted((Path(__file__).parent / "pickles").glob("*.pickle")), ids=lambda path: path.stem)
def stored(request):
    return pickle.loads(request.param.read_bytes())


def test_models_predict_and_score_as_they_did(stored):
    X, y = stored["X"], stored["y"]
    for name, model in stored["models"].items():
        rows = pd.DataFrame(X, columns=list("abc")) if name in ("ols", "Ridge") else X
        assert_allclose(model.predict(rows), stored["predictions"][name], rtol=1e-14)
        assert np.all(model.score(rows, np.c_[y, -y] if name == "float32" else y) <= 1)
    assert_allclose(stored["models"]["path"][2].predict(X), stored["predictions"]["path"][2])


def test_results_print_as_they_did(stored):
    for name, text in stored["texts"].items():
        assert str(stored[name]) == text
    X = stored["X"]
    assert_allclose(stored["inference"].predict_interval(np.c_[X, X[:, 0]]), stored["interval"])


def test_summaries_and_runs_go_on(stored):
    X, y, models = pd.DataFrame(stored["X"], columns=list("abc")), stored["y"], stored["models"]
    assert_allclose(jaxreg.ols(jaxreg.summarize([(X, y)], start=stored["summary"])).coef, models["ols"].coef)
    before = models["Ridge"].coef_
    assert_allclose(models["Ridge"].partial_fit(X, y).coef_, before)
    resumed = jaxreg.train(X, y, 0.1, 0.5, optimizer="adam", tol=None, max_iter=5, init=models["train"])
    assert_allclose(resumed.coef, stored["resumed"])
