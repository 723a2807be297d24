"""Rows with an odd x make a second Student-t mode, which must not capture the fit."""

import numpy as np
import pytest

import linbayes as lb


@pytest.mark.parametrize("prior", [None, lb.Lasso()], ids=repr)
@pytest.mark.parametrize(
    ("rows", "odd", "shift", "columns"), [(100, 10, 10, 1), (100, 3, 30, 3), (8000, 400, 10, 3)]
)
def test_the_line_follows_the_bulk_of_the_rows(rows, odd, shift, columns, prior):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    y = 2 * X[:, 0] + 0.3 * rng.standard_normal(rows)
    X[:odd, 0] += shift
    model = lb.Regression(X, y, likelihood=lb.StudentT(), prior=prior)
    assert lb.find_map(model).coef.iloc[0] == pytest.approx(2, abs=0.15)
    for chains in (1, 4):
        slopes = lb.sample(model, 4000 // chains, chains, seed=0).draws["w"][..., 0]
        assert slopes.mean() == pytest.approx(2, abs=0.15)
