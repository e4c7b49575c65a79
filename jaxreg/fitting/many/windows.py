"""Least squares and ridge on a moving window."""

import functools
from typing import Any

from jaxreg.checks.options import require_count
from jaxreg.core.docstrings import documented
from jaxreg.core.execution import precise
from jaxreg.data.many.layouts import Windows
from jaxreg.fitting.many.batch import DENSE_X, delivered, lay_out, require_dense_rows, ridge_fits
from jaxreg.fitting.many.fits import Fits
from jaxreg.fitting.problem import prepare


@functools.partial(documented, X=DENSE_X)
@precise
def rolling(
    X: Any,
    y: Any,
    window: int | None,
    lam: Any = 0.0,
    *,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
    penalty_factor: Any = None,
) -> Fits:
    """For each row, `ridge` on it and the `window` − 1 rows before; with `lam` at 0, `ols`.

    Args:
        window: The rows in a window. The first windows hold as many as there are. None takes all the rows so far.

    Returns:
        `Fits`, one for each row. Each is standardised on its own rows, and has its own `status`.

    Raises:
        ValueError: For bad input, naming the cause. Under a JAX transform, `status` says so instead, for just the
            windows that hold a bad row.

    >>> rolling([0.0, 1.0, 2.0, 3.0], [0.0, 1.0, 3.0, 6.0], 2).coef[1:, 0].round(9).tolist()
    [1.0, 2.0, 3.0]
    """
    window = None if window is None else require_count(window, "window")
    problem = prepare(X, y, fit_intercept, sample_weight, standardize, penalty_factor)
    lam, n, p = problem.option(lam, "lam"), require_dense_rows(problem, "rolling"), problem.shape[1]
    fits = ridge_fits(problem, lay_out(problem, Windows.of_length(window, n, p)), lam)
    # Every series starts with windows that are too short, so those alone are not worth a warning.
    first = min(window or n, n) - 1 if window else p
    return delivered(problem, fits, "windows", "that which ends at row {}".format, first)
