"""The general engine: which rows get which sites, and the warm-up that fits them."""

import numpy as np
from numpy.typing import NDArray

from linbayes.inference.sampling import sites
from linbayes.inference.sampling.chains import Chains
from linbayes.inference.sampling.jumps import Jumps, log_posterior
from linbayes.inference.sampling.kernels.state import NU, SIGMA, TAU
from linbayes.inference.sampling.sites import Cloud, Sites
from linbayes.inference.starts import is_elsewhere, resistant_starts
from linbayes.models.data.subsample import leverage
from linbayes.models.problem import Problem
from linbayes.models.resistant import weighted_least_squares
from linbayes.runtime import Array
from linbayes.triangles import triangle

_MOST_WINDOWS = 25
_MOST_THINNING = 128
_BETWEEN_JUMPS = 4
# A mode whose rough log mass is this far below the heaviest has none.
_NEGLIGIBLE = 12.0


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
    own, root = np.zeros(count, bool), problem.reduced[0]
    # One far row can hide the leverage of the next.
    for _ in range(5):
        leverages = leverage(rows[~own], root)
        own[~own] = leverages > max(0.15, 2 * size / count)
        if own.all() or not np.any((leverages > 0.5) & (leverages < 1 - 1e-14)):
            break
        root = triangle(rows[~own])
    return own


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
        self.jumps: Jumps | None = None

    @property
    def name(self) -> str:
        """How θ is drawn."""
        return "gibbs" if self.chains.all_exact else "split-hmc"

    def _start(self) -> None:
        """Scatter the chains about a fit that gross outliers do not move."""
        chains, assumed, first, size = self.chains, self.held, self.problem.first, self.problem.size
        level, spread = 0.0, float(np.linalg.norm(self.response)) / np.sqrt(self.count)
        if not assumed.likelihood.quadratic:
            level = float(np.median(self.response / self.rows[:, 0])) if first else 0.0
            spread = float(np.median(np.abs(self.response - level * self.rows[:, 0]))) or spread
        bulk = self.problem.bulk
        offset = abs(float(bulk.weighted.mean[-1])) * np.sqrt(bulk.weighted.weight / bulk.count)
        spread = spread or offset or 1.0
        # A σ this small is the rounding error of y.
        chains.negligible = 3e-14 * (spread + offset)
        norms = np.sqrt(np.einsum("ij,ij->j", self.rows, self.rows) / self.count)
        if self.problem.outliers is not None:
            norms[first:] = np.minimum(norms[first:], np.quantile(np.abs(self.rows), 0.9))
        width = float(np.median(norms[norms > 0])) if norms.any() else 1.0
        typical = assumed.prior.typical if assumed.prior.proper else 1.0
        scales = np.array([spread, 4.0, spread / width / typical])
        for k, value in ((SIGMA, assumed.sigma), (TAU, assumed.tau)):
            scales[k] = value if isinstance(value, float) else scales[k]
        scales = np.minimum(scales, np.exp(chains.upper - 0.5))
        for position, rng in zip(chains.positions, chains.rngs, strict=True):
            position[:first] = level
            position[size:] = np.log(scales) + chains.free * rng.uniform(-0.5, 0.5, 3)
        chains.prior_precision[:first] = (norms[0] / spread) ** 2
        variance = 1.0 if assumed.prior.quadratic else 2 * typical**2
        chains.prior_precision[first:] = assumed.prior.proper / variance

    def _density(self, points: Array, shares: Array | float = 1.0) -> Array:
        return log_posterior(self.problem, self.rows, self.response, shares, points)

    def _log_mass(self, trace: Array, shares: Array | float) -> float:
        """Return the log posterior mass about a trace, roughly: its density times its volume."""
        size = self.problem.size
        flat = trace.reshape(-1, trace.shape[-1])
        volume = size * flat[:, size + SIGMA].mean()
        if len(flat) > 4 * size:
            volume = np.log(np.abs(Cloud.of(flat[:, :size]).spread.diagonal())).sum()
        return float(
            self._density(trace[:, -4:].reshape(-1, flat.shape[1]), shares).mean() + volume
        )

    def _is_new(self, theta: Array, sigma: float, modes: list[Array]) -> bool:
        size = self.problem.size
        return all(
            is_elsewhere(self.rows, self.response, theta, mode[..., :size].mean(axis=(0, 1)), sigma)
            for mode in modes
        )

    def _descend_from(self, theta: Array, sigma: float, nu: float) -> Array:
        chains, size = self.chains, self.problem.size
        self._start()
        chains.positions[:, :size] = theta
        tau = float(np.abs(theta[self.problem.first :]).max(initial=0))
        for k, value in ((SIGMA, sigma), (NU, nu), (TAU, tau)):
            if chains.free[k] and value:
                chains.positions[:, size + k] = np.log(value)
        return self._descend()

    def _find_modes(self, first: Array) -> list[Array]:
        """Return draws from the modes that a first run, resistant fits and least squares find."""
        size = self.problem.size
        modes: list[Array] = []

        def add(trace: Array) -> None:
            # The chains of one run may have gone to different modes.
            means = trace.mean(axis=1)
            left = list(range(len(trace)))
            while left:
                theta, sigma = means[left[0], :size], float(np.exp(means[left[0], size + SIGMA]))
                apart = [
                    k
                    for k in left
                    if is_elsewhere(self.rows, self.response, theta, means[k, :size], sigma)
                ]
                if self._is_new(theta, sigma, modes):
                    modes.append(trace[np.resize(np.setdiff1d(left, apart), len(trace))])
                left = apart

        if len(self.rows) < 2 * size + 2:
            return [first]
        add(first)
        for theta, spread in resistant_starts(self.rows, self.response):
            if self._is_new(theta, spread, modes):
                add(self._descend_from(theta, spread, 1.5))
        rows, target = self.problem.reduced
        theta = weighted_least_squares(rows, target, np.ones(len(target)))
        spread = float(np.median(np.abs(self.response - self.rows @ theta)))
        if spread and self._is_new(theta, spread, modes):
            add(self._descend_from(theta, spread, 10.0))
        return modes

    def settle(self, shares: Array | float = 1.0) -> list[Array]:
        """Return some draws from each mode that may have any mass, the heaviest first.

        The chains are left in the heaviest. In a subsample, a row stands for `shares` rows.
        """
        self._start()
        modes = [self._descend()]
        if not self.held.likelihood.convex:
            modes = self._find_modes(modes[0])
        if len(modes) > 1:
            modes = [self._stay(mode, 40) for mode in modes]
            masses = np.array([self._log_mass(mode, shares) for mode in modes])
            order = np.argsort(-masses)
            modes = [modes[k] for k in order if masses[k] > masses.max() - _NEGLIGIBLE]
        self.chains.positions = modes[0][:, -1].copy()
        return modes

    def _stay(self, mode: Array, draws: int) -> Array:
        """Return more draws from a mode."""
        self.chains.positions = mode[:, -1].copy()
        return self.chains.run(draws)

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
        modes, size = self.settle(), self.problem.size
        trace = modes[0]
        self.own = _own_rows(self.rows, self.problem)
        if len(modes) > 1:
            draws = max(400, 20 * size) // len(self.chains.rngs)
            self.jumps = Jumps(self._density, [self._stay(mode, draws) for mode in modes])
            self.chains.positions = np.array(
                [modes[k % len(modes)][k, -1] for k in range(len(trace))]
            )
            self.own[:] = True  # no one Gaussian suits several modes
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
        if self.jumps is None:
            return self.chains.run(draws, thin)
        runs, step = [], -(-_BETWEEN_JUMPS // thin)
        for start in range(0, draws, step):
            self.chains.positions = self.jumps.move(self.chains.positions, self.chains.rngs)
            runs.append(self.chains.run(min(step, draws - start), thin))
        return np.concatenate(runs, axis=1)

    def can_thin(self, thin: int) -> bool:
        """Return whether keeping one iteration in `thin` is within the bound."""
        return thin <= _MOST_THINNING

    def restart(self, trace: Array) -> None:
        """Treat a trace that mixed badly as more warm-up."""
        self.retune(trace[:, trace.shape[1] // 2 :])
        self.chains.run(100, rate=0.1)
