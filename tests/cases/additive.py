"""Simulated additive models, which the tests and the benchmarks share."""

import numpy as np
import pandas as pd
from scipy import stats

import linbayes as lb

FORMULA = "y ~ s(x0) + s(x1) + s(x2) + s(x3)"


def additive(rows, seed=0, sd=2.0, nu=None):
    """Return Gu and Wahba's (1991) test problem, in which x3 has no effect, and its true mean."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.random((rows, 4))).add_prefix("x")
    x = table.x2
    bumps = 0.2 * x**11 * (10 * (1 - x)) ** 6 + 10 * (10 * x) ** 3 * (1 - x) ** 10
    mean = 2 * np.sin(np.pi * table.x0) + np.exp(2 * table.x1) + bumps
    noise = rng.standard_normal(rows) if nu is None else rng.standard_t(nu, rows)
    return table.assign(y=mean + sd * noise), mean


NOISES = {
    "normal": (stats.norm, 0),
    "lognormal": (stats.lognorm(0.8), 0),
    "growing": (stats.norm, 4),
}


def quantile_coverage(q, noise, rows, simulations):
    """Return the mean share of a sine's range at which the default 95% band holds the quantile."""
    (law, growth), grid, covered = NOISES[noise], np.linspace(0.02, 0.98, 25), []

    def curve(x, z):
        return np.sin(2 * np.pi * x) + 0.2 * (1 + growth * x) * z

    for rng in np.random.default_rng(0).spawn(simulations):
        x = rng.random(rows)
        table = {"x": x, "y": curve(x, law.rvs(size=rows, random_state=rng))}
        model = lb.Regression.from_formula("y ~ s(x)", table, likelihood=lb.Quantile(q))
        band = lb.sample(model, 500, seed=rng, progressbar=False).predict(grid)
        truth = curve(grid, law.ppf(q))
        covered.append((band.ci_lower < truth) & (truth < band.ci_upper))
    return np.mean(covered)
