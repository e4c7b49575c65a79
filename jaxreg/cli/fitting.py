"""Fit one model to a design, and measure it on rows that it has not seen."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

import jaxreg
from jaxreg.cli.options import FitOptions
from jaxreg.core.progress import progress
from jaxreg.tables.training.design import Arguments, Design


class Errors(NamedTuple):
    """Each in the units of y: see `EvaluatedFit.measure`."""

    training: float
    held_out: float
    baseline: float  # the held-out error of predicting each training set's `EvaluatedFit.constant`


class EvaluatedFit(NamedTuple):
    """The fit to all rows, with its errors and with whatever was computed on the way."""

    fit: "jaxreg.Fit"
    lam: float
    l1_ratio: float
    errors: Errors
    inference: "jaxreg.Inference | None"
    cv: "jaxreg.CrossValidation | None"
    warnings: list[str]
    measure: str = "RMSE"
    constant: str = "mean"  # the best prediction without features
    least_squares: "jaxreg.Fit | None" = None  # to set beside a robust fit


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """On exit the list holds each warning once, as a sentence, so that it can be printed and saved."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", jaxreg.JaxregWarning)
        yield messages
    messages += dict.fromkeys(f"{each.message}".rstrip(".") + "." for each in caught)


def fit_design(design: Design, options: FitOptions, inference_options: Arguments) -> EvaluatedFit:
    """`inference_options` are those that the user gave; empty if none."""
    l1_ratio, inference, cv = options.l1_ratio_for(design.y_sd), None, None
    lam = options.lam if isinstance(options.lam, int | float) else 0.0

    def solve(data: Arguments) -> "jaxreg.Fit":
        return jaxreg.elastic_net(**data, lam=lam, l1_ratio=l1_ratio) if lam else jaxreg.ols(**data)

    def baseline(folds: list[int]) -> "jaxreg.Params":
        return jaxreg.Params(np.zeros_like(design.x_sd), np.asarray(design.target_mean(folds)))

    with progress("Fitting") as advance, collected_warnings() as messages:
        if options.model != "ols" and options.lam in (None, "cv", "1se"):
            cv = jaxreg.cross_validate(**design.with_folds(), l1_ratio=l1_ratio)
            fit, lam = (cv.fit_1se, float(cv.lam_1se)) if options.lam == "1se" else (cv.fit, float(cv.lam_min))
            held_out = float(cv.mean_error[np.argmin(cv.lams != lam)])
        else:
            if inference_options or (options.model == "ols" and design.n_rows > len(design.x_sd) + 1):
                inference = jaxreg.inference(**design.all_rows(), **inference_options)
            fit = inference.fit if inference else solve(design.all_rows())
            # A training set may lack the rank that all the rows have; that is no fault in the model.
            warnings.simplefilter("ignore", jaxreg.RankWarning)
            held_out = held_out_error(
                design, lambda folds: solve(design.subset(folds)).params, design.squared_error, advance
            )
    training, _ = design.squared_error(fit.params, range(design.folds.count))
    errors = Errors(*np.sqrt([training, held_out, held_out_error(design, baseline, design.squared_error)]).tolist())
    return EvaluatedFit(fit, lam, l1_ratio, errors, inference, cv, messages)


def held_out_error(
    design: Design,
    train: Callable[[list[int]], "jaxreg.Params"],
    error: Callable[["jaxreg.Params", list[int]], tuple[float, float]],
    advance: Callable[[float], None] | None = None,
) -> float:
    """The mean over all held-out rows. `error` gives that on some folds, and their weight."""
    splits, scores = design.folds.splits, []
    for train_folds, test_folds in splits:
        scores.append(error(train(train_folds), test_folds))
        if advance:
            advance(len(scores) / len(splits))
    errors, weights = zip(*scores, strict=True)
    return float(np.average(errors, weights=weights))
