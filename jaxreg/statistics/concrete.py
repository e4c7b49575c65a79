"""Inference on concrete data, in float64. Unlike `traced`, it can drop dependent columns, raise and warn."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxreg.core.arrays import Array, absolute, take
from jaxreg.data.sample import Sample
from jaxreg.fitting import any_loss, grid
from jaxreg.fitting.closed_form import closed_form
from jaxreg.fitting.problem import Problem
from jaxreg.results import Fit
from jaxreg.solvers.options import Route, SolverOptions
from jaxreg.statistics import formatting, robust
from jaxreg.statistics.basis import Basis, factor_for, orthonormalise
from jaxreg.statistics.collinearity import diagnose
from jaxreg.statistics.dependencies import Collinearity
from jaxreg.statistics.hypotheses.wald import null_directions
from jaxreg.statistics.influence import LEVERAGE_POWER, Estimator, RowResults, read_rows
from jaxreg.statistics.regression_table import term_names
from jaxreg.statistics.sparse import SparseRows
from jaxreg.statistics.tabulation import Analysis
from jaxreg.status import JaxregWarning, warn


def analyse(
    problem: Problem, route: Route, options: SolverOptions, estimator: Estimator, sparse: SparseRows | None
) -> Analysis:
    """Fit, find the dependencies among the columns, and then read the rows for the covariance."""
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
    q = len(basis.constant)
    if (df := n - q) <= 0:
        raise ValueError(f"{n:g} observations and {q} parameters leave no degrees of freedom to estimate the noise")

    estimator, by_row = estimator._replace(df=df), RowResults(factor.rss)
    if options.loss is not None:
        by_row = robust.read_rows(sample, options.loss, z, basis, estimator)
    elif sample.rows is not None:
        by_row = read_rows(sample, coef, basis, estimator, factor.rss * weight / df, sparse)
    constant, sd = basis.constant, sample.scale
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


def report_clustering(stderr: Array, shared: dict[str, Any], analysis: Analysis) -> None:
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
    """The Huber or quantile fit, and its z (k, 1 + p), which starts with the prediction at the mean of X."""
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
