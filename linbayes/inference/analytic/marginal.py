"""The density of σ and τ with the coefficients integrated out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linbayes.inference.analytic.spectrum import Spectrum, decompose
from linbayes.models.hyperpriors import Hyperprior, Parameter, log_scale_kernel
from linbayes.models.problem import Problem
from linbayes.runtime import Array

_LOG_2PI = float(np.log(2 * np.pi))
_CELLS = 32_768


class Terms(NamedTuple):
    """What the evidence needs at some values of ρ, none of which depends on σ.

    The rows have the log determinant `volume` and the quadratic form `misfit` at σ = 1. A normal
    prior on the intercept is one more observation, off by `gap`, with variance 1 + σ²·`spread`.
    """

    volume: Array
    misfit: Array
    gap: Array
    spread: Array


@dataclass(frozen=True, eq=False)
class Marginal:
    """Evidence × hyperpriors over ρ = log(τ/σ) and log σ: O(M) for each ρ, then O(1) for each σ.

    With singular values d and targets p, each pⱼ is N(0, σ² + τ²dⱼ²), and the residual is noise.
    A flat prior has no τ, and there ρ only places σ, against the size of the residual.
    """

    problem: Problem
    sigma: Parameter
    tau: Parameter | None
    hyperpriors: bool = True

    @classmethod
    def of(cls, problem: Problem, hyperpriors: bool = True) -> "Marginal":
        """Return the marginal of the scales as the model states them."""
        return cls(problem, problem.assumptions.sigma, problem.assumptions.tau, hyperpriors)

    @cached_property
    def spectrum(self) -> Spectrum:
        """The problem's decomposition."""
        return decompose(self.problem)

    @cached_property
    def free(self) -> dict[str, Hyperprior]:
        """The hyperprior of each scale that is a variable."""
        named = {"sigma": self.sigma, "tau": self.tau}
        return {name: value for name, value in named.items() if isinstance(value, Hyperprior)}

    @property
    def count(self) -> int:
        """The number of rows, less one for each coefficient with a flat density."""
        return self.spectrum.spare if self.tau is None else self.problem.count - self.problem.first

    @property
    def collapses(self) -> bool:
        """Whether the rows fit so exactly that the density fails to vanish as σ goes to 0."""
        spectrum = self.spectrum
        if spectrum.rss or "sigma" not in self.free:
            return False

        def outgrows(rows: int, priors: list[Hyperprior]) -> bool:
            """Compare the likelihood's σ^−rows with the power, or faster decay, of the priors."""
            powers = [np.inf if prior.form[2] else prior.form[0] for prior in priors]
            return rows > 0 and (not self.hyperpriors or rows >= sum(powers))

        return outgrows(spectrum.spare, [self.free["sigma"]]) or (
            "tau" in self.free
            and not spectrum.targets.any()
            and outgrows(self.count, list(self.free.values()))
        )

    def pinned(self, ratio: Array) -> Array:
        """Return log σ at each ρ, where only one scale is free."""
        if not isinstance(self.sigma, Hyperprior):
            return np.full_like(ratio, np.log(self.sigma))
        assert not isinstance(self.tau, Hyperprior)
        return np.asarray(np.log(self.tau or np.sqrt(self.spectrum.rss) or 1.0) - ratio)

    def terms(self, ratio: Array) -> Terms:
        """Sum over the spectrum for a vector of ρ, in blocks that stay in the cache."""
        step = _CELLS // (len(self.spectrum.values) + 1) + 1
        parts = [self._sums(ratio[start : start + step]) for start in range(0, len(ratio), step)]
        return Terms(*np.concatenate(parts, axis=1))

    @cached_property
    def _anchor(self) -> tuple[Array, float, float]:
        row, mean = self.problem.anchor or (np.zeros(self.problem.size), 0.0)
        seen, unseen = self.spectrum.split(row)
        return seen, float(unseen @ unseen), mean

    def _sums(self, ratio: Array) -> Array:
        spectrum, first = self.spectrum, self.problem.first
        values, targets = spectrum.values[first:], spectrum.targets[first:]
        sums = np.zeros((4, len(ratio)), ratio.dtype)
        # Under a fixed σ the residual adds only a constant, which could drown the rest.
        sums[1] = spectrum.rss if "sigma" in self.free else 0.0
        if self.tau is None:
            factor, inverse = np.ones(len(ratio)), values**-2
            sums[0] = 2 * np.log(values).sum()
        else:
            factor = np.exp(2 * ratio)
            inflation = 1 + factor[:, None] * values**2
            inverse = 1 / inflation
            sums[0] = np.log(inflation) @ np.ones(len(values))
            sums[1] += inverse @ targets**2
        if self.problem.anchor is not None:
            seen, unseen, mean = self._anchor
            level = (seen[0] / spectrum.values[0]) ** 2
            sums[2] = mean - factor * (inverse @ (seen[1:] * values * targets))
            sums[3] = level + factor * (inverse @ seen[1:] ** 2 + unseen)
        return sums

    def _log_likelihood(self, terms: Terms, log_sigma: Array) -> Array:
        variance = np.exp(2 * log_sigma)
        twice = terms.volume + 2 * self.count * log_sigma + terms.misfit / variance
        if self.problem.anchor is not None:
            total = 1 + variance * terms.spread
            twice = twice + np.log(total) + terms.gap**2 / total
        return np.asarray(-twice / 2)

    def along(self, ratio: Array, terms: Terms | None = None) -> Callable[[Array], Array]:
        """Return the unnormalised log density as a function of log σ, one for each ρ."""
        sums = terms or self.terms(ratio)
        forms = {name: prior.form for name, prior in self.free.items() if self.hyperpriors}

        def log_density(log_sigma: Array) -> Array:
            total = self._log_likelihood(sums, log_sigma)
            for name, form in forms.items():
                total += log_scale_kernel(log_sigma + ratio if name == "tau" else log_sigma, form)
            return total

        return log_density

    def log_evidence(self, sigma: Array, tau: Array | None) -> Array:
        """Return log p(y | σ, τ) for vectors of scales. A flat density counts as 1."""
        problem, summary = self.problem, self.problem.summary
        constant = summary.log_weight - self.count * _LOG_2PI
        constant -= problem.first * np.log(summary.weighted.weight)
        if problem.anchor is not None:
            constant += 2 * np.log(problem.anchor[0][0]) - _LOG_2PI
        if tau is None:
            constant -= 2 * np.log(problem.assumptions.scaling.diagonal()).sum()
            if problem.design.expansion is not None:
                constant += 2 * np.linalg.slogdet(problem.design.expansion[1:, 1:])[1]
        terms = self.terms(np.zeros_like(sigma) if tau is None else np.log(tau / sigma))
        if "sigma" not in self.free:
            terms = terms._replace(misfit=terms.misfit + self.spectrum.rss)
        return np.asarray(constant / 2 + self._log_likelihood(terms, np.log(sigma)))
