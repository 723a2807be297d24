"""Check a mode, a posterior and the sampler's calibration, and save two pictures."""

import numpy as np

import linbayes as lb

rng = np.random.default_rng(0)
X = rng.normal(size=(14, 3)) + np.array([0, 5, 20])
y = X @ [1.5, 0, -0.5] + rng.normal(size=14)
model = lb.Regression(X, y, prior=lb.Ridge())

print(lb.comparisons.check_map(model), end="\n\n")

report = lb.comparisons.check_posterior(model, lb.sample(model, seed=1), seed=2)
print(report, end="\n\n")
lb.plots.posterior_check(report).figure.savefig("posterior_check.png", dpi=90)

report = lb.comparisons.check_calibration(model, seed=3)
print(report)
lb.plots.calibration(report).figure.savefig("calibration.png", dpi=90)
