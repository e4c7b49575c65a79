"""Penalties written outside the package get everything that the lasso has."""

import pickle
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from problems import gaussian, some_weights

import jaxreg
from jaxreg import Status
from jaxreg.penalties import L1, Penalty


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Triples(Penalty):
    """The group lasso on each three adjacent columns: Σ weights[g]·‖β_g‖."""

    weights: jax.Array

    def value(self, beta):
        return self.weights @ lengths(beta)

    def prox(self, beta, step):
        length = lengths(beta)
        kept = jnp.maximum(length - step * self.weights, 0) / jnp.where(length > 0, length, 1)
        return beta * kept.repeat(3)

    def dual_norm(self, correlation):
        return (lengths(correlation) / self.weights).max()


def lengths(beta):
    squares = (beta.reshape(-1, 3) ** 2).sum(1)
    return jnp.sqrt(jnp.where(squares > 0, squares, 1)) * (squares > 0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Largest(Penalty):
    """max |βⱼ|. Its solutions have ties, and no zeros."""

    def value(self, beta):
        return jnp.abs(beta).max()

    def prox(self, beta, step):
        sizes = jnp.sort(jnp.abs(beta))[::-1]
        cap = jnp.maximum(((sizes.cumsum() - step) / jnp.arange(1, len(beta) + 1)).max(), 0)
        return jnp.clip(beta, -cap, cap)

    def dual_norm(self, correlation):
        return jnp.abs(correlation).sum()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Doubled(L1):
    def value(self, beta):
        return 2 * super().value(beta)

    def prox(self, beta, step):
        return super().prox(beta, 2 * step)

    def dual_norm(self, correlation):
        return super().dual_norm(correlation) / 2


WEIGHTS = np.array([1.0, 4.0, 0.5, 3.0])
GROUPS = Triples(WEIGHTS)
X, y = gaussian(80, 12)


def reference(X, y, lam, l1_ratio=1.0, groups=WEIGHTS, sample_weight=None, standardize=True, positive=False, **rest):
    """By ADMM on the copy u = penalty_factor·β, which shares no step with the library. Returns coef and intercept."""
    share = np.ones(len(y)) / len(y) if sample_weight is None else sample_weight / sample_weight.sum()
    Z, target, factor = X - share @ X, y - share @ y, rest.get("penalty_factor", np.ones(X.shape[1]))
    scale = np.sqrt(share @ Z**2) if standardize else 1
    Z, link = Z / scale, np.where(factor > 0, factor, 1)
    inverse = np.linalg.inv(Z.T * share @ Z + np.diag(lam * (1 - l1_ratio) * factor + link**2))
    u = dual = np.zeros(X.shape[1])
    for _ in range(6000):
        before, beta = u, inverse @ (share * target @ Z + link * (u - dual))
        v = np.maximum(link * beta + dual, 0) if positive else link * beta + dual
        norms = np.linalg.norm((v * (factor > 0)).reshape(-1, 3), axis=1) + 1e-300
        u = np.where(factor > 0, v * np.maximum(1 - lam * l1_ratio * groups / norms, 0).repeat(3), v)
        dual = dual + link * beta - u
        if max(abs(u - before).max(), abs(link * beta - u).max()) < 1e-14:
            break
    coef = u / link / scale
    return coef, share @ y - share @ X @ coef


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 0.6, "sample_weight": some_weights(80)},
        {"standardize": False},
        {"l1_ratio": 0.8, "penalty_factor": np.array([0, 0, 0, 1, 2, 3, 1, 0, 1, 0.5, 1, 1])},
        {"positive": True},
    ],
    ids=lambda options: "-".join(options) or "plain",
)
def test_a_fit_is_certified_and_right(options):
    fit = jaxreg.elastic_net(X, y, 0.5, penalty=GROUPS, **{"l1_ratio": 1.0} | options)
    coef, intercept = reference(X, y, 0.5, **options)
    assert fit.status == Status.CONVERGED and fit.optimality < 1e-10 and fit.coef.dtype == np.float64
    assert ((fit.coef == 0) == (coef == 0)).all() and 0 < np.count_nonzero(coef) < 12
    assert_allclose(np.r_[fit.coef, fit.intercept], np.r_[coef, intercept], atol=1e-7)


@pytest.mark.optimised
def test_float32_under_jit_and_vmap():
    lams = np.array([0.1, 0.5])
    fit = jax.jit(jax.vmap(lambda X, lam, penalty: jaxreg.lasso(X, y, lam, penalty=penalty), (None, 0, None)))
    fits = fit(X, lams, GROUPS)
    assert fits.coef.dtype == np.float32 and (fits.status == Status.CONVERGED).all()
    assert_allclose(fits.coef, [reference(X, y, lam)[0] for lam in lams], atol=2e-4)


def test_wide_sparse_summarised_and_several_targets():
    wide, target = gaussian(30, 600)
    groups = np.ones(200)
    expected = reference(wide, target, 1.0, groups=groups)[0]
    for rows in wide, scipy.sparse.csr_array(wide):
        assert_allclose(jaxreg.lasso(rows, target, 1.0, penalty=Triples(groups)).coef, expected, atol=1e-6)
    fit = jaxreg.lasso(jaxreg.summarize([(X, np.c_[y, -y, 2 * y])]), lam=0.5, penalty=GROUPS)
    assert_allclose(fit.coef, [reference(X, each * y, 0.5)[0] for each in (1, -1, 2)], atol=1e-7)


def test_a_path_starts_where_the_first_group_enters():
    path = jaxreg.path(X, y, 4, penalty=GROUPS, tol=1e-12)
    correlations = (X - X.mean(0)).T @ y / X.std(0) / len(y)
    assert_allclose(path.lams[0], (np.linalg.norm(correlations.reshape(-1, 3), axis=1) / WEIGHTS).max())
    assert path.converged.all() and not path.coef[0].any()
    assert jaxreg.lasso(X, y, 0.99 * path.lams[0], penalty=GROUPS).coef.any()
    assert_allclose(path.coef[1], reference(X, y, path.lams[1])[0], atol=1e-7)


def test_cross_validation_equals_refits():
    lams, folds = [1.0, 0.01, 1e-4], np.arange(80) % 2
    cv = jaxreg.cross_validate(X, y, [*lams, 0.0], folds=folds, penalty=GROUPS, tol=1e-12)

    def error(lam, held):
        coef, intercept = reference(X[~held], y[~held], lam)
        return np.mean((y[held] - X[held] @ coef - intercept) ** 2)

    assert_allclose(cv.mean_error[:3], [np.mean([error(lam, folds == i) for i in (0, 1)]) for lam in lams], rtol=1e-6)


@pytest.mark.parametrize("optimizer", ["accelerated", "adam", "lbfgs"])
def test_train_reaches_the_same_solution(optimizer):
    options = {"penalty_factor": np.linspace(1, 2, 12)}
    fit = jaxreg.train(X, y, 0.5, 0.8, penalty=GROUPS, optimizer=optimizer, tol=1e-10, **options)
    coef, intercept = reference(X, y, 0.5, 0.8, **options)
    assert fit.converged and ((fit.coef == 0) == (coef == 0)).all()
    assert_allclose(fit.coef, coef, atol=1e-5)

    beta, factor = coef * X.std(0), options["penalty_factor"]
    penalty = 0.8 * WEIGHTS @ np.linalg.norm((factor * beta).reshape(-1, 3), axis=1) + 0.2 * factor @ beta**2 / 2
    least = np.mean((y - X @ coef - intercept) ** 2) / 2 + 0.5 * penalty
    assert_allclose(
        [fit.loss_history[-1], jaxreg.losses.elastic_net(fit, X, y, 0.5, 0.8, penalty=GROUPS, **options)], least
    )


def test_compare_and_the_estimators():
    comparison = jaxreg.compare(X, y, 0.5, 1.0, penalty=GROUPS, optimizers=["accelerated"])
    assert [row.name for row in comparison.rows] == ["fista", "accelerated"]
    assert all(row.excess < 1e-5 for row in comparison.rows)
    estimator = pickle.loads(pickle.dumps(jaxreg.Lasso(0.5, penalty=GROUPS))).fit(X, y)
    assert_allclose(estimator.coef_, reference(X, y, 0.5)[0], atol=1e-7)


def test_a_loop_of_your_own():
    optimizer = jaxreg.prox.proximal(optax.sgd(1.0), l1=1.0, step_size=1.0, penalty=Triples(np.array([1.0, 9.0])))
    x, goal = jnp.zeros(6), jnp.array([3.0, 4.0, 0.0, 1.0, 1.0, 1.0])
    _, state = jax.jit(optimizer.update)(x - goal, optimizer.init(x), x)
    assert_allclose(state.solution, [2.4, 3.2, 0, 0, 0, 0], rtol=1e-6)


def differences(function, arguments, step=1e-5):
    """The derivative along one random direction for each argument, and those directions."""
    rng = np.random.default_rng(0)
    directions = [rng.standard_normal(np.shape(each)) for each in arguments]

    def moved(i, by):
        return function(*(each + by * directions[i] if i == j else each for j, each in enumerate(arguments)))

    return [(moved(i, step) - moved(i, -step)) / (2 * step) for i in range(len(arguments))], directions


@pytest.mark.parametrize("solve", ["elastic_net", "ties", "train with another loss, too large to factorise"])
def test_gradients_match_finite_differences(solve, monkeypatch):
    if "too large" in solve:
        monkeypatch.setattr("jaxreg.solvers.derivatives._MOST_DENSE", 0)

    def outcome(X, y, lam, groups, factor):
        options = {"penalty": Largest() if solve == "ties" else Triples(groups), "penalty_factor": factor, "tol": 1e-13}
        if solve.startswith("train"):
            fit = jaxreg.train(X, y, lam, 0.9, loss=optax.log_cosh, optimizer="accelerated", **options)
        else:
            fit = jaxreg.elastic_net(X, y, lam, 0.9, **options)
        return fit.coef @ np.arange(12.0) + fit.intercept

    with jax.enable_x64():
        arguments = X, y, np.float64(0.3), WEIGHTS, np.linspace(1, 2, 12)
        expected, directions = differences(outcome, arguments)
        gradients = jax.jit(jax.grad(outcome, range(5)))(*arguments)
        assert_allclose([np.vdot(*pair) for pair in zip(gradients, directions, strict=True)], expected, rtol=1e-4)


def test_second_derivatives_and_one_that_does_not_exist():
    factor = np.r_[np.zeros(3), np.ones(9)]

    def outcome(lam, factor):
        return jaxreg.lasso(X, y, lam, penalty=GROUPS, penalty_factor=factor).coef @ np.arange(12.0)

    @jax.jit
    def derivatives(lam, factor):
        return jax.jvp(lambda lam: jax.grad(outcome, (0, 1))(lam, factor), (lam,), (1.0,), has_aux=True)

    with jax.enable_x64():
        _, second, by_factor = derivatives(0.3, factor)
    values = [reference(X, y, lam, penalty_factor=factor)[0] @ np.arange(12.0) for lam in (0.299, 0.3, 0.301)]
    assert_allclose(second, np.diff(values, 2)[0] / 1e-6, rtol=1e-3)
    assert (np.isnan(by_factor) == (factor == 0)).all()


def test_a_subclass_of_l1_is_not_taken_for_it():
    assert_allclose(
        jaxreg.lasso(X, y, 0.1, penalty=Doubled()).coef, jaxreg.lasso(X, y, 0.2, penalty=L1()).coef, atol=1e-9
    )


def test_a_prox_that_belongs_to_another_norm_is_not_certified():
    @jax.tree_util.register_dataclass
    @dataclass(frozen=True)
    class Mistaken(Doubled):
        prox = L1.prox

    with pytest.warns(jaxreg.ConvergenceWarning):
        assert not jaxreg.lasso(X, y, 0.1, penalty=Mistaken(), max_iter=500).converged


def test_mistakes_are_named():
    class Unregistered(Largest):
        pass

    @jax.tree_util.register_dataclass
    @dataclass(frozen=True)
    class Elementwise(L1):
        def dual_norm(self, correlation):
            return jnp.abs(correlation)

    for options, message in (
        ({"penalty": "l1"}, "instance of jaxreg.penalties.Penalty"),
        ({"penalty": Unregistered()}, "register_dataclass"),
        ({"penalty": Elementwise()}, "Elementwise.dual_norm must return a scalar"),
        ({"penalty": GROUPS, "method": "cd"}, "for the L1 norm alone"),
    ):
        with pytest.raises(ValueError, match=message):
            jaxreg.lasso(X, y, 0.1, **options)
    with pytest.raises(ValueError, match="pass l1_ratio=1"):
        jaxreg.train(X, y, 0.1, penalty=GROUPS)
