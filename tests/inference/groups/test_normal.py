"""The closed form with group effects, beside dense algebra on indicator columns."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, stats

import linbayes as lb
from tests.cases.grouped import grouped

FORMULA = "y ~ x0 + (x0|g) + (1|h)"


def dense(table, scales):
    """Return the columns of θ and the effects, and the effects' prior covariance."""
    x = np.column_stack([np.ones(len(table)), table.x0])
    g, h = (pd.get_dummies(table[name]).to_numpy(float) for name in "gh")
    sds, cor = scales[["sd(g: intercept)", "sd(g: x0)"]].to_numpy(), scales.iloc[-1]
    own = np.outer(sds, sds) * [[1, cor], [cor, 1]]
    blocks = [own] * g.shape[1] + [scales["sd(h: intercept)"] ** 2] * h.shape[1]
    columns = np.hstack([x, (g[:, :, None] * x[:, None]).reshape(len(x), -1), h])
    return columns, linalg.block_diag(*blocks)


@given(st.integers(0, 999), st.integers(3, 9), st.integers(2, 25))
@settings(max_examples=10, deadline=None, derandomize=True)
def test_it_is_generalised_least_squares(seed, levels, crossed):
    table = grouped(70, levels, seed, crossed=crossed).assign(w=np.linspace(0.5, 2, 70))
    prior = {...: lb.Normal(0, 3)}
    model = lb.Regression.from_formula(
        FORMULA, table, weights="w", prior=prior, intercept=lb.Normal(0, 3)
    )
    exact = lb.gaussian_posterior(model)
    columns, effects = dense(table, exact.scales)
    prior, noise = linalg.block_diag(9, 9, effects), np.diag(exact.sigma**2 / table.w)
    marginal = columns @ prior @ columns.T + noise
    gain = np.linalg.solve(marginal, columns @ prior).T
    found = exact.summary(all=True)["mean"]
    np.testing.assert_allclose(found, gain @ table.y, atol=1e-7)
    np.testing.assert_allclose(exact.predict().estimate, columns @ gain @ table.y, atol=1e-7)
    np.testing.assert_allclose(exact.cov, (prior - gain @ columns @ prior)[:2, :2], atol=1e-8)
    np.testing.assert_allclose(exact.leverage, np.diag(columns @ gain), atol=1e-8)
    assert exact.log_evidence == pytest.approx(
        stats.multivariate_normal(cov=marginal).logpdf(table.y)
    )


def test_chunks_and_dask_give_the_fit_of_the_whole_table():
    table = grouped(600, 40).sort_values("g").astype({"g": str})
    whole = lb.gaussian_posterior(lb.Regression.from_formula(FORMULA, table))
    for model in (
        lb.Regression.from_chunks(lambda: [table[:250], table[250:]], formula=FORMULA),
        lb.Regression.from_formula(FORMULA, dd.from_pandas(table, npartitions=3)),
    ):
        exact = lb.gaussian_posterior(model)
        np.testing.assert_allclose(exact.scales, whole.scales, rtol=1e-5)
        np.testing.assert_allclose(exact.predict(table), whole.predict(table), atol=1e-5)
        assert lb.sample(model, seed=0).sampler == "marginal"


def test_robust_noise_says_that_it_needs_the_rows_in_memory():
    model = lb.Regression.from_chunks(
        lambda: [grouped(60, 6)], formula=FORMULA, likelihood=lb.Laplace()
    )
    with pytest.raises(ValueError, match="in memory"):
        lb.sample(model)


def test_both_kinds_of_loo_are_that_of_refits_at_fixed_scales():
    table, prior = grouped(80, 8), {"1|g": lb.Ridge(scale=1), ...: lb.Flat()}
    options = {"likelihood": lb.Gaussian(scale=1.2), "prior": prior}
    model = lb.Regression.from_formula("y ~ x0 + (1|g)", table, **options)
    densities = []
    for row in range(80):
        others = lb.gaussian_posterior(model.take(np.delete(np.arange(80), row)))
        band = others.predict(table.iloc[[row]]).iloc[0]
        sd = (band.pi_upper - band.estimate) / stats.norm.ppf(0.975)
        densities.append(stats.norm.logpdf(table.y[row], band.estimate, sd))
    assert lb.gaussian_posterior(model).loo().elpd == pytest.approx(sum(densities))
    assert lb.sample(model, seed=0).loo().elpd == pytest.approx(sum(densities), abs=0.5)
