"""The sampler for very tall data: one pass over the rows scores thousands of proposals.

A *surrogate* posterior keeps the prior and the few rows of high leverage, and replaces all other
rows by a quadratic. Its reversible chain is run forwards and backwards from the current draw, which
is placed at random among the results, to make a pool.
"""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from linbayes.inference.sampling.chains import Chains
from linbayes.inference.sampling.importance.pools import PoolSampler
from linbayes.inference.sampling.importance.surrogate import Surrogate
from linbayes.inference.sampling.importance.terms import Term
from linbayes.inference.sampling.jumps import log_posterior
from linbayes.inference.sampling.kernels.state import NU, SIGMA, TAU, Target
from linbayes.inference.sampling.markov import Observations, find_modes
from linbayes.inference.sampling.tuning import Tuning
from linbayes.models.data.rows import Batch, Rows
from linbayes.models.data.subsample import leverage, subsample
from linbayes.models.problem import Problem
from linbayes.progress import progress
from linbayes.runtime import Array

_MOST_EXPANSIONS = 12
# An expansion may be unlucky, so a poor one is made again from its own draws.
_FAIR_ACCEPTANCE, _MOST_PILOTS = 0.45, 3
_HIGH_LEVERAGE = 0.02


def _score_batch(problem: Problem, points: Array, batch: Batch) -> Array:
    return Term(problem.assumptions.likelihood, *problem.standardize(batch)).energies(points)


@dataclass(frozen=True, eq=False)
class ResamplingSampler(PoolSampler):
    """Exact draws from passes over the rows, each of which scores a whole pool of proposals."""

    name = "importance-resampling"

    rows: Rows
    surrogate: Surrogate
    target: Target
    tuning: Tuning
    proposal_thinning: int
    """The iterations of the surrogate's chain for each proposal."""

    def _pool(self, positions: Array, length: int) -> Array:
        """Return a pool of surrogate draws for each chain, with its position among them."""
        place, runs = int(self.chains.rngs[0].integers(length)), []
        start = self.surrogate.with_fixed_scales(positions)
        for steps in (place, length - place - 1):
            run = self.chains.run(
                self.target, self.tuning, start, steps + 1, self.proposal_thinning
            )
            runs.append(run.trace[:, :steps])
            self.surrogate.draw_noise_scales(runs[-1], self.chains.rngs)
        return np.concatenate([runs[0][:, ::-1], positions[:, None], runs[1]], axis=1)

    def _log_weights(self, points: Array) -> Array:
        """Return the log of the true posterior over the surrogate, up to a constant."""
        problem = self.chains.problem
        assumed, size = problem.assumptions, problem.size
        # Rows in memory are cheap to read again, so short passes keep Ctrl-C prompt.
        passes = 1 + self.rows.in_memory * (len(points) * problem.count // 2_000_000_000)
        energies: list[Any] = []
        total = len(points) if passes > 1 else None  # a single pass counts its own rows
        with progress("Scoring", total, " proposals") as bar:
            for some in np.array_split(points, min(passes, len(points))):
                score = partial(_score_batch, problem, some)
                energies.append(self.rows.reduce(score, operator.add, "Scoring"))
                bar.update(len(some))
        log_weights = -np.concatenate(energies) - problem.count * points[:, size + SIGMA]
        for name, k in (("sigma", SIGMA), ("nu", NU)):
            if name in assumed.free:
                log_weights += assumed.free[name].log_density_of_log(points[:, size + k])
        fixed = self.surrogate.with_fixed_scales(points)
        log_weights += Term(assumed.likelihood, *self.surrogate.high_leverage).energies(fixed)
        return np.asarray(log_weights + self.surrogate.energy(points))

    def weighted_pools(self, positions: Array, length: int) -> tuple[Array, Array]:
        pools = self._pool(positions, length)
        return pools, self._log_weights(pools.reshape(-1, pools.shape[2])).reshape(-1, length)


def _proposal_thinning(target: Target, trace: Array) -> int:
    """Return a thinning for the surrogate's chain, from the largest lag-1 autocorrelation."""
    size = target.site_rows.shape[1]
    centred = (trace - trace.mean(axis=(0, 1)))[..., np.append(np.ones(size, bool), target.free)]
    lagged, squares = centred[:, 1:] * centred[:, :-1], centred**2 + np.finfo(float).tiny
    correlation = lagged.mean(axis=(0, 1)) / squares.mean(axis=(0, 1))
    return int(np.clip(16 * (correlation.max() - 0.1), 1, 10))


def _damped(data: Observations, row_weights: Array, before: Array, after: Array) -> Array:
    """Return the trace `after` or, if a subsample finds it far worse, a shorter step towards it."""
    start, shares = before.mean(axis=(0, 1)), 0.5 ** np.append(np.arange(12), np.inf)
    steps = shares[:, None] * (after.mean(axis=(0, 1)) - start)
    with np.errstate(all="ignore"):
        heights = log_posterior(data.problem, data.rows, data.response, row_weights, start + steps)
    # The subsample favours its own fit, by about half a row's weight for each coefficient.
    first = np.argmax(heights >= heights[-1] - 5 * len(start) * row_weights.mean())
    return before + steps[first] if first else after


def warm_up(chains: Chains, rows: Rows) -> tuple[ResamplingSampler, Array]:
    """Return a sampler whose acceptance has been tried on a small pool, and its positions.

    The surrogate is expanded about a subsample's posterior, and then about its own, as in Newton's
    method, until its draws lie where it was expanded.
    """
    problem, size = chains.problem, chains.problem.size
    seed = int(chains.rngs[0].integers(2**32))
    wanted, intercept = max(2000, 50 * size), problem.design.intercept
    batch, chance = subsample(rows, problem.summary, intercept, wanted, seed)
    data = Observations(problem, *problem.standardize(batch.dense), len(batch.y))
    target, tuning, (trace, *_) = find_modes(chains, data, 1 / chance)
    high = leverage(data.rows, problem.reduced[0]) > max(_HIGH_LEVERAGE, 3 * size / problem.count)
    tuning = Tuning.initial(target, tuning.prior_precision, held=slice(TAU))
    draws = max(400, 4 * size) // len(chains.rngs)
    tried = []
    for expansion in range(_MOST_EXPANSIONS):
        surrogate = Surrogate(problem, rows, (data.rows[high], data.response[high]), trace)
        target = surrogate.target(trace[:, -1])
        tuning = tuning.fit_prior_sites(problem, target, trace)
        run = chains.run(target, tuning, surrogate.with_fixed_scales(trace[:, -1]), 40, rate=0.3)
        found, tuning, steps = chains.run(target, run.tuning, run.positions, draws, rate=0.05)
        surrogate.draw_noise_scales(found, chains.rngs)
        covered = surrogate.covers(found)
        trace = found if covered else _damped(data, 1 / chance, trace, found)
        if covered or expansion == _MOST_EXPANSIONS - 1:
            fitted = tuning.fit_scale_moves(target, found, steps)
            thinning = _proposal_thinning(target, found)
            sampler = ResamplingSampler(chains, rows, surrogate, target, fitted, thinning)
            sampler, pilot = sampler.draw(trace[:, -1], max(50, 200 // len(chains.rngs)), 1)
            tried.append((sampler, pilot[:, -1]))
            if sampler.acceptance >= _FAIR_ACCEPTANCE or len(tried) == _MOST_PILOTS:
                break
    return max(tried, key=lambda each: each[0].acceptance)
