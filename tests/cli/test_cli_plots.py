import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import jaxreg
from jaxreg import plots

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 12))
Y = X @ np.arange(1, 13) + RANDOM.normal(size=60)


def labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_path_names_the_largest_and_draws_the_rest():
    path = jaxreg.path(X, Y, [0.1, 0.0, 0.01], l1_ratio=0)
    ax = plots.plot_path(path, Figure().subplots(), scale=np.full(12, 2))
    assert labels(ax) == [f"x{j}" for j in range(11, 1, -1)]
    assert len(ax.collections[0].get_segments()) == 2
    assert_allclose(ax.lines[0].get_xydata(), np.column_stack([[0, 0.01, 0.1], 2 * path.coef[[1, 2, 0], 11]]))
    with pytest.raises(ValueError, match="one target"):
        plots.plot_path(jaxreg.path(X, X[:, :2], [0.1], l1_ratio=0))


def test_cv_marks_both_choices_and_the_band():
    cv = jaxreg.cross_validate(X, Y, l1_ratio=0)
    ax = plots.plot_cv(cv, Figure().subplots())
    assert [line.get_xdata()[0] for line in ax.lines[1:]] == [cv.lam_min, cv.lam_1se]
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == (cv.mean_error + cv.std_error).max()


def test_loss_is_drawn_against_the_optimum():
    fit, best = jaxreg.train(X, Y), jaxreg.ols(X, Y)
    optimum = np.mean((Y - best.predict(X)) ** 2) / 2
    curve, mark = plots.plot_loss({"mine": fit}, Figure().subplots(), optimum=optimum).lines
    assert_allclose([curve.get_ydata()[-1], mark.get_ydata()[0]], optimum, rtol=1e-6)
    [excess] = plots.plot_loss(fit, Figure().subplots(), optimum=optimum, excess=True).lines
    assert_allclose(excess.get_ydata()[0], fit.loss_history[0] - optimum)
    with pytest.raises(ValueError, match="only train"):
        plots.plot_loss(best)
