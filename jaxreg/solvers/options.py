"""What a solver is told: the route that `fitting.routes` chose, and where to start and stop."""

from typing import Literal, NamedTuple

from jaxreg.core.arrays import Array, Number

Solver = Literal[
    "cholesky", "qr", "svd", "spectrum", "conjugate gradients", "cd", "fista", "cd or fista", "optax", "newton",
    "interior point", "admm",
]  # fmt: skip
Operand = Literal[
    "gram", "gram by target groups", "gram of columns", "kernel", "columns", "working set", "fixed working set", "rows"
]

DEFAULT_TOL = 1e-6
DEFAULT_MAX_ITER = 20_000
MAX_SPARSE_SQUARE = 3000  # past this side, a sparse X is quicker to iterate on than to square
MAX_ROBUST_SQUARE = 5000  # the most unknowns in a step of a Huber or quantile fit


class Route(NamedTuple):
    """Which algorithm solves a call, and on what. docs/architecture.md has the map."""

    solver: Solver  # "cd or fista" is settled by the platform that a traced program is compiled for
    operand: Operand
    method: str  # as the caller named it
    traced: bool

    @property
    def escalates(self) -> bool:
        """Whether the solver may go on to QR if the data turns out to be ill-conditioned."""
        return self.method == "auto" and self.solver != "admm"

    def __str__(self) -> str:
        return f"{self.solver} on {self.operand}"


class RobustLoss(NamedTuple):
    """The pinball loss or Huber's, as their solvers take them. Just one field is set."""

    q: Array | None = None  # one number, or (L,) with one for each λ
    delta: Array | None = None  # one number, or (k,): where Huber's loss bends
    ratio: Array | None = None  # or that as a multiple of the median absolute residual


class SolverOptions(NamedTuple):
    tol: Number = DEFAULT_TOL
    max_iter: int = DEFAULT_MAX_ITER
    start: Array | None = None  # (k, p) in the user's units
    loss: RobustLoss | None = None  # None for squared loss
