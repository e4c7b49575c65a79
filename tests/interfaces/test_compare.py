import json

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from problems import gaussian, reference_ridge, some_weights
from sklearn.datasets import load_diabetes

import jaxreg
from jaxreg import Status, compare, losses


def test_on_raw_diabetes_data_every_solver_agrees_as_closely_as_it_claims():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    result = compare(X, y)
    coef, intercept = reference_ridge(X, y, 0)
    assert [row.name for row in result.rows] == ["auto", "qr", "svd", "normal", "gd", "accelerated", "adam"]
    assert result.best.objective == pytest.approx(np.mean((y - X @ coef - intercept) ** 2) / 2, rel=1e-12)
    for row in result.rows:
        assert row.status is Status.CONVERGED and row.seconds > 0 and row.compile_seconds >= 0
        assert row.coef_distance <= (1.001e-6 if row.kind == "descent" else 1e-11)
        assert (row.n_iter > 0) == (row.kind == "descent")
    cond = np.linalg.cond((X - X.mean(axis=0)) / X.std(axis=0))
    assert (result.cond, result.cond_gram) == pytest.approx((cond, cond**2))
    text = str(result)
    assert "All solvers agree" in text and f"cond(X) = {cond:.3g}" in text
    assert [line.split()[0] for line in text.splitlines()[1:8]] == [row.name for row in result.rows]


@pytest.mark.parametrize("shape", [(200, 10), (20, 60)], ids=["tall", "wide"])
def test_the_columns_of_an_unfinished_run_are_what_they_say(shape):
    (X, y), weights = gaussian(*shape), some_weights(shape[0])
    runs = {"short": {"max_iter": 3, "learning_rate": 1e-3}, "wild": {"learning_rate": 1e3}}
    result = compare(X, y, 0.1, 1.0, optimizers=runs, sample_weight=weights)
    assert [row.name for row in result.rows] == ["cd", "fista", "short", "wild"]
    short, best = result["short"], result.best.fit
    objective, lowest = (losses.lasso(fit, X, y, 0.1, sample_weight=weights) for fit in (short.fit, best))
    assert (short.objective, short.excess) == pytest.approx((objective, objective - lowest), rel=1e-10)
    sd = np.sqrt(np.cov(np.c_[X, y].T, aweights=weights, ddof=0).diagonal())
    distance = np.linalg.norm((short.fit.coef - best.coef) * sd[:-1]) / np.linalg.norm(best.coef * sd[:-1])
    apart = np.sqrt(np.average((short.fit.predict(X) - best.predict(X)) ** 2, weights=weights)) / sd[-1]
    assert (short.coef_distance, short.prediction_distance) == pytest.approx((distance, apart), rel=1e-10)
    assert (short.status, short.n_iter) == (Status.NOT_CONVERGED, 3)
    assert "Not converged yet: 'short'" in result.explanation
    assert result["wild"].status is Status.DIVERGED and result["wild"].fit is None
    assert "'wild' failed: training diverged" in result.explanation


def test_with_nearly_equal_columns_only_the_sum_can_be_trusted():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 3))
    X[:, 1] = X[:, 0] + 1e-6 * rng.standard_normal(200)
    y = X @ [2, -1, 0.5] + 0.01 * rng.standard_normal(200)
    result = compare(pd.DataFrame(X, columns=["a", "b", "c"]), y, optimizers=["gd"])
    assert result.cond == pytest.approx(2e6, rel=0.1) and result.cond_gram == pytest.approx(result.cond**2)
    qr, svd, normal, gd = (result[name].fit.coef for name in ("qr", "svd", "normal", "gd"))
    assert abs(qr[0]) > 100 and qr[0] * qr[1] < 0
    assert [coef[0] + coef[1] for coef in (qr, normal, gd)] == pytest.approx([1, 1, 1], abs=0.01)
    assert abs(svd / qr - 1).max() < 1e-8 < 1e-6 < abs(normal / qr - 1).max()
    assert result["gd"].status is Status.NOT_CONVERGED
    assert "cannot tell some columns apart" in result.explanation
    assert "Columns 'a', 'b'" in result.explanation and "Only the sum" in result.explanation


def test_refusals_are_rows_and_the_result_is_strict_json():
    X, y = gaussian(200, 10)
    X[:, 9] = X[:, 0]
    result = compare(jaxreg.summarize([(X, np.c_[y, -y])]), optimizers=[])
    verdicts = [Status.RANK_DEFICIENT, Status.SINGULAR] * 2
    assert [row.status for row in result.rows] == verdicts
    data = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert data["cond"] is None and [row["status"] for row in data["rows"]] == [each.name for each in verdicts]
    np.testing.assert_allclose(data["rows"][0]["coef"][0], reference_ridge(X, y, 0)[0], rtol=1e-8)
    assert data["rows"][1]["coef"] is None and "depend on each other" in data["rows"][1]["failure"]
    assert "singular" in str(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizers": ["newton"]}, "unknown optimizer"),
        ({"optimizers": [optax.adam]}, "list of names"),
        ({"optimizers": {"qr": "adam"}}, "that of a solver"),
        ({"optimizers": {"mine": {"lam": 3.0}}}, "cannot set 'lam'"),
        ({"lam": -1.0}, "lam must be"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        compare(*gaussian(200, 10), **options)


def test_it_refuses_a_transform():
    with pytest.raises(ValueError, match="cannot run under"):
        jax.jit(lambda lam: compare(*gaussian(200, 10), lam).cond)(0.1)
