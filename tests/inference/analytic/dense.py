"""The closed forms by dense textbook algebra on the user's own columns, to test against."""

import numpy as np
from scipy import special, stats

import linbayes as lb


def log_hyperprior(prior, x):
    """The log density of log x, by SciPy."""
    if isinstance(prior, lb.Gamma):
        return stats.gamma.logpdf(x, prior.shape, scale=1 / prior.rate) + np.log(x)
    if isinstance(prior, lb.InverseGamma):
        return stats.invgamma.logpdf(x, prior.shape, scale=prior.scale) + np.log(x)
    return stats.t.logpdf(x, getattr(prior, "nu", np.inf), scale=prior.scale) + np.log(2 * x)


def moments(X, y, sigma, tau, intercept=True, weights=None, mean=0.0):
    """m_N and S_N under independent N(mean, tau²) weights."""
    phi = np.column_stack([np.ones(len(y)), X]) if intercept else X
    precision = np.broadcast_to(1 / np.square(tau), X.shape[1])
    centre = np.broadcast_to(mean, X.shape[1])
    if intercept:
        normal = isinstance(intercept, lb.Normal)
        precision = np.append(intercept.scale**-2 if normal else 0, precision)
        centre = np.append(intercept.mean if normal else 0, centre)
    beta = (np.ones(len(y)) if weights is None else weights) / sigma**2
    cov = np.linalg.inv(np.diag(precision) + (phi.T * beta) @ phi)
    return cov @ (phi.T @ (beta * y) + precision * centre), cov


def integrate(model, X, y, nodes=241):
    """Grids of σ and τ, the log posterior on them, and the first weight's mean and variance.

    It works on the N × N covariance of y, for unstandardised Ridge.
    """
    held = model.assumptions
    axes = [
        np.exp(np.linspace(-13, 8, nodes if len(held.free) == 2 else 20 * nodes))
        if name in held.free
        else np.array([value])
        for name, value in (("sigma", held.sigma), ("tau", held.blocks[0].tau))
    ]
    sigma, tau = (grid.ravel() for grid in np.meshgrid(*axes, indexing="ij"))
    values, vectors = np.linalg.eigh(X @ X.T)
    variance = sigma[:, None] ** 2 + tau[:, None] ** 2 * np.where(values > 1e-10, values, 0)
    level, spread = 0.0, np.inf if held.intercept else 1e-30
    if isinstance(held.intercept, lb.Normal):
        level, spread = held.intercept.mean, held.intercept.scale
    t, one, x = (y - level) @ vectors, vectors.sum(axis=0), X[:, 0] @ vectors
    precision = (one**2 / variance).sum(axis=1) + spread**-2
    fitted = (one * t / variance).sum(axis=1) / precision
    residual = t - fitted[:, None] * one
    twice = (np.log(variance) + residual**2 / variance).sum(axis=1)
    log_density = -(twice + np.log(precision) + (fitted / spread) ** 2) / 2
    for name, grid in (("sigma", sigma), ("tau", tau)):
        if name in held.free:
            log_density += log_hyperprior(held.free[name], grid)
    mean = tau**2 * (x * residual / variance).sum(axis=1)
    seen = (x * x / variance).sum(axis=1) - (x * one / variance).sum(axis=1) ** 2 / precision
    return sigma, tau, special.log_softmax(log_density), mean, tau**2 - tau**4 * seen


def _data(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns)) + 0.5
    return X, 2 + X[:, 0] + 0.5 * rng.standard_normal(rows)


def _two_peaks():
    """A faint column carries the signal: either τ is huge or it is all noise."""
    rng = np.random.default_rng(1)
    X = rng.standard_normal((12, 3)) * [0.003, 1, 1]
    return X, 250 * X[:, 0] + 0.22 * rng.standard_normal(12)


WIDE_PRIOR = lb.HalfCauchy(1)
# name: X and y, σ, τ, intercept
CASES = {
    "tall": (_data(30, 3), None, None, True),
    "four rows": (_data(4, 1), None, None, True),
    "wide": (_data(8, 20), None, None, True),
    "no intercept": (_data(6, 9), None, None, False),
    "two peaks": (_two_peaks(), None, WIDE_PRIOR, True),
    "sigma alone": (_data(6, 9), None, 0.3, True),
    "tau alone": (_data(10, 3), 0.7, None, True),
    "hyperpriors": (_data(7, 4), lb.InverseGamma(3, 2), lb.Gamma(2, 4), True),
    "conflicting hyperpriors": (_data(9, 2), lb.HalfNormal(0.2), lb.HalfNormal(0.05), True),
    "normal intercept": (_data(10, 3), None, None, lb.Normal(1, 0.5)),
    "wide normal intercept": (_data(5, 8), None, None, lb.Normal(-1, 0.2)),
    "conflicting intercept": (_data(12, 1), WIDE_PRIOR, lb.HalfNormal(1), lb.Normal(75, 6.8)),
}


def case(name):
    (X, y), sigma, tau, intercept = CASES[name]
    options = {"likelihood": lb.Gaussian(scale=sigma), "prior": lb.Ridge(scale=tau)}
    return lb.Regression(X, y, intercept=intercept, standardize=False, **options), X, y
