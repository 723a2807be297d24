"""How often Quantile's default intervals cover the truth, in simulation."""

import numpy as np
from scipy import stats

import linbayes as lb

NOISES = {
    "normal": stats.norm(),
    "lognormal": stats.lognorm(1),
    "t3": stats.t(3),
    "growing": stats.norm(),
}


def coverage(q, noise, rows, simulations, **options):
    """Return each coefficient's coverage, and its mean width over the width that it calls for."""
    rng, law = np.random.default_rng(0), NOISES[noise]
    grows = noise == "growing"
    truth, tables = np.array([1, 2, -1]) + law.ppf(q) * np.array([1, grows, 0]), []
    for _ in range(simulations):
        x = np.c_[rng.uniform(0, 2, rows), rng.standard_normal(rows)]
        y = 1 + x @ [2, -1] + (1 + grows * x[:, 0]) * law.rvs(rows, rng)
        post = lb.sample(lb.Regression(x, y, likelihood=lb.Quantile(q)), seed=rng, **options)
        tables.append(post.summary()[["mean", "ci_lower", "ci_upper"]][:3])
    mean, lower, upper = np.transpose(tables)
    covered = (lower < truth[:, None]) & (truth[:, None] < upper)
    return covered.mean(axis=1), (upper - lower).mean(axis=1) / (3.92 * mean.std(axis=1))
