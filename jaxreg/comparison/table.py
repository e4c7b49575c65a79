"""The result of `compare`: a row for each solver, and the explanation in words."""

import dataclasses
import math
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxreg.core.console import encodable
from jaxreg.results import Fit
from jaxreg.statistics.dependencies import Collinearity
from jaxreg.status import Status
from jaxreg.stored import stored

if TYPE_CHECKING:
    from jaxreg.comparison.contours import Contours

_SAME = 1e-4  # relative distance up to which two answers count as one


@stored
@dataclass(frozen=True, eq=False)
class SolverResult:
    """One solver's row. If it diverged or refused, `fit` is None, the numbers are NaN and `failure` says why."""

    name: str
    kind: str  # "closed form", "proximal", "exact" or "descent"
    status: Status
    objective: float = math.nan
    excess: float = math.nan  # objective above the best
    coef_distance: float = math.nan  # from the best, relative, on scaled columns
    prediction_distance: float = math.nan  # root mean square from the best, over the sd of y
    n_iter: int = 0
    seconds: float = math.nan  # of a second call
    compile_seconds: float = math.nan  # what the first call took beyond that
    fit: Fit | None = None
    failure: str | None = None


@stored
@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` found. It prints as a table, and `comparison["adam"]` is that row.

    Attributes:
        rows: A `SolverResult` for each solver, with its `status`, `fit`, times and distances from the best.
        best: The row of lowest objective.
        lam, l1_ratio: Those of the objective.
        collinearity: The columns that depend on each other, exactly or nearly.
        explanation: Why the answers differ, in words.
        contours: With `trajectories=True`, what `plots.plot_trajectories` draws.
    """

    rows: tuple[SolverResult, ...]
    best: SolverResult
    lam: float
    l1_ratio: float
    collinearity: Collinearity
    explanation: str
    contours: "Contours | None" = None

    @property
    def cond(self) -> float:
        """cond(X), of the centred, scaled columns."""
        return self.collinearity.cond

    @property
    def cond_gram(self) -> float:
        """cond(XᵀX), which the normal equations and gradient descent meet."""
        return self.cond**2

    def __getitem__(self, name: str) -> SolverResult:
        return {row.name: row for row in self.rows}[name]

    def to_dict(self) -> dict[str, Any]:
        """Plain data that strict JSON can hold: a number that is not finite becomes None."""

        def plain(value: Any) -> Any:
            return None if isinstance(value, float) and not math.isfinite(value) else value

        def of_row(row: SolverResult) -> dict[str, Any]:
            fields = {each.name: plain(getattr(row, each.name)) for each in dataclasses.fields(row)}
            fit = fields.pop("fit")
            model = {name: fit and np.asarray(getattr(fit, name)).tolist() for name in ("coef", "intercept")}
            return fields | model | {"status": row.status.name, "optimality": fit and plain(float(fit.optimality))}

        names = self.collinearity.feature_names
        facts = {name: plain(getattr(self, name)) for name in ("lam", "l1_ratio", "cond", "cond_gram", "explanation")}
        return facts | {
            "feature_names": names and list(names),
            "best": self.best.name,
            "rows": [*map(of_row, self.rows)],
        }

    def __repr__(self) -> str:
        header = "solver", "status", "above best", "coef distance", "prediction distance", "steps", "ms", "compile ms"
        cells = [header, *map(_cells, self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        table = [
            "  ".join(f"{cell:{'<' if j < 2 else '>'}{widths[j]}}" for j, cell in enumerate(line)).rstrip()
            for line in cells
        ]
        facts = [
            f"Best objective: {self.best.objective:.10g} ({self.best.name}). Distances are relative to that fit.",
            f"cond(X) = {self.cond:.3g}, cond(XᵀX) = {self.cond_gram:.3g}, with the columns scaled.",
        ]
        paragraphs = (textwrap.fill(line, 100) for line in self.explanation.splitlines())
        return encodable("\n".join([*table, "", *facts, *paragraphs]))


def _cells(row: SolverResult) -> tuple[str, ...]:
    distances = (f"{each:.1e}" for each in (row.excess, row.coef_distance, row.prediction_distance))
    numbers = *distances, str(row.n_iter or "-"), f"{1e3 * row.seconds:.1f}", f"{1e3 * row.compile_seconds:.0f}"
    return row.name, row.status.name.lower().replace("_", " "), *(numbers if row.fit else ["-"] * len(numbers))


def explain(rows: list[SolverResult], best: SolverResult, collinearity: Collinearity, penalised: bool) -> str:
    def names(chosen: list[SolverResult]) -> str:
        return ", ".join(repr(row.name) for row in chosen)

    apart = [row for row in rows if max(row.coef_distance, row.prediction_distance) > _SAME]
    # Far apart in coefficients and close in predictions: the difference lies where the columns cancel.
    cancelling = [
        row for row in apart if collinearity.dependencies and row.coef_distance > 30 * row.prediction_distance
    ]
    unfinished = [row for row in apart if row not in cancelling and row.status == Status.NOT_CONVERGED]
    loose = [row for row in apart if row not in cancelling + unfinished]
    lines = []
    if not apart:
        worst = max(row.coef_distance for row in rows if row.fit)
        who = "The solvers that finished" if any(row.failure for row in rows) else "All solvers"
        lines.append(f"{who} agree: their coefficients are within {worst:.0e} of the best fit's.")
    if unfinished:
        lines.append(
            f"Not converged yet: {names(unfinished)}. More steps, or a better learning rate, would close the gap."
        )
    if loose:
        lines.append(f"Stopped at the tolerance, a little short of the best fit: {names(loose)}.")
    if cancelling:
        lines.append(
            f"The data cannot tell some columns apart, so the coefficients of {names(cancelling)} differ from those "
            f"of {best.name!r} far more than the predictions do."
        )
    if collinearity.dependencies:
        single = best.fit is not None and best.fit.coef.ndim == 1
        lines.append(collinearity.describe(np.asarray(best.fit.coef) if best.fit and single else None))
        lines += ["The penalty settles what the data leaves open."] * bool(penalised)
    return "\n".join(lines + [f"{row.name!r} failed: {row.failure}." for row in rows if row.failure])
