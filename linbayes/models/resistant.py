"""Quick regressions that gross outliers do not move, by iteratively reweighted least squares.

They set defaults and starting points, and are never reported as results.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linbayes.models.data.indexed import Indexed, Matrix
from linbayes.models.data.products import weighted_gram
from linbayes.models.families.base import Likelihood
from linbayes.runtime import Array
from linbayes.triangles import lengths, solve_upper, triangle

NORMAL_MAD = 0.6744897501960817

_MOST_ROUNDS = 40


def column_distances(values: Array) -> Array:
    """Return how many robust sds each value lies from the median of its column.

    The spread is that of the values off the median, so dummies and piles of zeros have one too.
    """
    gaps = np.abs(values - np.sort(values, axis=0)[len(values) // 2])
    ordered = np.sort(gaps, axis=0)
    zeros = np.count_nonzero(ordered <= 1e-12 * ordered[int(0.9 * len(gaps))], axis=0)
    spread = ordered[(zeros + len(gaps) - 1) // 2, np.arange(gaps.shape[1])] / NORMAL_MAD
    return np.asarray(gaps / np.where(spread > 0, spread, 1))


def central_weights(distances: Array) -> Array:
    """Return a weight for each row, which falls steeply once any of its values is outlying."""
    return np.asarray(np.maximum(distances.max(axis=1) / 3, 1) ** -4)


def normal_equations(gram: Array, target: Array) -> Array:
    """Solve normal equations, or a stack of them, which may be singular. `gram` is changed."""
    diagonal = np.einsum("...ii->...i", gram)
    diagonal += 1e-10 * diagonal + (diagonal == 0)
    return np.asarray(np.linalg.solve(gram, target[..., None])[..., 0])


def weighted_least_squares(
    rows: Matrix, response: Array, weights: Array, ridge: Any = 0.0
) -> Array:
    """Minimise Σ weight·residual² + Σ(ridge·θ)². A direction that no row sees stays at 0."""
    if isinstance(rows, Indexed):
        rows, response = rows.reduced(response, weights)
        weights = np.ones(len(rows))
    count, size = rows.shape
    stack, root = np.zeros((count + size + 1, size + 1), order="F"), np.sqrt(weights)
    np.multiply(rows, root[:, None], out=stack[:count, :size])
    stack[:count, size] = response * root
    norms = lengths(stack[:count, :size])
    np.fill_diagonal(stack[count:-1], np.where(norms > 0, 1e-10 * norms, 1) + ridge)
    factor = triangle(stack)
    return solve_upper(factor[:size, :size], factor[:size, size])


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows, already multiplied by the roots of their weights, that each stand for `shares` rows.

    No robust scale is taken to be below `least_scale`. Fits have normal priors with the sds
    `prior_sds`, which take `shrunk` degrees of freedom from them.
    """

    rows: Matrix
    response: Array
    shares: Array
    least_scale: float
    prior_sds: Any = np.inf
    shrunk: float = 0.0

    def quantile(self, values: Array, level: float) -> float:
        """Return a quantile of one value for each row."""
        order = np.argsort(values)
        ends = np.cumsum(self.shares[order])
        return float(values[order[np.searchsorted(ends[:-1], level * ends[-1])]])

    def residuals(self, theta: Array) -> Array:
        """Return the response less the fit."""
        return np.asarray(self.response - self.rows @ theta)

    def scale(self, residuals: Array) -> float:
        """Return the MAD as a normal sd, without the residuals that any fit can make zero."""
        count, size = self.rows.shape
        median = self.quantile(np.abs(residuals), (1 + (size - self.shrunk) / count) / 2)
        return max(median / NORMAL_MAD, self.least_scale)

    def redescending_fit(self, weights: Array) -> Array:
        """Return a fit in which a row's weight falls as the fourth power of its residual.

        Rows that start with a low weight, such as those with an outlying x, regain it only if the
        other rows predict them.
        """
        scale = 0.0
        for _ in range(_MOST_ROUNDS):
            ridge = (scale or self.scale(self.response)) / self.prior_sds
            theta = weighted_least_squares(self.rows, self.response, weights * self.shares, ridge)
            residuals, before = self.residuals(theta), weights
            scale, last = self.scale(residuals), scale
            weights = (1 / np.hypot(1, residuals / (4 * scale))) ** 4
            # Where most rows fit exactly, the scale goes on falling after the weights have settled.
            if np.abs(weights - before).max() < 0.05 and last / 2 < scale < 2 * last:
                break
        return theta

    def with_smooths(self, blocks: Sequence[Any], kept: Any) -> Sample:
        """Give each block of columns about the largest prior sd that the kept rows support.

        The sds and the noise's are first fitted to those rows by MacKay's updates.
        """
        rows, response, shares = self.rows[kept], self.response[kept], self.shares[kept]
        gram, sds = weighted_gram(rows, shares), np.full(rows.shape[1], np.inf)
        sigma = max(float(np.std(response)), self.least_scale)
        for own in blocks:
            sds[own] = self.prior_sds[own] / 10
        for _ in range(_MOST_ROUNDS):
            precision = gram + np.diag((sigma / sds) ** 2 + 1e-12 * gram.diagonal() + 1e-100)
            covariance = np.linalg.inv(precision)
            theta, used = covariance @ (shares * response @ rows), np.vecdot(covariance, gram)
            squares = shares @ (response - rows @ theta) ** 2
            sigma = max(np.sqrt(squares / max(shares.sum() - used.sum(), 1)), self.least_scale)
            for own in blocks:
                # No curve is taken to be straighter than the rows can tell.
                least = 2 * sigma / np.sqrt(gram.diagonal()[own].sum() + 1e-100)
                sds[own] = max(np.sqrt(theta[own] @ theta[own] / (used[own].sum() + 1e-9)), least)
        for own in blocks:
            sds[own] *= 1 + 2 / np.sqrt(used[own].sum() + 1)
        return replace(self, prior_sds=sds, shrunk=len(sds) - float(used.sum()))

    def convex_fit(self, noise: Likelihood, theta: Array) -> Array:
        """Return nearly the minimum of a convex loss, which a row with an outlying x can drag."""
        residuals = self.residuals(theta)
        scale = self.scale(residuals)
        for _ in range(_MOST_ROUNDS):
            size, before = np.hypot(residuals / scale, 0.1), residuals
            weights = (noise.slope(size) - noise.tilt) / size
            response = self.response + scale * noise.tilt / weights
            ridge = scale / self.prior_sds
            theta = weighted_least_squares(self.rows, response, weights * self.shares, ridge)
            residuals = self.residuals(theta)
            if np.abs(residuals - before).max() < 0.01 * scale:
                break
        return theta

    def likeliest_scale(self, noise: Likelihood, residuals: Array, kept: Any) -> float:
        """Return the maximum-likelihood σ of the kept residuals, allowing for the coefficients."""
        shares, residuals = self.shares[kept], residuals[kept]
        spare = max(shares.sum() - self.rows.shape[1] + self.shrunk, 1)
        sigma = float(shares @ np.abs(residuals) / spare)
        for _ in range(20 if sigma else 0):
            z = residuals / sigma
            sigma *= float(shares @ (z * noise.slope(z)) / spare) ** (2 / 3)
        return sigma
