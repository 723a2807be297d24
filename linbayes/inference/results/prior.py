"""Draws from a model's priors, as `to_pymc()` would make them, and the priors' log density."""

from typing import Any

import numpy as np

from linbayes.inference.results.draws import Draws
from linbayes.models.groups import covariances
from linbayes.models.regression import Regression
from linbayes.runtime import Array


def prior_draws(
    model: Regression, shape: tuple[int, int], rng: np.random.Generator, mirrored: bool = False
) -> Draws:
    """Return chains × draws from the priors. A flat intercept is normal, with y's mean and sd.

    With `mirrored`, the second of two chains reflects the first, so that their mean is exact.
    """
    problem, assumed, design = model.problem, model.assumptions, model.data.design
    if problem.flat > problem.first:
        raise ValueError(
            "Flat() weights have no distribution to draw from. Use a proper prior, such as the "
            "default."
        )
    size = shape[1] if mirrored else shape[0] * shape[1]
    scales = {name: law.draw(rng, size) for name, law in assumed.free.items()}
    theta, effects, moments = np.zeros((size, problem.size)), [], problem.bulk.weighted
    for (block, span), tau in zip(problem.blocks, assumed.taus(scales), strict=True):
        if theta[:, span].size:
            theta[:, span] = np.reshape(tau, (-1, 1)) * block.prior.draw(rng, theta[:, span].shape)
    sd = moments.sd[-1] or abs(moments.mean[-1]) or 1
    theta[:, : problem.first] = sd * rng.standard_normal((size, problem.first))
    for grouping in design.groupings:
        known: Any = assumed.group_sds | scales
        sds = [np.broadcast_to(known[x], size) for x in grouping.sd_names]
        partials = [2 * rng.beta(b, b, size) - 1 for b in covariances.lkj_powers(grouping)]
        root = covariances.covariance_root(grouping, sds, partials)
        scales |= covariances.scales_of(grouping, root)
        effects.append(rng.standard_normal((size, *grouping.shape)) @ root.mT)
    scales = covariances.about_zero(design.groupings, assumed.group_origins, scales, effects)

    def chains(values: Array, sign: int = -1) -> Array:
        both = np.stack([values, sign * values]) if mirrored else values
        return both.reshape(*shape, *values.shape[1:])

    theta = chains(theta)
    for row, mean in problem.prior_rows:
        theta[..., 0] = (mean + theta[..., 0] / sd - theta[..., 1:] @ row[1:]) / row[0]
    named = {name: chains(values, 1) for name, values in scales.items()}
    return Draws.from_theta(model, theta, named, "prior", effects=list(map(chains, effects)))


def log_prior(post: Draws) -> dict[str, Array]:
    """Return each variable's log prior density at each draw, summed over its entries.

    Flat priors count as 0, and so do the correlations'. The horseshoe's local scales are
    integrated out.
    """
    problem, assumed, design = post.model.problem, post.model.assumptions, post.model.data.design
    theta, effects = problem.theta(post.working), [own.copy() for own in post.effects]
    origins = tuple(-origin for origin in assumed.group_origins)
    scales = covariances.about_zero(
        design.groupings, origins, assumed.group_sds | post.scale_draws, effects
    )
    found: dict[str, Any] = {name: np.zeros(theta.shape[:2]) for name in post.draws}
    for name, law in assumed.free.items():
        found[name] = law.log_density_of_log(np.log(scales[name])) - np.log(scales[name])
    if problem.prior_rows:
        normal: Any = assumed.intercept
        found["intercept"] -= problem.prior_rows.loss(theta) + np.log(
            np.sqrt(2 * np.pi) * normal.scale
        )
    for (block, span), tau in zip(problem.blocks, assumed.taus(scales), strict=True):
        if block.prior.proper and len(block.scaling):
            taus, scaling = np.asarray(tau)[..., None], block.scaling
            diagonal = np.abs(scaling if scaling.ndim == 1 else scaling.diagonal())
            each = block.prior.log_density(theta[..., span] / taus) + np.log(diagonal / taus)
            found["w"] += each.sum(axis=2)
    for _, matrix in assumed.rotations:
        found["w"] -= np.linalg.slogdet(matrix)[1]
    for grouping, own in zip(design.groupings, effects, strict=True):
        root = covariances.root_at(grouping, scales)
        squares = np.square(own @ np.linalg.inv(root).mT).sum(axis=(2, 3))
        normaliser = np.log(np.sqrt(2 * np.pi) * np.linalg.diagonal(root)).sum(axis=-1)
        found[f"effects({grouping.name})"] = -squares / 2 - len(grouping.levels) * normaliser
    return found
