"""Paths, CV, training and residuals. Each plot draws on `ax`, or a new figure, and returns the axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from jaxreg import Comparison, CrossValidation, Fit, Inference, Path

_LABELLED = 10  # matplotlib has ten colours
_LABEL_LENGTH = 32
_DOTTED, _DIVERGING = 200, 6  # steps of a trajectory that are marked; and that are drawn, if it runs away
_MARKED, _MOST_POINTS = 3, 2000  # rows that are numbered; and that are drawn as separate shapes
__all__ = ["plot_cv", "plot_leverage", "plot_loss", "plot_path", "plot_qq", "plot_trajectories"]

_GUIDE: dict[str, Any] = {"color": "0.3", "linewidth": 1}


def plot_path(
    path: Path,
    ax: Axes | None = None,
    *,
    names: Sequence[str] | None = None,
    scale: ArrayLike | None = None,
    lam: float | None = None,
) -> Axes:
    """Each coefficient against λ, with the ten largest named.

    Args:
        path: From `jaxreg.path`, for one target.
        ax: The matplotlib axes to draw on. None makes a new figure.
        names: For the columns, in place of those that were fitted.
        scale: (p,) the columns' sd, to compare coefficients in different units.
        lam: A λ to mark.

    Returns:
        The axes.

    Raises:
        ValueError: If the path has several targets.
    """
    from jaxreg.checks.labels import chosen, in_column_order

    order = np.argsort(path.lams)
    lams, coef = np.asarray(path.lams)[order], np.asarray(path.coef)[order]
    if coef.ndim != 2:
        raise ValueError("plot_path draws one target; fit the path to one column of y")
    coef = coef if scale is None else coef * np.asarray(in_column_order(scale, path.feature_names, "scale"))
    given = () if names is None else list(map(str, names))
    names = given or chosen(path.feature_names) or [f"x{j}" for j in range(coef.shape[1])]
    size = np.abs(coef).sum(axis=0)
    ranked = np.argsort(-size, kind="stable")[: np.count_nonzero(size)]
    largest, rest = ranked[:_LABELLED], ranked[_LABELLED:]

    from matplotlib.collections import LineCollection

    ax = _axes(ax)
    _lam_axis(ax, lams)
    curves = [np.column_stack([lams, coef[:, j]]) for j in rest]
    ax.add_collection(LineCollection(curves, colors="0.8", linewidths=0.8, zorder=1, rasterized=len(rest) > 200))
    lines = {names[j]: ax.plot(lams, coef[:, j])[0] for j in largest}
    if lam is not None:
        lines[f"λ = {lam:.3g}"] = ax.axvline(lam, linestyle="--", **_GUIDE)
    ax.set_ylabel("coefficient" if scale is None else "coefficient × sd")
    _legend(ax, lines, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def plot_cv(cv: CrossValidation, ax: Axes | None = None) -> Axes:
    """Held-out error against λ, with a band of one standard error and the two chosen values of λ.

    Args:
        cv: From `jaxreg.cross_validate`, without `per_target`.
        ax: The matplotlib axes to draw on. None makes a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If each target has its own λ.
    """
    order = np.argsort(cv.lams)
    lams, mean, error = (np.asarray(values)[order] for values in (cv.lams, cv.mean_error, cv.std_error))
    if mean.ndim != 1:
        raise ValueError("plot_cv draws one curve; cross-validate without a λ per target")
    ax = _axes(ax)
    _lam_axis(ax, lams)
    artists = {
        "mean over held-out rows": ax.plot(lams, mean)[0],
        "± one standard error": ax.fill_between(lams, mean - error, mean + error, alpha=0.2, linewidth=0),
        f"lam_min = {float(cv.lam_min):.3g}": ax.axvline(float(cv.lam_min), linestyle="--", **_GUIDE),
        f"lam_1se = {float(cv.lam_1se):.3g}": ax.axvline(float(cv.lam_1se), linestyle=":", **_GUIDE),
    }
    if mean.max() > 100 * mean.min() > 0:
        ax.set_yscale("log")
    ax.set_ylabel("mean held-out error")
    _legend(ax, artists)
    return ax


def plot_loss(
    fits: Fit | Mapping[str, Fit],
    ax: Axes | None = None,
    *,
    optimum: float | None = None,
    excess: bool = False,
) -> Axes:
    """The objective against the step.

    Args:
        fits: One result of `train`, or several by name.
        ax: The matplotlib axes to draw on. None makes a new figure.
        optimum: The least value of the objective, to mark.
        excess: Whether to draw the height above `optimum`, on a log scale.

    Returns:
        The axes.

    Raises:
        ValueError: If a fit has no `loss_history`, or `excess` has no `optimum`.
    """
    if excess and optimum is None:
        raise ValueError("excess=True needs the optimum")
    named = fits if isinstance(fits, Mapping) else {"objective": fits}
    if any(fit.loss_history is None for fit in named.values()):
        raise ValueError("plot_loss needs a loss history, which only train records")
    ax = _axes(ax)
    lines = {}
    for name, fit in named.items():
        loss = np.asarray(fit.loss_history)
        if excess:  # below the rounding of the objective, the height is noise
            loss = np.maximum(loss - optimum, np.finfo(loss.dtype).eps * np.abs(loss[:1]))
        lines[name] = ax.plot(np.arange(1, len(loss) + 1), loss)[0]
    if excess:
        ax.set_yscale("log")
    elif optimum is not None:
        lines[f"optimum = {optimum:.6g}"] = ax.axhline(optimum, linestyle="--", **_GUIDE)
    ax.set(xscale="log", xlabel="step", ylabel="objective − optimum" if excess else "objective")
    _legend(ax, lines)
    return ax


def plot_trajectories(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """Each optimiser's steps on the contours of the objective, with the exact solution marked.

    The axes are the two coefficients, or for one column its coefficient and the intercept. With more columns they are
    two eigenvectors of the Hessian, through the solution: a steep one, and a flat one along which descent is slow.

    Args:
        comparison: From `jaxreg.compare` with `trajectories=True`.
        ax: The matplotlib axes to draw on. None makes a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If the comparison has no trajectories.
    """
    if (contours := getattr(comparison, "contours", None)) is None:
        raise ValueError("plot_trajectories needs the result of compare(..., trajectories=True)")
    ax, x, y = _axes(ax), contours.x, contours.y
    if (highest := contours.excess.max()) > 0:
        ax.contour(x, y, contours.excess, highest / 2.0 ** np.arange(14, 0, -1), colors="0.8", linewidths=0.7)
    lines = {}
    for order, (name, points) in enumerate(contours.trajectories.items()):
        row = comparison[name]
        # Earlier lines are wider, so that runs which take the same way all show.
        width = 1 + 1.2 * (len(contours.trajectories) - 1 - order) / max(len(contours.trajectories) - 1, 1)
        across, up = points[: _DIVERGING + 1 if row.failure else None].T
        [line] = ax.plot(across, up, "o-", alpha=0.85, lw=width, markersize=1.5 + width, markevery=slice(_DOTTED))
        ax.scatter(across[0], up[0], s=45, facecolors="white", edgecolors="0.3", zorder=3)
        if not row.failure:
            ax.scatter(across[-1], up[-1], s=35, marker="s", color=line.get_color(), zorder=3)
        lines[f"{name}: {'diverged' if row.failure else f'{row.n_iter:,} step' + 's' * (row.n_iter != 1)}"] = line
    best = comparison.best
    star = ax.plot(*contours.optimum, "k*", markersize=12, markeredgecolor="white", markeredgewidth=0.5, zorder=4)[0]
    lines["closed form" if best.kind == "closed form" else f"optimum, by {best.name}"] = star
    ax.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))
    ax.set_xlabel(contours.labels[0], parse_math=False)
    ax.set_ylabel(contours.labels[1], parse_math=False)
    _legend(ax, lines, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def plot_qq(table: Inference, ax: Axes | None = None, *, target: int | None = None) -> Axes:
    """The standardised residuals against normal quantiles, with the three largest numbered by their row.

    Normal noise follows the diagonal. Rows of weight 0 or of leverage 1 are left out, and a row with a frequency
    weight is drawn once, at the middle of its copies.

    Args:
        table: From `jaxreg.inference`, on rows.
        ax: The matplotlib axes to draw on. None makes a new figure.
        target: The position of one of several targets.

    Returns:
        The axes.

    Raises:
        ValueError: If the table has no rows or no residuals, or `target` does not pick one of its targets.
    """
    from scipy.special import ndtri

    rows, residuals, _, copies = _diagnostics(table, target)
    order = np.argsort(residuals)
    rows, residuals, copies = rows[order], residuals[order], copies[order]
    quantiles = ndtri((copies.cumsum() - copies / 2) / copies.sum())
    ax = _axes(ax)
    _points(ax, quantiles, residuals, rows, abs(residuals))
    ax.axline((0, 0), slope=1, linestyle="--", **_GUIDE)
    ax.set(xlabel="normal quantile", ylabel="standardised residual")
    return ax


def plot_leverage(table: Inference, ax: Axes | None = None, *, target: int | None = None) -> Axes:
    """The standardised residuals against leverage, with the three rows of largest Cook's distance numbered.

    For least squares, curves mark the distances 0.5 and 1 where they are in view. Rows of weight 0 are left out. So
    are those of leverage 1, which have no standardised residual, and which the title counts.

    Args:
        table: From `jaxreg.inference`, on rows.
        ax: The matplotlib axes to draw on. None makes a new figure.
        target: The position of one of several targets.

    Returns:
        The axes.

    Raises:
        ValueError: As `plot_qq` does.
    """
    rows, residuals, leverage, _ = _diagnostics(table, target)
    ax = _axes(ax)
    _points(ax, leverage, residuals, rows, residuals**2 * leverage / (1 - leverage))
    ax.axhline(0, linestyle=":", **_GUIDE)
    ax.set(xlabel="leverage", ylabel="standardised residual", xlim=(0, 1.08 * leverage.max()), ylim=ax.get_ylim())
    if alone := int((np.asarray(table.leverage) > 0.5).sum() - (leverage > 0.5).sum()):
        ax.set_title(f"{alone:,} row{'s' * (alone > 1)} of leverage 1 not shown", fontsize="small", loc="right")
    grid, lines = np.linspace(0, min(ax.get_xlim()[1], 1), 200)[1:], {}
    for distance, style in ((0.5, "--"), (1, "-")) if table.loss is None else ():
        bound = np.sqrt(distance * float(table.n_observations - table.df_residual) * (1 - grid) / grid)
        if bound[-1] < np.abs(ax.get_ylim()).max():
            curves = ax.plot(grid, np.c_[bound, -bound], style, color="C3", linewidth=1)
            lines[f"Cook's distance {distance}"] = curves[0]
    _legend(ax, lines, loc="lower left")  # the rows that matter are on the right
    return ax


def _diagnostics(table: Inference, target: int | None) -> tuple[np.ndarray, ...]:
    """The rows that have a standardised residual; and for each, that, its leverage and the observations in it."""
    if getattr(table, "residuals", None) is None:
        raise ValueError("this plot needs the result of inference on rows, which a Summary does not hold")
    residuals, leverage = np.asarray(table.standardized_residuals, float), np.asarray(table.leverage, float)
    if leverage.ndim != 1:
        raise ValueError("this plot draws one table; index those that vmap has stacked")
    residuals = residuals.reshape(len(leverage), -1)
    if (target := 0 if target is None and residuals.shape[1] == 1 else target) not in range(residuals.shape[1]):
        raise ValueError(f"this plot draws one target: pass target, from 0 to {residuals.shape[1] - 1}")
    if not len(rows := np.flatnonzero(np.isfinite(residuals[:, target]))):
        raise ValueError("no row has a standardised residual: the fit is exact, or has failed")
    are_counts = table.weight_type == "frequency" and table.weights is not None
    copies = np.asarray(table.weights, float)[rows] if are_counts else np.ones(len(rows))
    return rows, residuals[rows, target], leverage[rows], copies


def _points(ax: Axes, x: np.ndarray, y: np.ndarray, rows: np.ndarray, interest: np.ndarray) -> None:
    many = len(x) > _MOST_POINTS
    ax.plot(x, y, "o", markersize=2 if many else 4, markeredgewidth=0, alpha=0.7, rasterized=many)
    for i in np.argsort(-interest)[:_MARKED]:
        ax.annotate(str(rows[i]), (x[i], y[i]), (4, 0), textcoords="offset points", va="center", fontsize="small")


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _lam_axis(ax: Axes, lams: np.ndarray) -> None:
    ax.set_xlabel("λ")
    if lams.min() > 0:
        ax.set_xscale("log")
    elif lams.max() > 0:
        ax.set_xscale("symlog", linthresh=lams[lams > 0].min())


def _legend(ax: Axes, artists: Mapping[str, Any], **placement: Any) -> None:
    if not artists:
        return
    legend = ax.legend(artists.values(), ["-"] * len(artists), edgecolor="none", fontsize="small", **placement)
    # Names are set afterwards, as plain text: matplotlib would typeset "$a$" and hide "_a".
    for text, name in zip(legend.get_texts(), artists, strict=True):
        short = name if len(name) <= _LABEL_LENGTH else name[: _LABEL_LENGTH - 1] + "…"
        text.set(text=short, parse_math=False, usetex=False)
