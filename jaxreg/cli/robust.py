"""`cli.fitting` for the models huber and quantile, whose errors are not squared."""

import warnings
from collections.abc import Sequence

import numpy as np

import jaxreg
from jaxreg.cli.fitting import Errors, EvaluatedFit, collected_warnings, held_out_error
from jaxreg.cli.options import FitOptions, ModelOptions
from jaxreg.core.progress import progress
from jaxreg.tables.training.design import Arguments, Design


def loss_for(design: Design, options: ModelOptions, unpenalised: "jaxreg.Fit | None" = None) -> "jaxreg.losses.Loss":
    """Huber's bends where the `unpenalised` fit to all rows has it, which is made here if it is not at hand."""
    from jaxreg.fitting.robust import DEFAULT_THRESHOLD

    if options.quantile:
        return jaxreg.losses.Quantile(options.quantile)
    with warnings.catch_warnings(action="ignore", category=jaxreg.RankWarning):
        scale = (unpenalised or jaxreg.huber(**design.all_rows())).scale
    if not scale:
        raise ValueError(
            "over half of the rows fit exactly, so Huber's scale is 0 and its loss is that of the model quantile"
        )
    return jaxreg.losses.Huber(DEFAULT_THRESHOLD * scale)


def fit_design(design: Design, options: FitOptions, inference_options: Arguments) -> EvaluatedFit:
    """As `fitting.fit_design`, measured by the pinball loss or the mean absolute error."""
    l1_ratio, q, inference, cv, least_squares = options.l1_ratio_for(design.y_sd), options.quantile, None, None, None
    lam, rows = options.lam if isinstance(options.lam, int | float) else 0.0, design.all_rows()

    def solve(data: Arguments) -> "jaxreg.Fit":
        penalised: Arguments = data | {"lam": lam, "l1_ratio": l1_ratio}
        return jaxreg.quantile(**penalised, q=q) if q else jaxreg.huber(**penalised)

    def baseline(folds: list[int]) -> "jaxreg.Params":
        data = design.subset(folds)
        weights = {} if data["sample_weight"] is None else {"weights": data["sample_weight"]}
        return jaxreg.Params(0 * design.x_sd, np.quantile(data["y"], q or 0.5, method="inverted_cdf", **weights))

    def error(model: "jaxreg.Params", folds: Sequence[int]) -> tuple[float, float]:
        data = design.subset(folds)
        losses = jaxreg.losses.Quantile(q or 0.5).value(data["X"] @ model.coef + model.intercept, data["y"])
        return np.average(losses if q else 2 * losses, weights=data["sample_weight"], returned=True)

    with progress("Fitting") as advance, collected_warnings() as messages:
        if options.lam in ("cv", "1se"):
            cv = jaxreg.cross_validate(**design.with_folds(), l1_ratio=l1_ratio, loss=loss_for(design, options))
            lam = float(cv.lam_1se if options.lam == "1se" else cv.lam_min)
        fit = solve(rows)
        # Any lack of rank in all the rows has been reported, and in a training set it is no fault in the model.
        warnings.simplefilter("ignore", jaxreg.RankWarning)
        if inference_options or (not lam and design.n_rows > len(design.x_sd) + 1):
            least_squares, cov = jaxreg.ols(**rows), "classical" if rows["sample_weight"] is None else "HC1"
            try:
                inference = jaxreg.inference(
                    **rows, **inference_options or {"cov": cov}, loss=loss_for(design, options, fit)
                )
            except ValueError as cause:
                if inference_options:
                    raise
                messages.append(f"There are no standard errors: {cause}.")
        held_out = held_out_error(design, lambda folds: solve(design.subset(folds)).params, error, advance)
    errors = Errors(
        float(error(fit.params, range(design.folds.count))[0]), held_out, held_out_error(design, baseline, error)
    )
    names = ("pinball loss", "quantile") if q else ("mean absolute error", "median")
    return EvaluatedFit(fit, lam, l1_ratio, errors, inference, cv, messages, *names, least_squares)
