"""Seeded properties that hold for every direct fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import gaussian

import jaxreg

FITS = {
    "ols": jaxreg.ols,
    "svd": lambda X, y, **options: jaxreg.ols(X, y, method="svd", **options),
    "ridge": lambda X, y, **options: jaxreg.ridge(X, y, 0.1, **options),
    "lasso": lambda X, y, **options: jaxreg.lasso(X, y, 0.05, **options),
    "fista": lambda X, y, **options: jaxreg.elastic_net(X, y, 0.05, method="fista", **options),
    "path": lambda X, y, **options: jaxreg.path(X, y, 5, tol=1e-12, **options)[3],
}
CASES = [(name, (90, 10)) for name in FITS] + [(name, (40, 150)) for name in ("ridge", "lasso")]
pytestmark = [pytest.mark.parametrize(("name", "shape"), CASES), pytest.mark.parametrize("seed", range(4))]


def test_column_units_offsets_and_order(name, shape, seed):
    rng, (X, y) = np.random.default_rng(seed), gaussian(*shape, seed=seed)
    p = shape[1]
    changed = ((X + 10.0 ** rng.uniform(-1, 5, p)) * 10.0 ** rng.uniform(-30, 30, p))[:, rng.permutation(p)]
    rows = rng.permutation(len(y))
    assert_allclose(FITS[name](changed[rows], y[rows]).predict(changed), FITS[name](X, y).predict(X), atol=1e-8)


def test_repeated_rows_against_weights(name, shape, seed):
    X, y = gaussian(*shape, seed=seed)
    counts = np.random.default_rng(seed).integers(0, 5, len(y))
    repeated, weighted = FITS[name](X.repeat(counts, 0), y.repeat(counts)), FITS[name](X, y, sample_weight=counts)
    assert_allclose(weighted.predict(X), repeated.predict(X), atol=1e-8)


def test_adding_to_y_moves_only_the_intercept(name, shape, seed):
    X, y = gaussian(*shape, seed=seed)
    plain, raised = FITS[name](X, y), FITS[name](X, y + 1000)
    assert_allclose(raised.coef, plain.coef, atol=1e-9)
    assert raised.intercept == pytest.approx(plain.intercept + 1000, abs=1e-8)
