"""The relaxed lasso, against scikit-learn's paths and LAPACK's least squares."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from differences import assert_derivatives
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import enet_path

import jaxreg
from jaxreg import Status
from jaxreg.fitting.problem import prepare
from jaxreg.solvers.direct.refit import refit

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.GridWarning")

GAMMAS = np.array([1, 0.75, 0.5, 0.25, 0])
LAMS = np.geomspace(2, 0.02, 8)


def draw(n, p):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1))) * rng.uniform(0.5, 3, p) + 2
    return X, X[:, :3] @ [2.0, -2.0, 1.5] + 0.5 * rng.standard_normal(n), rng.uniform(0.5, 2, n), np.arange(n) % 3


def relaxed_paths(X, y, weights, l1_ratio, gammas):
    """The coefficients (G, L, p) and the intercepts (G, L)."""
    shares = weights / weights.sum()
    x_mean, y_mean, root = shares @ X, shares @ y, (len(y) * shares) ** 0.5
    sd = (shares @ (X - x_mean) ** 2) ** 0.5
    Z, target = (X - x_mean) / sd * root[:, None], (y - y_mean) * root
    sparse_fits = enet_path(Z, target, l1_ratio=l1_ratio, alphas=LAMS, tol=1e-14, max_iter=10**6)[1].T
    refits = np.array([np.linalg.lstsq(Z * (each != 0), target, rcond=1e-10)[0] for each in sparse_fits])
    coef = np.array([gamma * sparse_fits + (1 - gamma) * refits for gamma in gammas]) / sd
    return coef, y_mean - coef @ x_mean


def assert_matches(result, X, y, weights, labels, l1_ratio=1.0, gammas=GAMMAS, tol=1e-6):
    errors = np.zeros((len(gammas), len(LAMS)))
    for test in labels == np.unique(labels)[:, None]:
        coef, intercept = relaxed_paths(X[~test], y[~test], weights[~test], l1_ratio, gammas)
        errors += (coef @ X[test].T + intercept[..., None] - y[test]) ** 2 @ weights[test] / weights.sum()
    best = errors.min(axis=1).argmin()
    coef, intercept = (each[best] for each in relaxed_paths(X, y, weights, l1_ratio, gammas))
    assert_allclose(result.gamma, gammas[best])
    assert_allclose(result.mean_error, errors[best], rtol=10 * tol)
    assert_allclose(result.path.coef, coef, atol=tol)
    assert_allclose(result.path.intercept, intercept, atol=10 * tol)
    assert_allclose(errors[best, abs(LAMS - float(result.lam_min)).argmin()], errors.min(), rtol=tol)
    for fit, lam in (result.fit, result.lam_min), (result.fit_1se, result.lam_1se):
        assert_allclose(fit.coef, coef[abs(LAMS - float(lam)).argmin()], atol=tol)


@pytest.mark.parametrize("shape", [(60, 8), (24, 60)], ids=["tall", "wide"])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_lasso(shape, storage):
    X, y, weights, labels = draw(*shape)
    result = jaxreg.cross_validate(storage(X), y, LAMS, folds=labels, relax=True, sample_weight=weights, tol=1e-13)
    assert result.gamma < 1
    assert_matches(result, X, y, weights, labels)


@pytest.mark.filterwarnings("ignore::jaxreg.RankWarning")
def test_elastic_net_with_more_columns_selected_than_rows():
    X, y, weights, labels = draw(24, 60)
    result = jaxreg.cross_validate(X, y, LAMS, 0.2, labels, relax=[0.3, 0.0], sample_weight=weights, tol=1e-14)
    assert result.path.status[-1] == Status.RANK_DEFICIENT
    assert_matches(result, X, y, weights, labels, 0.2, [0.3, 0.0], 1e-5)


def test_selected_columns_that_depend_on_each_other():
    X, y, weights, labels = draw(60, 8)
    X[:, -1] = 3 * X[:, 0]
    with pytest.warns(jaxreg.RankWarning, match="selected columns depend on each other"):
        result = jaxreg.cross_validate(X, y, LAMS, 0.5, labels, relax=0.0, sample_weight=weights, tol=1e-14)
    assert result.fit.status == Status.RANK_DEFICIENT
    assert_matches(result, X, y, weights, labels, 0.5, [0.0])


def test_summaries_in_any_order_of_lams():
    X, y, weights, labels = draw(60, 8)
    parts = [jaxreg.summarize([(X[rows], y[rows], weights[rows])]) for rows in labels == np.arange(3)[:, None]]
    result = jaxreg.cross_validate(parts, lams=LAMS, relax=True, tol=1e-13)
    assert_matches(result, X, y, weights, labels)
    order = np.array([7, 0, 3, 5, 1, 6, 2, 4])
    shuffled = jaxreg.cross_validate(parts, lams=LAMS[order], relax=True, tol=1e-13)
    assert_allclose(shuffled.path.coef, result.path.coef[order], atol=1e-6)


def test_a_gamma_of_one_is_the_lasso():
    X, y, *_ = draw(60, 8)
    plain, relaxed = jaxreg.cross_validate(X, y), jaxreg.cross_validate(X, y, relax=[1.0])
    assert plain.gamma is None and relaxed.gamma == 1
    assert_allclose(relaxed.mean_error, plain.mean_error)
    assert_allclose(relaxed.path.coef, plain.path.coef)


def test_each_target_has_its_own_support():
    X, y, _, labels = draw(60, 8)
    Y = np.c_[y, y[::-1] + 3 * X[:, 5]]
    both = jaxreg.cross_validate(X, Y, LAMS, folds=labels, relax=0.25, per_target=True, tol=1e-13)
    for index, target in enumerate(Y.T):
        assert_allclose(both.path.coef[:, index], relaxed_paths(X, target, 0 * y + 1, 1.0, [0.25])[0][0], atol=1e-6)
        alone = jaxreg.cross_validate(X, target, LAMS, folds=labels, relax=0.25, tol=1e-13)
        assert_allclose(both.mean_error[:, index], alone.mean_error)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pairs(jaxreg.penalties.Penalty):
    """The group lasso on neighbouring columns."""

    def value(self, beta):
        return jnp.linalg.norm(beta.reshape(-1, 2), axis=1).sum()

    def prox(self, beta, step):
        return beta * jnp.maximum(1 - step / jnp.linalg.norm(beta.reshape(-1, 2) + 1e-30, axis=1), 0).repeat(2)

    def dual_norm(self, correlation):
        return jnp.linalg.norm(correlation.reshape(-1, 2), axis=1).max()


def test_another_penalty():
    X, y, _, labels = draw(60, 8)
    coef = jaxreg.cross_validate(X, y, [0.5], folds=labels, relax=0.0, penalty=Pairs()).fit.coef
    assert_allclose(coef, [*np.linalg.lstsq(np.c_[X[:, :4], 0 * y + 1], y)[0][:4], 0, 0, 0, 0])


def test_estimators():
    X, y, *_ = draw(60, 8)
    for model in jaxreg.LassoCV(relax=0.0), jaxreg.ElasticNetCV(l1_ratio=[0.5, 1.0], relax=0.0):
        chosen = model.fit(X, y).coef_ != 0
        assert model.gamma_ == 0 and chosen[:3].all()
        assert_allclose(model.coef_[chosen], np.linalg.lstsq(np.c_[X[:, chosen], 0 * y + 1], y)[0][:-1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"relax": [0.5, 2.0]}, "relax must be between 0 and 1"),
        ({"relax": []}, "non-empty"),
        ({"relax": "yes"}, "relax must be True, False"),
        ({"positive": True}, "cannot be combined with positive"),
        ({"loss": jaxreg.losses.Huber(1.0)}, "cannot be combined with loss"),
        ({"penalty_matrix": np.eye(8)}, "cannot be combined with penalty_matrix"),
        ({"l1_ratio": 0.0}, "at l1_ratio=0 it keeps them all"),
    ],
)
def test_errors_name_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.cross_validate(*draw(60, 8)[:2], **{"relax": True} | options)


def test_traced_refits_of_wide_data_in_float32():
    """Supports that are small, repeated, dependent and larger than the rows. The solver is left out, to save time."""
    X, y, *_ = draw(24, 60)
    X[:, 4] = 3 * X[:, 0]
    supports, Z = np.arange(60) < np.array([0, 3, 3, 6, 50])[:, None], (X - X.mean(axis=0)) / X.std(axis=0)

    @jax.jit
    def solve(X, y):
        problem = prepare(X, y, True, None, True)
        problem.reduce(by_columns=True)
        return refit(problem.sample, jnp.asarray(supports[:, None], float), traced=True)

    found = jax.device_get(solve(X, y))
    assert found.deficient.ravel().tolist() == [False, False, False, True, True]
    assert_allclose(found.z[:, 0], [np.linalg.lstsq(Z * each, y, rcond=1e-10)[0] for each in supports], atol=1e-4)


def test_derivatives():
    X, y, weights, labels = draw(60, 8)

    def tune(X, y, gamma):
        result = jaxreg.cross_validate(X, y, LAMS[::3], folds=labels, relax=gamma, sample_weight=weights, tol=1e-14)
        return result.mean_error, result.path.params

    with jax.enable_x64(True):
        assert_derivatives(tune, X, y, 0.3, modes=("rev",))
