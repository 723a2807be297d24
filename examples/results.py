"""The plots of a posterior, on simulated rents with a few typing errors. Saves five PNG files."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import linbayes as lb

rng = np.random.default_rng(0)
flats = pd.DataFrame(
    {
        "area": rng.uniform(25, 120, 200),
        "floor": rng.integers(0, 8, 200),
        "district": rng.choice(["centre", "suburb"], 200),
    }
)
rate = np.where(flats.district == "centre", 12, 8)
flats["rent"] = 200 + rate * flats.area + 10 * flats.floor + rng.normal(0, 60, 200)
flats.loc[[3, 50, 120], "rent"] += [700, -500, 600]

formula = "rent ~ area * district + floor"
fits = {
    name: lb.sample(lb.Regression.from_formula(formula, flats, likelihood=likelihood), seed=1)
    for name, likelihood in {"Gaussian": lb.Gaussian(), "Student-t": lb.StudentT()}.items()
}
post = fits["Student-t"]

figure, axes = plt.subplots(2, 2, figsize=(11, 7.5), layout="constrained")
lb.plots.coefficients(fits, per_sd=True, ax=axes[0, 0])
lb.plots.effect(post, "area", by="district", ax=axes[0, 1])
lb.plots.predictive_check(post, ax=axes[1, 0])
lb.plots.residuals(post, ax=axes[1, 1])
figure.savefig("results.png", dpi=75)

lb.plots.traces(post, ["area", "sigma", "nu"])[0].figure.savefig("traces.png", dpi=75)
lb.plots.comparison(lb.comparisons.compare(fits)).figure.savefig("comparison.png", dpi=75)

lines = {
    q: lb.Regression.from_formula("rent ~ area", flats, likelihood=lb.Quantile(q))
    for q in (0.1, 0.5, 0.9)
}
line = lb.Regression.from_formula("rent ~ area", flats)
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
lb.plots.effect({q: lb.sample(model, seed=1) for q, model in lines.items()}, "area", ax=left)
lb.plots.effect(line, "area", ax=right)
figure.savefig("fan.png", dpi=75)

tree = lb.sample(line, seed=1).to_arviz(predictive=True, seed=1)
band = az.plot_lm(tree, x="area", y="mu", group="posterior", smooth=False)
band.savefig("plot_lm.png", dpi=120)
