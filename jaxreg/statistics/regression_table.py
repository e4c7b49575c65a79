"""What `inference` returns, and how it prints."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks.labels import chosen, is_sparse, require_aligned
from jaxreg.checks.options import read_option, require_choice
from jaxreg.core.arrays import Array, is_traced, namespace, take
from jaxreg.core.console import encodable
from jaxreg.core.execution import precise
from jaxreg.data.rows import Rows, RowVector
from jaxreg.losses import Loss
from jaxreg.results import Fit
from jaxreg.statistics import formatting
from jaxreg.statistics.basis import Basis, standard_errors
from jaxreg.statistics.clusters import degrees_of_freedom
from jaxreg.statistics.dependencies import Collinearity, label
from jaxreg.statistics.hypotheses.distributions import critical_value, f_p_value
from jaxreg.statistics.hypotheses.restrictions import TermColumns, each_term, read_restrictions
from jaxreg.statistics.hypotheses.wald import SINGULAR, Estimates, WaldTest, negligible, null_directions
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
    gain a leading axis, and `residuals` and `cooks_distance` a trailing one. Under `vmap` every array gains a
    further leading axis, which `tables[i]` indexes.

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
        collinearity: The exact and near dependencies among the columns. None from a traced call.
        n_observations: The rows of positive weight, or the sum of the weights if they are frequencies.
        df_model: The rank of the model, not counting its constant.
        df_residual: `n_observations` minus the rank of the model.
        n_clusters: The number of clusters in each way of clustering. None for any other kind of standard errors.
        cov: The kind of standard errors, as given to `inference`.
        lags: The lags of Newey-West standard errors. None for any other kind.
        level: The confidence level of `conf_int`, and the default of `predict_interval`.
        weight_type: What the weights mean, as given to `inference`. None without weights.
        weights: (n,) the weight of each row. None without weights, and for a `Summary`.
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
    collinearity: Collinearity | Any = field(metadata=_STATIC)  # `Any` spares eager callers a test for None
    n_observations: float
    df_model: int
    df_residual: float
    n_clusters: tuple[int, ...] | None = None
    cov: str = field(metadata=_STATIC)
    lags: int | None = field(metadata=_STATIC)
    level: float = field(metadata=_STATIC)
    weight_type: str | None = field(metadata=_STATIC)
    has_own_constant: bool = False
    weights: Array | None = None
    loss: Loss | None = field(default=None, metadata=_STATIC)
    _basis: Basis
    _basis_covariance: Array  # of the estimates, in that basis: (k, q, q), or (k,) times the identity
    _unseen: Array  # (p, ·) directions in which the fitted rows never vary
    _least_variance: Array | None = None  # (k,) with clusters: a variance in the basis that counts as 0
    _term_columns: TermColumns | None = field(default=None, metadata=_STATIC)

    @property
    def cond(self) -> float:
        """The condition number of the centred, scaled columns. NaN from a traced call."""
        return np.nan if self.collinearity is None else self.collinearity.cond

    @property
    def status(self) -> Array:
        """The fit's `Status`. From a traced call it also holds the verdict on the standard errors."""
        return self.fit.status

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
    def standardized_residuals(self) -> Array | None:
        """Each residual over its sd under equal noise, `residual_sd`·√((1 − leverage) / precision).

        NaN for a row of weight 0 or of leverage 1. None for a `Summary`.
        """
        if self.residuals is None or self.leverage is None:
            return None
        xp, weights = namespace(self.residuals), 1 if self.weights is None else self.weights
        precision = weights if self.weight_type == "precision" else 1
        ratio = xp.where((weights > 0) & (self.leverage < 1), precision / (1 - self.leverage), np.nan) ** 0.5
        several = self.residuals.ndim > self.leverage.ndim
        sd = xp.expand_dims(self.residual_sd, -2 if several else -1)
        standardized = self.residuals * (ratio[..., None] if several else ratio) / sd
        return standardized if self.cooks_distance is None else standardized + 0 * self.cooks_distance  # for its NaN

    @property
    @precise
    def covariance(self) -> Array:
        """(m, m) covariance of the estimates, or (k, m, m); NaN for a term that the data does not determine."""
        if np.ndim(self.status):
            return jax.vmap(lambda table: table.covariance)(self)
        directions, in_basis = self._basis.of_parameters()[-len(self.terms) :], self._basis_covariance
        scaled = directions * in_basis[:, None, None] if in_basis.ndim == 1 else directions @ in_basis
        known = namespace(self.stderr).isfinite(self.stderr)
        covariance = (scaled @ directions.T).reshape(*known.shape, -1)
        return namespace(covariance).where(known[..., None] & known[..., None, :], covariance, np.nan)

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

        >>> import jaxreg
        >>> table = jaxreg.inference([0.0, 1.0, 2.0, 3.0], [0.0, 2.0, 1.0, 3.0])
        >>> table.predict_interval([1.5], kind="mean").round(2).tolist()
        [[-0.54, 3.54]]
        """
        require_choice(kind, "kind", ("observation", "mean"))
        if kind == "observation" and self.loss is not None:
            raise ValueError("an interval for an observation assumes normal noise: with this loss, use kind='mean'")
        require_aligned(X=X, sample_weight=sample_weight)
        critical = critical_value(self.level if level is None else read_level(level), self.df_inference)
        if is_traced(self, X := self.fit.design(X), sample_weight):
            raise ValueError("predict_interval needs concrete data: call it outside jit, vmap and grad")
        self._require_one("predict_interval")
        predicted, n = self.fit.predict(X), X.shape[0]
        arrays = self._basis, self._basis_covariance, self._least_variance, self._unseen
        basis, in_basis, least, unseen = jax.tree.map(np.asarray, arrays)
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
            given = np.ones(n) if sample_weight is None else sample_weight
            weights = read_option(given, "sample_weight", (n,), float)[0]
            variance += np.asarray(self.residual_sd) ** 2 / weights[:, None]
        bounds = np.asarray(predicted)[..., None] + (variance**0.5).reshape(*predicted.shape, 1) * [-critical, critical]
        return jnp.asarray(bounds, predicted.dtype) if isinstance(predicted, jax.Array) else bounds

    def wald(self, restrictions: Any, values: Any = None) -> WaldTest:
        """Test linear restrictions on the terms, jointly, under this table's `cov`.

        Args:
            restrictions: Equations such as "a = 0", "a + 2*b = 1, c = 0" or "a = b = c", or a list of them. A name
                is written as in `terms`, bare or between backticks or quotes. Or an (r, m) matrix R, with a column
                for each of `terms`. An equation that follows from the others is not counted.
            values: With a matrix, the right-hand side of R·estimates = values: a number or (r,). None is 0.

        Returns:
            A `WaldTest`, with the F `statistic` and its `p_value`.

        Raises:
            ValueError: If the restrictions cannot be read, contradict each other, involve something that the data
                does not determine, or are more than the clusters allow; and if their covariance is singular.

        >>> import jaxreg
        >>> print(jaxreg.inference([0.0, 1.0, 2.0, 3.0], [0.0, 2.0, 1.0, 3.0]).wald("x0 = 1"))
        F(1, 2) 0.22222, p 0.684
        """
        estimates = self._estimates("wald")
        matrix, values = read_restrictions(restrictions, values, self.terms)
        statistic, count = estimates.test(matrix, values, self.terms)
        statistic, df = statistic.reshape(np.shape(self.r2))[()], float(self.df_inference)
        return WaldTest(statistic, f_p_value(statistic, count, df), count, int(df) if df.is_integer() else df)

    def anova(self, library: str = "pandas") -> Any:
        """For each term, the F test under this table's `cov` that its columns add nothing to all the others.

        These are tests of type III, so with an interaction a main effect is tested where the other factor's
        columns are 0. A term is a group of columns from the formula or from `terms`, or else a single column.

        Args:
            library: Whose data frame to return: "pandas", "polars" or "pyarrow".

        Returns:
            A frame, as `to_frame` lays it out, of `df`, `statistic` and `p_value`. `df` counts what the term adds to
            the rank. The test is NaN if that is 0; and, with a warning, if the covariance cannot support it.

        Raises:
            ValueError: For an unknown `library`, under a JAX transform, and for tables that `vmap` has stacked.

        >>> import jaxreg
        >>> table = jaxreg.inference([[0, 0], [1, 1], [2, 4], [3, 9]], [0, 2, 1, 3], terms={"curve": [0, 1]})
        >>> table.anova().loc["curve"].round(3).tolist()
        [2.0, 0.889, 0.6]
        """
        estimates = self._estimates("anova")
        names, groups = zip(*each_term(self._term_columns, self.terms, len(self.vif)), strict=True)
        matrices = [estimates.determined_part(group) for group in groups]
        counts = np.array([len(matrix) for matrix in matrices])
        statistics = np.transpose([estimates.f_statistic(matrix, 0.0) for matrix in matrices])
        if untested := [names[j] for j in np.flatnonzero(np.isnan(statistics).any(axis=0) & (counts > 0))]:
            warn(f"the test is NaN for {formatting.listed(untested)}: {SINGULAR}", JaxregWarning)
        p_values = f_p_value(statistics, counts, float(self.df_inference))
        return self._frame(names, {"df": counts, "statistic": statistics, "p_value": p_values}, library)

    def to_frame(self, library: str = "pandas") -> Any:
        """The table as a data frame, with a row for each term and every digit.

        Args:
            library: Whose data frame to return: "pandas", "polars" or "pyarrow".

        Returns:
            The columns `estimate`, `stderr`, `t`, `p_value`, `lower`, `upper` and `vif`. With pandas the index is
            `term`, or `target` and `term` for several targets; elsewhere these are the first columns.

        Raises:
            ValueError: As `anova` does.

        >>> import jaxreg
        >>> float(jaxreg.inference([0.0, 1.0, 2.0, 3.0], [0.0, 2.0, 1.0, 3.0]).to_frame().loc["x0", "t"].round(3))
        1.886
        """
        self._require_one("to_frame")
        bounds, vif = np.asarray(self.conf_int), np.r_[np.nan, self.vif][-len(self.terms) :]
        columns = {"estimate": self.estimates, "stderr": self.stderr, "t": self.t, "p_value": self.p_values}
        return self._frame(
            self.terms, columns | {"lower": bounds[..., 0], "upper": bounds[..., 1], "vif": vif}, library
        )

    def __getitem__(self, index: Any) -> "Inference":
        """Some of the tables that `vmap` has stacked."""
        fit = self.fit[index]
        return replace(take(self, index), fit=fit)

    def __str__(self) -> str:
        return encodable(formatting.as_text(self)) if self._is_one else repr(self)

    def __repr__(self) -> str:
        if self._is_one:
            return str(self)
        return f"Inference(tables={np.shape(self.status) or 1}, terms={len(self.terms)}, cov={self.cov!r})"

    def _repr_html_(self) -> str | None:
        return formatting.as_html(self) if self._is_one else None

    @property
    def _is_one(self) -> bool:
        return not is_traced(self) and not np.ndim(self.status)

    def _require_one(self, method: str) -> None:
        if is_traced(self):
            raise ValueError(f"{method} needs concrete data: call it outside jit, vmap and grad")
        if np.ndim(self.status):
            raise ValueError(f"{method} is for one table, but vmap has stacked {np.shape(self.status)}: index them")

    def _estimates(self, method: str) -> Estimates:
        self._require_one(method)
        arrays = self.estimates, self._basis, self._basis_covariance, self._least_variance
        values, basis, covariance, least = jax.tree.map(lambda each: np.asarray(each, float), arrays)
        m, p = len(self.terms), len(self.vif)
        if self.collinearity is None:  # a traced call finds only the constant columns
            null: Array = np.eye(p + 1)[:, 1 + np.flatnonzero(self.vif == np.inf)]
        else:
            null = null_directions(self.collinearity, p)
        return Estimates(
            values=values.reshape(-1, m),
            directions=basis.of_parameters()[-m:],
            covariance=covariance,
            least_variance=0.0 if least is None else least,
            tolerance=negligible(self._basis.origin.dtype),
            null=null[-m:],
            most=np.inf if self.n_clusters is None else int(self.df_inference),
        )

    def _frame(self, names: Sequence[str], columns: dict[str, Any], library: str) -> Any:
        """From columns of shape (terms,) or (k, terms)."""
        import narwhals.stable.v2 as nw

        require_choice(library, "library", ("pandas", "polars", "pyarrow"))
        k, labels = np.size(self.r2), dict[str, Any]()
        if np.ndim(self.r2):
            labels["target"] = [target for target in chosen(self.fit.target_names) or range(k) for _ in names]
        labels["term"] = list(names) * k
        numbers = {name: np.broadcast_to(column, (k, len(names))).flatten() for name, column in columns.items()}
        frame = nw.from_dict(labels | numbers, backend=nw.Implementation.from_string(library))  # type: ignore[arg-type]
        return nw.maybe_set_index(frame, list(labels)).to_native()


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
