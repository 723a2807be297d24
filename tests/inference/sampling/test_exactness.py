"""Each engine against numerical integration, where the posterior is far from Gaussian."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import linbayes as lb
from linbayes.inference.sampling import driver, markov
from linbayes.inference.sampling.importance import independence, resampling, surrogate
from linbayes.models.families import laplace
from tests.catalogue import LIKELIHOODS, PAIRS
from tests.inference.sampling.quadrature import Line, worst_error

pytestmark = pytest.mark.filterwarnings("ignore::linbayes.DataWarning")

X = np.linspace(-1, 1, 12) / np.linspace(-1, 1, 12).std()
Y = 0.6 * X + np.array([0.3, -0.5, 0.1, 0.8, -0.2, -0.9, 0.4, 0.0, -0.3, 0.6, -7.0, 0.2])
# About a thousand comparisons are made in this file, so chance alone passes this once in 150 runs.
LIMIT = 4.5
ROBUST = [likelihood for likelihood in LIKELIHOODS if not likelihood.quadratic]


@cache
def line(likelihood):
    return Line(X, Y, likelihood)


def error(likelihood, prior):
    model = lb.Regression(X, Y, likelihood=likelihood, prior=prior)
    post = lb.sample(model, 4000, seed=0, intervals="model")
    return post.sampler, worst_error(post.draws, line(likelihood).marginals(prior))


@pytest.fixture
def hamiltonian(monkeypatch):
    """Let most rows enter by their loss, as on larger data, and keep latents for the two ends."""
    monkeypatch.setattr(markov, "_high_leverage", lambda rows, problem: np.abs(X) > 1.5)


@pytest.fixture
def resampled(monkeypatch):
    """Use the engine for very tall data, on rows too few for its surrogate to be close."""

    def samplers(model, chains):
        yield resampling.warm_up(chains, model.data.rows)

    monkeypatch.setattr(driver, "_samplers", samplers)


@pytest.fixture
def independent(monkeypatch):
    """Use independent proposals alone, and pool the rows as on tall data."""
    monkeypatch.setattr(independence, "_ROWS_TO_POOL", 0)
    monkeypatch.setattr(independence, "_has_one_clear_tau", lambda *_: True)
    monkeypatch.setattr(
        driver, "_samplers", lambda x, chains: [independence.warm_up(chains, x.data.rows)]
    )


def resampling_error(likelihood):
    x, y = np.tile(X, 8), np.tile(Y, 8) + np.linspace(-0.5, 0.5, 96)
    law = lb.HalfStudentT(3, y.std())
    stated = {"likelihood": replace(likelihood, scale=law), "prior": lb.Lasso(scale=law)}
    post = lb.sample(lb.Regression(x, y, **stated), 4000, seed=0, intervals="model")
    return worst_error(post.draws, Line(x, y, likelihood, zoom=3).marginals(lb.Lasso()))


def bounded_error(likelihood, outlier):
    """Compare with integration where an outlier presses σ against its default bound."""
    x, y = np.tile(X, 8), np.tile(np.maximum(Y, -1), 8) + np.linspace(-0.5, 0.5, 96)
    y[40] = outlier
    model = lb.Regression(x, y, likelihood=likelihood, prior=lb.Flat())
    post = lb.sample(model, 4000, seed=0, intervals="model")
    truth = Line(x, y, likelihood, bound=model.assumptions.sigma.upper)
    return worst_error(post.draws, truth.marginals(lb.Flat()))


BOUNDED = pytest.mark.parametrize(
    ("likelihood", "outlier"),
    [(lb.Laplace(), 25), (lb.Huber(), 40), (lb.Quantile(0.7), 1e4), (lb.Logistic(), -1e9)],
    ids=repr,
)


@BOUNDED
@pytest.mark.slow
def test_a_bounded_sigma_matches_integration(likelihood, outlier):
    assert bounded_error(likelihood, outlier) < LIMIT


@BOUNDED
@pytest.mark.slow
def test_resampling_with_a_bounded_sigma_matches_integration(resampled, likelihood, outlier):
    assert bounded_error(likelihood, outlier) < LIMIT


def test_a_planted_bug_in_the_bound_is_caught(monkeypatch):
    monkeypatch.setattr(
        lb.models.families.hyperpriors.Uniform, "form", np.array([-6.0, 0, 0, 0, 0, 0])
    )
    assert bounded_error(lb.Laplace(), 25) > LIMIT


@pytest.mark.parametrize(
    ("likelihood", "prior"),
    [
        *PAIRS,
        (lb.Logistic(), lb.Lasso()),
        (lb.Gaussian(), lb.Bridge(0.5)),
        (lb.Laplace(), lb.Bridge(4)),
    ],
    ids=repr,
)
def test_every_pair_matches_integration(likelihood, prior):
    assert error(likelihood, prior)[1] < LIMIT


@pytest.mark.parametrize("prior", [lb.Flat(), lb.Lasso()], ids=repr)
@pytest.mark.parametrize("likelihood", ROBUST, ids=repr)
def test_hamiltonian_moves_match_integration(hamiltonian, likelihood, prior):
    sampler, worst = error(likelihood, prior)
    assert sampler == "split-hmc"
    assert worst < LIMIT


@pytest.mark.parametrize("likelihood", [lb.Quantile(0.7), lb.Huber()], ids=repr)
def test_resampling_matches_integration(resampled, likelihood):
    assert resampling_error(likelihood) < LIMIT


def test_a_planted_bug_in_the_resampling_weights_is_caught(resampled, monkeypatch):
    energy = surrogate.Surrogate.energy
    monkeypatch.setattr(surrogate.Surrogate, "energy", lambda *both: 0.8 * energy(*both))
    assert resampling_error(lb.Huber()) > LIMIT


@pytest.mark.parametrize(
    "likelihood",
    [lb.Gaussian(), lb.Laplace(), lb.Quantile(0.7), lb.Huber(), lb.StudentT(nu=4)],
    ids=repr,
)
def test_independent_proposals_match_integration(independent, likelihood):
    assert resampling_error(likelihood) < LIMIT


def test_a_planted_bug_in_the_independent_weights_is_caught(independent, monkeypatch):
    propose = independence.propose
    monkeypatch.setattr(independence, "propose", lambda *given: propose(*given) * [[0.8], [1]])
    assert resampling_error(lb.Huber()) > LIMIT


def test_a_planted_bug_in_the_latent_draw_is_caught(monkeypatch):
    monkeypatch.setattr(laplace.KinkedDensity, "mixer", lb.StudentT().mixer)
    assert error(lb.Laplace(), lb.Ridge())[1] > LIMIT


def test_a_planted_bug_in_the_hamiltonian_energy_is_caught(hamiltonian, monkeypatch):
    build = markov.build_target

    def build_without_a_row(*arguments, loss=None, **options):
        return build(*arguments, loss=loss and (loss[0][1:], loss[1][1:]), **options)

    monkeypatch.setattr(markov, "build_target", build_without_a_row)
    assert error(lb.Huber(), lb.Ridge())[1] > LIMIT


def test_a_planted_bug_in_the_spectral_draw_is_caught(monkeypatch):
    truth = line(lb.Gaussian()).marginals(lb.Ridge())
    monkeypatch.setattr("linbayes.models.problem.Problem.count", 13)
    post = lb.sample(lb.Regression(X, Y, prior=lb.Ridge()), 4000, seed=0)
    assert worst_error(post.draws, truth) > LIMIT
