import arviz as az
import numpy as np
import pandas as pd
import pytest

import linbayes as lb
from linbayes.comparisons import compare
from tests.catalogue import simulate

X, y = simulate(120, 3)
y = y + 20


def fit(X, y):
    return lb.sample(lb.Regression(X, y), seed=0)


def test_the_table_is_arvizs_with_the_best_first():
    fits = {"part": fit(X[:, :1], y), "all": fit(X, y)}
    table = compare(fits)
    traces = {name: post.to_arviz(log_likelihood=True) for name, post in fits.items()}
    expected = az.compare(traces, round_to="none")
    assert list(table.index) == ["all", "part"]
    assert list(table.columns) == list(expected.columns)
    for column in "elpd", "elpd_diff", "dse", "p", "weight":
        assert table[column].to_numpy() == pytest.approx(expected[column].to_numpy(), abs=1e-2)


def test_closed_forms_and_labelled_rows_join_in():
    frame = pd.DataFrame(X, [f"row {i}" for i in range(120)], list("abc"))
    exact = lb.gaussian_posterior(lb.Regression(X[:, :1], y))
    table = compare({1: exact, 3: fit(frame, y)})
    assert list(table.index) == [3, 1]
    assert table.loc[1, "elpd"] == exact.loo().elpd


@pytest.mark.parametrize(
    ("other", "named"),
    [
        ((X, np.log(y)), "different responses"),
        ((X[1:], y[1:]), "different rows"),
        ((X[::-1], y[::-1]), "different rows"),
    ],
)
def test_different_responses_or_rows_are_refused(other, named):
    with pytest.raises(ValueError, match=f"'a' and 'b' have .*{named}"):
        compare({"a": fit(X, y), "b": fit(*other)})


def test_refusals():
    post = fit(X, y)
    with pytest.raises(TypeError, match="dict"):
        compare([post, post])
    with pytest.raises(ValueError, match="at least two"):
        compare({"a": post})
    with pytest.raises(TypeError, match="'mode' must come from"):
        compare({"a": post, "mode": lb.find_map(post.model)})


def test_the_standard_error_has_one_definition_for_both_kinds_of_fit():
    x, noise = np.random.default_rng(0).normal(size=(2, 40))
    model = lb.Regression(x, x + noise)
    for fit in lb.sample(model, seed=0), lb.gaussian_posterior(model):
        loo = fit.loo()
        assert loo.se == pytest.approx(np.sqrt(40) * np.std(np.asarray(loo.elpd_i), ddof=1))
