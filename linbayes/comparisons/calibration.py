"""Simulation-based calibration (Talts et al. 2018)."""

from collections.abc import Callable
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from linbayes.arguments import choice, count, generator
from linbayes.comparisons.moments import FALSE_ALARMS
from linbayes.comparisons.posterior import quiet_sample
from linbayes.comparisons.report import Report
from linbayes.comparisons.restated import Restated
from linbayes.inference.posterior import Posterior
from linbayes.models.groups.covariances import about_zero
from linbayes.models.groups.crossed import indicators
from linbayes.models.regression import Regression
from linbayes.progress import progress
from linbayes.runtime import Array

type Sampler = Callable[[Regression, np.random.Generator], Posterior]

_RANKED_DRAWS = 99


def check_calibration(
    model: Regression,
    simulations: int = 200,
    *,
    sampler: str | Sampler = "auto",
    seed: Any = None,
    progressbar: bool = True,
) -> Report:
    """Check that the sampler recovers parameters drawn from the prior, as often as it should.

    Each simulation draws the parameters and then y, on the model's own columns and weights, and
    ranks the true values among 99 posterior draws. The ranks are uniform if the sampler is right.
    Priors that were scaled to the data stay as they are. The log-likelihood is ranked as well,
    which exposes a sampler that ignores the data (Modrák et al. 2023).

    Parameters
    ----------
    model : Regression
        With its rows in memory, and a proper prior on the weights. The intercept may be flat.
    simulations : int
        At least 20. Each is one fit.
    sampler : "auto", "nuts" or a function of a model and a Generator that returns a Posterior
    seed : int or Generator, optional
    progressbar : bool

    Returns
    -------
    Report
        For each variable, the `bias` and `spread` of the ranks' normal scores, which should be 0
        and 1, the `coverage` of the central 90%, and the `p_value` of uniformity. The limit gives
        about one false alarm in 1,000 checks. `linbayes.plots.calibration` draws the ranks.

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression(range(8), [0.1, 2.1, 3.9, 6.2, 7.8, 10.1, 12.3, 13.9])
    >>> lb.comparisons.check_calibration(model, 50, seed=1).passed
    True
    """
    stated, rng = Restated.of(model, "check_calibration"), generator(seed)
    simulations = count("simulations", simulations, 20)
    if not callable(sampler):
        choice("sampler", sampler, "auto", "nuts")
    if model.problem.flat > model.problem.first:
        raise ValueError(
            "check_calibration draws from the prior, and Flat() weights have no "
            "distribution to draw from. Use a proper prior, such as lb.WeaklyInformative()."
        )
    ranks = []
    with progress("Calibrating", simulations, "fit", progressbar) as bar:
        for stream in rng.spawn(simulations):
            truth, y, log_likelihood = _simulate(model, stated, stream)
            again = Regression.assemble(model.data.with_response(y), model.assumptions)
            post = (
                sampler(again, stream)
                if callable(sampler)
                else quiet_sample(again, 500, stream, sampler)
            )
            ranks.append(_rank(again, post.unadjusted, np.append(truth, log_likelihood), stream))
            bar.update()
    labels = [*compress(post.labels, post.varying), "log likelihood"]
    return _report(np.array(ranks)[:, np.append(post.varying, True)], labels, post.sampler)


def _simulate(
    model: Regression, stated: Restated, rng: np.random.Generator
) -> tuple[Array, Array, float]:
    """Return the coefficients and free scales, y, and its log-likelihood less a constant."""
    assumed, (_, observed, weights, groups) = (
        model.assumptions,
        model.data.rows.whole("check_calibration"),
    )
    free = {name: float(prior.draw(rng, 1)[0]) for name, prior in assumed.free.items()}
    scales: dict[str, Any] = {"sigma": assumed.sigma, "nu": None} | free
    # The posterior moves with a flat intercept, so any true value leaves the ranks uniform.
    p = np.zeros(stated.rows.shape[1])
    for (block, own), tau in zip(stated.blocks, assumed.taus(free), strict=True):
        if len(own):
            p[own] = tau * block.prior.draw(rng, len(own))
    for row, mean in zip(*stated.intercept_prior, strict=True):
        p[0] = (mean + rng.standard_normal() - row @ p) / row[0]
    noise = model.likelihood.given(scales["nu"])
    z = noise.draw(rng, len(observed))
    change = stated.rows @ p + scales["sigma"] * z - stated.target
    y = observed + (change if weights is None else change / np.sqrt(weights))
    reported, effects = _simulate_groups(model, assumed.group_sds | free, rng)
    if groups is not None:
        y += indicators(groups, model.data.design.shapes) @ effects
    log_likelihood = np.sum(noise.log_density(z) - np.log(scales["sigma"]))
    return (
        np.hstack([stated.coefficients(p), [reported[x] for x in assumed.variables], effects]),
        y,
        float(log_likelihood),
    )


def _simulate_groups(
    model: Regression, sds: Any, rng: np.random.Generator
) -> tuple[dict[str, Any], Array]:
    """Return all the scales and all the effects. LKJ(1) is a Wishart's, on size + 1 degrees."""
    scales, effects, groupings = dict(sds), [], model.data.design.groupings
    for grouping in groupings:
        root = np.zeros((len(grouping.terms),) * 2)
        for own in grouping.sets:
            factor = rng.standard_normal((len(own), len(own) + 1))
            factor /= np.linalg.norm(factor, axis=1, keepdims=True)
            root[np.ix_(own, own)] = np.linalg.cholesky(factor @ factor.T)
        scales |= {name: root[i] @ root[j] for name, (i, j) in grouping.correlations.items()}
        white = rng.standard_normal(grouping.shape)
        effects.append(white @ root.T * [sds[name] for name in grouping.sd_names])
    scales = about_zero(groupings, model.assumptions.group_origins, scales, effects)
    return scales, np.concatenate([[], *effects], axis=None)


def _rank(model: Regression, post: Posterior, truth: Array, rng: np.random.Generator) -> Array:
    """Return the truth's rank among evenly spaced draws, spread smoothly over (0, 1)."""
    kept = min(_RANKED_DRAWS, len(post.flat))
    chosen = np.arange(kept) * len(post.flat) // kept
    phi, y, weights, groups = model.data.rows.whole("check_calibration")
    residuals = y[:, None] - post.flat[chosen, 0] - phi @ post.flat[chosen, 1:].T
    if groups is not None:
        effects = np.hstack([own[chosen].reshape(kept, -1) for own in post.flat_effects])
        residuals -= indicators(groups, model.data.design.shapes) @ effects.T
    if weights is not None:
        residuals *= np.sqrt(weights)[:, None]
    sigma, noise = post.noise(chosen)
    log_likelihood = np.sum(noise.log_density(residuals / sigma) - np.log(sigma), axis=0)
    values = np.column_stack([post.stacked().reshape(len(post.flat), -1)[chosen], log_likelihood])
    return np.asarray(((values < truth).sum(axis=0) + rng.random(len(truth))) / (kept + 1))


def _report(ranks: Array, labels: list[str], sampler: str) -> Report:
    """Test each column of ranks for a shift, for a wrong spread, and by Kolmogorov's distance."""
    scores, size = special.ndtri(ranks), len(ranks)
    squares = np.sum(scores**2, axis=0)
    tests = [
        2 * special.ndtr(-np.abs(scores.sum(axis=0)) / np.sqrt(size)),
        2 * np.minimum(special.chdtr(size, squares), special.chdtrc(size, squares)),
        stats.kstest(ranks, "uniform", axis=0).pvalue,
    ]
    p_values = np.minimum(len(tests) * np.min(tests, axis=0), 1)
    columns = {
        "bias": scores.mean(axis=0),
        "spread": scores.std(axis=0),
        "coverage": np.mean(np.abs(ranks - 0.5) < 0.45, axis=0),
        "p_value": p_values,
    }
    limit = FALSE_ALARMS / len(labels)
    return Report(
        f"Calibration of {sampler} in {size} simulations",
        "passed" if p_values.min() >= limit else "failed",
        f"The least uniform ranks, of {labels[p_values.argmin()]}, have p = {p_values.min():.2g}; "
        f"the limit is {limit:.2g}.",
        pd.DataFrame(columns, labels),
        {"ranks": ranks},
    )
