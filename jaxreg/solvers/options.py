"""What a solver is told: the route that `fitting.routes` chose, and where to start and stop."""

from typing import Literal, NamedTuple

from jaxreg.core.arrays import Array, Number

Solver = Literal["cholesky", "qr", "svd", "spectrum", "conjugate gradients", "cd", "fista", "cd or fista", "optax"]
Operand = Literal[
    "gram", "gram by target groups", "gram of columns", "kernel", "columns", "working set", "fixed working set", "rows"
]

DEFAULT_TOL = 1e-6
DEFAULT_MAX_ITER = 20_000
MAX_SPARSE_SQUARE = 3000  # past this side, a sparse X is quicker to iterate on than to square


class Route(NamedTuple):
    """Which algorithm solves a call, and on what. docs/architecture.md has the map."""

    solver: Solver  # "cd or fista" is settled by the platform that a traced program is compiled for
    operand: Operand
    method: str  # as the caller named it
    traced: bool

    @property
    def escalates(self) -> bool:
        """Whether the solver may go on to QR if the data turns out to be ill-conditioned."""
        return self.method == "auto"

    def __str__(self) -> str:
        return f"{self.solver} on {self.operand}"


class SolverOptions(NamedTuple):
    tol: Number = DEFAULT_TOL
    max_iter: int = DEFAULT_MAX_ITER
    start: Array | None = None  # (k, p) in the user's units
