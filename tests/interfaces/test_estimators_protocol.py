import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxreg

ESTIMATORS = [
    jaxreg.LinearRegression(),
    jaxreg.Ridge(),
    jaxreg.Lasso(),
    jaxreg.ElasticNet(),
    jaxreg.RidgeCV(),
    jaxreg.LassoCV(lams=4),
    jaxreg.ElasticNetCV(lams=4, cv=3),
    jaxreg.GDRegressor(),
    jaxreg.HuberRegressor(),
    jaxreg.QuantileRegressor(),
    jaxreg.PolynomialRegression(),
]


# Many of the checks fit more columns than rows, or constant ones, on purpose.
@pytest.mark.filterwarnings("ignore::jaxreg.RankWarning")
@parametrize_with_checks(ESTIMATORS)
def test_scikit_learns_checks(estimator, check):
    check(estimator)
