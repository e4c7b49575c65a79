"""The text of the regression table, for `print(inference)` and the command line. Importing this does not load JAX."""

import html
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxreg.status import Status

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


def as_text(inference: "Inference") -> str:
    blocks = []
    for title, target in _targets(inference):
        names, *numbers = _columns(inference, target)
        columns = [_padded(names, str.ljust), *(_padded(cells, str.rjust) for cells in numbers)]
        rows = ["  ".join(cells) for cells in zip(*columns, strict=True)]
        blocks.append("\n".join([*title, *rows, "", *summary_lines(inference, target)]))
    return "\n".join(["\n\n".join([_heading(inference), *blocks]), *_notes(inference)])


def as_html(inference: "Inference") -> str:
    """For a notebook, whose own style sheet sets out a table. All text is escaped."""

    def escaped(text: str) -> str:
        # A notebook would typeset what stands between two dollar signs, unless each is in an element of its own.
        return html.escape(text).replace("$", "<span>$</span>")

    def paragraph(lines: list[str]) -> str:
        return f"<p>{'<br>'.join(map(escaped, lines))}</p>" if lines else ""

    def row(cells: Sequence[str], tag: str) -> str:
        rest = "".join(f"<{tag}>{escaped(cell)}</{tag}>" for cell in cells[1:])
        return f'<tr><th style="text-align: left">{escaped(cells[0])}</th>{rest}</tr>'

    parts = [paragraph([_heading(inference)])]
    for title, target in _targets(inference):
        head, *body = zip(*_columns(inference, target), strict=True)
        rows = "\n".join(row(cells, "td") for cells in body)
        table = f"<table>\n<thead>{row(head, 'th')}</thead>\n<tbody>\n{rows}\n</tbody>\n</table>"
        parts += [paragraph(title), table, paragraph(summary_lines(inference, target))]
    return "\n".join(filter(None, ["<div>", *parts, paragraph(_notes(inference)), "</div>"]))


def _heading(inference: "Inference") -> str:
    weights = f" with {inference.weight_type} weights" if inference.weight_type else ""
    errors = f"{inference.cov} standard errors"
    if inference.lags is not None:
        errors = f"Newey-West standard errors over {inference.lags} lags"
    if inference.n_clusters is not None:
        errors = f"standard errors from {' and '.join(map(_count, inference.n_clusters))} clusters"
    return f"{inference.loss or 'Least squares'} on {_count(inference.n_observations)} observations{weights}, {errors}"


def _targets(inference: "Inference") -> list[tuple[list[str], Target]]:
    """Each target, after the lines of its title."""
    return [([f"Target {i}"], i) for i in range(len(inference.r2))] if np.ndim(inference.r2) else [([], ())]


def _columns(inference: "Inference", target: Target) -> list[list[str]]:
    """Each with its heading first."""
    headings = ("", "estimate", "std error", "t", "p", *interval_headings(inference), "VIF")
    body = inference.terms, *term_cells(inference, target)
    return [[heading, *cells] for heading, cells in zip(headings, body, strict=True)]


def _padded(cells: list[str], pad: Any) -> list[str]:
    width = max(map(len, cells))
    return [pad(cell, width) for cell in cells]


def _notes(inference: "Inference") -> list[str]:
    if inference.collinearity is None:  # a traced call gave no warning
        return [f"Status {Status(int(inference.status)).name}"]
    coef, found = np.asarray(inference.fit.coef), inference.collinearity
    dependencies = found.describe(coef if coef.ndim == 1 else None).split("\n") if found.dependencies else []
    return [condition_line(inference), *dependencies]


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

    df, f_statistic = _count(inference.df_residual), of(inference.f_statistic)
    joint = "; " + f_test(inference.df_model, inference.df_inference, f_statistic, of(inference.f_p_value))
    if inference.loss is not None:
        scale = f"Residual scale {of(inference.residual_sd):.5g} on {df} degrees of freedom"
        return [scale + ("" if np.isnan(f_statistic) else joint)]
    centred = inference.has_own_constant or len(inference.terms) > len(inference.vif)
    return [
        f"Residual sd {of(inference.residual_sd):.5g} on {df} degrees of freedom",
        f"{'R²' if centred else 'Uncentred R²'} {of(inference.r2):.4f}, adjusted {of(inference.adjusted_r2):.4f}"
        + ("" if np.isnan(f_statistic) else joint),
        f"AIC {of(inference.aic):.1f}, BIC {of(inference.bic):.1f}",
    ]


def f_test(restrictions: Any, df: Any, statistic: float, p_value: float) -> str:
    return f"F({int(restrictions)}, {_count(df)}) {statistic:.5g}, p {_p_value(p_value)}"


def listed(names: Sequence[str], most: int = 6) -> str:
    """For a message: the first few, quoted."""
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most} more" if names[most:] else "")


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


def _count(count: Any) -> str:
    return f"{float(count):,.15g}"


def _p_value(p: float) -> str:
    return "-" if np.isnan(p) else "<1e-16" if p < 1e-16 else f"{p:.1e}" if p < 1e-3 else f"{p:.3f}"
