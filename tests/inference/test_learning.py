import numpy as np
import pytest

import linbayes as lb
from tests.catalogue import simulate


def test_least_squares_follows_its_known_curve():
    X, y = simulate(20_000, 3)
    floor = np.linalg.lstsq(np.column_stack([np.ones(len(y)), X]), y)[1][0] / len(y)
    model = lb.Regression(X, y, prior=lb.Flat())
    table = lb.learning_curve(model, [12, 40], holdout=0.02, repeats=150, seed=0)
    n = table["size"]
    train, test = floor * (1 - 4 / n), floor * (1 + 1 / n) * (n - 2) / (n - 5)
    assert (np.abs(table["train_error"] - train) < 3.5 * table["train_se"]).all()
    assert (np.abs(table["test_error"] - test) < 3.5 * table["test_se"]).all()


def test_the_prior_stops_mattering():
    X, y = simulate(2000, 12)
    models = {repr(prior): lb.Regression(X, y, prior=prior) for prior in (lb.Flat(), lb.Ridge())}
    table = lb.learning_curve(models, repeats=5, seed=0)
    errors = table.pivot(index="size", columns="model", values="test_error")
    ratio = errors["Flat()"] / errors["Ridge()"]
    assert ratio.iloc[0] > 1.2
    assert ratio.iloc[-1] == pytest.approx(1, abs=0.01)
    assert list(ratio.index[[0, -1]]) == [16, 1500]


@pytest.mark.parametrize("options", [{"likelihood": lb.Laplace()}, {"prior": lb.Horseshoe()}])
def test_models_without_a_closed_form_repeat_under_a_seed(options):
    model = lb.Regression(*simulate(200, 2), **options)
    first, second = (lb.learning_curve(model, [100], repeats=2, seed=1) for _ in range(2))
    assert first.equals(second)
    assert 0.7 < first["test_error"].item() < 1.5


def test_subsets_that_cannot_be_fitted_are_counted():
    model = lb.Regression(*simulate(40, 5), prior=lb.Flat())
    with pytest.warns(lb.DataWarning, match="2 of 4 subsets"):
        table = lb.learning_curve(model, [3, 20], repeats=2, seed=0)
    assert table["fits"].tolist() == [0, 2]


def test_refusals():
    X, y = simulate(40, 2)
    with pytest.raises(ValueError, match="more than the 30 rows"):
        lb.learning_curve(lb.Regression(X, y), [31])
    with pytest.raises(ValueError, match="same data"):
        lb.learning_curve([lb.Regression(X, y), lb.Regression(X, 2 * y)])
