"""The scales of a large model's mode."""

import pytest

import linbayes as lb
from linbayes.inference.modes.scales import medians
from tests.catalogue import simulate


def test_a_burn_in_gives_the_medians_where_the_rows_pin_them():
    model = lb.Regression(*simulate(800, 400, seed=2), prior=lb.Lasso())
    assert medians._brief(model) is not None
    full = lb.sample(model, seed=1).to_frame()[["sigma", "tau"]].median().to_dict()
    assert medians.median_scales(model) == pytest.approx(full, rel=0.05)


def test_a_burn_in_is_not_enough_where_sigma_is_uncertain():
    X, y = simulate(400, 500, seed=2)
    assert medians._brief(lb.Regression(X, y + X.sum(axis=1), prior=lb.Lasso())) is None
