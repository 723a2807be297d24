"""Bridge(2) is ridge with the scale τ/√2, and takes its closed forms."""

import numpy as np
import pytest
from scipy import stats

import linbayes as lb
from tests.catalogue import simulate


@pytest.mark.parametrize("shape", [(40, 4), (12, 30)])
@pytest.mark.parametrize("intercept", [True, lb.Normal(3, 0.5)], ids=repr)
def test_a_fixed_scale_gives_the_posterior_of_ridge(shape, intercept):
    X, y = simulate(*shape)
    bridge, ridge = (
        lb.gaussian_posterior(lb.Regression(X, y, prior=prior, intercept=intercept))
        for prior in (lb.Bridge(2, scale=0.6), lb.Ridge(scale=0.6 / np.sqrt(2)))
    )
    assert bridge.tau == 0.6
    for name in ("sigma", "mean", "sd", "cov", "log_evidence", "leverage"):
        np.testing.assert_allclose(getattr(bridge, name), getattr(ridge, name), rtol=1e-6)
    np.testing.assert_allclose(bridge.draw(5, seed=0), ridge.draw(5, seed=0), atol=1e-6)


def test_a_learned_scale_matches_integration():
    X, y = simulate(15, 3)
    stated = {"likelihood": lb.Gaussian(scale=1.0), "intercept": False, "standardize": False}
    model = lb.Regression(X, y, prior=lb.Bridge(2, scale=lb.HalfStudentT(3, 2)), **stated)
    taus = np.geomspace(1e-3, 1e3, 600)
    logs = np.log(taus) + stats.t.logpdf(taus, 3, scale=2)
    logs += [stats.multivariate_normal.logpdf(y, cov=np.eye(15) + t**2 / 2 * X @ X.T) for t in taus]
    assert lb.gaussian_posterior(model).tau == pytest.approx(taus[logs.argmax()], rel=0.025)

    post = lb.sample(model, draws=2000, seed=0)
    drawn = np.log(post.draws["tau"])
    expected = np.average(np.log(taus), weights=np.exp(logs - logs.max()))
    assert post.sampler == "spectral"
    assert abs(drawn.mean() - expected) < 5 * drawn.std() / np.sqrt(drawn.size)


def test_the_path_is_that_of_ridge_at_twice_the_penalty():
    import cvxpy as cp

    (X, y), penalties = simulate(30, 5), np.array([20.0, 1.0])
    bridge, ridge = (
        lb.regularization_path(lb.Regression(X, y, prior=prior, standardize=False), given)
        for prior, given in ((lb.Bridge(2), penalties), (lb.Ridge(), 2 * penalties))
    )
    np.testing.assert_allclose(bridge.cv_error, ridge.cv_error, rtol=1e-10)
    w, b = cp.Variable(5), cp.Variable()
    cp.Problem(cp.Minimize(cp.sum_squares(y - b - X @ w) / 2 + 20 * cp.sum_squares(w))).solve()
    np.testing.assert_allclose(bridge.coefs.iloc[0], w.value, atol=1e-6)
