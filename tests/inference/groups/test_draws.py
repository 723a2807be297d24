"""Both samplers of group effects: beside each other, numerical integration and calibration."""

import numpy as np
import pytest
from scipy import stats

import linbayes as lb
from linbayes.inference.analytic.groups import draws as marginal
from linbayes.inference.analytic.groups import marginal as density
from linbayes.inference.sampling.groups import sampler
from tests.cases.grouped import grouped


def declare(formula, rows=120, levels=10, crossed=3, **options):
    table = grouped(rows, levels, inputs=3, crossed=crossed)
    return lb.Regression.from_formula(formula, table, **options)


@pytest.mark.parametrize("route", ["marginal", "gibbs"])
def test_the_sd_follows_numerical_integration(route, monkeypatch):
    monkeypatch.setattr(marginal, "_GIBBS_WORK", 0 if route == "gibbs" else 500)
    table, options = grouped(24, 4, crossed=0), {"intercept": lb.Normal(0, 5)}
    options |= {
        "likelihood": lb.Gaussian(scale=1.5),
        "prior": {"1|g": lb.Ridge(scale=lb.HalfNormal(2))},
    }
    post = lb.sample(lb.Regression.from_formula("y ~ (1|g)", table, **options), 4000, seed=0)
    grid, same = np.linspace(0.005, 9.995, 1000), np.equal.outer(*[table.g.to_numpy()] * 2)
    laws = (stats.multivariate_normal(cov=25 + sd**2 * same + 2.25 * np.eye(24)) for sd in grid)
    mean = np.average(grid, weights=[law.pdf(table.y) for law in laws] * stats.norm.pdf(grid, 0, 2))
    found = post.summary().loc["sd(g: intercept)"]
    assert post.sampler == route
    assert abs(found["mean"] - mean) < 4 * found.sd / np.sqrt(found.ess_bulk)


@pytest.mark.parametrize(
    ("formula", "crossed"),
    [
        ("y ~ x0 + (x0 + x1|g)", 3),
        ("y ~ x0 + s(x1, k=6) + (x0||g) + (x1|h)", 4),
        ("y ~ x0 + (x0|g) + (1|h)", 70),
        ("y ~ 0 + x0 + (1|h/g)", 3),
    ],
)
def test_the_two_routes_agree(formula, crossed, monkeypatch):
    model = declare(formula, 300, 40, crossed, weights=np.linspace(0.3, 3, 300))
    fits = []
    for work in 0, np.inf:
        monkeypatch.setattr(marginal, "_GIBBS_WORK", work)
        fits.append(lb.sample(model, seed=0))
    assert [fit.sampler for fit in fits] == ["gibbs", "marginal"]
    report = lb.comparisons.check_posterior(model, fits[0], reference=fits[1])
    assert report.passed, report


@pytest.mark.parametrize("noise", [lb.Gaussian(), lb.StudentT()], ids=repr)
def test_threads_do_not_change_the_draws(noise):
    model = declare("y ~ x0 + (x0|g)", likelihood=noise)
    one, two = (lb.sample(model, seed=1, threads=k).stacked() for k in (1, 2))
    np.testing.assert_array_equal(one, two)


def test_r2_counts_the_effects():
    table = grouped(90, 9).assign(w=np.linspace(1, 2, 90))
    post = lb.sample(lb.Regression.from_formula("y ~ x0 + (x0|g)", table, weights="w"), seed=0)
    fitted = post.predictive_draws(noise=False)[0]
    explained, left = (np.cov(x, aweights=table.w) for x in (fitted, table.y - fitted))
    assert post.r2()[0] == pytest.approx(explained / (explained + left))


@pytest.mark.slow
@pytest.mark.parametrize("bug", [False, True])
@pytest.mark.parametrize(
    ("noise", "prior"), [(lb.Gaussian(), None), (lb.StudentT(), lb.Lasso())], ids=repr
)
def test_each_route_is_calibrated_unless_the_correlation_has_the_wrong_prior(
    noise, prior, bug, monkeypatch
):
    def wrong(problem, covariances_of=sampler.covariances_of):
        found = covariances_of(problem)
        found[0].forms[-1, 0] = 8
        return found

    if bug:
        monkeypatch.setattr(sampler, "covariances_of", wrong)
        monkeypatch.setattr(density.covariances, "lkj_powers", lambda g: [8] * len(g.correlations))
    model = declare("y ~ x0 + x1 + (x0|g) + (1|h)", 40, 6, likelihood=noise, prior=prior)
    report = lb.comparisons.check_calibration(model, 100 if bug else 200, seed=0, progressbar=False)
    assert report.passed != bug, report


@pytest.mark.slow
def test_huber_noise_with_a_far_threshold_is_gaussian():
    huber = lb.sample(
        declare("y ~ x0 + (x0|g)", likelihood=lb.Huber(50)), seed=0, progressbar=False
    )
    normal = lb.sample(declare("y ~ x0 + (x0|g)"), seed=0)
    report = lb.comparisons.check_posterior(huber.model, huber, reference=normal)
    assert huber.sampler == "nuts" and report.passed, report
