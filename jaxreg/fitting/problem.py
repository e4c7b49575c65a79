"""What every front door does first and last: read the arguments, and hand back a checked result."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.bounds import read_bounds
from jaxreg.checks.frames import as_numbers
from jaxreg.checks.labels import Names, describe_columns, in_column_order, require_same_order
from jaxreg.checks.options import read_option, require_count, require_flag, split_infinite
from jaxreg.core.arrays import Array, Count, Flag, absolute, is_traced, namespace
from jaxreg.core.execution import is_compiling
from jaxreg.data.inputs import read_table
from jaxreg.data.sample import Sample, Settings
from jaxreg.data.summary import Summary
from jaxreg.penalties.bounds import Bounds
from jaxreg.penalties.groups import Group
from jaxreg.penalties.reading import read_regulariser
from jaxreg.penalties.regulariser import Regulariser
from jaxreg.prediction import Centre, exact_in_float32
from jaxreg.results import Fit, Params, named, with_sources
from jaxreg.solvers.options import SolverOptions
from jaxreg.status import RankWarning, Status, warn

T = TypeVar("T")


@dataclass
class Problem:
    """One call's data and objective. Its methods read the other arguments, and build the result."""

    sample: Sample
    shape: tuple[int, int]  # (k, p)
    single_target: bool
    dtype: Any  # of the arithmetic on concrete arrays; tracers get the nearest that JAX allows
    traced: bool  # whether any argument read so far is a tracer
    valid: Flag = True  # False if a traced argument is unusable
    target_names: Names = None
    like: jax.Array | None = None  # X, if it was a JAX array
    floating: Any = None  # the dtype of the results, if X was a JAX array
    shift: Array | None = None  # (p,) already taken from the columns
    y_shift: Array | None = None  # (k,) already taken from y

    def option(self, value: Any, name: str, shape: tuple[int, ...] = (), most: float = np.inf) -> Array:
        """A finite option in [0, most], in the problem's precision."""
        array, usable = read_option(value, name, shape, self.dtype, most)
        if usable is not True:
            self.traced, self.valid = True, self.valid & usable
        return array

    def lam(self, value: Any) -> Array:
        """One λ, or (k,) with one for each of several targets."""
        if type(value) is float or value is None:
            return self.option(value, "lam")
        k, lam = self.shape[0], as_numbers(in_column_order(value, self.target_names, "lam"), "lam")
        if lam.ndim and (self.single_target or lam.shape != (k,)):
            each = "" if self.single_target else f", or one for each of the {k} targets"
            raise ValueError(f"lam must be one number{each}, but has shape {lam.shape}. For a grid, use `path`")
        return self.option(lam, "lam", lam.shape)

    def regulariser(self, l1_ratio: Any, penalty: Any = None, positive: Any = False, bounds: Any = None) -> Regulariser:
        """The sample learns of the bounds too, so that it can return coefficients exactly on them."""
        l1_ratio, positive = self.option(l1_ratio, "l1_ratio", most=1), require_flag(positive, "positive")
        settings, p = self.sample.settings, self.shape[1]
        regulariser = read_regulariser(penalty, l1_ratio, 1 - l1_ratio, self.dtype, p, settings.names)
        if isinstance(penalty, Group):
            self.option(penalty.l1_share, "l1_share", most=1)
        self.traced |= penalty is not None and is_traced(regulariser.penalty)
        if bounds is None and not positive:
            return regulariser
        lower, upper, usable = read_bounds(bounds, positive, settings.included, settings.names, p, self.dtype)
        if usable is not True or is_traced(lower, upper):
            self.traced, self.valid = True, self.valid & usable
        elif (lower == -np.inf).all() and (upper == np.inf).all():
            return regulariser
        box = Bounds(lower, upper)
        if type(regulariser) is Regulariser and not box.are_signs:
            raise ValueError(f"with {type(penalty).__name__}, each bound must be 0 or None, and cannot be traced")
        self.sample = replace(self.sample, settings=settings._replace(bounds=box))
        return regulariser.with_bounds(box)

    def solver_options(self, tol: Any, max_iter: Any, init: Params | Fit | None = None) -> SolverOptions:
        return SolverOptions(self.option(tol, "tol"), require_count(max_iter, "max_iter"), self.start(init))

    def reduce(self, by_columns: bool) -> None:
        """Say whether the sample is to do without its p×p matrix. The rows are read only when a solver asks."""
        if self.sample.rows is not None and by_columns != self.sample.by_columns:
            self.sample = Sample.of_rows(self.sample.rows, self.sample.settings, by_columns)

    def start(self, init: Params | Fit | None) -> Array | None:
        """The coefficients (k, p) to start from, in the user's units."""
        if init is None:
            return None
        if not isinstance(init, Params | Fit):
            raise ValueError(f"init must be a Params or a Fit, not {type(init).__name__}")
        names, expected = self.sample.settings.names, self.shape[self.single_target :]
        if isinstance(init, Fit):
            require_same_order(init.feature_names, names, "init was fitted on columns {}, but X has {}")
            require_same_order(init.target_names, self.target_names, "init was fitted on targets {}, but y has {}")
        coef = as_numbers(in_column_order(init.coef, names, "init") if self.single_target else init.coef, "init")
        if coef.shape != expected:
            raise ValueError(f"init has coefficients of shape {coef.shape}, but this problem needs {expected}")
        self.option(abs(coef), "the size of init", expected)
        if is_traced(coef):
            return coef.astype(jax.dtypes.canonicalize_dtype(self.dtype)).reshape(self.shape)
        return np.asarray(coef, self.dtype).reshape(self.shape)

    def result(
        self,
        params: tuple[Array, Array],
        status: Array,
        n_iter: Count,
        optimality: Any,
        bias: Array | None = None,
        **rest: Any,
    ) -> Fit:
        """A `Fit` from `coef` (…, k, p) and `intercept` (…, k), with NaN wherever an eager call would raise.

        `bias` (k,) is how far the mean prediction is from the mean of y.
        """
        (coef, intercept), lost = params, self.sample.lost_in_rounding
        x, apart, y_mean = self._centre
        prediction = (y_mean if bias is None else y_mean + bias) - coef @ apart
        if self.shift is not None:
            intercept = intercept - coef @ self.shift
        if self.y_shift is not None:
            intercept, prediction = intercept + self.y_shift, prediction + self.y_shift
        if self.traced:
            valid = self.valid, self.sample.valid
            status, coef, intercept, optimality = _poisoned(valid, lost, status, coef, intercept, optimality)
        else:
            status = np.maximum(status, Status.RANK_DEFICIENT.value) if np.count_nonzero(lost) else status
            if (
                self.floating is not None
                and max(absolute(coef).max(), absolute(intercept).max()) > np.finfo(self.floating).max
            ):
                raise ValueError(f"the coefficients are too large for {self.floating}: rescale X or y")
        if coef.ndim > 2:  # every array of a path has its leading axis
            x = namespace(x).broadcast_to(x, (*coef.shape[:-2], len(x)))
        if self.single_target:
            coef, intercept, prediction = coef[..., 0, :], intercept[..., 0], prediction[..., 0]
        status, n_iter = namespace(status).asarray(status, int), namespace(n_iter).asarray(n_iter, np.int32)
        if not self.traced:  # a single number is given as a NumPy scalar, which prints as one
            intercept, prediction, n_iter, optimality = (
                intercept[()],
                prediction[()],
                n_iter[()],
                np.asarray(optimality)[()],
            )
            status = named(status) if self.like is None else status
        return Fit(
            coef=coef,
            intercept=intercept,
            status=status,
            n_iter=n_iter,
            optimality=optimality,
            centre=Centre(x, prediction),
            feature_names=self.sample.settings.names,
            target_names=self.target_names,
            **rest,
        )

    @cached_property
    def _centre(self) -> tuple[Array, Array, Array]:
        """A point (p,) near the rows that float32 holds exactly, the mean of X less that point, and the mean of y."""
        moments = self.sample.moments
        origin, offset = moments.origin.x, moments.offset.x
        if self.shift is not None:
            origin, offset = self.shift, origin + offset
        x = exact_in_float32(origin)
        return x, offset if x is origin else offset + (origin - x), moments.y_mean

    def deliver(self, result: T) -> T:
        """Warn of lost columns, and return the result as `converted` gives it."""
        if not self.traced and np.count_nonzero(lost := self.sample.lost_in_rounding):
            columns = describe_columns(np.flatnonzero(lost).tolist(), self.sample.settings.names)
            warn(
                f"{columns} {'are' if lost.sum() > 1 else 'is'} constant up to rounding, and got a coefficient of 0, "
                "though the values differ. If that matters, subtract an offset before X is rounded, or use float64",
                RankWarning,
            )
        return self.converted(result)

    def converted(self, result: T) -> T:
        """NumPy arrays for NumPy input; otherwise JAX arrays of at least float32, on the device of X."""
        if self.like is None and not self.traced:
            return result
        floating, place = jnp.result_type(0.0) if self.floating is None else self.floating, None
        if self.like is not None and not self.traced and self.like.committed:
            place = self.like.sharding
            if isinstance(place, jax.NamedSharding):
                place = jax.NamedSharding(place.mesh, jax.P())

        def convert(leaf: Array) -> Array:
            leaf = namespace(leaf).asarray(leaf)
            leaf = leaf.astype(floating) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf
            return jnp.asarray(leaf) if self.traced else jax.device_put(leaf, place)

        return with_sources(jax.tree.map(convert, result))


@jax.jit
def _poisoned(
    valid: tuple[Flag, Flag], lost: Array, status: Array, coef: Array, intercept: Array, optimality: Array
) -> Any:
    overflows = (status <= Status.RANK_DEFICIENT.value) & ~jnp.isfinite(coef + intercept[..., None]).all((-2, -1))
    status = jnp.where(valid[0] & valid[1] & ~overflows, status, Status.INVALID_INPUT.value)
    poison = jnp.where(status >= Status.DIVERGED.value, jnp.nan, 1).astype(coef.dtype)
    status = jnp.maximum(status, lost.any() * Status.RANK_DEFICIENT.value)
    return status, coef * poison[..., None, None], intercept * poison[..., None], optimality * poison


def prepare(
    X: Any,
    y: Any,
    fit_intercept: bool,
    sample_weight: Any,
    standardize: Any,
    penalty_factor: Any = None,
    may_shift_y: bool = True,
) -> Problem:
    """Check the arguments that all fits share."""
    fit_intercept = require_flag(fit_intercept, "fit_intercept")
    if isinstance(X, Summary):
        if y is not None or sample_weight is not None:
            raise ValueError("a Summary already holds y and sample_weight: pass the other arguments by name")
        settings = Settings(fit_intercept, None, None, X.resolution, X.feature_names)
        if X.is_known_empty():
            raise ValueError("the Summary is empty: it has no row of positive weight")
        summary, traced = X, is_traced(X)
        X = summary.as_reduced()
        xp: Any = jnp if traced else np
        moments = jax.tree.map(xp.asarray, X.moments)
        # A traced backlog is settled again where its factor is needed, so that only that branch pays for the QR.
        sample = Sample(
            settings,
            lambda: moments,
            lambda *_: jax.tree.map(xp.asarray, (summary if traced else X).as_reduced().factor),
        )
        problem = Problem(sample, moments.xy.T.shape, X.single_target, moments.xy.dtype, traced)
        problem.target_names = X.target_names
    else:
        table = read_table(X, y, sample_weight, may_shift=(fit_intercept, fit_intercept and may_shift_y))
        rows, p = table.rows, table.rows.X.shape[1]
        settings = Settings(fit_intercept, None, None, table.resolution, table.names)
        sample = Sample.of_rows(rows, settings)
        traced = not rows.on_host and (is_traced(rows) or is_compiling())
        problem = Problem(sample, (rows.y.shape[1], p), table.single_target, rows.y.dtype, traced, table.valid)
        problem.target_names, problem.like, problem.floating = table.target_names, table.like, table.floating
        problem.shift, problem.y_shift = table.shift, table.y_shift
    columns = problem.shape[1:]
    if not isinstance(standardize, bool | np.bool_):
        standardize = in_column_order(standardize, settings.names, "standardize")
        settings = settings._replace(scales=problem.option(standardize, "standardize", columns))
    elif not standardize:
        settings = settings._replace(scales=np.ones(columns, problem.dtype))
    if penalty_factor is not None:
        finite, included = split_infinite(in_column_order(penalty_factor, settings.names, "penalty_factor"))
        settings = settings._replace(
            penalty_factor=problem.option(finite, "penalty_factor", columns), included=included
        )
    if settings is not sample.settings:
        problem.sample = replace(sample, settings=settings)
    return problem
