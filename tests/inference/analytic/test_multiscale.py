"""The closed form of several blocks, against the textbook formulas on dense matrices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import linbayes as lb
from linbayes.inference.analytic.scales.multiscale import Multiscale
from tests.catalogue import simulate


def direct(X, y, sigma, means, sds, weights=None):
    """Return m_N, S_N and the log evidence, for normal priors whose sd is infinite if flat."""
    A, precision = np.c_[np.ones(len(y)), X], np.asarray(sds, float) ** -2
    beta = (np.ones(len(y)) if weights is None else weights) / sigma**2
    cov = np.linalg.inv(A.T * beta @ A + np.diag(precision))
    mean, proper = cov @ (A.T @ (beta * y) + precision * means), precision > 0
    joint = stats.norm.logpdf(y, A @ mean, beta**-0.5).sum()
    joint += stats.norm.logpdf(mean, means, sds)[proper].sum()
    return mean, cov, joint + np.linalg.slogdet(2 * np.pi * cov)[1] / 2


@given(
    seed=st.integers(0, 99),
    rows=st.sampled_from([7, 60]),
    intercept=st.sampled_from([True, lb.Normal(2, 0.5)]),
    weighted=st.booleans(),
)
def test_fixed_scales_match_direct_algebra(seed, rows, intercept, weighted):
    X, y = simulate(rows, 16, seed)
    X, weights = X * np.geomspace(0.1, 30, 16) + 3, np.linspace(0.5, 2, rows) if weighted else None
    prior = {
        ("x5", "x1"): lb.Flat(),
        "x2": lb.Normal(0.5, 0.1),
        ("x0", "x9"): lb.Bridge(2, scale=2),
        ...: lb.Ridge(scale=0.3, mean=0.1),
    }
    means, sds = np.full(17, 0.1), np.full(17, 0.3)
    means[[0, 3, 1, 10]], sds[[0, 6, 2]], sds[3], sds[[1, 10]] = (2, 0.5, 0, 0), np.inf, 0.1, 2**0.5
    sds[0] = np.inf if intercept is True else 0.5
    options = {"prior": prior, "intercept": intercept, "weights": weights}
    model = lb.Regression(X, y, likelihood=lb.Gaussian(scale=1.5), **options)
    exact, (mean, cov, evidence) = (
        lb.gaussian_posterior(model),
        direct(X, y, 1.5, means, sds, weights),
    )
    sd, A = np.sqrt(cov.diagonal()), np.c_[np.ones(rows), X]
    assert_allclose((exact.mean - mean) / sd, 0, atol=1e-7)
    assert_allclose(exact.cov / np.outer(sd, sd), cov / np.outer(sd, sd), atol=1e-7)
    assert_allclose(exact.sd, sd, rtol=1e-7)
    assert exact.log_evidence == pytest.approx(evidence, abs=1e-6)
    hat = A @ cov @ A.T * (1 if weights is None else weights) / 1.5**2
    assert_allclose(exact.equivalent_kernel(X), hat, atol=1e-6)
    assert_allclose(exact.leverage, hat.diagonal(), atol=1e-6)
    assert exact.effective_dof == pytest.approx(hat.trace())
    others = direct(X[1:], y[1:], 1.5, means, sds, None if weights is None else weights[1:])
    assert exact.loo().elpd_i[0] == pytest.approx(evidence - others[2], abs=1e-5)
    assert_allclose((lb.find_map(model).coef - mean[1:]) / sd[1:], 0, atol=1e-7)
    assert lb.comparisons.check_posterior(model, exact).passed


@pytest.mark.parametrize("rows", [10, 80])
@pytest.mark.parametrize("rest", [lb.Flat(), lb.Normal(0, 3)], ids=repr)
def test_the_scales_maximise_the_evidence_and_any_hyperpriors(rows, rest):
    X, y = simulate(rows, 14, seed=3)
    first, second = tuple(f"x{j}" for j in range(1, 5)), tuple(f"x{j}" for j in range(5, 14))
    prior = {first: lb.Ridge(), second: lb.Ridge(), ...: rest}
    model = lb.Regression(X, y, prior=prior, standardize=False)

    def cost(logs):
        sigma, *taus = np.exp(logs)
        sds = np.r_[np.inf, getattr(rest, "scale", np.inf), np.repeat(taus, [4, 9])]
        hyper = stats.t.logpdf(np.exp(logs), 3, scale=y.std()) + logs
        return (
            -direct(X, y, sigma, np.zeros(15), sds)[2] - isinstance(rest, lb.Normal) * hyper.sum()
        )

    found = np.log(lb.gaussian_posterior(model).scales.to_numpy())
    best = optimize.differential_evolution(cost, [(-5, 3)] * 3, rng=0, tol=1e-4, popsize=8)
    assert cost(np.maximum(found, -5)) < best.fun + 1e-4


def test_the_derivatives_match_differences():
    X, y = simulate(30, 9)
    prior = {"x0": lb.Flat(), ("x1", "x2"): lb.Ridge(), ...: lb.Ridge()}
    evidence = Multiscale(lb.Regression(X, y, prior=prior, intercept=lb.Normal(0, 0.2)).problem)
    logs, steps = np.array([0.3, -1.0, 0.5]), 1e-5 * np.eye(3)
    above, below = ([evidence.at(logs + sign * step) for step in steps] for sign in (1, -1))
    for field, derivative in ("value", "gradient"), ("gradient", "hessian"):
        gaps = [getattr(a, field) - getattr(b, field) for a, b in zip(above, below, strict=True)]
        assert_allclose(np.array(gaps) / 2e-5, getattr(evidence.at(logs), derivative), atol=1e-6)


def test_a_perfect_fit_has_no_noise_and_no_posterior():
    x = np.linspace(0, 1, 40)
    model = lb.Regression.from_formula("y ~ s(x)", {"x": x, "y": 1 + 2 * x})
    with pytest.warns(lb.DataWarning, match="fitted exactly"):
        exact = lb.gaussian_posterior(model)
    for fit in exact, lb.find_map(model):
        assert fit.scales["sigma"] == 0
        assert_allclose(fit.estimate(), 1 + 2 * x, atol=1e-9)
    with pytest.raises(lb.ImproperPosteriorError):
        lb.sample(model)
