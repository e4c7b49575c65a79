"""The verdict on a fit, and the warnings and errors that carry it in an eager call."""

import os
import sys
import warnings
from enum import IntEnum
from typing import Any


class Status(IntEnum):
    """From best to worst. From `DIVERGED` on, an eager call raises and a traced one holds NaN."""

    CONVERGED = 0
    RANK_DEFICIENT = 1  # solved, but only up to the choice of least norm
    NOT_CONVERGED = 2  # the optimality measure did not pass; the numbers are the best reached
    DIVERGED = 3
    SINGULAR = 4  # "qr" or "normal" met columns that it cannot tell apart
    INVALID_INPUT = 5


class JaxregWarning(UserWarning):
    """A fit kept its numbers, but they need a second look."""


class RankWarning(JaxregWarning):
    """The data does not determine every coefficient."""


class ConvergenceWarning(JaxregWarning):
    """A fit did not reach the accuracy asked of it."""


class GridWarning(JaxregWarning):
    """Cross-validation chose a λ at the edge of the caller's grid."""


class DivergenceError(ValueError):
    """Training ran away from the solution. `loss_history` holds the objective after each step up to then."""

    def __init__(self, *args: object, loss_history: Any = None) -> None:
        super().__init__(*args)
        self.loss_history = loss_history


def warn(message: str, category: type[JaxregWarning]) -> None:
    """Warn at the caller's line, since Python shows a warning only once for each line."""
    package = os.path.dirname(__file__) + os.sep
    frame, depth = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, category, stacklevel=depth)
