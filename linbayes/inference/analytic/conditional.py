"""The normal posterior of the coefficients θ at fixed σ and τ, from the design's spectrum."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from linbayes.inference.analytic.spectrum import Spectrum, decompose
from linbayes.models.families.gaussian import Ridge
from linbayes.models.problem import Problem
from linbayes.runtime import Array

# Stands in for a scale of zero in λ = σ²/s², so that limits need no cases of their own.
_VANISHING = 1e-70
# A normal prior this many times as wide as y is the same as a flat one, in double precision.
_FLAT = 1e9
_unit_problems: WeakKeyDictionary[Problem, tuple[Any, Problem]] = WeakKeyDictionary()


def _with_unit_priors(problem: Problem, sigma: float, taus: list[Any]) -> Problem:
    """Return the problem with each block's columns scaled so that its prior is standard normal."""
    known = _unit_problems.get(problem)
    if known is None or known[0] != (sigma, taus):
        widest, blocks = _FLAT * (max(sigma, problem.summary.weighted.rms[-1]) or 1), []
        for block, tau in zip(problem.assumptions.blocks, taus, strict=True):
            sd = widest if tau is None else max(tau * block.prior.normal_sd, _VANISHING)
            blocks.append(replace(block, prior=Ridge(), tau=1.0, scaling=block.scaling / sd))
        unit = replace(problem, assumptions=replace(problem.assumptions, blocks=tuple(blocks)))
        known = _unit_problems[problem] = (sigma, taus), unit
    return known[1]


@dataclass(frozen=True, eq=False)
class Conditional:
    """The normal distribution of θ given σ and τ.

    Let s be the prior's standard deviation, which is τ for ridge, and λ = σ²/s². Along axis j of
    the spectrum, θ has the mean dⱼpⱼ/(dⱼ² + λ) and the variance σ²/(dⱼ² + λ); in directions that no
    row sees it keeps the prior. That is the covariance Σ under a flat intercept. A normal prior on
    the intercept is one more observation a·θ = m of unit variance, a rank-one update.

    `draw`, `mean` and `residuals` also take scales that are columns, and give a row for each.
    """

    problem: Problem
    sigma: Any
    tau: Any

    @classmethod
    def at(cls, problem: Problem, sigma: float, taus: list[Any]) -> Conditional:
        """Return the distribution at a τ for each block. Its θ is that of its own `problem`."""
        if len(taus) == 1:
            return cls(problem, sigma, taus[0])
        return cls(_with_unit_priors(problem, sigma, taus), sigma, 1.0)

    @cached_property
    def spectrum(self) -> Spectrum:
        """The problem's decomposition."""
        return decompose(self.problem)

    @property
    def width(self) -> int:
        """About how many numbers `moments` holds for each row."""
        return self.problem.size

    @cached_property
    def _prior_sd(self) -> Any:
        """s, the prior's standard deviation; 0 stands in for it under a flat prior."""
        prior = self.problem.assumptions.blocks[0].prior
        return 0.0 if self.tau is None else self.tau * prior.normal_sd

    @cached_property
    def penalty(self) -> Any:
        """λ, which is 0 under a flat prior."""
        if self.tau is None:
            return 0.0 * self.sigma
        return (np.maximum(self.sigma, _VANISHING) / np.maximum(self._prior_sd, _VANISHING)) ** 2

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
        row, mean = next(iter(self.problem.prior_rows), (np.zeros(self.problem.size), 0.0))
        seen, unseen = self.spectrum.split(row)
        scaled = self.sigma**2 * self._inverse * seen
        covariance, total = scaled @ self.spectrum.axes, 1 + scaled @ seen[:, None]
        if unseen.size:
            covariance += self._prior_sd**2 * self.spectrum.split(unseen)[1]
            total += self._prior_sd**2 * (unseen @ unseen)
        return row, mean, covariance / total, total

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """Return independent draws of θ, one to a row."""
        spectrum = self.spectrum
        noise = rng.standard_normal((size, self.problem.size))
        seen = noise if spectrum.complete else noise @ spectrum.axes.T
        spread = np.sqrt(self._inverse)
        spread *= self.sigma
        if not spectrum.complete:
            spread -= self._prior_sd  # the prior's own draw is added below, in every direction
        seen *= spread
        seen += self._coordinates
        theta = seen @ spectrum.axes
        if not spectrum.complete:
            noise *= self._prior_sd
            theta += noise
        if self.problem.prior_rows:
            row, mean, gain, _ = self._update
            theta += (mean + rng.standard_normal(size) - theta @ row)[:, None] * gain
        return np.asarray(theta)

    @cached_property
    def mean(self) -> Array:
        """The mean of θ."""
        theta = self._coordinates @ self.spectrum.axes
        if self.problem.prior_rows:
            row, mean, gain, _ = self._update
            theta += (mean - theta @ row)[..., None] * gain
        return np.asarray(theta)

    def _split(self, rows: Array) -> tuple[Array, Array, Array]:
        """Split vectors as the spectrum does, after taking out the update's share of each."""
        if not self.problem.prior_rows:
            return *self.spectrum.split(rows), rows[:, :0]
        row, _, gain, _ = self._update
        share = rows @ gain[:, None]
        return *self.spectrum.split(rows - share * row), share

    def root(self, rows: Array) -> Array:
        """Return F such that FFᵀ is the covariance of rows·θ. Sums of its squares never cancel."""
        spreads = self.sigma * np.sqrt(self._inverse)
        if self.spectrum.complete and not self.problem.prior_rows:
            return np.asarray(rows @ (self.spectrum.axes.T * spreads))
        seen, unseen, share = self._split(rows)
        return np.hstack([seen * spreads, unseen * self._prior_sd, share])

    def variance(self, rows: Array) -> Array:
        """Return the variance of each entry of rows·θ."""
        root = self.root(rows)
        return np.asarray(np.einsum("ij,ij->i", root, root))

    def moments(self, phi: Array) -> tuple[Array, Array]:
        """Return the regression function's mean and variance at some working columns."""
        rows, offset = self.problem.features(phi)
        return rows @ self.mean + offset, self.variance(rows)

    def own_variances(self) -> Array:
        """Return the variance of each entry of θ."""
        squares = self.spectrum.axes**2
        _, _, gain, total = self._update
        prior = 0.0 if self.spectrum.complete else self._prior_sd**2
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
    def _hat_update(self) -> Array:
        """v such that the update takes (Uv)(Uv)ᵀ from the hat matrix."""
        row, _, _, total = self._update
        seen = self.spectrum.axes @ row
        return np.asarray(self.sigma * self._inverse * self.spectrum.values * seen / np.sqrt(total))

    @property
    def effective_dof(self) -> float:
        """The trace of the hat matrix."""
        taken = 0.0 if not self.problem.prior_rows else self._hat_update @ self._hat_update
        return float(self.shrinkage.sum() - taken)

    def residuals(self, rows: Array, target: Array) -> tuple[Array, Array]:
        """Return the residual and 1 − leverage of training rows of Z and t.

        Each is what least squares leaves plus what the prior shrinks away, so both keep their
        digits when the fit nearly interpolates.
        """
        spectrum = self.spectrum
        left = rows @ (spectrum.axes.T / spectrum.values)
        shrunk = self.penalty * self._inverse
        shrunk[..., : spectrum.first] = 0
        residual, slack = (shrunk * spectrum.targets) @ left.T, shrunk @ (left**2).T
        if self.problem.prior_rows:
            row, mean, _, total = self._update
            error = (mean - self._coordinates @ (spectrum.axes @ row))[..., None]
            update = self._hat_update @ left.T
            residual -= update * self.sigma * error / total**0.5
            slack += update**2
        if spectrum.spare:
            outside = 1 - np.einsum("ij,ij->i", left, left)
            checked = outside > 1e-10  # otherwise the row alone sees some direction
            slack += checked * outside
            residual += checked * (target - left @ spectrum.targets)
        return residual, slack
