"""The sampler for rows in memory: Gibbs if every site can be exact, and otherwise split HMC.

`warm_up` first lets the chains find the posterior's modes. It then gives a site to each row of high
leverage, fits one Gaussian to all other rows, tunes the moves, and returns a `MarkovSampler`.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from linbayes.inference.sampling import sites
from linbayes.inference.sampling.chains import Chains, build_target
from linbayes.inference.sampling.jumps import ModeJumps, log_posterior
from linbayes.inference.sampling.kernels.state import LEAPFROG, NU, SIGMA, Target
from linbayes.inference.sampling.sites import NormalFit, Sites
from linbayes.inference.sampling.tuning import Tuning
from linbayes.inference.starts import is_elsewhere, resistant_starts
from linbayes.models.data.subsample import leverage
from linbayes.models.problem import Problem
from linbayes.models.resistant import weighted_least_squares
from linbayes.runtime import Array
from linbayes.triangles import triangle

MOST_WINDOWS = 25
_MOST_THINNING = 128
_BETWEEN_JUMPS = 4
# A mode is dropped if its rough log mass is this far below the heaviest's.
_NEGLIGIBLE = 12.0


def drifts(scales: Array) -> bool:
    """Return whether any scale moved further between a run's halves than within them."""
    early, late = np.split(scales, 2, axis=1)
    change = np.abs((late - early).mean(axis=1)).mean(axis=0)
    return bool(np.any(change > 1e-9 + 2.5 * late.std(axis=1).mean(axis=0)))


def _stalls(tuning: Tuning) -> bool:
    return bool(np.exp(tuning.log_steps[LEAPFROG]) < 0.05)


def _high_leverage(rows: Array, problem: Problem) -> NDArray[np.bool]:
    """Mark the rows that weigh so much on the fit that each needs a site: all, if they are few."""
    count, size = rows.shape
    if count <= max(8 * size, 60):
        return np.ones(count, bool)
    high, root = np.zeros(count, bool), problem.reduced[0]
    # One far row can hide the leverage of the next.
    for _ in range(5):
        leverages = leverage(rows[~high], root)
        high[~high] = leverages > max(0.15, 2 * size / count)
        if high.all() or not np.any((leverages > 0.5) & (leverages < 1 - 1e-14)):
            break
        root = triangle(rows[~high])
    return high


@dataclass(frozen=True, eq=False)
class Observations:
    """Standardised rows in memory. Under Gaussian noise, they are `count` rows in reduced form."""

    problem: Problem
    rows: Array
    response: Array
    count: int

    @cached_property
    def _response_summary(self) -> tuple[float, float, float]:
        """The response's level and spread, which gross outliers do not move, and its rounding."""
        level, spread = 0.0, float(np.linalg.norm(self.response)) / np.sqrt(self.count)
        if not self.problem.assumptions.likelihood.quadratic:
            level = float(np.median(self.response / self.rows[:, 0])) if self.problem.first else 0.0
            spread = float(np.median(np.abs(self.response - level * self.rows[:, 0]))) or spread
        bulk = self.problem.bulk
        offset = abs(float(bulk.weighted.mean[-1])) * np.sqrt(bulk.weighted.weight / bulk.count)
        spread = spread or offset or 1.0
        return level, spread, 3e-14 * (spread + offset)

    @property
    def _build_target(self) -> partial[Target]:
        floor = self._response_summary[2]
        return partial(build_target, self.problem, sigma_power=self.count, sigma_floor=floor)

    def start(self) -> tuple[Target, Tuning, Array]:
        """Return a target of sites alone, which is cheap to explore, its tuning and a position."""
        assumed, first, size = self.problem.assumptions, self.problem.first, self.problem.size
        build = partial(self._build_target, np.zeros(size), exact_prior=False)
        if assumed.likelihood.quadratic:
            target = build(exact=Sites.of(self.rows, self.response))
        else:
            target = build(latent=Sites.of(self.rows, self.response, 1, -assumed.likelihood.tilt))
        level, spread, _ = self._response_summary
        norms = np.sqrt(np.einsum("ij,ij->j", self.rows, self.rows) / self.count)
        if self.problem.outliers is not None:
            norms[first:] = np.minimum(norms[first:], np.quantile(np.abs(self.rows), 0.9))
        scales = [assumed.sigma if isinstance(assumed.sigma, float) else spread, 4.0]
        precision = (norms / spread) ** 2
        for block, span in self.problem.blocks:
            sizes, prior = norms[span][norms[span] > 0], block.prior
            typical = prior.typical if prior.proper else 1.0
            guess = spread / (float(np.median(sizes)) if sizes.size else 1.0) / typical
            scales.append(block.tau if isinstance(block.tau, float) else guess)
            if prior.proper:
                precision[span] = 1.0 if prior.quadratic else 1 / (2 * typical**2)
        position = np.append(np.zeros(size), np.log(np.minimum(scales, np.exp(target.upper - 0.5))))
        position[:first] = level
        return target, Tuning.initial(target, precision), position

    def fit_target(self, trace: Array, positions: Array, high: NDArray[np.bool]) -> Target:
        """Return the posterior with sites fitted to a trace; one for each row marked `high`."""
        rows, response, size = self.rows, self.response, self.problem.size
        build = partial(self._build_target, positions[:, :size].mean(axis=0))
        if self.problem.assumptions.likelihood.quadratic:
            return build(exact=Sites.of(rows, response))
        flat = trace[:, :: -(-trace.shape[1] // 100)].reshape(-1, trace.shape[-1])
        scales, fit = np.exp(flat[:, size:].mean(axis=0)), NormalFit.of(flat[:, :size])
        density = self.problem.assumptions.likelihood.given(scales[NU])
        z, sd = (part / scales[SIGMA] for part in fit.residuals(rows, response))
        bulk = (rows[~high], response[~high]) if high.any() else (rows, response)
        pooled = Sites.of(rows[:0], response[:0])
        if not high.all():
            derivatives = sites.expansion(density, bulk[0], z[~high], sd[~high])
            pooled = sites.from_derivatives(fit.mean, *derivatives)
        high_z = (response[high] - flat[:, :size] @ rows[high].T) / np.exp(flat[:, [size]])
        precision = sites.secant_precision(density, high_z.mean(axis=0), high_z.std(axis=0))
        single = Sites.of(rows[high], response[high], precision, -density.tilt)
        if density.mixer is None:
            return build(approximate=pooled.join(single), loss=(rows, response))
        return build(approximate=pooled, latent=single, loss=bulk)

    def log_mass(self, trace: Array, row_weights: Array) -> float:
        """Return the log posterior mass about a trace, roughly: its density times its volume."""
        size, flat = self.problem.size, trace.reshape(-1, trace.shape[-1])
        volume = size * flat[:, size + SIGMA].mean()
        if len(flat) > 4 * size:
            volume = np.log(np.abs(NormalFit.of(flat[:, :size]).root.diagonal())).sum()
        points = trace[:, -4:].reshape(-1, flat.shape[1])
        densities = log_posterior(self.problem, self.rows, self.response, row_weights, points)
        return float(densities.mean() + volume)

    def is_new_mode(self, theta: Array, sigma: float, modes: list[Array]) -> bool:
        """Return whether θ is far from each of the traces of known modes."""
        means = (mode[..., : len(theta)].mean(axis=(0, 1)) for mode in modes)
        return all(is_elsewhere(self.rows, self.response, theta, mean, sigma) for mean in means)

    def with_modes_of(self, trace: Array, modes: list[Array]) -> list[Array]:
        """Return the known modes, and a trace for each new one that some chains have reached."""
        size, means, left = self.problem.size, trace.mean(axis=1), list(range(len(trace)))
        while left:
            theta, sigma = means[left[0], :size], float(np.exp(means[left[0], size + SIGMA]))
            is_far = partial(is_elsewhere, self.rows, self.response, theta)
            far = [k for k in left if is_far(means[k, :size], sigma)]
            if self.is_new_mode(theta, sigma, modes):
                modes = [*modes, trace[np.resize(np.setdiff1d(left, far), len(trace))]]
            left = far
        return modes

    def other_starts(self) -> list[tuple[Array, float, float]]:
        """Return θ, σ and ν at the resistant fits and at least squares, where modes may lie."""
        starts = [(*start, 1.5) for start in resistant_starts(self.rows, self.response)]
        theta = weighted_least_squares(*self.problem.reduced, np.ones(len(self.problem.reduced[1])))
        spread = float(np.median(np.abs(self.response - self.rows @ theta)))
        return [*starts, (theta, spread, 10.0)] if spread else starts


def scatter(chains: Chains, target: Target, position: Array) -> Array:
    """Return a copy of the position for each chain, with the free scales moved at random."""
    positions = np.tile(position, (len(chains.rngs), 1))
    for each, rng in zip(positions, chains.rngs, strict=True):
        each[chains.problem.size :] += target.free * rng.uniform(-0.5, 0.5, len(target.free))
    return positions


def _burn_in(
    chains: Chains, target: Target, tuning: Tuning, positions: Array
) -> tuple[Tuning, Array]:
    """Run until the scales stop drifting, and return the tuning and the last draws."""
    # Move θ alone first: weights of zero would draw latent precisions that keep them there.
    theta_only = replace(
        tuning, directions=tuning.directions[:0], transported=tuning.transported[:0]
    )
    normal = target._replace(mixture_prior=np.zeros_like(target.mixture_prior))
    trace = chains.run(normal, theta_only, positions, 1).trace
    size = chains.problem.size
    tall = target.first_prior > 20 * size
    half = max(8 if tall else 20, 32 // len(chains.rngs))
    for _ in range(MOST_WINDOWS):
        trace, tuning, _ = chains.run(target, tuning, trace[:, -1], 2 * half, rate=0.3)
        if not drifts(trace[:, :, size:]):
            break
    return tuning, trace[:, half:]


def find_modes(
    chains: Chains, data: Observations, row_weights: Array
) -> tuple[Target, Tuning, list[Array]]:
    """Return the target explored, its tuning, and a trace of each mode, the heaviest first.

    In weighing the modes, each row of a subsample stands for `row_weights` rows.
    """
    problem, size = data.problem, data.problem.size
    target, tuning, start = data.start()
    tuning, trace = _burn_in(chains, target, tuning, scatter(chains, target, start))
    if problem.assumptions.likelihood.convex or len(data.rows) < 2 * size + 2:
        return target, tuning, [trace]
    modes = data.with_modes_of(trace, [])
    for theta, sigma, nu in data.other_starts():
        if data.is_new_mode(theta, sigma, modes):
            positions = scatter(chains, target, start)
            positions[:, :size] = theta
            taus = (np.abs(theta[span]).max(initial=0) for _, span in problem.blocks)
            for k, value in enumerate((sigma, nu, *taus)):
                if target.free[k] and value:
                    positions[:, size + k] = np.log(value)
            tuning, trace = _burn_in(chains, target, tuning, positions)
            modes = data.with_modes_of(trace, modes)
    if len(modes) > 1:
        modes = [chains.run(target, tuning, mode[:, -1], 40).trace for mode in modes]
        masses = np.array([data.log_mass(mode, row_weights) for mode in modes])
        modes = [modes[k] for k in np.argsort(-masses) if masses[k] > masses.max() - _NEGLIGIBLE]
    return target, tuning, modes


@dataclass(frozen=True, eq=False)
class MarkovSampler:
    """Tuned Gibbs or Hamiltonian moves, with jumps between modes if there are several."""

    chains: Chains
    data: Observations
    high_leverage: NDArray[np.bool]
    target: Target
    tuning: Tuning
    jumps: ModeJumps | None
    squared_steps: Array
    """Those of the latest run, for `retune`."""

    @property
    def name(self) -> str:
        """How θ is drawn."""
        return "gibbs" if self.target.all_exact else "split-hmc"

    def draw(self, positions: Array, draws: int, thin: int) -> tuple[Self, Array]:
        """Return the sampler with this run's statistics, and one iteration in every `thin`."""
        traces, step = [], -(-_BETWEEN_JUMPS // thin) if self.jumps else draws
        for start in range(0, draws, step):
            if self.jumps:
                positions = self.jumps.move(positions, self.chains.rngs)
            length = min(step, draws - start)
            run = self.chains.run(self.target, self.tuning, positions, length, thin)
            positions = run.positions
            traces.append(run.trace)
        trace = np.concatenate(traces, axis=1) if self.jumps else run.trace
        return replace(self, squared_steps=run.squared_steps), trace

    def can_thin(self, thin: int) -> bool:
        """Return whether keeping one iteration in `thin` is within the bound."""
        return thin <= _MOST_THINNING

    def crossing_modes(self, trace: Array) -> Self:
        """Return the sampler with the long moves that a trace which mixed slowly may lack."""
        if not self.target.all_exact:
            return self
        tuning = self.tuning if self.target.wide else self.tuning.fit_partners(self.target)
        return replace(self, tuning=tuning.fit_leaps(self.target, trace))

    def retune(self, trace: Array) -> tuple[Self, Array]:
        """Treat a trace that mixed badly as more warm-up; return a new sampler and positions."""
        late = trace[:, trace.shape[1] // 2 :]
        tuning = self.tuning.fit_scale_moves(self.target, late, self.squared_steps)
        tuning = tuning.fit_prior_sites(self.data.problem, self.target, late)
        # Where no one Gaussian suits the rows, Hamiltonian steps stall, and Gibbs does better.
        mixture = self.data.problem.assumptions.likelihood.mixer is not None
        high = self.high_leverage | (mixture and _stalls(tuning))
        target = self.data.fit_target(late, late[:, -1], high)
        run = self.chains.run(target, tuning, late[:, -1], 100, rate=0.1)
        return replace(self, high_leverage=high, target=target, tuning=run.tuning), run.positions


def warm_up(chains: Chains, data: Observations) -> tuple[MarkovSampler, Array]:
    """Return a tuned sampler, and a position in the posterior for each chain."""
    problem, size, row_weights = data.problem, data.problem.size, np.ones(len(data.rows))
    target, tuning, modes = find_modes(chains, data, row_weights)
    trace, high, jumps = modes[0], _high_leverage(data.rows, problem), None
    positions = np.array([modes[k % len(modes)][k, -1] for k in range(len(trace))])
    if len(modes) > 1:
        draws = max(400, 20 * size) // len(chains.rngs)
        traces = [chains.run(target, tuning, mode[:, -1], draws).trace for mode in modes]
        density = partial(log_posterior, problem, data.rows, data.response, row_weights)
        jumps = ModeJumps(density, traces)
        high = np.ones_like(high)  # no one Gaussian suits several modes
    tuning = tuning.fit_directions(target, trace)
    if target.wide:
        tuning = tuning.fit_partners(target)
    for window in range(MOST_WINDOWS):
        target = data.fit_target(trace, positions, high)
        tuning = tuning.fit_prior_sites(problem, target, trace)
        run = chains.run(target, tuning, positions, 40, rate=0.4 if window == 0 else 0.15)
        trace, positions = run.trace, run.positions
        tuning = run.tuning.fit_scale_moves(target, trace, run.squared_steps)
        stalled = _stalls(tuning) and window < 8
        if (window or target.all_exact) and not (stalled or drifts(trace[:, :, size:])):
            break
    return MarkovSampler(chains, data, high, target, tuning, jumps, run.squared_steps), positions
