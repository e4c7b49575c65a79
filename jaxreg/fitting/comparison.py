"""Solve one problem in every way that applies, and say why the answers differ."""

import dataclasses
import functools
import math
import textwrap
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxreg.arrays import Array, precise
from jaxreg.data.sample import Sample
from jaxreg.fitting import closed_form
from jaxreg.fitting.collinearity import Collinearity, diagnose
from jaxreg.fitting.l1 import elastic_net
from jaxreg.fitting.problem import prepare
from jaxreg.fitting.training import train
from jaxreg.frames import is_sparse
from jaxreg.results import Fit
from jaxreg.status import DivergenceError, JaxregWarning, Status

DEFAULT_OPTIMIZERS = ("gd", "accelerated", "adam")
_RUN_OPTIONS = ("optimizer", "learning_rate", "batch_size", "key", "init", "precondition", "tol", "max_iter")
_SAME = 1e-4  # relative distance up to which two answers count as one


@dataclass(frozen=True, eq=False)
class SolverResult:
    """One solver's row. If it diverged or refused, `fit` is None, the numbers are NaN and `failure` says why."""

    name: str
    kind: str  # "closed form", "proximal" or "descent"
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


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` found. It prints as a table, and `comparison["adam"]` is that row."""

    rows: tuple[SolverResult, ...]
    best: SolverResult
    lam: float
    l1_ratio: float
    collinearity: Collinearity
    explanation: str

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
        return "\n".join([*table, "", *facts, *(textwrap.fill(line, 100) for line in self.explanation.splitlines())])


def _cells(row: SolverResult) -> tuple[str, ...]:
    distances = (f"{each:.1e}" for each in (row.excess, row.coef_distance, row.prediction_distance))
    numbers = *distances, str(row.n_iter or "-"), f"{1e3 * row.seconds:.1f}", f"{1e3 * row.compile_seconds:.0f}"
    return row.name, row.status.name.lower().replace("_", " "), *(numbers if row.fit else ["-"] * len(numbers))


@precise
def compare(
    X: Any,
    y: Any = None,
    lam: Any = 0.0,
    l1_ratio: Any = 0.0,
    *,
    optimizers: Mapping[str, Any] | Iterable[str] | None = None,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: Any = True,
    penalty_factor: Any = None,
) -> Comparison:
    """Run the closed forms, or with L1 the proximal solvers, and then `train` with each of `optimizers`.

    `optimizers` lists names that `train` knows, or maps your own names to an optimiser or to a dict of
    `train`'s options, such as `{"slow": {"optimizer": "gd", "learning_rate": 0.01, "max_iter": 50}}`.
    Each solver runs twice, to time it apart from its compilation. One that fails gets a row that says so.
    """
    options = {
        "fit_intercept": fit_intercept,
        "sample_weight": sample_weight,
        "standardize": standardize,
        "penalty_factor": penalty_factor,
    }
    problem = prepare(X, y, **options)  # type: ignore[arg-type]
    lam, l1_ratio = problem.option(lam, "lam"), problem.option(l1_ratio, "l1_ratio", most=1)
    if problem.traced:
        raise ValueError("compare times its solvers, so it cannot run under a JAX transform")
    sample, runs = problem.sample.by_shorter_side(), _read_optimizers(optimizers)
    yardstick = _Yardstick(sample, lam, l1_ratio)

    methods: tuple[str, ...]
    if lam * l1_ratio > 0:
        solve = functools.partial(elastic_net, X, y, lam, l1_ratio, **options)
        kind, methods = "proximal", ("cd", "fista")
    else:
        solve = functools.partial(closed_form.ridge, X, y, lam, **options)
        wide_and_sparse = sample.by_columns and sample.rows and is_sparse(sample.rows.X)
        kind, methods = "closed form", ("auto", "normal") if wide_and_sparse else closed_form.METHODS
    if taken := set(runs) & set(methods):
        raise ValueError(f"optimizers cannot use the name {taken.pop()!r}, which is that of a solver")
    rows = [_timed(method, kind, functools.partial(solve, method=method)) for method in methods]
    descend = functools.partial(train, X, y, lam, l1_ratio, **options)
    rows += [_timed(name, "descent", functools.partial(descend, **run)) for name, run in runs.items()]

    rows, best = yardstick.measure(rows)
    collinearity = diagnose(sample, yardstick.r)
    explanation = _explain(rows, best, collinearity, penalised=lam > 0)
    return Comparison(tuple(rows), best, float(lam), float(l1_ratio), collinearity, explanation)


def _read_optimizers(optimizers: Any) -> dict[str, dict[str, Any]]:
    """`train`'s options for each name."""
    if not isinstance(optimizers, Mapping):
        names = DEFAULT_OPTIMIZERS if optimizers is None else optimizers
        names = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        if not all(isinstance(name, str) for name in names):
            raise ValueError('optimizers must be a list of names, or a dict such as {"my adam": optax.adam(0.1)}')
        optimizers = {name: name for name in names}
    runs = {
        str(name): dict(run) if isinstance(run, Mapping) else {"optimizer": run} for name, run in optimizers.items()
    }
    for name, run in runs.items():
        if unknown := set(run) - set(_RUN_OPTIONS):
            raise ValueError(
                f"optimizers[{name!r}] cannot set {unknown.pop()!r}: choose from {', '.join(_RUN_OPTIONS)}"
            )
    return runs


def _timed(name: str, kind: str, solve: Callable[[], Fit]) -> SolverResult:
    times = [time.perf_counter()]
    try:
        with warnings.catch_warnings(action="ignore", category=JaxregWarning):  # the status says the same
            for _ in range(2):
                fit = solve()
                times.append(time.perf_counter())
    except DivergenceError as error:
        return SolverResult(name, kind, Status.DIVERGED, failure=str(error))
    except ValueError as error:
        if kind != "closed form" or name not in ("qr", "normal"):  # "auto" has accepted the same input before these
            raise
        return SolverResult(name, kind, Status.SINGULAR, failure=str(error))
    first, second = np.diff(times).tolist()
    status, n_iter = Status(int(fit.status)), int(fit.n_iter)
    return SolverResult(
        name, kind, status, n_iter=n_iter, seconds=second, compile_seconds=max(first - second, 0.0), fit=fit
    )


class _Model(NamedTuple):
    z: Array  # (k, p)
    level: Array  # (k,) the mean prediction, less the mean of y


class _Yardstick:
    """Measures fits by their differences, so that an excess far below the objective's rounding is still seen."""

    def __init__(self, sample: Sample, lam: Array, l1_ratio: Array) -> None:
        self.sample, self.l1, self.l2 = (
            sample,
            lam * l1_ratio * sample.l1_weights,
            lam * (1 - l1_ratio) * sample.l2_weights,
        )
        if sample.by_columns and (rows := sample.rows):
            weights = np.ones(len(rows.y)) if rows.weights is None else rows.weights
            self.r, self.root = None, np.sqrt(weights / weights.sum())[:, None]
            self.y, self.rss = (rows.y - sample.moments.y_mean) * self.root, 0.0
        else:
            self.r, self.y, rss = sample.factor()
            self.rss = rss.sum()

    def image(self, z: Array) -> Array:
        """The centred predictions, in coordinates whose squares add up to the weighted mean square."""
        if self.r is not None:
            return self.r @ z.T
        assert self.sample.rows is not None
        coef = (z / self.sample.scale).T
        return (self.sample.rows.X @ coef - self.sample.moments.x_mean @ coef) * self.root

    def model(self, fit: Fit) -> _Model:
        z = np.atleast_2d(np.asarray(fit.coef, float)) * self.sample.scale
        return _Model(z, np.asarray(fit.intercept, float) - self.sample.unscale(z)[1])

    def rise(self, start: _Model, end: _Model) -> float:
        """The objective at `end`, less that at `start`."""
        change, middle = end.z - start.z, (end.z + start.z) / 2
        loss = (self.image(change) * (self.image(middle) - self.y)).sum() + (end.level**2 - start.level**2).sum() / 2
        return float(loss + (self.l1 * (abs(end.z) - abs(start.z)) + self.l2 * change * middle).sum())

    def measure(self, rows: list[SolverResult]) -> tuple[list[SolverResult], SolverResult]:
        """The rows with their distances from the best, and that row: the first that ties with the lowest."""
        models = {i: self.model(row.fit) for i, row in enumerate(rows) if row.fit}
        variance, rises = self.sample.moments.yy.sum(), {i: self.rise(models[0], each) for i, each in models.items()}
        winner = next(i for i, rise in rises.items() if rise <= min(rises.values()) + np.finfo(float).eps * variance)
        best = models[winner]
        penalty = (self.l1 * abs(best.z) + self.l2 * best.z**2 / 2).sum()
        lowest = float((((self.y - self.image(best.z)) ** 2).sum() + self.rss + best.level @ best.level) / 2 + penalty)

        measured = list(rows)
        for i, model in models.items():
            excess, change = max(self.rise(best, model), 0.0), model.z - best.z
            squares = (self.image(change) ** 2).sum() + ((model.level - best.level) ** 2).sum()
            measured[i] = dataclasses.replace(
                rows[i],
                objective=lowest + excess,
                excess=excess,
                coef_distance=float(np.linalg.norm(change) / (np.linalg.norm(best.z) or variance**0.5 or 1)),
                prediction_distance=float((squares / (variance or 1)) ** 0.5),
            )
        return measured, measured[winner]


def _explain(rows: list[SolverResult], best: SolverResult, collinearity: Collinearity, penalised: bool) -> str:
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
