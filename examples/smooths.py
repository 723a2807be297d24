"""Fit curves that choose their own smoothness: one, one for each level, and three quantiles."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import linbayes as lb

rng = np.random.default_rng(0)
table = pd.DataFrame({"age": rng.uniform(18, 80, 400), "job": ["office", "shop"] * 200})
peak = np.where(table.job == "office", 50, 38)
table["pay"] = 20 + 30 * np.exp(-(((table.age - peak) / 18) ** 2)) + rng.normal(0, table.age / 12)

figure, axes = plt.subplots(2, 2, figsize=(11, 7.5), layout="constrained")
exact = lb.gaussian_posterior(lb.Regression.from_formula("pay ~ s(age)", table))
lb.plots.fit(exact, seed=0, ax=axes[0, 0])
lb.plots.kernel_slices(exact, ax=axes[0, 1])

by_job = lb.sample(lb.Regression.from_formula("pay ~ s(age, by=job)", table), seed=0)
lb.plots.effect(by_job, "age", by="job", ax=axes[1, 0])
print(by_job)

ages = pd.DataFrame({"age": np.linspace(18, 80, 200)})
axes[1, 1].scatter(table.age, table.pay, 6, "0.4")
for q in (0.9, 0.5, 0.1):
    model = lb.Regression.from_formula("pay ~ s(age)", table, likelihood=lb.Quantile(q))
    band = lb.sample(model, seed=0).predict(ages)
    axes[1, 1].plot(ages.age, band.estimate, label=f"q = {q}")
    axes[1, 1].fill_between(ages.age, band.ci_lower, band.ci_upper, alpha=0.25)
axes[1, 1].set(xlabel="age", ylabel="pay")
axes[1, 1].legend(frameon=False)
figure.savefig("smooths.png", dpi=90)
