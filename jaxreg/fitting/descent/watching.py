"""What Python does between the slices of an eager run: the callback, the progress bar and the limit on the path."""

from collections.abc import Callable
from typing import Any

from jaxreg.fitting.descent.start import as_params
from jaxreg.fitting.problem import Problem
from jaxreg.results import Params
from jaxreg.solvers.descent.loop import Record
from jaxreg.solvers.descent.runs import Observer

Callback = Callable[[int, float, Params], Any]

MOST_PATH = 2**27  # coefficients: 1 GB in float64


def require_path_fits(steps: int, shape: tuple[int, int]) -> None:
    if steps * (width := shape[0] * shape[1]) > MOST_PATH:
        raise ValueError(
            f"keep_path would hold {steps:,} steps of {width:,} coefficients, and the limit is {MOST_PATH:,} numbers: "
            f"lower max_iter to {MOST_PATH // width:,}"
        )


def observer(
    problem: Problem, callback: Callback | None, keep_path: bool, show: Callable[[float], None], max_iter: int
) -> Observer:
    """`show` takes the fraction of `max_iter` that is done."""

    def observe(first: int, record: Record) -> int | None:
        last = first + len(record.objective) - 1
        if keep_path:
            require_path_fits(last, problem.shape)
        if callback is not None and record.point is not None:
            steps = zip(record.objective.tolist(), *as_params(problem, record.point), strict=True)
            for step, (loss, coef, intercept) in enumerate(steps, first):
                show(step / max_iter)
                if step and _is_true(callback(step, loss, Params(coef, intercept))):
                    return step
        show(last / max_iter)
        return None

    return observe


def _is_true(answer: Any) -> bool:
    """Only a Boolean counts, so that `lambda *step: file.write(…)` does not stop the run."""
    return getattr(answer, "dtype", type(answer)) in (bool,) and bool(answer)
