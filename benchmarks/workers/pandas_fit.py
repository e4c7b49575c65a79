"""What a user would write instead of `jaxreg fit`, with the same flags. The target is the column y.

Each job imports only what it needs, since imports are much of its time.
"""

import argparse
import json
from typing import Any

import numpy as np
import pandas as pd


def by_sklearn(table: pd.DataFrame, options: argparse.Namespace) -> dict[str, Any]:
    from sklearn import linear_model as models
    from sklearn.preprocessing import PolynomialFeatures, StandardScaler

    y, X = table.pop("y").to_numpy(), table.to_numpy()
    if options.model == "ols":
        powers = PolynomialFeatures(options.degree, include_bias=False).fit_transform(X) if options.degree else X
        return {"coef": dict(zip(table, models.LinearRegression().fit(powers, y).coef_, strict=False))}
    stopping = {"tol": options.tol, "max_iter": 100_000}
    if options.model == "huber":
        model = models.HuberRegressor(epsilon=1.345, alpha=0, **stopping)
    elif options.model == "ridge":
        model = models.Ridge(len(y) * float(options.lam))
    elif options.lam == "cv":
        model = models.LassoCV(cv=10, eps=1e-3 if len(y) > X.shape[1] else 1e-2, **stopping)
    else:
        model = models.ElasticNet(float(options.lam), l1_ratio=options.l1_ratio, **stopping)
    scaler = StandardScaler()
    coef = model.fit(scaler.fit_transform(X), y).coef_ / scaler.scale_
    return {
        "coef": dict(zip(table, coef, strict=True)),
        "intercept": model.intercept_ - scaler.mean_ @ coef,
        "lam": model.alpha_ if options.lam == "cv" else model.alpha,
        "scale": getattr(model, "scale_", None),
    }


def by_statsmodels(table: pd.DataFrame, options: argparse.Namespace) -> dict[str, Any]:
    from statsmodels.regression.linear_model import OLS
    from statsmodels.regression.quantile_regression import QuantReg

    constant = {"(intercept)": 1.0}
    if options.formula:
        fit = OLS.from_formula(options.formula, table).fit()
    elif options.clusters:
        y, groups = table.pop("y"), table.pop(options.clusters)
        fit = OLS(y, table.assign(**constant)).fit(cov_type="cluster", cov_kwds={"groups": np.asarray(groups)})
    else:
        fit = QuantReg(table.pop("y"), table.assign(**constant)).fit(options.q, p_tol=options.tol)
    coef = fit.params.to_dict()
    return {"coef": coef, "intercept": coef.get("(intercept)"), "inference": {"stderr": fit.bse.to_dict()}}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("file", "--engine", "--lam", "--formula", "--clusters"):
        parser.add_argument(name)
    for name, default in {"--model": "ols", "--l1-ratio": 1.0, "--q": 0.0, "--tol": 0.0, "--degree": 0}.items():
        parser.add_argument(name, type=type(default), default=default)
    options = parser.parse_args()
    job = by_statsmodels if options.formula or options.clusters or options.q else by_sklearn
    print(json.dumps(job(pd.read_csv(options.file, engine=options.engine), options)))
