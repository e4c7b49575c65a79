"""From a scanner's raw blocks to rows of the design matrix."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from jaxreg.tables.encoding import Encoding
from jaxreg.tables.training.scanner import FIRST_COLUMN, TARGET, WEIGHT, Scanner


class EncodedRows(NamedTuple):
    X: np.ndarray  # (rows, features)
    y: np.ndarray
    weights: np.ndarray | None


class Encoder:
    """Applies an encoding to a scanner's raw blocks."""

    def __init__(self, scanner: Scanner, encoding: Encoding) -> None:
        self.encoding, self._weighted = encoding, scanner.roles.weights is not None
        self.names = [name for name, _ in encoding.features()]
        if len(set(self.names)) < len(self.names):
            [(name, _)] = Counter(self.names).most_common(1)
            raise ValueError(f"two features would be named {name!r}; rename the column or the level")
        position = {name: at for at, name in enumerate([*scanner.numbers, *scanner.codes])}
        self._used = [position[column.name] for column in encoding.columns]
        self._final_codes = []
        for category in encoding.categories:
            code = {text: at for at, text in enumerate(category.levels)}
            self._final_codes.append(np.array([code[text] for text in scanner.codes[category.name]]))

    def __call__(self, raw: np.ndarray) -> EncodedRows:
        columns = raw[FIRST_COLUMN:]
        if self._final_codes or len(self._used) < len(columns):
            columns = columns[self._used]
        for at, codes in enumerate(self._final_codes, len(self.encoding.numbers)):
            columns[at] = codes[columns[at].astype(int)]
        return EncodedRows(self.encoding.matrix(columns), raw[TARGET], raw[WEIGHT] if self._weighted else None)
