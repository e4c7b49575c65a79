"""A fit that was made in Python, as a `Model` that can be saved."""

import math
from typing import Any

import numpy as np

from jaxreg.checks.labels import chosen
from jaxreg.core.arrays import is_traced
from jaxreg.prediction import predict_at
from jaxreg.statistics.dependencies import label
from jaxreg.tables.encoding import Encoding, Number
from jaxreg.tables.model import FORMAT, VERSION, Model


def as_model(fit: Any) -> Model:
    """From a `Fit` or a `Path`, with any leading axes and targets."""
    if is_traced(fit):
        raise ValueError("a fit cannot be saved inside jit, vmap or grad: return it first")
    coef, fits = np.asarray(fit.coef, float), np.shape(fit.status)
    p = coef.shape[-1]
    # float64 can hold the digits that a float32 fit keeps in its centre.
    intercept = np.asarray(fit.intercept if fit.coef.dtype == float else predict_at(fit, np.zeros(p)), float)
    if not fits and not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
        raise ValueError("this fit has coefficients that are not finite, so it cannot predict: see its status")
    names = [label(j, fit.feature_names) for j in range(p)]
    targets = chosen(fit.target_names) or [f"y{j}" for k in intercept.shape[len(fits) :] for j in range(k)]
    formula, is_named = fit.encoding and fit.encoding.formula, bool(chosen(fit.feature_names))
    labels = getattr(fit, "lams", getattr(fit, "groups", None))
    return Model(
        format=FORMAT,
        version=VERSION,
        model=None,
        target=" + ".join(formula.targets if formula else targets),
        log_target=False,
        lam=None,
        l1_ratio=None,
        n_rows=None,
        intercept=_plain(intercept),
        coef={name: _plain(coef[..., j]) for j, name in enumerate(names)},
        encoding=fit.encoding or Encoding([Number(name, None, False) for name in names], [], 1),
        columns=tuple(names) if is_named and not fit.encoding else (),
        by_position=not is_named and not fit.encoding,
        fits=fits,
        fit_labels=tuple(map(str, labels)) if labels is not None and fits == (len(labels),) else (),
        targets=tuple(targets),
    )


def _plain(values: np.ndarray) -> Any:
    """A number, or a flat list with None for NaN."""
    return [x if math.isfinite(x) else None for x in values.ravel().tolist()] if values.ndim else float(values)
