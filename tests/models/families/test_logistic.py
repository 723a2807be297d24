"""The worked example of adding a likelihood: its module, export and cvxpy entry are enough."""

import numpy as np
import pytest
from scipy import stats

import linbayes as lb
from tests.catalogue import PRIORS, diabetes, simulate, stackloss


def test_density_is_scipys():
    z = np.array([-800, -3, 0, 1e-3, 40])
    assert lb.Logistic().log_density(z) == pytest.approx(stats.logistic.logpdf(z), rel=1e-12)


@pytest.mark.parametrize("data", [stackloss, diabetes, lambda: simulate(10, 20, nu=3)])
@pytest.mark.parametrize(
    "prior", [None, *(prior for prior in PRIORS[2:] if prior.has_mode)], ids=repr
)
def test_mode_agrees_with_cvxpy(data, prior):
    report = lb.comparisons.check_map(lb.Regression(*data(), likelihood=lb.Logistic(), prior=prior))
    assert report.passed, report


def test_maximum_likelihood_is_scipys():
    y = stackloss()[1].to_numpy()
    estimate = lb.find_map(lb.Regression(np.empty((len(y), 0)), y, likelihood=lb.Logistic()))
    assert (estimate.intercept, estimate.sigma) == pytest.approx(stats.logistic.fit(y), rel=1e-6)


def test_a_saved_posterior_predicts_alike(tmp_path):
    X, y = stackloss()
    post = lb.sample(lb.Regression(X, y, likelihood=lb.Logistic()), seed=0)
    post.save(tmp_path / "fit.nc")
    assert lb.load(tmp_path / "fit.nc").predict(X).equals(post.predict(X))


@pytest.mark.slow
def test_sampler_agrees_with_nuts_and_is_calibrated():
    model = lb.Regression(*stackloss(), likelihood=lb.Logistic(), prior=lb.Lasso())
    for check in (lb.comparisons.check_posterior, lb.comparisons.check_calibration):
        report = check(model, seed=0)
        assert report.passed, report
