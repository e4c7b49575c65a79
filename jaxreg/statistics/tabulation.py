"""From a fit and its covariance to the numbers of the regression table, for concrete and traced data alike."""

from typing import Any, NamedTuple

import numpy as np

from jaxreg.core.arrays import Array, namespace
from jaxreg.results import Fit
from jaxreg.statistics.basis import Basis, standard_errors
from jaxreg.statistics.clusters import degrees_of_freedom
from jaxreg.statistics.hypotheses.distributions import critical_value, f_p_value, t_p_value
from jaxreg.statistics.hypotheses.wald import negligible, squared_distance
from jaxreg.statistics.influence import Estimator, RowResults


class Analysis(NamedTuple):
    """What has been learnt from the data, for k targets and q parameters."""

    fit: Fit
    basis: Basis
    estimator: Estimator
    by_row: RowResults
    weight: Any  # of all rows
    rank: Any  # the parameters that the data determines
    unknown: Array  # (p + 1,) the intercept and the coefficients that it does not
    effects: Array  # (k, q) the fit in the basis
    untested: Array  # (q, q) projects on what the F test leaves out: the constant, and any unused coordinates
    centred: Any  # whether the model holds a constant
    sd: Array  # (p,) of each column, for its variance inflation factor
    collinearity: Any = None  # a `Collinearity`, if the data is concrete
    unseen: Array | None = None  # (p, ·) directions in which the fitted rows never vary


def tabulate(analysis: Analysis, first: int, level: float) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields of an `Inference`: those with a leading axis of k, and the rest. `first` is 1 without an intercept."""
    fit, basis, estimator, by_row = analysis[:4]
    cov, _, clusters, _, n, df = estimator
    mse, rank = by_row.mse, analysis.rank
    xp, k, tolerance = namespace(mse), len(mse), negligible(basis.origin.dtype)
    covariance = mse / df if by_row.covariance is None else by_row.covariance * (n / df if cov == "HC1" else 1)
    df_model, df_inference = rank - analysis.centred, df if clusters is None else degrees_of_freedom(clusters.counts)
    least = least_variance(analysis)

    estimates = xp.concatenate([xp.reshape(fit.intercept, (k, 1)), xp.reshape(fit.coef, (k, -1))], axis=1)[:, first:]
    stderr = standard_errors(basis.of_parameters(), covariance, least, analysis.unknown)[:, first:]
    # A NaN is put in last, so that it does not reach the derivatives of the other terms.
    missing = xp.where(xp.isnan(stderr), np.nan, 0)
    divisor = xp.where(xp.isnan(stderr), 1, stderr)
    t = estimates / divisor + missing

    effects = analysis.effects - analysis.effects @ analysis.untested
    explained = (effects**2).sum(axis=1)
    f = squared_distance(effects, _tested(covariance, analysis.untested), 0 if least is None else least, tolerance)
    f = xp.where((df_model > 0) & (clusters is None or df_model <= df_inference), f / xp.maximum(df_model, 1), np.nan)
    log_likelihood = (by_row.log_weights - n * (xp.log(2 * np.pi * mse) + 1)) / 2
    half_width = critical_value(level, df_inference) * divisor + missing
    per_target = {
        "estimates": estimates,
        "stderr": stderr,
        "t": t,
        "p_values": t_p_value(t, df_inference),
        "conf_int": xp.stack([estimates - half_width, estimates + half_width], axis=-1),
        "r2": explained / (explained + mse),
        "adjusted_r2": 1 - mse / (explained + mse) * (n - analysis.centred) / df,
        "residual_sd": (mse * analysis.weight / df) ** 0.5,
        "f_statistic": f,
        "f_p_value": f_p_value(f, df_model, df_inference),
        "log_likelihood": log_likelihood,
        "aic": 2 * rank - 2 * log_likelihood,
        "bic": xp.log(n) * rank - 2 * log_likelihood,
    }
    vif = ((basis.mapping * analysis.sd[:, None]) ** 2).sum(axis=1)
    return per_target, {
        "leverage": by_row.leverage,
        "vif": xp.where(analysis.unknown[1:], np.inf, vif),
        "_basis": basis,
        "_basis_covariance": covariance,
        "_least_variance": least,
        "_unseen": analysis.unseen,
    }


def least_variance(analysis: Analysis) -> Array | None:
    """(k,) with clusters, the variance in the basis up to which theirs counts as 0: a trace of the classical one."""
    if analysis.estimator.clusters is None:
        return None
    return negligible(analysis.basis.origin.dtype) * analysis.by_row.mse / analysis.estimator.df


def _tested(covariance: Array, untested: Array) -> Array:
    """The covariance of the tested effects. The other directions, whose effects are 0, get a typical variance."""
    if covariance.ndim == 1:
        return covariance
    tested = covariance - untested @ covariance
    tested = tested - tested @ untested
    typical = abs(tested.diagonal(axis1=1, axis2=2)).max(axis=1) + (untested.trace() > len(untested) - 0.5)
    return tested + typical[:, None, None] * untested
