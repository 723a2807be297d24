"""The variants and data sets that the tests share. A density listed here is tested everywhere."""

import numpy as np

import linbayes as lb

LIKELIHOODS = [
    lb.Gaussian(),
    lb.Laplace(),
    lb.StudentT(),
    lb.Huber(),
    lb.Quantile(0.7),
    lb.Logistic(),
]
PRIORS = [
    lb.Flat(),
    lb.WeaklyInformative(),
    lb.Ridge(),
    lb.Lasso(),
    lb.ElasticNet(),
    lb.Bridge(1.5),
    lb.Horseshoe(),
]
PAIRS = [(likelihood, prior) for likelihood in LIKELIHOODS for prior in PRIORS]


def diabetes(scaled=False):
    from sklearn.datasets import load_diabetes

    return load_diabetes(return_X_y=True, as_frame=True, scaled=scaled)


def stackloss():
    from statsmodels.datasets import stackloss

    data = stackloss.load_pandas()
    return data.exog, data.endog


def simulate(rows, columns, seed=0, nu=None):
    """Columns correlated 0.7 with their neighbours, up to ten effects, and normal or t noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns))
    for j in range(1, columns):
        X[:, j] = 0.7 * X[:, j - 1] + np.sqrt(1 - 0.7**2) * X[:, j]
    w = np.zeros(columns)
    w[rng.permutation(columns)[:10]] = rng.standard_normal(min(10, columns))
    noise = rng.standard_normal(rows) if nu is None else rng.standard_t(nu, rows)
    return X, 1 + X @ w + noise
