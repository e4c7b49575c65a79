"""What `inference` returns, and how it prints."""

import numbers
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.frames import as_matrix
from jaxreg.checks.labels import is_sparse, require_aligned
from jaxreg.checks.options import read_option, require_choice
from jaxreg.core.arrays import Array, is_traced
from jaxreg.core.console import encodable
from jaxreg.core.execution import precise
from jaxreg.data.rows import Rows
from jaxreg.results import Fit
from jaxreg.statistics.dependencies import Collinearity, label
from jaxreg.statistics.influence import Basis, variance_along
from jaxreg.status import RankWarning, warn
from jaxreg.stored import stored

_STATIC = {"static": True}


@stored
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Inference:
    """A least-squares fit and its uncertainty; `print` shows the regression table.

    The m terms are the intercept, if there is one, then the columns. A term that the data does not
    determine has NaN for all but its estimate. With k targets, the fields from `estimates` to `bic`
    gain a leading axis, and `residuals` and `cooks_distance` a trailing one.
    """

    fit: Fit
    estimates: Array  # (m,)
    stderr: Array  # (m,)
    t: Array  # (m,)
    p_values: Array  # (m,) two-sided, from Student's t
    conf_int: Array  # (m, 2) at `level`
    r2: Array  # about zero, not the mean, if there is neither an intercept nor a constant among the columns
    adjusted_r2: Array
    residual_sd: Array  # of an observation of weight 1
    f_statistic: Array  # against all slopes being zero, under the chosen covariance
    f_p_value: Array
    log_likelihood: Array
    aic: Array
    bic: Array
    vif: Array  # (p,)
    residuals: Array | None  # (n,); these three are None for a Summary
    leverage: Array | None  # (n,)
    cooks_distance: Array | None  # (n,)
    collinearity: Collinearity = field(metadata=_STATIC)
    n_observations: float = field(metadata=_STATIC)
    df_model: int = field(metadata=_STATIC)
    df_residual: float = field(metadata=_STATIC)
    cov: str = field(metadata=_STATIC)
    lags: int | None = field(metadata=_STATIC)
    level: float = field(metadata=_STATIC)
    weight_type: str | None = field(metadata=_STATIC)  # None without weights
    has_own_constant: bool = field(default=False, metadata=_STATIC)  # no intercept, but the columns hold a constant
    _basis: Basis
    _spread: Array  # the covariance in that basis: (k, q, q), or (k,) times the identity
    _unseen: Array  # (p, ·) directions in which the fitted rows never vary

    @property
    def cond(self) -> float:
        """The condition number of the centred, scaled columns."""
        return self.collinearity.cond

    @property
    def terms(self) -> tuple[str, ...]:
        """The name of each of the m terms."""
        names = ("intercept", *(label(j, self.fit.feature_names) for j in range(len(self.vif))))
        return names[-self.stderr.shape[-1] :]

    @property
    @precise
    def covariance(self) -> Array:
        """(m, m) of the estimates."""
        directions, spread = self._basis.of_parameters()[-len(self.terms) :], np.asarray(self._spread)
        scaled = directions * spread[:, None, None] if spread.ndim == 1 else directions @ spread
        known = np.where(np.isnan(self.stderr), np.nan, 1)
        return (scaled @ directions.T).reshape(*known.shape, -1) * known[..., None] * known[..., None, :]

    @precise
    def predict_interval(
        self, X: Any, *, level: float | None = None, kind: str = "observation", sample_weight: Any = None
    ) -> Array:
        """(n, 2), or (n, k, 2): the bounds for a new "observation" at each row, or for the "mean" there.

        `sample_weight` (n,) is the precision of the new observations. A row that breaks an exact
        dependence among the fitted columns gets NaN, with a warning.
        """
        require_choice(kind, "kind", ("observation", "mean"))
        require_aligned(X=X, sample_weight=sample_weight)
        critical = critical_value(self.level if level is None else read_level(level), self.df_residual)
        if is_traced(self, X := as_matrix(X, self.fit.feature_names), sample_weight):
            raise ValueError("predict_interval needs concrete data: call it outside jit, vmap and grad")
        predicted, n = self.fit.predict(X), X.shape[0]
        basis, spread, unseen = jax.tree.map(np.asarray, (self._basis, self._spread, self._unseen))
        variance, start = np.empty((n, len(spread))), 0
        new = Rows(X.tocsr() if is_sparse(X) else np.asarray(X), np.zeros((n, 0)), None)
        for block in new.blocks(basis.origin, dense=True):
            known = (abs(block.X @ unseen - basis.offset @ unseen) <= 1).all(axis=1)
            part, start = slice(start, start + len(known)), start + len(known)
            variance[part] = np.where(known, variance_along(basis.of_rows(block.X), spread), np.nan).T
        if rows := np.flatnonzero(np.isnan(variance[:, 0])).tolist():
            others = f" and {len(rows) - 1} more" if rows[1:] else ""
            message = "the columns break a dependence that held in every fitted row, so the interval is NaN"
            warn(f"at row {rows[0]}{others}, {message}", RankWarning)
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
        notes = [f"Condition number {self.cond:.3g} (columns scaled to equal size)"]
        if self.collinearity.dependencies:
            coef = np.asarray(self.fit.coef)
            notes.append(self.collinearity.describe(coef if coef.ndim == 1 else None))
        return encodable("\n\n".join([self._heading(), *blocks]) + "\n" + "\n".join(notes))

    def __repr__(self) -> str:
        return f"Inference(terms={len(self.terms)}, cov={self.cov!r})" if is_traced(self) else str(self)

    def _heading(self) -> str:
        weights = f" with {self.weight_type} weights" if self.weight_type else ""
        errors = f"Newey-West standard errors over {self.lags} lags" if self.lags is not None else None
        observations = f"{self.n_observations:,.15g} observations{weights}"
        return f"Least squares on {observations}, {errors or self.cov + ' standard errors'}"

    def _table(self, target: int | tuple[()]) -> str:
        def of(value: Array) -> Any:
            return np.asarray(value)[target]

        tail, centred = 50 * (1 - self.level), self.has_own_constant or len(self.terms) > len(self.vif)
        vif = np.r_[np.nan, self.vif][-len(self.terms) :]
        columns = [
            ["estimate", *_cells(of(self.estimates), ".6g")],
            ["std error", *_cells(of(self.stderr), ".4g")],
            ["t", *_cells(of(self.t), ".2f")],
            ["p", *map(_probability, of(self.p_values))],
            [f"{tail:.4g}%", *_cells(of(self.conf_int)[:, 0], ".5g")],
            [f"{100 - tail:.6g}%", *_cells(of(self.conf_int)[:, 1], ".5g")],
            ["VIF", *_cells(vif, ".1f")],
        ]
        names = ["", *self.terms]
        padded = [[name.ljust(max(map(len, names))) for name in names]]
        padded += [[cell.rjust(width) for cell in cells] for cells in columns for width in [max(map(len, cells))]]
        df = f"{self.df_residual:,.15g}"
        test = f"F({self.df_model}, {df}) {of(self.f_statistic):.5g}, p {_probability(of(self.f_p_value))}"
        return "\n".join(
            [
                *("  ".join(cells) for cells in zip(*padded, strict=True)),
                "",
                f"Residual sd {of(self.residual_sd):.5g} on {df} degrees of freedom",
                f"{'R²' if centred else 'Uncentred R²'} {of(self.r2):.4f}, adjusted {of(self.adjusted_r2):.4f}"
                + ("" if np.isnan(of(self.f_statistic)) else f"; {test}"),
                f"AIC {of(self.aic):.1f}, BIC {of(self.bic):.1f}",
            ]
        )


def read_level(level: float) -> float:
    if not isinstance(level, numbers.Real) or not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    return float(level)


def critical_value(level: float, df: float) -> float:
    """The half-width of a two-sided interval, in standard errors."""
    from scipy.special import stdtrit

    return -float(stdtrit(df, (1 - level) / 2))


def _cells(values: Array, style: str) -> list[str]:
    """A dash for NaN; a fixed-point style gives way to an exponent for very large numbers."""
    limit = 1e5 if style.endswith("f") else np.inf
    return ["-" if np.isnan(x) else format(x + 0.0, style if abs(x) < limit else ".1e") for x in values]


def _probability(p: float) -> str:
    return "-" if np.isnan(p) else "<1e-16" if p < 1e-16 else f"{p:.1e}" if p < 1e-3 else f"{p:.3f}"
