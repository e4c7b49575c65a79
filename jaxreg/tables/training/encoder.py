"""From a scanner's raw blocks to rows of the design matrix."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from jaxreg.tables.encoding import Encoding
from jaxreg.tables.matrices import UNSEEN
from jaxreg.tables.training.scanner import FIRST_COLUMN, TARGET, WEIGHT, Scanner


class EncodedRows(NamedTuple):
    X: Any  # (rows, features), in NumPy unless it was allowed to be sparse
    y: np.ndarray
    weights: np.ndarray | None


class Encoder:
    """Applies an encoding to a scanner's raw blocks."""

    def __init__(self, scanner: Scanner, encoding: Encoding) -> None:
        self.encoding, self._weighted = encoding, scanner.roles.weights is not None
        self.names = [feature.name for feature in encoding.features()]
        if len(set(self.names)) < len(self.names):
            [(name, _)] = Counter(self.names).most_common(1)
            raise ValueError(f"two features would be named {name!r}; rename the column or the level")
        position = {name: at for at, name in enumerate([*scanner.numbers, *scanner.codes])}
        self._used = [position[column.name] for column in encoding.columns]
        self._final_codes = []
        for category in encoding.categories:
            code = {text: at for at, text in enumerate(category.levels)}
            self._final_codes.append(np.array([code.get(text, UNSEEN) for text in scanner.codes[category.name]]))

    def __call__(self, raw: np.ndarray, may_be_sparse: bool = False) -> EncodedRows:
        return EncodedRows(self.features(raw, may_be_sparse), raw[TARGET], raw[WEIGHT] if self._weighted else None)

    def features(self, raw: np.ndarray, may_be_sparse: bool) -> Any:
        return self.encoding.matrix(self.recoded(raw), may_be_sparse)

    def recoded(self, raw: np.ndarray) -> np.ndarray:
        """The encoding's columns, with its codes for the levels."""
        columns = raw[FIRST_COLUMN:]
        if self._final_codes or self._used != list(range(len(columns))):
            columns = columns[self._used]
        for at, codes in enumerate(self._final_codes, len(self.encoding.numbers)):
            columns[at] = codes[columns[at].astype(int)]
        return columns
