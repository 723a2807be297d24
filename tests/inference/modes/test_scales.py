"""The rules for free scales, and the limiting fits."""

import numpy as np
import pytest
from scipy import optimize, stats
from statsmodels.api import RLM, add_constant

import linbayes as lb
from linbayes.inference.modes.scales.residuals import Residuals
from tests.catalogue import LIKELIHOODS, PAIRS, diabetes, simulate, stackloss


def residuals(estimate, X, y):
    return np.asarray(y) - estimate.predict(X).to_numpy()


@pytest.mark.parametrize(("noise", "prior"), [p for p in PAIRS if p[1].has_mode], ids=repr)
def test_every_default_pair_is_the_mode_at_its_scales(noise, prior):
    model = lb.Regression(*stackloss(), likelihood=noise, prior=prior)
    estimate = lb.find_map(model)
    assert estimate.sigma > 0
    assert (estimate.tau is None) == (not prior.proper)
    assert lb.comparisons.check_map(model, estimate).passed


@pytest.mark.parametrize("rows", [21, 200, 20_000])
def test_hubers_scale_is_rlms(rows):
    X, y = simulate(rows, 3, nu=2)
    peer = RLM(y, add_constant(X)).fit(tol=1e-13, conv="coefs", maxiter=500)
    plain = lb.find_map(lb.Regression(X, y, likelihood=lb.Huber(), prior=lb.Flat()))
    np.testing.assert_allclose(plain.coef, peer.params[1:], atol=1e-5)
    assert plain.sigma == pytest.approx(np.median(np.abs(residuals(plain, X, y))) / 0.6745, 1e-8)
    # The same scale serves under any prior or penalty, and with a redundant column.
    model = lb.Regression(np.c_[X, X[:, 0]], y, likelihood=lb.Huber(), prior=lb.Lasso(scale=0.01))
    for penalty in (None, 5):
        assert lb.find_map(model, penalty=penalty).sigma == pytest.approx(plain.sigma, 1e-7)


@pytest.mark.parametrize("prior", [lb.Flat(), None, lb.Lasso(scale=0.5)], ids=repr)
def test_maximum_likelihood_scales(prior):
    X, y = diabetes()
    rules = {
        lb.Gaussian(): lambda r: np.sqrt(np.mean(r**2)),
        lb.Laplace(): lambda r: np.mean(np.abs(r)),
        lb.Quantile(0.2): lambda r: np.mean(r * (0.2 - (r < 0))),
    }
    for noise, rule in rules.items():
        estimate = lb.find_map(lb.Regression(X, y, likelihood=noise, prior=prior))
        assert estimate.sigma == pytest.approx(rule(residuals(estimate, X, y)), rel=1e-9)


@pytest.mark.parametrize("hyperprior", [None, lb.InverseGamma(20, 5)], ids=repr)
def test_student_t_is_the_joint_maximum(hyperprior):
    X, y = simulate(150, 2, nu=3)
    model = lb.Regression(X, y, likelihood=lb.StudentT(scale=hyperprior), prior=lb.Flat())
    estimate = lb.find_map(model)

    def negative_log_density(p):
        sigma, nu = np.exp(p[3:])
        given = stats.invgamma.logpdf(sigma, 20, scale=5) if hyperprior else 0
        fit = stats.t.logpdf(y, nu, p[0] + X @ p[1:3], sigma).sum()
        return -fit - stats.gamma.logpdf(nu, 2, scale=10) - given

    peer = optimize.minimize(negative_log_density, [1, 0, 0, 0, 1.0]).x
    found = [estimate.intercept, *estimate.coef, *np.log([estimate.sigma, estimate.nu])]
    np.testing.assert_allclose(found, peer, atol=1e-4)


@pytest.mark.parametrize("columns", [5, 80])
def test_a_normal_prior_follows_the_closed_form(columns):
    model = lb.Regression(*simulate(40, columns), prior=lb.Ridge())
    estimate, exact = lb.find_map(model), lb.gaussian_posterior(model)
    assert (estimate.sigma, estimate.tau) == pytest.approx((exact.sigma, exact.tau))
    np.testing.assert_allclose([estimate.intercept, *estimate.coef], exact.mean, atol=1e-9)


def test_other_scales_are_repeatable_posterior_medians():
    model = lb.Regression(*diabetes(), prior=lb.Lasso())
    estimate, draws = lb.find_map(model), lb.sample(model, seed=1).draws
    for name in ("sigma", "tau"):
        assert abs(np.mean(draws[name] < getattr(estimate, name)) - 0.5) < 0.1
    assert lb.find_map(model).coef.equals(estimate.coef)


def line():
    X = np.random.default_rng(0).standard_normal((40, 3)) * [1, 100, 0.01] + [0, 500, 0]
    return X, 2 + X @ [1, 0, 30]


@pytest.mark.parametrize("prior", [lb.Flat(), None, lb.Ridge(), lb.Lasso()], ids=repr)
@pytest.mark.parametrize("noise", LIKELIHOODS, ids=repr)
def test_a_perfect_fit_and_a_constant_response_are_limits(noise, prior):
    X, y = line()
    for response, expected in ((y, [2, 1, 0, 30]), (np.full(40, 7.0), [7, 0, 0, 0])):
        estimate = lb.find_map(lb.Regression(X, response, likelihood=noise, prior=prior))
        assert estimate.sigma == estimate.gap == 0
        assert np.isfinite(estimate.objective)
        np.testing.assert_allclose([estimate.intercept, *estimate.coef], expected, atol=1e-10)


@pytest.mark.parametrize("prior", [lb.Flat(), lb.Lasso()], ids=repr)
@pytest.mark.parametrize("noise", [lb.Huber(), lb.StudentT()], ids=repr)
def test_a_robust_scale_of_zero_fits_the_exact_rows(noise, prior):
    X, y = line()
    y[:4] += [10, -20, 5, 8]
    estimate = lb.find_map(lb.Regression(X, y, likelihood=noise, prior=prior))
    assert estimate.sigma == 0
    np.testing.assert_allclose(estimate.coef, [1, 0, 30], atol=1e-8)


def test_the_prior_chooses_among_perfect_fits():
    x = np.arange(9.0)
    for prior, expected in ((lb.Ridge(scale=1), [1, 2]), (lb.Lasso(scale=1), [0, 2.5])):
        estimate = lb.find_map(lb.Regression(np.c_[x, 2 * x], 5 * x, prior=prior))
        np.testing.assert_allclose(estimate.coef, expected, atol=1e-9)


@pytest.mark.parametrize("noise", LIKELIHOODS, ids=repr)
def test_four_points_in_the_hundreds(noise):
    estimate = lb.find_map(lb.Regression([100, 200, 300, 450], [1, 2.2, 2.9, 5], likelihood=noise))
    assert estimate.coef.iloc[0] == pytest.approx(0.0113, abs=5e-4)
    assert 0 < estimate.sigma < 0.3


def test_no_columns():
    y, none = np.array([3.0, 1, 4, 1, 5, 9, 2]), np.empty((7, 0))
    for noise, expected in ((lb.Gaussian(), y.mean()), (lb.Laplace(), 3), (lb.Quantile(0.8), 5)):
        estimate = lb.find_map(lb.Regression(none, y, likelihood=noise))
        assert estimate.intercept == pytest.approx(expected)


def test_condensed_residuals_keep_sums():
    values = np.random.default_rng(0).standard_t(2, 200_000)
    few = Residuals(values).condensed()
    assert len(few.values) < 20_000
    for function in (np.abs, np.square, lambda r: np.log1p(r**2)):
        assert few.total(function(few.values)) == pytest.approx(function(values).sum(), rel=1e-10)
