"""The objective on a plane through its optimum, and each optimiser's trajectory in that plane.

A model is one vector θ: the scaled coefficients z, then the bias, which is the mean prediction less the mean of y.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxreg.checks.labels import chosen
from jaxreg.comparison.suboptimality import Suboptimality
from jaxreg.fitting.problem import Problem
from jaxreg.results import Fit, Params
from jaxreg.status import DivergenceError
from jaxreg.stored import stored

MOST_COLUMNS = 2000  # the Hessian is diagonalised
_GRID = 161
_MARGIN = 0.15


@stored
@dataclass(frozen=True, eq=False)
class Contours:
    """What `plots.plot_trajectories` draws.

    Attributes:
        labels: What the two axes measure.
        x, y: (m,) the grid along each.
        excess: (m, m) the objective above the optimum; `excess[i, j]` is at `(x[j], y[i])`.
        optimum: (2,).
        trajectories: For each optimiser, (steps + 1, 2) from its start on.
    """

    labels: tuple[str, str]
    x: np.ndarray
    y: np.ndarray
    excess: np.ndarray
    optimum: np.ndarray
    trajectories: dict[str, np.ndarray]


class _Plane(NamedTuple):
    labels: tuple[str, str]
    directions: np.ndarray  # (2, p + 1) how θ moves along each axis
    projection: np.ndarray  # (2, p + 1) from θ to the axes
    optimum: np.ndarray  # (2,)


def require_drawable(problem: Problem) -> None:
    (k, p), has_intercept = problem.shape, problem.sample.settings.fit_intercept
    if k > 1 or not 2 - has_intercept <= p <= MOST_COLUMNS:
        raise ValueError(
            f"trajectories needs one target, at least two parameters and at most {MOST_COLUMNS:,} columns, "
            f"but there are {k} targets and {p:,} columns"
        )


def trajectory(problem: Problem, descend: Callable[..., Fit], options: Mapping[str, Any]) -> np.ndarray:
    """(steps + 1, p + 1): θ from the start of one run of `train` to its end, even if that is to diverge."""
    sample, init = problem.sample, options.get("init")
    if (coef := problem.start(init)) is not None and init is not None:
        visited = [Params(coef, init.intercept)]
    else:  # preconditioning centres y, so that its zero is the mean
        visited = [Params(np.zeros(problem.shape), sample.moments.y_mean * options.get("precondition", True))]
    with suppress(DivergenceError):
        descend(**options, callback=lambda _step, _objective, params: visited.append(params))
    z = np.array([np.ravel(each.coef) for each in visited], float) * sample.scale
    return np.column_stack([z, np.concatenate([np.ravel(each.intercept) for each in visited]) - sample.unscale(z)[1]])


def contours(measure: Suboptimality, best: Fit, runs: dict[str, np.ndarray], diverged: set[str]) -> Contours:
    """`runs` holds each `trajectory`. Those that `diverged` may leave the grid."""
    optimum = np.append(*measure.model(best))
    errors = {name: run - optimum for name, run in runs.items()}
    shown = np.concatenate([[0 * optimum], *(run[:2] if name in diverged else run for name, run in errors.items())])
    shown = shown[np.isfinite(shown).all(axis=1)]
    plane = _parameter_plane(measure, best) if len(optimum) <= 3 else _principal_plane(measure, optimum[:-1], shown)

    seen = shown @ plane.projection.T
    extent = np.ptp(seen, axis=0)
    # Where nothing moves along an axis, it spans the same distance in θ as the other.
    lengths = np.linalg.norm(plane.directions, axis=1)
    longest = (extent * lengths).max() or 1
    margin = np.where(extent * lengths > 1e-9 * longest, _MARGIN * extent, longest / lengths / 2)
    x, y = np.linspace(seen.min(axis=0) - margin, seen.max(axis=0) + margin, _GRID).T
    paths = {name: plane.optimum + run @ plane.projection.T for name, run in errors.items()}
    excess = measure.on_plane(best, plane.directions, np.stack(np.meshgrid(x, y), axis=-1))
    return Contours(plane.labels, x + plane.optimum[0], y + plane.optimum[1], excess, plane.optimum, paths)


def _parameter_plane(measure: Suboptimality, best: Fit) -> _Plane:
    """In the user's units: the two coefficients, or the only one and the intercept."""
    sample = measure.sample
    names = chosen(sample.settings.names) or ("x0", "x1")
    if len(scale := sample.scale) == 2:
        labels = f"coefficient of {names[0]}", f"coefficient of {names[1]}"
        return _Plane(labels, np.eye(2, 3) * scale[:, None], np.eye(2, 3) / scale[:, None], np.ravel(best.coef))
    directions = np.array([[scale[0], sample.moments.x_mean[0]], [0, 1]])
    optimum = np.append(best.coef, best.intercept)
    return _Plane((f"coefficient of {names[0]}", "intercept"), directions, np.linalg.inv(directions).T, optimum)


def _principal_plane(measure: Suboptimality, z: np.ndarray, errors: np.ndarray) -> _Plane:
    """Two eigenvectors of the Hessian: that along which the runs are slowest, and that along which they gain most.

    A quadratic is a sum of one term for each eigenvector, so a run descends these contours whatever it does along the
    others. With L1 that holds near the optimum, among the columns that it keeps.
    """
    regulariser = measure.regulariser
    kept = measure.sample.varies & ((z != 0) | (regulariser.l1 == 0))
    kept = kept if kept.sum() >= 2 else np.ones(len(z), bool)
    l2 = np.broadcast_to(regulariser.l2, z.shape)[kept]
    scale_of_hessian = np.sqrt(1 + l2)  # gives the Hessian a unit diagonal, as `train` does
    image = measure.image(np.eye(len(z))[kept])
    curvatures, vectors = np.linalg.eigh((image.T @ image + np.diag(l2)) / np.outer(scale_of_hessian, scale_of_hessian))
    squares = (errors[:, :-1][:, kept] * scale_of_hessian @ vectors) ** 2
    steepest = np.argmax(curvatures * squares.max(axis=0))
    slowest = np.argmax(np.where(np.arange(len(l2)) == steepest, -1, squares.sum(axis=0)))
    axes = sorted([slowest, steepest])
    directions, projection = np.zeros((2, 2, len(z) + 1))
    directions[:, :-1][:, kept], projection[:, :-1][:, kept] = (
        vectors.T[axes] / scale_of_hessian,
        vectors.T[axes] * scale_of_hessian,
    )
    flat, steep = (f"curvature {max(curvatures[axis], 0):.2g}" for axis in axes)
    labels = f"error along a flatter direction ({flat})", f"error along a steeper direction ({steep})"
    return _Plane(labels, directions, projection, np.zeros(2))
