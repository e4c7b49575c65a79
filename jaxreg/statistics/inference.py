"""Standard errors, tests and diagnostics for unpenalised fits."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxreg.checks.frames import as_matrix, as_numbers
from jaxreg.checks.options import require_choice, require_count
from jaxreg.checks.weights import unusable_rows
from jaxreg.core.arrays import Array, absolute, is_traced, namespace, take
from jaxreg.core.docstrings import EXACT_LOSS, documented
from jaxreg.core.execution import precise
from jaxreg.data.rows import Rows
from jaxreg.data.sample import Sample
from jaxreg.fitting import any_loss, grid, routes
from jaxreg.fitting.closed_form import closed_form
from jaxreg.fitting.problem import Problem, prepare
from jaxreg.fitting.tracing import as_one_program
from jaxreg.losses import Loss
from jaxreg.results import Fit
from jaxreg.solvers.options import Route, SolverOptions
from jaxreg.statistics import formatting, robust, traced
from jaxreg.statistics.basis import Basis, factor_for, orthonormalise
from jaxreg.statistics.clusters import read_clusters
from jaxreg.statistics.collinearity import diagnose
from jaxreg.statistics.dependencies import Collinearity
from jaxreg.statistics.hypotheses.restrictions import read_terms
from jaxreg.statistics.hypotheses.wald import null_directions
from jaxreg.statistics.influence import LEVERAGE_POWER, Estimator, RowResults, read_rows
from jaxreg.statistics.regression_table import Inference, read_level, term_names
from jaxreg.statistics.sparse import SparseRows, sparse_rows
from jaxreg.statistics.tabulation import Analysis, tabulate
from jaxreg.status import JaxregWarning, warn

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
        analysis = _analyse(problem, route, options, estimator, sparse)

    by_row, is_weighted = analysis.by_row, sample_weight is not None or (not rows and moments.weight != moments.count)
    if rows is None and not counts and X.log_weights is not None:
        log_weights = X.settled().log_weights + n * np.log(n / analysis.weight)
        analysis = analysis._replace(by_row=by_row._replace(log_weights=log_weights))
    per_target, shared = tabulate(analysis, int(not fit_intercept), level)
    if ways is not None and not problem.traced:
        _report_clustering(per_target["stderr"], shared, analysis)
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


def _analyse(
    problem: Problem, route: Route, options: SolverOptions, estimator: Estimator, sparse: SparseRows | None
) -> Analysis:
    """Concrete data, in float64."""
    sample, n = problem.sample, estimator.n
    fit_intercept, weight = sample.settings.fit_intercept, float(sample.moments.weight)
    if options.loss is None:
        fit = closed_form(problem, problem.option(0.0, "lam"), route)
    else:
        fit, z = _robust_fit(problem, options, estimator.cov, estimator.counts)
    coef = np.asarray(fit.coef, float).reshape(problem.shape)
    factor = factor_for(sample, coef * sample.scale, None if fit.rank is None else int(fit.rank))
    if options.loss is not None:
        factor = factor._replace(qty=factor.r @ z[:, 1:].T)
    collinearity = diagnose(sample, factor.r)
    unseen = _unseen(sample, factor.r, collinearity)
    basis, factor = orthonormalise(sample, factor, collinearity)
    own_constant = None if fit_intercept else _own_constant(sample, basis, coef)
    q = len(basis.level)
    if (df := n - q) <= 0:
        raise ValueError(f"{n:g} observations and {q} parameters leave no degrees of freedom to estimate the noise")

    estimator, by_row = estimator._replace(df=df), RowResults(factor.rss)
    if options.loss is not None:
        by_row = robust.read_rows(sample, options.loss, z, basis, estimator)
    elif sample.rows is not None:
        by_row = read_rows(sample, coef, basis, estimator, factor.rss * weight / df, sparse)
    constant, sd = basis.level, sample.scale
    if own_constant is not None:
        variance = sample.centred.x_variance
        constant, sd = own_constant / np.linalg.norm(own_constant), np.where(variance > 0, variance, np.nan) ** 0.5
    return Analysis(
        fit=fit,
        basis=basis,
        estimator=estimator,
        by_row=by_row,
        weight=weight,
        rank=q,
        unknown=np.count_nonzero(null_directions(collinearity, len(sd)), axis=1) > 0,
        effects=np.concatenate([np.zeros((len(coef), int(fit_intercept))), factor.qty.T], axis=1),
        untested=np.outer(constant, constant),
        centred=bool(constant.any()),
        sd=sd,
        collinearity=collinearity,
        unseen=unseen,
    )


def _report_clustering(stderr: Array, shared: dict[str, Any], analysis: Analysis) -> None:
    """Warn if the clusters leave some combination of the terms without a positive variance, other than by rank."""
    assert analysis.estimator.clusters is not None
    unknown, names = analysis.unknown[-stderr.shape[1] :], term_names(analysis.fit, stderr.shape[1])
    lost = [names[j] for j in np.flatnonzero(np.isnan(np.asarray(stderr)).any(axis=0) & ~unknown)]
    listed = formatting.listed(lost)
    if analysis.estimator.clusters.both is not None:
        values = np.linalg.eigvalsh(shared["_basis_covariance"])
        if (values[:, 0] < -np.maximum(1e-8 * values[:, -1], shared["_least_variance"])).any():
            terms = f"The standard error is NaN for {listed}" if lost else "Each single term's variance is positive"
            cause = "the two-way clustered covariance is not positive semi-definite, as happens with few clusters or"
            effect = "A joint test or an interval that meets a negative variance is not given"
            return warn(f"{cause} with an indicator for each. {terms}. {effect}", JaxregWarning)
    if lost:
        cause = "the residuals cancel within each cluster, as they do if it has an indicator of its own"
        warn(f"the clustered variance is 0 for {listed}, so the standard error is NaN: {cause}", JaxregWarning)


def _robust_fit(problem: Problem, options: SolverOptions, cov: str, counts: bool) -> tuple[Fit, Array]:
    """With its z (k, 1 + p), which starts with the prediction at the mean of X."""
    lams, regulariser = np.zeros(1), problem.regulariser(0.0)
    route = any_loss.route_for(problem, regulariser, "auto", lams, options)
    if cov in LEVERAGE_POWER:
        raise ValueError(f"cov={cov!r} is for least squares alone: with this loss use 'HC1'")
    assert problem.sample.rows is not None
    weights = problem.sample.rows.weights
    if cov == "classical" and not counts and weights is not None and np.ptp(np.asarray(weights[weights > 0])):
        raise ValueError("with this loss, unequal weights need weight_type='frequency', or a cov such as 'HC1'")
    solutions = any_loss.solve(problem.sample, regulariser, lams, route, options)
    grid.report(solutions, lams, route, options)
    return any_loss.as_fit(problem, take(solutions, 0), options), np.asarray(solutions.z[0], float)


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


def _own_constant(sample: Sample, basis: Basis, coef: Array) -> Array | None:
    """For a fit without intercept: the constant's coordinates (q,), if it is a column or a sum of columns."""
    mean = sample.centred.x_mean @ basis.mapping  # a unit vector just if the columns fit a constant exactly
    if mean @ mean < 0.99:
        return None
    about_means = replace(sample, settings=sample.settings._replace(fit_intercept=True), measure=lambda: sample.centred)
    # If they do, centring takes one from their rank.
    r = factor_for(about_means, 0 * coef, len(mean) - 1).r
    return mean if any(relation.constant for relation in diagnose(about_means, r).exact_relations) else None


def _unseen(sample: Sample, r: Array, collinearity: Collinearity) -> Array:
    """(p, m): a centred row whose product with one of these is over 1 breaks an exact dependence."""
    null = collinearity.null
    assert null is not None
    if not null.size:
        return null
    # Terms within rounding are left out of a dependence, so the fitted rows miss it a little: one of n, by √n sd.
    missed = np.linalg.norm(r @ null, axis=0) * (16 + sample.moments.count**0.5)
    return null / sample.scale[:, None] / np.maximum(1e-6, 16 * sample.noise @ absolute(null) + missed)


def _as_count(count: Any) -> Any:
    """A Python number, unless it is traced."""
    return count if is_traced(count) else int(count) if count == int(count) else float(count)
