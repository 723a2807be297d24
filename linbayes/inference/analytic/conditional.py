"""The normal posterior of θ given the scales, without any M × M matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from linbayes.inference.analytic.spectrum import Spectrum, decompose
from linbayes.models.problem import Problem
from linbayes.runtime import Array

# Stands in for a scale of zero in λ = σ²/τ², so that limits need no cases of their own.
_VANISHING = 1e-70


@dataclass(frozen=True, eq=False)
class Conditional:
    """θ given σ and τ, which are numbers or, for `draw` alone, columns with one row a draw.

    Along axis j it has the mean dⱼpⱼ/(dⱼ² + λ) and the variance σ²/(dⱼ² + λ), with λ = σ²/τ²; in
    unseen directions it keeps the prior. That is the covariance Σ under a flat intercept. A normal
    prior on the intercept is one more observation a·θ = m of unit variance, a rank-one update.
    """

    problem: Problem
    sigma: Any
    tau: Any

    @cached_property
    def spectrum(self) -> Spectrum:
        """The problem's decomposition."""
        return decompose(self.problem)

    @cached_property
    def penalty(self) -> Any:
        """λ, which is 0 under a flat prior."""
        if self.tau is None:
            return 0.0 * self.sigma
        return (np.maximum(self.sigma, _VANISHING) / np.maximum(self.tau, _VANISHING)) ** 2

    @cached_property
    def _inverse(self) -> Array:
        """1/(d² + λ) for each axis, the intercept's having no λ."""
        squares, first = self.spectrum.values**2, self.spectrum.first
        total = squares + self.penalty
        total[..., :first] = squares[:first]
        return np.asarray(np.reciprocal(total, out=total))

    @cached_property
    def _coordinates(self) -> Array:
        return self._inverse * (self.spectrum.values * self.spectrum.targets)

    @cached_property
    def _update(self) -> tuple[Array, float, Array, Array]:
        """a, m, the gain Σa/(1 + aᵀΣa) and 1 + aᵀΣa; a is zero under a flat intercept."""
        row, mean = self.problem.intercept_prior or (np.zeros(self.problem.size), 0.0)
        seen, unseen = self.spectrum.split(row)
        scaled = self.sigma**2 * self._inverse * seen
        pull, total = scaled @ self.spectrum.axes, 1 + scaled @ seen[:, None]
        if unseen.size:
            pull += self.tau**2 * self.spectrum.split(unseen)[1]
            total += self.tau**2 * (unseen @ unseen)
        return row, mean, pull / total, total

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """Return independent draws of θ, one to a row."""
        spectrum = self.spectrum
        noise = rng.standard_normal((size, self.problem.size))
        seen = noise if spectrum.complete else noise @ spectrum.axes.T
        spread = np.sqrt(self._inverse)
        spread *= self.sigma
        if not spectrum.complete:
            spread -= self.tau  # the prior's own draw is added below, in every direction
        seen *= spread
        seen += self._coordinates
        theta = seen @ spectrum.axes
        if not spectrum.complete:
            noise *= self.tau
            theta += noise
        if self.problem.intercept_prior is not None:
            row, mean, gain, _ = self._update
            theta += (mean + rng.standard_normal(size) - theta @ row)[:, None] * gain
        return np.asarray(theta)

    @cached_property
    def mean(self) -> Array:
        """The mean of θ."""
        row, mean, gain, _ = self._update
        theta = self._coordinates @ self.spectrum.axes
        return np.asarray(theta + (mean - theta @ row) * gain)

    def _split(self, rows: Array) -> tuple[Array, Array, Array]:
        """Split vectors as the spectrum does, after taking out the update's share of each."""
        if self.problem.intercept_prior is None:
            return *self.spectrum.split(rows), rows[:, :0]
        row, _, gain, _ = self._update
        share = rows @ gain[:, None]
        return *self.spectrum.split(rows - share * row), share

    def root(self, rows: Array) -> Array:
        """Return F such that FFᵀ is the covariance of rows·θ. Sums of its squares never cancel."""
        spreads = self.sigma * np.sqrt(self._inverse)
        if self.spectrum.complete and self.problem.intercept_prior is None:
            return np.asarray(rows @ (self.spectrum.axes.T * spreads))
        seen, unseen, share = self._split(rows)
        return np.hstack([seen * spreads, unseen * (self.tau or 0.0), share])

    def variance(self, rows: Array) -> Array:
        """Return the variance of each entry of rows·θ."""
        root = self.root(rows)
        return np.asarray(np.einsum("ij,ij->i", root, root))

    def own_variances(self) -> Array:
        """Return the variance of each entry of θ."""
        squares = self.spectrum.axes**2
        _, _, gain, total = self._update
        prior = 0.0 if self.spectrum.complete else self.tau**2
        seen = self.sigma**2 * self._inverse @ squares
        variances = seen + prior * (1 - squares.sum(axis=0)) - total * gain**2
        cancelled = np.flatnonzero(variances < 1e-4 * (seen + prior))
        for part in np.array_split(cancelled, len(cancelled) // 256 + 1):
            variances[part] = self.variance(1.0 * (part[:, None] == np.arange(len(variances))))
        return np.asarray(variances)

    def influence(self, rows: Array, training: bool) -> Array:
        """Return rows × covariance/σ²; for use on `training` rows, without the unseen part."""
        seen, unseen, _ = self._split(rows)
        result = (seen * self._inverse) @ self.spectrum.axes
        if unseen.size and not training:
            result += self.spectrum.split(unseen)[1] / self.penalty
        return np.asarray(result)

    @cached_property
    def shrinkage(self) -> Array:
        """d²/(d² + λ) for each axis."""
        return self._inverse * self.spectrum.values**2

    @cached_property
    def _anchored(self) -> Array:
        """v such that the update takes (Uv)(Uv)ᵀ from the hat matrix."""
        row, _, _, total = self._update
        seen = self.spectrum.axes @ row
        return np.asarray(self.sigma * self._inverse * self.spectrum.values * seen / np.sqrt(total))

    @property
    def effective_dof(self) -> float:
        """The trace of the hat matrix."""
        taken = 0.0 if self.problem.intercept_prior is None else self._anchored @ self._anchored
        return float(self.shrinkage.sum() - taken)

    def residuals(self, rows: Array, target: Array) -> tuple[Array, Array]:
        """Return the residual and 1 − leverage of training rows of Z and t.

        Each is what least squares leaves plus what the prior gives back, so both keep their
        digits when the fit nearly interpolates.
        """
        spectrum = self.spectrum
        left = rows @ (spectrum.axes.T / spectrum.values)
        returned = self.penalty * self._inverse
        returned[: spectrum.first] = 0
        row, mean, _, total = self._update
        gap = mean - self._coordinates @ (spectrum.axes @ row)
        has_intercept_prior = left @ self._anchored
        residual = (
            left @ (returned * spectrum.targets)
            - has_intercept_prior * self.sigma * gap / total**0.5
        )
        slack = left**2 @ returned + has_intercept_prior**2
        if spectrum.spare:
            outside = 1 - np.einsum("ij,ij->i", left, left)
            checked = outside > 1e-10  # otherwise the row alone sees some direction
            slack += checked * outside
            residual += checked * (target - left @ spectrum.targets)
        return residual, slack
