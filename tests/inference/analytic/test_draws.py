import numpy as np
import pytest
from scipy import stats

import linbayes as lb
from linbayes.inference.analytic import draws
from linbayes.inference.diagnostics.rhat_ess import diagnose
from tests.catalogue import simulate
from tests.inference.analytic import dense


def errors(name):
    """How far the draws' moments are from numerical integration, in standard errors."""
    model, X, y = dense.case(name)
    sigma, tau, log_density, mean, variance = dense.integrate(model, X, y)
    theta, scales = draws.draw(model.problem, 5000, 4, np.random.default_rng(0))
    assert set(scales) == set(model.assumptions.free)
    logs = {"sigma": np.log(sigma), "tau": np.log(tau)}
    pairs = [(np.log(scales[key]) ** k, logs[key] ** k) for key in scales for k in (1, 2)]
    weight = theta[..., model.problem.first]
    pairs += [(weight, mean), (weight**2, mean**2 + variance)]
    if len(scales) == 2:
        pairs.append((np.log(scales["sigma"]) * np.log(scales["tau"]), logs["sigma"] * logs["tau"]))
    gaps = [(drawn.mean() - np.exp(log_density) @ exact) / drawn.std() for drawn, exact in pairs]
    return np.abs(gaps) * np.sqrt(weight.size)


@pytest.mark.parametrize("name", dense.CASES)
def test_draws_match_numerical_integration(name):
    assert errors(name).max() < 4


@pytest.mark.parametrize("name", ["four rows", "wide", "two peaks"])
def test_metropolis_corrects_a_poor_proposal(name, monkeypatch):
    exact = draws.scan

    def poor(marginal):
        grid = exact(marginal)
        return grid._replace(centre=grid.centre + grid.width / 2, height=0.7 * grid.height)

    monkeypatch.setattr(draws, "scan", poor)
    assert errors(name).max() < 4
    monkeypatch.setattr(draws, "metropolis", lambda weights, _: np.arange(1, len(weights)))
    assert errors(name).max() > 10


@pytest.mark.parametrize("name", dense.CASES)
def test_draws_are_nearly_independent(name):
    theta, scales = draws.draw(dense.case(name)[0].problem, 1000, 4, np.random.default_rng(0))
    assert diagnose(np.dstack([theta, *scales.values()])).ess_bulk.min() > 3000


@pytest.mark.parametrize("intercept", [True, False, lb.Normal(3, 0.1)])
@pytest.mark.parametrize("shape", [(20, 3), (4, 9)])
def test_fixed_scales_give_the_normal_posterior(shape, intercept):
    X, y = simulate(*shape)
    options = {"likelihood": lb.Gaussian(scale=0.7), "prior": lb.Ridge(scale=2, mean=0.3)}
    problem = lb.Regression(X + 1, y, intercept=intercept, **options).problem
    theta, scales = draws.draw(problem, 20_000, 1, np.random.default_rng(0))
    mean, cov = dense.moments(X + 1, y, 0.7, 2, intercept, mean=0.3)
    drawn = problem.working(theta[0])[:, 1 - problem.first :]
    white = np.linalg.solve(np.linalg.cholesky(cov), (drawn - mean).T)
    assert not scales
    assert np.abs(white.mean(axis=1)).max() < 4 / np.sqrt(20_000)
    assert np.abs(np.cov(white) - np.eye(len(cov))).max() < 4 * np.sqrt(2 / 20_000)


def test_flat_weights_give_the_classical_law_of_sigma():
    X, y = simulate(9, 3)
    model = lb.Regression(X, y, prior=lb.Flat(), likelihood=lb.Gaussian(scale=lb.HalfNormal(1e6)))
    _, scales = draws.draw(model.problem, 1000, 4, np.random.default_rng(0))
    rss = np.linalg.lstsq(np.column_stack([np.ones(9), X]), y)[1][0]
    # A prior that is flat in σ costs one of the 9 − 4 degrees of freedom.
    assert stats.kstest(rss / scales["sigma"].ravel() ** 2, stats.chi2(4).cdf).pvalue > 0.001


@pytest.mark.parametrize("prior", [lb.Flat(), lb.WeaklyInformative(), lb.Ridge()])
def test_an_exact_fit_is_refused_unless_the_noise_is_kept_from_zero(prior):
    X, _ = simulate(30, 3)
    rng = np.random.default_rng(0)
    for y, fault in ((1e6 + X @ [1, 2, 3], "fitted exactly"), (np.full(30, 0.1), "is constant")):
        with pytest.raises(ValueError, match=f"{fault}.*improper"):
            lb.sample(lb.Regression(X, y, prior=prior))
        for scale in (0.1, lb.InverseGamma(2, 1)):
            model = lb.Regression(X, y, prior=prior, likelihood=lb.Gaussian(scale=scale))
            assert np.isfinite(draws.draw(model.problem, 10, 1, rng)[0]).all()


def test_a_constant_response_on_wide_data_is_refused():
    model = lb.Regression(simulate(6, 20)[0], np.ones(6))
    with pytest.raises(ValueError, match="is constant"):
        lb.sample(model)


def test_tiny_noise_is_not_taken_for_an_exact_fit():
    X, noise = simulate(200, 3)[0], np.random.default_rng(5).standard_normal(200)
    model = lb.Regression(X, X @ [1, 2, 3] + 1e-11 * noise, prior=lb.Ridge())
    _, scales = draws.draw(model.problem, 500, 1, np.random.default_rng(0))
    assert np.median(scales["sigma"]) == pytest.approx(1e-11 * noise.std(), rel=0.03)


def test_a_scale_that_runs_off_the_scan_warns():
    X, _ = simulate(20, 2)
    y = np.random.default_rng(3).standard_normal(20)
    model = lb.Regression(X, y, prior=lb.Ridge(scale=lb.Gamma(0.001, 0.001)))
    with pytest.warns(lb.ConvergenceWarning, match="cut off"):
        draws.draw(model.problem, 10, 1, np.random.default_rng(0))


def test_a_fixed_sigma_far_below_the_residuals_leaves_tau_well_sampled():
    X, y = simulate(5000, 12)
    model = lb.Regression(X, 1e7 * y, likelihood=lb.Gaussian(scale=1), prior=lb.Ridge())
    _, scales = draws.draw(model.problem, 1000, 4, np.random.default_rng(0))
    assert diagnose(scales["tau"][..., None]).ess_bulk.min() > 3000
