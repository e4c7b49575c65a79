"""Standard errors, tests and diagnostics for unpenalised fits."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from jaxreg.checks.frames import as_matrix, as_numbers
from jaxreg.checks.options import require_choice, require_count
from jaxreg.checks.weights import unusable_rows
from jaxreg.core.arrays import Array, absolute, take
from jaxreg.core.docstrings import EXACT_LOSS, documented
from jaxreg.core.execution import precise
from jaxreg.core.linalg import solve_triangle
from jaxreg.data.factor import Factor, triangularise
from jaxreg.data.sample import Sample
from jaxreg.fitting import any_loss, grid, routes
from jaxreg.fitting.closed_form import closed_form
from jaxreg.fitting.problem import Problem, prepare
from jaxreg.losses import Loss
from jaxreg.results import Fit
from jaxreg.solvers.options import SolverOptions
from jaxreg.statistics import robust
from jaxreg.statistics.collinearity import diagnose
from jaxreg.statistics.dependencies import Collinearity
from jaxreg.statistics.influence import LEVERAGE_POWER, Basis, RowResults, read_rows, variance_along
from jaxreg.statistics.regression_table import Inference, critical_value, read_level

COVARIANCES = ("classical", "HC0", "HC1", "HC2", "HC3", "newey-west")
WEIGHT_TYPES = ("precision", "frequency")


@functools.partial(documented, loss=EXACT_LOSS)
@precise
def inference(
    X: Any,
    y: Any = None,
    cov: str = "classical",
    *,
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
        cov: The covariance of the estimates: "classical", "HC0" to "HC3", which allow for unequal noise, or
            "newey-west", which also allows for correlated neighbours. A `Summary` allows only the first,
            and a `loss` all but "HC2" and "HC3".
        level: The confidence level of the intervals.
        lags: How many rows apart "newey-west" looks. The default is ⌊4·(n/100)^(2/9)⌋.
        weight_type: A "precision" weight is an inverse variance, so each row of positive weight is one
            observation. A "frequency" weight is a number of identical observations.
        standardize: As in `ols`: it matters only if columns depend on each other.

    Returns:
        An `Inference`, which prints as the table.

    Raises:
        ValueError: For bad input, without more observations than columns, and under a JAX transform.

    >>> inference([0.0, 1.0, 2.0, 3.0], [0.0, 2.0, 1.0, 3.0]).stderr.round(4).tolist()
    [0.7937, 0.4243]
    """
    from scipy import special

    cov = next((name for name in COVARIANCES if name.lower() == str(cov).lower()), cov)
    require_choice(cov, "cov", COVARIANCES)
    require_choice(weight_type, "weight_type", WEIGHT_TYPES)
    level, counts = read_level(level), weight_type == "frequency"
    problem = prepare(X, y, fit_intercept, sample_weight, standardize)
    lam, options = problem.option(0.0, "lam"), any_loss.with_loss(problem, SolverOptions(), loss)
    route = routes.for_closed_form(problem, lam, "auto")
    sample, (k, p) = problem.sample, problem.shape
    if problem.traced:
        raise ValueError("inference needs concrete data: call it outside jit, vmap and grad")
    if sample.rows is None and cov != "classical":
        raise ValueError(f"cov={cov!r} needs the rows, which a Summary does not hold")
    weight = float(sample.moments.weight)
    n = weight if counts else float(sample.moments.count)
    lags = _read_lags(lags, cov, n, counts)
    if sample.by_columns or n <= p:
        size = sample.moments.count if sample.by_columns else n
        raise ValueError(f"inference needs more observations than columns, but has {size:g} for {p}")

    factor = Factor(*(np.asarray(part, float) for part in sample.factor()))
    if options.loss is None:
        fit = closed_form(problem, lam, route)
    else:
        fit, z = _robust_fit(problem, options, cov, counts)
        factor = factor._replace(qty=factor.r @ z[:, 1:].T)
    coef = np.asarray(fit.coef, float).reshape(k, p)
    collinearity = diagnose(sample, factor.r)
    unseen = _unseen(sample, factor.r, collinearity)
    basis, factor = _orthonormalise(sample, factor, collinearity)
    own_constant = None if fit_intercept else _own_constant(sample, basis)
    centred, q = fit_intercept or own_constant is not None, len(basis.level)
    if (df := n - q) <= 0:
        raise ValueError(f"{n:g} observations and {q} parameters leave no degrees of freedom to estimate the noise")

    by_row = RowResults(factor.rss)
    if options.loss is not None:
        by_row = robust.read_rows(sample, options.loss, z, basis, cov, lags, counts, n)
    elif sample.rows is None and not counts and X.log_weights is not None:
        by_row = by_row._replace(log_weights=float(X.settled().log_weights) + n * np.log(n / weight))
    elif sample.rows is not None:
        by_row = read_rows(sample, coef, basis, cov, lags, counts, factor.rss * weight / df, df)
    # The F test is of every direction of the basis but that of the constant.
    effects, tested = factor.qty.T, np.eye(q)[:, int(fit_intercept) :]
    if own_constant is not None:
        effects = effects @ (tested := np.linalg.svd(own_constant[None])[2][1:].T)
    mse, explained, df_model = by_row.mse, (effects**2).sum(axis=1), effects.shape[1]
    covariance = mse / df if by_row.covariance is None else by_row.covariance * (n / df if cov == "HC1" else 1)
    unknown = _undetermined(collinearity, p)
    shown = slice(0 if fit_intercept else 1, None)
    estimates = np.column_stack([np.reshape(fit.intercept, k), coef])[:, shown]
    stderr = np.where(unknown, np.nan, variance_along(basis.of_parameters(), covariance) ** 0.5)[:, shown]
    t = estimates / stderr
    f = _wald(effects, covariance if covariance.ndim == 1 else tested.T @ covariance @ tested) / df_model
    log_likelihood = (by_row.log_weights - n * (np.log(2 * np.pi * mse) + 1)) / 2
    per_target = {
        "estimates": estimates,
        "stderr": stderr,
        "t": t,
        "p_values": 2 * special.stdtr(df, -abs(t)),
        "conf_int": estimates[..., None] + stderr[..., None] * (critical_value(level, df) * np.array([-1, 1])),
        "r2": explained / (explained + mse),
        "adjusted_r2": 1 - mse / (explained + mse) * (n - centred) / df,
        "residual_sd": (mse * weight / df) ** 0.5,
        "f_statistic": f,
        "f_p_value": special.fdtrc(df_model, df, f),
        "log_likelihood": log_likelihood,
        "aic": 2 * q - 2 * log_likelihood,
        "bic": np.log(n) * q - 2 * log_likelihood,
    }
    if options.loss is not None:
        per_target |= dict.fromkeys(("r2", "adjusted_r2", "log_likelihood", "aic", "bic"), np.full(k, np.nan))
        per_target["residual_sd"] = mse**0.5
    if by_row.residuals is not None and sample_weight is not None:
        by_row.residuals[_cleared_rows(X, y, sample_weight)] = np.nan
    per_row: dict[str, Any] = {"residuals": by_row.residuals, "cooks_distance": by_row.cooks_distance}
    if problem.single_target:
        per_target = {name: value[0] for name, value in per_target.items()}
        per_row = {name: None if value is None else value[:, 0] for name, value in per_row.items()}
    sd = (
        sample.scale
        if own_constant is None
        else np.where(sample.centred.x_variance > 0, sample.centred.x_variance, np.nan) ** 0.5
    )
    result = Inference(
        fit=fit,
        **per_target,
        **per_row,
        leverage=by_row.leverage,
        vif=np.where(unknown[1:], np.inf, ((basis.mapping * sd[:, None]) ** 2).sum(axis=1)),
        collinearity=collinearity,
        n_observations=_tidy(n),
        df_model=df_model,
        df_residual=_tidy(df),
        cov=cov,
        lags=lags if cov == "newey-west" else None,
        level=level,
        weight_type=weight_type if weight != sample.moments.count or sample_weight is not None else None,
        has_own_constant=own_constant is not None,
        loss=None if options.loss is None else loss,
        _basis=basis,
        _basis_covariance=covariance,
        _unseen=unseen,
    )
    return replace(problem.converted(result), fit=problem.deliver(fit))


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
    """(n,) the rows of weight 0 that the fit saw as zeros, since they hold NaN or the like."""
    masked = np.flatnonzero(as_numbers(weights, "sample_weight") == 0)
    if not len(masked):
        return masked
    return unusable_rows(as_matrix(X), masked) | unusable_rows(as_numbers(y, "y"), masked)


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


def _orthonormalise(sample: Sample, factor: Factor, collinearity: Collinearity) -> tuple[Basis, Factor]:
    """The basis, and the factor without the columns that are sums of others.

    Whatever the data determines has the same variance with them as without.
    """
    moments, p, first = sample.moments, len(factor.r), int(sample.settings.fit_intercept)
    kept = np.delete(np.arange(p), np.array([relation.column for relation in collinearity.exact_relations], int))
    if len(kept) < p:
        reduced = triangularise(factor.r[:, kept], factor.qty)
        factor = reduced._replace(rss=reduced.rss + factor.rss)
    mapping = np.zeros((p, first + len(kept)))
    mapping[kept, first:] = solve_triangle(factor.r, np.eye(len(kept))) / sample.scale[kept, None]
    level = (np.arange(mapping.shape[1]) < first).astype(float)
    return Basis(moments.origin.x, moments.offset.x, mapping, level), factor


def _own_constant(sample: Sample, basis: Basis) -> Array | None:
    """For a fit without intercept: the constant's coordinates (q,), if it is a column or a sum of columns."""
    mean = sample.centred.x_mean @ basis.mapping  # a unit vector just if the columns fit a constant exactly
    if mean @ mean < 0.99:
        return None
    about_means = replace(sample, settings=sample.settings._replace(fit_intercept=True), measure=lambda: sample.centred)
    return mean if any(relation.constant for relation in diagnose(about_means).exact_relations) else None


def _undetermined(collinearity: Collinearity, p: int) -> Array:
    """(p + 1,) for the intercept, then each coefficient. A constant column counts as left out."""
    unknown = np.zeros(p + 1, bool)
    for column, terms, constant, _ in collinearity.exact_relations:
        unknown[1:][[column, *terms]] = True
        unknown[0] |= bool(terms and constant)
    return unknown


def _unseen(sample: Sample, r: Array, collinearity: Collinearity) -> Array:
    """(p, m): a centred row whose product with one of these is over 1 breaks an exact dependence."""
    null = collinearity.null
    assert null is not None
    # Terms within rounding are left out of a dependence, so the fitted rows miss it a little: one of n, by √n sd.
    missed = np.linalg.norm(r @ null, axis=0) * (16 + sample.moments.count**0.5)
    return null / sample.scale[:, None] / np.maximum(1e-6, 16 * sample.noise @ absolute(null) + missed)


def _wald(effects: Array, covariance: Array) -> Array:
    """(k,) the squared distance of the effects (k, r) from zero, in standard errors."""
    if covariance.ndim == 1:
        return (effects**2).sum(axis=1) / covariance
    values, vectors = np.linalg.eigh(covariance)
    distances = (np.einsum("kr,krs->ks", effects, vectors) ** 2 / values).sum(axis=1)
    # Rows of leverage 1 can leave a robust covariance singular, and the joint test undefined.
    return np.where((values > 1e-12 * values[:, -1:]).all(axis=1), distances, np.nan)


def _tidy(count: float) -> float:
    return int(count) if count == int(count) else count
