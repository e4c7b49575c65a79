"""A released pickle whose fields have since been renamed becomes an object like any new one."""

import pickle
from pathlib import Path

import jax
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal


def test_a_released_inference_keeps_its_covariance():
    content = (Path(__file__).parent / "pickles" / "62d9539.pickle").read_bytes()
    assert b"_spread" in content
    released = pickle.loads(content)["inference"]
    assert np.isfinite(released.stderr).any()
    assert_allclose(np.diag(released.covariance) ** 0.5, released.stderr, rtol=1e-12)
    again = pickle.dumps(released)
    assert b"_spread" not in again
    for copy in (pickle.loads(again), jax.tree.map(np.asarray, released)):
        assert_array_equal(copy.covariance, released.covariance)
