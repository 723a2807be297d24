import warnings
from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import linbayes as lb
from linbayes.inference.diagnostics.alerts import warn_if_unreliable
from tests.catalogue import simulate
from tests.inference.handmade import around_least_squares

pytestmark = pytest.mark.filterwarnings("error::linbayes.exceptions.DataWarning")
X, Y = simulate(200, 3)
POST = around_least_squares(lb.Regression(X, Y))


def messages(post):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warn_if_unreliable(post)
    return " ".join(f"{item.category.__name__}: {item.message}" for item in caught)


def test_a_healthy_run_with_hundreds_of_parameters_is_quiet():
    model = lb.Regression(*simulate(50, 600))
    noise = np.random.default_rng(0).standard_normal((4, 1000, 603))
    noise = lfilter([1], [1, -0.66], noise, axis=1)
    scales = {"sigma": np.exp(noise[..., 0]), "tau": np.exp(noise[..., 1])}
    post = lb.Posterior.from_theta(model, noise[..., 2:], scales, "hand")
    assert post.diagnostics.r_hat.max() > 1.01
    assert not messages(post)


def test_a_chain_that_is_apart_is_named():
    working = POST.working.copy()
    working[0, :, 2] += 0.6 * working[..., 2].std()
    message = messages(replace(POST, working=working))
    assert message.startswith("ConvergenceWarning")
    assert all(word in message for word in ("R-hat", "for x1", "draws="))


def test_chains_of_unequal_spread_are_caught():
    working = POST.working.copy()
    working[0, :, 1] += 0.8 * (working[0, :, 1] - working[..., 1].mean())
    assert "R-hat" in messages(replace(POST, working=working))


@pytest.mark.parametrize(("draws", "word"), [(60, "ESS"), (3, "too few"), (1, "too few")])
def test_short_runs(draws, word):
    assert word in messages(around_least_squares(POST.model, draws=draws))


def test_divergences_are_counted():
    diverging = np.arange(4000).reshape(4, 1000) < 3
    assert "3 divergences" in messages(replace(POST, stats={"diverging": diverging}))


def test_a_stuck_variable_is_named():
    assert "sigma never move" in messages(replace(POST, scale_draws={"sigma": np.ones((4, 1000))}))


@pytest.mark.parametrize("noise", [lb.Laplace, lb.Huber], ids=repr)
@pytest.mark.parametrize(("rows", "columns"), [(21, 3), (5000, 2)])
def test_an_outlier_that_inflates_sigma_under_a_stated_prior_is_reported(noise, rows, columns):
    X, y = simulate(rows, columns)
    y[rows // 2] += 1e6
    with pytest.warns(lb.DataWarning, match="inflated. Leave out the likelihood's scale"):
        lb.sample(lb.Regression(X, y, likelihood=noise(scale=lb.HalfCauchy(1))), seed=0)
    for remedy in (noise(), lb.StudentT(scale=lb.HalfCauchy(1))):
        assert lb.sample(lb.Regression(X, y, likelihood=remedy), seed=0).draws["sigma"].max() < 3


@pytest.mark.parametrize(
    "likelihood", [lb.Laplace(), lb.Huber(), lb.Quantile(0.1), lb.Quantile(0.9)], ids=repr
)
@pytest.mark.parametrize(("noise", "shape"), [("normal", 0), ("standard_t", 3), ("lognormal", 0)])
def test_ordinary_data_raises_no_alarm(likelihood, noise, shape):
    y = X[:, 0] + getattr(np.random.default_rng(0), noise)(shape, size=200)
    assert not messages(lb.sample(lb.Regression(X, y, likelihood=likelihood), seed=0))
