"""Iterative refinement against the rows, on the semi-normal equations."""

import numpy as np

from jaxreg.core.arrays import Array, Flag, Number, absolute
from jaxreg.core.linalg import solve_factored
from jaxreg.core.threads import dot
from jaxreg.data.rows import Rows, RowVector
from jaxreg.data.sample import Sample

_EPS = float(np.finfo(float).eps)
_MAX_STEPS = 5
_EXACT_BLOCK = 2048


def refine(sample: Sample, z: Array, triangle: Array, l2: Array, error: Array, exact: Flag) -> tuple[Array, Array]:
    """Correct z (k, p), whose relative error is about `error`; returns `coef` and `intercept`.

    Plain residuals give the accuracy of QR. With `exact` they are formed to about 93 bits, and the
    result is the least-squares solution of the float64 inputs, rounded.
    """
    rows, moments, scale = sample.rows, sample.moments, sample.scale
    assert rows is not None
    # Plain residuals are taken about the origin, where less cancels; exact ones from the raw rows.
    p = len(scale)
    centre = moments.origin + moments.offset if exact else moments.offset
    coef = z / scale
    intercept = centre.y - coef @ centre.x
    enough = _EPS * 1e-6 if exact else (_EPS * error) ** 0.5
    for _ in range(_MAX_STEPS):
        sums = _exact_sums(rows, coef, intercept) if exact else plain_sums(rows, moments.origin, coef, intercept)[0]
        products, mean = sums[:, :p] / moments.weight, sums[:, p] / moments.weight
        gradient = (products - mean[:, None] * centre.x) / scale - l2 * coef * scale
        step = solve_factored(triangle, (gradient * sample.varies).T).T
        change = step * (sample.varies / scale)
        coef = coef + change
        if sample.settings.fit_intercept:
            intercept = intercept + (mean - change @ centre.x)
        if (absolute(step).max(axis=1) * error <= enough * absolute(z).max(axis=1)).all():
            break
    return coef, intercept if exact else intercept + (moments.origin.y - coef @ moments.origin.x)


def plain_sums(rows: Rows, origin: RowVector, coef: Array, intercept: Array) -> tuple[Array, Array]:
    """(m, p + 1): the weighted residuals times each column, then their sum; and (m,) their sum of squares.

    The first k rows of `coef` (m, p) are fits of y, and any others are fits of zero.
    """

    def of_span(span: Rows, _: int) -> tuple[Array, Array]:
        sums, squares = np.zeros((len(coef), coef.shape[1] + 1)), np.zeros(len(coef))
        for block, fitted in span.fitted(origin, coef, intercept):
            residual = -fitted
            residual[:, : block.y.shape[1]] += block.y
            weighted = residual if block.weights is None else residual * block.weights[:, None]
            sums[:, :-1] += dot(weighted.T, block.X)
            sums[:, -1] += weighted.sum(axis=0)
            squares += np.einsum("nm,nm->m", weighted, residual)
        return sums, squares

    sums, squares = zip(*rows.in_spans(of_span), strict=True)
    return np.sum(sums, axis=0), np.sum(squares, axis=0)


def _exact_sums(rows: Rows, coef: Array, intercept: Array) -> Array:
    """The first result of `plain_sums`, with every product and sum carried as a high and a low part."""
    p = coef.shape[1]
    model = np.concatenate([coef, intercept[:, None]], axis=1)
    total: Array = np.zeros_like(model)
    error = total
    for block in rows.blocks(size=_EXACT_BLOCK, dense=True):
        columns = np.ones((p + 1, len(block.y)))
        columns[:p] = block.X.T
        # Two slices of this many bits multiply and add up without rounding, in any order.
        bits = (52 - max(columns.shape).bit_length()) // 2
        unit = _power_of_two(columns)
        columns /= unit
        slices = _split(columns, 1.0, bits)
        fitted, fitted_low = _product(model * unit.T, 0.0, list(slices), bits)
        residual, residual_low = _two_sum(block.y.T, -fitted)
        residual, residual_low = _two_sum(residual, residual_low - fitted_low)
        if block.weights is not None:
            residual, residual_low = residual * block.weights, residual_low * block.weights
        sums, sums_low = _product(residual, residual_low, [each.T for each in slices], bits)
        total, rounding = _two_sum(total, sums * unit.T)
        error = error + rounding + sums_low * unit.T
    return total + error


def _product(left: Array, left_low: Number, right: list[Array], bits: int) -> tuple[Array, Array]:
    """(left + left_low) @ sum(right) as a high and a low part, by Ozaki's error-free splitting."""
    top, middle, rest = _split(left, _power_of_two(left), bits)
    rest += left_low
    high, low = _two_sum(top @ right[0], top @ right[1] + middle @ right[0])
    return high, low + (left @ right[2] + (middle + rest) @ right[1] + rest @ right[0])


def _split(matrix: Array, bound: Number, bits: int) -> tuple[Array, Array, Array]:
    """Three slices that add up to the matrix; the first two have `bits` bits each, counted down from `bound`."""
    pivot = bound * (1.5 * 2.0 ** (52 - bits))
    top = matrix + pivot
    top -= pivot
    rest = matrix - top
    pivot = pivot * 2.0**-bits
    middle = rest + pivot
    middle -= pivot
    rest -= middle
    return top, middle, rest


def _power_of_two(matrix: Array) -> Array:
    """The least power of two above each row's largest magnitude, as a column."""
    return np.ldexp(1.0, np.frexp(absolute(matrix).max(axis=1, keepdims=True))[1])


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)
