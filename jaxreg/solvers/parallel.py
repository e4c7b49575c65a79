"""How many folds or targets of one concrete sample to solve at once."""

from jaxreg.checks.labels import is_sparse
from jaxreg.core.execution import has_cpu
from jaxreg.data.sample import Sample

_LEAST_WORK = 2**19  # numbers read in a pass at each λ; below it, threads mostly wait for Python's lock
_MOST_NUMBERS = 2**26  # that the threads may hold between them, beyond two threads' worth


def most_threads(sample: Sample, lams: int) -> int:
    """Each solve may hold a matrix the size of the Gram matrix, or of the rows if it reads those."""
    rows = sample.rows
    if not has_cpu() or (rows is not None and not rows.on_host):
        return 1
    size = len(sample.scale) ** 2
    if rows is not None and sample.by_columns:
        size = rows.X.nnz if is_sparse(rows.X) else rows.X.size
    return 1 if size * lams < _LEAST_WORK or size > _MOST_NUMBERS else max(2, _MOST_NUMBERS // (4 * size))
