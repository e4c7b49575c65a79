"""The work behind the commands. Flags and config files both end here."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import numpy as np

import jaxreg
from jaxreg.cli import robust
from jaxreg.cli.fitting import collected_warnings, fit_design
from jaxreg.cli.options import CompareOptions, FitOptions, PathOptions
from jaxreg.cli.output import report
from jaxreg.cli.output.notes import advice, data_notes
from jaxreg.cli.output.page import Chart, Page, Section
from jaxreg.core.progress import progress
from jaxreg.tables.intervals import uncertainty_of
from jaxreg.tables.messages import listed, option
from jaxreg.tables.model import FORMAT, VERSION, Model
from jaxreg.tables.options import DataOptions
from jaxreg.tables.sources.table import Table
from jaxreg.tables.training.design import Arguments, Design, InMemory, read_design
from jaxreg.tables.training.table import TrainingTable
from jaxreg.tables.training.whole import WholeTable, formula_roles, read_formula

_PATH_ROWS = 15
_DRAWN_FEATURES, _DRAWN_STEPS = 200, 100_000  # up to these, a comparison keeps every step for its figure


class Prepared(NamedTuple):
    training: TrainingTable
    design: Design


class JobResult(NamedTuple):
    """What one job has to show, in each form."""

    page: Page
    json: dict[str, Any]
    charts: Callable[[], list[Chart]]  # may read the rows again, so it is called only for a report


def prepare(table: Table, options: DataOptions, needs_rows: bool = False) -> Prepared:
    if len(table.header.find_all(options.clusters)) > 2:
        raise ValueError(f"{option('clusters')} takes one column or two")
    if options.formula is None:
        training = TrainingTable(table, options, progress)
    else:
        parsed = read_formula(table.header, options)
        if len(parsed.targets) > 1:
            raise ValueError("the command line fits one target at a time. For their sum, put it inside I()")
        training = WholeTable(table, options, formula_roles(table, options, parsed), parsed, progress)
    design = read_design(training, needs_rows or bool(options.clusters))
    if not design.y_sd:
        raise ValueError(f"{training.target!r} is the same in every row, so there is nothing to predict")
    return Prepared(training, design)


def fit(data: Prepared, options: FitOptions) -> tuple[JobResult, Model]:
    training, design = data
    evaluate = robust.fit_design if options.is_robust else fit_design
    fitted = evaluate(design, options, _error_options(training, options))
    saved = Model(
        format=FORMAT,
        version=VERSION,
        model=options.model,
        target=training.target,
        log_target=training.options.log_target,
        lam=float(fitted.lam),
        l1_ratio=fitted.l1_ratio,
        n_rows=training.n_rows,
        intercept=float(fitted.fit.intercept),
        coef=dict(zip(training.names, fitted.fit.coef.tolist(), strict=True)),
        encoding=training.encoding,
        columns=tuple(training.table.header.names),
        header=all(part.has_header for part in training.table.parts),
        q=options.quantile,
        uncertainty=uncertainty_of(fitted.inference),
    )
    fields = ("model", "target", "log_target", "n_rows", "lam", "l1_ratio", "intercept", "coef")
    results = {name: getattr(saved, name) for name in fields} | report.fit_results(training, design, fitted)
    results |= {"q": saved.q} if saved.q else {}
    results |= {"formula": training.options.formula} if training.options.formula else {}
    result = _job_result(
        f"Quantile {saved.q} fit" if saved.q else f"{_title(options.model)} fit",
        training,
        report.fit_sections(training, design, fitted),
        advice(training, fitted, np.multiply(fitted.fit.coef, design.x_sd)),
        results,
        lambda: report.fit_charts(training, design, fitted),
    )
    return result, saved


def _error_options(training: TrainingTable, options: FitOptions) -> Arguments:
    """For `inference`. Empty unless the user has asked for a kind of standard errors."""
    names = training.table.header.find_all(training.options.clusters)
    if not (cov := options.with_clusters(bool(names))):
        return {}
    return {"cov": cov, "lags": options.lags, "clusters": [training.labels(name) for name in names] or None}


def path(data: Prepared, options: PathOptions) -> JobResult:
    training, design = data
    l1_ratio = options.l1_ratio_for(design.y_sd)
    with progress("Fitting"), collected_warnings() as messages:
        solve = _vmapped_path if options.vmap else jaxreg.path
        fits = solve(**design.all_rows(), lams=options.lams, l1_ratio=l1_ratio)
    table = [["lam", "not zero", "norm of coef × sd", "training RMSE"]]
    for at in np.unique(np.linspace(0, len(fits) - 1, _PATH_ROWS).round().astype(int)):
        error, _ = design.squared_error(fits[at].params, range(design.folds.count))
        size = np.linalg.norm(fits.coef[at] * design.x_sd)
        table.append([f"{fits.lams[at]:.4g}", f"{np.count_nonzero(fits.coef[at])}", f"{size:.5g}", f"{error**0.5:.6g}"])
    results = {
        "model": options.model,
        "l1_ratio": l1_ratio,
        "lams": fits.lams,
        "converged": fits.converged,
        "intercept": fits.intercept,
        "coef": dict(zip(training.names, fits.coef.T, strict=True)),
    }
    section = Section(f"Path, at {len(table) - 1} of its {len(fits)} values of lam", table=table)
    what = f"{_title(options.model)} path"
    return _job_result(
        what, training, [section], messages, results, lambda: [report.path_chart(fits, training, design)]
    )


def _vmapped_path(lams: Any, l1_ratio: float, **data: Any) -> "jaxreg.Path":
    import jax

    def solve(lam: jax.Array) -> "jaxreg.Fit":
        return jaxreg.elastic_net(**data, lam=lam, l1_ratio=l1_ratio) if l1_ratio else jaxreg.ridge(**data, lam=lam)

    lams = np.array(lams, dtype=float)
    with jax.enable_x64():
        fits = jax.device_get(jax.vmap(solve)(lams))
    if not fits.converged.all():  # under a transform a fit cannot warn
        failed = listed(f"{lam:g}" for lam in lams[~fits.converged])
        warnings.warn(f"The fit did not converge at lam = {failed}", jaxreg.ConvergenceWarning, stacklevel=1)
    fields = ("coef", "intercept", "status", "n_iter", "optimality")
    return jaxreg.Path(lams=lams, **{name: getattr(fits, name) for name in fields})


def compare(data: Prepared, options: CompareOptions) -> JobResult:
    training, design = data
    optimizers = msgspec.to_builtins(options.optimizers)
    if options.is_robust and isinstance(design, InMemory) and design.is_sparse:  # descent on the rows needs them dense
        design = InMemory(training, design.folds, may_be_sparse=False)
    can_draw = len(training.names) <= _DRAWN_FEATURES and options.most_steps <= _DRAWN_STEPS
    with progress("Comparing"), collected_warnings() as messages:
        comparison = jaxreg.compare(
            **design.all_rows(),
            lam=options.lam or 0.0,
            l1_ratio=options.l1_ratio_for(design.y_sd),
            loss=robust.loss_for(design, options) if options.is_robust else None,
            optimizers=optimizers,
            trajectories=can_draw and not options.is_robust,
        )
    objective = options.model + (f" at lam = {options.lam:g}" if options.lam else "")
    sections = [Section(f"Solvers of {objective}", preformatted=str(comparison))]
    results = comparison.to_dict()
    return _job_result(
        "Comparison", training, sections, messages, results, lambda: report.comparison_charts(comparison)
    )


def _title(model: str) -> str:
    return "Least squares" if model == "ols" else model.replace("-", " ").capitalize()


def _job_result(
    what: str,
    training: TrainingTable,
    sections: list[Section],
    cautions: list[str],
    results: dict[str, Any],
    charts: Callable[[], list[Chart]],
) -> JobResult:
    notes = data_notes(training)
    sections = [Section("Data", notes), *sections, Section("Take note", cautions, advice=True)]
    return JobResult(
        Page(report.title(what, training), sections), results | {"notes": notes, "warnings": cautions}, charts
    )


def to_json(results: dict[str, Any]) -> bytes:
    """Strict JSON: NaN and infinity become null."""
    return msgspec.json.format(msgspec.json.encode(results, enc_hook=lambda array: array.tolist())) + b"\n"
