"""Write small fits in the current format, and a table of what they predict.

Run it once for each new format version, and keep the files of the earlier versions as they are.
Between them the fits have every likelihood, prior, hyperprior, basis and kind of result.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import linbayes as lb

FOLDER = Path(__file__).parent
DATA = pd.read_csv(FOLDER / "rows.csv", index_col="label", parse_dates=["day"])
ARRAYS = DATA[["x", "z"]]

# The model's arguments, with a formula or without; how it is fitted; whether its rows are saved.
CASES = {
    "posterior": (
        {
            "formula": "y ~ C(g, Sum) + poly(x, 2)",
            "likelihood": lb.StudentT(lb.Gamma(2, 0.1), scale=lb.HalfCauchy(1)),
            "prior": lb.Horseshoe(scale=lb.HalfStudentT(3, 1)),
        },
        lambda model: lb.sample(model, 20, 2, seed=0),
        True,
    ),
    "gaussian": (
        {
            "basis": lb.Polynomial(2, interactions=False),
            "likelihood": lb.Gaussian(scale=lb.InverseGamma(2, 1)),
            "prior": lb.Ridge(scale=lb.HalfNormal(2), mean={"x": 1}),
            "weights": DATA.z,
        },
        lb.gaussian_posterior,
        True,
    ),
    "path": (
        {"basis": lb.Spline(4), "likelihood": lb.Huber(2), "prior": lb.Lasso()},
        lambda model: lb.regularization_path(model, [1, 0.1], cv=3, seed=0),
        False,
    ),
    "laplace": (
        {
            "formula": "y ~ GaussianBasis(x, 2) + SigmoidBasis(z, [2], 1) + day + I(day.dt.month)",
            "likelihood": lb.Laplace(),
            "prior": lb.ElasticNet(0.3),
            "intercept": lb.Normal(0, 3),
        },
        lb.find_map,
        False,
    ),
    "quantile": (
        {
            "formula": "y ~ TanhBasis(x, 2) + Fourier(z, 1, 7) + I(g == 'a')",
            "likelihood": lb.Quantile(0.7),
            "prior": lb.Bridge(1.5),
        },
        lb.find_map,
        False,
    ),
    "logistic": (
        {
            "formula": "y ~ bs(x, df=4) + cr(z, df=3) - 1",
            "likelihood": lb.Logistic(),
            "prior": lb.Flat(),
        },
        lb.find_map,
        False,
    ),
    "default": (
        {"formula": "y ~ scale(x) * g", "prior": lb.WeaklyInformative(), "weights": "z"},
        lb.gaussian_posterior,
        False,
    ),
}
SINCE_FORMAT_2 = {
    "outliers": (
        {"formula": "wild ~ x + I(2 * x)", "likelihood": lb.Quantile(0.6), "weights": "z"},
        lambda model: lb.sample(model, 20, 2, seed=0, cluster=np.arange(len(DATA)) // 2),
        True,
    ),
    "blocks": (
        {
            "formula": "y ~ s(x, k=5, by=g) + Spline(z, 4) + I(x * z)",
            "prior": {"I(x * z)": lb.Normal(0, 1), ...: lb.Ridge()},
        },
        lambda model: lb.find_map(model, penalty=1),
        True,
    ),
    "groups": ({"formula": "y ~ x + (x|g)"}, lambda model: lb.sample(model, 20, 2, seed=0), True),
    "reml": ({"formula": "y ~ x + (x||g)", "prior": lb.Flat()}, lb.gaussian_posterior, False),
    "indexed": ({"formula": "y ~ x + g"}, lb.gaussian_posterior, True),
    "components": ({}, lambda model: lb.principal_components(model, 1), False),
}


def declare(options):
    if "formula" in options:
        return lb.Regression.from_formula(data=DATA, **options)
    return lb.Regression(ARRAYS, DATA.y, **options)


def numbers(fit):
    """Return all that a fit predicts, with its intervals, or a path's weights and errors."""
    if isinstance(fit, lb.RegularizationPath):
        return np.r_[fit.coefs.to_numpy().ravel(), fit.cv_error, fit.sigma]
    scales = [fit.sigma, fit.tau or 0, *fit.coef] if isinstance(fit, lb.Estimate) else []
    return np.r_[np.ravel(fit.predict(DATA[:4])), scales]


if __name__ == "__main__":
    import json
    from unittest.mock import patch

    from linbayes.inference.storage.files import FORMAT, save
    from linbayes.models.design.matrix import Design

    expected = {}
    for name, (options, method, rows) in (CASES | (SINCE_FORMAT_2 if FORMAT > 1 else {})).items():
        with patch.object(Design, "is_sparse", return_value=name == "indexed"):
            save(fit := method(declare(options)), FOLDER / f"v{FORMAT}-{name}.nc", rows)
        expected[name] = {"type": type(fit).__name__, "numbers": numbers(fit).tolist()}
    (FOLDER / f"v{FORMAT}.json").write_text(json.dumps(expected) + "\n")
