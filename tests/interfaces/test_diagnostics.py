import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.outliers_influence import OLSInfluence

from jaxreg import RankWarning, Status, inference, summarize
from jaxreg.losses import Huber
from jaxreg.plots import plot_leverage, plot_qq


def with_outlier():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 2)), rng.normal(size=40)
    X[7], y[7] = 4, 9
    return X, y, rng.integers(0, 4, 40) + (np.arange(40) == 7)


def drawn(plot, table, **options):
    return plot(table, Figure().subplots(), **options)


def test_the_plots_draw_statsmodels_residuals_and_leverage():
    X, y, weights = with_outlier()
    table, kept = inference(X, np.c_[-y, y], sample_weight=weights), weights > 0
    root = weights[kept] ** 0.5
    expected = OLSInfluence(sm.OLS(y[kept] * root, sm.add_constant(X[kept]) * root[:, None]).fit())
    residuals, n = expected.resid_studentized_internal, kept.sum()
    qq, leverage = drawn(plot_qq, table, target=1), drawn(plot_leverage, table, target=1)
    assert_allclose(qq.lines[0].get_data(), [stats.norm.ppf((np.arange(n) + 0.5) / n), np.sort(residuals)], atol=1e-9)
    assert_allclose(leverage.lines[0].get_data(), [expected.hat_matrix_diag, residuals])
    largest = np.flatnonzero(kept)[np.argsort(-expected.cooks_distance[0])[:3]]
    assert [int(text.get_text()) for text in leverage.texts] == largest.tolist()
    h, r = leverage.lines[-1].get_data()
    assert_allclose(r**2 * h / (1 - h) / 3, 1)


def test_frequencies_rows_of_leverage_one_and_other_losses():
    X, y, counts = with_outlier()
    table = inference(X, y, sample_weight=counts, weight_type="frequency")
    repeated = OLSInfluence(sm.OLS(y.repeat(counts), sm.add_constant(X).repeat(counts, axis=0)).fit())
    quantiles, residuals = drawn(plot_qq, table).lines[0].get_data()
    ranks = stats.percentileofscore(repeated.resid_studentized_internal.round(8), residuals.round(8), "mean")
    assert_allclose(stats.norm.cdf(quantiles), ranks / 100)
    alone = drawn(plot_leverage, inference(np.c_[X, np.arange(40) == 0], y))
    assert alone.get_title("right") == "1 row of leverage 1 not shown" and len(alone.lines[0].get_xdata()) == 39
    assert drawn(plot_qq, inference(X, y, loss=Huber(1.0))).texts[0].get_text() == "7"


def test_tables_that_cannot_be_drawn():
    X, y, _ = with_outlier()
    for table, message in [
        (inference(summarize([(X, y)])), "which a Summary does not hold"),
        (inference(X, np.c_[y, y]), "pass target, from 0 to 1"),
        (inference(X, 0 * y), "the fit is exact"),
    ]:
        with pytest.raises(ValueError, match=message):
            drawn(plot_qq, table)


def test_of_many_dependent_columns_only_those_to_drop_are_named(shared_data):
    houses = pd.read_csv(shared_data / "ames_train.csv")
    y, text = np.log(houses.pop("SalePrice")), houses.select_dtypes(exclude="number").fillna("none")
    X = pd.concat([houses.select_dtypes("number").fillna(0), pd.get_dummies(text, drop_first=True)], axis=1)
    with pytest.warns(RankWarning) as caught:
        table = inference(X, y)
    names = X.columns[list(table.collinearity.redundant)]
    assert len(names) == X.shape[1] + 1 - np.linalg.matrix_rank(sm.add_constant(X.astype(float))) == 8
    assert f"Drop columns {', '.join(map(repr, names))}:" in str(table)
    assert "  TotalBsmtSF = BsmtFinSF1 + BsmtFinSF2 + BsmtUnfSF\n" in str(table)
    assert (
        f"17 columns depend on each other or on the intercept (drop columns {str(list(names))[1:-1]})"
        in caught[0].message.args[0]
    )
    without = inference(X.drop(columns=names), y)
    assert without.status == Status.CONVERGED
    assert_allclose(without.residuals, table.residuals, atol=1e-9)
