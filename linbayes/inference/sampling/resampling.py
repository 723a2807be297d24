"""The engine for very tall data: one pass over the rows scores thousands of proposals.

A *surrogate* posterior keeps the prior and the few rows of high leverage, and replaces all other
rows by a quadratic. Its reversible chain is run forwards and backwards from the current draw, which
is placed at random among the results. Given that pool, choosing a member in proportion to the ratio
of the true posterior to the surrogate is a Gibbs step that leaves the true posterior exactly
invariant (iterated importance resampling).
"""

import operator
from functools import partial
from typing import Any

import numpy as np

from linbayes.inference.sampling.chains import Chains
from linbayes.inference.sampling.kernels.state import NU, SIGMA, TAU
from linbayes.inference.sampling.markov import MarkovSampler, fit_prior_sites
from linbayes.inference.sampling.surrogate import Surrogate
from linbayes.jit import linalg
from linbayes.jit.pointers import energy_pointer
from linbayes.models.data.rows import Batch, Rows
from linbayes.models.data.subsample import leverage, subsample
from linbayes.models.families.base import Energy, Likelihood
from linbayes.models.problem import Problem
from linbayes.runtime import Array, compiled

_MOST_EXPANSIONS = 12
_HIGH_LEVERAGE = 0.02
POOR_ACCEPTANCE = 0.15


@compiled
def _sum_energies(
    rows: Array, proposals: Array, factors: Array, shapes: Array, noise: Energy
) -> Array:
    """Return the energy of the residuals `rows`·proposal for each proposal, tile by tile."""
    totals, residuals, slope = np.zeros(len(proposals)), np.empty((32, 1024)), np.empty(1024)
    for start in range(0, len(rows), residuals.shape[1]):
        tile = rows[start : start + residuals.shape[1]]
        for first in range(0, len(proposals), len(residuals)):
            some = proposals[first : first + len(residuals)]
            linalg.multiply(residuals, some, tile)
            for k in range(first, first + len(some)):
                totals[k] += noise(residuals[k - first, : len(tile)], factors[k], shapes[k], slope)
    return totals


def _score(likelihood: Likelihood, points: Array, rows: Array, response: Array) -> Array:
    """Return the rows' energy, without N log σ, at each point: θ then the log scales."""
    size = rows.shape[1]
    proposals = np.column_stack([-points[:, :size], np.ones(len(points))])
    shapes = np.tile(likelihood.given(1.0).shape, (len(points), 1))
    if likelihood.nu_prior:
        shapes[:, 0] = np.exp(points[:, size + NU])
    factors, noise = np.exp(-points[:, size + SIGMA]), energy_pointer(likelihood.energy)
    joined = np.ascontiguousarray(np.column_stack([rows, response]))
    return _sum_energies(joined, np.ascontiguousarray(proposals), factors, shapes, noise)


def _score_batch(problem: Problem, points: Array, batch: Batch) -> Array:
    return _score(problem.assumptions.likelihood, points, *problem.standardize(batch))


class ResamplingSampler:
    """Exact draws from passes over the rows, each of which scores a whole pool of proposals."""

    name = "importance-resampling"

    def __init__(self, pilot: Chains, rows: Rows) -> None:
        self.pilot, self.rows, self.problem = pilot, rows, pilot.problem
        free = {name: law for name, law in self.problem.assumptions.free.items() if name == "tau"}
        self.chains = Chains(self.problem, free, pilot.rngs, pilot.threads, pilot.bar)
        self.acceptance = 0.0

    def warm_up(self) -> None:
        """Fit a subsample, refine the surrogate by Newton passes, and try it on a small pool."""
        problem, chains, size = self.problem, self.chains, self.problem.size
        seed = int(chains.rngs[0].integers(2**32))
        wanted, intercept = max(2000, 50 * size), problem.design.intercept
        batch, chance = subsample(self.rows, problem.summary, intercept, wanted, seed)
        rows, response = problem.standardize(batch)
        trace = MarkovSampler(self.pilot, rows, response, len(rows)).settle(1 / chance)[0]
        own = leverage(rows, problem.reduced[0]) > max(_HIGH_LEVERAGE, 3 * size / problem.count)
        self.own = rows[own], response[own]
        chains.positions, chains.prior_precision = self.pilot.positions, self.pilot.prior_precision
        chains.transported = np.array([TAU] * int(chains.free[TAU]), float)
        for _ in range(_MOST_EXPANSIONS):
            self.surrogate = Surrogate(problem, self.rows, self.own, trace)
            fit_prior_sites(chains, trace)
            self.surrogate.aim(chains)
            chains.run(40, rate=0.3)
            trace = chains.run(max(400, 4 * size) // len(chains.rngs), rate=0.05)
            self.surrogate.draw_noise_scales(trace, chains.rngs)
            if self.surrogate.covers(trace):
                break
        chains.tune_scales(trace)
        centred = np.delete(trace - trace.mean(axis=(0, 1)), [size + SIGMA, size + NU], axis=2)
        lagged, squares = centred[:, 1:] * centred[:, :-1], centred**2 + np.finfo(float).tiny
        memory = (lagged.mean(axis=(0, 1)) / squares.mean(axis=(0, 1)))[: size + chains.free[TAU]]
        self.thin = int(np.clip(16 * (memory.max() - 0.1), 1, 10))
        self.current = trace[:, -1]
        self.draw(max(50, 200 // len(chains.rngs)), 1)

    def _pool(self, length: int) -> Array:
        """Return a pool of surrogate draws for each chain, with its current draw among them."""
        place, runs = int(self.chains.rngs[0].integers(length)), []
        for steps in (place, length - place - 1):
            self.surrogate.place(self.chains, self.current)
            runs.append(self.chains.run(steps + 1, self.thin)[:, :steps])
            self.surrogate.draw_noise_scales(runs[-1], self.chains.rngs)
        return np.concatenate([runs[0][:, ::-1], self.current[:, None], runs[1]], axis=1)

    def _log_weights(self, points: Array) -> Array:
        """Return the log of the true posterior over the surrogate, up to a constant."""
        problem, assumed, size = self.problem, self.problem.assumptions, self.problem.size
        # Rows in memory are cheap to read again, so short passes keep Ctrl-C prompt.
        passes = 1 + self.rows.in_memory * (len(points) * problem.count // 2_000_000_000)
        energies: list[Any] = []
        self.chains.bar.total = self.chains.bar.n + len(points)
        for some in np.array_split(points, min(passes, len(points))):
            energies.append(
                self.rows.reduce(partial(_score_batch, problem, some), operator.add, "Scoring")
            )
            self.chains.bar.update(len(some))
        log_weights = -np.concatenate(energies) - problem.count * points[:, size + SIGMA]
        for name, k in (("sigma", SIGMA), ("nu", NU)):
            if name in assumed.free:
                log_weights += assumed.free[name].log_density_of_log(points[:, size + k])
        held_scales = points.copy()
        held_scales[:, size : size + TAU] = self.surrogate.scales[:TAU]
        log_weights += _score(assumed.likelihood, held_scales, *self.own)
        return np.asarray(log_weights + self.surrogate.energy(points))

    def draw(self, draws: int, thin: int) -> Array:
        """Return the next draws, resampled from a pool at least `thin` times as large."""
        extra = np.clip(0.6 / self.acceptance, 1, 4) if self.acceptance else 1
        pools = self._pool(int(draws * thin * extra))
        chains, length, width = pools.shape
        log_weights = self._log_weights(pools.reshape(-1, width)).reshape(chains, length)
        weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        self.acceptance = float(1 / (length * (weights**2).sum(axis=1).mean()))
        trace = np.empty((chains, draws, width))
        for k, rng in enumerate(self.chains.rngs):
            # Evenly spaced points on a circle: each draw has the right law, and repeats stay
            # together, where the ESS sees them.
            points = (rng.random() + np.arange(draws) / draws) % 1
            trace[k] = pools[k, np.searchsorted(np.cumsum(weights[k])[:-1], points)]
        self.current = trace[:, -1].copy()
        return trace

    @property
    def on_target(self) -> bool:
        """Whether enough proposals count for the draws to be roughly right."""
        return self.acceptance >= POOR_ACCEPTANCE / 3

    def can_thin(self, thin: int) -> bool:
        """Return whether a pool `thin` times as large is within the bound, and likely to help."""
        return thin <= 4 and self.on_target

    def restart(self, trace: Array) -> None:
        """Keep the surrogate: a larger pool is the only remedy."""
