"""Linear regression on JAX. Each name loads on first use, so `import jaxreg` itself costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxreg.stored import register_released_modules

if TYPE_CHECKING:
    from jaxreg import losses as losses
    from jaxreg import penalties as penalties
    from jaxreg import plots as plots
    from jaxreg import prox as prox
    from jaxreg.comparison.solvers import compare as compare
    from jaxreg.comparison.table import Comparison as Comparison
    from jaxreg.data.features import polynomial_features as polynomial_features
    from jaxreg.data.streams import summarize as summarize
    from jaxreg.data.summary import Summary as Summary
    from jaxreg.estimators.descent import GDRegressor as GDRegressor
    from jaxreg.estimators.linear import ElasticNet as ElasticNet
    from jaxreg.estimators.linear import Lasso as Lasso
    from jaxreg.estimators.linear import LinearRegression as LinearRegression
    from jaxreg.estimators.linear import Ridge as Ridge
    from jaxreg.estimators.polynomial import PolynomialRegression as PolynomialRegression
    from jaxreg.estimators.robust import HuberRegressor as HuberRegressor
    from jaxreg.estimators.robust import QuantileRegressor as QuantileRegressor
    from jaxreg.estimators.tuned import ElasticNetCV as ElasticNetCV
    from jaxreg.estimators.tuned import LassoCV as LassoCV
    from jaxreg.estimators.tuned import RidgeCV as RidgeCV
    from jaxreg.fitting.closed_form import ols as ols
    from jaxreg.fitting.closed_form import ridge as ridge
    from jaxreg.fitting.l1 import elastic_net as elastic_net
    from jaxreg.fitting.l1 import lasso as lasso
    from jaxreg.fitting.many.fits import Fits as Fits
    from jaxreg.fitting.many.groups import by_group as by_group
    from jaxreg.fitting.many.windows import rolling as rolling
    from jaxreg.fitting.paths import path as path
    from jaxreg.fitting.robust import huber as huber
    from jaxreg.fitting.robust import quantile as quantile
    from jaxreg.fitting.training import train as train
    from jaxreg.fitting.validation import cross_validate as cross_validate
    from jaxreg.results import CrossValidation as CrossValidation
    from jaxreg.results import Fit as Fit
    from jaxreg.results import Params as Params
    from jaxreg.results import Path as Path
    from jaxreg.statistics.hypotheses.wald import WaldTest as WaldTest
    from jaxreg.statistics.inference import inference as inference
    from jaxreg.statistics.regression_table import Inference as Inference
    from jaxreg.status import ConvergenceWarning as ConvergenceWarning
    from jaxreg.status import DivergenceError as DivergenceError
    from jaxreg.status import GridWarning as GridWarning
    from jaxreg.status import JaxregWarning as JaxregWarning
    from jaxreg.status import RankWarning as RankWarning
    from jaxreg.status import Status as Status
    from jaxreg.tables.model import Model as Model
    from jaxreg.tables.model import load as load

_SUBMODULES = ("losses", "penalties", "plots", "prox")
_EXPORTS = {
    "data.features": ("polynomial_features",),
    "data.streams": ("summarize",),
    "data.summary": ("Summary",),
    "estimators.descent": ("GDRegressor",),
    "estimators.linear": ("ElasticNet", "Lasso", "LinearRegression", "Ridge"),
    "estimators.polynomial": ("PolynomialRegression",),
    "estimators.robust": ("HuberRegressor", "QuantileRegressor"),
    "estimators.tuned": ("ElasticNetCV", "LassoCV", "RidgeCV"),
    "fitting.closed_form": ("ols", "ridge"),
    "statistics.hypotheses.wald": ("WaldTest",),
    "statistics.inference": ("inference",),
    "comparison.solvers": ("compare",),
    "comparison.table": ("Comparison",),
    "fitting.l1": ("elastic_net", "lasso"),
    "fitting.many.fits": ("Fits",),
    "fitting.many.groups": ("by_group",),
    "fitting.many.windows": ("rolling",),
    "fitting.paths": ("path",),
    "statistics.regression_table": ("Inference",),
    "fitting.robust": ("huber", "quantile"),
    "fitting.training": ("train",),
    "fitting.validation": ("cross_validate",),
    "results": ("CrossValidation", "Fit", "Params", "Path"),
    "status": (
        "ConvergenceWarning",
        "DivergenceError",
        "GridWarning",
        "JaxregWarning",
        "RankWarning",
        "Status",
    ),
    "tables.model": ("Model", "load"),
}
_FITS = "ols ridge lasso elastic_net huber quantile path cross_validate train compare inference rolling by_group"
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = sorted([*_SUBMODULES, *_HOMES])
__version__ = "0.2.0"

register_released_modules()


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"jaxreg.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxreg' has no attribute {name!r}")
    value = getattr(import_module(f"jaxreg.{_HOMES[name]}"), name)
    if name in _FITS.split():
        value = import_module("jaxreg.tables.calls").takes_tables(value)
    return globals().setdefault(name, value)


def __dir__() -> list[str]:
    return __all__
