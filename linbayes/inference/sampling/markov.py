"""The general engine: which rows get which sites, and the warm-up that fits them."""

import numpy as np
from numpy.typing import NDArray

from linbayes.inference.sampling import sites
from linbayes.inference.sampling.chains import Chains
from linbayes.inference.sampling.sites import Cloud, Sites
from linbayes.inference.sampling.state import NU, SCALES, SIGMA, TAU
from linbayes.inference.subsample import leverage
from linbayes.inference.trimming import is_elsewhere, trimmed_fit
from linbayes.models.problem import Problem
from linbayes.runtime import Array

_MOST_WINDOWS = 25
_MOST_THINNING = 128


def _drifts(scales: Array) -> bool:
    """Return whether any scale moved further between a run's halves than within them."""
    early, late = np.split(scales, 2, axis=1)
    shift = np.abs((late - early).mean(axis=1)).mean(axis=0)
    return bool(np.any(shift > 1e-9 + 2.5 * late.std(axis=1).mean(axis=0)))


def _own_rows(rows: Array, problem: Problem) -> NDArray[np.bool]:
    """Mark the rows that weigh so much on the fit that they need sites of their own."""
    count, size = rows.shape
    if count <= max(8 * size, 60):
        return np.ones(count, bool)
    return leverage(rows, problem) > max(0.15, 2 * size / count)


def fit_prior_sites(chains: Chains, trace: Array) -> None:
    """Fit the sites of a prior that has no mixer, and the wide form's site on the intercept."""
    first, size, prior = chains.problem.first, chains.problem.size, chains.problem.assumptions.prior
    flat = trace.reshape(-1, trace.shape[-1])
    if first and chains.prior_precision[0]:
        chains.prior_precision[0] = 1 / max(
            100 * flat[:, 0].var(), 1e-4 / chains.prior_precision[0]
        )
    if prior.mixer is None and prior.proper and not prior.quadratic:
        z = flat[:, first:size] * np.exp(-flat[:, size + TAU, None])
        slope, curvature = sites.smoothed(prior, z.mean(axis=0), z.std(axis=0))
        chains.prior_precision[first:] = precision = np.maximum(curvature, 0.1)
        chains.prior_pull[first:] = precision * z.mean(axis=0) - slope


class MarkovSampler:
    """Gibbs and Hamiltonian moves on rows in memory, or on the reduced rows of Gaussian noise."""

    def __init__(self, chains: Chains, rows: Array, response: Array, count: int) -> None:
        self.chains, self.rows, self.response, self.count = chains, rows, response, count
        self.problem, self.held = chains.problem, chains.problem.assumptions
        self.nothing = Sites.of(rows[:0], response[:0])

    @property
    def name(self) -> str:
        """How θ is drawn."""
        return "gibbs" if self.chains.all_exact else "split-hmc"

    def _start(self) -> None:
        """Scatter the chains about a fit that gross outliers do not move."""
        chains, held, first, size = self.chains, self.held, self.problem.first, self.problem.size
        level, spread = 0.0, float(np.linalg.norm(self.response)) / np.sqrt(self.count)
        if not held.likelihood.quadratic:
            level = float(np.median(self.response / self.rows[:, 0])) if first else 0.0
            spread = float(np.median(np.abs(self.response - level * self.rows[:, 0]))) or spread
        offset = abs(float(self.problem.summary.weighted.mean[-1]))
        offset *= np.sqrt(self.problem.summary.weighted.weight / self.problem.count)
        spread = spread or offset or 1.0
        # A σ this small is the rounding error of y.
        chains.negligible = 3e-14 * (spread + offset)
        norms = np.sqrt(np.einsum("ij,ij->j", self.rows, self.rows) / self.count)
        width = float(np.median(norms[norms > 0])) if norms.any() else 1.0
        typical = held.prior.typical if held.prior.proper else 1.0
        scales = np.array([spread, 4.0, spread / width / typical])
        for k, value in ((SIGMA, held.sigma), (TAU, held.tau)):
            scales[k] = value if isinstance(value, float) else scales[k]
        for position, rng in zip(chains.positions, chains.rngs, strict=True):
            position[:first] = level
            position[size:] = np.log(scales) + chains.free * rng.uniform(-0.5, 0.5, 3)
        chains.prior_precision[:first] = (norms[0] / spread) ** 2
        variance = 1.0 if held.prior.quadratic else 2 * typical**2
        chains.prior_precision[first:] = held.prior.proper / variance

    def _log_mass(self, trace: Array, shares: Array | float) -> float:
        """Return the log posterior mass about a trace, roughly: its density times σ for each θ."""
        held, first, size = self.held, self.problem.first, self.problem.size
        points = trace[:, -4:].reshape(-1, trace.shape[-1])
        theta, logs = points[:, :size], points[:, size:].T
        z = (self.response[:, None] - self.rows @ theta.T) / np.exp(logs[SIGMA])
        rows = held.likelihood.given(np.exp(logs[NU])).log_density(z) - logs[SIGMA]
        weights = held.prior.log_density(theta[:, first:].T / np.exp(logs[TAU])) - logs[TAU]
        total = (shares * rows.T).sum(axis=1) + weights.sum(axis=0) + size * logs[SIGMA]
        for name, law in held.free.items():
            total += law.log_density_of_log(logs[SCALES.index(name)])
        if self.problem.anchor is not None:
            total -= (theta @ self.problem.anchor[0] - self.problem.anchor[1]) ** 2 / 2
        return float(total.mean())

    def settle(self, shares: Array | float = 1.0) -> Array:
        """Reach the bulk of the posterior, and return some draws from it.

        Where noise that is not convex makes two modes, the chains go to the heavier, or to both if
        they are alike, for R̂ to see. In a subsample, a row stands for `shares` rows.
        """
        chains, size = self.chains, self.problem.size
        self._start()
        trace = self._descend()
        mean = trace.mean(axis=(0, 1))
        fit = None if self.held.likelihood.convex else trimmed_fit(self.rows, self.response)
        sigma = float(np.exp(mean[size + SIGMA]))
        if fit is None or not is_elsewhere(self.rows, fit[0], mean[:size], sigma):
            return trace
        self._start()
        chains.positions[:, :size] = fit[0]
        for k, value in ((SIGMA, fit[1]), (NU, 1.5)):
            if chains.free[k]:
                chains.positions[:, size + k] = np.log(value)
        other = self._descend()
        gain = self._log_mass(other, shares) - self._log_mass(trace, shares)
        if abs(gain) < 5 and np.ndim(shares) == 0:
            trace[1::2] = other[1::2]
        elif gain > 0:
            trace = other
        chains.positions = trace[:, -1].copy()
        return trace

    def _descend(self) -> Array:
        """Run Gaussian draws alone until the scales stop drifting, and return the last of them."""
        chains, likelihood = self.chains, self.held.likelihood
        if likelihood.quadratic:
            fixed, latent = Sites.of(self.rows, self.response), self.nothing
        else:
            fixed, latent = self.nothing, Sites.of(self.rows, self.response, 1, -likelihood.tilt)
        chains.aim(fixed, latent, count=self.count, exact=len(fixed.rows), exact_prior=False)
        # Weights of zero would draw latent precisions that hold them there.
        chains.run(1, mixed_prior=False, directions=chains.directions[:0], transported=np.empty(0))
        chains.transported = np.array([k for k in (SIGMA, TAU) if chains.free[k]], float)
        tall = len(self.rows) > 20 * self.problem.size
        half = max(8 if tall else 20, 32 // len(chains.rngs))
        for _ in range(_MOST_WINDOWS):
            trace = chains.run(2 * half, rate=0.3)
            if not _drifts(trace[:, :, self.problem.size :]):
                break
        return trace[:, half:]

    def warm_up(self) -> None:
        """Settle, then fit the sites and step sizes."""
        trace, size = self.settle(), self.problem.size
        self.own = _own_rows(self.rows, self.problem)
        for window in range(_MOST_WINDOWS):
            self.retune(trace, window == 0)
            trace = self.chains.run(40, rate=0.4 if window == 0 else 0.15)
            stalled = self.chains.leap < 0.05 and window < 8
            if (window or self.chains.all_exact) and not (stalled or _drifts(trace[:, :, size:])):
                break
        self.chains.tune_scales(trace)

    def retune(self, trace: Array, first_time: bool = False) -> None:
        """Fit the sites and the slices to a trace."""
        chains, size = self.chains, self.problem.size
        transported = chains.transported
        chains.tune_scales(trace)
        if first_time:
            chains.transported = transported
        fit_prior_sites(chains, trace)
        if self.held.likelihood.quadratic:
            fixed = Sites.of(self.rows, self.response)
            chains.aim(fixed, self.nothing, count=self.count, exact=len(self.rows))
            return

        flat = trace[:, :: -(-trace.shape[1] // 100)].reshape(-1, trace.shape[-1])
        scales, cloud = np.exp(flat[:, size:].mean(axis=0)), Cloud.of(flat[:, :size])
        density, own = self.held.likelihood.given(scales[NU]), self.own
        z, sd = (part / scales[SIGMA] for part in cloud.residuals(self.rows, self.response))
        bulk = (self.rows[~own], self.response[~own]) if own.any() else (self.rows, self.response)
        fixed = self.nothing
        if not own.all():
            fixed = sites.stand_ins(
                cloud.mean, *sites.expansion(density, bulk[0], z[~own], sd[~own])
            )
        apart_z = (self.response[own] - flat[:, :size] @ self.rows[own].T) / np.exp(flat[:, [size]])
        precision = sites.secant_precision(density, apart_z.mean(axis=0), apart_z.std(axis=0))
        apart = Sites.of(self.rows[own], self.response[own], precision, -density.tilt)
        if density.mixer is None:
            judged = self.rows, self.response
            chains.aim(fixed.join(apart), self.nothing, judged, count=self.count)
        else:
            chains.aim(fixed, apart, bulk, count=self.count)

    def draw(self, draws: int, thin: int) -> Array:
        """Return the next draws, keeping one iteration in `thin`."""
        return self.chains.run(draws, thin)

    def can_thin(self, thin: int) -> bool:
        """Return whether keeping one iteration in `thin` is within the bound."""
        return thin <= _MOST_THINNING

    def restart(self, trace: Array) -> None:
        """Treat a trace that mixed badly as more warm-up."""
        self.retune(trace[:, trace.shape[1] // 2 :])
        self.chains.run(100, rate=0.1)
