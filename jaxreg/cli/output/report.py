"""A fit, laid out for people and for programs."""

from functools import partial
from typing import Any

import numpy as np

from jaxreg import plots
from jaxreg.cli.fitting import EvaluatedFit
from jaxreg.cli.output.page import Chart, Section, printable
from jaxreg.statistics import formatting
from jaxreg.tables.messages import counted
from jaxreg.tables.training.design import Design
from jaxreg.tables.training.table import TrainingTable

_SHORT_LIST = 30
_POINTS = 5000
_SAMPLE_CELLS = 20_000_000


def title(what: str, training: TrainingTable) -> str:
    size = f"{counted(training.n_rows, 'row')}, {counted(len(training.names), 'feature')}"
    return f"{what} for {_target(training)} in {training.table.name}: {size}"


def fit_sections(training: TrainingTable, design: Design, fitted: EvaluatedFit) -> list[Section]:
    errors = fitted.errors
    table = [
        ["", fitted.measure, "R²"],
        ["training", f"{errors.training:.6g}", _r2(errors.training, design.y_sd)],
        ["held out", f"{errors.held_out:.6g}", _r2(errors.held_out, errors.baseline)],
        [f"{fitted.constant} only, held out", f"{errors.baseline:.6g}", ""],
    ]
    table = table if fitted.measure == "RMSE" else [row[:2] for row in table]
    error = Section("Error", [f"Held out by {design.folds.description}."], table)
    return [_coefficients(training, design.x_sd, fitted), error]


def _terms(training: TrainingTable) -> list[str]:
    return ["(intercept)"] * training.intercept + training.names


def _coefficients(training: TrainingTable, x_sd: np.ndarray, fitted: EvaluatedFit) -> Section:
    fit, inference, effects = fitted.fit, fitted.inference, fitted.fit.coef * x_sd
    names, first = training.names, int(training.intercept)
    columns = {"": _terms(training), "coefficient": formatting.estimate_cells([fit.intercept] * first + [*fit.coef])}
    paragraphs = []
    if inference:
        cells, (lower, upper) = formatting.term_cells(inference), formatting.interval_headings(inference)
        columns |= {"std. error": cells.stderr, "t": cells.t, "p": cells.p, lower: cells.lower, upper: cells.upper}
        lines = [*formatting.summary_lines(inference), formatting.condition_line(inference)]
        if inference.cov != "classical":
            lines.append(_kind_of_errors(training, inference))
        paragraphs += [f"{line}." for line in lines]
        if inference.collinearity.dependencies and len(names) <= _SHORT_LIST:
            paragraphs += inference.collinearity.describe(fit.coef).split("\n")
    columns["coef × sd"] = [""] * first + formatting.number_cells(effects, ".4g")
    if other := fitted.least_squares:
        columns["least squares"] = formatting.estimate_cells([other.intercept] * first + [*other.coef])
    if fitted.lam:
        chosen = ""
        if cv := fitted.cv:
            other_lam = f"lam_1se = {cv.lam_1se:.4g}" if fitted.lam == cv.lam_min else f"lam_min = {cv.lam_min:.4g}"
            chosen = f", chosen by cross-validation ({other_lam})"
        l1_ratio = f"; l1_ratio = {fitted.l1_ratio:.6g}" if 0 < fitted.l1_ratio < 1 else ""
        kept = f" {np.count_nonzero(fit.coef):,} of {len(names):,} coefficients are not zero." * (fitted.l1_ratio > 0)
        paragraphs.append(f"lam = {fitted.lam:.6g}{chosen}{l1_ratio}.{kept}")

    rows = list(zip(*columns.values(), strict=True))
    intercept, rows = rows[:first], rows[first:]
    if len(names) <= _SHORT_LIST:
        return Section("Coefficients", paragraphs, [list(columns), *intercept, *rows])
    ranked = [rows[j] for j in np.argsort(-abs(effects), kind="stable") if fit.coef[j] or not fitted.lam]
    table = [list(columns), *intercept, *ranked]
    return Section("Coefficients, ranked by coefficient × sd", paragraphs, table, terminal_rows=_SHORT_LIST + first)


def _kind_of_errors(training: TrainingTable, inference: Any) -> str:
    if inference.n_clusters:
        ways = zip(training.table.header.find_all(training.options.clusters), inference.n_clusters, strict=True)
        return "Standard errors clustered by " + " and ".join(f"{name} ({count:,} clusters)" for name, count in ways)
    lags = "" if inference.lags is None else f", over {counted(inference.lags, 'lag')}"
    return f"Standard errors by {inference.cov}{lags}"


def fit_results(training: TrainingTable, design: Design, fitted: EvaluatedFit) -> dict[str, Any]:
    """The numbers of a fit, beyond those in its model file."""
    results: dict[str, Any] = {
        "coef_times_sd": dict(zip(training.names, fitted.fit.coef * design.x_sd, strict=True)),
        "converged": fitted.fit.converged,
        fitted.measure.lower().replace(" ", "_"): fitted.errors._asdict(),
        "validation": design.folds.description,
        "dropped_rows": dict(+training.scanner.dropped),
        "left_out": training.left_out(),
    }
    if inference := fitted.inference:
        terms = _terms(training)
        per_term = ("stderr", "t", "p_values", "conf_int")
        overall = ("r2", "adjusted_r2", "residual_sd", "f_statistic", "f_p_value", "cond", "cov", "n_clusters")
        results["inference"] = {name: dict(zip(terms, getattr(inference, name), strict=True)) for name in per_term}
        results["inference"] |= {name: getattr(inference, name) for name in overall}
    if other := fitted.least_squares:
        results["least_squares"] = {
            "intercept": other.intercept,
            "coef": dict(zip(training.names, other.coef, strict=True)),
        }
    if cv := fitted.cv:
        results["cv"] = {name: getattr(cv, name) for name in ("lam_min", "lam_1se", "lams", "mean_error", "std_error")}
    return results


def fit_charts(training: TrainingTable, design: Design, fitted: EvaluatedFit) -> list[Chart]:
    sample = training.sample(min(_POINTS, _SAMPLE_CELLS // len(training.names)), np.asarray(fitted.fit.coef))
    X, actual, _ = training.encode(sample)
    predicted, target = np.asarray(fitted.fit.predict(X)), printable(_target(training))
    rows = "every row" if len(actual) == training.n_rows else f"{len(actual):,} rows: a sample, and the worst fitted"

    def scatter(ax: Any, values: np.ndarray, label: str, slope: int) -> None:
        ax.scatter(predicted, values, s=10, alpha=0.5, linewidths=0, rasterized=True)
        ax.axline((predicted[0], slope * predicted[0]), slope=slope, color="0.3", linewidth=1, linestyle="--")
        ax.set_xlabel(f"fitted {target}", parse_math=False)
        ax.set_ylabel(label, parse_math=False)

    charts = [
        Chart(
            "fitted",
            f"Actual against fitted, for {rows}.",
            partial(scatter, values=actual, label=f"actual {target}", slope=1),
        ),
        Chart(
            "residuals",
            "Residuals. A curve or a funnel means that the model misses some structure.",
            partial(scatter, values=actual - predicted, label="actual − fitted", slope=0),
        ),
    ]
    if len(training.encoding.numbers) == 1 and not training.encoding.categories:
        [column], [x] = training.encoding.numbers, training.encode.recoded(sample)
        name, x = printable(column.name), np.nan_to_num(x, nan=column.mean or 0)
        other = fitted.least_squares and np.asarray(fitted.least_squares.predict(X))
        caption = f"The fit against {name}" + ("." if other is None else ", and least squares as a dashed line.")
        charts.insert(0, Chart("curve", caption, partial(_curve, x, actual, (predicted, other), name, target)))
    if fitted.cv:
        charts.append(path_chart(fitted.cv.path, training, design, fitted.lam))
        charts.append(Chart("cv", "Held-out error against λ.", partial(plots.plot_cv, fitted.cv)))
    return charts


def path_chart(path: Any, training: TrainingTable, design: Design, lam: float | None = None) -> Chart:
    names = list(map(printable, training.names))
    return Chart(
        "path", "Coefficients against λ.", partial(plots.plot_path, path, names=names, scale=design.x_sd, lam=lam)
    )


def comparison_charts(comparison: Any) -> list[Chart]:
    runs = {printable(row.name): row.fit for row in comparison.rows if row.kind == "descent" and row.fit}
    draw, charts = partial(plots.plot_loss, runs, optimum=comparison.best.objective), []
    if runs:
        charts += [
            Chart("loss", f"The objective by step. The optimum is that of {printable(comparison.best.name)!r}.", draw),
            Chart("excess", "The same, as height above the optimum.", partial(draw, excess=True)),
        ]
    if comparison.contours and comparison.contours.trajectories:
        caption = "Each run, from the open circle on. Each contour halves the objective's height above the optimum."
        charts.append(Chart("trajectories", caption, partial(_trajectories, comparison)))
    return charts


def _trajectories(comparison: Any, ax: Any) -> None:
    plots.plot_trajectories(comparison, ax)
    for text in ax.xaxis.label, ax.yaxis.label, *ax.get_legend().get_texts():
        text.set_text(printable(text.get_text()))


def _curve(x: np.ndarray, actual: np.ndarray, predictions: tuple[Any, Any], name: str, target: str, ax: Any) -> None:
    order = np.argsort(x)
    ax.scatter(x, actual, s=10, alpha=0.5, linewidths=0, rasterized=True)
    ax.plot(x[order], predictions[0][order], color="C1")
    if predictions[1] is not None:
        ax.plot(x[order], predictions[1][order], color="0.3", linestyle="--", label="least squares")
        ax.legend()
    ax.set_xlabel(name, parse_math=False)
    ax.set_ylabel(target, parse_math=False)


def _target(training: TrainingTable) -> str:
    return f"log({training.target})" if training.options.log_target else training.target


def _r2(error: float, baseline: float) -> str:
    return f"{1 - (error / baseline) ** 2:.4f}" if baseline else ""
