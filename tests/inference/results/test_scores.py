import tracemalloc
from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import linbayes as lb
from tests.catalogue import LIKELIHOODS, simulate
from tests.inference.handmade import around_least_squares, curves

X, Y = simulate(80, 2)
WEIGHTS = np.random.default_rng(1).uniform(0.5, 2, 80)


def test_log_likelihood_is_scipys():
    post = around_least_squares(lb.Regression(X, Y, likelihood=lb.StudentT(), weights=WEIGHTS))
    sigma, nu = (post.draws[name].ravel() for name in ("sigma", "nu"))
    expected = stats.t.logpdf(Y[:, None], nu, curves(post, X), sigma / np.sqrt(WEIGHTS)[:, None])
    held = post.to_arviz(log_likelihood=True).log_likelihood.y
    np.testing.assert_allclose(
        held.transpose("obs", "chain", "draw").values.reshape(80, -1), expected
    )


@pytest.mark.parametrize("likelihood", LIKELIHOODS, ids=repr)
@pytest.mark.filterwarnings("ignore:.*Pareto")
def test_loo_is_arvizs(likelihood):
    post = around_least_squares(lb.Regression(X, Y, likelihood=likelihood, weights=WEIGHTS))
    ours = post.loo(refit=False)
    theirs = az.loo(post.to_arviz(log_likelihood=True), pointwise=True)
    assert isinstance(ours, az.ELPDData)
    for name in ("elpd", "se", "p", "good_k", "elpd_i", "pareto_k", "n_samples", "n_data_points"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-8)
    assert str(ours) == str(theirs)


def test_loo_is_near_the_closed_form():
    model = lb.Regression(X, Y, likelihood=lb.Gaussian(scale=1), prior=lb.Flat())
    rows = np.column_stack([np.ones(80), X])
    hat = rows @ np.linalg.pinv(rows)
    spare = 1 - hat.diagonal()
    exact = stats.norm.logpdf((Y - hat @ Y) / spare, scale=spare**-0.5)
    np.testing.assert_allclose(around_least_squares(model, spread=1).loo().elpd_i, exact, atol=0.05)


@pytest.mark.parametrize("size", [30, 1e6])
def test_loo_names_a_row_that_sways_the_fit(size):
    y = pd.Series(Y + size * (np.arange(80) == 7), [f"r{i}" for i in range(80)])
    post = around_least_squares(lb.Regression(X, y))
    with pytest.warns(lb.DataWarning, match="Pareto k"):
        result = post.loo(refit=False)
    assert result.warning
    assert result.pareto_k.sel(obs="r7") > 0.7
    assert np.isfinite(result.elpd)


def test_loo_takes_a_row_that_no_parameter_bears_on():
    x = np.append(0, X[1:, 0])
    model = lb.Regression(x, x + Y - Y.mean(), likelihood=lb.Gaussian(scale=2), intercept=False)
    result = around_least_squares(model, spread=2).loo()
    assert float(result.elpd_i[0]) == pytest.approx(stats.norm.logpdf(Y[0] - Y.mean(), scale=2))


def test_loo_works_in_batches():
    post = around_least_squares(lb.Regression(*simulate(1200, 2)))
    tracemalloc.start()
    post.loo()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000 * 1200 / 2


def test_loo_refuses_a_handful_of_draws():
    with pytest.raises(ValueError, match="at least 100 draws"):
        around_least_squares(lb.Regression(X, Y), draws=5).loo()


def test_gaussian_outlier_scores_are_standardised_residuals():
    y = pd.Series(Y, np.arange(80)[::-1])
    post = around_least_squares(
        lb.Regression(X, y, likelihood=lb.Gaussian(scale=2), weights=WEIGHTS)
    )
    expected = np.abs(Y - curves(post, X).mean(axis=1)) * np.sqrt(WEIGHTS) / 2
    np.testing.assert_allclose(post.outlier_scores(), expected, rtol=0.01, atol=0.01)
    assert post.outlier_scores().index.equals(y.index)


@pytest.mark.parametrize("intercept", [True, False])
def test_r2_is_its_definition(intercept):
    post = around_least_squares(lb.Regression(X, Y, weights=WEIGHTS, intercept=intercept), draws=9)
    means = curves(post, X).T
    explained, left = (np.cov(part, aweights=WEIGHTS).diagonal() for part in (means, Y - means))
    np.testing.assert_allclose(post.r2(), explained / (explained + left))


def test_r2_is_zero_without_terms():
    post = around_least_squares(lb.Regression(X, Y), draws=9)
    assert not replace(post, working=post.working * [1, 0, 0]).r2().any()
