import numpy as np
import pytest
from matplotlib.figure import Figure

import linbayes as lb
from tests.catalogue import simulate

X, Y = simulate(60, 12)


@pytest.fixture(scope="module")
def path():
    return lb.regularization_path(lb.Regression(X, Y, prior=lb.Ridge()), [1, 100, 0, 10])


@pytest.mark.parametrize("standardize", [False, True])
def test_every_weight_is_drawn_in_order_of_penalty(path, standardize):
    ax = lb.plots.path(path, standardize=standardize, ax=Figure().subplots())
    drawn = np.array([line.get_ydata() for line in ax.lines if len(line.get_xdata()) == 4])
    expected = path.coefs.sort_index() * (X.std(axis=0) if standardize else 1)
    np.testing.assert_allclose(np.sort(drawn, axis=0), np.sort(expected.T, axis=0))
    assert ax.get_xscale() == "symlog"


def test_the_cv_curve_marks_the_chosen_penalties(path):
    curve, best, sparsest = lb.plots.cv_curve(path, ax=Figure().subplots()).lines
    np.testing.assert_array_equal(curve.get_ydata(), path.cv_error[[2, 0, 3, 1]])
    assert (best.get_xdata()[0], sparsest.get_xdata()[0]) == (path.best, path.sparsest)
    with pytest.raises(ValueError, match="cv="):
        lb.plots.cv_curve(lb.regularization_path(lb.Regression(X, Y, prior=lb.Lasso()), [1]))


def test_descent_shows_the_history():
    model = lb.Regression(X, Y, prior=lb.Flat())
    estimate = lb.find_map(model, solver="gd")
    (line,) = lb.plots.descent(estimate, optimum=2.0, ax=Figure().subplots()).lines
    np.testing.assert_array_equal(line.get_ydata(), estimate.history - 2)
    with pytest.raises(ValueError, match="solver="):
        lb.plots.descent(lb.find_map(model))
