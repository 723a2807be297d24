from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, signal, stats

import linbayes as lb
from linbayes.comparisons import check_posterior
from linbayes.comparisons.closed_form import ClosedForm
from linbayes.comparisons.moments import differences
from linbayes.comparisons.restated import Restated
from tests.catalogue import diabetes, simulate, stackloss


def closed_form(model):
    return ClosedForm(model, Restated.of(model, "A test"), {})


@pytest.fixture(scope="module")
def fit():
    return lb.sample(lb.Regression(*stackloss(), prior=lb.Ridge()), seed=0)


@pytest.mark.parametrize("columns", [2, 9])
def test_quadrature_equals_a_dense_integral(columns):
    X, y = simulate(6, columns)
    X, weights = X + 2, np.arange(1.0, 7)
    model = lb.Regression(
        X,
        y,
        likelihood=lb.Gaussian(scale=lb.Gamma(3, 2)),
        prior=lb.Ridge(scale=lb.HalfNormal(1), mean=0.3),
        intercept=lb.Normal(1, 2),
        weights=weights,
    )
    rows, center = np.c_[np.ones(6), X], np.r_[1, np.full(columns, 0.3)]

    def integrand(points):
        sigma, tau = points.T
        prior = np.c_[np.full_like(tau, 4), np.outer(tau**2, np.ones(columns))]
        cross = prior[:, None] * rows
        cov = cross @ rows.T + sigma[:, None, None] ** 2 * np.diag(1 / weights)
        inverse, gap = np.linalg.inv(cov), y - rows @ center
        density = np.exp(-(inverse @ gap @ gap + np.linalg.slogdet(cov)[1]) / 2)
        density *= stats.gamma.pdf(sigma, 3, scale=0.5) * stats.halfnorm.pdf(tau)
        mean = np.c_[center + np.einsum("kn,knm->km", inverse @ gap, cross), points]
        variance = np.c_[prior - np.sum(cross * (inverse @ cross), axis=1), 0 * points]
        return density[:, None] * np.c_[np.ones_like(tau), mean, mean**2 + variance]

    total = integrate.cubature(integrand, [0, 0], [20, 8], rtol=1e-7).estimate
    mean, square = np.split(total[1:] / total[0], 2)
    form = closed_form(model)
    assert form.moments()[0] == pytest.approx(mean, rel=1e-4)
    assert form.moments()[1] == pytest.approx(np.sqrt(square - mean**2), rel=1e-4)
    draws = form.draw(40_000, np.random.default_rng(0))
    assert np.abs((draws.mean(axis=0) - mean) / draws.std(axis=0)).max() < 4 / 200
    assert draws.std(axis=0) == pytest.approx(form.moments()[1], rel=0.03)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (diabetes(), {}),
        (diabetes(), {"prior": lb.Ridge(), "intercept": lb.Normal(0, 30)}),
        (stackloss(), {"prior": lb.Flat(), "weights": np.linspace(0.1, 9, 21)}),
        (stackloss(), {"prior": lb.Ridge(scale=[1, 2, 3]), "intercept": False}),
        (stackloss(), {"prior": lb.Ridge(mean=0.1), "basis": lb.Polynomial(2)}),
        (stackloss(), {"prior": lb.Ridge(scale=1), "likelihood": lb.Gaussian(scale=2)}),
        (simulate(20, 60), {}),
        (simulate(4, 1), {"prior": lb.Ridge()}),
        ((np.arange(9.0), 1e9 * simulate(9, 1)[1]), {"prior": lb.Ridge()}),
    ],
)
def test_both_kinds_of_posterior_match_the_closed_form(data, options):
    model = lb.Regression(*data, **options)
    for posterior in lb.sample(model, seed=1), lb.gaussian_posterior(model):
        report = check_posterior(model, posterior, seed=2)
        assert report.passed, report


def test_slightly_wrong_draws_fail(fit):
    # With these draws the faintest fault, the correlation's, is about twice the limit.
    fit = lb.sample(fit.model, 4000, seed=0)
    assert check_posterior(fit.model, fit, seed=0)
    mean, sd = fit.flat.mean(axis=0), fit.flat.std(axis=0)
    shuffled = fit.working.copy()
    shuffled[:, ::10, 1] = fit.working[:, 5::10, 1]
    faults = {
        "mean of": replace(fit, working=fit.working + 0.12 * sd),
        "spread of": replace(fit, working=mean + 1.1 * (fit.working - mean)),
        "correlation of": replace(fit, working=shuffled),
        "of sigma": replace(
            fit, scale_draws=fit.scale_draws | {"sigma": 1.03 * fit.draws["sigma"]}
        ),
    }
    for named, wrong in faults.items():
        report = check_posterior(fit.model, wrong, seed=0)
        assert report.status == "failed"
        assert named in report.message


def test_a_slightly_wrong_closed_form_fails():
    X, y = stackloss()
    model, near = (lb.Regression(X, y, prior=lb.Ridge(scale=tau)) for tau in (0.5, 0.501))
    assert check_posterior(model, lb.gaussian_posterior(near)).status == "failed"


def test_an_updated_posterior_passes():
    X, y = simulate(40, 3)
    updated = lb.gaussian_posterior(lb.Regression(X[:9], y[:9])).update(X[9:], y[9:])
    assert check_posterior(updated.model, updated)


@pytest.mark.parametrize("memory", [0, 0.7])
def test_errors_are_standard_normal_for_correlated_heavy_tailed_chains(memory):
    rng = np.random.default_rng(0)

    def chains():
        normal = signal.lfilter(
            [np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(4, 4, 1050))
        )
        a, b, c, d = normal[..., 50:]
        return np.stack([a, a + 0.05 * b, stats.cauchy.ppf(stats.norm.cdf(c)), np.exp(d + a)], -1)

    found = [differences(chains(), chains()) for _ in range(60)]
    z = np.array([np.hstack(item[:3]) for item in found])
    assert np.abs(z).max() < found[0].limit
    assert 0.75 < z.std() < 1.1


def test_a_failed_reference_is_not_a_mismatch(fit):
    apart = replace(fit, working=fit.working + np.arange(4.0)[:, None, None])
    report = check_posterior(fit.model, fit, reference=apart)
    assert (report.status, report.passed) == ("reference failed", False)
    assert "R-hat" in report.message
    biased = replace(fit, working=fit.working + 0.05, stats={"diverging": np.arange(4000) < 3})
    assert check_posterior(fit.model, fit, reference=biased).status == "reference failed"
    assert check_posterior(fit.model, apart, reference=fit).status == "failed"


def test_refusals(fit):
    with pytest.raises(TypeError, match=r"lb\.sample"):
        check_posterior(fit.model, lb.find_map(fit.model))
    with pytest.raises(ValueError, match="other terms or free scales"):
        check_posterior(lb.Regression(*stackloss()), fit)


def test_the_closed_form_keeps_the_residual_of_few_rows_on_dependent_columns():
    X, y = np.array([[0.0, 1], [0, 2], [0, 4]]), np.array([1.0, 3, 2])
    noise = lb.Gaussian(scale=lb.HalfNormal(1))
    exact = closed_form(lb.Regression(X, y, likelihood=noise, prior=lb.Ridge(scale=1)))
    contrasts = np.linalg.svd(np.ones((1, 3)))[2][1:]

    def density(sigma):
        covariance = contrasts @ (X @ X.T + sigma**2 * np.eye(3)) @ contrasts.T
        return stats.multivariate_normal.pdf(contrasts @ y, cov=covariance) * stats.norm.pdf(sigma)

    mass, moment = (integrate.quad(lambda s, k=k: s**k * density(s), 0.01, 9)[0] for k in (0, 1))
    nodes, shares = exact.grid
    assert shares @ np.exp(nodes[:, 0]) == pytest.approx(moment / mass, rel=1e-6)
