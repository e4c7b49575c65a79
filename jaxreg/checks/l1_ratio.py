"""The default `l1_ratio`, which follows the units of y. It imports no array library, as `--help` loads it."""

from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import numpy as np

Ratio = TypeVar("Ratio", float, "np.ndarray")


def l1_ratio_in_units(standardised_ratio: Ratio, y_sd: float) -> Ratio:
    """The `l1_ratio` for a target of sd `y_sd` that gives the same models as `standardised_ratio` does for y / sd.

    Multiplying y by s multiplies the loss and ‖β‖² by s², but ‖β‖₁ only by s. To keep the three in balance the weight
    of ‖β‖₁ must grow by s too, so a ratio r becomes r·s / (r·s + 1 − r).

    >>> l1_ratio_in_units(0.5, 3.0)
    0.75
    """
    return standardised_ratio * y_sd / (standardised_ratio * y_sd + (1 - standardised_ratio))
