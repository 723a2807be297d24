"""Simulation-based calibration of each engine, with every scale free."""

import pytest

import linbayes as lb
from linbayes.inference.sampling import driver
from tests.catalogue import simulate

pytestmark = pytest.mark.slow

CASES = [
    ("spectral", lb.Gaussian(), lb.Ridge(), (10, 4)),
    ("gibbs", lb.Gaussian(), lb.Horseshoe(), (12, 4)),
    ("gibbs", lb.Laplace(), lb.Bridge(0.7), (15, 3)),
    ("gibbs", lb.StudentT(), lb.Lasso(), (6, 10)),
    ("gibbs", lb.Quantile(0.3), lb.Horseshoe(), (6, 10)),
    ("split-hmc", lb.StudentT(), lb.ElasticNet(), (80, 3)),
    ("split-hmc", lb.Huber(), lb.Bridge(3), (6, 10)),
    ("dual", lb.StudentT(), lb.Ridge(), (6, 20)),
    ("importance-resampling", lb.StudentT(), lb.Lasso(), (3000, 2)),
    ("independence", lb.StudentT(), lb.Lasso(), (200, 3)),
    ("independence", lb.Quantile(0.3), lb.Horseshoe(), (2000, 2)),
]


@pytest.mark.parametrize(("engine", "likelihood", "prior", "shape"), CASES, ids=str)
def test_ranks_are_uniform(engine, likelihood, prior, shape, monkeypatch, request):
    if engine != "independence":
        request.getfixturevalue("dependent")
    used, converge = set(), driver._converge
    monkeypatch.setattr(driver, "_converge", lambda *a: used.add(a[1].name) or converge(*a))
    model = lb.Regression(*simulate(*shape), likelihood=likelihood, prior=prior)
    report = lb.comparisons.check_calibration(model, 200, seed=0, progressbar=False)
    assert report.passed, report
    assert engine in (used or {"spectral"})
