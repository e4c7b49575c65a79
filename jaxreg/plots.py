"""Paths, cross-validation and training. Each plot draws on `ax`, or a new figure, and returns the axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from jaxreg import Comparison, CrossValidation, Fit, Path

_LABELLED = 10  # matplotlib has ten colours
_LABEL_LENGTH = 32
_DOTTED, _DIVERGING = 200, 6  # steps of a trajectory that are marked; and that are drawn, if it runs away
__all__ = ["plot_cv", "plot_loss", "plot_path", "plot_trajectories"]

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
    """
    from jaxreg.checks.labels import chosen, in_column_order

    order = np.argsort(path.lams)
    lams, coef = np.asarray(path.lams)[order], np.asarray(path.coef)[order]
    if coef.ndim != 2:
        raise ValueError("plot_path draws one target; fit the path to one column of y")
    coef = coef if scale is None else coef * np.asarray(in_column_order(scale, path.feature_names, "scale"))
    names = names or chosen(path.feature_names) or [f"x{j}" for j in range(coef.shape[1])]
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
