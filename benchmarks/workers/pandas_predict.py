"""What a user would write instead of `jaxreg predict`, for a table of numbers. Arguments: MODEL FILE OUT."""

import json
import sys
from pathlib import Path

import pandas as pd

if __name__ == "__main__":
    model = json.loads(Path(sys.argv[1]).read_text())
    coef = pd.Series(model["coef"])
    predictions = pd.read_csv(sys.argv[2], usecols=coef.index) @ coef + model["intercept"]
    predictions.rename("prediction").to_csv(sys.argv[3], index=False)
