"""What a user would write instead of `jaxreg fit`. Arguments: FILE TARGET CSV_ENGINE."""

import json
import sys

import pandas as pd
from sklearn.linear_model import LinearRegression

if __name__ == "__main__":
    file, target, engine = sys.argv[1:]
    table = pd.read_csv(file, engine=engine)
    y = table.pop(target)
    model = LinearRegression().fit(table, y)
    print(json.dumps({"coef": dict(zip(table.columns, model.coef_, strict=True))}))
