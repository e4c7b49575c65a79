"""What `inference` returns, and how it prints."""

import numbers
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.labels import is_sparse, require_aligned
from jaxreg.checks.options import read_option, require_choice
from jaxreg.core.arrays import Array, is_traced
from jaxreg.core.console import encodable
from jaxreg.core.execution import precise
from jaxreg.data.rows import Rows, RowVector
from jaxreg.losses import Loss
from jaxreg.results import Fit
from jaxreg.statistics import formatting
from jaxreg.statistics.basis import Basis, standard_errors
from jaxreg.statistics.clusters import degrees_of_freedom
from jaxreg.statistics.dependencies import Collinearity, label
from jaxreg.statistics.hypotheses.distributions import critical_value
from jaxreg.statistics.hypotheses.restrictions import TermColumns
from jaxreg.status import JaxregWarning, RankWarning, warn
from jaxreg.stored import stored

_STATIC = {"static": True}


@stored
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Inference:
    """A fit and its uncertainty; `print` shows the regression table.

    The m terms are the intercept, if there is one, then the p columns. A term that the data does not
    determine has NaN for all but its estimate. With k targets, the fields from `estimates` to `bic`
    gain a leading axis, and `residuals` and `cooks_distance` a trailing one.

    Attributes:
        fit: The `Fit`, as `ols`, `huber` or `quantile` gives it.
        estimates: (m,) value of each term.
        stderr: (m,) standard errors, of the kind that `cov` names.
        t: (m,) estimates over their standard errors.
        p_values: (m,) two-sided, from Student's t on `df_inference` degrees of freedom.
        conf_int: (m, 2) lower and upper confidence bounds, at `level`.
        r2: R² about the mean; or about zero, if there is neither an intercept nor a constant among the columns.
        adjusted_r2: R² with each sum of squares divided by its degrees of freedom.
        residual_sd: The estimated sd of the noise in an observation of weight 1.
        f_statistic: The test, under `cov`, that all slopes are zero.
        f_p_value: Its p-value, from F on `df_model` and `df_inference` degrees of freedom.
        log_likelihood: The Gaussian log-likelihood at the fit.
        aic: Akaike's information criterion. The noise variance is not counted as a parameter.
        bic: The Bayesian information criterion, likewise.
        vif: (p,) variance inflation factor of each column; infinite for one that the data does not determine.
        residuals: (n,) y minus the fitted values. None for a `Summary`, which has no rows.
        leverage: (n,) diagonal of the hat matrix. None for a `Summary`.
        cooks_distance: (n,) how far the fit would move without each row. None for a `Summary`.
        collinearity: The exact and near dependencies among the columns.
        n_observations: The rows of positive weight, or the sum of the weights if they are frequencies.
        df_model: The rank of the model, not counting its constant.
        df_residual: `n_observations` minus the rank of the model.
        n_clusters: The number of clusters in each way of clustering. None for any other kind of standard errors.
        cov: The kind of standard errors, as given to `inference`.
        lags: The lags of Newey-West standard errors. None for any other kind.
        level: The confidence level of `conf_int`, and the default of `predict_interval`.
        weight_type: What the weights mean, as given to `inference`. None without weights.
        has_own_constant: Whether there is no intercept, but the columns or a combination of them hold a constant.
        loss: Huber's or the pinball loss; None for least squares. With one, R², the likelihood and the information
            criteria are NaN, `cooks_distance` is None, and `residual_sd` is a median absolute deviation over 0.6745.
    """

    fit: Fit
    estimates: Array
    stderr: Array
    t: Array
    p_values: Array
    conf_int: Array
    r2: Array
    adjusted_r2: Array
    residual_sd: Array
    f_statistic: Array
    f_p_value: Array
    log_likelihood: Array
    aic: Array
    bic: Array
    vif: Array
    residuals: Array | None
    leverage: Array | None
    cooks_distance: Array | None
    collinearity: Collinearity = field(metadata=_STATIC)
    n_observations: float = field(metadata=_STATIC)
    df_model: int = field(metadata=_STATIC)
    df_residual: float = field(metadata=_STATIC)
    n_clusters: tuple[int, ...] | None = field(default=None, metadata=_STATIC)
    cov: str = field(metadata=_STATIC)
    lags: int | None = field(metadata=_STATIC)
    level: float = field(metadata=_STATIC)
    weight_type: str | None = field(metadata=_STATIC)
    has_own_constant: bool = field(default=False, metadata=_STATIC)
    loss: Loss | None = field(default=None, metadata=_STATIC)
    _basis: Basis
    _basis_covariance: Array  # of the estimates, in that basis: (k, q, q), or (k,) times the identity
    _unseen: Array  # (p, ·) directions in which the fitted rows never vary
    _least_variance: Array | None = None  # (k,) with clusters: a variance in the basis that counts as 0
    _term_columns: TermColumns | None = field(default=None, metadata=_STATIC)

    @property
    def cond(self) -> float:
        """The condition number of the centred, scaled columns."""
        return self.collinearity.cond

    @property
    def terms(self) -> tuple[str, ...]:
        """The name of each of the m terms."""
        return term_names(self.fit, self.stderr.shape[-1])

    @property
    def df_inference(self) -> float:
        """The degrees of freedom of t, and of F's denominator: `df_residual`, or one less than the fewest clusters."""
        return self.df_residual if self.n_clusters is None else degrees_of_freedom(self.n_clusters)

    @property
    @precise
    def covariance(self) -> Array:
        """(m, m) covariance of the estimates, or (k, m, m); NaN for a term that the data does not determine."""
        directions, in_basis = self._basis.of_parameters()[-len(self.terms) :], np.asarray(self._basis_covariance)
        scaled = directions * in_basis[:, None, None] if in_basis.ndim == 1 else directions @ in_basis
        known = np.where(np.isnan(np.asarray(self.stderr)), np.nan, 1)
        return (scaled @ directions.T).reshape(*known.shape, -1) * known[..., None] * known[..., None, :]

    @precise
    def predict_interval(
        self, X: Any, *, level: float | None = None, kind: str = "observation", sample_weight: Any = None
    ) -> Array:
        """Bounds around the prediction at each of some new rows.

        Args:
            X: (n, p) rows, as for `Fit.predict`. A data frame's columns are matched by name.
            level: The probability that an interval covers its value. None takes this table's `level`.
            kind: "observation" for a new value of y, which includes its noise, or "mean" for the expected value.
            sample_weight: (n,) precision of each new observation, on the scale of the fitted weights. None is 1.

        Returns:
            (n, 2) lower and upper bounds, or (n, k, 2) for k targets. A row that breaks an exact dependence among
            the fitted columns gets NaN, with a `RankWarning`.

        Raises:
            ValueError: If `level`, `kind` or `sample_weight` is invalid, if X does not have the fitted columns, or
                under `jit`, `vmap` or `grad`.
        """
        require_choice(kind, "kind", ("observation", "mean"))
        if kind == "observation" and self.loss is not None:
            raise ValueError("an interval for an observation assumes normal noise: with this loss, use kind='mean'")
        require_aligned(X=X, sample_weight=sample_weight)
        critical = critical_value(self.level if level is None else read_level(level), self.df_inference)
        if is_traced(self, X := self.fit.design(X), sample_weight):
            raise ValueError("predict_interval needs concrete data: call it outside jit, vmap and grad")
        predicted, n = self.fit.predict(X), X.shape[0]
        stored = self._basis, self._basis_covariance, self._least_variance, self._unseen
        basis, in_basis, least, unseen = jax.tree.map(np.asarray, stored)
        variance, breaks, start = np.empty((n, len(in_basis))), np.empty(n, bool), 0
        new = Rows(X.tocsr() if is_sparse(X) else np.asarray(X), np.zeros((n, 0)), None)
        for block in new.blocks(RowVector(basis.origin, np.zeros(0)), dense=True):
            part, start = slice(start, start + len(block.y)), start + len(block.y)
            breaks[part] = (abs(block.X @ unseen - basis.offset @ unseen) > 1).any(axis=1)
            variance[part] = standard_errors(basis.of_rows(block.X), in_basis, least, breaks[part]).T ** 2
        _warn_of_rows(breaks, "the columns break a dependence that held in every fitted row", RankWarning)
        if least is not None:
            _warn_of_rows(np.isnan(variance).any(axis=1) & ~breaks, "the clustered variance is not positive")
        if kind == "observation":
            weights = (
                np.ones(n) if sample_weight is None else read_option(sample_weight, "sample_weight", (n,), float)[0]
            )
            variance += np.asarray(self.residual_sd) ** 2 / weights[:, None]
        bounds = np.asarray(predicted)[..., None] + (variance**0.5).reshape(*predicted.shape, 1) * [-critical, critical]
        return jnp.asarray(bounds, predicted.dtype) if isinstance(predicted, jax.Array) else bounds

    def __str__(self) -> str:
        if np.ndim(self.r2) == 0:
            blocks = [self._table(())]
        else:
            blocks = [f"Target {i}\n{self._table(i)}" for i in range(len(self.r2))]
        notes = [formatting.condition_line(self)]
        if self.collinearity.dependencies:
            coef = np.asarray(self.fit.coef)
            notes.append(self.collinearity.describe(coef if coef.ndim == 1 else None))
        return encodable("\n\n".join([self._heading(), *blocks]) + "\n" + "\n".join(notes))

    def __repr__(self) -> str:
        return f"Inference(terms={len(self.terms)}, cov={self.cov!r})" if is_traced(self) else str(self)

    def _heading(self) -> str:
        weights = f" with {self.weight_type} weights" if self.weight_type else ""
        errors = f"Newey-West standard errors over {self.lags} lags" if self.lags is not None else None
        if self.n_clusters is not None:
            errors = f"standard errors from {' and '.join(f'{count:,}' for count in self.n_clusters)} clusters"
        observations = f"{self.n_observations:,.15g} observations{weights}"
        return f"{self.loss or 'Least squares'} on {observations}, {errors or self.cov + ' standard errors'}"

    def _table(self, target: formatting.Target) -> str:
        headings = ("estimate", "std error", "t", "p", *formatting.interval_headings(self), "VIF")
        names = ["", *self.terms]
        width = max(map(len, names))
        columns = [[name.ljust(width) for name in names]]
        for heading, cells in zip(headings, formatting.term_cells(self, target), strict=True):
            width = max(map(len, [heading, *cells]))
            columns.append([cell.rjust(width) for cell in (heading, *cells)])
        rows = ["  ".join(cells) for cells in zip(*columns, strict=True)]
        return "\n".join([*rows, "", *formatting.summary_lines(self, target)])


def _warn_of_rows(affected: Array, cause: str, category: type[JaxregWarning] = JaxregWarning) -> None:
    if rows := np.flatnonzero(affected).tolist():
        others = f" and {len(rows) - 1} more" if rows[1:] else ""
        warn(f"at row {rows[0]}{others}, {cause}, so the interval is NaN", category)


def read_level(level: float) -> float:
    """The confidence level as a float. Raises ValueError unless it is strictly between 0 and 1."""
    if not isinstance(level, numbers.Real) or not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    return float(level)


def term_names(fit: Fit, m: int) -> tuple[str, ...]:
    """The intercept, if there are more terms than columns, then each column."""
    return ("intercept", *(label(j, fit.feature_names) for j in range(fit.coef.shape[-1])))[-m:]
