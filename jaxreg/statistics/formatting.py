"""The text of the regression table, for `print(inference)` and the command line. Importing this does not load JAX."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from jaxreg.statistics.regression_table import Inference

Target = int | tuple[()]  # the position of one of several targets, or () for the only one


class TermCells(NamedTuple):
    """The columns of the table, each with a cell for each of the m terms."""

    estimate: list[str]
    stderr: list[str]
    t: list[str]
    p: list[str]
    lower: list[str]
    upper: list[str]
    vif: list[str]


def term_cells(inference: "Inference", target: Target = ()) -> TermCells:
    """The body of one target's table."""
    estimates, stderr, t, p_values, conf_int = (
        np.asarray(values)[target]
        for values in (inference.estimates, inference.stderr, inference.t, inference.p_values, inference.conf_int)
    )
    return TermCells(
        estimate=estimate_cells(estimates),
        stderr=number_cells(stderr, ".4g"),
        t=number_cells(t, ".2f"),
        p=[_p_value(p) for p in p_values],
        lower=number_cells(conf_int[:, 0], ".5g"),
        upper=number_cells(conf_int[:, 1], ".5g"),
        vif=number_cells(np.r_[np.nan, inference.vif][-len(estimates) :], ".1f"),
    )


def interval_headings(inference: "Inference") -> tuple[str, str]:
    """The percentiles at which the confidence intervals end, such as 2.5% and 97.5%."""
    tail = 50 * (1 - inference.level)
    return f"{tail:.4g}%", f"{100 - tail:.6g}%"


def summary_lines(inference: "Inference", target: Target = ()) -> list[str]:
    """What goes below one target's table: the residual sd, R² with the F test, and the information criteria."""

    def of(values: Any) -> Any:
        return np.asarray(values)[target]

    df, f_statistic = f"{inference.df_residual:,.15g}", of(inference.f_statistic)
    counts = f"{inference.df_model}, {inference.df_inference:,.15g}"
    f_test = f"; F({counts}) {f_statistic:.5g}, p {_p_value(of(inference.f_p_value))}"
    if inference.loss is not None:
        scale = f"Residual scale {of(inference.residual_sd):.5g} on {df} degrees of freedom"
        return [scale + ("" if np.isnan(f_statistic) else f_test)]
    centred = inference.has_own_constant or len(inference.terms) > len(inference.vif)
    return [
        f"Residual sd {of(inference.residual_sd):.5g} on {df} degrees of freedom",
        f"{'R²' if centred else 'Uncentred R²'} {of(inference.r2):.4f}, adjusted {of(inference.adjusted_r2):.4f}"
        + ("" if np.isnan(f_statistic) else f_test),
        f"AIC {of(inference.aic):.1f}, BIC {of(inference.bic):.1f}",
    ]


def condition_line(inference: "Inference") -> str:
    return f"Condition number {inference.cond:.3g} (columns scaled to equal size)"


def estimate_cells(estimates: Any) -> list[str]:
    """Coefficients as the table shows them, also for a fit that has no standard errors."""
    return number_cells(estimates, ".6g")


def number_cells(values: Any, style: str) -> list[str]:
    """A dash for NaN; a fixed-point style gives way to an exponent for very large numbers."""
    limit = 1e5 if style.endswith("f") else np.inf
    # Adding zero turns −0.0 into 0.0.
    return ["-" if np.isnan(x) else format(x + 0.0, style if abs(x) < limit else ".1e") for x in values]


def _p_value(p: float) -> str:
    return "-" if np.isnan(p) else "<1e-16" if p < 1e-16 else f"{p:.1e}" if p < 1e-3 else f"{p:.3f}"
