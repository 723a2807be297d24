"""How often the default model's 95% intervals hold the truth, over simulated data sets."""

import numpy as np
import pytest

import linbayes as lb

pytestmark = pytest.mark.slow


def coverage(rows, columns, repeats):
    """Return the credible and the predictive rate, and their standard errors."""
    rng, hits = np.random.default_rng([rows, columns]), []
    for _ in range(repeats):
        X = rng.normal(3, 2, (rows + 20, columns))
        truth = 5 + X @ rng.standard_normal(columns)
        y = truth + rng.standard_normal(len(X))
        table = lb.sample(lb.Regression(X[:rows], y[:rows]), seed=rng).predict(X[rows:])
        credible = (table.ci_lower < truth[rows:]) & (truth[rows:] < table.ci_upper)
        predictive = (table.pi_lower < y[rows:]) & (y[rows:] < table.pi_upper)
        hits.append([credible.mean(), predictive.mean()])
    rate, error = np.mean(hits, axis=0), np.std(hits, axis=0) / np.sqrt(repeats)
    print(f"{rows} x {columns}: credible and predictive coverage {rate} +- {error}")
    return rate, error


def test_coverage_is_nominal_at_200_rows():
    rate, error = coverage(200, 3, 1000)
    assert (np.abs(rate - 0.95) < 3 * error).all()


@pytest.mark.parametrize("columns", [1, 2])
def test_coverage_is_near_nominal_at_8_rows(columns):
    rate, _ = coverage(8, columns, 1500)
    assert ((rate > 0.93) & (rate < 0.98)).all()
