"""Draws mapped to the sandwich covariance, which holds whatever the noise is like.

With H the curvature of the summed loss, P the prior's precision and S the covariance of the summed
scores, the coefficients get the covariance (H + P)⁻¹(S + P)(H + P)⁻¹ (Huber 1967; White 1982; Yang,
Wang and He 2016). Where the model is right S = H, and the draws stay as they are. Group effects are
first profiled out: see `groups.profile`.
"""

import operator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy import linalg

from linbayes.exceptions import DataWarning, warn
from linbayes.inference.results.draws import Draws
from linbayes.inference.sampling.groups.profile import Profile, held_out_residuals
from linbayes.inference.sampling.sites import smoothed
from linbayes.inference.sampling.sparsity import densities
from linbayes.models.clusters import Clusters
from linbayes.models.data.rows import Batch
from linbayes.models.data.subsample import subsample
from linbayes.models.families.base import Likelihood
from linbayes.models.problem import Problem
from linbayes.runtime import Array, freeze

_FEW_CLUSTERS = 20
_FEW_BEYOND = 10
_ROWS_FOR_DENSITY = 25_000
# A row or cluster of leverage h sets a share h⁸ of its variance by the model. At h = 1 it has a
# coefficient to itself, and so no residual from which to tell.
_ALONE = 8


def _gram(rows: Array, weights: Array) -> Array:
    return np.asarray((rows.T * weights) @ rows)


def _power(matrix: Array, power: float) -> Array:
    """Return a power of a symmetric matrix, whose eigenvalues are taken to be positive."""
    values, vectors = np.linalg.eigh(matrix)
    values = np.maximum(np.abs(values), 1e-14 * np.abs(values).max())
    return np.asarray(vectors * values**power @ vectors.T)


def _whitener(precision: Array) -> Array:
    """Return W with WWᵀ = precision⁻¹, however unequal the diagonal is."""
    units = np.sqrt(np.abs(precision.diagonal())) + 1e-150
    return np.asarray(_power(precision / units / units[:, None], -0.5) / units[:, None])


def _spread(steps: Array) -> Array:
    """Return L with LLᵀ the covariance of draws that have the mean 0."""
    return np.asarray(np.linalg.qr(steps / np.sqrt(len(steps) - 1), mode="r").T)


def _prior_precisions(post: Draws, theta: Array) -> Array:
    """Return the prior's curvature for each entry of θ, averaged over the draws (Stein 1981)."""
    problem = post.model.problem
    precisions, taus = np.zeros(problem.size), problem.assumptions.taus(post.scale_draws)
    for (block, span), tau in zip(problem.blocks, taus, strict=True):
        if tau is None:
            continue
        prior, u, tau = block.prior, theta[:, span], np.reshape(tau, (-1, 1))
        mean = np.mean(tau**-2.0)
        if not prior.quadratic:
            centred, slopes = u - u.mean(axis=0), prior.slope(u / tau) / tau
            slope = np.vecdot(centred.T, slopes.T) / np.vecdot(centred.T, centred.T)
            mean = np.maximum(slope, 1e-4 / u.var(axis=0))
        precisions[span] = mean
    return precisions


class _Parts(NamedTuple):
    """H as the data have it, H as the model has it, S for independent rows, and a mean score²."""

    curvature: Array
    model_curvature: Array
    scores: Array
    mean_square: float

    def merge(self, other: _Parts) -> _Parts:
        return _Parts(*map(operator.add, self, other, strict=True))


@dataclass(frozen=True, eq=False)
class _Fit:
    """The posterior's centre. It holds no rows, and can be sent to a worker.

    On wide data only the span of the rows is mapped, so θ moves along the rows of `span`.
    """

    problem: Problem
    noise: Likelihood
    sigma: float
    mean: Array
    precisions: Array
    steps: Array | None = None
    """The draws less their mean, if they tell the rows' leverages better than the prior does."""
    profile: Profile | None = None

    @classmethod
    def of(cls, post: Draws, theta: Array) -> _Fit:
        nu = float(np.median(post.scale_draws["nu"])) if "nu" in post.scale_draws else None
        sigma = float(np.sqrt(np.mean(post.noise()[0] ** 2)))
        noise, precisions = post.model.likelihood.given(nu), _prior_precisions(post, theta)
        problem, mean = post.model.problem, theta.mean(axis=0)
        # A prior with a spike and heavy tails has no one precision.
        spiked = not problem.assumptions.all_priors("convex")
        spiked &= len(theta) > 10 * min(problem.size, problem.count)
        fit = cls(problem, noise, sigma, mean, precisions, theta - mean if spiked else None)
        return replace(fit, profile=Profile.of(post, fit.information)) if post.effects else fit

    @cached_property
    def span(self) -> Array | None:
        problem, first = self.problem, self.problem.flat
        if problem.size <= problem.count or self.profile:
            return None
        rows, units = problem.prior_rows.below(problem.reduced[0]), np.sqrt(self.precisions[first:])
        basis = linalg.orth((rows[:, first:] / units).T).T / units
        return np.asarray(linalg.block_diag(np.eye(first), basis))

    def narrowed(self, rows: Array) -> Array:
        return rows if self.span is None else rows @ self.span.T

    def coordinates(self, steps: Array) -> Array:
        """Return how far steps in θ go along the span."""
        return (
            steps
            if self.span is None
            else self.narrowed(steps * np.where(self.precisions > 0, self.precisions, 1))
        )

    @cached_property
    def prior(self) -> Array:
        """P, with the intercept's normal prior."""
        span, rows = self.span, self.problem.prior_rows.in_basis(self.narrowed).rows
        matrix = np.diag(self.precisions) if span is None else _gram(span.T, self.precisions)
        if self.profile:
            matrix += self.profile.precision
        return matrix + sum(np.outer(row, row) for row in rows)

    @cached_property
    def kinked(self) -> bool:
        return self.noise.kink != (0, 0)

    @cached_property
    def information(self) -> float:
        """The mean squared score of one row under the model: exactly at a kink, else roughly."""
        return (-float(np.prod(self.noise.kink)) if self.kinked else 1.0) / self.sigma**2

    @cached_property
    def gram(self) -> Array:
        root = self.profile.rows if self.profile else self.narrowed(self.problem.reduced[0])
        return np.asarray(root.T @ root)

    @cached_property
    def whitener(self) -> Array:
        if self.steps is not None:
            return _spread(self.coordinates(self.steps)) * sqrt(self.information)
        return _whitener(self.gram + self.prior / self.information)

    def leverage(self, rows: Array) -> Array:
        white = rows @ self.whitener
        return np.asarray(np.minimum(np.vecdot(white, white), 1))

    @cached_property
    def dof(self) -> float:
        """The effective number of coefficients."""
        return min(float(np.vdot(self.gram @ self.whitener, self.whitener)), len(self.gram))

    def read(self, batch: Batch) -> tuple[Array, Array, Array]:
        """Return the rows along the span, their residuals over σ, and their leverages."""
        rows, target = self.problem.standardize(batch)
        residuals, rows, others = target - rows @ self.mean, self.narrowed(rows), np.zeros(1)
        if self.profile:
            rows, residuals, others = self.profile.read(batch, rows, residuals)
        return rows, residuals / self.sigma, np.minimum(self.leverage(rows) + others, 1)

    def curvatures(self, z: Array, leverage: Array) -> Array:
        """Return each row's curvature, averaged over the posterior's spread."""
        if self.noise.quadratic:
            return np.full(len(z), self.sigma**-2)
        spread = np.sqrt(leverage / self.information) / self.sigma
        return smoothed(self.noise, z, spread)[1] / self.sigma**2


def _smooth_parts(fit: _Fit, batch: Batch) -> _Parts:
    """Sum over a batch. Squared scores are divided by 1 − leverage, as in HC2."""
    rows, z, leverage = fit.read(batch)
    squares = (fit.noise.slope(z) / fit.sigma) ** 2
    curvatures = fit.curvatures(z, leverage)
    # This sum is (1 − h⁸)/(1 − h).
    variances = squares * np.polyval(np.ones(_ALONE), leverage)
    variances += leverage**_ALONE * np.maximum(curvatures, 0)
    curvature = _gram(rows, curvatures)
    return _Parts(curvature, curvature, _gram(rows, variances), squares.sum() / fit.problem.count)


def _kinked_curvatures(fit: _Fit, post: Draws) -> tuple[Array, Array, Array]:
    """Return some rows, and their parts in H as the data have it and as the model has it."""
    problem, (low, high) = fit.problem, fit.noise.kink
    q, wanted = high / (high - low), max(_ROWS_FOR_DENSITY, 100 * problem.size)
    source = post.model.data.rows
    batch, chance = subsample(source, problem.summary, problem.design.intercept, wanted, 0)
    rows, z, leverage = fit.read(batch := batch.dense)
    features, judged = rows, (z, leverage)
    if fit.profile:
        features, held_out = problem.standardize(batch)[0], held_out_residuals(post, batch)
        judged = held_out - np.quantile(held_out, q), fit.leverage(rows)
    features = features / np.sqrt(batch.precisions)[:, None]
    features = features if problem.first else np.column_stack([np.ones(len(z)), features])
    # Under the model the sparsity is (high − low)/|low·high|. Ties could make it zero.
    found = densities(q, features, *judged, (high - low) / abs(low * high) / 20)
    return rows, found * (high - low) / fit.sigma**2 / chance, fit.curvatures(z, leverage) / chance


def overconfidence(post: Draws) -> float:
    """Return S over H for a typical row, under a loss with a kink."""
    fit = _Fit.of(post, post.model.problem.theta(post.flat))
    return float(fit.information * fit.problem.count / _kinked_curvatures(fit, post)[1].sum())


def _kinked_parts(fit: _Fit, post: Draws) -> _Parts:
    """At the true quantile each score has a known variance, and the curvature is a density."""
    problem, (low, high) = fit.problem, fit.noise.kink
    q, (rows, *parts) = high / (high - low), _kinked_curvatures(fit, post)
    curvature, model = (_gram(rows, each) for each in parts)
    if (beyond := problem.count * min(q, 1 - q)) < max(_FEW_BEYOND, 2 * fit.dof):
        warn(
            f"Only about {beyond:.0f} of the {problem.count:,} rows lie beyond the {q:g} quantile, "
            f"for {fit.dof:.0f} coefficients. That is too few to tell its uncertainty, and the "
            "intervals may be far too narrow. Use more rows, fewer terms or a milder quantile.",
            DataWarning,
        )
    return _Parts(curvature, model, fit.gram * fit.information, fit.information)


def _cluster_terms(fit: _Fit, batch: Batch) -> Array:
    """Return each row's score, and its part in the mean row of its cluster."""
    (rows, z, _), root = fit.read(batch), np.sqrt(batch.precisions)[:, None]
    return np.hstack([rows * (fit.noise.slope(z) / fit.sigma)[:, None], rows * root, root**2])


def _clustered_scores(fit: _Fit, clusters: Clusters, mean_square: float) -> tuple[Array, int]:
    """Return S (Liang and Zeger 1986) with the usual correction, and the number of clusters."""
    sums, count = clusters.sums(partial(_cluster_terms, fit)), fit.problem.count
    if (groups := len(sums)) < 2:
        raise ValueError("cluster has one label for all the rows. Give at least two clusters.")
    if groups < _FEW_CLUSTERS:
        warn(
            f"There are only {groups} clusters. With fewer than {_FEW_CLUSTERS}, the intervals "
            "are erratic, and often too narrow. Use more clusters, or fit their means.",
            DataWarning,
        )
    scores, means = np.split(sums[:, :-1], 2, axis=1)
    means = means / np.sqrt(sums[:, -1:])
    factor = groups / (groups - 1) * (count - 1) / max(count - fit.dof, 1)
    alone = mean_square * fit.leverage(means) ** _ALONE
    return factor * scores.T @ scores + _gram(means, alone), groups


def to_sandwich[D: Draws](post: D, clusters: Clusters | None) -> D:
    """Return the posterior with its coefficients mapped, about their mean, to the sandwich."""
    problem, rows = post.model.problem, post.model.data.rows
    theta = problem.theta(post.flat)
    fit, groups = _Fit.of(post, theta), None
    if fit.kinked:
        parts = _kinked_parts(fit, post)
    else:
        _ = fit.whitener  # made once, before the fit is sent to workers
        parts = rows.reduce(partial(_smooth_parts, fit), _Parts.merge, "Summing the scores")
    scores = parts.scores
    if clusters is not None:
        scores, groups = _clustered_scores(fit, clusters, parts.mean_square)

    steps = fit.coordinates(theta - fit.mean)
    # `source` is a root of the draws' covariance. Under a weak prior a kink leaves them far enough
    # from normal that their own covariance serves better than the curvature.
    source = _whitener(parts.model_curvature + fit.prior)
    if fit.kinked and problem.assumptions.invariant and len(steps) > 10 * len(source):
        source = _spread(steps)
    root, inverse = _whitener(parts.curvature + fit.prior), np.linalg.inv(source)
    bread = inverse @ root @ root.T
    # The symmetric root moves the draws least, and does not depend on the choice of coordinates.
    change = _power(bread @ (scores + fit.prior) @ bread.T, 0.5) - np.eye(len(bread))
    white = steps @ inverse.T
    if not fit.noise.convex and len(steps) > 10 * len(source):
        # Between two modes the curvature says nothing of the spread, so there the draws stay.
        variances, axes = np.linalg.eigh(white.T @ white / len(white))
        axes = axes[:, np.abs(np.log(variances)) < np.log(4)]
        change = axes @ axes.T @ change @ axes @ axes.T
    moves = white @ change @ source.T
    theta += moves if fit.span is None else moves @ fit.span
    working = problem.working(theta).reshape(post.working.shape)
    freeze(working)
    return replace(post, working=working, model_working=post.working, clusters=groups)
