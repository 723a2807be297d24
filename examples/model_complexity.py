"""Choose a polynomial's degree by evidence, set ridge beside PCR, and draw learning curves."""

import matplotlib.pyplot as plt
import numpy as np

import linbayes as lb

rng = np.random.default_rng(0)
x = rng.uniform(-2, 2, 1000)
y = 1 - 2 * x + x**3 + rng.normal(0, 1, 1000)


def polynomial(degree, rows):
    return lb.Regression(x[:rows], y[:rows], basis=lb.Polynomial(degree), prior=lb.Ridge())


figure, axes = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
lb.plots.evidence([polynomial(degree, 40) for degree in range(1, 10)], ax=axes[0])

model = polynomial(9, 40)
fits = {"ridge": lb.gaussian_posterior(model), "PCR": lb.principal_components(model, 5)}
lb.plots.shrinkage(fits, ax=axes[1])

models = {f"degree {degree}": polynomial(degree, 1000) for degree in (1, 3, 9)}
table = lb.learning_curve(models, sizes=[15, 30, 60, 150, 300, 750], seed=0)
print(table.round(2))
lb.plots.learning_curves(table, noise=1, ax=axes[2])
figure.savefig("model_complexity.png", dpi=80)
