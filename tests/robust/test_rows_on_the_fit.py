"""A quantile fit passes through some rows. The sign of their rounding must not reach its standard errors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreg import inference
from jaxreg.losses import Quantile


@pytest.mark.parametrize("q", [0.2, 0.5])
@pytest.mark.parametrize("cov", ["cluster", "newey-west"])
def test_standard_errors_follow_the_units_of_y(cov, q):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(121, 3))
    y, clusters = X.sum(axis=1) + rng.normal(size=121), rng.integers(15, size=121) if cov == "cluster" else None
    found = [inference(X, y * s + 7, cov, clusters=clusters, loss=Quantile(q)).stderr / s for s in (1, 0.7, 3, 1e3)]
    assert_allclose(found[1:], [found[0]] * 3, rtol=1e-8)
