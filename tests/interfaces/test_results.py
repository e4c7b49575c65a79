"""Results as JAX users handle them: any batch of rows, indexing, and checkpoints."""

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint
import pandas as pd
import pytest
from flax import serialization
from numpy.testing import assert_allclose, assert_array_equal
from problems import gaussian

import jaxreg

X, y = gaussian(24, 3)


@pytest.mark.parametrize("targets", [y, np.c_[y, -y]], ids=["one target", "two"])
def test_predict_takes_any_leading_axes(targets):
    fit, cube = jaxreg.ols(X, targets), X.reshape(2, 4, 3, 3)
    for rows in cube, X[0], X[:0].reshape(0, 5, 3):
        assert np.shape(fit.predict(rows)) == rows.shape[:-1] + targets.shape[1:]
        assert_allclose(fit.predict(rows), rows @ fit.coef.T + fit.intercept)
    assert_allclose(jax.vmap(fit.predict)(jnp.asarray(X)), fit.predict(X), atol=1e-5)
    path = jaxreg.path(X, targets, [1.0, 0.1], 0.0)
    assert_allclose(path.predict(cube)[1], path[1].predict(cube))
    for rows in X[0, :2], cube[..., :2]:
        with pytest.raises(ValueError, match="X has 2 columns, but the model was fitted on 3"):
            fit.predict(rows)


def test_one_column_and_one_named_row():
    fit = jaxreg.ols(X[:, 0], y)
    assert fit.predict(X[:, 0]).shape == (24,) and fit.predict(X[..., None]).shape == (24, 3)
    assert_allclose(jax.vmap(fit.predict)(jnp.asarray(X[:, 0])), fit.predict(X[:, 0]), atol=1e-5)
    frame = pd.DataFrame(X, columns=list("abc"))
    fit = jaxreg.ols(frame, y)
    assert_allclose(fit.predict(frame.iloc[5][list("cab")]), fit.predict(X)[5])


def test_a_batched_fit_is_indexed():
    lams = jnp.array([0.1, 1.0, 10.0])
    fits = jax.jit(jax.vmap(lambda lam: jaxreg.ridge(X, y, lam)))(lams)
    assert len(fits) == len(list(fits)) == 3 and len(fits[1:]) == len(fits[lams > 0.5]) == 2
    for fit in fits[-2], jax.jit(lambda i: fits[i])(1):
        assert_allclose(fit.predict(X), jaxreg.ridge(X, y, 1.0).predict(X), atol=1e-5)
    for index in 3, jnp.array(3), (0, 0), (..., 0):
        with pytest.raises(IndexError):
            fits[index]
    assert fits[0]
    with pytest.raises(TypeError, match="single fit"):
        list(fits[0])


def test_checkpoints(tmp_path):
    results = {
        "fit": jaxreg.ols(pd.DataFrame(X, columns=list("abc")), y),
        "on device": jaxreg.ols(jnp.asarray(X), y),
        "trained": jaxreg.train(X, y),
        "cv": jaxreg.cross_validate(X, y, 5, 0.0, 3),
        "groups": jaxreg.by_group(X, y, list("ab") * 12),
        "summary": jaxreg.Summary.empty(3).update(X, y),
    }
    blank = jax.tree.map(lambda leaf: leaf * 0 if isinstance(leaf, jax.Array) else np.zeros_like(leaf), results)
    with orbax.checkpoint.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "results", results)
        checkpointer.wait_until_finished()
        by_orbax = checkpointer.restore(tmp_path / "results", blank)
    for restored in by_orbax, serialization.from_bytes(blank, serialization.to_bytes(results)):
        jax.tree.map(assert_array_equal, restored, results)
        assert_array_equal(restored["fit"].predict(X), results["fit"].predict(X))
        assert_allclose(jaxreg.ols(restored["summary"]).coef, results["fit"].coef)
    with pytest.raises(ValueError, match="only one of the checkpoint and its target Fit has"):
        serialization.from_bytes(results["trained"], serialization.to_bytes(results["fit"]))
