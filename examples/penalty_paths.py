"""Draw a lasso path with its cross-validation curve, and the progress of gradient descent."""

import matplotlib.pyplot as plt
import numpy as np

import linbayes as lb

rng = np.random.default_rng(0)
X = rng.normal(size=(80, 15)) + rng.normal(size=(80, 1))
y = X[:, :3] @ [3, -2, 1] + rng.normal(0, 2, 80)

path = lb.regularization_path(lb.Regression(X, y, prior=lb.Lasso()), cv=10)
print(path)

figure, axes = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
lb.plots.path(path, ax=axes[0])
lb.plots.cv_curve(path, ax=axes[1])

model = lb.Regression(X, y, prior=lb.Flat())
runs = {solver: lb.find_map(model, solver=solver, seed=0) for solver in ("gd", "sgd")}
lb.plots.descent(runs, optimum=lb.find_map(model).objective, ax=axes[2])
figure.savefig("penalty_paths.png", dpi=80)
