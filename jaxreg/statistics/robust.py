"""The covariance of a Huber or quantile fit: the scatter of the loss's slopes, over the square of its curvature."""

import functools
from dataclasses import replace

import numpy as np

from jaxreg.core.arrays import Array
from jaxreg.data.rows import RowVector
from jaxreg.data.sample import Sample
from jaxreg.losses import NORMAL_MEDIAN
from jaxreg.solvers.options import RobustLoss
from jaxreg.statistics.basis import Basis
from jaxreg.statistics.influence import Estimator, RowResults, Sandwich, cluster_meat, clustered, residual_blocks


def read_rows(sample: Sample, loss: RobustLoss, z: Array, basis: Basis, estimator: Estimator) -> RowResults:
    """For the fit `z` (k, 1 + p). The `mse` is the square of a scale that outliers do not move."""
    cov, lags, clusters, counts, n, _ = estimator
    moments, (k, q), total = sample.moments, (len(z), len(basis.constant)), float(sample.moments.weight)
    about_fit = replace(
        moments, origin=RowVector(moments.origin.x, z[:, 0]), offset=RowVector(moments.offset.x, 0 * z[:, 0])
    )
    assert sample.rows is not None
    arguments = sample.rows, about_fit, z[:, 1:] / sample.scale, basis
    lengths, residuals, weights = map(np.concatenate, zip(*(b[1:] for b in residual_blocks(*arguments)), strict=True))
    normalised, precision = weights / total, (weights > 0) * 1.0 if counts else weights
    lower, middle, upper = np.transpose([_percentiles(each, normalised * n, [0.25, 0.5, 0.75]) for each in residuals.T])
    distances = abs(residuals - (0 if loss.q is None else middle))
    scale = np.array([_percentiles(each, normalised * n, [0.5])[0] for each in distances.T]) / NORMAL_MEDIAN
    results = RowResults(scale**2, residuals, precision / total * lengths)

    curvatures: Array
    if loss.q is None:
        slopes, curvatures = np.clip(residuals, -loss.delta, loss.delta), abs(residuals) <= loss.delta  # type: ignore[operator]
    else:
        residual_sd = np.minimum(np.asarray(sample.centred.yy) ** 0.5, (upper - lower) / 1.34)
        eps, size = np.finfo(moments.yy.dtype).eps, np.linalg.norm(z, axis=1)
        if not (residual_sd > 100 * eps * (size + normalised @ abs(residuals))).all():
            raise ValueError("half of the rows lie on the fit, so the density that standard errors need is not defined")
        curvatures = _densities(residuals, residual_sd * _bandwidth(float(loss.q), n))
        # The variance of a slope is known. Only its correlation with its neighbours' has to be estimated.
        slope_sd = (loss.q * (1 - loss.q)) ** 0.5
        # The fit passes through some rows, whose residuals are 0 however they were rounded.
        is_below = residuals < -(eps**0.5 * residual_sd + 100 * eps * size)
        slopes = loss.q - is_below if lags or clusters else np.full_like(residuals, slope_sd)
    mean = normalised @ curvatures
    if cov == "classical":
        _require_curvature(mean)
        # Huber's correction for small samples.
        inflation = 1 / n if loss.q is not None else (1 + q / n * (1 - mean) / mean) ** 2 / (n - q)
        return results._replace(covariance=inflation * (normalised @ slopes**2) / mean**2)

    meat, bread, start = Sandwich(k, q, lags), Sandwich(k, q, 0), 0
    scores, roots = slopes * (weights**0.5 * precision**0.5 / total)[:, None], (normalised[:, None] * curvatures) ** 0.5
    for coordinates, *_ in residual_blocks(*arguments):
        part, start = slice(start, start + len(coordinates)), start + len(coordinates)
        bread.add(coordinates, roots[part])
        if clusters is None:
            used = weights[part] > 0  # a dropped row takes up no time
            meat.add(coordinates[used], scores[part][used])
    _require_curvature(np.linalg.eigvalsh(hessian := bread.finish())[:, 0] / mean)
    inverse = np.linalg.inv(hessian)
    if clusters is None:
        scatter = meat.finish()
    else:
        scatter = clustered(functools.partial(cluster_meat, sample.rows, basis), slopes, weights, total, estimator)
    return results._replace(covariance=inverse @ scatter @ inverse)


def _require_curvature(least: Array) -> None:
    if not (least > 1e-10).all():
        raise ValueError("too few rows are near the fit to settle the variance of every coefficient")


def _percentiles(values: Array, counts: Array, probabilities: list[float]) -> Array:
    """As `np.quantile` would give them for each value repeated by its count."""
    order = np.flatnonzero(counts)
    order = order[np.argsort(values[order])]
    ends = np.cumsum(counts[order])
    below, fraction = np.divmod((ends[-1] - 1) * np.array(probabilities), 1)
    low, high = (values[order[np.searchsorted(ends[:-1], below + step)]] for step in (0.5, 1.5))
    return low + fraction * (high - low)


def _bandwidth(q: float, n: float) -> float:
    """Hall and Sheather's, in sds of normal residuals."""
    from scipy.special import ndtri

    z = ndtri(q)
    width = (1.5 * ndtri(0.975) ** 2 * np.exp(-(z**2)) / (2 * np.pi * (2 * z**2 + 1) * n)) ** (1 / 3)
    while width >= min(q, 1 - q):
        width /= 2
    return ndtri(q + width) - ndtri(q - width)


def _densities(residuals: Array, width: Array) -> Array:
    """Each row's term of the density at zero, by Epanechnikov's kernel."""
    return 0.75 / width * np.maximum(1 - (residuals / width) ** 2, 0)
