"""Fit a sine with Gaussian bumps, and draw the basis, the fit and the equivalent kernel."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import linbayes as lb

rng = np.random.default_rng(0)
x = pd.Series(rng.uniform(0, 1, 40), name="x")
y = np.sin(2 * np.pi * x.to_numpy()) + rng.normal(0, 0.25, 40)

model = lb.Regression(x, y, basis=lb.GaussianBasis(12), prior=lb.Ridge())
exact = lb.gaussian_posterior(model)
print(exact)
print(exact.loo())

figure, axes = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")
lb.plots.basis_functions(model, ax=axes[0, 0])
lb.plots.fit(exact, seed=0, ax=axes[0, 1])
lb.plots.kernel_slices(exact, ax=axes[1, 0])
lb.plots.kernel_heatmap(exact, ax=axes[1, 1])
figure.savefig("curve_fitting.png", dpi=80)
