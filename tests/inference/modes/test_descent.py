"""Gradient descent, and its update rules."""

import numpy as np
import pytest

import linbayes as lb
from tests.catalogue import diabetes, simulate, stackloss


@pytest.mark.parametrize("solver", ["gd", "sgd"])
@pytest.mark.parametrize(
    ("noise", "prior", "intercept"),
    [
        (lb.Gaussian(), lb.Flat(), True),
        (lb.Gaussian(), None, False),
        (lb.Gaussian(), lb.Ridge(scale=1), lb.Normal(0, 100)),
        (lb.Huber(), None, True),
        (lb.StudentT(), lb.Bridge(1.5, scale=2), True),
    ],
    ids=repr,
)
def test_the_default_step_reaches_the_mode_on_raw_units(solver, noise, prior, intercept):
    model = lb.Regression(*diabetes(), likelihood=noise, prior=prior, intercept=intercept)
    exact, estimate = lb.find_map(model), lb.find_map(model, solver=solver)
    np.testing.assert_allclose(estimate.coef, exact.coef, rtol=1e-3, atol=1e-4)
    assert exact.history is None
    assert np.all(np.diff(estimate.history) <= 1e-13 * estimate.history[0])
    assert estimate.history[-1] == pytest.approx(exact.objective, rel=1e-9)


@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_the_updates_are_the_textbooks(solver):
    X, y = simulate(12, 2)
    X, y = (X - X.mean(axis=0)) / X.std(axis=0), y - y.mean()
    phi, w = np.c_[np.ones(12), X], np.zeros(3)
    if solver == "gd":
        w = w - 0.05 * phi.T @ (phi @ w - y) / 12
    else:
        for i in np.random.default_rng(3).permutation(12):
            w = w + 0.05 * (y[i] - w @ phi[i]) * phi[i]
    model = lb.Regression(X, y, prior=lb.Flat())
    with pytest.warns(lb.ConvergenceWarning, match="max_iter"):
        estimate = lb.find_map(model, solver=solver, learning_rate=0.05, max_iter=1, seed=3)
    np.testing.assert_allclose([estimate.intercept, *estimate.coef], w, atol=1e-12)


@pytest.mark.parametrize("noise", [lb.Gaussian(), lb.Huber()], ids=repr)
@pytest.mark.parametrize("prior", [lb.Flat(), lb.Ridge(scale=1), lb.Bridge(3, scale=1)], ids=repr)
def test_the_gap_bounds_the_error_at_every_step(noise, prior):
    model = lb.Regression(*stackloss(), likelihood=noise, prior=prior)
    best = lb.find_map(model).objective
    for steps in (1, 5, 25, 100):
        with pytest.warns(lb.ConvergenceWarning):
            early = lb.find_map(model, solver="gd", learning_rate=0.1, max_iter=steps)
        assert 0 < 1 - best / early.objective <= early.gap * (1 + 1e-6)


@pytest.mark.parametrize("solver", ["gd", "sgd"])
@pytest.mark.parametrize("noise", [lb.Gaussian(), lb.Huber()], ids=repr)
@pytest.mark.parametrize("rate", [10, 1e9])
def test_divergence_is_an_error(solver, noise, rate):
    with pytest.raises(ValueError, match=r"diverged at learning_rate.*Lower"):
        lb.find_map(lb.Regression(*diabetes(), likelihood=noise), solver=solver, learning_rate=rate)


@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_a_perfect_fit_is_reached(solver):
    X, _ = simulate(30, 2)
    for y, expected in ((1 + X @ [2, -1], [2, -1]), (np.ones(30), [0, 0])):
        estimate = lb.find_map(lb.Regression(X, y), solver=solver)
        np.testing.assert_allclose(estimate.coef, expected, atol=1e-8)


def test_the_seed_sets_the_order():
    model = lb.Regression(*stackloss())
    first, again, other = (lb.find_map(model, solver="sgd", seed=seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first.history, again.history)
    assert first.history[1] != other.history[1]
