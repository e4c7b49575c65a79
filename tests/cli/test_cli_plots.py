import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from problems import reference_ridge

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


@pytest.mark.parametrize("p", [1, 2])
def test_two_parameters_are_drawn_in_their_own_units_on_the_true_objective(p):
    rows, raw = X[:, :p] * [2, 0.5][:p] + 1, {"optimizer": "gd", "learning_rate": 0.1, "precondition": False}
    runs = {"raw": raw, "away": raw | {"learning_rate": 5.0}}
    result = jaxreg.compare(rows, Y, 0.5, optimizers=runs, trajectories=True)
    contours, fit = result.contours, result["raw"].fit
    grid = np.stack(np.meshgrid(contours.x, contours.y), axis=-1)
    errors = grid[..., :p] @ rows.T - Y
    errors += grid[..., 1:] if p == 1 else -errors.mean(axis=-1, keepdims=True)
    objective = (errors**2).mean(axis=-1) / 2 + 0.5 * grid[..., :p] ** 2 @ rows.var(axis=0) / 2
    assert_allclose(contours.excess + result.best.objective, objective, rtol=1e-10)

    ax = plots.plot_trajectories(pickle.loads(pickle.dumps(result)), Figure().subplots())
    path, away, star = (line.get_xydata() for line in ax.lines)
    assert labels(ax) == [f"raw: {fit.n_iter:,} steps", "away: diverged", "closed form"]
    first_step = 0.1 * np.c_[rows, np.ones(60)].T @ Y / 60
    assert_allclose(path[:2], [[0, 0], first_step[:2]], atol=1e-12)
    assert_allclose(away[1], 50 * first_step[:2])
    assert_allclose(path[1:, :p], fit.coef_history, atol=1e-12)
    assert_allclose(star[0], np.hstack(reference_ridge(rows, Y, 0.5))[:2])


def test_with_more_columns_descent_in_the_plane_is_descent_on_its_contours():
    rows = X[:, :10] + X[:, 1:11]
    run = {"optimizer": "gd", "learning_rate": 0.1}
    result = jaxreg.compare(rows, Y, optimizers={"gd": run}, trajectories=True)
    contours, path = result.contours, result.contours.trajectories["gd"]
    curvatures = (1 - path[1] / path[0]) / 0.1
    assert curvatures[0] < curvatures[1]
    assert abs(np.linalg.eigvalsh(np.corrcoef(rows.T))[:, None] - curvatures).min(axis=0).max() < 1e-9
    assert_allclose(path, path[0] * (1 - 0.1 * curvatures) ** np.arange(len(path))[:, None], atol=1e-9)
    assert_allclose(contours.excess, np.stack(np.meshgrid(contours.x, contours.y), -1) ** 2 @ curvatures / 2, atol=1e-9)


def test_trajectories_must_be_asked_for_and_need_a_plane():
    with pytest.raises(ValueError, match="trajectories=True"):
        plots.plot_trajectories(jaxreg.compare(X[:, :10], Y, optimizers=[]))
    with pytest.raises(ValueError, match="needs one target"):
        jaxreg.compare(X, X[:, :2], trajectories=True)
    with pytest.raises(ValueError, match="at least two parameters"):
        jaxreg.compare(X[:, 0], Y, fit_intercept=False, trajectories=True)
