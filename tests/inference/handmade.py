"""Posteriors with known draws, so that what follows from them can be tested without a sampler."""

import numpy as np

import linbayes as lb


def around_least_squares(model, sigma=1.0, spread=None, chains=4, draws=1000, seed=0, vary=0.1):
    """Normal draws about least squares, with σ and τ near `sigma`, and ν near 5."""
    rng, (rows, target) = np.random.default_rng(seed), model.problem.reduced
    scales = {
        name: value * np.exp(vary * rng.standard_normal((chains, draws)))
        for name, value in {"sigma": sigma, "tau": sigma, "nu": 5.0}.items()
    }
    root = np.linalg.cholesky(np.linalg.inv(rows.T @ rows))
    steps = rng.standard_normal((chains, draws, len(root))) @ root.T
    steps *= scales["sigma"][..., None] if spread is None else spread
    theta = np.linalg.lstsq(rows, target)[0] + steps
    return lb.Posterior.from_theta(model, theta, scales, "hand")


def curves(post, X):
    """The regression function from the public draws, rows × draws."""
    draws = post.draws
    return (
        (draws.get("intercept", np.zeros(1))[..., None] + draws["w"] @ np.asarray(X).T)
        .reshape(-1, len(X))
        .T
    )
