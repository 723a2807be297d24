import pickle
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats

import linbayes as lb
from linbayes.inference.results import predictive
from tests.catalogue import LIKELIHOODS, simulate
from tests.inference.handmade import around_least_squares, curves

X, Y = simulate(15, 2)
NEW = pd.DataFrame([[0.0, 0.0], [1, 2], [-3, 1], [9, -9]], index=list("dcba"))


def fit(likelihood=None, **options):
    return around_least_squares(lb.Regression(X, Y, likelihood=likelihood), **options)


def mixture_cdf(post, means, factor):
    """The predictive distribution function, from SciPy's t or by integrating the density."""
    sigma = post.draws["sigma"].ravel() * factor
    if "nu" in post.draws:
        return lambda y: stats.t.cdf((y - means) / sigma, post.draws["nu"].ravel()).mean()
    z = np.sinh(np.linspace(-7.5, 7.5, 40_001))
    cdf = integrate.cumulative_trapezoid(np.exp(post.model.likelihood.log_density(z)), z, initial=0)
    return lambda y: np.interp((y - means) / sigma, z, cdf).mean()


def test_estimate_and_credible_band_are_those_of_the_draws():
    post = fit()
    table, values = post.predict(NEW, prob=0.9), curves(post, NEW)
    assert list(table) == ["estimate", "ci_lower", "ci_upper", "pi_lower", "pi_upper"]
    np.testing.assert_allclose(table.estimate, values.mean(axis=1))
    np.testing.assert_allclose(table.iloc[:, 1:3], np.quantile(values, [0.05, 0.95], axis=1).T)


@pytest.mark.parametrize("likelihood", [*LIKELIHOODS, lb.Quantile(0.02)], ids=repr)
@pytest.mark.parametrize("prob", [0.5, 0.95, 0.999])
def test_predictive_bounds_are_the_mixtures_quantiles(likelihood, prob):
    """The error is judged against that of one random observation for each draw."""
    post, weights = fit(likelihood, vary=0.3), np.array([1, 9, 0.25, 1])
    table, tail = post.predict(NEW, prob, weights=weights), (1 - prob) / 2
    error = np.sqrt(tail * (1 - tail) / 4000)
    for row, means, weight in zip(table.itertuples(), curves(post, NEW), weights, strict=True):
        cdf = mixture_cdf(post, means, weight**-0.5)
        assert [cdf(row.pi_lower), 1 - cdf(row.pi_upper)] == pytest.approx(
            [tail] * 2, abs=3 * error
        )


@pytest.mark.parametrize("likelihood", LIKELIHOODS, ids=repr)
def test_where_noise_dominates_the_band_is_within_one_percent(likelihood):
    post = fit(likelihood, spread=0.05)
    cdf = mixture_cdf(post, curves(post, NEW)[0], 1)
    exact = [optimize.brentq(lambda y, p=p: cdf(y) - p, -99, 99) for p in (0.025, 0.975)]
    assert post.predict(NEW).iloc[0, 3:].tolist() == pytest.approx(exact, abs=np.ptp(exact) / 100)


@pytest.mark.parametrize("likelihood", LIKELIHOODS, ids=repr)
@pytest.mark.parametrize("sigma", [1.0, 1e-2, 1e-5, 1e-12])
def test_predictive_band_is_strictly_wider(likelihood, sigma):
    table = fit(likelihood, sigma=sigma, spread=1.0).predict(simulate(200, 2, seed=1)[0])
    assert (table.pi_upper - table.pi_lower > table.ci_upper - table.ci_lower).all()
    if not likelihood.tilt:
        order = ["pi_lower", "ci_lower", "estimate", "ci_upper", "pi_upper"]
        assert (np.diff(table[order]) > 0).all()


def test_a_rows_prediction_depends_on_nothing_else():
    post, state = fit(lb.StudentT()), np.random.get_state()[1].copy()  # noqa: NPY002
    whole = post.predict(NEW)
    for rows in (NEW[2:3], NEW[::-1], NEW[:0]):
        pd.testing.assert_frame_equal(post.predict(rows), whole.loc[rows.index], rtol=1e-12)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(post)).predict(NEW), whole)
    pd.testing.assert_frame_equal(post.predict(), post.predict(X))
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_shifting_x_changes_no_prediction():
    x, y, grid = X[:12, 0], Y[:12], X[:12, 0].mean() + np.linspace(-3, 3, 7)
    near, far = (
        around_least_squares(lb.Regression(x + shift, y)).predict(grid + shift)
        for shift in (0, 500)
    )
    pd.testing.assert_frame_equal(near, far, rtol=1e-8)
    assert (far.ci_upper - far.ci_lower).argmin() == 3


def test_many_rows_need_little_memory():
    post, new = fit(), simulate(20_000, 2)[0]
    post.predict(NEW)
    tracemalloc.start()
    table = post.predict(new)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000 * len(new) / 4
    np.testing.assert_allclose(table[-3:], post.predict(new[-3:]))


def test_dask_rows_give_the_same_table():
    post, new = fit(lb.Laplace()), NEW.sort_index()
    lazy = dd.from_pandas(new, npartitions=2)
    np.testing.assert_allclose(post.predict(lazy).compute(), post.predict(new))
    with pytest.raises(TypeError, match="compute"):
        post.predictive_draws(lazy)


def test_prob_is_checked_against_the_draws():
    with pytest.raises(ValueError, match="prob must be strictly between 0 and 1, got 95"):
        fit().predict(NEW, prob=95)
    with pytest.warns(lb.ConvergenceWarning, match="too few"):
        fit().predict(NEW, prob=0.99999)


@pytest.mark.parametrize("likelihood", LIKELIHOODS, ids=repr)
def test_predictive_draws_follow_the_mixture(likelihood):
    post = fit(likelihood, vary=0.4, draws=100)
    table = post.predictive_draws(NEW, 1500, weights=4, seed=0)
    assert table.shape == (4, 1500)
    assert table.index.equals(NEW.index)
    cdf = np.vectorize(mixture_cdf(post, curves(post, NEW)[1], 0.5))
    assert stats.kstest(table.iloc[1, ::2], cdf).pvalue > 1e-3
    pd.testing.assert_frame_equal(table, post.predictive_draws(NEW, 1500, weights=4, seed=0))


def test_draws_without_noise_are_the_regression_function():
    post = fit()
    np.testing.assert_allclose(post.predictive_draws(NEW, noise=False), curves(post, NEW))


def test_too_many_draws_are_refused():
    with pytest.raises(ValueError, match=r"100,000 rows × 4,000 draws .* 3\.2 GB"):
        fit().predictive_draws(np.zeros((100_000, 2)))


def test_noise_is_the_callers_own_when_another_thread_replaces_the_kept_one(monkeypatch):
    class Overtaken(dict):
        def __setitem__(self, post, noise):
            super().__setitem__(post, noise[:1])

    monkeypatch.setattr(predictive, "_noises", Overtaken())
    post = lb.sample(lb.Regression([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 5.1]), seed=1)
    assert predictive.even_noise(post, 3).shape == (3, 4000)
