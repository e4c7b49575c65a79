"""What every front door does first and last: read the arguments, and hand back a checked result."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.arrays import Array, is_traced, namespace
from jaxreg.data.inputs import read_table
from jaxreg.data.sample import MAX_SPARSE_SQUARE, Sample, Settings
from jaxreg.data.summary import Summary
from jaxreg.frames import as_numbers, in_column_order, is_sparse
from jaxreg.options import read_option, require_flag
from jaxreg.results import Fit, Params, with_named_status
from jaxreg.status import Status

T = TypeVar("T")


@dataclass
class Problem:
    """One call's data and objective. `option` and `start` read the call's other arguments."""

    sample: Sample
    shape: tuple[int, int]  # (k, p)
    single_target: bool
    dtype: Any  # of the arithmetic on concrete arrays; tracers get the nearest that JAX allows
    traced: bool  # whether any argument read so far is a tracer
    valid: Array = True  # False if a traced argument is unusable
    like: Array | None = None  # X, if it was a JAX array
    shift: Array | None = None  # (p,) already taken from the columns
    y_shift: Array | None = None  # (k,) already taken from y

    def option(self, value: Any, name: str, shape: tuple[int, ...] = (), most: float = np.inf) -> Array:
        """A finite option in [0, most], in the problem's precision."""
        array, usable = read_option(value, name, shape, self.dtype, most)
        if usable is not True:
            self.traced, self.valid = True, self.valid & usable
        return array

    def start(self, init: Params | Fit | None) -> Array | None:
        """The coefficients (k, p) to start from, in the user's units."""
        if init is None:
            return None
        if not isinstance(init, Params | Fit):
            raise ValueError(f"init must be a Params or a Fit, not {type(init).__name__}")
        names, given = self.sample.settings.names, getattr(init, "feature_names", None)
        if names and given and names != given:
            raise ValueError(f"init was fitted on columns {given}, but X has {names}")
        coef, expected = as_numbers(init.coef, "init"), self.shape[self.single_target :]
        if coef.shape != expected:
            raise ValueError(f"init has coefficients of shape {coef.shape}, but this problem needs {expected}")
        self.option(abs(coef), "the size of init", expected)
        if is_traced(coef):
            return coef.astype(jax.dtypes.canonicalize_dtype(self.dtype)).reshape(self.shape)
        return np.asarray(coef, self.dtype).reshape(self.shape)

    def result(self, params: tuple[Array, Array], status: Array, n_iter: Array, optimality: Array, **rest: Any) -> Fit:
        """A `Fit` from `coef` (…, k, p) and `intercept` (…, k), with NaN wherever an eager call would raise."""
        coef, intercept = params
        if self.shift is not None:
            intercept = intercept - coef @ self.shift
        if self.y_shift is not None:
            intercept = intercept + self.y_shift
        if self.traced:
            verdict = _poisoned((self.valid, self.sample.valid), status, coef, intercept, optimality)
            status, coef, intercept, optimality = verdict
        if self.single_target:
            coef, intercept = coef[..., 0, :], intercept[..., 0]
        status, n_iter = namespace(status).asarray(status, int), namespace(n_iter).asarray(n_iter, np.int32)
        names = self.sample.settings.names
        return Fit(
            coef=coef,
            intercept=intercept,
            status=status,
            n_iter=n_iter,
            optimality=optimality,
            feature_names=names,
            **rest,
        )

    def deliver(self, result: T) -> T:
        """NumPy arrays for NumPy input; otherwise JAX arrays with the dtype and device of X."""
        if self.like is None and not self.traced:
            result = jax.tree.map(lambda leaf: np.asarray(leaf)[()], result)
            return with_named_status(result) if isinstance(result, Fit) else result  # type: ignore[return-value]
        floating = jnp.result_type(0.0 if self.like is None else self.like, 0.0)
        place = None
        if self.like is not None and not self.traced and self.like.committed:
            place = self.like.sharding
            if isinstance(place, jax.NamedSharding):
                place = jax.NamedSharding(place.mesh, jax.P())

        def convert(leaf: Array) -> Array:
            leaf = namespace(leaf).asarray(leaf)
            leaf = leaf.astype(floating) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf
            return jnp.asarray(leaf) if self.traced else jax.device_put(leaf, place)

        return jax.tree.map(convert, result)


@jax.jit
def _poisoned(valid: tuple[Array, Array], status: Array, coef: Array, intercept: Array, optimality: Array) -> Any:
    status = jnp.where(valid[0] & valid[1], status, Status.INVALID_INPUT.value)
    poison = jnp.where(status >= Status.DIVERGED.value, jnp.nan, 1).astype(coef.dtype)
    return status, coef * poison[..., None, None], intercept * poison[..., None], optimality * poison


def prepare(
    X: Any,
    y: Any,
    *,
    fit_intercept: bool,
    sample_weight: Any,
    standardize: Any,
    penalty_factor: Any = None,
    allow_columns: bool = True,
    may_shift_y: bool = True,
) -> Problem:
    """Check the arguments that all fits share. Wide rows are taken by columns, if that is allowed."""
    fit_intercept = require_flag(fit_intercept, "fit_intercept")
    if isinstance(X, Summary):
        if y is not None or sample_weight is not None:
            raise ValueError("a Summary already holds y and sample_weight: pass the other arguments by name")
        settings = Settings(fit_intercept, None, None, X.resolution, X.feature_names)
        traced = is_traced(X)
        xp: Any = jnp if traced else np
        moments, factor = jax.tree.map(xp.asarray, (X.moments, X.factor))
        sample = Sample(settings, lambda: moments, lambda *_: factor)
        problem = Problem(sample, moments.xy.T.shape, X.single_target, moments.xy.dtype, traced)
    else:
        table = read_table(X, y, sample_weight, may_shift=(fit_intercept, fit_intercept and may_shift_y))
        rows, (n, p) = table.rows, table.rows.X.shape
        settings = Settings(fit_intercept, None, None, table.resolution, table.names)
        too_wide = p > n or (is_sparse(rows.X) and p > MAX_SPARSE_SQUARE)
        sample = Sample.of_rows(rows, settings, by_columns=allow_columns and too_wide)
        problem = Problem(sample, (rows.y.shape[1], p), table.single_target, rows.y.dtype, is_traced(rows), table.valid)
        problem.like, problem.shift, problem.y_shift = table.like, table.shift, table.y_shift
    columns = problem.shape[1:]
    standardize, penalty_factor = (in_column_order(each, settings.names) for each in (standardize, penalty_factor))
    if not isinstance(standardize, bool | np.bool_):
        settings = settings._replace(scales=problem.option(standardize, "standardize", columns))
    elif not standardize:
        settings = settings._replace(scales=np.ones(columns, problem.dtype))
    if penalty_factor is not None:
        settings = settings._replace(penalty_factor=problem.option(penalty_factor, "penalty_factor", columns))
    if settings is not sample.settings:
        problem.sample = replace(sample, settings=settings)
    return problem
