"""What to fit. Flags and config files both fill these types."""

from typing import Annotated, Literal

import msgspec

from jaxreg.checks.l1_ratio import l1_ratio_in_units
from jaxreg.tables.messages import option
from jaxreg.tables.options import Count, ModelName, Options

Covariance = Literal["classical", "HC0", "HC1", "HC2", "HC3", "newey-west", "cluster"]
NonNegative = Annotated[float, msgspec.Meta(ge=0)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]


class ModelOptions(Options, frozen=True):
    """Which objective to minimise."""

    model: ModelName = "ols"
    l1_ratio: Fraction | None = None  # None: L1 and L2 weigh equally, whatever the target's units
    q: float | None = None  # None: the median

    def __post_init__(self) -> None:
        if self.model == "ols" and getattr(self, "lam", None):
            raise ValueError("ols has no penalty, so it takes no lam; choose the model ridge, lasso or elastic-net")
        if self.model != "elastic-net" and not self.is_robust and self.l1_ratio is not None:
            raise ValueError("l1_ratio is only for the models elastic-net, huber and quantile")
        if self.q is not None and self.model != "quantile":
            raise ValueError("q is only for the model quantile")
        if self.q is not None and not 0 < self.q < 1:
            raise ValueError(f"q must be strictly between 0 and 1, but is {self.q}")

    @property
    def is_robust(self) -> bool:
        """Whether the loss is not squared."""
        return self.model in ("huber", "quantile")

    @property
    def needs_rows(self) -> bool:
        """Whether no summary can stand for the rows."""
        return self.is_robust

    @property
    def quantile(self) -> float | None:
        return (self.q or 0.5) if self.model == "quantile" else None

    def l1_ratio_for(self, target_sd: float) -> float:
        """The `l1_ratio` of the objective. L1 and L2 scale differently with y, so the default follows its sd."""
        if self.model != "elastic-net":
            return float(self.model in ("lasso", "quantile")) if self.l1_ratio is None else self.l1_ratio
        return l1_ratio_in_units(0.5, target_sd) if self.l1_ratio is None else self.l1_ratio


class FitOptions(ModelOptions, frozen=True):
    lam: NonNegative | Literal["cv", "1se"] | None = None  # None: "cv" for ridge, lasso and elastic-net, or else 0
    cov: Covariance | None = None  # None: "cluster" if the data has clusters, or else as the model allows
    lags: Annotated[int, msgspec.Meta(ge=0)] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lags is not None and self.cov != "newey-west":
            raise ValueError("lags is only for the cov newey-west")
        self.with_clusters(self.cov == "cluster")

    @property
    def needs_rows(self) -> bool:
        return self.is_robust or self.cov not in (None, "classical")

    def with_clusters(self, clustered: bool) -> Covariance | None:
        """The `cov` that was asked for, by name or by giving clusters."""
        if self.cov and clustered != (self.cov == "cluster"):
            raise ValueError(f"{option('cov', 'cluster')} and {option('clusters')} go together")
        cov: Covariance | None = "cluster" if clustered else self.cov
        if cov and (self.lam or (self.lam is None and self.model != "ols" and not self.is_robust)):
            raise ValueError(f"a penalised fit has no standard errors, so it takes no {option('cov')} or clusters")
        return cov


class PathOptions(ModelOptions, frozen=True):
    model: Literal["ridge", "lasso", "elastic-net"] = "lasso"
    lams: Annotated[int, msgspec.Meta(ge=1, le=10_000)] | tuple[NonNegative, ...] = 100
    vmap: bool = False  # a separate fit for each lam, all in one `jax.vmap`, instead of `path`

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.vmap and isinstance(self.lams, int):
            raise ValueError("vmap needs lams as a list of values")


class Descent(Options, frozen=True, omit_defaults=True):
    """One run of `train`. What is not given keeps `train`'s default."""

    optimizer: str
    learning_rate: Positive | None = None
    max_iter: Count | None = None
    tol: NonNegative | None = None
    batch_size: Count | None = None
    key: int | None = None
    precondition: bool | None = None


class CompareOptions(ModelOptions, frozen=True):
    lam: NonNegative | None = None
    optimizers: tuple[str, ...] | dict[str, Descent] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model != "ols" and not self.is_robust and self.lam is None:
            raise ValueError(f"comparing the solvers of {self.model} needs a value of lam")

    @property
    def most_steps(self) -> int:
        """The largest `max_iter` that is given, or 0."""
        runs = self.optimizers.values() if isinstance(self.optimizers, dict) else ()
        return max((run.max_iter or 0 for run in runs), default=0)
