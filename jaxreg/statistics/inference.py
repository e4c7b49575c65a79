"""The public `inference`: read its arguments, have the data analysed, and assemble the table."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxreg.checks.frames import as_matrix, as_numbers
from jaxreg.checks.options import require_choice, require_count
from jaxreg.checks.weights import unusable_rows
from jaxreg.core.arrays import Array, is_traced, namespace
from jaxreg.core.docstrings import EXACT_LOSS, documented
from jaxreg.core.execution import precise
from jaxreg.data.rows import Rows
from jaxreg.fitting import any_loss, routes
from jaxreg.fitting.closed_form import closed_form
from jaxreg.fitting.problem import Problem, prepare
from jaxreg.fitting.tracing import as_one_program
from jaxreg.losses import Loss
from jaxreg.solvers.options import SolverOptions
from jaxreg.statistics import concrete, traced
from jaxreg.statistics.clusters import read_clusters
from jaxreg.statistics.hypotheses.restrictions import read_terms
from jaxreg.statistics.influence import Estimator
from jaxreg.statistics.regression_table import Inference, read_level
from jaxreg.statistics.sparse import sparse_rows
from jaxreg.statistics.tabulation import tabulate

COVARIANCES = ("classical", "HC0", "HC1", "HC2", "HC3", "newey-west", "cluster")
WEIGHT_TYPES = ("precision", "frequency")


@functools.partial(documented, loss=EXACT_LOSS)
@as_one_program
@precise
def inference(
    X: Any,
    y: Any = None,
    cov: str = "classical",
    *,
    clusters: Any = None,
    terms: Mapping[str, Any] | None = None,
    loss: Loss | None = None,
    level: float = 0.95,
    lags: int | None = None,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    weight_type: str = "precision",
    standardize: Any = True,
) -> Inference:
    """The least-squares fit of `ols`, or the exact fit for `loss`, with its regression table.

    Args:
        cov: The covariance of the estimates: "classical", "HC0" to "HC3", which allow for unequal noise;
            "newey-west", which also allows for correlated neighbours; or "cluster", for any correlation within
            `clusters`. A `Summary` allows only the first, and a `loss` all but "HC2" and "HC3".
        clusters: (n,) the label of each row's cluster: numbers, text, dates or categories. For two ways, a list
            of two such, or a frame of two columns.
        terms: For `anova`, a dict from the name of each term to the positions of its columns in X. Any column
            that it leaves out is a term by itself.
        level: The confidence level of the intervals.
        lags: How many rows apart "newey-west" looks. The default is ⌊4·(n/100)^(2/9)⌋.
        weight_type: A "precision" weight is an inverse variance, so each row of positive weight is one
            observation. A "frequency" weight is a number of identical observations.
        standardize: As in `ols`: it matters only if columns depend on each other.

    Returns:
        An `Inference`, which prints as the table.

    Raises:
        ValueError: For bad input, and without more observations than columns. Under a JAX transform, where X
            and y must be dense and the loss squared, the table's `status` says so instead.

    >>> inference([0.0, 1.0, 2.0, 3.0], [0.0, 2.0, 1.0, 3.0]).stderr.round(4).tolist()
    [0.7937, 0.4243]
    """
    cov = next((name for name in COVARIANCES if name.lower() == str(cov).lower()), cov)
    require_choice(cov, "cov", COVARIANCES)
    require_choice(weight_type, "weight_type", WEIGHT_TYPES)
    if clusters is not None and cov != "cluster":
        raise ValueError(f"clusters applies only to cov='cluster', not {cov!r}")
    level, counts = read_level(level), weight_type == "frequency"
    problem = prepare(X, y, fit_intercept, sample_weight, standardize)
    lam, options = problem.option(0.0, "lam"), any_loss.with_loss(problem, SolverOptions(), loss)
    route = routes.for_closed_form(problem, lam, "auto")
    sample, rows, p = problem.sample, problem.sample.rows, problem.shape[1]
    if rows is None and cov != "classical":
        raise ValueError(f"cov={cov!r} needs the rows, which a Summary does not hold")
    if problem.traced:
        _require_traceable(problem, options, cov == "newey-west" and lags is None)
    sparse = None if sample.by_columns else sparse_rows(rows)
    if rows and sparse:
        sample = problem.sample = replace(sample, measure=functools.partial(sparse.moments, rows.y, rows.weights))
    term_columns, moments = read_terms(terms, p), sample.moments
    n = _as_count(moments.weight if counts else moments.count)
    most = len(rows.y) if rows and problem.traced else n  # what is known of n while tracing
    lags = _read_lags(lags, cov, most, counts)
    if sample.by_columns or (most <= p and not (counts and problem.traced)):
        size = moments.count if sample.by_columns and not problem.traced else most
        raise ValueError(f"inference needs more observations than columns, but has {size:g} for {p}")
    ways = read_clusters(clusters, X, y, len(rows.y), rows.weights) if rows and cov == "cluster" else None
    estimator = Estimator(cov, lags, ways, counts, n, None)
    if problem.traced:
        analysis = traced.analyse(problem, closed_form(problem, lam, route), estimator)
    else:
        analysis = concrete.analyse(problem, route, options, estimator, sparse)

    by_row, is_weighted = analysis.by_row, sample_weight is not None or (not rows and moments.weight != moments.count)
    if rows is None and not counts and X.log_weights is not None:
        log_weights = X.settled().log_weights + n * np.log(n / analysis.weight)
        analysis = analysis._replace(by_row=by_row._replace(log_weights=log_weights))
    per_target, shared = tabulate(analysis, int(not fit_intercept), level)
    if ways is not None and not problem.traced:
        concrete.report_clustering(per_target["stderr"], shared, analysis)
    if options.loss is not None:
        per_target |= dict.fromkeys(("r2", "adjusted_r2", "log_likelihood", "aic", "bic"), by_row.mse * np.nan)
        per_target["residual_sd"] = by_row.mse**0.5
    per_row: dict[str, Any] = {"residuals": by_row.residuals, "cooks_distance": by_row.cooks_distance}
    if rows and sample_weight is not None:
        cleared = _cleared_on_device(X, y, rows) if problem.traced else _cleared_rows(X, y, sample_weight)
        shared["weights"] = None if rows.weights is None else rows.weights.copy()  # the caller may reuse the array
        per_row["residuals"] = namespace(by_row.residuals).where(cleared[:, None], np.nan, by_row.residuals)
    if problem.single_target:
        per_target = {name: value[0] for name, value in per_target.items()}
        per_row = {name: None if value is None else value[:, 0] for name, value in per_row.items()}
    return Inference(
        fit=problem.deliver(analysis.fit),
        **problem.converted(per_target | per_row | shared),
        collinearity=analysis.collinearity,
        n_observations=n,
        df_model=analysis.rank - analysis.centred,
        df_residual=_as_count(analysis.estimator.df),
        n_clusters=ways and ways.counts,
        cov=cov,
        lags=lags if cov == "newey-west" else None,
        level=level,
        weight_type=weight_type if is_weighted else None,
        has_own_constant=False if fit_intercept else analysis.centred,
        loss=None if options.loss is None else loss,
        _term_columns=term_columns,
    )


def _require_traceable(problem: Problem, options: SolverOptions, chooses_lags: bool) -> None:
    rows, under = problem.sample.rows, "under jit, vmap and grad"
    if options.loss is not None:
        raise ValueError(f"{under}, inference is for least squares alone: with this loss it needs concrete data")
    if rows is None or rows.on_host:
        raise ValueError(f"{under}, inference needs traced rows: not a Summary, nor only a traced standardize")
    if chooses_lags and rows.weights is not None:
        raise ValueError(f"{under}, the default lags would depend on how many weights are 0: pass lags")


def _cleared_rows(X: Any, y: Any, weights: Any) -> Array:
    """(n,) the rows of weight 0 that the fit saw as zeros, since they hold NaN or the like; or one False for all."""
    masked = np.flatnonzero(as_numbers(weights, "sample_weight") == 0)
    if not len(masked):
        return np.zeros(1, bool)
    return unusable_rows(as_matrix(X), masked) | unusable_rows(as_numbers(y, "y"), masked)


def _cleared_on_device(X: Any, y: Any, rows: Rows) -> Array:
    """(n,) the rows of weight 0 that hold NaN or infinity, or that the fit saw as zeros in place of other values."""
    given = as_matrix(X), as_numbers(y, "y").reshape(rows.y.shape)
    changed = [
        ~jnp.isfinite(before).all(axis=1) | ((after == 0).all(axis=1) & (before != 0).any(axis=1))
        for before, after in zip(given, (rows.X, rows.y), strict=True)
    ]
    return (rows.weights == 0) & (changed[0] | changed[1])


def _read_lags(lags: int | None, cov: str, n: float, counts: bool) -> int:
    if cov != "newey-west":
        if lags is not None:
            raise ValueError(f"lags applies only to cov='newey-west', not {cov!r}")
        return 0
    if counts:
        raise ValueError("cov='newey-west' needs one row for each time, so it cannot take frequency weights")
    if lags is None:
        return int(4 * (n / 100) ** (2 / 9))
    if require_count(lags, "lags", least=0) >= n:
        raise ValueError(f"lags must be less than the {n:.0f} rows, but is {lags}")
    return int(lags)


def _as_count(count: Any) -> Any:
    """A Python number, unless it is traced."""
    return count if is_traced(count) else int(count) if count == int(count) else float(count)
