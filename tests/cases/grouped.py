"""Simulated tables with group effects."""

import numpy as np
import pandas as pd
from scipy import stats

import linbayes as lb


def grouped(rows, levels, seed=0, inputs=1, nu=None, crossed=3):
    """Return y with inputs x0, x1, ..., a slope of x0 for each g, and an intercept for g and h."""
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=(rows, inputs)), rng.permutation(rows) % levels
    h = rng.permutation(rows) % max(crossed, 1)
    effects = rng.normal(size=(levels, 2)) @ [[1, 0.2], [0, 0.5]]
    y = 3 + x.sum(axis=1) + effects[g, 0] + effects[g, 1] * x[:, 0]
    y += rng.normal(0, 0.7, crossed)[h] if crossed else 0
    y += rng.normal(size=rows) if nu is None else rng.standard_t(nu, rows)
    return pd.DataFrame(x).add_prefix("x").assign(y=y, g=g, h=h)


def quantile_coverage(q, levels, each, growth, trials):
    """Return how often the intervals hold the intercept, a slope within levels and one between."""
    covered, z = [], stats.norm.ppf(q)
    for seed in range(trials):
        rng, g = np.random.default_rng(seed), np.repeat(np.arange(levels), each)
        x, (w, u) = rng.random(len(g)), rng.normal(size=(2, levels))[:, g]
        y = 1 + 2 * x + w + u + rng.normal(0, 1 + growth * x)
        table = pd.DataFrame({"y": y, "x": x, "w": w, "g": g})
        model = lb.Regression.from_formula("y ~ x + w + (1|g)", table, likelihood=lb.Quantile(q))
        found = lb.sample(model, 500, 2, seed=seed, progressbar=False).summary().iloc[:3]
        truth = [1 + z, 2 + growth * z, 1]
        covered.append((found.ci_lower < truth) & (found.ci_upper > truth))
    return np.mean(covered, axis=0)


def predictive_coverage(method, likelihood, nu, trials):
    """Return how often 95% predictive intervals hold new rows of known levels, and of new ones."""
    covered = []
    for seed in range(trials):
        table = grouped(600, 60, seed, nu=nu, crossed=0)
        known, seen = table.g < 30, (table.g < 30) & (table.index < 400)
        model = lb.Regression.from_formula("y ~ x0 + (x0|g)", table[seen], likelihood=likelihood)
        bands = method(model).predict(table)
        inside = table.y.between(bands.pi_lower, bands.pi_upper)
        covered.append([inside[known & ~seen].mean(), inside[~known].mean()])
    return np.mean(covered, axis=0)
