"""On designs where rounding decides, no fit that calls itself converged is contradicted by 90-digit arithmetic."""

import collections

import jax
import numpy as np
import pytest
from oracle import Oracle
from problems import HARD_DESIGNS, hard

import jaxreg
from jaxreg import Status

pytestmark = [pytest.mark.optimised, pytest.mark.filterwarnings("ignore::jaxreg.JaxregWarning")]

FITS = {
    "elastic_net": jaxreg.elastic_net,
    "path": lambda X, y, lam, ratio, **options: jaxreg.path(X, y, lam * np.array([100, 10, 1]), ratio, **options)[2],
    "ridge": lambda X, y, lam, ratio, **options: jaxreg.ridge(X, y, lam, **options),
    "train": jaxreg.train,
}
# With L1: `tol` and what rounding may add to it, twice 1e-4 in float32. Ridge promises coefficients to 1%.
MOST_EXCESS = {np.float64: 1.001e-6, np.float32: 2e-4}
SEEDS = range(40)


def draw(name, shape, seed):
    X, y, weights = hard(HARD_DESIGNS[seed % len(HARD_DESIGNS)], *shape, seed)
    rng = np.random.default_rng([seed, 1])
    factor = np.where(np.arange(shape[1]) < rng.choice([0, 0, 2, 4]), 0.0, 1.0)
    ratio = 0.0 if name == "ridge" else rng.choice([1.0, 1.0, 0.5])
    lam = 10 ** rng.uniform(-7, -1) * (y.std() if ratio == 1 else 1)
    # Standardising by other units is the same as not standardising, and needs no second compile.
    scales = np.sqrt(np.average((X - np.average(X, 0, weights)) ** 2, 0, weights)) if rng.random() < 0.7 else factor**0
    return X, y, weights, lam, ratio, scales, factor


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("name", "shape"),
    [*((name, (60, 7)) for name in FITS), ("elastic_net", (9, 11)), ("ridge", (9, 11))],
    ids=lambda value: value if isinstance(value, str) else "tall" if value[0] > value[1] else "wide",
)
def test_a_converged_fit_is_right_and_few_give_up(name, shape, dtype):
    def fit(X, y, weights, lam, ratio, scales, factor):
        return FITS[name](X, y, lam, ratio, sample_weight=weights, standardize=scales, penalty_factor=factor)

    solve, statuses = jax.jit(fit) if dtype == np.float32 else fit, collections.Counter()
    for seed in SEEDS:
        problem = [np.asarray(each, dtype) for each in draw(name, shape, seed)]
        found = solve(*problem)
        statuses[status := Status(int(found.status))] += 1
        # In float32, columns that agree to 1e-6 are dependent as far as anyone can tell, but not for the oracle.
        if status == Status.CONVERGED or (status == Status.RANK_DEFICIENT and dtype == np.float64):
            assert Oracle(*problem).excess(found.coef) <= MOST_EXCESS[dtype], seed

    assert max(statuses) <= Status.NOT_CONVERGED
    if name == "train":  # first-order steps cannot finish an ill-conditioned problem
        assert statuses[Status.CONVERGED] >= len(SEEDS) / 2
    elif dtype == np.float64:
        assert not statuses[Status.NOT_CONVERGED]
    else:
        assert statuses[Status.NOT_CONVERGED] <= len(SEEDS) / 10
        assert statuses[Status.CONVERGED] >= 0.7 * len(SEEDS)
