"""Subsamples, pooled rows and streams must end where a solve on all the rows does."""

import tracemalloc

import numpy as np
import pytest

import linbayes as lb
from linbayes.inference.modes.solvers import passes
from linbayes.inference.modes.solvers.preprocessing import portnoy_koenker
from tests.catalogue import simulate

ROWS = 24_000
CASES = [
    (lb.Laplace(), lb.Flat(), None, 5),
    (lb.Quantile(0.9), None, None, 9),
    (lb.Laplace(), lb.Lasso(), 1000, 7),
    (lb.Huber(), None, None, 15),
    (lb.Huber(scale=1), lb.ElasticNet(), 1000, 6),
    (lb.StudentT(), None, None, 13),
    (lb.Gaussian(), lb.Lasso(), 1000, 0),
]


def sorted_rows(kind):
    rng = np.random.default_rng(0)
    X, y = simulate(ROWS, 4, nu=3)
    if kind == "awkward":  # skewed and uneven noise, gross outliers, and a level with three rows
        y = X[:, 0] + np.exp(X[:, 1] / 2) * rng.exponential(size=ROWS) + 1e6 * (y > 6)
        X[:, 3] = np.arange(ROWS) < 3
    if kind == "tied":
        group = rng.integers(4, size=ROWS)
        X[:, 1:], y = np.eye(4)[group][:, 1:], rng.poisson(1.0 + group).astype(float)
    order = np.argsort(y)
    return X[order], y[order]


@pytest.mark.parametrize("kind", ["plain", "awkward", "tied"])
@pytest.mark.parametrize(("noise", "prior", "penalty", "most_passes"), CASES, ids=repr)
def test_shortcuts_and_streams_equal_the_whole(
    monkeypatch, kind, noise, prior, penalty, most_passes
):
    X, y = sorted_rows(kind)
    model, calls = lb.Regression(X, y, likelihood=noise, prior=prior), []

    def source():
        calls.append(1)
        cuts = [100, 100, 9000, 9001, 20_000]
        return zip(np.split(X, cuts), np.split(y, cuts), strict=True)

    streamed = lb.Regression.from_chunks(source, likelihood=noise, prior=prior)
    calls.clear()
    # With these limits the rows are too many to hold, and so are the tied ones alone.
    monkeypatch.setattr(passes, "_CELLS_GATHERED", 25_000)
    monkeypatch.setattr(portnoy_koenker, "_STREAM_CELLS", 15_000)
    fits = [lb.find_map(model, penalty=penalty), lb.find_map(streamed, penalty=penalty)]
    assert len(calls) <= most_passes
    monkeypatch.setattr(passes.Passes, "large", False)
    whole = lb.find_map(model, penalty=penalty)
    for fit in fits:
        assert fit.objective == pytest.approx(whole.objective, rel=1e-8)
        assert fit.sigma == pytest.approx(whole.sigma, rel=1e-8)
        assert (fit.coef == 0).equals(whole.coef == 0) or kind == "tied"


TIED = {
    "counts": lambda rng, mean: rng.poisson(mean),
    "ratings": lambda rng, mean: rng.normal(mean).round().clip(1, 5),
    "zero-inflated": lambda rng, mean: rng.exponential(mean) * (rng.uniform(0, 7, ROWS) < mean),
    "counts and outliers": lambda rng, mean: rng.poisson(mean) + 1e6 * (rng.random(ROWS) < 0.01),
}


@pytest.mark.parametrize("q", [0.25, 0.75])
@pytest.mark.parametrize("levels", [4, 15, 50])
@pytest.mark.parametrize("kind", TIED)
@pytest.mark.slow
def test_tied_groups_reach_their_sample_quantiles(monkeypatch, kind, levels, q):
    rng = np.random.default_rng(levels)
    group = rng.integers(levels, size=ROWS)
    X, y = np.eye(levels)[group][:, 1:], TIED[kind](rng, rng.uniform(0.5, 6, levels)[group])
    best = np.array([np.quantile(y[group == g], q, method="inverted_cdf") for g in range(levels)])

    def loss(fitted):
        return np.maximum(q * (y - fitted), (q - 1) * (y - fitted)).sum()

    def source():
        return zip(np.split(X, 4), np.split(y, 4), strict=True)

    monkeypatch.setattr(passes, "_CELLS_GATHERED", 25_000)
    monkeypatch.setattr(portnoy_koenker, "_STREAM_CELLS", 15_000)
    stated = {"likelihood": lb.Quantile(q), "prior": lb.Flat()}
    for model in lb.Regression(X, y, **stated), lb.Regression.from_chunks(source, **stated):
        fit = lb.find_map(model)
        assert loss(fit.intercept + X @ fit.coef) == pytest.approx(loss(best[group]), rel=1e-11)


@pytest.mark.parametrize("seed", range(3))
def test_a_quantile_at_the_edge_of_many_zeros_is_certified(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(40_000, 2)), rng.exponential(size=40_000) * (rng.random(40_000) < 0.25)
    monkeypatch.setattr(passes.Passes, "large", False)
    assert lb.find_map(lb.Regression(X, y, likelihood=lb.Quantile(0.755))).gap < 1e-10


def test_a_small_stream_is_read_once():
    X, y, calls = *simulate(300, 4, nu=3), []

    def source():
        calls.append(1)
        return [(X[:100], y[:100]), (X[100:], y[100:])]

    model = lb.Regression.from_chunks(source, likelihood=lb.StudentT())
    calls.clear()
    expected = lb.find_map(lb.Regression(X, y, likelihood=lb.StudentT()))
    np.testing.assert_allclose(lb.find_map(model).coef, expected.coef, rtol=1e-7)
    assert len(calls) == 1


def test_median_regression_takes_memory_linear_in_the_rows():
    X, y = simulate(100_000, 2, nu=3)
    model = lb.Regression(X, y, likelihood=lb.Laplace(), prior=lb.Flat())
    lb.find_map(lb.Regression(X[:50], y[:50], likelihood=lb.Laplace()))
    tracemalloc.start()
    estimate = lb.find_map(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * X.nbytes
    assert abs(np.sign(y - estimate.predict(X)).sum()) <= 6
