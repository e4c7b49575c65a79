"""Each file in pickles/ was written by the release that names it, with what that release computed."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg

RELEASES = sorted((Path(__file__).parent / "pickles").glob("*.pickle"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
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


def test_new_pickles_name_public_paths_only(stored):
    X, y, modules = stored["X"], stored["y"], set()

    class Recording(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    fresh = jaxreg.train(X, y, 0.1, 0.5), jaxreg.Lasso(penalty=jaxreg.penalties.L1()).partial_fit(X, y)
    Recording(io.BytesIO(pickle.dumps((stored, fresh)))).load()
    public = {"jaxreg", "jaxreg.stored", "jaxreg.results", "jaxreg.status", "jaxreg.prox", "jaxreg.penalties"}
    assert {module for module in modules if module.startswith("jaxreg")} == public


@pytest.mark.parametrize("path", RELEASES, ids=lambda path: path.stem)
def test_pickle_alone_is_enough_in_a_new_process(path):
    script = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb'))['summary'])"
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).startswith("Summary(rows=")
