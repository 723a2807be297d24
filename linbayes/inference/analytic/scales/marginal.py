"""The density of σ and τ with the coefficients integrated out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from linbayes.inference.analytic.spectrum import Spectrum, decompose
from linbayes.models.families.hyperpriors import Hyperprior, Parameter, log_scale_kernel
from linbayes.models.problem import Problem
from linbayes.runtime import Array, compilable, compiled

_LOG_2PI = float(np.log(2 * np.pi))


class Evidence(NamedTuple):
    """A `Marginal` as plain numbers, for compiled code. The intercept's axis is left out."""

    squares: Array
    """d² for each axis."""
    signals: Array
    """p² for each axis."""
    rss: float
    rows: int
    """The power of 1/σ."""
    flat: bool
    has_intercept_prior: bool
    """Whether the intercept has a normal prior a·θ ≈ `mean`, which the next five describe."""
    mean: float
    prior_products: Array
    """a·d·p for each axis."""
    prior_squares: Array
    """a² for each axis."""
    level: float
    """a²/d² for the intercept."""
    unseen: float
    """a² in the directions that no row sees."""
    forms: Array
    """The hyperpriors of σ and τ; zeros for one that is left out."""
    sigma_offset: float
    """With one free scale, log σ = `sigma_offset` + `sigma_slope`·ρ. With two, this is NaN."""
    sigma_slope: float


class Sums(NamedTuple):
    """What the evidence needs at one ρ, none of which depends on σ.

    `log_det` and `misfit` are the log determinant and quadratic form of the rows at σ = 1. A normal
    prior on the intercept is one more observation: its `residual` has the variance 1 + σ²·`spread`.
    """

    ratio: Any
    log_det: Any
    misfit: Any
    residual: Any
    spread: Any


@compilable
def sums_at(evidence: Evidence, ratio: Any) -> Sums:
    """Sum over the spectrum at one ρ, which may be complex."""
    zero, squares, signals = 0 * ratio, evidence.squares, evidence.signals
    factor, prior = (1 + zero, 0.0) if evidence.flat else (np.exp(2 * ratio), 1.0)
    log_det, product, misfit, fitted, variance = zero, 1 + zero, zero, zero, zero
    for j in range(squares.size):
        inflation = prior + factor * squares[j]
        misfit += prior * signals[j] / inflation
        if evidence.has_intercept_prior:
            fitted += evidence.prior_products[j] / inflation
            variance += evidence.prior_squares[j] / inflation
        # One logarithm serves many axes, until their product nears the ends of the floats.
        if 1e-100 < product.real < 1e100 and 1e-100 < inflation.real < 1e100:
            product *= inflation
        else:
            log_det += np.log(product)
            product = inflation
    residual = evidence.mean - factor * fitted
    spread = evidence.level + factor * (variance + evidence.unseen)
    return Sums(ratio, log_det + np.log(product), evidence.rss + misfit, residual, spread)


@compilable
def log_density(evidence: Evidence, sums: Sums, log_sigma: Any) -> Any:
    """Return the unnormalised log density of (ρ, log σ)."""
    variance = np.exp(2 * log_sigma)
    twice = sums.log_det + 2 * evidence.rows * log_sigma + sums.misfit / variance
    if evidence.has_intercept_prior:
        total = 1 + variance * sums.spread
        twice += np.log(total) + sums.residual * sums.residual / total
    for k in range(2):
        if evidence.forms[k, 0]:
            twice -= 2 * log_scale_kernel(log_sigma + k * sums.ratio, evidence.forms[k])
    return -twice / 2


@compiled
def log_densities(evidence: Evidence, ratio: Array, log_sigma: Array) -> Array:
    """Return `log_density` for vectors of points."""
    out = np.empty(ratio.size)
    for i in range(ratio.size):
        out[i] = log_density(evidence, sums_at(evidence, ratio[i]), log_sigma[i])
    return out


@dataclass(frozen=True, eq=False)
class Marginal:
    """Evidence × hyperpriors over ρ = log(τ/σ) and log σ: O(M) for each ρ, then O(1) for each σ.

    With singular values d and targets p, each pⱼ is N(0, σ² + τ²dⱼ²), and the residual is noise.
    A flat prior has no τ, and there ρ is the log of the residual's length over σ.
    """

    problem: Problem
    sigma: Parameter
    tau: Parameter | None
    hyperpriors: bool = True

    @classmethod
    def of(cls, problem: Problem, hyperpriors: bool = True) -> Marginal:
        """Return the marginal of the scales as a model of one block states them."""
        assumed = problem.assumptions
        return cls(problem, assumed.sigma, assumed.blocks[0].tau, hyperpriors)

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

    @cached_property
    def evidence(self) -> Evidence:
        """The numbers that compiled code works from."""
        problem, spectrum, first = self.problem, self.spectrum, self.problem.first
        values, targets = spectrum.values[first:], spectrum.targets[first:]
        # Scaling the columns by the prior's sd at τ = 1 makes any normal prior that of ridge.
        sd = problem.assumptions.blocks[0].prior.normal_sd or 1.0
        mean, level, unseen, seen = 0.0, 0.0, 0.0, values[:0]
        if problem.prior_rows:
            ((row, mean),) = problem.prior_rows
            seen, rest = spectrum.split(row)
            level, unseen = float(seen[0] / spectrum.values[0]) ** 2, float(rest @ rest)
            # A remainder that is rounding error would let a vast τ explain any conflict away.
            unseen *= unseen > 1e-20 * float(row[first:] @ row[first:])
        forms = np.zeros((2, 6))
        for k, prior in enumerate((self.sigma, self.tau)):
            if self.hyperpriors and isinstance(prior, Hyperprior):
                forms[k] = prior.form
        sigma_offset, sigma_slope = np.nan, 0.0
        if not isinstance(self.sigma, Hyperprior):
            sigma_offset = np.log(self.sigma)
        elif not isinstance(self.tau, Hyperprior):
            sigma_offset, sigma_slope = np.log(self.tau or np.sqrt(spectrum.rss) or 1.0), -1.0
        return Evidence(
            squares=(sd * values) ** 2,
            signals=targets**2,
            # Under a fixed σ the residual adds only a constant, which could drown the rest.
            rss=spectrum.rss if "sigma" in self.free else 0.0,
            rows=self.count,
            flat=self.tau is None,
            has_intercept_prior=bool(problem.prior_rows),
            mean=mean,
            prior_products=sd**2 * seen[1:] * values * targets if seen.size else np.empty(0),
            prior_squares=(sd * seen[1:]) ** 2,
            level=level,
            unseen=sd**2 * unseen,
            forms=forms,
            sigma_offset=float(sigma_offset),
            sigma_slope=sigma_slope,
        )

    def log_evidence(self, sigma: Array, tau: Array | None) -> Array:
        """Return log p(y | σ, τ) for vectors of scales. A flat density counts as 1."""
        problem, summary = self.problem, self.problem.summary
        constant = summary.log_weight - self.count * _LOG_2PI
        constant -= problem.first * np.log(summary.weighted.weight)
        for row in problem.prior_rows.rows:
            constant += 2 * np.log(row[0]) - _LOG_2PI
        if tau is None:
            constant -= 2 * np.log(problem.assumptions.blocks[0].scaling.diagonal()).sum()
            if problem.design.expansion is not None:
                constant += 2 * np.linalg.slogdet(problem.design.expansion[1:, 1:])[1]
        ratio = np.zeros(len(sigma)) if tau is None else np.log(tau / sigma)
        alone = self.evidence._replace(rss=self.spectrum.rss, forms=np.zeros((2, 6)))
        return np.asarray(constant / 2 + log_densities(alone, ratio, np.log(sigma)))
