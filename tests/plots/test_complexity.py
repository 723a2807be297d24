import numpy as np
import pytest
from matplotlib.figure import Figure

import linbayes as lb
from tests.catalogue import simulate

X, Y = simulate(60, 5)


def test_shrinkage_sets_ridge_beside_principal_components():
    model = lb.Regression(X, Y, prior=lb.Ridge())
    fits = {"ridge": lb.gaussian_posterior(model), "PCR": lb.principal_components(model, 2)}
    ridge, pcr = lb.plots.shrinkage(fits, ax=Figure().subplots()).lines
    np.testing.assert_array_equal(ridge.get_ydata(), fits["ridge"].shrinkage)
    assert pcr.get_ydata().tolist() == [1, 1, 0, 0, 0]


def test_evidence_peaks_at_the_true_degree():
    x, noise = np.random.default_rng(0).standard_normal((2, 80))
    models = [lb.Regression(x, x**3 + noise, basis=lb.Polynomial(k)) for k in (5, 1, 2, 3, 4)]
    curve, best = lb.plots.evidence(models, ax=Figure().subplots()).lines
    assert curve.get_xdata().tolist() == [1, 2, 3, 4, 5] and list(best.get_xdata()) == [3]
    assert curve.get_ydata()[-1] == lb.gaussian_posterior(models[0]).log_evidence
    ax = lb.plots.evidence({"big": models[0], "small": models[1]}, ax=Figure().subplots())
    assert [text.get_text() for text in ax.get_xticklabels()] == ["big", "small"]


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (Y, {"prior": lb.Flat()}, "flat"),
        (Y, {"intercept": False}, "flat"),
        (2 * Y, {}, "same data"),
    ],
)
def test_evidence_refuses_what_it_cannot_compare(y, options, message):
    with pytest.raises(ValueError, match=message):
        lb.plots.evidence([lb.Regression(X, Y), lb.Regression(X, y, **options)])


def test_learning_curves_show_the_table():
    table = lb.learning_curve(lb.Regression(X, Y), [10, 40], repeats=2, seed=0)
    test, train, floor = lb.plots.learning_curves(table, noise=2, ax=Figure().subplots()).lines
    np.testing.assert_array_equal(test.get_xydata(), table[["size", "test_error"]])
    np.testing.assert_array_equal(train.get_ydata(), table["train_error"])
    assert floor.get_ydata()[0] == 4
