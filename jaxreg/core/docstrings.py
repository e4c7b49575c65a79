"""The description of each option that several functions share, written once and added to their docstrings."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T", bound=Callable[..., Any])

SHARED = {
    "X": "(n, p) columns: a NumPy or JAX array, a data frame or a SciPy sparse matrix; (n,) is one column. "
    "A `Summary` stands for both X and y.",
    "y": "(n,) target, or (n, k) for k targets, each of which gets its own coefficients.",
    "lam": "The strength of the penalty, 0 or more. It is set against the mean loss, so does not grow with n.",
    "lams": "An array of values of `lam`, whose order is kept, or how many to choose from the data.",
    "l1_ratio": "The share of `lam` that goes to the L1 norm, or to `penalty`. The rest goes to ‖β‖²/2.",
    "penalty": "A `jaxreg.penalties.Penalty` to take the place of the L1 norm.",
    "penalty_factor": "(p,) multiplier fⱼ of each column's penalty; 0 leaves a column unpenalised, and infinity "
    "leaves it out. A dict or a Series is matched to the columns by name.",
    "penalty_matrix": "(m, p) matrix D, dense or sparse and of any rank, which makes the penalty lam·‖Dβ‖²/2. β is "
    "then in the units of X, whatever `standardize` says. It is for ridge with squared loss alone.",
    "relax": "Whether to blend each fit with least squares on its non-zero columns, as gamma·fit + (1 − gamma)·least "
    "squares, and choose gamma with `lam`. True tries 1, 0.75, 0.5, 0.25 and 0; or give the values to try.",
    "positive": "Whether to keep every coefficient at 0 or above, as `bounds=(0, None)` does.",
    "bounds": "(lower, upper) for the coefficients, in the units of X. Each is None, a number, (p,), or a dict for "
    "some of the columns.",
    "fit_intercept": "Whether to fit the intercept b, which is never penalised. Otherwise it is 0.",
    "sample_weight": "(n,) weight of each row in the mean loss, 0 or more. A row of weight 0 may hold anything.",
    "standardize": "The units of β in the penalty: True for each coefficient times its column's sd, False for the "
    "raw coefficient, or (p,) scales of your own. The results are always in the units of X.",
    "method": '"cd" for coordinate descent, "fista" for accelerated proximal gradient, or "auto", which picks by '
    "the device and the penalty, and finishes an ill-conditioned lasso by QR.",
    "tol": "The largest duality gap that counts as converged, as a share of the null model's loss.",
    "max_iter": "The most iterations for a single fit, or for each point of a path.",
    "init": "A `Params` or `Fit` to start from.",
    "seed": "Fixes the shuffling of the rows.",
    "per_target": "Whether each of several targets gets its own `lam`, or all get the best on average.",
    "optimizer": '"accelerated", "gd" (or "sgd"), "momentum", "adam" or "lbfgs"; a factory such as `optax.adam`; '
    "or a built optax object. None picks one to suit `loss` and `batch_size`.",
    "learning_rate": "A number or an optax schedule. Without one, a named optimiser takes a step that is safe.",
    "loss": "A `jaxreg.losses.Loss`, or an elementwise function of (predictions, targets), to take the place of "
    "half the squared error.",
    "q": "The quantile, strictly between 0 and 1.",
    "threshold": "Where Huber's loss bends, in scales. The default keeps 95% of the efficiency of least squares under "
    "Gaussian noise.",
    "scale": "The scale of the residuals, in the units of y: one number, or (k,). None estimates it with the fit, as "
    "the median absolute residual over 0.6745.",
    "batch_size": "The rows in a minibatch. None uses them all at each step.",
    "precondition": "Whether the optimiser sees centred, scaled X and y, or the raw numbers.",
}
CLOSED_FORM_METHOD = (
    '"auto" takes the quickest route that is at least as accurate as "qr", which is Householder QR. "svd" adds the '
    'SVD of its triangle. "normal" squares the condition number, and is there for comparison.'
)
ROWS_ONLY = "(n, p) columns: a NumPy or JAX array, a data frame or a SciPy sparse matrix; (n,) is one column."
EXACT_LOSS = "`jaxreg.losses.Huber(delta)` or `jaxreg.losses.Quantile(q)`, to take the place of half the squared error."

_ARGS = re.compile(r"^Args:\n((?:    .*(?:\n|$))*)", re.MULTILINE)


def documented(subject: T, **instead: str) -> T:
    """Add what the `Args:` section lacks, from `instead` or else `SHARED`, and put it in the signature's order."""
    text = inspect.cleandoc(subject.__doc__ or "")
    if not (section := _ARGS.search(text)):  # `python -OO` has removed it
        return subject
    own = {entry[1]: entry[0] for entry in re.finditer(r"^    \**(\w+):.*(?:\n     .*)*", section[1], re.MULTILINE)}
    entries = [
        own.get(name)
        or textwrap.fill(f"{name}: {(SHARED | instead)[name]}", 116, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name in inspect.signature(subject).parameters
        if name != "self"
    ]
    subject.__doc__ = text[: section.start(1)] + "\n".join(entries) + "\n" + text[section.end(1) :]
    return subject
