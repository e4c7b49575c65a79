import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import gaussian, reference_ridge, some_weights
from sklearn.linear_model import ElasticNet
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit

import jaxreg

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.GridWarning")
LAMS = np.array([0.03, 1.0, 0.2])


def refit(X, y, weights, lam, l1_ratio, **options):
    if l1_ratio == 0:
        return reference_ridge(X, y, lam, weights, **options)
    sd = np.sqrt(np.cov(X.T, aweights=weights, ddof=0).diagonal())
    model = ElasticNet(lam, l1_ratio=l1_ratio, tol=1e-13, max_iter=10**6).fit(X / sd, y, weights)
    return model.coef_ / sd, model.intercept_


def explicit(X, y, weights, pairs, lams, l1_ratio, **options):
    errors, totals = [], []
    for train, test in pairs:
        models = [refit(X[train], y[train], weights[train], lam, l1_ratio, **options) for lam in lams]
        if weights[test].any():
            errors.append([np.average((y[test] - X[test] @ c - b) ** 2, weights=weights[test]) for c, b in models])
            totals.append(weights[test].sum())
    mean = np.average(errors, axis=0, weights=totals)
    return mean, np.sqrt(np.average((errors - mean) ** 2, axis=0, weights=totals) / (len(errors) - 1))


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("shape", [(90, 10), (40, 150)])
@pytest.mark.parametrize("splitter", [KFold(4), TimeSeriesSplit(3), ShuffleSplit(6, test_size=0.4, random_state=0)])
def test_equals_explicit_refits(splitter, shape, l1_ratio):
    (X, y), weights = gaussian(*shape), some_weights(shape[0])
    cv = jaxreg.cross_validate(X, y, LAMS, l1_ratio, splitter.split(X), sample_weight=weights, tol=1e-12)
    mean, std = explicit(X, y, weights, splitter.split(X), LAMS, l1_ratio)
    assert_allclose(cv.mean_error, mean, rtol=1e-7)
    assert_allclose(cv.std_error, std, rtol=1e-6)
    assert cv.lam_min == LAMS[mean.argmin()]
    assert cv.lam_1se == LAMS[mean <= mean.min() + std[mean.argmin()]].max()
    for fit, lam in [(cv.fit, cv.lam_min), (cv.fit_1se, cv.lam_1se)]:
        assert_allclose(fit.coef, refit(X, y, weights, lam, l1_ratio)[0], atol=1e-7)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_labels_of_any_type_hold_out_whole_groups(fit_intercept):
    X, y = gaussian(90, 10)
    groups = np.array(list("abc"))[np.arange(90) % 3]
    pairs = [(groups != name, groups == name) for name in "abc"]
    cv = jaxreg.cross_validate(X, y, LAMS, 0.0, list(groups), fit_intercept=fit_intercept)
    assert_allclose(cv.mean_error, explicit(X, y, np.ones(90), pairs, LAMS, 0, fit_intercept=fit_intercept)[0])


def test_near_exact_fit_keeps_its_digits():
    X, y = gaussian(90, 10, noise=1e-7)
    pairs = list(KFold(3).split(X))
    cv = jaxreg.cross_validate(X, y, [1e-12], 0.0, pairs)
    assert_allclose(cv.mean_error, explicit(X, y, np.ones(90), pairs, [1e-12], 0)[0], rtol=1e-6)


def test_default_folds_are_shuffled_the_same_way_each_time():
    X, y = gaussian(90, 10)
    order = np.argsort(y)
    first, again, other = (jaxreg.cross_validate(X[order], y[order], seed=seed) for seed in (0, 0, 1))
    assert (first.mean_error == again.mean_error).all()
    assert first.mean_error[0] != other.mean_error[0]
    assert first.mean_error[0] < 1.1 * y.var()  # unshuffled folds of sorted y give 1.23


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_integer_weights_are_repeated_rows(l1_ratio):
    X, y = gaussian(90, 10)
    counts, labels = np.random.default_rng(0).integers(0, 5, 90), np.arange(90) % 5
    weighted = jaxreg.cross_validate(X, y, 20, l1_ratio, labels, sample_weight=counts, tol=1e-12)
    repeated = jaxreg.cross_validate(
        X.repeat(counts, 0), y.repeat(counts), 20, l1_ratio, labels.repeat(counts), tol=1e-12
    )
    for field in ("lams", "mean_error", "std_error", "lam_1se"):
        assert_allclose(getattr(weighted, field), getattr(repeated, field), rtol=1e-8)
    assert_allclose(weighted.fit.coef, repeated.fit.coef, atol=1e-9)


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_an_outlier_does_not_reach_the_model_that_holds_it_out(l1_ratio):
    X, y = gaussian(90, 10)
    pairs = [(np.arange(60), np.arange(60, 89))]  # row 89 is in neither set
    clean = jaxreg.cross_validate(X, y, LAMS, l1_ratio, pairs)
    X[89], y[89] = 1e3, -1e12
    assert (jaxreg.cross_validate(X, y, LAMS, l1_ratio, pairs).mean_error == clean.mean_error).all()


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_column_that_is_constant_in_one_training_set(l1_ratio):
    X, y = gaussian(90, 10)
    X[:, 0] = 0.1 + (np.arange(90) == 80)
    pairs = [(np.arange(60), np.arange(60, 90))]
    cv = jaxreg.cross_validate(X, y, LAMS, l1_ratio, pairs, tol=1e-12)
    models = [refit(X[:60, 1:], y[:60], None, lam, l1_ratio) for lam in LAMS]
    assert_allclose(cv.mean_error, [np.mean((y[60:] - X[60:, 1:] @ c - b) ** 2) for c, b in models])


def loo_by_refits(X, y, lams, weights=None, **options):
    weights = np.ones(len(y)) if weights is None else weights
    centred = X - np.average(X, axis=0, weights=weights) * options.get("fit_intercept", True)
    scales = np.sqrt(np.average(centred**2, axis=0, weights=weights))
    return explicit(X, y, weights, KFold(len(y)).split(X), lams, 0, standardize=scales, **options)


@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"penalty_factor": "some free"}])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", [(40, 10), (20, 50)])
def test_leave_one_out_equals_n_refits(shape, weighted, options):
    (X, y), weights = gaussian(*shape), some_weights(shape[0]) if weighted else None
    if "penalty_factor" in options:
        options = {"penalty_factor": np.r_[0, 0, np.linspace(0.5, 2, shape[1] - 2)]}
    lams = np.r_[LAMS, 1e-9]
    cv = jaxreg.cross_validate(X, y, lams, 0.0, "loo", sample_weight=weights, **options)
    mean, std = loo_by_refits(X, y, lams, weights, **options)
    assert_allclose(cv.mean_error, mean, rtol=1e-8)
    assert_allclose(cv.std_error, std, rtol=1e-7)


@pytest.mark.parametrize("weights", [None, np.linspace(0.5, 3, 100)])
def test_leave_one_out_without_noise(weights):
    X, y = gaussian(100, 50, noise=0)
    lams = [1e-15, 1e-6]
    cv = jaxreg.cross_validate(X, y + 1000, lams, 0.0, "loo", sample_weight=weights)
    assert_allclose(cv.mean_error, loo_by_refits(X, y + 1000, lams, weights)[0], rtol=1e-6, atol=1e-23)


def test_leave_one_out_with_a_row_that_alone_sets_a_coefficient():
    X, y = gaussian(40, 10)
    X[:, 0] = np.arange(40) == 3
    lams = [1e-14, 0.1]
    assert_allclose(jaxreg.cross_validate(X, y, lams, 0.0, "loo").mean_error, loo_by_refits(X, y, lams)[0], rtol=1e-7)
    with pytest.raises(ValueError, match="a single row sets an unpenalised coefficient"):
        jaxreg.cross_validate(X, y, lams, 0.0, "loo", penalty_factor=np.arange(10) > 0)


def test_leave_one_out_of_the_lasso_refits():
    X, y = gaussian(30, 10)
    cv = jaxreg.cross_validate(X, y, LAMS, 1.0, "loo", tol=1e-12)
    assert_allclose(cv.mean_error, explicit(X, y, np.ones(30), KFold(30).split(X), LAMS, 1.0)[0], rtol=1e-7)


@pytest.mark.parametrize(("l1_ratio", "folds"), [(0.0, 5), (0.0, "loo"), (1.0, 5)])
def test_a_lam_for_each_target(l1_ratio, folds):
    X, y = gaussian(90, 10)
    Y, lams = np.c_[y, y + 9 * np.random.default_rng(1).standard_normal(90)], np.geomspace(10, 1e-3, 15)
    each = [jaxreg.cross_validate(X, column, lams, l1_ratio, folds) for column in Y.T]
    both = jaxreg.cross_validate(X, Y, lams, l1_ratio, folds, per_target=True)
    assert both.lam_min[0] < both.lam_min[1]
    assert_allclose(both.lam_min, [cv.lam_min for cv in each])
    assert_allclose(both.fit.coef, [cv.fit.coef for cv in each], atol=1e-5)
    pooled = jaxreg.cross_validate(X, Y, lams, l1_ratio, folds)
    assert_allclose(pooled.mean_error, np.mean([cv.mean_error for cv in each], axis=0), rtol=1e-5)


def test_searching_l1_ratio_returns_the_best():
    X, y = gaussian(40, 150)
    errors = {ratio: jaxreg.cross_validate(X, y, 10, ratio, 3).mean_error.min() for ratio in (0.0, 1.0, 0.3)}
    cv = jaxreg.cross_validate(X, y, 10, list(errors), 3)
    assert cv.l1_ratio == min(errors, key=errors.get)
    assert cv.mean_error.min() == min(errors.values())


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_automatic_grid_grows_while_that_helps(l1_ratio):
    X, y = gaussian(90, 10, noise=1e-4)
    cv = jaxreg.cross_validate(X, y, 30, l1_ratio)
    assert len(cv.lams) == len(cv.path) > 30
    assert cv.mean_error.min() < 2e-8
    assert len(jaxreg.cross_validate(*gaussian(90, 10, noise=3), 30, l1_ratio).lams) == 30


@pytest.mark.parametrize(("l1_ratio", "y_unit", "x_unit"), [(0.5, 1e6, 1), (1e-6, 1, 1), (1.0, 1, 1e6), (0.0, 1, 1e6)])
def test_automatic_grid_gets_past_a_plateau(l1_ratio, y_unit, x_unit):
    X, y = gaussian(90, 10)
    X[:, 0] *= x_unit
    cv = jaxreg.cross_validate(X, y * y_unit, l1_ratio=l1_ratio, standardize=x_unit == 1)
    assert cv.mean_error.min() / y_unit**2 < 1.5 * 0.3**2


def test_automatic_grid_serves_targets_in_different_units():
    X, y = gaussian(90, 10)
    assert jaxreg.cross_validate(X, np.c_[y, 1e6 * y], per_target=True).mean_error[:, 0].min() < 1.5 * 0.3**2


def test_warns_at_the_edge_of_the_callers_grid():
    with pytest.warns(jaxreg.GridWarning, match="smallest"):
        jaxreg.cross_validate(*gaussian(90, 10), [1.0, 0.5])
    with pytest.warns(jaxreg.GridWarning, match="largest"):
        jaxreg.cross_validate(*gaussian(90, 10, noise=30), [1e-3, 1e-2], 0.0)


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
@pytest.mark.parametrize("pairs", [None, [([0], [1]), ([0, 1], [2])]])
def test_one_summary_for_each_fold(l1_ratio, pairs):
    X, y = gaussian(90, 10)
    blocks = np.split(np.arange(90), [25, 60])
    summaries = [jaxreg.summarize([(X[rows], y[rows])]) for rows in blocks]
    cv = jaxreg.cross_validate(summaries, lams=LAMS, l1_ratio=l1_ratio, folds=pairs or 10, tol=1e-12)
    by_rows = [[np.concatenate([blocks[i] for i in side]) for side in pair] for pair in pairs or KFold(3).split(blocks)]
    assert_allclose(cv.mean_error, explicit(X, y, np.ones(90), by_rows, LAMS, l1_ratio)[0], rtol=1e-7)


@pytest.mark.parametrize("folds", [5, "loo"])
def test_many_targets_need_no_array_of_rows_by_targets_by_lams(folds):
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((2000, 10)), rng.standard_normal((2000, 1000))
    tracemalloc.start()
    jaxreg.cross_validate(X, Y, np.geomspace(1e3, 1e-3, 100), 0.0, folds)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # the full array would be 1.6 GB


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        (1, "at least 2"),
        (91, "more than the 90 rows"),
        ("all", "unknown folds"),
        (np.zeros(90), "2 different labels"),
        (np.arange(5), "90 labels"),
        (np.r_[np.nan, np.arange(89) % 3], "missing label at row 0"),
        ([([0, 1], [1, 2])], "row 1 in both"),
        ([([0, 1], [90])], "row numbers from 0 to 89"),
        ([([0, 1], [])], "empty"),
    ],
)
def test_bad_folds_are_named(folds, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.cross_validate(*gaussian(90, 10), folds=folds)


def test_a_nan_is_reported_by_its_own_row():
    X, y = gaussian(90, 10)
    X[47, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 47, column 3"):
        jaxreg.cross_validate(X, y)


def test_many_overlapping_splits_take_less_room_than_their_row_numbers():
    X, y = gaussian(5000, 3)
    splits = list(ShuffleSplit(200, random_state=0).split(X))
    jaxreg.cross_validate(X, y, [1e-3], 0.0, splits[:2])
    tracemalloc.start()
    found = jaxreg.cross_validate(X, y, [1e-3], 0.0, splits).mean_error[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    models = [reference_ridge(X[train], y[train], 1e-3) for train, _ in splits]
    errors = [(y[test] - X[test] @ coef - level) ** 2 for (_, test), (coef, level) in zip(splits, models, strict=True)]
    assert found == pytest.approx(np.mean(errors))
    assert peak < sum(rows.nbytes for split in splits for rows in split)
