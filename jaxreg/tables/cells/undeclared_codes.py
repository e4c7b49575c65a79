"""Values such as -999 that look like a code for a missing value, but were not declared as one."""

import math
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

_SAMPLE_CELLS, _FEWEST_ROWS = 1 << 18, 500
_USUAL_CODE = re.compile(r"-9|-?(9+[7-9](\.9+)?|777+|888+|3276[78]|65535|214748364[78]|.*e\+[3-9]\d+)")
_MOST_CODES = 4  # at either end of a column
_REPEATS = 3  # a value that occurs this often is not a lone outlier


class CodeCheck:
    """Looks for undeclared codes in the least and greatest value of each column, and a sample of the rest."""

    def __init__(self, names: Sequence[str | None]) -> None:
        """`names` has None for a column to pass over."""
        self._names = names
        self._low, self._high = np.full((2, len(names)), np.nan)
        self._sample, self._sampled_fraction, self._rows = np.empty((len(names), 0)), 1.0, 0

    def add(self, values: np.ndarray) -> None:
        """`values` is (columns, rows), with NaN where missing."""
        self._low = np.fmin(self._low, np.fmin.reduce(values, axis=1, initial=np.nan))
        self._high = np.fmax(self._high, np.fmax.reduce(values, axis=1, initial=np.nan))
        self._rows += values.shape[1]
        while self._sampled_fraction * self._rows > max(_SAMPLE_CELLS // max(len(values), 1), _FEWEST_ROWS):
            self._sample, self._sampled_fraction = self._subsampled(self._sample, 0.5), self._sampled_fraction / 2
        self._sample = np.hstack([self._sample, self._subsampled(values, self._sampled_fraction)])

    def ranges(self) -> dict[str, tuple[float, float]]:
        ends = zip(self._low.tolist(), self._high.tolist(), strict=True)
        return {name: each for name, each in zip(self._names, ends, strict=True) if name}

    def findings(self, is_real: Callable[[str, float], bool]) -> tuple[str, list[str]] | None:
        """What looks like a code and is not known to be real: a sentence, and the items that would declare it."""
        found = []
        for name, values, *ends in zip(self._names, self._sample, self._low, self._high, strict=True):
            # In a range as narrow as -1 to 2, no value can stand apart from the others.
            if name and ends[1] - ends[0] > 3 and any(map(_could_be_code, ends)):
                values = np.append(values[~np.isnan(values)], [end for end in ends if end not in values])
                found += [(name, code, rest) for code, rest in _suspects(values) if not is_real(name, float(code))]
        if not found:
            return None
        name, code, rest = found[0]
        sentence = (
            f"{code} in column {name!r} looks like a code for a missing value, since the other values run from "
            f"about {rest[0]:g} to {rest[-1]:g}" + f" (and {len(found) - 1:,} more like it)" * (len(found) > 1)
        )
        items = (code if len(found) > 2 * _MOST_CODES else f"{name}={code}" for name, code, _ in found)
        return sentence, list(dict.fromkeys(items))

    def _subsampled(self, values: np.ndarray, fraction: float) -> np.ndarray:
        if fraction == 1:
            return values
        rows = values.shape[1]
        return values[:, np.random.default_rng(self._rows).choice(rows, math.ceil(fraction * rows), replace=False)]


def _suspects(column: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Each value that stands apart as a code does, with the sorted distinct values that do not."""
    values, counts = np.unique(column, return_counts=True)
    low, high = (_codes_at_start(each) for each in (values, values[::-1][values[::-1] > 0]))
    rest, rest_counts = values[low : len(values) - high], counts[low : len(values) - high]
    if len(rest) < 2:
        return
    for at in [*range(low), *range(len(values) - high, len(values))]:
        value, count = values[at], counts[at]
        apart = _is_far(value, count, rest if at < low else rest[::-1])
        if value < 0 <= rest[0] and len(rest) > 3:
            apart |= _is_odd_negative(value, int(counts[:low].min()), rest, rest_counts)
        is_price = value > 0 and all(_written(each).endswith("99") for each in rest[-2:])  # 499, 599, 999
        if apart and not is_price:
            yield _written(value), rest


def _is_far(value: float, count: int, rest: np.ndarray) -> bool:
    """`rest` has the other distinct values, the nearest first."""
    gap, span = abs(rest[0] - value), abs(rest[-1] - rest[0])
    if count < _REPEATS and not _is_usual(value):
        return False
    if len(rest) < 10:
        return gap > 5 * span
    # Real values thin out as they near a cap. Before a code they are dense, and then stop.
    abrupt = count >= _REPEATS and gap > span / 2 and gap > 5 * abs(rest[3] - rest[0])
    return abrupt or gap > (2 if count >= _REPEATS else 3) * span


def _is_odd_negative(value: float, count: int, rest: np.ndarray, rest_counts: np.ndarray) -> bool:
    """Whether a negative is out of place below values of zero or more, however small the gap."""
    if count < _REPEATS:
        return value <= -99 and _is_usual(value)
    gap, steps = rest[0] - value, np.diff(rest)
    if count > 3 * (rest_counts[:3].max() + 2):
        return True
    if value == -1 or _is_usual(value):
        return not (rest[0] <= -value and gap <= steps[0] <= 10 * gap)  # as in -1, 0, 1 or -1, 1, 3
    return gap > 5 * np.median(steps)


def _codes_at_start(values: np.ndarray) -> int:
    first = values[:_MOST_CODES]
    return next((at for at, value in enumerate(first) if not _could_be_code(value)), len(first))


def _could_be_code(value: float) -> bool:
    return (value < 0 and value.is_integer()) or _is_usual(value)


def _is_usual(value: float) -> bool:
    return bool(_USUAL_CODE.fullmatch(_written(value)))


def _written(value: float) -> str:
    """Seven digits hide the rounding of a code such as -99.9 that was kept as float32."""
    return str(float(value)).removesuffix(".0") if value.is_integer() else f"{value:#.7g}".rstrip("0")
