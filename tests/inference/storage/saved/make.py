"""Write a small file of each result type in the current format, with the rows and predictions.

Run it once for each new format version, and keep the files of the earlier versions as they are.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import linbayes as lb
from linbayes.inference.storage.files import FORMAT

folder, rng = Path(__file__).parent, np.random.default_rng(0)
data = pd.DataFrame({"x": rng.normal(size=24), "z": rng.uniform(1, 3, 24), "g": list("abc") * 8})
data["y"] = data.x + np.sin(data.z) + (data.g == "a") + 0.3 * rng.normal(size=24)
data = data.round(3)

formula = "y ~ C(g, Sum) + poly(x, 2) + Spline(z, 4)"
robust = lb.Regression.from_formula(formula, data, likelihood=lb.StudentT(4), prior=lb.Ridge())
curved = lb.Regression(data[["x", "g"]], data.y, basis=lb.Polynomial(2), weights=data.z)
for fit in (lb.sample(robust, 100, 2, seed=0), lb.find_map(robust), lb.gaussian_posterior(curved)):
    name = type(fit).__name__
    fit.save(folder / f"v{FORMAT}-{name}.nc")
    data[name] = pd.DataFrame(fit.predict(data)).iloc[:, 0]
data.to_csv(folder / f"v{FORMAT}-rows.csv", index=False)
