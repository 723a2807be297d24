"""On many columns L-BFGS brings the fit near, and leaves Newton's method little to do."""

from unittest.mock import patch

import pytest
from numpy.testing import assert_allclose

import linbayes as lb
from linbayes.inference.modes.solvers import newton
from tests.catalogue import simulate


@pytest.mark.parametrize("intercept", [True, False, lb.Normal(0, 0.1)], ids=str)
@pytest.mark.parametrize("prior", [lb.Flat(), lb.Ridge(scale=0.3)], ids=repr)
@pytest.mark.parametrize("noise", [lb.Huber(scale=1), lb.StudentT(4, scale=1)], ids=repr)
def test_the_mode_is_that_of_newton_alone_from_fewer_hessians(noise, prior, intercept, monkeypatch):
    X, y = simulate(500, 160, nu=3)
    model = lb.Regression(X, y, likelihood=noise, prior=prior, intercept=intercept)
    with patch.object(newton, "weighted_gram", wraps=newton.weighted_gram) as hessians:
        ours, count = lb.find_map(model), hessians.call_count
        monkeypatch.setattr(newton, "_MANY_COLUMNS", 1000)
        assert_allclose(ours.coef, lb.find_map(model).coef, atol=1e-8)
    assert count < hessians.call_count - count
