import numpy as np
import pytest
import statsmodels.api as sm
from cli_runner import fail, fit, predict, save, succeed
from numpy.testing import assert_allclose
from sklearn.metrics import mean_pinball_loss

import jaxreg
from jaxreg.tables.training import table


@pytest.fixture
def engel(tmp_path):
    data = sm.datasets.engel.load().data
    x, y = data["income"].to_numpy(), data["foodexp"].to_numpy()
    return save(tmp_path / "engel.csv", x=x, y=y), x, y


def test_a_quantile_model_is_saved_with_its_q(engel, tmp_path, monkeypatch):
    (file, x, y), model = engel, tmp_path / "model.json"
    monkeypatch.setattr(table, "SMALL_CELLS", 10)  # least squares would now keep only summaries
    results = fit(file, "--model", "quantile", "--q", 0.9, "--out", model)
    expected = sm.QuantReg(y, sm.add_constant(x)).fit(0.9, "iid", p_tol=1e-9)
    assert_allclose(predict(model, file), expected.fittedvalues, rtol=1e-6)
    assert_allclose(results["inference"]["stderr"]["x"], expected.bse[1], rtol=1e-5)
    assert_allclose(results["pinball_loss"]["training"], mean_pinball_loss(y, expected.fittedvalues, alpha=0.9), 1e-6)
    assert (jaxreg.load(model).model, jaxreg.load(model).q, results["q"]) == ("quantile", 0.9, 0.9)


def test_huber_with_and_without_a_penalty(engel):
    file, x, y = engel
    results, expected = fit(file, "--model", "huber"), sm.RLM(y, sm.add_constant(x)).fit(tol=1e-12, conv="coefs")
    assert_allclose([results["coef"]["x"], results["inference"]["stderr"]["x"]], [expected.params[1], expected.bse[1]])
    assert_allclose(results["mean_absolute_error"]["training"], abs(expected.resid).mean())
    results = fit(file, "--model", "huber", "--lam", "cv", "--l1-ratio", 1, "--order-by", "x")
    assert_allclose(results["coef"]["x"], jaxreg.huber(x, y, results["cv"]["lam_min"], 1.0).coef[0])


def test_a_scale_of_zero_is_named(tmp_path):
    file = save(tmp_path / "exact.csv", x=np.arange(30.0), y=np.r_[np.arange(15.0), 99, np.arange(16.0, 30)])
    assert "scale is 0" in " ".join(succeed("fit", file, "--target", "y", "--model", "huber").out.split())


def test_a_bad_q_is_refused(engel):
    assert "strictly between 0 and 1" in fail("fit", engel[0], "--target", "y", "--model", "quantile", "--q", 1)
    assert "only for the model quantile" in fail("fit", engel[0], "--target", "y", "--q", 0.5)
