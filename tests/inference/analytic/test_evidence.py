import numpy as np
import pytest
from scipy import optimize, stats

import linbayes as lb
from linbayes.inference.analytic.scales.evidence import best_scales
from tests.catalogue import diabetes, simulate
from tests.inference.analytic import dense


@pytest.mark.parametrize("name", dense.CASES)
def test_scales_are_the_global_maximum(name):
    model, X, y = dense.case(name)
    sigma, tau, log_density, _, _ = dense.integrate(model, X, y)
    top = log_density.argmax()
    # The grid's nodes are 0.0875 apart in each logarithm.
    assert np.log(best_scales(model.problem)) == pytest.approx(
        np.log([sigma[top], tau[top]]), abs=0.0875
    )


@pytest.mark.parametrize("shape", [(30, 4), (8, 15)])
def test_scales_agree_with_an_optimiser_on_the_dense_density(shape):
    X, y = simulate(*shape)
    model = lb.Regression(X, y, prior=lb.Ridge(), intercept=False, standardize=False)

    def cost(logs):
        sigma, tau = np.exp(logs)
        cov = sigma**2 * np.eye(len(y)) + tau**2 * X @ X.T
        priors = map(
            dense.log_hyperprior, model.assumptions.free.values(), (sigma, tau), strict=True
        )
        return -stats.multivariate_normal(cov=cov).logpdf(y) - sum(priors)

    best = optimize.minimize(cost, [0, 0], method="Nelder-Mead", tol=1e-12).x
    assert best_scales(model.problem) == pytest.approx(np.exp(best), rel=1e-6)


def test_evidence_alone_is_mackays_fixed_point():
    from sklearn.linear_model import BayesianRidge

    X, y = diabetes(scaled=True)
    options = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    peer = BayesianRidge(fit_intercept=False, tol=1e-10, **options).fit(X, y - y.mean())
    model = lb.Regression(X, y - y.mean(), prior=lb.Ridge(), intercept=False, standardize=False)
    exact = lb.gaussian_posterior(model, evidence_only=True)
    assert [exact.sigma**-2, exact.tau**-2] == pytest.approx([peer.alpha_, peer.lambda_], rel=1e-8)
    assert exact.mean.to_numpy() == pytest.approx(peer.coef_, rel=1e-7)


def test_evidence_alone_can_end_at_zero_and_the_default_does_not():
    X, _ = simulate(40, 3)
    y = np.random.default_rng(1).standard_normal(40)
    y -= (X - X.mean(axis=0)) @ np.linalg.lstsq(X - X.mean(axis=0), y)[0]
    weak = lb.Regression(X, y, prior=lb.Ridge())
    with pytest.warns(lb.DataWarning, match="tau = 0"):
        exact = lb.gaussian_posterior(weak, evidence_only=True)
    assert (exact.tau, exact.sigma) == (0, pytest.approx(y.std(ddof=1)))
    assert exact.log_evidence > lb.gaussian_posterior(weak).log_evidence
    assert lb.gaussian_posterior(weak).tau > 0.01

    X, _ = simulate(10, 30)
    wide = lb.Regression(X, X @ X.T @ X[:, 0], prior=lb.Ridge())
    with pytest.warns(lb.DataWarning, match="sigma = 0"):
        exact = lb.gaussian_posterior(wide, evidence_only=True)
    assert exact.sigma == 0
    assert exact.predict()["estimate"].to_numpy() == pytest.approx(X @ X.T @ X[:, 0])
    assert lb.gaussian_posterior(wide).log_evidence < exact.log_evidence < np.inf
    assert lb.gaussian_posterior(wide).sigma > 1


def test_row_order_moves_the_scales_only_by_rounding():
    X, y = simulate(20_000, 5)
    first, second = (lb.Regression(X[::k], y[::k], prior=lb.Ridge()).problem for k in (1, -1))
    assert best_scales(first) == pytest.approx(best_scales(second), rel=1e-11)


@pytest.mark.filterwarnings("ignore:The evidence is greatest")
@pytest.mark.parametrize("seed", range(25))
def test_evidence_alone_is_global_among_the_plateaus_of_wide_data(seed):
    X, y = simulate(5, 30, seed)
    model = lb.Regression(X, y, prior=lb.Ridge(), intercept=False, standardize=False)
    shapes = [share * np.eye(5) + (1 - share) * X @ X.T / 30 for share in np.linspace(0, 1, 41)]
    covs = [shape * (y @ np.linalg.solve(shape, y) / 5) for shape in shapes]
    best = max(stats.multivariate_normal(cov=cov).logpdf(y) for cov in covs)
    assert best - 1e-7 < lb.gaussian_posterior(model, evidence_only=True).log_evidence < best + 0.01


def test_a_repeated_column_does_not_explain_away_a_prior_on_the_intercept():
    rng = np.random.default_rng(3)
    X = rng.standard_normal((60, 3))
    y = 1000 + X[:, 0] + rng.standard_normal(60)
    options = {"prior": lb.Ridge(), "intercept": lb.Normal(1, 2), "standardize": False}
    twice = lb.gaussian_posterior(lb.Regression(X[:, [0, 1, 2, 0]], y, **options))
    # Two copies of a column are one, √2 times as long, under a ridge prior.
    once = lb.gaussian_posterior(lb.Regression(X * [np.sqrt(2), 1, 1], y, **options))
    assert (twice.sigma, twice.tau) == pytest.approx((once.sigma, once.tau), rel=1e-6)
