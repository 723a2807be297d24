"""The chain on the residuals, against numerical integration and the chains on the coefficients."""

from dataclasses import replace

import numpy as np
import pytest

import linbayes as lb
from linbayes.inference.sampling import dual
from tests.catalogue import simulate
from tests.inference.sampling.test_exactness import LIMIT, ROBUST
from tests.inference.sampling.test_sample import assert_agree

pytestmark = pytest.mark.filterwarnings("ignore::linbayes.DataWarning")


def integration_error(noise):
    """Compare the fit's first two moments on three rows with a grid's, in standard errors."""
    X, y = simulate(3, 12)[0], np.array([0.5, -2.0, 6.0])
    stated = {"likelihood": replace(noise, scale=0.8), "prior": lb.Ridge(scale=0.5)}
    model = lb.Regression(X, y, **stated, intercept=False, standardize=False)
    post = lb.sample(model, seed=0, intervals="model")
    assert post.sampler == "dual"
    grid = np.stack(np.meshgrid(*[np.linspace(-10, 10, 121)] * 3), -1).reshape(-1, 3)
    energy = np.vecdot(grid @ np.linalg.inv(0.25 * X @ X.T), grid) / 2
    masses = np.exp(-energy - noise.loss((y - grid) / 0.8).sum(axis=1))
    exact = np.average(np.hstack([grid, grid**2]), 0, masses)
    fits = post.draws["w"] @ X.T
    batches = np.concatenate([fits, fits**2], axis=2).reshape(80, -1, 6).mean(axis=1)
    return np.abs((batches.mean(axis=0) - exact) / batches.std(axis=0) * np.sqrt(80)).max()


@pytest.mark.parametrize(
    "noise", [lb.StudentT(3), lb.Laplace(), lb.Quantile(0.8), lb.Huber()], ids=repr
)
def test_the_fit_matches_integration(noise):
    assert integration_error(noise) < LIMIT


def test_a_planted_bug_in_the_inverse_is_caught(monkeypatch):
    def wrong(response, level, inverse, pull, *rest, right=dual.Dual):
        return right(response, level, inverse, 1.2 * pull, *rest)

    monkeypatch.setattr(dual, "Dual", wrong)
    assert integration_error(lb.Huber()) > LIMIT


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"weights": np.linspace(0.5, 2, 15)},
        {"intercept": False, "prior": lb.Ridge(mean={"x0": 1})},
        {"prior": lb.Ridge(scale=0.1)},
    ],
    ids=["weights", "a mean and no intercept", "a fixed tau"],
)
@pytest.mark.parametrize("noise", [*ROBUST, lb.Huber(scale=1)], ids=repr)
def test_draws_agree_with_the_chains_on_the_coefficients(noise, options, monkeypatch):
    model = lb.Regression(*simulate(15, 60, nu=3), likelihood=noise, **options)
    ours = lb.sample(model, seed=0, intervals="model")
    monkeypatch.setattr(dual, "suits", lambda _: False)
    assert ours.sampler == "dual"
    assert_agree(ours, lb.sample(model, seed=0, intervals="model"))


def test_a_seed_fixes_the_draws_whatever_the_threads():
    model = lb.Regression(*simulate(15, 60, nu=3), likelihood=lb.StudentT())
    one, two = (lb.sample(model, seed=1, threads=threads) for threads in (1, 2))
    assert one.sampler == "dual"
    assert np.array_equal(one.stacked(), two.stacked())


def test_rows_that_are_nearly_dependent_are_left_to_the_other_chains():
    X, y = simulate(15, 60, nu=3)
    X[1] = X[0] + 0.01 * X[1]
    assert lb.sample(lb.Regression(X, y, likelihood=lb.Laplace()), seed=0).sampler == "gibbs"
