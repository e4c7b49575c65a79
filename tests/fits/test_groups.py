"""The group, sparse-group and multi-task lasso."""

import functools
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from blocks import awkward, violation
from differences import assert_derivatives
from numpy.testing import assert_allclose, assert_array_equal
from problems import gaussian
from sklearn import linear_model
from sklearn.datasets import load_diabetes

import jaxreg
from jaxreg.penalties import Group, MultiTask

DIABETES = np.repeat(["person", "body", "serum", "sugar"], [2, 2, 5, 1])


def test_groups_match_celer_and_adelie():
    """On standardised columns: celer 0.7.4 with weights √|g|, and adelie 1.1.52 with alpha=0.5."""
    X, y = load_diabetes(return_X_y=True, scaled=False)
    celer = [0.229532, -3.04078, 24.030187, 14.075183, -0.58423, -2.976742, -7.03074, 5.283871, 14.743825, 1.257179]
    adelie = [1.086632, -0.550836, 8.629643, 5.976123, 0.996419, 0.499778, -3.335306, 3.148004, 5.007383, 5.509988]
    assert_allclose(jaxreg.lasso(X, y, 4.0, penalty=Group(DIABETES)).coef * X.std(0), celer, atol=1e-6)
    root = (DIABETES[:, None] == DIABETES).sum(1) ** 0.5
    options = {"penalty_factor": 1 / root, "standardize": X.std(0) * root}
    assert_allclose(
        jaxreg.elastic_net(X, y, 4.0, penalty=Group(DIABETES), **options).coef * X.std(0), adelie, atol=1e-6
    )


@pytest.mark.parametrize("shape", [(80, 12), (20, 45)])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
def test_multi_task_matches_scikit_learn(shape, l1_ratio):
    X, y = gaussian(*shape)
    y = np.c_[y, 3 * X[:, 0] - y, np.random.default_rng(0).normal(size=len(y))]
    theirs = linear_model.MultiTaskElasticNet(0.3, l1_ratio=l1_ratio, tol=1e-14, max_iter=10**5).fit(X, y)
    fit = jaxreg.elastic_net(X, y, 0.3, l1_ratio, penalty=MultiTask(), standardize=False)
    assert_allclose(fit.coef, theirs.coef_, atol=1e-8)
    assert_allclose(fit.intercept, theirs.intercept_, atol=1e-7)
    assert_array_equal(fit.coef == 0, theirs.coef_ == 0)


def test_groups_of_one_and_a_whole_l1_share_are_the_lasso():
    X, y = gaussian(50, 9)
    expected = linear_model.Lasso(0.1, tol=1e-14).fit(X, y).coef_
    for penalty in (Group(range(9)), Group([0, 1, 2] * 3, l1_share=1.0), MultiTask()):
        assert_allclose(jaxreg.lasso(X, y, 0.1, penalty=penalty, standardize=False).coef, expected, atol=1e-8)


@pytest.mark.parametrize("seed", range(14))
def test_hard_problems_meet_their_optimality_conditions(seed):
    rng, (n, p) = np.random.default_rng(seed), (15, 240) if seed > 11 else [(70, 15), (18, 40), (30, 24)][seed % 3]
    jointly = seed % 4 == 0
    X, y, weights, labels = awkward(n, p, seed, k=3 if seed % 4 < 2 else None)
    share, l1_ratio, raw = 0 if jointly else rng.choice([0, 0.4]), rng.choice([1, 0.6]), rng.random() < 0.4
    factor = np.where(np.arange(p) == p - 1, 0, rng.uniform(0.3, 3, p)) if rng.random() < 0.5 else np.ones(p)
    bounds = (rng.choice([-0.2, 0, 0.01], p, p=[0.5, 0.45, 0.05]), 0.4) if rng.random() < 0.4 else None
    options = {"penalty": MultiTask() if jointly else Group(labels, share), "penalty_factor": factor, "bounds": bounds}
    data = scipy.sparse.csr_array(X) if seed % 5 == 0 else X
    path = jaxreg.path(data, y, 12, l1_ratio, sample_weight=weights, standardize=not raw, tol=1e-13, **options)
    assert path.converged.all()
    for fit, lam in zip(path, path.lams, strict=True):
        assert (
            violation(X, y, fit, lam, None if jointly else labels, share, l1_ratio, weights, factor, raw, bounds) < 2e-6
        )


@pytest.mark.parametrize("kind", ["group", "sparse group", "multi-task"])
def test_the_grid_starts_where_the_first_block_enters(kind):
    X, y, weights, labels = awkward(60, 12, 1, k=2)
    penalty = {"group": Group(labels), "sparse group": Group(labels, 0.7), "multi-task": MultiTask()}[kind]
    free = labels == labels[-1]
    options = {"penalty": penalty, "sample_weight": weights, "penalty_factor": ~free * np.linspace(1, 2, 12)}
    top = jaxreg.path(X, y, 3, **options)
    assert not top[0].coef[:, ~free].any()
    assert jaxreg.lasso(X, y, top.lams[0] * (1 - 1e-6), **options).coef[:, ~free].any()


@pytest.mark.optimised
@pytest.mark.parametrize(("n", "p", "k"), [(70, 15, 3), (15, 600, None)])
def test_float32_paths_under_jit(n, p, k):
    fit = jax.jit(lambda X, y, w, penalty, lams: jaxreg.path(X, y, lams, sample_weight=w, penalty=penalty))
    for seed in range(2):
        X, y, weights, labels = awkward(n, p, seed, k)
        lams = y.std() * np.geomspace(1, 0.01, 12)
        penalty = MultiTask() if k else Group(labels, 0.3)
        path = jax.device_get(fit(X, y, weights, penalty, lams))
        exact = jaxreg.path(X, y, lams, sample_weight=weights, penalty=penalty)
        assert path.coef.dtype == np.float32 and path.converged.all()
        for i, lam in enumerate(lams):
            distance = violation(X, y, path[i], lam, None if k else labels, 0 if k else 0.3, weights=weights)
            assert distance < 0.01 * lam / y.std()  # what `converged` promises of each column
            objective = functools.partial(
                jaxreg.losses.lasso, X=X, y=y, lam=lam, penalty=penalty, sample_weight=weights
            )
            found = jaxreg.Params(*(np.asarray(each, float) for each in path[i].params))
            assert objective(found) - objective(exact[i]) < 1e-5 * y.var()


@pytest.mark.parametrize("seed", [67, 115])
def test_float32_settles_the_split_between_equal_columns_at_a_small_lam(seed):
    X, y, _, labels = awkward(60, 12, seed, k=2)
    summary = jax.device_get(jax.jit(jaxreg.summarize)([(X, y)]))
    path = jaxreg.path(summary, lams=3, penalty=Group(labels, 0.7), penalty_factor=np.linspace(1, 2, 12))
    assert path.coef.dtype == np.float32 and path.converged.all()


def test_a_traced_fit_whose_support_outgrows_its_working_set():
    X, y = gaussian(15, 600)
    labels = np.arange(600) // 300
    fit = jax.jit(lambda X, y: jaxreg.lasso(X, y, 0.02, penalty=Group(labels)))(X, y)
    assert fit.converged and np.count_nonzero(fit.coef) >= 300 and violation(X, y, fit, 0.02, labels) < 1e-4


def test_a_sparse_matrix_too_large_to_square():
    X = scipy.sparse.random_array((3100, 3200), density=2e-3, random_state=np.random.default_rng(0)).tocsr()
    y, labels = X @ np.sin(np.arange(3200.0)), np.arange(3200) // 800
    fit = jaxreg.lasso(X, y, 0.005, penalty=Group(labels))
    assert fit.converged and np.count_nonzero(fit.coef) > 3100 and violation(X.toarray(), y, fit, 0.005, labels) < 1e-8


@pytest.mark.parametrize("jointly", [False, True])
def test_derivatives(jointly):
    X, y, weights, labels = awkward(30, 9, 2, k=2)
    X[:, 2] = np.cos(np.arange(30))

    def fit(X, y, weights, lam, factor, share, upper):
        penalty = MultiTask() if jointly else Group(labels, share)
        options = {"sample_weight": weights, "penalty_factor": factor, "bounds": (None, upper), "tol": 1e-9}
        return jaxreg.elastic_net(X, y, lam, 0.8, penalty=penalty, **options).params

    arguments = X, y, weights + 0.1, 0.4, np.linspace(0.5, 2, 9), 0.3, np.full(9, 0.15)
    coef = fit(*arguments).coef
    assert (coef == 0).any() and (coef == 0.15).any() and (coef < 0).any()
    with jax.enable_x64(True):
        assert_derivatives(fit, *arguments)


def test_vmap_over_lam_from_a_summary():
    X, y, _, labels = awkward(60, 12, 3)
    summary, lams = jaxreg.summarize([(X, y)]), np.array([0.1, 1.0, 0.3])
    fits = jax.device_get(jax.jit(jax.vmap(lambda lam: jaxreg.lasso(summary, lam=lam, penalty=Group(labels))))(lams))
    assert fits.converged.all()
    assert max(violation(X, y, fit, lam, labels) for fit, lam in zip(fits, lams, strict=True)) < 1e-4


def test_cross_validation_matches_scikit_learn():
    X, y, _, _ = awkward(60, 12, 4, k=3)
    X, folds, lams = X[:, 3:], np.arange(60) // 20, np.geomspace(2, 0.01, 9)
    theirs = linear_model.MultiTaskLassoCV(alphas=lams, cv=3, tol=1e-12, max_iter=10**5).fit(X, y)
    ours = jaxreg.LassoCV(lams, cv=folds, penalty=MultiTask(), standardize=False, tol=1e-10).fit(X, y)
    assert_allclose(ours.cv_result_.mean_error, theirs.mse_path_.mean(1), rtol=1e-6)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)


@pytest.mark.parametrize("jointly", [False, True])
def test_every_solver_agrees(jointly):
    X, y, _, labels = awkward(60, 9, 5, k=2)
    y, penalty = y * [1, 5], MultiTask() if jointly else Group(labels, 0.2)
    comparison = jaxreg.compare(X, y, 0.3, 0.9, penalty=penalty, optimizers=["accelerated"])
    assert [row.name for row in comparison.rows] == ["auto", *["fista"] * (not jointly), "accelerated"]
    for row in comparison.rows:
        assert (
            row.fit.converged
            and violation(X, y, row.fit, 0.3, None if jointly else labels, 0.2 * (not jointly), 0.9) < 1e-4
        )
    loss = jaxreg.losses.elastic_net(comparison.rows[0].fit, X, y, 0.3, 0.9, penalty=penalty)
    assert_allclose(loss, comparison.rows[0].objective)


def test_the_methods_of_the_penalties():
    beta, group = np.array([3.0, 1.0, -4.0], np.float32), Group(["a", "b", "a"])
    assert_allclose(group.value(beta), 5 * 2**0.5 + 1, rtol=1e-6)
    assert_allclose(group.prox(beta, 2**0.5), [1.8, 0, -2.4], rtol=1e-6)
    assert_allclose(group.dual_norm(beta), 5 / 2**0.5, rtol=1e-6)
    assert_allclose(MultiTask().value(np.array([[3.0, 0.0], [4.0, 1.0]])), 6, rtol=1e-6)


def test_labels_go_by_name_and_survive_a_pickle():
    X, y = gaussian(50, 4)
    frame, expected = pd.DataFrame(X, columns=list("abcd")), jaxreg.lasso(X, y, 0.5, penalty=Group([0, 1, 1, 0]))
    by_name = {"c": "in", "a": "out", "b": "in", "d": "out"}
    for labels in (by_name, pd.Series(by_name)):
        model = pickle.loads(pickle.dumps(jaxreg.Lasso(0.5, penalty=Group(labels))))
        assert_allclose(model.fit(frame, y).coef_, expected.coef)


def test_without_labels_each_column_of_a_frame_of_numbers_is_a_group():
    X, y = gaussian(50, 4)
    fit = jaxreg.lasso(pd.DataFrame(X, columns=list("abcd")), y, 0.5, penalty=Group(), standardize=False)
    assert_allclose(fit.coef, linear_model.Lasso(0.5, tol=1e-14).fit(X, y).coef_, atol=1e-8)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: Group([0, 1]), {}, "Group has 2 labels, but X has 3 columns"),
        (lambda: Group([[0, 1], [2]]), {}, "one label for each column"),
        (lambda: Group(3), {}, "one label for each column"),
        (lambda: Group([0, np.nan, 1]), {}, "missing label"),
        (lambda: Group([0, "a", 1]), {}, "mixed types"),
        (lambda: Group(), {}, "Group needs labels"),
        (lambda: Group([0, 0, 1], 1.5), {}, "l1_share must be between 0 and 1"),
        (lambda: Group([0, 0, 1]), {"method": "cd"}, "for the L1 norm alone"),
        (MultiTask, {"method": "fista"}, "one target at a time"),
        (MultiTask, {"lam": [0.1, 0.2]}, "lam must be one number"),
    ],
)
def test_refusals(make, options, message):
    X, y = gaussian(20, 3)
    with pytest.raises(ValueError, match=message):
        jaxreg.lasso(X, np.c_[y, -y], **({"lam": 0.1, "penalty": make()} | options))


def test_running_out_of_steps_is_reported():
    X, y, _, labels = awkward(60, 12, 0)
    with pytest.warns(jaxreg.ConvergenceWarning, match="raise max_iter"):
        fit = jaxreg.lasso(X, y, 0.01, penalty=Group(labels), max_iter=3)
    assert not fit.converged and fit.n_iter == 3
